//! Logs and command output as people record and paste them.
//!
//! [`Scanner`] cuts text into records and passes over those that cannot matter. The rest become
//! [`Clue`]s, which it hands to a [`Sink`].

mod clue;
mod containers;
mod header;
mod journal;
mod kindred;
mod kubectl;
mod literals;
mod meaning;
mod place;
mod programs;
mod scan;
mod split;
mod systemd;
mod time;
mod wrapped;

use jiff::Timestamp;

pub use clue::{Clue, Container, OwnEvent};
pub use literals::all as literals;
pub use place::{Place, series};
pub use scan::{LONGEST_LINE, Scanner};
pub use time::{Calendar, When};

/// Who wrote a record, as far as the text says.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Speaker<'a> {
    pub host: Option<&'a str>,
    pub program: Option<&'a str>,
}

pub struct Sighting<'a> {
    pub clue: Clue,
    pub speaker: Speaker<'a>,
    pub at: Option<Timestamp>,
    pub line: usize,
    pub text: &'a str,
    /// An event's row stands for several occurrences.
    pub repeats: u64,
}

pub trait Sink {
    /// A line that starts with a time, which alone does not make it a record of a log.
    fn timed(&mut self, _: Speaker<'_>, _: Option<When>, _line: usize) {}

    /// Something that is a log or a known command's output. Of a run of ordinary lines by one
    /// speaker, only some are reported, always with the first and the last among them.
    fn record(&mut self, speaker: Speaker<'_>, when: Option<When>, line: usize);

    fn clue(&mut self, sighting: Sighting<'_>);
}
