//! Prompts, and what commands print.

use super::{Reader, Record};
use crate::formats::log_event::LogEvent;
use crate::formats::messages::Message;
use crate::logs::kubectl::{self, Description};
use crate::logs::systemd::{self, Row};
use crate::logs::{Sender, Unread, containers, fragments, prompt, split};

impl Reader<'_> {
    /// A line that is no log's: a prompt, a command's output, or prose.
    pub(super) fn printed(&mut self, record: Record<'_>, in_container: bool) {
        let text = record.text;
        if let Some(prompt) = prompt::any(text) {
            self.end_output(record.line);
            self.description = Description::default();
            self.description.container.pod = prompt.described.unwrap_or_default();
            (self.host, self.namespace) =
                (prompt.host.map(str::to_owned), prompt.namespace.map(str::to_owned));
            self.read_logs_of(prompt.id.and_then(|id| self.table.container(id)).or(prompt.logs_of));
            self.is_outdated =
                prompt.is_heading && prompt.id.is_some_and(|id| self.table.is_replaced(id));
            if prompt.reloads_systemd && !text.contains("changed on disk") {
                self.emit(LogEvent::Reloaded, record, 1);
            }
        }
        if containers::is_heading(text) {
            self.end_table();
        }
        if containers::has_rows(text) {
            self.table.read(text, record.line);
            if self.table.shed() {
                self.sink.unread(Unread::LongTable, record.line);
            }
            return self.shown(None, record, 1);
        }
        match kubectl::node(text) {
            Some((host, true)) => {
                let sender = Sender { host: Some(host), program: None };
                let event = LogEvent::Logged(Message::NoNodeAddress);
                return self.shown(Some(event), Record { sender, ..record }, 1);
            }
            Some(_) => self.shown(None, record, 1),
            None => {}
        }
        for (event, text) in kubectl::pods(text, self.namespace.as_deref()) {
            self.shown(event, Record { text, ..record }, 1);
        }
        for text in split::rows(text) {
            self.row(Record { text: text.trim(), ..record }, in_container);
        }
    }

    fn row(&mut self, mut record: Record<'_>, in_container: bool) {
        let text = record.text;
        self.is_taken = false;
        if let Some(event) = kubectl::event(text, &self.description.container.pod) {
            if !self.description.read_event(text) {
                return self.shown(None, record, 1);
            }
            record.sender.host = event.host.or(record.sender.host);
            let found = event.event.or_else(|| self.kernel_in_event(text));
            self.shown(found, record, event.repeats);
            return self.event_error(record, &event.about, event.repeats);
        }
        if let Row::Known(event) = self.status.read(text) {
            return self.shown(event, record, 1);
        }
        if let Row::Known(event) = self.description.read(text) {
            return self.shown(event, record, 1);
        }
        // Every kubeadm command prints it, also one that goes well.
        if text.starts_with('[') && text.contains("[preflight] ") {
            self.shown(None, record, 1);
        }
        // As a console shows it.
        let failed = || systemd::recognise_manager(text.strip_prefix("[FAILED] ")?);
        if let Some(event) = systemd::recognise(text).or_else(failed) {
            self.fatal_line_of_unit(&event, record);
            self.shown(Some(event), record, 1);
        } else if fragments::may_matter(text.as_bytes()) {
            self.message(record, text, in_container);
        }
        self.printed_error(record);
    }

    /// A row of a known command's output.
    pub(super) fn shown(&mut self, event: Option<LogEvent>, record: Record<'_>, repeats: u64) {
        let host = record.sender.host.or(self.description.node.as_deref()).or(self.host.as_deref());
        self.sink.record(Sender { host, program: None }, None, record.line);
        if let Some(event) = event {
            self.emit(event, record, repeats);
        }
    }

    pub(super) fn end_table(&mut self) {
        for (event, row) in self.table.finish() {
            self.emit(
                event,
                Record { sender: Sender::default(), at: None, line: row.line, text: &row.text },
                1,
            );
        }
    }
}
