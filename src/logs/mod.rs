//! Logs and command output as people record and paste them.
//!
//! [`Scanner`] cuts text into records and passes over those that cannot matter. The rest become
//! [`LogEvent`]s, which it hands to a [`Sink`].

mod containers;
mod errors;
mod export;
mod fragments;
mod header;
mod journal;
mod kubectl;
mod layout;
mod parser;
mod place;
mod programs;
mod prompt;
mod scan;
mod split;
mod systemd;
mod time;
mod wrapped;

use std::fmt;

use jiff::Timestamp;
use regex::Regex;

pub use fragments::literals;
pub use place::{Place, series};
pub use scan::Scanner;
pub use time::{Calendar, When};

use crate::formats::log_event::LogEvent;

/// Who wrote a record, as far as the text says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sender<'a> {
    pub host: Option<&'a str>,
    pub program: Option<&'a str>,
}

/// Where a record starts.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    /// In the file.
    pub number: usize,
    /// In the log, which an export may have on fewer lines or on more.
    pub position: usize,
}

/// Why a line was not read, or not all of it. Each is worded to follow the line's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unread {
    LongLine,
    Escaped,
    CutString,
    LongTable,
}

impl fmt::Display for Unread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LongLine => write!(
                f,
                "is longer than {} MiB, and its rest was skipped",
                scan::LONGEST_LINE >> 20
            ),
            Self::Escaped => f.write_str(
                "has its quotes escaped in a way that is not read; give the log as plain text",
            ),
            Self::CutString => f.write_str("ends inside a quoted string, whose rest is missing"),
            Self::LongTable => write!(
                f,
                "is in a table of more than {} containers, of which the least troubled were skipped",
                containers::MOST_ROWS
            ),
        }
    }
}

pub struct Occurrence<'a> {
    pub event: LogEvent,
    pub sender: Sender<'a>,
    pub at: Option<Timestamp>,
    pub line: Line,
    pub text: &'a str,
    /// An event's row stands for several occurrences.
    pub repeats: u64,
}

pub trait Sink {
    /// A line that starts with a time, which alone does not make it a record of a log.
    fn timed(&mut self, _: Sender<'_>, _: Option<When>, _line: Line) {}

    /// Something that is a log or a known command's output. Of a run of ordinary lines by one
    /// sender, only some are reported, always with the first and the last among them.
    fn record(&mut self, sender: Sender<'_>, when: Option<When>, line: Line);

    fn event(&mut self, occurrence: Occurrence<'_>);

    /// The host that an export gives for the records from here on.
    fn exported_from(&mut self, _host: Option<&str>) {}

    fn unread(&mut self, _: Unread, _: Line) {}
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}
