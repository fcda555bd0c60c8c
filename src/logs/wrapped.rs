//! Puts back together a record that a terminal, a mail program or its own newlines spread over lines.

use super::header::{self, Header};
use super::split::{ends_in_quotes, stands_alone};
use super::{Line, errors, time};
use crate::formats::log_line::MAX_BYTES;
use crate::formats::messages::text::before;
use crate::formats::secrets::{Format, mask};

/// Nothing wraps lines shorter than this.
const NARROWEST: usize = 39;
const NARROWEST_BARE: usize = 56;
const WIDEST_BARE: usize = 260;
const MOST_BARE_LINES: usize = 20;
/// Two lines that start with as many equal bytes are two records.
const SAME_START: usize = 12;
pub const MOST_LINES: usize = 200;
const MOST_MOUNT_OUTPUT: usize = 12;
const HANGING_INDENT: &str = "        ";
const TERMINAL_WIDTHS: [usize; 7] = [72, 80, 100, 120, 132, 160, 200];

/// The record that the next line may still belong to.
#[derive(Default)]
pub struct Wrapped {
    /// The lines, with a newline between them.
    text: String,
    lines: Vec<Line>,
    /// The newlines are the message's own.
    is_multiline_value: bool,
    /// How many lines of a failed mount's output it has.
    mount_output: usize,
    /// The width of the first line of the last record that went on.
    last_width: usize,
    /// It starts with no header and in no known way, so only its shape shows that it goes on.
    is_bare: bool,
}

/// Whether a value with newlines may start in it.
pub fn needs_next_line(text: &str) -> bool {
    text.ends_with("=<") || quotes_a_manifest(text) || ends_in_failed_mount(text)
}

fn quotes_a_manifest(text: &str) -> bool {
    memchr::memchr_iter(b'\'', text.as_bytes()).any(|quote| text[..quote].ends_with(": read "))
}

/// kubelet puts the command, its arguments and its output on the lines after this.
pub fn ends_in_failed_mount(text: &str) -> bool {
    text.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("ount failed: exit status ")
}

/// People break a long error by hand between two of its parts.
fn ends_in_chain(line: &str) -> bool {
    line.trim_end().ends_with([':', '='])
}

fn is_klog_date(word: &str) -> bool {
    word.len() == 5
        && word.strip_prefix(['I', 'W', 'E', 'F']).is_some_and(|it| it.parse::<u16>().is_ok())
}

fn reads_like_prose(line: &str) -> bool {
    let is_word = |word: &str| {
        word.trim_end_matches([',', '.', '?', '!', ':'])
            .chars()
            .all(|c| c.is_alphabetic() || c == '\'')
    };
    line.starts_with(char::is_uppercase)
        && line
            .split_once(' ')
            .is_some_and(|(first, _)| first.matches(char::is_uppercase).count() == 1)
        && line.split(' ').take(3).all(is_word)
        || line.starts_with(['#', '*'])
}

impl Wrapped {
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn clear(&mut self) {
        self.text.clear();
        self.lines.clear();
        (self.is_multiline_value, self.mount_output, self.is_bare) = (false, 0, false);
    }

    /// Takes a line without a header if it is long enough to have been wrapped.
    pub fn start_bare(&mut self, line: &str, number: Line) -> bool {
        let is_broken = ends_in_chain(line) && errors::may_be_one(line.as_bytes());
        self.is_bare = (is_broken || (NARROWEST_BARE..=WIDEST_BARE).contains(&line.len()))
            && !line.starts_with(['#', '$']);
        if self.is_bare {
            self.push(line, number);
        }
        self.is_bare
    }

    pub fn is_bare(&self) -> bool {
        self.is_bare
    }

    pub fn push(&mut self, line: &str, number: Line) {
        if !self.is_empty() {
            self.text.push('\n');
        }
        self.text.push_str(line);
        self.lines.push(number);
    }

    pub fn first_line(&self) -> Option<Line> {
        self.lines.first().copied()
    }

    fn last(&self) -> &str {
        memchr::memrchr(b'\n', self.text.as_bytes()).map_or(&self.text, |end| &self.text[end + 1..])
    }

    fn is_full(&self) -> bool {
        self.lines.len() >= MOST_LINES || self.text.len() >= MAX_BYTES
    }

    /// Takes a CRI log's next part of a line.
    pub fn extend(&mut self, part: &str) {
        if !self.is_full() {
            self.text.push_str(part);
        }
    }

    /// Takes the line if it belongs to a value with newlines: klog's `key=<`, the manifest
    /// that old kubelets quote when they refuse it, or what a failed mount printed.
    pub fn take_value(&mut self, line: &str, header: &Header<'_>, number: Line) -> bool {
        if self.is_empty() || self.is_full() {
            return false;
        }
        let body = &line[header.body()..];
        let is_indented =
            line.starts_with('\t') || body.starts_with('\t') || body.starts_with(HANGING_INDENT);
        if header.is_structured && !is_indented {
            return false;
        }
        let last = self.last();
        let in_block = last.ends_with("=<") || self.is_multiline_value && last.starts_with('\t');
        let part = if in_block {
            match body.trim_start() {
                end if end == ">" || end.starts_with("> ") => format!(" {end}"),
                _ if header.sender.program != header::parse(&self.text).sender.program => {
                    return false;
                }
                _ if !is_indented && header.sender.program.is_none() => return false,
                inner => format!("\t{inner}"),
            }
        } else if quotes_a_manifest(&self.text) && !self.text.contains("', but couldn't") {
            body.to_owned()
        } else if self.is_of_mount(body.trim_start(), header) {
            self.mount_output += usize::from(self.mount_output > 0 || body.contains("Output:"));
            body.to_owned()
        } else {
            return false;
        };
        // Masking reads one line, so a secret stays on that of its name.
        let (value, last) = (part.trim_start(), self.last());
        let last = &last[last.ceil_char_boundary(last.len().saturating_sub(WIDEST_BARE))..];
        let word = before(value, " ");
        if in_block && word != ">" && !mask(Format::Text, &format!("{last} {word}")).ends_with(word)
        {
            self.text.extend([" ", value]);
        } else {
            self.push(&part, number);
        }
        self.is_multiline_value = true;
        true
    }

    fn is_of_mount(&self, body: &str, header: &Header<'_>) -> bool {
        let is_next = match self.mount_output {
            0 if body.starts_with("Mounting command: ") => {
                ends_in_failed_mount(self.text.trim_end())
            }
            0 if body.starts_with("Mounting arguments: ") || body.starts_with("Output:") => {
                self.last().trim_start().starts_with("Mounting ")
            }
            1..MOST_MOUNT_OUTPUT => !body.is_empty() && !stands_alone(body),
            _ => false,
        };
        is_next && header.sender.program == header::parse(&self.text).sender.program
    }

    /// Whether the record breaks off within klog's header, so that its rest looks like a record too.
    pub fn lacks_message(&self, next: &Header<'_>) -> bool {
        let is_headless = next.stamp.is_none() && next.sender.program.is_none();
        is_headless
            && self.lines.len() == 1
            && !self.text.contains(".go:")
            && self.text.split(' ').any(is_klog_date)
    }

    /// Whether a line ends within quotes that a later one closes.
    pub fn breaks_in_quotes(&self) -> bool {
        self.lines().any(|(_, line)| ends_in_quotes(line)) && !ends_in_quotes(&self.text)
    }

    /// Whether a line starts with the rest of a word, or of a sentence, as no record does.
    pub fn breaks_in_sentence(&self) -> bool {
        let goes_on = |line: &str| line.trim_start().starts_with(char::is_lowercase);
        self.lines().skip(1).all(|(_, line)| goes_on(line))
            && self.lines().next().is_some_and(|(_, line)| {
                header::parse(line).is_structured && !line.ends_with(['"', '}', '.'])
            })
            && self.text.split('\n').next().is_some_and(|line| line.len() >= TERMINAL_WIDTHS[0])
    }

    /// Takes a line that has no header if it seems to be the rest of the one before.
    pub fn take_rest(&mut self, line: &str, number: Line) -> bool {
        if self.is_empty() || self.is_full() || self.is_multiline_value || line.trim().is_empty() {
            return false;
        }
        let last = self.last();
        let width = last.chars().count();
        let is_cut = last.ends_with('>') || last.ends_with('…') || last.ends_with("...");
        // A mail program moves a long word to the next line whole, however little is left behind.
        let word = line.split(' ').next().unwrap_or(line).len();
        if is_cut && width != self.last_width || width + word < NARROWEST && !self.is_bare {
            return false;
        }
        if self.is_bare {
            let is_rest = self.is_rest_of_bare(line) && !stands_alone(line.trim_start());
            if is_rest {
                self.push(line, number);
            }
            return is_rest;
        }
        // After a closed value only another field can follow.
        let is_complete = last.ends_with('"') && self.text.contains("=\"") && !line.contains('=');
        let ends_in_header = last.trim_end().rsplit_once(".go:").is_some_and(|(_, rest)| {
            rest.strip_suffix(']').is_some_and(|number| number.parse::<u32>().is_ok())
        });
        let goes_on = width == self.last_width
            || ends_in_header
            || ends_in_quotes(&self.text)
            || !(is_complete || reads_like_prose(line));
        // `kubectl logs --timestamps` starts every line so, and only an error about a certificate goes on so.
        let has_time =
            || time::find(line).is_some_and(|it| it.span.start == 0 && it.stamp.is_some());
        let is_next = !ends_in_quotes(&self.text) && !self.text.contains("x509") && has_time();
        let taken = goes_on && !is_next && !stands_alone(line);
        if taken {
            self.push(line, number);
        }
        taken
    }

    /// The last line is full, and this one starts within a sentence.
    fn is_rest_of_bare(&self, line: &str) -> bool {
        let (last, start) = (self.last(), line.trim_start());
        let widest = self.lines().map(|(_, line)| line.len()).max().unwrap_or(0).max(line.len());
        let is_full = last.len() + 1 + before(start, " ").len() >= widest
            || ends_in_chain(last)
            || ends_in_quotes(&self.text);
        let is_open = ends_in_chain(last)
            || last.trim_end().ends_with([',', '-'])
            || ends_in_quotes(&self.text);
        let is_repeat =
            start.get(..SAME_START).is_some_and(|it| self.text.trim_start().starts_with(it));
        let starts_anew = start.starts_with(['[', '#', '*', '$', '-'])
            || header::parse(line).clock.is_some() && start.starts_with(char::is_numeric)
            || !is_open
                && (line.starts_with("  ")
                    || line.starts_with('\t')
                    || reads_like_prose(start)
                    || before(start, " ").ends_with(':') && start.starts_with(char::is_uppercase)
                    || last.ends_with('.'));
        is_full && !is_repeat && !starts_anew && self.lines.len() < MOST_BARE_LINES
    }

    /// Whether it has three lines or more, and each but the last is about as wide as the widest.
    pub fn is_block(&self) -> bool {
        let lines: Vec<_> = self.text.split('\n').collect();
        let widest = lines.iter().map(|line| line.len()).max().unwrap_or(0);
        let is_full =
            |pair: &[&str]| pair[0].len() + 1 + before(pair[1].trim_start(), " ").len() >= widest;
        lines.len() > 2 && lines.windows(2).all(is_full)
    }

    /// The record as it may have been written, likeliest first.
    pub fn readings(&mut self) -> Vec<String> {
        let lines: Vec<_> = self.text.split('\n').collect();
        let widths: Vec<_> = lines.iter().map(|line| line.chars().count()).collect();
        let full = widths.split_last().map_or(&[][..], |(_, full)| full);
        let widest = widths.iter().copied().max().unwrap_or(0);
        // A terminal breaks every line at the same column. Copying may drop a space there.
        let is_even = full.iter().all(|width| widest - width <= 1);
        let is_known = widest == self.last_width || TERMINAL_WIDTHS.contains(&widest);
        let breaks_a_path = lines.windows(2).any(|pair| {
            let (word, next) =
                (pair[0].rsplit(' ').next().unwrap_or_default(), before(pair[1], " "));
            let is_hex = |it: &str| it.bytes().all(|byte| byte.is_ascii_hexdigit());
            word.contains('"') && ends_in_quotes(word) && (word.contains('/') || next.contains('"'))
                || word.starts_with('/')
                    && word.ends_with(char::is_alphanumeric)
                    && next.find('/').is_some_and(|at| at > 0)
                || word.len() > 8 && is_hex(word) && !next.is_empty() && is_hex(next)
        });
        self.last_width = widest;

        let mut at_column = String::new();
        for (line, width) in lines.iter().zip(&widths) {
            // No word follows a closing quote without a space.
            let unquoted = at_column.strip_suffix('"').map(|it| it.trim_end_matches('\\'));
            let is_apart = unquoted.is_some_and(|it| it.ends_with(char::is_alphanumeric))
                && line.starts_with(char::is_alphabetic);
            at_column.extend(is_apart.then_some(' '));
            // A table's cell goes on below its own start.
            let line = if line.starts_with(HANGING_INDENT) { line.trim_start() } else { line };
            at_column.extend([line, if *width < widest { " " } else { "" }]);
        }
        let mut at_spaces = String::new();
        for line in &lines {
            // A browser breaks a name after its hyphen too.
            let breaks_a_name = line
                .trim_end()
                .strip_suffix('-')
                .is_some_and(|it| it.ends_with(char::is_alphanumeric));
            at_spaces.extend([line.trim(), if breaks_a_name { "" } else { " " }]);
        }
        let mut readings = vec![at_spaces.trim_end().to_owned(), at_column.trim_end().to_owned()];
        if is_even && (is_known || full.len() > 1) || breaks_a_path {
            readings.reverse();
        }
        readings
    }

    /// Whether a break may part a secret, of which a space there would leave the rest unmasked.
    pub fn parts_a_secret(&self) -> bool {
        let lines: Vec<_> = self.text.split('\n').collect();
        lines.windows(2).any(|pair| {
            let (head, rest) = (pair[0].trim_end(), before(pair[1].trim_start(), " "));
            let is_shown = |gap| {
                mask(Format::Text, &[head, gap, pair[1].trim_start()].concat()).contains(rest)
            };
            is_shown(" ") && !is_shown("")
        })
    }

    /// The record, unless it was wrapped and so has several readings.
    pub fn whole(&self) -> Option<&str> {
        (self.lines.len() == 1 || self.is_multiline_value).then_some(&self.text)
    }

    pub fn lines(&self) -> impl Iterator<Item = (Line, &str)> {
        self.lines.iter().copied().zip(self.text.split('\n'))
    }
}
