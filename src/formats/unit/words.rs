//! Splitting a value into words.

use super::lines::strict_utf8;

pub const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    /// Quotes and C escapes; an unknown escape is an error. `Environment=` reads so.
    Strict,
    /// The same, but an unknown escape stays as written. Commands read so.
    KeepUnknownEscapes,
    /// Quotes that need not close, and a backslash protects any character. `$VARIABLE` splits so.
    Relaxed,
    /// Only space is special.
    None,
}

pub struct Word<'a> {
    pub text: String,
    /// False if escapes made bytes that are not UTF-8, which `text` then only approximates.
    pub is_utf8: bool,
    pub written: &'a str,
}

#[derive(Debug, PartialEq)]
pub enum Malformed {
    OpenQuote,
    BadEscape,
}

/// Yields each word with its offset, and ends after an error.
pub fn split(
    text: &str,
    quoting: Quoting,
) -> impl Iterator<Item = (usize, Result<Word<'_>, Malformed>)> {
    let mut rest = text;
    std::iter::from_fn(move || {
        rest = rest.trim_start_matches(SPACE);
        rest.chars().next()?;
        let offset = text.len() - rest.len();
        let word = first_word(rest, quoting);
        rest = word.as_ref().ok().and_then(|word| rest.get(word.written.len()..)).unwrap_or("");
        Some((offset, word))
    })
}

/// The words of text that cannot be malformed, or whose errors do not matter.
pub fn texts(text: &str, quoting: Quoting) -> impl Iterator<Item = String> {
    split(text, quoting).filter_map(|(_, word)| Some(word.ok()?.text))
}

fn first_word(text: &str, quoting: Quoting) -> Result<Word<'_>, Malformed> {
    let mut bytes = Vec::new();
    let mut quote = None;
    let mut rest = text.as_bytes();
    while let Some((&c, after)) = rest.split_first() {
        if quote.is_none() && SPACE.contains(&char::from(c)) {
            break;
        }
        rest = after;
        match c {
            _ if quoting == Quoting::None => bytes.push(c),
            _ if quote == Some(c) => quote = None,
            b'"' | b'\'' if quote.is_none() => quote = Some(c),
            b'\\' => {
                let unescaped = (quoting != Quoting::Relaxed).then(|| unescape(rest, &mut bytes));
                let length = match (unescaped.flatten(), quoting) {
                    (Some(length), _) => length,
                    (None, Quoting::Strict) => return Err(Malformed::BadEscape),
                    (None, _) => {
                        bytes.extend((quoting == Quoting::KeepUnknownEscapes).then_some(b'\\'));
                        bytes.extend(rest.first());
                        1
                    }
                };
                rest = rest.get(length..).unwrap_or_default();
            }
            _ => bytes.push(c),
        }
    }
    if quote.is_some() && quoting != Quoting::Relaxed {
        return Err(Malformed::OpenQuote);
    }
    Ok(Word {
        text: String::from_utf8_lossy(&bytes).into_owned(),
        is_utf8: strict_utf8(&bytes).is_some(),
        written: text.get(..text.len() - rest.len()).unwrap_or(text),
    })
}

/// Appends what the C escape after a backslash stands for, and returns the escape's length.
pub fn unescape(escape: &[u8], into: &mut Vec<u8>) -> Option<usize> {
    let number = |digits: std::ops::Range<usize>, radix| {
        let mut digits = escape.get(digits)?.iter().map(|c| char::from(*c).to_digit(radix));
        digits.try_fold(0, |sum, digit| Some(sum * radix + digit?)).filter(|sum| *sum != 0)
    };
    let (byte, length) = match *escape.first()? {
        b'a' => (7, 1),
        b'b' => (8, 1),
        b't' => (b'\t', 1),
        b'n' => (b'\n', 1),
        b'v' => (11, 1),
        b'f' => (12, 1),
        b'r' => (b'\r', 1),
        b's' => (b' ', 1),
        c @ (b'\\' | b'"' | b'\'') => (c, 1),
        b'x' => (u8::try_from(number(1..3, 16)?).ok()?, 3),
        b'0'..=b'7' => (u8::try_from(number(0..3, 8)?).ok()?, 3),
        c @ (b'u' | b'U') => {
            let length = if c == b'u' { 5 } else { 9 };
            match char::from_u32(number(1..length, 16)?) {
                Some(character) => into.extend(character.to_string().bytes()),
                // systemd encodes a surrogate, which is then no more UTF-8 than this byte.
                None if c == b'u' => into.push(0xff),
                None => return None,
            }
            return Some(length);
        }
        _ => return None,
    };
    into.push(byte);
    Some(length)
}

/// Joins words so that splitting gives them back.
pub fn join<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
    let special = |c: char| SPACE.contains(&c) || "\"'\\".contains(c);
    let quoted = words.into_iter().map(|word| {
        if word.is_empty() || word == ";" || word.contains(special) {
            format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
        } else {
            word.clone()
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'_')
}

impl Word<'_> {
    /// Whether this systemd makes `text` of it. Old ones had other rules for quotes and escapes.
    pub fn is_certain(&self, version: u32) -> bool {
        let inner = self.written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        self.is_utf8
            && (version >= 233 || !inner.unwrap_or(self.written).contains(['"', '\'', '\\']))
    }
}
