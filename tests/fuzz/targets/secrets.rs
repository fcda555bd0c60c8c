//! Masking, and the redaction of bundles.

use nodemend::model::{Masked, Redactor};

use super::is_printable;

/// Stands in no seed, and is planted in each input.
const SECRET: &str = "zq7Jx0wvK2";

pub fn masked(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let (name, value) = text.split_once('=').unwrap_or_default();
    let ways =
        [Masked::new(&text), Masked::value_of(name, value), Masked::quoting(&text, name, value)];
    for masked in ways {
        is_printable(&masked);
        assert!(masked.len() < 1600);
    }
    // Whatever follows a secret, it stays hidden.
    for form in ["DB_PASSWORD=%", "a --token % ", "https://me:%@host/ ", "{\"secret\": \"%\"} "] {
        let masked = Masked::new(form.replace('%', SECRET) + &text);
        assert!(!masked.contains(SECRET) || text.contains(SECRET), "{masked}");
    }
}

pub fn redaction(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let variables = text.lines().take(4).filter_map(|line| line.split_once('='));
    let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let redactor = Redactor::new(variables, "oak").unwrap();
    assert!(redactor.text(&text).split('\n').count() <= text.split('\n').count());
    if let Ok(mut value) = serde_json::from_str(&text) {
        redactor.json(&mut value);
    }

    // A variable's value is hidden wherever it stands.
    let redactor = Redactor::new([("colour".to_owned(), SECRET.to_owned())], "oak").unwrap();
    let (before, after) = text.split_at(text.floor_char_boundary(text.len() / 2));
    let redacted = redactor.text(&format!("{before}{SECRET}{after}"));
    assert!(!redacted.contains(SECRET), "{redacted}");
}
