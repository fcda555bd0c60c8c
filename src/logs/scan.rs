//! Cuts a stream of text into records, and passes over the ordinary ones without parsing them.

use super::export::{self, Export, Listing, Piece};
use super::header::{self, Header};
use super::journal::{Fields, Taken};
use super::layout::{Layouts, Program, Recognised};
use super::parser::{self, Reader, Says};
use super::wrapped::{self, Wrapped};
use super::{Calendar, Line, Place, Sink, Unread, errors, fragments, split, systemd};
use crate::formats::patterns::Patterns;
use crate::rules::known_errors::spelt_out;

/// The rest of a longer line is skipped.
pub const LONGEST_LINE: usize = 1 << 20;
/// Exports within one another, such as JSON in a string of JSON in a cell of CSV.
const DEEPEST_EXPORT: usize = 6;

/// The latest line of one sender's that was passed over.
struct Passed<'a> {
    sender: usize,
    text: &'a [u8],
    line: Line,
}

pub struct Scanner<'a> {
    reader: Reader<'a>,
    layouts: Layouts,
    fields: Fields,
    record: Wrapped,
    /// The record is a CRI line whose next part is still to come.
    awaits_part: bool,
    /// The number of the last whole line, and the position of the last one that was no export's.
    line: Line,
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    exports: [Export; DEEPEST_EXPORT],
    listing: Listing,
    exported_from: Option<String>,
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
            layouts: Layouts::default(),
            fields: Fields::default(),
            record: Wrapped::default(),
            awaits_part: false,
            line: Line::default(),
            unfinished: Vec::new(),
            exports: Default::default(),
            listing: Listing::default(),
            exported_from: None,
        }
    }

    /// Takes the next bytes, which may end anywhere.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        if self.line.number == 0 {
            self.reader.calendar.learn_from(bytes);
        }
        if !self.unfinished.is_empty() {
            let Some(end) = memchr::memchr(b'\n', bytes) else { return self.hold(bytes) };
            self.hold(&bytes[..end]);
            self.finish_line();
            bytes = &bytes[end + 1..];
        }
        let (mut start, mut passed) = (0, Vec::<Passed<'_>>::new());
        let has_colour = |text| memchr::memchr(0x1b, text).is_some();
        let any_has_colour = has_colour(bytes);
        for end in memchr::memchr_iter(b'\n', bytes) {
            let text = &bytes[start..end];
            start = end + 1;
            match self.layouts.recognise(text) {
                Some(it) if self.is_ordinary(&it) && !(any_has_colour && has_colour(text)) => {
                    if passed.is_empty() {
                        self.end_record();
                    }
                    self.line.number += 1;
                    self.line.position += 1;
                    let latest = Passed { sender: it.sender, text, line: self.line };
                    match passed.last_mut() {
                        Some(last) if last.sender == it.sender => *last = latest,
                        _ => {
                            passed.retain(|earlier| earlier.sender != it.sender);
                            passed.push(latest);
                        }
                    }
                }
                recognised => {
                    // A later line by the same sender says all that the one before it would.
                    let sender = recognised.map(|it| it.sender);
                    passed.retain(|it| Some(it.sender) != sender || it.text.ends_with(b"=<"));
                    self.catch_up(&mut passed);
                    self.read_next(text);
                }
            }
        }
        self.catch_up(&mut passed);
        self.hold(&bytes[start..]);
    }

    pub fn finish(mut self) {
        // A text whose lines end in CR alone has come as one line.
        if self.line.number == 0 && self.unfinished.len() <= LONGEST_LINE {
            let text = std::mem::take(&mut self.unfinished);
            text.split_inclusive(|&byte| byte == b'\r').for_each(|line| self.read_next(line));
        }
        if !self.unfinished.is_empty() {
            self.finish_line();
        }
        let pieces = self.listing.finish();
        self.read_pieces(pieces, 0);
        for depth in 0..DEEPEST_EXPORT {
            let pieces = self.exports[depth].finish();
            self.read_pieces(pieces, depth);
        }
        self.end_record();
        if let Some(entry) = self.fields.finish() {
            self.reader.entry(&entry);
        }
        self.reader.finish(self.line);
    }

    fn hold(&mut self, bytes: &[u8]) {
        let room = LONGEST_LINE + 1 - self.unfinished.len();
        self.unfinished.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    fn finish_line(&mut self) {
        let mut line = std::mem::take(&mut self.unfinished);
        self.read_next(&line);
        line.clear();
        self.unfinished = line;
    }

    /// Whether it has nothing in it that any event has.
    fn is_ordinary(&self, &Recognised { program, body, .. }: &Recognised<'_>) -> bool {
        /// A longer line may be many records run together, with a fatal one among them.
        const LONGEST_ORDINARY: usize = 1000;
        body.len() < LONGEST_ORDINARY
            && !errors::may_be_one(body)
            && !fragments::may_matter(body)
            && !self.reader.patterns.may_match(body)
            && match program {
                Program::Kernel => !crate::formats::kernel_log::may_matter(body),
                Program::Systemd => !systemd::may_matter(body),
                Program::Other => true,
            }
    }

    /// Each sender's last line tells how far its log goes, and the very last may go on in the next.
    fn catch_up(&mut self, passed: &mut Vec<Passed<'_>>) {
        for Passed { text, line, .. } in passed.drain(..) {
            self.record.push(&split::clean(text), line);
            if line.position != self.line.position {
                self.end_record();
            }
        }
    }

    fn read_next(&mut self, line: &[u8]) {
        self.line.number += 1;
        if line.len() > LONGEST_LINE {
            self.reader.sink.unread(Unread::LongLine, self.line);
        }
        if let Some(text) = self.as_repeat(line) {
            self.end_record();
            self.line.position += 1;
            return self.record.push(text, self.line);
        }
        self.read(&line[..line.len().min(LONGEST_LINE)], self.line.number, 0);
    }

    /// An error that the same sender has logged before needs no cleaning or unwrapping again.
    fn as_repeat<'t>(&self, line: &'t [u8]) -> Option<&'t str> {
        let body =
            Some(self.layouts.recognise(line)?.body).filter(|body| body.starts_with(b"E"))?;
        let text = str::from_utf8(line).ok()?;
        let body = text.get(text.len() - body.len()..)?;
        (self.reader.remembers(body) && !wrapped::needs_next_line(body)).then_some(text)
    }

    /// `depth` is the number of exports that the line has come out of.
    fn read(&mut self, line: &[u8], number: usize, depth: usize) {
        // An entry's fields may come out of an export, whose own lines do not end the entry.
        let is_export = self.exports.get(depth).is_some_and(|export| export.is_in_use);
        if !is_export && self.is_field(line, number) {
            return;
        }
        let text = split::undecorated(line);
        let header = header::parse(&text);
        if depth == 0 && self.is_listed(&text, &header, number)
            || self.unwrap(&text, &header, number, depth)
        {
            // The next line may be wrapped in the same way, and hide its words.
            return self.layouts.forget();
        }
        if is_export && self.is_field(line, number) {
            return;
        }
        self.line.position += 1;
        let line = Line { number, ..self.line };
        match split::straightened(&text) {
            Some(text) => self.read_plain(&text, &header::parse(&text), line),
            None => self.read_plain(&text, &header, line),
        }
    }

    /// Takes the line if it is of an object in YAML.
    fn is_listed(&mut self, text: &str, header: &Header<'_>, number: usize) -> bool {
        let (is_taken, pieces) = self.listing.take(text, header, number);
        self.read_pieces(pieces, 0);
        is_taken
    }

    /// Takes the line if it is a field of a journal entry.
    fn is_field(&mut self, line: &[u8], number: usize) -> bool {
        let is_taken =
            match self.fields.take(line, Line { number, position: self.line.position + 1 }) {
                Taken::No => false,
                Taken::Yes => {
                    self.layouts.forget();
                    true
                }
                Taken::Ended(entry) => {
                    self.end_record();
                    self.reader.entry(&entry);
                    self.fields.is_open()
                }
            };
        self.line.position += usize::from(is_taken);
        is_taken
    }

    /// Reads what the line holds, if it is an export's.
    fn unwrap(&mut self, text: &str, header: &Header<'_>, number: usize, depth: usize) -> bool {
        let Some(export) = self.exports.get_mut(depth) else { return false };
        if let Some(text) = export::without_markup(text) {
            text.split('\n').for_each(|line| self.read(line.as_bytes(), number, depth + 1));
            return true;
        }
        let host = (!header.is_log()).then(|| export.result_of(text).map(str::to_owned)).flatten();
        let may_go_on = !self.record.is_empty() && !self.record.is_bare();
        let pieces = export.unwrap(text, header, number, may_go_on);
        let (is_taken, left_over) = (pieces.is_some(), export.left_over());
        self.read_pieces(left_over, depth);
        if host.is_some() {
            self.set_host(host);
        }
        if is_taken && header.is_structured && header.body() == 0 {
            self.reader.sink.record(header.sender, None, self.line);
        }
        self.read_pieces(pieces.unwrap_or_default(), depth);
        is_taken
    }

    fn read_pieces(&mut self, pieces: Vec<Piece>, depth: usize) {
        for Piece { text, number, host, starts_anew, is_cut } in pieces {
            if host.is_some() {
                self.set_host(host);
            }
            if starts_anew {
                self.end_record();
            }
            if is_cut && text.len() < LONGEST_LINE / 2 {
                self.reader.sink.unread(Unread::CutString, Line { number, ..self.line });
            }
            for line in text.strip_suffix('\n').unwrap_or(&text).split('\n') {
                self.read(line.as_bytes(), number, depth + 1);
            }
        }
    }

    fn set_host(&mut self, host: Option<String>) {
        if host != self.exported_from {
            self.end_record();
            self.reader.exported_from(host.as_deref());
            self.exported_from = host;
        }
    }

    fn read_plain(&mut self, text: &str, header: &Header<'_>, number: Line) {
        if export::is_still_escaped(text, header) {
            self.reader.sink.unread(Unread::Escaped, number);
        }
        let awaited =
            std::mem::replace(&mut self.awaits_part, header.container_line_ends == Some(false));
        if awaited && header.container_line_ends.is_some() {
            return self.record.extend(&text[header.body()..]);
        }
        if self.record.take_value(text, header, number) {
            return self.layouts.forget();
        }
        let may_be_rest = !header.is_log() || self.record.lacks_message(header);
        if may_be_rest && self.record.take_rest(text, number) {
            return;
        }
        self.end_record();
        self.layouts.learn(text, header);
        if header.is_log() || parser::may_go_on(text) {
            self.record.push(text, number);
        } else if !self.record.start_bare(text, number) {
            self.reader.line(text, number);
        }
        // Custom rules read more of these two than their patterns match.
        if matches!(header.sender.program, Some("systemd" | "kernel"))
            && !self.reader.patterns.rules.is_empty()
            || wrapped::needs_next_line(text)
        {
            self.layouts.forget();
        }
    }

    /// The wrapped record as one line, unless its lines say more apart.
    fn best_reading(&mut self) -> Option<String> {
        if self.record.parts_a_secret() {
            return Some(self.record.lines().map(|(_, line)| line.trim()).collect());
        }
        let worth = |text: &str| (parser::says(text), parser::names_a_cause(text));
        let readings = self.record.readings().into_iter().rev();
        let readings = readings.map(|text| (worth(&text), text));
        let (best, text) = readings.max_by_key(|(worth, text)| (*worth, spelt_out(text)))?;
        let apart = || self.record.lines().map(|(_, line)| worth(line));
        let has_one_error = || match (self.record.is_block(), self.record.breaks_in_quotes()) {
            (true, true) => true,
            (false, false) if self.record.is_bare() => {
                apart().filter(|it| it.0 >= Says::KnownError).count() < 2
            }
            _ => apart().filter(|&it| it == (Says::KnownError, true)).count() < 2,
        };
        let is_one = match best.0 {
            Says::Nothing if self.record.is_bare() => false,
            Says::Nothing if self.record.breaks_in_quotes() => apart().all(|it| it.0 < Says::Event),
            Says::Nothing => {
                self.record.breaks_in_sentence()
                    && apart().next().is_some_and(|it| it.0 == Says::SomeError)
            }
            Says::Event if !self.record.is_bare() => true,
            Says::Event => apart().skip(1).all(|it| it.0 < Says::Event) && has_one_error(),
            says => apart().all(|it| it.0 <= says) && has_one_error(),
        };
        is_one.then_some(text)
    }

    fn end_record(&mut self) {
        let Some(number) = self.record.first_line() else { return };
        if let Some(text) = self.record.whole() {
            self.reader.line(text, number);
        } else if let Some(text) = self.best_reading() {
            self.reader.line(&text, number);
        } else {
            self.record.lines().for_each(|(number, text)| self.reader.line(text, number));
        }
        self.record.clear();
    }
}
