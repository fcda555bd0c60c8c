//! Known errors: what an error means, how to confirm it and how to cure it. They are data, in the
//! TOML files of this folder, and the same for a live node and a recorded log.

mod entry;
mod explanation;
mod live;
mod of_findings;
mod one_cause;
mod recorded;
pub mod rules;
mod search;
#[cfg(test)]
mod tests;
mod unexplained;

pub use self::entry::{Entry, entries};
pub use self::explanation::Explanation;
pub use self::live::{recognise, trusted_starts};
pub use self::search::{Context, Verdict, info_literals, judge, may_be_known};
use crate::derive::episodes::Log;
use crate::formats::log_line::template::Flat;
use crate::model::Snapshot;
use crate::track::Findings;

/// What is known of an error that something failed with. `text` may be a whole line of a log.
pub fn look_up(text: &str) -> Verdict {
    look_up_from("", text)
}

fn look_up_from(sender: &str, text: &str) -> Verdict {
    judge(&Flat::new(text), Context { is_fatal: true, sender, ..Context::default() })
}

pub fn explain(text: &str) -> Option<Explanation> {
    look_up(text).known()
}

/// How much of the text an entry spells out, by which the readings of a damaged line differ.
pub fn spelt_out(text: &str) -> usize {
    search::best(&Flat::new(text), |entry, _| !entry.fallback).map_or(0, |found| found.length)
}

/// Whether healthy nodes log this too, and it never means more.
pub fn is_harmless(line: &str) -> bool {
    matches!(look_up(line), Verdict::Harmless(..))
}

/// Comes after all other rules: it explains the errors that they quote, and adds those that they lack.
pub(super) fn evaluate(snapshot: &Snapshot, log: Option<&Log<'_>>, findings: &mut Findings) {
    let mut explained = of_findings::explain(findings);
    match log {
        Some(log) => {
            of_findings::head_unnamed(log, &mut explained, findings);
            recorded::read_log(log, &mut explained, findings);
            one_cause::link(&explained, findings);
            unexplained::read_log(log, findings);
        }
        None => live::check(snapshot, findings),
    }
}
