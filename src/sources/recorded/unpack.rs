//! Finds out what a stream is by its content, and reads down to the text in it.

use std::cell::Cell;
use std::fmt::Display;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytes;
use jiff::Timestamp;

use super::compression::Compression;
use super::tally::Tally;
use super::{BUNDLE_MARK, Options, Recording, nodes};
use crate::logs::{Calendar, Place, Scanner, Unread};
use crate::model::Masked;
use crate::sources::journal;

/// must-gather's page of the events that it also has as objects.
const EVENTS_WITHOUT_TIMES: &str = "/event-filter.html";
/// Archives and compression within one another. A sosreport's rotated log is three deep.
const DEEPEST_NESTING: usize = 6;
/// A file may expand to this many times its size. A log of one repeated error reaches about 100.
const MOST_EXPANSION: u64 = 1000;
const EXPANSION_ALLOWANCE: u64 = 64 << 20;
/// tar keeps a member's long name and attributes in memory.
const LARGEST_TAR_HEADER: u64 = 1 << 20;
const LARGEST_BUNDLE_SUMMARY: u64 = 8 << 20;
const MOST_PROBLEMS: usize = 50;
const SNIFFED: u64 = 4096;
const BLOCK: usize = 256 << 10;
/// An earlier modification time is a build tool's placeholder: there were no kubelet logs then.
const EARLIEST_LOG: Timestamp = Timestamp::constant(1_400_000_000, 0);

pub struct Origin<'a> {
    pub name: &'a str,
    pub modified: Option<Timestamp>,
    /// Set if the stream is a file on disk, just as it is.
    pub file: Option<&'a Path>,
}

pub struct Reader<'a> {
    options: &'a Options<'a>,
    tally: Tally<'a>,
    bundles: Vec<(String, Vec<u8>)>,
    problems: Vec<Masked>,
    problem_count: usize,
    /// How many more bytes the decompressors may put out for the file that is being read.
    allowance: Rc<Cell<Option<u64>>>,
    block: Vec<u8>,
}

/// Zeros alone prove nothing: a crash leaves runs of them in a log.
fn is_binary(start: &[u8]) -> bool {
    let controls = start.iter().filter(|byte| matches!(byte, 1..=6 | 14..=26 | 28..=31)).count();
    Encoding::for_bom(start).is_none() && controls > start.len() / 25 + 4
}

/// Reads until `buffer` is full or the stream ends. What came before an error is kept.
fn fill(stream: &mut dyn Read, buffer: &mut [u8]) -> (usize, io::Result<()>) {
    let mut filled = 0;
    while filled < buffer.len() {
        match stream.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(length) => filled += length,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return (filled, Err(error)),
        }
    }
    (filled, Ok(()))
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options<'a>) -> Self {
        Self {
            options,
            tally: Tally::new(options),
            bundles: Vec::new(),
            problems: Vec::new(),
            problem_count: 0,
            allowance: Rc::default(),
            block: vec![0; BLOCK],
        }
    }

    pub fn problem(&mut self, name: &str, what: impl Display) {
        self.problem_count += 1;
        if self.problem_count <= MOST_PROBLEMS {
            self.problems.push(format!("{name}: {what:#}").into());
        }
    }

    /// Rises whenever something was read, or was said to be unreadable.
    pub fn results(&self) -> u64 {
        self.tally.input.logs + (self.bundles.len() + self.problem_count) as u64
    }

    pub fn finish(mut self) -> Recording {
        if let Some(more) = self.problem_count.checked_sub(MOST_PROBLEMS).filter(|more| *more > 0) {
            self.problems.push(format!("{more} more files could not be read in full").into());
        }
        self.tally.shed_facts();
        self.problems.extend(self.tally.problems().map(Masked::from));
        let nodes = nodes::gather(&self.tally.logs, self.tally.facts, self.bundles.len());
        Recording { nodes, bundles: self.bundles, input: self.tally.input, problems: self.problems }
    }

    pub fn top_level(&mut self, stream: &mut dyn Read, origin: &Origin<'_>) {
        let allowance = Rc::clone(&self.allowance);
        allowance.set(Some(EXPANSION_ALLOWANCE));
        let count = |length: u64| {
            allowance.set(allowance.get().map(|left| left.saturating_add(length * MOST_EXPANSION)));
            Ok(())
        };
        if let Err(error) = self.stream(&mut Counted { inner: stream, count }, origin, 0) {
            self.problem(origin.name, format!("read only in part: {error}"));
        }
    }

    fn stream(
        &mut self,
        stream: &mut dyn Read,
        origin: &Origin<'_>,
        depth: usize,
    ) -> io::Result<()> {
        let mut start = Vec::new();
        let failure = Read::take(&mut *stream, SNIFFED).read_to_end(&mut start).err();
        let mut rest = Read::take(stream, if failure.is_some() { 0 } else { u64::MAX });
        let stream = &mut start.as_slice().chain(&mut rest);
        let compression = Compression::of(&start);
        let is_tar = start.get(257..262) == Some(b"ustar") && start[..257].contains(&0);
        if (compression.is_some() || is_tar) && depth >= DEEPEST_NESTING {
            self.problem(
                origin.name,
                format!("skipped, being packed more than {DEEPEST_NESTING} levels deep"),
            );
        } else if let Some(compression) = compression {
            let allowance = Rc::clone(&self.allowance);
            let count = |length| {
                allowance.set(allowance.get().and_then(|left| left.checked_sub(length)));
                let too_much = || {
                    io::Error::other(format!(
                        "it expands to more than {MOST_EXPANSION} times its size"
                    ))
                };
                allowance.get().map(drop).ok_or_else(too_much)
            };
            let unpacked = &mut Counted { inner: compression.decoder(stream), count };
            self.stream(unpacked, &Origin { file: None, ..*origin }, depth + 1)?;
        } else if is_tar {
            self.archive(stream, origin, depth)?;
        } else if start.starts_with(b"LPKSHHRH") {
            self.journal_file(stream, origin);
        } else if start.starts_with(BUNDLE_MARK) {
            let mut summary = Vec::new();
            stream.take(LARGEST_BUNDLE_SUMMARY).read_to_end(&mut summary)?;
            self.bundles.push((origin.name.to_owned(), summary));
        } else if start.starts_with(b"PK\x03\x04")
            || matches!(start[..], [b'B', b'Z', b'h', b'1'..=b'9', ..])
        {
            self.problem(origin.name, "zip and bzip2 are not read; unpack it first");
        } else if is_binary(&start) || origin.name.ends_with(EVENTS_WITHOUT_TIMES) {
            self.tally.input.other_files += 1;
        } else {
            self.text(&mut DecodeReaderBytes::new(stream), origin, true)?;
        }
        failure.map_or(Ok(()), Err)
    }

    fn archive(
        &mut self,
        stream: &mut dyn Read,
        origin: &Origin<'_>,
        depth: usize,
    ) -> io::Result<()> {
        let room = Cell::new(LARGEST_TAR_HEADER);
        let count = |length| {
            let left = room.get().checked_sub(length);
            left.map(|left| room.set(left))
                .ok_or_else(|| io::Error::other("a member's header is longer than 1 MiB"))
        };
        let mut archive = tar::Archive::new(Counted { inner: stream, count });
        for member in archive.entries()? {
            let mut member = member?;
            room.set(u64::MAX);
            let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            let name = format!("{}!{}", origin.name, path.trim_start_matches("./"));
            let kind = member.header().entry_type();
            if kind.is_gnu_sparse() {
                // Its holes can be of any size, and take no time to pack.
                self.problem(&name, "skipped, being a sparse file; unpack it first");
                room.set(member.header().entry_size()?.saturating_add(LARGEST_TAR_HEADER));
                continue;
            }
            let modified = member
                .header()
                .mtime()
                .ok()
                .and_then(|at| Timestamp::from_second(at.try_into().ok()?).ok());
            if kind.is_file()
                && let Err(error) = self.stream(
                    &mut member,
                    &Origin { name: &name, modified, file: None },
                    depth + 1,
                )
            {
                if self.allowance.get().is_none() {
                    return Err(error);
                }
                self.problem(&name, format!("read only in part: {error}"));
            }
            io::copy(&mut member, &mut io::sink())?;
            room.set(LARGEST_TAR_HEADER);
        }
        Ok(())
    }

    fn journal_file(&mut self, stream: &mut dyn Read, origin: &Origin<'_>) {
        let file = origin.file.filter(|path| path.is_file());
        let read =
            journal::export::of_file(file, stream, |entries| self.text(entries, origin, false));
        if let Err(error) = read {
            self.problem(origin.name, error);
        }
    }

    fn text(
        &mut self,
        stream: &mut dyn Read,
        origin: &Origin<'_>,
        has_lines: bool,
    ) -> io::Result<()> {
        let modified = origin.modified.filter(|at| *at > EARLIEST_LOG);
        let bounds = [self.options.until, modified].into_iter().flatten();
        let calendar = Calendar::new(bounds.fold(self.options.now, Ord::min));
        let place = Place::of(origin.name);
        let node = place.node.clone();
        let mut scanner = Scanner::new(&mut self.tally, place, calendar, &self.options.patterns);
        let (mut is_at_start, mut bytes) = (true, 0);
        let outcome = loop {
            let (length, outcome) = fill(stream, &mut self.block);
            bytes += length as u64;
            // logrotate's copytruncate leaves a log that starts with zeros.
            let zeros =
                self.block[..length].iter().take_while(|&&byte| is_at_start && byte == 0).count();
            is_at_start &= zeros == length;
            scanner.feed(&self.block[zeros..length]);
            if outcome.is_err() || length < BLOCK {
                break outcome;
            }
        };
        scanner.finish();
        self.tally.input.bytes += bytes;
        if !self.is_bundled(origin.name) {
            self.tally.keep_file(origin.name, node.as_deref(), has_lines);
        }
        let is_log = self.tally.end_file();
        let input = &mut self.tally.input;
        *(if is_log { &mut input.logs } else { &mut input.other_files }) += 1;
        for (why, (first, count)) in std::mem::take(&mut self.tally.unread) {
            // An archive holds much that is no log, and some of that has long lines.
            let matters = is_log || origin.file.is_some() || why != Unread::LongLine;
            if matters && !self.is_bundled(origin.name) {
                let others =
                    if count > 1 { format!(", as with {} more", count - 1) } else { String::new() };
                self.problem(origin.name, format!("line {first} {why}{others}"));
            }
        }
        outcome
    }

    /// The logs in a bundle are left out: its findings come from the node itself. Its summary is
    /// its first member, and the first by name.
    fn is_bundled(&self, name: &str) -> bool {
        self.bundles.iter().map(|(summary, _)| nodes::directory(summary)).any(|root| {
            name.strip_prefix(root).is_some_and(|rest| {
                ["logs/", "files/", "history/"].iter().any(|folder| rest.starts_with(folder))
                    || !root.is_empty() && rest.ends_with(".json")
            })
        })
    }
}

/// Counts the bytes that pass through.
pub struct Counted<R, F> {
    pub inner: R,
    pub count: F,
}

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        (self.count)(length as u64)?;
        Ok(length)
    }
}
