//! What is left of a record that no rule's pattern has taken: a known error, or an unexplained one.

use std::sync::Arc;

use super::{LONGEST_REMEMBERED, MOST_REMEMBERED, Reader, Record};
use crate::formats::bounded;
use crate::formats::error_chain::{self, without_fields};
use crate::formats::log_event::LogEvent;
use crate::formats::log_line::template::Flat;
use crate::formats::log_line::{self, Form, Level, level_at_a_glance};
use crate::formats::messages::text::{after, before};
use crate::formats::messages::{EventRow, KnownError, Message, PodRef, timeless, unit_in};
use crate::formats::node_programs::is_nodes_program;
use crate::logs::errors::{ends_a_command, may_be_one, push_without_ids, reads_like_one};
use crate::logs::{fragments, prompt};
use crate::rules::known_errors::{Context, Verdict, judge};

const LONGEST_OPERATION: usize = 100;
const LEAST_RECREATIONS: u64 = 3;
/// With these errors a program, or the start of a pod, has ended.
const ENDINGS: [&str; 3] =
    ["command failed", "Error syncing pod", "CreateContainer within sandbox"];
const KUBEADM_SUCCEEDED: [&str; 3] = [
    "This node has joined the cluster",
    "Your Kubernetes control-plane has initialized successfully",
    "[upgrade/successful]",
];

/// Whether a rule makes a finding of the event, which then has its error explained.
pub fn is_a_rules(event: &LogEvent) -> bool {
    !matches!(
        event,
        LogEvent::UnitRefused { .. }
            | LogEvent::UnitExited { .. }
            | LogEvent::Windows
            | LogEvent::KubeletStarting
            | LogEvent::Logged(
                Message::ContainerNotStarted { .. }
                    | Message::PodNotAdmitted { .. }
                    | Message::SandboxRecreated { .. }
            )
    )
}

/// A line that may be an error.
struct Candidate<'a> {
    text: &'a str,
    context: Context<'a>,
    /// `None` if it has none, and its words have to tell.
    level: Option<Level>,
    /// The pod that an event is about.
    about: Option<&'a PodRef>,
    repeats: u64,
}

impl Reader<'_> {
    pub(super) fn logged_error(
        &mut self,
        record: Record<'_>,
        body: &str,
        in_container: bool,
    ) -> Option<LogEvent> {
        let level = level_at_a_glance(body.as_bytes());
        let is_ordinary = || match level {
            Some(Level::Info) => !fragments::may_be_known_at_info(body.as_bytes()),
            _ => !may_be_one(body.as_bytes()),
        };
        if self.is_taken || is_ordinary() {
            return None;
        }
        let is_klog = body.starts_with(['I', 'W', 'E', 'F']) && level.is_some();
        let only_of = match record.sender.program.filter(|_| !in_container && !is_klog) {
            // PID 1, and what it forks, name the unit that they speak of.
            Some(program) if program == "systemd" || program.starts_with('(') => {
                if unit_in(body).is_some_and(|unit| !is_nodes_program(&unit)) {
                    return None;
                }
                Some("systemd")
            }
            // An indented line is part of a value, such as what a probe printed.
            Some("kubelet") if body.starts_with(['\t', ' ']) => return None,
            program => program.filter(|program| !is_nodes_program(program)),
        };
        let is_fatal = level == Some(Level::Fatal)
            || level.is_none() && !in_container
            || ENDINGS.iter().any(|words| body.contains(words));
        let context =
            Context { is_info: level == Some(Level::Info), is_fatal, only_of, sender: "" };
        self.error(record, &Candidate { text: body, context, level, about: None, repeats: 1 })
    }

    pub(super) fn event_error(&mut self, record: Record<'_>, about: &PodRef, repeats: u64) {
        let Some(row) = EventRow::parse(record.text).filter(|_| !self.is_taken) else { return };
        // A reboot makes each sandbox anew once.
        if row.reason == "SandboxChanged" && repeats < LEAST_RECREATIONS {
            return;
        }
        let is_info = !before(row.columns, row.reason).contains("Warning");
        let context = Context { is_info, is_fatal: !is_info, ..Context::default() };
        let level = Some(if is_info { Level::Info } else { Level::Error });
        let text = record.text;
        self.error(record, &Candidate { text, context, level, about: Some(about), repeats });
    }

    /// A line with no header: a command's output, an error that was pasted alone, or prose.
    pub(super) fn printed_error(&mut self, record: Record<'_>) {
        let text = record.text;
        // Notes on a command give its output as a comment.
        let is_typed = text.starts_with(['#', '$'])
            && !(text.starts_with("# ") && text.contains(": ") && super::names_a_cause(text));
        if self.is_taken || is_typed || prompt::parse(text).is_some() {
            return;
        }
        if KUBEADM_SUCCEEDED.iter().any(|start| text.starts_with(start)) {
            return self.shown(Some(LogEvent::KubeadmSucceeded), record, 1);
        }
        let level = level_at_a_glance(text.as_bytes());
        // As logrus writes to a terminal.
        if level.is_some() && text.get(4..5) == Some("[") {
            self.take_for_log(record);
        }
        let is_fatal = level.is_none_or(|level| level == Level::Fatal) || text.contains("[ERROR ");
        let context =
            Context { is_info: level == Some(Level::Info), is_fatal, ..Context::default() };
        self.error(record, &Candidate { text, context, level, about: None, repeats: 1 });
    }

    fn error(&mut self, record: Record<'_>, candidate: &Candidate<'_>) -> Option<LogEvent> {
        let event = if candidate.level.is_some() && candidate.about.is_none() {
            let Context { is_info, is_fatal, only_of, .. } = candidate.context;
            let mut key = vec![u8::from(is_info), u8::from(is_fatal), u8::from(only_of.is_some())];
            key.extend(record.sender.program.unwrap_or_default().bytes());
            push_without_ids(timeless(candidate.text.as_bytes()), &mut key);
            if let Some(event) = self.judged.get(&key) {
                event.clone()
            } else {
                let event = self.judge(record, candidate);
                if self.judged.len() >= MOST_REMEMBERED {
                    self.judged.clear();
                }
                self.judged.extend((key.len() <= LONGEST_REMEMBERED).then(|| (key, event.clone())));
                event
            }
        } else {
            self.judge(record, candidate)
        }?;
        self.take_for_log(record);
        self.emit(event.clone(), record, candidate.repeats);
        Some(event)
    }

    /// Without a header, only an error in it shows that the text is a log.
    fn take_for_log(&mut self, record: Record<'_>) {
        if record.at.is_none() && record.sender.program.is_none() {
            self.shown(None, record, 1);
        }
    }

    fn judge(&mut self, record: Record<'_>, candidate: &Candidate<'_>) -> Option<LogEvent> {
        let Candidate { text, mut context, level, about, .. } = *candidate;
        let flat = Flat::new(text);
        let is_error = level.map_or_else(|| reads_like_one(&flat.lower), |it| it >= Level::Error);
        context.is_fatal &= is_error;
        let of = self.container_of(record.sender, text).cloned();
        let container = of.as_ref().map(|it| it.pod.name.as_deref().unwrap_or(&it.name));
        context.sender = container.or(record.sender.program).unwrap_or_default();
        // Programs log some failures as warnings, or with a header that has lost its level.
        let has_reason = || {
            let is_logged = level.map_or(flat.lower.contains(".go:"), |it| it == Level::Warning);
            is_logged && flat.lower.contains("fail") && error_chain::has_reason(&flat)
        };
        let of = || of.clone().filter(|_| about.is_none()).map(Arc::new);
        Some(match judge(&flat, context) {
            Verdict::Known(explanation) => {
                let line = log_line::parse(text);
                let logged = line.field("pod").map(PodRef::parse);
                let pod = about.or(logged.as_ref());
                let operation = (explanation.entry.is_of_chain() && line.is_structured())
                    .then(|| bounded(before(&line.message, ": "), LONGEST_OPERATION));
                let (subject, variant) = self.kinds.of_known(&explanation)?;
                let unit = unit_in(text).filter(|_| context.only_of == Some("systemd"));
                let namespace = pod.and_then(|pod| pod.namespace.as_deref());
                let error = explanation
                    .with("unit", unit.as_deref())
                    .with("pod", pod.and_then(|pod| pod.name.as_deref()))
                    .with("namespace", namespace)
                    .with("operation", operation.as_deref())
                    .stored();

                LogEvent::Known {
                    error: Arc::new(KnownError { subject, variant, ..error }),
                    of: of(),
                }
            }
            Verdict::Harmless(entry, _) if entry.soon_after_start => LogEvent::KubeletStarting,
            Verdict::Harmless(entry, subject)
                if !entry.ends.is_empty()
                    && subject.as_ref().is_none_or(|it| self.kinds.has_subject(it)) =>
            {
                let about = about.and_then(|pod| pod.name.clone());
                LogEvent::Ready { ends: entry.ends, subject, about, of: of() }
            }
            Verdict::Harmless(..) => {
                self.take_for_log(record);
                return None;
            }
            Verdict::Unknown if (is_error || has_reason()) && context.only_of.is_none() => {
                LogEvent::Unexplained {
                    text: self.kinds.of_unexplained(&own_words(text, about.is_some())),
                    is_fatal: level == Some(Level::Fatal)
                        || ends_a_command(&flat.lower, context.sender),
                    of: of(),
                }
            }
            _ => return None,
        })
    }
}

/// Columns have two spaces or a tab between them, unless the paste has lost those.
fn event_message<'a>(row: &EventRow<'a>) -> &'a str {
    let rest = after(row.text, row.reason).unwrap_or_default();
    let columns = before(before(rest, "\""), ": ");
    rest[columns.rfind("  ").max(columns.rfind('\t')).unwrap_or(0)..].trim()
}

/// The message and its error, without header, columns or other fields.
fn own_words(text: &str, is_event: bool) -> String {
    let line = log_line::parse(text);
    let row = EventRow::parse(text).filter(|_| is_event);
    let words = match (row, line.error()) {
        (Some(row), _) => format!("{}: {}", row.reason, event_message(&row)),
        (_, Some(error)) if line.form != Form::Plain => format!("{}: {error}", line.message),
        _ => line.message.to_string(),
    };
    without_fields(&Flat::new(&words).text).to_owned()
}
