//! Reads the kernel's lines, in the forms of dmesg, syslog and the journal.

use super::custom_rules::{after_brackets, in_dmesg};
use super::{Reader, Record};
use crate::formats::kernel_log;
use crate::formats::log_event::LogEvent;
use crate::formats::messages::text::after;
use crate::logs::header::Header;
use crate::logs::journal::Entry;
use crate::logs::{Line, Sender};

const LONGEST_PROMPT: usize = 80;

/// Without the `[ T896] ` by which some kernels name the task or CPU that logs.
fn after_caller(message: &str) -> &str {
    let caller = message.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    let is_caller = |name: &str| {
        name.trim().strip_prefix(['T', 'C']).is_some_and(|it| it.parse::<u32>().is_ok())
    };
    caller.filter(|(name, _)| is_caller(name)).map_or(message, |(_, rest)| rest)
}

/// The words within rsyslog's `message repeated 3 times: [ ...]`.
fn repeated(message: &str) -> &str {
    let within = message.strip_prefix("message repeated ").and_then(|it| it.split_once(": ["));
    within.and_then(|(_, words)| words.trim().strip_suffix(']')).unwrap_or(message)
}

/// On a console the kernel writes its line wherever the cursor is.
fn after_prompt(text: &str) -> &str {
    let start =
        ["# [", "$ [", "login: ["].iter().find_map(|end| Some(text.find(end)? + end.len() - 1));
    let is_uptime = |rest: &&str| {
        rest[1..].split_once(']').is_some_and(|(time, _)| time.trim().parse::<f64>().is_ok())
    };
    let is_prompt = |start: &usize| *start <= LONGEST_PROMPT && !text[..*start].contains("]: ");
    start.filter(is_prompt).map(|start| &text[start..]).filter(is_uptime).unwrap_or(text)
}

/// `dmesg -r` starts each line with its facility and level.
fn is_from_user_space(text: &str) -> bool {
    let priority =
        text.strip_prefix('<').and_then(|rest| rest.split_once('>')?.0.parse::<u8>().ok());
    priority.is_some_and(|priority| priority > 7)
}

impl Reader<'_> {
    pub(super) fn kernel_text(&mut self, text: &str, header: &Header<'_>, line: Line) {
        if header.is_structured || self.own_container.is_some() || is_from_user_space(text) {
            return;
        }
        let text =
            if header.clock.is_none() && !header.is_log() { after_prompt(text) } else { text };
        // Some kernels name the caller in brackets of its own, right after the time.
        let spaced =
            (text.starts_with('[') && text.contains("][")).then(|| text.replacen("][", "] [", 1));
        let mut sender = header.sender;
        let mut is_certain = false;
        let message = if sender.program == Some("kernel") {
            let body = &text[header.body()..];
            after_brackets(body).unwrap_or(body)
        } else if let Some((host, body)) = in_dmesg(spaced.as_deref().unwrap_or(text), header) {
            // Other programs put a time in brackets too, but not the uptime or the day of the week.
            is_certain = header.clock.is_none()
                || text.get(1..4).is_some_and(|day| day.chars().all(char::is_alphabetic));
            sender = Sender { host, program: None };
            body
        } else if header.clock.is_none() {
            // As `dmesg -t` prints it, as people paste it, or as /dev/kmsg has it.
            sender = Sender::default();
            let body = after(text, "kernel:").unwrap_or(text).trim_start_matches([':', ' ', '\t']);
            let body = after_brackets(body).unwrap_or(body);
            match kernel_log::Record::parse(body) {
                Some(record) if !record.is_kernels => return,
                record => record.map_or(body, |record| record.message),
            }
        } else {
            return;
        };
        let event = self.kernel_event(after_caller(repeated(message)));
        if event.is_some() || is_certain {
            let record = self.note(sender, header.stamp, line, text);
            event.into_iter().for_each(|event| self.emit(event, record, 1));
        }
    }

    pub(super) fn kernel_entry(&mut self, entry: &Entry, record: Record<'_>) {
        // What user space writes to /dev/kmsg has the kernel's transport, under its own name.
        let is_kernels = match entry.sender().program {
            Some(program) => program == "kernel" && entry.is_from_kernel != Some(false),
            None => entry.is_from_kernel == Some(true),
        };
        if let Some(event) = is_kernels.then(|| self.kernel_event(record.text)).flatten() {
            self.emit(event, record, 1);
        }
    }

    /// node-problem-detector passes the kernel's lines on as events.
    pub(super) fn kernel_in_event(&mut self, row: &str) -> Option<LogEvent> {
        let rest = match row.split_once("kernel-monitor") {
            Some((_, rest)) => rest
                .strip_prefix(", ")
                .map_or(rest, |it| it.trim_start_matches(|c: char| !c.is_whitespace())),
            // `kubectl get events` has the object in the place of the source.
            None => row.split_once(" node/")?.1.trim_start_matches(|c: char| !c.is_whitespace()),
        };
        self.kernel.read(rest.trim().trim_start_matches("kernel: ")).map(LogEvent::Kernel)
    }

    fn kernel_event(&mut self, message: &str) -> Option<LogEvent> {
        // Where there are custom rules, their reader tells of the boot.
        if message.starts_with(kernel_log::BOOT) && self.patterns.rules.is_empty() {
            return Some(LogEvent::Rebooted);
        }
        self.kernel.read(message).map(LogEvent::Kernel)
    }
}
