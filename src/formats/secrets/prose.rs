//! Tells a sentence that goes on from a value, after a word such as `token:` or `--auth`.

use super::names::is_among;

/// What errors and clauses start with.
const WORDS: &str = "a access an and are as at authentication authorization bad be because been \
    but by can cannot certificate client connection context could denied dial did does empty eof \
    error errors exec exit expected expired failed failure file flag for forbidden from get has have \
    header http illegal in incorrect instead invalid io is it its lookup malformed may mismatch \
    missing mkdir mount must needs net no not object of on open operation or parse password permission please \
    post provided put read refused rejected request required requires rpc secret secrets server \
    serviceaccount serviceaccounts should so stat than that the then this timed timeout tls to token \
    too unable unauthorized unexpected unknown unsupported usage value was were when which while \
    will with without would write wrong x509";

fn first_word(text: &str) -> (&str, &str) {
    text.split_at(text.len() - text.trim_start_matches(|c: char| c.is_ascii_alphanumeric()).len())
}

/// Whether `text` starts with such a word.
pub fn is_sentence(text: &str) -> bool {
    let (word, rest) = first_word(text.trim_start_matches(['[', '(']));
    let rest = rest.strip_prefix("/http").unwrap_or(rest);
    let after = rest.trim_start_matches([':', ',', ';', '.', ')', ']', '"', '\\']);
    is_among(WORDS, word) && after.chars().next().is_none_or(char::is_whitespace)
}

/// Whether `text` starts with two short words in lower case.
pub fn may_be_sentence(text: &str) -> bool {
    let is_word = |word: &str| {
        (1..=11).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    let (first, rest) = first_word(text);
    let next = rest.strip_prefix(' ').map(|rest| first_word(rest.trim_start_matches(['\\', '"'])));
    is_word(first)
        && next.is_some_and(|(word, rest)| is_word(word) && !rest.starts_with(['=', ':']))
}

/// Whether `text` could be words of a sentence, and so turn up by chance.
pub fn is_words(text: &str) -> bool {
    const COMPOUNDS: &str = "control-plane daemon-reload cluster.local kube-system";
    let is_word = |word: &str| {
        word.len() <= 14
            && word.starts_with(|c: char| c.is_ascii_alphabetic())
            && word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
    };
    text.len() < 24 && text.split(' ').all(is_word) || is_among(COMPOUNDS, text)
}
