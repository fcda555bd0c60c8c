//! The objects in the output of `kubectl get -o yaml`.

use super::Piece;
use super::objects::Objects;
use crate::formats::yaml::MAX_BYTES;
use crate::logs::header::Header;

const START: &str = "apiVersion: v1";
/// A container's last lines stand deeper than a log that is pasted after the object.
const MESSAGE_INDENT: &str = "        ";
/// Of a Pod, a Node, an Event and a list. Any other line without an indent is the paste's next part.
const KEYS: &str = "action count eventTime firstTimestamp involvedObject items kind lastTimestamp \
    message metadata reason related reportingComponent reportingInstance series source spec status type";

#[derive(Default)]
pub struct Listing {
    /// The lines of one object, with their numbers.
    lines: Vec<(String, usize)>,
    bytes: usize,
    objects: Objects,
}

impl Listing {
    /// Whether the line is taken, and what is to be read before it.
    pub fn take(&mut self, text: &str, header: &Header<'_>, number: usize) -> (bool, Vec<Piece>) {
        if text.strip_prefix("- ").unwrap_or(text).trim_end() == START {
            let pieces = self.end_object();
            self.push(text, number);
            return (true, pieces);
        }
        let Some((first, _)) = self.lines.first() else { return (false, self.finish()) };
        let key = text.split_once(':').map(|(key, _)| key).filter(|_| !first.starts_with('-'));
        let goes_on = text.is_empty()
            || text.starts_with(' ') && (!header.is_log() || text.starts_with(MESSAGE_INDENT))
            || key.is_some_and(|key| KEYS.split(' ').any(|it| it == key));
        if goes_on && self.bytes < MAX_BYTES {
            self.push(text, number);
            return (true, Vec::new());
        }
        (false, self.finish())
    }

    pub fn finish(&mut self) -> Vec<Piece> {
        let mut pieces = self.end_object();
        pieces.extend(self.objects.finish());
        pieces
    }

    fn push(&mut self, text: &str, number: usize) {
        self.bytes += text.len() + 1;
        self.lines.push((text.to_owned(), number));
    }

    /// Its rows, or its own lines if it is of another kind or does not parse.
    fn end_object(&mut self) -> Vec<Piece> {
        let lines = std::mem::take(&mut self.lines);
        self.bytes = 0;
        let Some(&(_, first)) = lines.first() else { return Vec::new() };
        let source = lines.iter().map(|(text, _)| text.as_str()).collect::<Vec<_>>().join("\n");
        let line =
            |(text, at): (String, _)| Piece { starts_anew: at == first, ..Piece::new(text, at) };
        self.objects.read(&source, first).unwrap_or_else(|| lines.into_iter().map(line).collect())
    }
}
