//! A log in the strings of a JSON document, or of a Python list.

use super::objects::Objects;
use super::record::{Field, Record};
use super::tokens::{Token, string, tokens};
use super::{Piece, has_record, is_log_text};
use crate::formats::log_line::MAX_BYTES;
use crate::formats::yaml;
use crate::logs::header::Header;
use crate::logs::{fragments, parser, split, time};

const DEEPEST: usize = 64;
const MOST_WAITING: usize = 256;

/// An object or a list that is still open.
#[derive(Default)]
struct Level {
    name: String,
    is_list: bool,
    /// Where it starts in [`Document::source`], and among the record's pieces.
    offset: usize,
    first_piece: usize,
    has_text: bool,
    /// The last member that had text.
    text_key: String,
    /// These tell a program's own record from one that only carries a log's line.
    message: Option<String>,
    has_details: bool,
    has_level: bool,
    has_msg: bool,
    wraps_log: bool,
    /// It has `metadata`, and so may be an object of the API.
    has_metadata: bool,
    /// The line that opens it.
    number: usize,
}

#[derive(Default)]
pub struct Document {
    levels: Vec<Level>,
    record: Record,
    /// The record as it was written, for when it turns out to be a program's own.
    source: String,
    /// The name under which a log's lines came last, and that of the last piece.
    learnt: String,
    last_key: String,
    ready: Vec<Piece>,
    objects: Objects,
}

/// journalctl's and Docker's entries have their own reader, and kubelet's and zap's are the log.
pub fn is_entry(text: &str) -> bool {
    let has = |words: &str| text.contains(words);
    if !text.starts_with('{') {
        return false;
    }
    if text.starts_with("{\"log\":") {
        let is_nested = text.starts_with(r#"{"log":"{\""#) && !has(r#"\"msg\":"#);
        return has("\"stream\":") && !is_nested;
    }
    if text.starts_with("{\"ts\":") || text.starts_with("{\"level\":") {
        return has(",\"caller\":\"") && has(",\"msg\":\"");
    }
    let trusted = ["\"__REALTIME_TIMESTAMP\"", "\"_TRANSPORT\"", "\"_SYSTEMD_UNIT\"", "\"_PID\""];
    let opens_member = |at: usize| {
        let key = text[..at].trim_end().strip_suffix(':').map(str::trim_end);
        key.is_some_and(|key| key.ends_with('"') && !key.ends_with("\\\""))
    };
    (has("\"__CURSOR\"") || has("\"MESSAGE\"") && trusted.into_iter().any(has))
        && !memchr::memchr_iter(b'{', text.as_bytes()).any(opens_member)
}

/// Where JSON starts, after whatever Ansible or a collector put before it.
fn start(text: &str, header: &Header<'_>) -> Option<usize> {
    let body = &text[header.body()..];
    let is_bracket = |c: char| " \t{[".contains(c);
    let quote = memchr::memchr2(b'"', b'\'', body.as_bytes()).unwrap_or(body.len());
    let opening = body[..quote].strip_suffix('u').unwrap_or(&body[..quote]);
    let before = opening.trim_end_matches(is_bracket);
    let brackets = &opening[before.len()..];
    if brackets.trim().is_empty() {
        // A part of a document, copied without its start.
        let (key, rest, _) = string(&body[quote..]).filter(|_| before.is_empty())?;
        let is_member = rest.trim_start().starts_with(':') && brackets.len() > 1;
        return (is_member && Field::named("", &key) == Field::Text).then_some(header.body());
    }
    let is_label = brackets.starts_with([' ', '\t'])
        && !header.is_log()
        && !fragments::may_matter(before.as_bytes())
        && !split::stands_alone(before);
    (before.is_empty() || is_label).then_some(header.body() + before.len())
}

impl Document {
    /// `None` if the line is not JSON, or is a record of the log itself.
    pub fn read(&mut self, text: &str, header: &Header<'_>, number: usize) -> Option<Vec<Piece>> {
        let was_open = !self.levels.is_empty();
        let body = text[header.body()..].trim_start();
        let goes_on = |text: &str| {
            let rest = text.trim_start_matches(['[', ' ']);
            rest.starts_with(['"', '\'', '{', '}', ']'])
                || rest.is_empty()
                || rest.starts_with(|c: char| c.is_ascii_digit()) && rest.contains(", \"")
                || text.trim_end_matches(',').parse::<f64>().is_ok()
                || matches!(text.trim_end_matches(','), "null" | "true" | "false")
        };
        let json = match [text.trim_start(), body].into_iter().find(|it| was_open && goes_on(it)) {
            Some(json) if !is_entry(json) => Some(json),
            _ if is_entry(body) => None,
            // What a program logs is its own.
            _ if header.is_log() && header.body() > 0 => None,
            _ => start(text, header).map(|start| text[start..].trim()),
        };
        let is_whole = |tokens: &Vec<(usize, Token<'_>)>| {
            !tokens
                .iter()
                .any(|(_, token)| matches!(token, Token::Word(word) if word.contains(".go:")))
        };
        let Some((json, tokens)) =
            json.and_then(|json| Some((json, tokens(json).filter(is_whole)?)))
        else {
            self.abandon();
            return None;
        };
        let starts_item = json == "{" && self.levels.last().is_some_and(|it| it.name == "items");
        if !was_open || starts_item {
            self.forget_source();
        }
        let offset = self.source.len();
        self.source.push_str(json);
        let mut key = None;
        for (at, token) in tokens {
            match token {
                Token::Key(name) => key = Some(name),
                Token::Open { is_list } => {
                    self.open(key.take().as_deref(), is_list, offset + at, number)
                }
                Token::Close => self.close(offset + at + 1, number),
                Token::Word(word) => self.value(key.take().as_deref(), word, None),
                Token::Quoted { text, is_cut } => {
                    self.value(key.take().as_deref(), &text, Some((number, is_cut)));
                }
            }
        }
        if self.levels.is_empty() || !was_open && !json.ends_with(['{', '[', ',']) {
            self.abandon();
        }
        if self.source.len() > if self.is_in_object() { yaml::MAX_BYTES } else { MAX_BYTES } {
            self.forget_source();
        }
        match &self.ready[..] {
            [piece] if piece.text == json && !was_open => self.ready.clear(),
            [] if self.levels.is_empty() && !was_open => {}
            _ => return Some(std::mem::take(&mut self.ready)),
        }
        None
    }

    fn forget_source(&mut self) {
        self.source.clear();
        self.levels.iter_mut().for_each(|level| level.offset = usize::MAX);
    }

    /// The texts of an object of the API wait for its end, where its rows take their place.
    fn is_in_object(&self) -> bool {
        self.levels.iter().any(|level| level.has_metadata && level.offset != usize::MAX)
    }

    fn abandon(&mut self) {
        self.ready.extend(self.objects.finish());
        if !self.levels.is_empty() || !self.record.pieces.is_empty() {
            self.levels.clear();
            self.end_record();
        }
    }

    pub fn finish(&mut self) -> Vec<Piece> {
        self.abandon();
        self.left_over()
    }

    /// What is left of a document that a line which is no part of it has ended.
    pub fn left_over(&mut self) -> Vec<Piece> {
        std::mem::take(&mut self.ready)
    }

    fn end_record(&mut self) {
        self.ready.extend(std::mem::take(&mut self.record).take());
    }

    fn open(&mut self, key: Option<&str>, is_list: bool, offset: usize, number: usize) {
        let above = self.levels.last().map_or("", |level| &level.name);
        let name = key.unwrap_or(above).chars().take(64).collect();
        if let ("hosts", Some(host)) = (above, key) {
            // Ansible's JSON callback has each result under its host's name.
            self.end_record();
            self.record.note(Field::Host, host);
        }
        if let Some(level) = self.levels.last_mut() {
            level.has_metadata |=
                key == Some("metadata") && ["", "items"].contains(&level.name.as_str());
        }
        if self.levels.len() < DEEPEST {
            let first_piece = self.record.pieces.len();
            self.levels.push(Level {
                name,
                is_list,
                offset,
                first_piece,
                number,
                ..Level::default()
            });
        }
    }

    fn close(&mut self, end: usize, number: usize) {
        let Some(level) = self.levels.pop() else { return };
        let source = self.source.get(level.offset..end);
        if let Some(rows) =
            source.filter(|_| level.has_metadata).and_then(|it| self.objects.read(it, level.number))
        {
            self.record = Record::default();
            return self.ready.extend(rows);
        }
        if let Some(message) = level.message.filter(|_| !level.wraps_log)
            && (level.has_details || level.has_level)
            && let Some(whole) = self.source.get(level.offset..end)
        {
            // Its other fields may quote anybody. A level alone may also be a store's addition.
            let is_own = level.has_details
                || level.has_msg
                    && (self.learnt != "msg" && !is_log_text(&message)
                        || parser::says_something(whole));
            if !is_own && level.has_msg {
                "msg".clone_into(&mut self.learnt);
            }
            self.record.pieces.truncate(level.first_piece);
            self.record.pieces.push(Piece::new(if is_own { whole } else { &message }, number));
        }
        let Some(above) = self.levels.last_mut() else { return self.end_record() };
        above.has_text |= level.has_text;
        if above.is_list && !level.is_list && level.has_text && !self.is_in_object() {
            self.end_record();
        }
    }

    /// `quoted` has the line's number, and whether the string was cut short.
    fn value(&mut self, key: Option<&str>, value: &str, quoted: Option<(usize, bool)>) {
        let mut outside = Level::default();
        let (above, level) = match &mut self.levels[..] {
            [.., above, level] => (above.text_key.as_str(), level),
            [level] => ("", level),
            [] => ("", &mut outside),
        };
        let name = key.unwrap_or(&level.name).to_owned();
        let field = Field::named(if key.is_some() { &level.name } else { "" }, &name);
        if key.is_some() {
            self.record.note(field, value);
        }
        level.has_level |= name == "level";
        level.has_details |= match (name.as_str(), quoted) {
            ("caller" | "err" | "error", Some(_)) => !value.is_empty(),
            ("level", _) => matches!(value, "fatal" | "panic"),
            _ => false,
        };
        let Some((number, is_cut)) = quoted else { return };
        let is_log = value.contains(' ') && has_record(value);
        let is_time = || time::find(value).is_some_and(|time| time.span.len() + 4 >= value.len());
        let is_text = match field {
            Field::Text => !value.is_empty(),
            Field::Other if key.is_none() || name == self.learnt => {
                (value.contains(' ') || value.ends_with(':')) && !is_time()
            }
            _ => value.trim_end().contains('\n') || is_log_text(value),
        };
        // Ansible gives its output twice, and some stores keep a copy of the message.
        let is_twin = |other: &str| {
            name.strip_suffix("_lines") == Some(other)
                || other.strip_suffix("_lines") == Some(&name)
        };
        let is_copy = name != self.last_key
            && self.record.pieces.last().is_some_and(|last| last.text == value);
        if !is_text || is_copy || is_twin(if key.is_some() { &level.text_key } else { above }) {
            return;
        }
        level.has_text = true;
        if matches!(key, Some("msg" | "message")) {
            level.message = Some(value.to_owned());
        }
        level.has_msg |= key == Some("msg");
        level.wraps_log |= field == Field::Text && (is_log || value.starts_with(['"', '{']));
        if let Some(object) = self.levels.iter_mut().rfind(|level| !level.is_list) {
            object.text_key.clone_from(&name);
        }
        if is_log {
            self.learnt.clone_from(&name);
        }
        let starts_anew = name != self.last_key || self.is_in_object();
        self.record.pieces.push(Piece { starts_anew, is_cut, ..Piece::new(value, number) });
        self.last_key = name;
        if self.record.pieces.len() >= MOST_WAITING && !self.is_in_object() {
            self.ready.extend(self.record.take());
        }
    }
}
