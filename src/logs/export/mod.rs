//! Takes a log out of what a log store, Ansible, a spreadsheet or a web page put around it.

mod csv;
mod escapes;
mod json;
mod objects;
mod quoted;
mod record;
mod tokens;
mod yaml;

pub use self::escapes::{is_still_escaped, without_markup};
pub use self::yaml::Listing;
use super::header::{self, Header};
use super::{fragments, split};

/// Some lines of the log itself.
pub struct Piece {
    pub text: String,
    /// The line of the file that has them.
    pub number: usize,
    pub host: Option<String>,
    /// It is from another field than the piece before, and so not the rest of that.
    pub starts_anew: bool,
    /// Its closing quote is missing.
    pub is_cut: bool,
}

impl Piece {
    fn new(text: impl Into<String>, number: usize) -> Self {
        Self { text: text.into(), number, host: None, starts_anew: false, is_cut: false }
    }
}

/// One layer of wrapping. What it gives may be wrapped again.
#[derive(Default)]
pub struct Export {
    json: json::Document,
    csv: csv::Table,
    /// The host whose result Ansible is printing.
    host: Option<String>,
    /// Some line has been unwrapped.
    pub is_in_use: bool,
}

impl Export {
    /// `None` if the line is to be read as it is. `may_go_on` says that it may be the rest of a
    /// record that a terminal wrapped.
    pub fn unwrap(
        &mut self,
        text: &str,
        header: &Header<'_>,
        number: usize,
        may_go_on: bool,
    ) -> Option<Vec<Piece>> {
        let header = &outside_quotes(text, header);
        let mut pieces = match self.csv.read_next(text, number) {
            Some(pieces) => pieces,
            None => self
                .json
                .read(text, header, number)
                .or_else(|| self.csv.read_first(text, header, number))
                .or_else(|| quoted::read(text, header, number, self.is_in_use))
                .or_else(|| Some(vec![Piece::new(escapes::list_item(text)?, number)]))
                .or_else(|| {
                    let is_whole = header.is_log() || self.is_in_use || !may_go_on;
                    let text = escapes::unescaped(text).filter(|_| is_whole)?;
                    Some(vec![Piece::new(text, number)])
                })?,
        };
        self.is_in_use |= !pieces.is_empty();
        for piece in pieces.iter_mut().filter(|piece| piece.host.is_none()) {
            piece.host = header.sender.host.map(str::to_owned).or(self.host.clone());
        }
        Some(pieces)
    }

    /// The host, if Ansible starts its result with this line.
    pub fn result_of(&mut self, text: &str) -> Option<&str> {
        let (first, rest) = text.trim_start().split_once(' ')?;
        let host = match first {
            "ok:" | "changed:" | "fatal:" | "failed:" => {
                rest.strip_prefix('[')?.split([']', ' ']).next()?
            }
            _ if ["| SUCCESS", "| CHANGED", "| FAILED"].iter().any(|it| rest.starts_with(it)) => {
                first
            }
            _ => return None,
        };
        Some(self.host.insert(host.to_owned()))
    }

    /// What a document still held when a line that is no part of it came.
    pub fn left_over(&mut self) -> Vec<Piece> {
        self.json.left_over()
    }

    /// What a document that ends too soon still holds.
    pub fn finish(&mut self) -> Vec<Piece> {
        self.json.finish()
    }
}

/// A header within a string is not the line's own.
fn outside_quotes<'a>(text: &str, header: &Header<'a>) -> Header<'a> {
    let quote = memchr::memchr2(b'"', b'\'', &text.as_bytes()[..header.body()]);
    if quote.is_some() { Header::default() } else { *header }
}

/// Whether the text starts with the header of a log.
pub fn starts_record(text: &str) -> bool {
    /// syslog's priority, or a day of the week.
    const LONGEST_LEAD: usize = 8;
    let text = text.trim_start();
    let header = outside_quotes(text, &header::parse(text));
    let has_time = header.clock.is_some() || header.stamp.is_some();
    header.is_log() && has_time && header.start <= LONGEST_LEAD
}

fn has_record(text: &str) -> bool {
    text.lines().any(starts_record)
}

/// Whether the text would be worth reading, wherever it stood.
fn is_log_text(text: &str) -> bool {
    text.contains(' ')
        && (fragments::may_matter(text.as_bytes())
            || text.lines().any(|line| starts_record(line) || split::stands_alone(line)))
}
