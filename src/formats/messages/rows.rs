//! A row of an events table, and a line of PID 1's or systemctl's about a unit.

use super::PodRef;
use super::text::{after, before, name};

/// The columns before the type: namespace and age, and in old releases a few more.
const MAX_LEADING_WORDS: usize = 10;

/// Of `kubectl get events` or `kubectl describe pod`.
pub struct EventRow<'a> {
    pub text: &'a str,
    /// All before the first quote, after which a pod's owner may have chosen the words.
    pub columns: &'a str,
    /// Nobody but kubelet chooses it.
    pub reason: &'a str,
}

impl<'a> EventRow<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let columns = before(text, "\"");
        let mut words = columns.split_whitespace().take(MAX_LEADING_WORDS + 2);
        words.find(|word| ["Normal", "Warning"].contains(word))?;
        Some(Self { text, columns, reason: words.next()? })
    }

    /// Whether it was last seen ten minutes ago or more.
    pub fn is_old(&self) -> bool {
        self.minutes().is_some_and(|minutes| minutes >= 10)
    }

    /// Before 1.8 the count is a column of its own.
    pub fn repeats(&self) -> u64 {
        let marked = after(self.columns, "(x").and_then(|rest| before(rest, " ").parse().ok());
        let mut leading = before(self.columns, self.reason).split_whitespace();
        marked.or_else(|| leading.find_map(|word| word.parse().ok())).unwrap_or(1)
    }

    /// How long ago it was last seen.
    pub fn minutes(&self) -> Option<u32> {
        self.columns.split_whitespace().find_map(|word| {
            let (count, unit) = word.split_at(word.find(['s', 'm', 'h', 'd'])?);
            let count: u32 = count.parse().ok()?;
            Some(match unit.as_bytes()[0] {
                b's' => count / 60,
                b'm' => count,
                b'h' => count.saturating_mul(60),
                _ => count.saturating_mul(24 * 60),
            })
        })
    }

    /// As much as the row says, which in `describe` is nothing.
    pub fn pod(&self) -> PodRef {
        let object = self.columns.split_whitespace().find_map(|word| word.strip_prefix("pod/"));
        object.map(PodRef::parse).unwrap_or_default()
    }

    /// The message, if the row has this reason and its message this start.
    pub fn message(&self, reason: &str, start: &str) -> Option<&'a str> {
        let at = self.columns.find(start).filter(|_| self.reason == reason)?;
        self.text.get(at..).map(str::trim_end)
    }
}

pub struct UnitLine<'a> {
    pub text: &'a str,
    pub unit: String,
    /// The first word, and what follows it.
    pub first: &'a str,
    pub rest: &'a str,
}

impl<'a> UnitLine<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim().trim_start_matches("# ");
        let (first, rest) = text.split_once(' ')?;
        Some(Self { text, unit: unit_in(text)?, first, rest })
    }

    /// What follows `NAME.service: `, as PID 1 starts what it says of a unit.
    pub fn of_unit(&self) -> Option<&'a str> {
        (self.first.trim_end_matches(':') == self.unit).then_some(self.rest)
    }
}

/// The first service that `text` names, on its own or in a path.
pub fn unit_in(text: &str) -> Option<String> {
    let end = text.find(".service")? + ".service".len();
    let start = text[..end]
        .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_.@\\".contains(c))
        .len();
    (end - start > ".service".len()).then(|| name(&text[start..end]))
}
