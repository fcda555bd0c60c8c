//! Finds secrets in text, by their names and their shapes.

use std::ops::Range;

use super::MASK;
use super::places::Places;

/// A run of base64 this long is taken for key material.
const SHORTEST_KEY: usize = 60;

/// `text` with its secrets masked, and otherwise as it was.
pub fn mask_secrets(text: &str) -> String {
    let mut secrets = named_values(text);
    secrets.extend(url_credentials(text));
    secrets.extend(logged_variables(text));
    secrets.extend(key_material(text));
    secrets.sort_by_key(|range| range.start);
    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        if secret.start >= done {
            masked.push_str(&text[done..secret.start]);
            masked.push_str(MASK);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

pub fn is_secret(name: &str, value: &str) -> bool {
    const ANYWHERE: [&str; 9] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "apikey",
        "accesskey",
        "privatekey",
    ];
    const LAST_WORD: [&str; 6] = ["key", "pass", "pwd", "auth", "authorization", "dsn"];
    const HARMLESS_END: [&str; 11] = [
        "file",
        "path",
        "dir",
        "name",
        "ref",
        "ttl",
        "seconds",
        "expiration",
        "mode",
        "version",
        "topologykey",
    ];

    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(".value").trim_end_matches(']');
    // In a dotted key only the last part names the value.
    let name = name.rsplit(['.', '[', '=']).next().unwrap_or(name);
    let joined = name.replace(['-', '_'], "");
    let last_word = name.rsplit_once(['-', '_']).map_or("", |(_, word)| word);
    let secret_name = ANYWHERE.iter().any(|word| joined.contains(word))
        || LAST_WORD.contains(&last_word)
        || matches!(name, "auth" | "authorization" | "pass")
        || joined.ends_with("keydata");
    secret_name
        && !HARMLESS_END.iter().any(|end| joined.ends_with(end))
        && !matches!(value, "" | "true" | "false" | "{" | "[" | "{}")
        && !is_reference(value)
}

/// A variable or a path that says where a secret is.
fn is_reference(value: &str) -> bool {
    const STARTS: [&str; 8] =
        ["${", "/etc/", "/var/", "/run/", "/opt/", "/usr/", "/srv/", "/home/"];
    STARTS.iter().any(|start| value.starts_with(start))
}

/// Runs of bytes that `belongs` accepts. It must accept only ASCII.
fn runs(text: &str, belongs: fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|&byte| belongs(byte))?;
        at = start + bytes[start..].iter().take_while(|&&byte| belongs(byte)).count();
        Some(start..at)
    })
}

fn named_values(text: &str) -> Vec<Range<usize>> {
    let mut secrets: Vec<Range<usize>> = Vec::new();
    let line_ends = Places::of(&["\n", "\r"], text);
    for name in runs(text, |byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        let inside_secret = secrets.last().is_some_and(|secret| secret.end > name.start);
        let is_bearer = &text[name.clone()] == "Bearer";
        let names_a_secret =
            || may_have_value(text, &name) && is_secret(&text[name.clone()], "value");
        if inside_secret || !(is_bearer || names_a_secret()) {
            continue;
        }
        let value = value_after(text, name.clone(), &line_ends).filter(|value| !value.is_empty());
        secrets.extend(
            value.filter(|value| is_bearer || is_secret(&text[name], &text[value.clone()])),
        );
    }
    secrets
}

/// False for most words of a sentence, and far cheaper than judging the word.
fn may_have_value(text: &str, name: &Range<usize>) -> bool {
    let next = text[name.end..].bytes().find(|byte| !b"\\\"' ".contains(byte));
    matches!(next, Some(b':' | b'=')) || text[name.start..].starts_with("--")
}

/// Where the value stands in `A=b`, `"A=b c"`, `--a b`, `a: b`, `a = "b"` and `"a": "b"`.
fn value_after(text: &str, name: Range<usize>, line_ends: &Places) -> Option<Range<usize>> {
    let (before, after) = (&text[..name.start], &text[name.end..]);
    let indent = before.trim_end_matches("export ").trim_end_matches([' ', '\t', '-', '+', '#']);
    let starts_line = indent.is_empty() || indent.ends_with('\n');
    let opening_quote = before.chars().next_back().filter(|quote| "\"'".contains(*quote));
    let unquoted = after.trim_start_matches(['\\', '"', '\'']);
    let name_is_quoted = unquoted.len() < after.len();
    let (is_flag, is_bearer) = (text[name.clone()].starts_with("--"), &text[name] == "Bearer");
    let assigned = unquoted.trim_start_matches(' ').strip_prefix([':', '=']);

    let value = if let Some(value) = after.strip_prefix('=') {
        value
    } else if let Some(value) = assigned.filter(|_| starts_line || name_is_quoted) {
        value.trim_start_matches(' ')
    } else if is_flag || is_bearer {
        next_word(after)?
    } else {
        return None;
    };

    let start = text.len() - value.len();
    let line = &text[start..line_ends.next(start)];
    let inner = line.strip_prefix("\\\"").or(line.strip_prefix(['"', '\''])).unwrap_or(line);
    if is_reference(inner) && !is_bearer {
        return None;
    }
    let until = |text: &str, quote: char| {
        let mut closers = text.match_indices(quote).map(|(at, _)| at);
        closers.find(|&at| !text[..at].ends_with('\\')).unwrap_or(text.len())
    };
    Some(if let Some(inner) = line.strip_prefix("\\\"") {
        start + 2..start + 2 + inner.find("\\\"").unwrap_or(inner.len())
    } else if let Some(quote) = line.chars().next().filter(|quote| "\"'".contains(*quote)) {
        start + 1..start + 1 + until(&line[1..], quote)
    } else if let Some(quote) = opening_quote.filter(|_| !name_is_quoted && !is_flag) {
        start..start + until(line, quote)
    } else if starts_line && !is_flag {
        start..start + line.len()
    } else {
        start..start + line.find([' ', '\t', '"', '\'']).unwrap_or(line.len())
    })
}

/// A flag's operand, past the quotes, commas and line breaks of a unit file or a list.
fn next_word(after_flag: &str) -> Option<&str> {
    let unquoted = after_flag.trim_start_matches(['"', '\'']);
    let rest = unquoted.trim_start_matches([' ', '\t', ',', '\\', '\r', '\n']);
    let gap = &unquoted[..unquoted.len() - rest.len()];
    let rest = match rest.strip_prefix("- ") {
        Some(item) if gap.contains('\n') => item,
        _ if gap.contains('\n') && !gap.contains([',', '\\']) => return None,
        _ => rest,
    };
    let is_operand = !rest.trim_start_matches(['"', '\'']).starts_with('-');
    (gap.contains([' ', '\t', ',', '\n']) && is_operand).then_some(rest)
}

/// kubelet logs a container's whole spec when it cannot start it.
fn logged_variables(text: &str) -> impl Iterator<Item = Range<usize>> {
    let (commas, ends) = (Places::of(&[","], text), Places::of(&[",ValueFrom:"], text));
    text.match_indices("EnvVar{Name:").filter_map(move |(at, _)| {
        let start = text.len() - text[commas.next(at)..].strip_prefix(",Value:")?.len();
        Some(start..ends.next(start)).filter(|value| !value.is_empty())
    })
}

fn url_credentials(text: &str) -> Vec<Range<usize>> {
    // Go takes a proxy's address without a scheme too.
    let lower = text.to_ascii_lowercase();
    let starts = ["://", "_proxy=", "_proxy=\""]
        .map(|marker| lower.match_indices(marker).map(|(at, marker)| at + marker.len()));
    let needles: [&[&str]; 4] = [&[" ", "\"", "\n"], &["/"], &[":"], &["@"]];
    let [word_ends, slashes, colons, at_signs] = needles.map(|needles| Places::of(needles, text));
    let credentials = starts.into_iter().flatten().filter_map(|start| {
        let word = start..word_ends.next(start);
        let authority = start..slashes.next(start).min(word.end);
        // What follows a colon and is no port is a password, even with a slash in it.
        let colon =
            colons.within(authority.clone()).last().filter(|_| !text[start..].starts_with('['));
        let has_password = colon.map(|colon| &text[colon + 1..authority.end]).is_some_and(|rest| {
            rest.len() > "65535".len() || rest.contains(|c: char| !c.is_ascii_digit())
        });
        Some(
            start
                ..*at_signs
                    .within(authority)
                    .last()
                    .or(at_signs.within(word).last().filter(|_| has_password))?,
        )
    });
    credentials.collect()
}

fn key_material(text: &str) -> impl Iterator<Item = Range<usize>> {
    const PEM_HEADER_END: &str = "PRIVATE KEY-----";
    let ends = Places::of(&["-----END"], text);
    let pem_bodies = text.match_indices(PEM_HEADER_END).filter_map(move |(at, _)| {
        let start = at + PEM_HEADER_END.len();
        let opens = text[..at].rsplit("-----").next()?.starts_with("BEGIN");
        Some(start..ends.next(start)).filter(|body| opens && !body.is_empty())
    });
    let base64 =
        runs(text, |byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte)).filter(|run| {
            let upper = text[run.clone()].bytes().filter(u8::is_ascii_uppercase).count();
            run.len() >= SHORTEST_KEY && (run.len() / 4..run.len() * 3 / 4).contains(&upper)
        });
    let bootstrap_tokens = runs(text, |byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        .filter(|run| {
            let word = &text[run.clone()];
            let lengths = word.split_once('.').map(|(id, secret)| (id.len(), secret.len()));
            let plain = word.bytes().filter(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
            lengths == Some((6, 16)) && plain.count() == 22
        });
    pem_bodies.chain(base64).chain(bootstrap_tokens)
}
