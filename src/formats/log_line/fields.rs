//! Quoted strings and fields. Pagers cut lines, so a missing end is never an error, which is why
//! JSON is read here and not by a JSON parser.

use std::borrow::Cow;

use super::Fields;

const MAX_FIELDS: usize = 64;

/// The Go or JSON string that `text` starts with, and what follows it.
pub fn unquote(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut rest = text.strip_prefix('"')?;
    let mut value = String::new();
    loop {
        let stop = memchr::memchr2(b'"', b'\\', rest.as_bytes()).unwrap_or(rest.len());
        let (plain, tail) = rest.split_at_checked(stop)?;
        let Some(escape) = tail.strip_prefix('\\') else {
            let value = if value.is_empty() { plain.into() } else { (value + plain).into() };
            return Some((value, tail.get(1..).unwrap_or_default()));
        };
        if value.is_empty() {
            value.reserve(rest.len().min(512));
        }
        value.push_str(plain);
        rest = unescape(escape, &mut value);
    }
}

fn unescape<'a>(escape: &'a str, value: &mut String) -> &'a str {
    let mut characters = escape.chars();
    let Some(letter) = characters.next() else { return "" };
    let rest = characters.as_str();
    let numbered = |length| {
        let code = rest.split_at_checked(length).and_then(|(digits, after)| {
            let character = char::from_u32(u32::from_str_radix(digits, 16).ok()?);
            Some((character.unwrap_or(char::REPLACEMENT_CHARACTER), after))
        });
        code.unwrap_or((letter, rest))
    };
    let (character, rest) = match letter {
        'n' => ('\n', rest),
        't' => ('\t', rest),
        'r' => ('\r', rest),
        'x' => numbered(2),
        'u' => numbered(4),
        'U' => numbered(8),
        other => (other, rest),
    };
    value.push(character);
    rest
}

/// A quoted, bracketed or bare value, and what follows it.
fn value<'a>(text: &'a str, ends: &[char]) -> (Cow<'a, str>, &'a str) {
    unquote(text).unwrap_or_else(|| {
        let end = if text.starts_with(['{', '[']) { bracket_end(text) } else { text.find(ends) };
        let (value, rest) = end.and_then(|end| text.split_at_checked(end)).unwrap_or((text, ""));
        (value.into(), rest)
    })
}

fn bracket_end(text: &str) -> Option<usize> {
    let (mut depth, mut quoted, mut escaped) = (0_usize, false, false);
    let last = text.bytes().position(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'{' | b'[' if !quoted => depth += 1,
            b'}' | b']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    });
    last.map(|last| last + 1)
}

/// `key=value key="value"`, and klog's `key=<`, indented lines, ` >`.
pub fn pairs(mut text: &str) -> Fields<'_> {
    let mut fields = Fields::new();
    while let Some((key, rest)) = text.split_once('=').filter(|_| fields.len() < MAX_FIELDS) {
        let (value, rest) = match rest.strip_prefix("<\n") {
            Some(block) => {
                let (block, rest) = block.split_once("\n >").unwrap_or((block, ""));
                (block.trim_start().replace("\n\t", "\n").into(), rest)
            }
            None => value(rest, &[' ']),
        };
        fields.push((key.trim().into(), value));
        text = rest;
    }
    fields
}

/// The members of a JSON object.
pub fn members(text: &str) -> Fields<'_> {
    let mut fields = raw_members(text);
    for (_, value) in &mut fields {
        if let Some(reference) = object_reference(value) {
            *value = reference.into();
        }
    }
    fields
}

fn raw_members(mut text: &str) -> Fields<'_> {
    let mut fields = Fields::new();
    while let Some((key, rest)) = unquote(text.trim_start_matches(['{', ',', ' ']))
        && let Some(rest) = rest.trim_start().strip_prefix(':')
        && fields.len() < MAX_FIELDS
    {
        let (value, rest) = value(rest.trim_start(), &[',', '}']);
        fields.push((key, value));
        text = rest;
    }
    fields
}

fn object_reference(value: &str) -> Option<String> {
    match raw_members(value.starts_with("{\"name\"").then_some(value)?).as_slice() {
        [(_, name)] => Some(name.to_string()),
        [(_, name), (key, namespace)] if key == "namespace" => Some(format!("{namespace}/{name}")),
        _ => None,
    }
}
