//! Cuts a stream of text into records, and passes over the ordinary ones without parsing them.

use super::header::{self, Layout};
use super::journal::{Fields, Taken};
use super::meaning::{self, Reader};
use super::wrapped::{self, Wrapped};
use super::{Calendar, Place, Sink, literals, split};
use crate::formats::patterns::Patterns;

/// The rest of a longer line is skipped.
pub const LONGEST_LINE: usize = 1 << 20;

pub struct Scanner<'a> {
    reader: Reader<'a>,
    layout: Layout,
    fields: Fields,
    record: Wrapped,
    /// The record is a CRI line whose next part is still to come.
    awaits_part: bool,
    /// The number of the last whole line.
    line: usize,
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    cut_lines: Vec<usize>,
}

impl<'a> Scanner<'a> {
    pub fn new(
        sink: &'a mut dyn Sink,
        place: Place,
        calendar: Calendar,
        patterns: &'a Patterns,
    ) -> Self {
        Self {
            reader: Reader::new(sink, place, calendar, patterns),
            layout: Layout::default(),
            fields: Fields::default(),
            record: Wrapped::default(),
            awaits_part: false,
            line: 0,
            unfinished: Vec::new(),
            cut_lines: Vec::new(),
        }
    }

    /// Takes the next bytes, which may end anywhere.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        if self.line == 0 {
            self.reader.calendar.learn_from(bytes);
        }
        if !self.unfinished.is_empty() {
            let Some(end) = memchr::memchr(b'\n', bytes) else { return self.hold(bytes) };
            self.hold(&bytes[..end]);
            self.finish_line();
            bytes = &bytes[end + 1..];
        }
        let (mut start, mut passed) = (0, None);
        for end in memchr::memchr_iter(b'\n', bytes) {
            let line = &bytes[start..end];
            start = end + 1;
            if self.is_ordinary(line) {
                if passed.is_none() {
                    self.end_record();
                }
                passed = Some(line);
            } else {
                // A later line by the same speaker says all that the one before it would.
                let is_same_speaker = self.layout.body_of(line).is_some();
                self.catch_up(
                    passed.take().filter(|last| !is_same_speaker || last.ends_with(b"=<")),
                );
                self.read(line, self.line + 1);
            }
            self.line += 1;
        }
        self.catch_up(passed);
        self.hold(&bytes[start..]);
    }

    /// Returns the numbers of the lines that were longer than [`LONGEST_LINE`].
    pub fn finish(mut self) -> Vec<usize> {
        if !self.unfinished.is_empty() {
            self.finish_line();
        }
        self.end_record();
        if let Some(entry) = self.fields.finish() {
            self.reader.entry(&entry);
        }
        self.reader.finish(self.line);
        self.cut_lines
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = LONGEST_LINE + 1 - self.unfinished.len();
        self.unfinished.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn finish_line(&mut self) {
        let mut line = std::mem::take(&mut self.unfinished);
        self.line += 1;
        self.read(&line, self.line);
        line.clear();
        self.unfinished = line;
    }

    /// One more line by the same speaker, with nothing in it that any clue has.
    fn is_ordinary(&self, line: &[u8]) -> bool {
        /// A longer line may be many records run together, with a fatal one among them.
        const LONGEST_ORDINARY: usize = 1000;
        self.layout.body_of(line).is_some_and(|body| {
            body.len() < LONGEST_ORDINARY
                && memchr::memchr(0x1b, body).is_none()
                && !literals::may_matter(body)
                && !self.reader.patterns.may_match(body)
        })
    }

    /// The last line that was passed over tells how far the log goes, and may go on in the next.
    fn catch_up(&mut self, passed: Option<&[u8]>) {
        if let Some(line) = passed {
            self.record.push(&split::clean(line), self.line);
        }
    }

    fn read(&mut self, line: &[u8], number: usize) {
        if line.len() > LONGEST_LINE {
            self.cut_lines.push(number);
        }
        let line = &line[..line.len().min(LONGEST_LINE)];
        match self.fields.take(line, number) {
            Taken::No => {}
            Taken::Yes => return self.layout.forget(),
            Taken::Ended(entry) => {
                self.end_record();
                self.reader.entry(&entry);
                if self.fields.is_open() {
                    return;
                }
            }
        }
        let text = split::clean(line);
        let header = header::parse(&text);
        let awaited =
            std::mem::replace(&mut self.awaits_part, header.container_line_ends == Some(false));
        if awaited && header.container_line_ends.is_some() {
            return self.record.extend(&text[header.body()..]);
        }
        if self.record.take_value(&text, &header) {
            return self.layout.forget();
        }
        if !header.is_log() && self.record.take_rest(&text, || meaning::stands_alone(&text)) {
            return;
        }
        self.end_record();
        self.layout.learn(&text, &header);
        if header.is_log() || meaning::may_go_on(&text) {
            self.record.push(&text, number);
        } else {
            self.reader.line(&text, number);
        }
        // These few say much in words that no literal covers, or need the lines after them.
        if header.speaker.program == Some("systemd")
            || header.speaker.program == Some("kernel") && !self.reader.patterns.rules.is_empty()
            || text.ends_with("=<")
            || wrapped::quotes_a_manifest(&text)
        {
            self.layout.forget();
        }
    }

    fn end_record(&mut self) {
        if self.record.is_empty() {
            return;
        }
        let number = self.record.first_line;
        if let Some(text) = self.record.whole() {
            self.reader.line(text, number);
        } else if let Some(text) =
            self.record.readings().into_iter().find(|text| meaning::says_something(text))
        {
            self.reader.line(&text, number);
        } else {
            self.record.lines().for_each(|(number, text)| self.reader.line(text, number));
        }
        self.record.clear();
    }
}
