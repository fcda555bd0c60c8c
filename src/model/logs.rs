//! Log lines as typed facts. Repeats of a line are one fact with a count.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Evidence, Masked};
use crate::formats::messages::Message;

const RECENT_TIMES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LogEvent {
    /// The unit's own program logged this.
    Said(Message),
    /// The last thing that the unit printed before PID 1 noted its failure.
    LastWords,
    /// PID 1 scheduled an automatic restart of the unit.
    Restarted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LogFact {
    pub unit: String,
    pub event: LogEvent,
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
    /// The times of the last few repeats, oldest first.
    pub recent: Vec<Timestamp>,
    /// The last such line.
    pub evidence: Evidence,
}

impl LogFact {
    pub fn new(unit: &str, event: LogEvent, at: Timestamp, evidence: Evidence) -> Self {
        Self {
            unit: unit.to_owned(),
            event,
            first: at,
            last: at,
            count: 1,
            recent: vec![at],
            evidence,
        }
    }

    pub fn from_journal(unit: &str, event: LogEvent, at: Timestamp, text: &str) -> Self {
        Self::new(
            unit,
            event,
            at,
            Evidence::new(format!("journal:{unit}"), None, Masked::new(text)),
        )
    }

    /// Counts one more line of the same meaning.
    pub fn repeat(&mut self, at: Timestamp) {
        self.count += 1;
        self.note_time(at);
    }

    fn note_time(&mut self, at: Timestamp) {
        (self.first, self.last) = (self.first.min(at), self.last.max(at));
        // Two readers may both have seen the line.
        if let Err(place) = self.recent.binary_search(&at) {
            self.recent.insert(place, at);
        }
        if self.recent.len() > RECENT_TIMES {
            self.recent.remove(0);
        }
    }

    fn key(&self) -> (&str, &LogEvent) {
        (&self.unit, &self.event)
    }

    fn absorb(&mut self, other: &Self) {
        if other.last >= self.last {
            self.evidence.clone_from(&other.evidence);
        }
        self.count += other.count;
        self.first = self.first.min(other.first);
        other.recent.iter().for_each(|&time| self.note_time(time));
    }
}

/// The inode tells it from a later file of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JournalFile {
    pub path: PathBuf,
    pub inode: u64,
}

/// Facts in the order of their unit and event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<LogFact>")]
pub struct Logs(Vec<LogFact>);

impl From<Vec<LogFact>> for Logs {
    fn from(facts: Vec<LogFact>) -> Self {
        let mut logs = Self::default();
        logs.extend(facts);
        logs
    }
}

impl Logs {
    pub const MOST_FACTS: usize = 1000;
    /// Facts older than this say nothing about the present.
    pub const LIFETIME: SignedDuration = SignedDuration::from_mins(15);

    pub fn add(&mut self, fact: LogFact) {
        match self.position(&fact.unit, &fact.event) {
            Ok(known) => self.0[known].absorb(&fact),
            Err(_) => self.extend([fact]),
        }
    }

    /// When full, the facts that have been quiet longest give way.
    pub fn extend(&mut self, facts: impl IntoIterator<Item = LogFact>) {
        self.0.extend(facts);
        self.0.sort_by(|a, b| a.key().cmp(&b.key()));
        self.0.dedup_by(|repeat, kept| {
            let is_repeat = repeat.key() == kept.key();
            if is_repeat {
                kept.absorb(repeat);
            }
            is_repeat
        });
        if self.0.len() > Self::MOST_FACTS {
            let times = self.0.iter().map(|fact| fact.last).collect();
            self.0.retain(Self::newest(Self::MOST_FACTS, times));
            self.0.shrink_to_fit();
        }
    }

    /// A filter that passes the `count` newest of the facts whose last `times` these are.
    pub fn newest(count: usize, mut times: Vec<Timestamp>) -> impl FnMut(&LogFact) -> bool {
        let oldest = *times.select_nth_unstable_by(count - 1, |a, b| b.cmp(a)).1;
        let mut ties = times[..count].iter().filter(|&&time| time == oldest).count();
        move |fact| {
            let is_tie = fact.last == oldest && ties > 0;
            ties -= usize::from(is_tie);
            is_tie || fact.last > oldest
        }
    }

    fn position(&self, unit: &str, event: &LogEvent) -> Result<usize, usize> {
        self.0.binary_search_by(|fact| fact.key().cmp(&(unit, event)))
    }

    pub fn get(&self, unit: &str, event: &LogEvent) -> Option<&LogFact> {
        self.position(unit, event).ok().map(|index| &self.0[index])
    }

    /// Drops old facts, and any that a step of the clock has left in the future.
    pub fn expire(&mut self, now: Timestamp) {
        let current = SignedDuration::from_secs(-5)..Self::LIFETIME;
        // An embedded kubelet says what its flags are only once.
        let is_lasting =
            |fact: &LogFact| matches!(fact.event, LogEvent::Said(Message::KubeletArguments { .. }));
        self.0.retain(|fact| is_lasting(fact) || current.contains(&now.duration_since(fact.last)));
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Timestamp> {
        let facts = self.0.iter_mut();
        facts.flat_map(|fact| [&mut fact.first, &mut fact.last].into_iter().chain(&mut fact.recent))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_facts(self) -> Vec<LogFact> {
        self.0
    }

    pub fn said_by<'a>(
        &'a self,
        unit: &'a str,
    ) -> impl Iterator<Item = (&'a Message, &'a LogFact)> {
        self.0.iter().filter(move |fact| fact.unit == unit).filter_map(|fact| match &fact.event {
            LogEvent::Said(message) => Some((message, fact)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn restart(unit: &str, second: i64) -> LogFact {
        let at = Timestamp::from_second(second).unwrap();
        LogFact::from_journal(unit, LogEvent::Restarted, at, &format!("at {second}"))
    }

    #[test]
    fn repeats_merge_in_any_order() {
        let logs = Logs::from([5, 1, 6, 3, 2].map(|second| restart("a", second)).to_vec());
        let fact = logs.get("a", &LogEvent::Restarted).unwrap();
        assert_eq!((fact.first.as_second(), fact.last.as_second(), fact.count), (1, 6, 5));
        assert_eq!(fact.recent.iter().map(|at| at.as_second()).collect::<Vec<_>>(), [2, 3, 5, 6]);
        assert_eq!(&*fact.evidence.text, "at 6");
    }

    #[test]
    fn a_flood_of_different_lines_keeps_the_newest() {
        let logs = Logs::from((0..1500).map(|n| restart(&n.to_string(), n)).collect::<Vec<_>>());
        assert!(logs.get("499", &LogEvent::Restarted).is_none());
        assert_eq!(logs.into_facts().len(), Logs::MOST_FACTS);
    }
}
