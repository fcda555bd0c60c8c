//! Turns journal entries into counts and facts.
//!
//! Any process can set any field that does not start with `_`, so who is speaking is decided
//! by `_PID`, `_TRANSPORT` and `_SYSTEMD_UNIT` alone.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::Batch;
use super::library::{Journal, Library};
use crate::config::Units;
use crate::formats::container_log;
use crate::formats::messages::{self, Message};
use crate::model::{LogEvent, LogFact};

const RESTART_SCHEDULED: &[u8] = b"5eb03494b6584870a536b337290809b3";
/// How far back a unit's last words are looked for. A usage text is some 200 lines long.
const LAST_LINES: usize = 400;

pub struct Collector {
    units: Units,
    boot_id: String,
    batch: Batch,
    /// Units whose last words are still to be fetched.
    failed: BTreeSet<String>,
}

impl Collector {
    pub fn new(units: Units) -> Self {
        Self {
            units,
            boot_id: crate::observe::files::boot_id(),
            batch: Batch::default(),
            failed: BTreeSet::new(),
        }
    }

    /// Reads the current entry. An ordinary one costs a single field.
    pub fn read(&mut self, journal: &mut Journal<'_>) {
        self.batch.entries += 1;
        let Some(bytes) = journal.field(c"MESSAGE") else { return };
        let text = String::from_utf8_lossy(bytes);
        if let Some(message) = messages::recognise(&text) {
            let text = text.into_owned();
            self.said(journal, message, &text);
        } else if let Some(rest) = text.strip_prefix("Suppressed ") {
            let dropped = rest.split(' ').next().and_then(|number| number.parse::<u64>().ok());
            if journal.field(c"_TRANSPORT") == Some(b"driver") {
                self.batch.drop_notices += 1;
                self.batch.dropped += dropped.unwrap_or(0);
            }
        } else if names_a_service(&text) {
            let text = text.into_owned();
            self.managed(journal, &text);
        }
    }

    /// The entry's time, unless it is from an earlier boot.
    fn time_in_this_boot(&self, journal: &mut Journal<'_>) -> Option<Timestamp> {
        (journal.field(c"_BOOT_ID")? == self.boot_id.as_bytes()).then(|| journal.time()).flatten()
    }

    fn said(&mut self, journal: &mut Journal<'_>, message: Message, text: &str) -> Option<()> {
        let unit = journal.text(c"_SYSTEMD_UNIT").filter(|unit| self.units.watches(unit))?;
        if is_from_container(journal) {
            return None;
        }
        let at = self.time_in_this_boot(journal)?;
        self.batch.note(&unit, message, at, |event| LogFact::from_journal(&unit, event, at, text));
        Some(())
    }

    fn managed(&mut self, journal: &mut Journal<'_>, text: &str) -> Option<()> {
        if journal.field(c"_PID")? != b"1" {
            return None;
        }
        let unit = journal.text(c"UNIT").filter(|unit| self.units.watches(unit))?;
        let at = self.time_in_this_boot(journal)?;
        if journal.field(c"MESSAGE_ID") == Some(RESTART_SCHEDULED) {
            self.batch.logs.add(LogFact::from_journal(&unit, LogEvent::Restarted, at, text));
        } else if !text.contains("Failed with result") {
            return None;
        }
        self.failed.insert(unit);
        Some(())
    }

    pub fn has_news(&self) -> bool {
        self.batch.entries > 0
    }

    pub fn take(&mut self, library: &Library) -> Batch {
        for unit in std::mem::take(&mut self.failed) {
            if let Some(fact) = self.last_words(library, &unit) {
                self.batch.logs.add(fact);
            }
        }
        std::mem::take(&mut self.batch)
    }

    /// The line that says why, among those of the unit's last run that failed.
    fn last_words(&self, library: &Library, unit: &str) -> Option<LogFact> {
        let journal = &mut Journal::open(library).ok()?;
        journal.include(&[&format!("_SYSTEMD_UNIT={unit}")]).ok()?;
        journal.include(&["_PID=1", &format!("UNIT={unit}")]).ok()?;
        journal.seek_end().ok()?;
        let (mut lines, mut failed_at) = (Vec::new(), None);
        for _ in 0..LAST_LINES {
            let Some(at) = journal.back().ok()?.then(|| self.time_in_this_boot(journal)).flatten()
            else {
                break;
            };
            let text = journal.text(c"MESSAGE").unwrap_or_default();
            if journal.field(c"_PID") != Some(b"1") {
                lines.extend((failed_at.is_some() && !is_from_container(journal)).then_some(text));
            } else if text.contains("Failed with result") {
                if failed_at.is_some() {
                    break;
                }
                failed_at = Some(at);
            }
        }
        lines.reverse();
        let cause =
            container_log::cause(lines.join("\n").as_bytes()).filter(|cause| cause.is_error)?;
        Some(LogFact::from_journal(unit, LogEvent::LastWords, failed_at?, &cause.text))
    }
}

/// PID 1 starts what it says of a unit with the unit's name.
fn names_a_service(text: &str) -> bool {
    text.split_once(' ').is_some_and(|(first, _)| first.ends_with(".service:"))
}

/// Docker and CRI-O can pass their containers' output to the journal as their own.
fn is_from_container(journal: &mut Journal<'_>) -> bool {
    journal.field(c"_TRANSPORT") == Some(b"journal") && journal.field(c"CONTAINER_ID").is_some()
}
