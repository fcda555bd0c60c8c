//! Turns lines into facts, and spares the work for those that a flood would push out anyway.
//!
//! While each line is a new fact for which there is no room, only the newest will be kept. So most
//! lines wait unparsed, and the oldest of them go. One in every few is still parsed at once, and
//! the first of those that is no new fact ends the waiting.

use std::collections::VecDeque;

use jiff::Timestamp;

use super::meanings::Meanings;
use super::{Batch, Tally};
use crate::model::Logs;

/// A prime, so that lines that take turns are all sampled.
const SAMPLE_EVERY: usize = 23;
const MOST_WAITING: usize = Logs::MOST_FACTS;
const LONGEST_WAITING: usize = 4096;

#[derive(Default)]
pub struct Interpreter {
    meanings: Meanings,
    tally: Tally,
    waiting: VecDeque<Waiting>,
    /// How many more lines may wait before the next sample.
    may_wait: usize,
    has_passed_over: bool,
}

#[derive(Default)]
struct Waiting {
    unit: String,
    at: Timestamp,
    line: Vec<u8>,
}

impl Interpreter {
    /// `origin` gives the unit and the time of a line that counts. It is asked only if need be.
    pub fn read<'u>(&mut self, line: &[u8], origin: impl FnOnce() -> Option<(&'u str, Timestamp)>) {
        if self.may_wait > 0 && line.len() <= LONGEST_WAITING {
            self.may_wait -= 1;
            return origin().into_iter().for_each(|(unit, at)| self.hold(unit, at, line));
        }
        let crowds_out = self.meanings.of(line).is_some_and(|event| {
            origin().is_some_and(|(unit, at)| self.tally.note(unit, event, at, line))
        });
        if crowds_out {
            self.may_wait = SAMPLE_EVERY - 1;
        } else {
            self.catch_up();
        }
    }

    fn hold(&mut self, unit: &str, at: Timestamp, line: &[u8]) {
        let oldest = (self.waiting.len() >= MOST_WAITING).then(|| self.waiting.pop_front());
        self.has_passed_over |= oldest.is_some();
        let mut slot = oldest.flatten().unwrap_or_default();
        unit.clone_into(&mut slot.unit);
        line.clone_into(&mut slot.line);
        self.waiting.push_back(Waiting { at, ..slot });
    }

    fn catch_up(&mut self) {
        self.may_wait = 0;
        while let Some(Waiting { unit, at, line }) = self.waiting.pop_front() {
            if let Some(event) = self.meanings.of(&line) {
                self.tally.note(&unit, event, at, &line);
            }
        }
    }

    pub fn add_to(&mut self, batch: &mut Batch) {
        self.catch_up();
        // A line that was passed over may have said so.
        batch.containers_changed |= std::mem::take(&mut self.has_passed_over);
        std::mem::take(&mut self.tally).add_to(batch, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The count of each fact, by the number in its line.
    fn counts(numbers: impl Iterator<Item = u32>) -> std::collections::BTreeMap<u32, u64> {
        let (mut interpreter, mut batch) = (Interpreter::default(), Batch::default());
        for (number, second) in numbers.zip(0..) {
            let line = format!(
                r#"E0101 00:00:00.000001 5 file.go:187] "Could not process manifest file" err="bad" path="/m/{number}""#
            );
            let origin = || Some(("kubelet.service", Timestamp::from_second(second).unwrap()));
            interpreter.read(line.as_bytes(), origin);
        }
        interpreter.add_to(&mut batch);
        let number = |text: &str| text.rsplit('/').next()?.trim_end_matches('"').parse().ok();
        let facts = batch.logs.into_facts().into_iter();
        facts.map(|fact| (number(&fact.evidence.text).unwrap(), fact.count)).collect()
    }

    #[test]
    fn a_flood_of_different_lines_leaves_the_newest_without_a_gap() {
        for length in [999, 1001, 2500, 6007] {
            let kept: Vec<_> = counts(0..length).into_keys().collect();
            let newest: Vec<_> = (length - 750..length).collect();
            assert_eq!(kept[kept.len() - 750..], newest, "{length}");
        }
    }

    #[test]
    fn a_single_line_after_such_a_flood_outlasts_any_number_of_repeats() {
        let (single, repeated) = (70_000, 80_000);
        let counts = counts((0..3000).chain([single]).chain([repeated; 5000]));
        assert_eq!((counts[&single], counts[&repeated]), (1, 5000));
    }

    #[test]
    fn a_line_that_repeats_within_such_a_flood_is_counted_each_time() {
        let counts = counts((0..6000).map(|number| if number % 10 == 3 { 80_000 } else { number }));
        assert_eq!(counts[&80_000], 600);
    }
}
