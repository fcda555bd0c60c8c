//! What journalctl, syslog, a runtime or some other collector put before a program's own text.

use std::net::IpAddr;

use super::Sender;
use super::time::{self, Stamp};
use crate::formats::log_line::{self, Time};
use crate::formats::messages::text::before;

/// A header ends within this many bytes.
const REACH: usize = 300;
/// How many words may stand between a time and the program's name: a zone, a host and a facility.
const MOST_WORDS: usize = 3;

#[derive(Clone, Copy, Debug, Default)]
pub struct Header<'a> {
    pub stamp: Option<Stamp>,
    pub sender: Sender<'a>,
    /// It is a line of a CRI log. `Some(false)` if the next line continues it.
    pub container_line_ends: Option<bool>,
    /// Where the outermost time starts, and where its clock does.
    pub start: usize,
    pub clock: Option<usize>,
    /// From the end of that time to the program's own text.
    pub label: (usize, usize),
    /// The program's own text has klog's header, or is JSON or logfmt.
    pub is_structured: bool,
}

impl Header<'_> {
    /// Where the program's own text starts.
    pub fn body(&self) -> usize {
        self.label.1
    }

    pub fn is_log(&self) -> bool {
        self.is_structured || self.sender.program.is_some() || self.container_line_ends.is_some()
    }
}

/// The start of `text`, up to its first quote. Whatever is quoted may be somebody else's header.
fn head(text: &str) -> &str {
    let bytes = &text.as_bytes()[..text.floor_char_boundary(REACH)];
    let opening = bytes.iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'"')).count();
    &text[..memchr::memchr(b'"', &bytes[opening..]).map_or(bytes.len(), |quote| opening + quote)]
}

pub fn parse(line: &str) -> Header<'_> {
    let head = head(line);
    if let Some(header) = talos_dmesg(head) {
        return header;
    }
    let mut header = Header::default();
    // The kernel names the process that crashed as syslog names a sender.
    let head = before(head, "]: segfault at ");
    let outer = time::find(head).filter(|found| !found.is_klog);
    let labelled = outer.as_ref().is_some_and(|found| label(head, found.span.end, &mut header));
    match outer {
        Some(found) if labelled => {
            (header.stamp, header.start, header.clock) =
                (found.stamp, found.span.start, Some(found.clock));
        }
        _ if untimed_label(head, &mut header) => {}
        // A bare time, as `kubectl logs --timestamps` puts it.
        Some(found)
            if (found.stamp.is_some() || found.clock == 0)
                && !head[..found.span.start].contains(".go:") =>
        {
            let body = found.span.end + usize::from(head[found.span.end..].starts_with(' '));
            (header.stamp, header.start, header.clock) =
                (found.stamp, found.span.start, Some(found.clock));
            header.label = (found.span.end, body);
        }
        _ => {}
    }
    if header.sender.host.is_none() {
        header.sender.host =
            head.split_once(": ").map(|(host, _)| host).filter(|host| is_address(host));
    }
    own_header(line, &mut header);
    header
}

/// `192.0.2.1: kern:  err: [TIME]: `, where `user:` stands for Talos's own lines.
fn talos_dmesg(head: &str) -> Option<Header<'_>> {
    let (host, rest) = match head.as_bytes().first()? {
        b'k' | b'u' => (None, head),
        b'0'..=b'9' | b'f' if head.get(4..5) != Some("-") => head
            .split_once(": ")
            .filter(|it| is_address(it.0))
            .map(|(host, rest)| (Some(host), rest))?,
        _ => return None,
    };
    let programs = [("kern: ", "kernel"), ("user: ", "talos")];
    let (_, program) = programs.into_iter().find(|(facility, _)| rest.starts_with(facility))?;
    let found = time::find(head).filter(|it| head[it.span.end..].starts_with("]: "))?;
    Some(Header {
        stamp: found.stamp,
        sender: Sender { host, program: Some(program) },
        clock: Some(found.clock),
        label: (found.span.end, found.span.end + "]: ".len()),
        ..Header::default()
    })
}

/// talosctl starts each line with the node's address.
fn is_address(text: &str) -> bool {
    text.len() <= 45 && text.parse::<IpAddr>().is_ok()
}

/// The words of `text` from `from` on, each with where it ends.
fn words(text: &str, from: usize) -> impl Iterator<Item = (&str, usize)> {
    let (bytes, mut end) = (text.as_bytes(), from);
    let is_space = |byte: &u8| matches!(byte, b' ' | b'\t');
    std::iter::from_fn(move || {
        let start = end + bytes[end..].iter().position(|byte| !is_space(byte))?;
        end = bytes[start..].iter().position(is_space).map_or(bytes.len(), |it| start + it);
        Some((&text[start..end], end))
    })
}

pub fn is_name(word: &str) -> bool {
    let belongs = |byte: u8| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'-' | b'_' | b'.' | b'@' | b'/' | b'('..=b'*' | b'<' | b'>' | 0x80..)
    };
    !word.is_empty() && word.bytes().all(belongs)
}

/// The program in `kubelet[812]:` or `kubelet:`, and whether its PID was there.
fn tag(word: &str) -> Option<(&str, bool)> {
    let word = word.strip_suffix(':')?;
    let (name, pid) =
        word.strip_suffix(']').and_then(|word| word.rsplit_once('[')).unwrap_or((word, ""));
    let is_level = ["error", "warning"].iter().any(|level| pid.eq_ignore_ascii_case(level));
    // Weave writes its peer as `->[192.0.2.1:6783]:`.
    let is_peer = pid.contains(':');
    (is_name(name) && !is_level && !is_peer)
        .then(|| (name.rsplit('/').next().unwrap_or(name), !pid.is_empty()))
}

/// Without a PID, `Restart Count:` has the same shape as `host program:`.
fn is_syslog_tag(host: Option<&str>, name: &str) -> bool {
    name.starts_with(char::is_lowercase)
        || host.is_some_and(|host| !host.starts_with(char::is_uppercase))
}

/// What follows a time: `host program[pid]: `, CRI's `stderr F `, or RFC 5424's columns.
fn label<'a>(head: &'a str, from: usize, header: &mut Header<'a>) -> bool {
    let mut host = None;
    // Go's logger, as in `2024/03/04 09:00:00 Using namespace: a`.
    let is_gos =
        head.as_bytes()[..from].iter().rev().take("/04 09:00:00".len()).any(|it| *it == b'/');
    let mut words = words(head, from);
    for position in 0..=MOST_WORDS {
        let Some((word, mut end)) = words.next() else { break };
        if position == 0 && matches!(word, "stdout" | "stderr") {
            let Some((flag @ ("F" | "P"), after)) = words.next() else { break };
            (header.container_line_ends, end) = (Some(flag == "F"), after);
        } else if let Some((program, _)) = tag(word).filter(|(name, has_pid)| {
            *has_pid || position == 1 && !is_gos && is_syslog_tag(host, name)
        }) {
            header.sender = Sender { host, program: Some(program) };
            // RHEL 6's rsyslog writes `kernel: : `.
            end += if head[end..].starts_with(" : ") { 2 } else { 0 };
        } else if position == 1 && head.starts_with('<') && head.contains(">1 ") {
            let Some(("-", after)) = words.nth(2) else { break };
            (header.sender, end) = (Sender { host, program: Some(word) }, after);
        } else if is_name(word) || is_address(word) {
            let is_zone = position == 0
                && word.len() <= 5
                && word.bytes().all(|byte| byte.is_ascii_uppercase());
            // A dash starts an item of YAML.
            host = host.or(Some(word).filter(|_| !is_zone && word != "-"));
            continue;
        } else {
            break;
        }
        header.label = (from, (end + 1).min(head.len()));
        return true;
    }
    false
}

/// `host program[pid]: ` with its time cut off, or in a form that is no date.
fn untimed_label<'a>(head: &'a str, header: &mut Header<'a>) -> bool {
    let Some(end) = head.find("]: ").filter(|&end| !head[..end].contains(".go:")) else {
        return false;
    };
    let mut words = head[..end + 2].rsplit(' ');
    let Some((program, true)) = words.next().and_then(tag) else { return false };
    let (host, time) = (words.next(), words.next());
    // A link of an error chain, as in `create failed: nsexec[1]: `.
    if host.is_some_and(|word| word.ends_with(':')) && words.next().is_some() {
        return false;
    }
    let is_time = |word: &str| word.ends_with(|c: char| c.is_ascii_digit() || c == ']' || c == '>');
    let host = host.filter(|host| is_name(host) && host.len() > 1 && time.is_none_or(is_time));
    header.sender = Sender { host, program: Some(program) };
    header.stamp = head
        .split(' ')
        .next()
        .and_then(log_line::exact_time)
        .filter(|_| time.is_some())
        .map(Stamp::from);
    header.label = (0, end + 3);
    true
}

/// The time that the program itself wrote stands in for a missing one.
fn own_header(line: &str, header: &mut Header<'_>) {
    let body = &line[header.body()..];
    // An event quotes what a probe printed, header and all.
    let head = before(head(body), "probe failed: ");
    if let Some(found) = time::find(head).filter(|found| found.is_klog) {
        header.is_structured = true;
        header.stamp = header.stamp.or(found.stamp);
        if header.clock.is_none() && header.sender.program.is_none() {
            (header.start, header.label) = (found.span.start, (found.span.start, found.span.start));
        }
    } else if head.ends_with('{')
        || head.ends_with("time=")
        || head.contains("level=")
        || head.contains(".go:")
    {
        let own = log_line::parse(body);
        header.is_structured =
            own.time.is_some() || own.level.is_some() || own.form == log_line::Form::Klog;
        if let (None, Some(Time::Exact(at))) = (header.stamp, own.time) {
            header.stamp = Some(at.into());
        }
    }
}
