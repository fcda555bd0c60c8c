//! Which lines are errors, whose they are, and what their repeats have in common.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;

use crate::formats::log_line::{Level, level_at_a_glance};
use crate::formats::messages::text::{before, name, steady, strip_any};
use crate::formats::{bounded, error_chain};
use crate::rules::known_errors::{self, Explanation};

/// How a line without a level says that it is an error.
const STARTS: [&str; 12] = [
    "error",
    "[error",
    "fatal",
    "panic:",
    "failed to",
    "fail to",
    "unable to",
    "cannot ",
    "can't ",
    "could not ",
    "couldn't ",
    "failure ",
];
/// How the end of a chain starts, which people quote without the rest.
const INNER_STARTS: [&str; 6] =
    ["dial tcp", "dial unix", "get http", "net/http: ", "rpc error: ", "unknown flag: "];
/// How one says so in its middle.
const FAILED: &str = " failed: ";
/// These programs print the error that they end with after their name, and with no other sign.
const LAST_WORDS: [&str; 2] = ["containerd: ", "ctr: "];
/// How kubeadm, kind and Go start the error that they end with.
const FATAL_STARTS: [&str; 5] = [
    "error execution phase",
    "[error ",
    "error: failed to create cluster",
    "panic: ",
    "fatal error: ",
];
const LONGEST_KIND: usize = 240;
/// In one file: different unexplained errors, and variants of one known error.
const MOST_KINDS: usize = 100;
const MOST_VARIANTS: usize = 10;

/// False for a line of the level `info`, and for one with no level and no word of an error.
pub fn may_be_one(body: &[u8]) -> bool {
    static WORDS: LazyLock<AhoCorasick> = LazyLock::new(|| {
        let words = STARTS.into_iter().chain([FAILED]).chain(LAST_WORDS);
        let words = words.chain(error_chain::phrases().map(|(_, phrase)| phrase));
        AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .build(words)
            .expect("a few literals fit")
    });
    match level_at_a_glance(body) {
        Some(level) => level > Level::Info,
        None => WORDS.is_match(body) || known_errors::may_be_known(body),
    }
}

/// For a line that has no level, in lower case. A sentence can start as an error does, but it has
/// no chain, or has somebody who speaks.
pub fn reads_like_one(text: &str) -> bool {
    let after_name = text.split_once(": ").filter(|(name, _)| !name.contains(' ')).map(|it| it.1);
    let starts = |text: &str| text.contains(' ') && STARTS.iter().any(|it| text.starts_with(it));
    let is_prose = [" i ", " we ", " my ", "?"].iter().any(|word| text.contains(word))
        && !text.contains("://");
    let is_chain = text.matches(": ").count() >= 2
        && STARTS.iter().chain([&FAILED]).any(|it| text.contains(it));
    let has_detail = text.contains(": ") || text.contains(|c: char| c == '/' || c.is_ascii_digit());
    let starts_like_one = || {
        starts(text) || after_name.is_some_and(starts) || strip_any(text, &INNER_STARTS).is_some()
    };
    let is_last = is_last_word(text) || is_minikubes_exit(text);
    (has_detail && starts_like_one() || is_chain || is_last) && !is_prose
}

/// It has one symbol before these words.
fn is_minikubes_exit(text: &str) -> bool {
    text.split_once(' ').is_some_and(|(symbol, rest)| {
        symbol.chars().count() == 1 && rest.starts_with("exiting due to ")
    })
}

/// A list of versions or paths starts alike, but has a number or a path there and no sentence.
fn is_last_word(text: &str) -> bool {
    let is_word = |word: &str| word.bytes().all(|byte| byte.is_ascii_lowercase());
    strip_any(text, &LAST_WORDS)
        .is_some_and(|error| error.split(' ').count() > 2 && is_word(before(error, " ")))
}

/// In a report, `containerd: ` starts a remark as well, so it counts only in containerd's own log.
pub fn ends_a_command(text: &str, sender: &str) -> bool {
    is_last_word(text) && (sender == "containerd" || text.starts_with("ctr: "))
        || strip_any(text, &FATAL_STARTS).is_some()
        || is_minikubes_exit(text)
}

/// Leaves out ids, counters and source ports, by which the repeats of one error differ.
pub fn push_without_ids(text: &[u8], key: &mut Vec<u8>) {
    let (mut kept_from, mut at) = (0, 0);
    while let Some(digit) = text[at..].iter().position(u8::is_ascii_digit).map(|it| at + it) {
        let start =
            digit - text[at..digit].iter().rev().take_while(|it| it.is_ascii_hexdigit()).count();
        at = digit + text[digit..].iter().take_while(|it| it.is_ascii_hexdigit()).count();
        let (lead, rest) = (&text[..start], &text[at..]);
        let is_id = match at - start {
            4 => lead.ends_with(b"-") && rest.starts_with(b"-"),
            5 => rest.starts_with(b"->"),
            length => length > 5,
        };
        if is_id {
            key.extend_from_slice(&text[kept_from..start]);
            kept_from = at;
        }
    }
    key.extend_from_slice(&text[kept_from..]);
}

/// Keeps the number of different events small, whatever the log has.
#[derive(Default)]
pub struct Kinds {
    unexplained: HashSet<String>,
    known: HashMap<&'static str, Vec<(String, String)>>,
}

impl Kinds {
    /// The error without its numbers, and the names that have some.
    pub fn of_unexplained(&mut self, error: &str) -> String {
        let steady = steady(error);
        let words = steady.split(' ').map(|word| {
            if word.bytes().filter(u8::is_ascii_digit).count() > 1 || word.contains('…') {
                "…"
            } else {
                word
            }
        });
        let kind = bounded(&words.collect::<Vec<_>>().join(" "), LONGEST_KIND);
        if self.unexplained.len() < MOST_KINDS {
            self.unexplained.insert(kind.clone());
        }
        if self.unexplained.contains(&kind) { kind } else { "errors of further kinds".to_owned() }
    }

    /// Whether a known error has been about it. Good news of any other is not kept.
    pub fn has_subject(&self, subject: &str) -> bool {
        let subject = steady(subject);
        self.known.values().flatten().any(|(own, _)| *own == subject)
    }

    /// The error's subject, and a number for each summary that it has had. Past the limit it counts
    /// as one more of the last, unless its entry goes by the count.
    pub fn of_known(&mut self, explanation: &Explanation) -> Option<(String, usize)> {
        let variants = self.known.entry(explanation.entry.id).or_default();
        let own = (name(&explanation.subject()), steady(&explanation.summary()));
        if variants.len() < MOST_VARIANTS && !variants.contains(&own) {
            variants.push(own.clone());
        }
        let place = (variants.iter().position(|known| *known == own))
            .or_else(|| variants.iter().position(|known| known.0 == own.0))
            .or((explanation.entry.at_least == 1).then_some(MOST_VARIANTS - 1))?;
        Some((variants[place].0.clone(), place))
    }
}
