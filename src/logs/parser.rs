//! Reads whole records, minding what the lines before them said about whose they are.

mod custom_rules;
mod kernel;
mod known_errors;
mod printed;

use foldhash::HashMap;
use jiff::Timestamp;

use super::containers::Table;
use super::errors::Kinds;
use super::journal::Entry;
use super::kubectl::{self, Description};
use super::systemd::{self, Status};
use super::time::Stamp;
use super::{
    Calendar, Line, Occurrence, Place, Sender, Sink, errors, export, fragments, header, programs,
    prompt, split, wrapped,
};
use crate::formats::log_event::{Container, LogEvent};
use crate::formats::log_line::{self, Form};
use crate::formats::messages::PodRef;
use crate::formats::messages::text::{name, steady};
use crate::formats::node_programs::is_nodes_program;
use crate::formats::patterns::Patterns;
use crate::formats::{bounded, container_log};

/// These repeat what users typed or what others logged.
pub const REPEATERS: [&str; 6] = ["sudo", "sshd", "audit", "audispd", "kernel", "nodemend"];
/// A program that logs this many lines more has outlived its error. A usage text is shorter.
const LAST_LINES: usize = 400;
const MOST_REMEMBERED: usize = 1024;
const LONGEST_REMEMBERED: usize = 2000;

#[derive(Clone, Copy)]
struct Record<'a> {
    sender: Sender<'a>,
    at: Option<Timestamp>,
    line: Line,
    /// With its header, as it is quoted.
    text: &'a str,
}

/// A record that is kept until later ones show whether it matters.
#[derive(Default)]
struct Held {
    host: Option<String>,
    program: String,
    at: Option<Timestamp>,
    line: Line,
    text: String,
}

impl Held {
    fn keep(&mut self, record: Record<'_>) {
        if self.host.as_deref() != record.sender.host {
            self.host = record.sender.host.map(str::to_owned);
        }
        record.sender.program.unwrap_or_default().clone_into(&mut self.program);
        record.text.clone_into(&mut self.text);
        (self.at, self.line) = (record.at, record.line);
    }

    fn record(&self) -> Record<'_> {
        let sender = Sender {
            host: self.host.as_deref(),
            program: Some(self.program.as_str()).filter(|name| !name.is_empty()),
        };
        Record { sender, at: self.at, line: self.line, text: &self.text }
    }
}

pub struct Reader<'a> {
    pub sink: &'a mut dyn Sink,
    pub calendar: Calendar,
    pub patterns: &'a Patterns,
    restarts: custom_rules::Restarts,
    kernel: crate::formats::kernel_log::Parser,
    /// The container whose log the whole file is.
    own_container: Option<Container>,
    /// From the last prompt.
    host: Option<String>,
    namespace: Option<String>,
    logs_of: Option<Container>,
    /// That container has exited, and a later one runs in its place.
    is_outdated: bool,
    description: Description,
    status: Status,
    table: Table,
    /// The last line of any program but systemd.
    previous: Held,
    doubtful: Option<(LogEvent, Held)>,
    has_died: bool,
    /// The unit that systemd is stopping.
    stopped: Option<String>,
    /// What klog messages meant. A failing node repeats a few of them endlessly.
    remembered: HashMap<String, Option<LogEvent>>,
    /// What errors meant that no rule took, whatever their ids.
    judged: HashMap<Vec<u8>, Option<LogEvent>>,
    /// A rule's pattern has had the record at hand, and will make a finding of it.
    is_taken: bool,
    kinds: Kinds,
}

/// Whether a line without a header is of a kind that is long enough to get wrapped.
pub fn may_go_on(text: &str) -> bool {
    text.starts_with(['E', 'e', 'U', 'W', '{']) && split::stands_alone(text)
        || kubectl::is_event(text)
        || text.starts_with("Mounting ")
        || wrapped::ends_in_failed_mount(text)
}

/// Whether the text, or the error in it, is known well enough to name a cause.
pub fn names_a_cause(text: &str) -> bool {
    crate::rules::known_errors::explain(text)
        .is_some_and(|it| !it.entry.fallback && !it.entry.only_if_fatal)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Says {
    Nothing,
    SomeError,
    KnownError,
    Event,
}

/// Whether the text is surely a log's.
pub fn says_something(text: &str) -> bool {
    says(text) >= Says::KnownError
}

/// The most that the text yields, wherever it stands.
pub fn says(text: &str) -> Says {
    struct Any(Says);
    impl Sink for Any {
        fn record(&mut self, _: Sender<'_>, _: Option<super::When>, _: Line) {}
        fn event(&mut self, occurrence: Occurrence<'_>) {
            self.0 = self.0.max(match occurrence.event {
                LogEvent::KubeletStarting | LogEvent::Ready { .. } => Says::Nothing,
                LogEvent::Unexplained { .. } => Says::SomeError,
                LogEvent::Known { .. } => Says::KnownError,
                _ => Says::Event,
            });
        }
    }
    let mut any = Any(Says::Nothing);
    let (calendar, patterns) = (Calendar::new(Timestamp::UNIX_EPOCH), Patterns::default());
    let mut reader = Reader::new(&mut any, Place::default(), calendar, &patterns);
    reader.line(text, Line::default());
    reader.finish(Line::default());
    any.0
}

/// An error's text from its source file on, without the time and PID that differ between repeats.
fn klog_message(body: &str) -> Option<&str> {
    let message = body.get("Emmdd hh:mm:ss.uuuuuu 1234567".len()..)?;
    let is_error = body.starts_with(['E', 'W']) && super::time::is_clock(&body.as_bytes()[6..]);
    (is_error && message.starts_with(' ') && message.len() <= LONGEST_REMEMBERED).then_some(message)
}

impl<'a> Reader<'a> {
    pub fn new(
        sink: &'a mut dyn Sink,
        place: Place,
        calendar: Calendar,
        patterns: &'a Patterns,
    ) -> Self {
        Self {
            sink,
            patterns,
            restarts: custom_rules::Restarts::default(),
            kernel: Default::default(),
            calendar,
            own_container: place.container,
            host: None,
            namespace: None,
            logs_of: None,
            is_outdated: false,
            description: Description::default(),
            status: Status::default(),
            table: Table::default(),
            previous: Held::default(),
            doubtful: None,
            has_died: false,
            stopped: None,
            remembered: HashMap::default(),
            judged: HashMap::default(),
            is_taken: false,
            kinds: Kinds::default(),
        }
    }

    /// Whether the program's own text is a klog message that has been read before.
    pub fn remembers(&self, body: &str) -> bool {
        klog_message(body).is_some_and(|message| self.remembered.contains_key(message))
    }

    pub fn line(&mut self, text: &str, line: Line) {
        if text.trim().is_empty() {
            return;
        }
        if let Some((pod, container)) = kubectl::prefix(text) {
            let pod =
                PodRef { name: Some(name(pod)), namespace: self.namespace.clone(), uid: None };
            let container = Some(Container { pod, name: name(container) });
            if container != self.logs_of {
                self.read_logs_of(container);
            }
        }
        let whole = header::parse(text);
        if self.is_outdated && whole.sender.program.is_none() && prompt::any(text).is_none() {
            return;
        }
        if let Some(entry) =
            Entry::from_json(text.trim_start(), line).filter(|_| !text.contains("} {\""))
        {
            return self.entry(&entry);
        }
        if !split::may_hold_several(text, &whole) {
            return self.piece(text, &whole, line);
        }
        for piece in split::records(text) {
            match Entry::from_json(piece, line) {
                Some(entry) => self.entry(&entry),
                None => self.piece(piece, &header::parse(piece), line),
            }
        }
    }

    fn piece(&mut self, text: &str, header: &header::Header<'_>, line: Line) {
        if !self.patterns.rules.is_empty() {
            self.custom_text(text, header, line);
        }
        self.kernel_text(text, header, line);
        let body = &text[header.body()..];
        if header.is_log() {
            let record = self.note(header.sender, header.stamp, line, text);
            self.logged(record, body, header.container_line_ends.is_some());
        } else if header.clock.is_some() && header.start == 0 {
            // `kubectl logs --timestamps` and CI jobs put a time before whatever is printed.
            let when = header.stamp.and_then(|stamp| self.calendar.place(stamp));
            let host = header.sender.host.or(self.host.as_deref());
            match log_line::level_at_a_glance(body.as_bytes()) {
                Some(_) => self.sink.record(Sender { host, ..header.sender }, when, line),
                None => self.sink.timed(Sender { host, ..header.sender }, when, line),
            }
            let at = when.map(|when| when.at);
            self.printed(Record { sender: header.sender, at, line, text: body }, false);
        } else {
            self.printed(Record { sender: header.sender, at: None, line, text }, false);
        }
    }

    pub fn entry(&mut self, entry: &Entry) {
        let message = split::clean(entry.message.as_bytes());
        // A collector may give any text the form of the journal's entries, or of Docker's.
        let inner = (entry.sender().program.is_none() && self.own_container.is_none())
            .then(|| header::parse(&message));
        if inner.is_some_and(|inner| inner.sender.program.is_some())
            && export::starts_record(&message)
        {
            return message
                .lines()
                .for_each(|text| self.piece(text, &header::parse(text), entry.line));
        }
        let record = self.note(entry.sender(), entry.at.map(Stamp::from), entry.line, &message);
        if !self.patterns.rules.is_empty() {
            self.custom_entry(entry, record);
        }
        self.kernel_entry(entry, record);
        match inner {
            Some(inner) if !inner.is_log() && !message.starts_with('{') => {
                self.printed(record, entry.is_from_container);
                self.previous.keep(record);
            }
            _ => self.logged(record, &message, entry.is_from_container),
        }
    }

    fn note<'t>(
        &mut self,
        sender: Sender<'t>,
        stamp: Option<Stamp>,
        line: Line,
        text: &'t str,
    ) -> Record<'t> {
        let when = stamp.and_then(|stamp| self.calendar.place(stamp));
        self.sink.record(
            Sender { host: sender.host.or(self.host.as_deref()), ..sender },
            when,
            line,
        );
        Record { sender, at: when.map(|when| when.at), line, text }
    }

    fn emit(&mut self, event: LogEvent, record: Record<'_>, repeats: u64) {
        let Record { mut sender, at, line, text } = record;
        self.is_taken |= known_errors::is_a_rules(&event);
        sender.host = sender.host.or(self.description.node.as_deref()).or(self.host.as_deref());
        if matches!(&event, LogEvent::Logged(message) if programs::sounds_like_windows(message)) {
            self.sink.event(Occurrence {
                event: LogEvent::Windows,
                sender,
                at,
                line,
                text,
                repeats,
            });
        }
        self.sink.event(Occurrence { event, sender, at, line, text, repeats });
    }

    /// A record of a log.
    fn logged(&mut self, record: Record<'_>, body: &str, in_container: bool) {
        self.is_taken = false;
        match record.sender.program {
            Some("systemd") => {
                let event = systemd::recognise(body).or_else(|| systemd::recognise_manager(body));
                if self.is_of_stop(body, event.as_ref()) {
                    return;
                }
                if let Some(event) = event {
                    self.fatal_line_of_unit(&event, record);
                    self.emit(event, record, 1);
                }
                self.logged_error(record, body, in_container);
            }
            Some("kernel" | "audit") => _ = self.logged_error(record, body, in_container),
            Some(program) if REPEATERS.contains(&program) => {}
            _ => {
                match klog_message(body).and_then(|message| self.remembered.get(message)) {
                    Some(Some(event)) => self.emit(event.clone(), record, 1),
                    Some(None) => {}
                    None => self.first_of_its_kind(record, body, in_container),
                }
                self.previous.keep(record);
            }
        }
    }

    /// A program that exits non-zero when told to stop is marked failed, and is not.
    fn is_of_stop(&mut self, body: &str, event: Option<&LogEvent>) -> bool {
        match event {
            Some(LogEvent::UnitDown { unit } | LogEvent::UnitExited { unit, .. })
                if self.stopped.as_ref() == Some(unit) =>
            {
                return true;
            }
            Some(LogEvent::UnitStopped { unit }) => self.stopped = Some(unit.clone()),
            Some(_) => self.stopped = None,
            None => _ = self.stopped.take_if(|unit| systemd::is_start_of(body, unit)),
        }
        false
    }

    fn first_of_its_kind(&mut self, record: Record<'_>, body: &str, in_container: bool) {
        let may_matter = fragments::may_matter(body.as_bytes());
        let by_rules = may_matter.then(|| self.message(record, body, in_container)).flatten();
        let is_held = self.is_taken && by_rules.is_none();
        let error = (may_matter || errors::may_be_one(body.as_bytes()))
            .then(|| self.logged_error(record, body, in_container))
            .flatten();
        let event = match (by_rules, error) {
            // These are remembered already, and mostly have an id that never comes again.
            (None, _) if !may_matter => return,
            (event @ Some(LogEvent::Logged(_)), None) => event,
            (None, event) if !is_held => event,
            _ => return,
        };
        if let Some(message) = klog_message(body) {
            if self.remembered.len() >= MOST_REMEMBERED {
                self.remembered.clear();
            }
            self.remembered.insert(message.to_owned(), event);
        }
    }

    /// Returns what a rule's pattern made of it.
    fn message(&mut self, record: Record<'_>, body: &str, in_container: bool) -> Option<LogEvent> {
        let line = log_line::parse(body);
        let event = programs::progress(&line)
            .or_else(|| fragments::recognise(body, &line))
            .or_else(|| match line.form {
                Form::Plain => systemd::recognise(body),
                _ => programs::is_from_windows(body).then_some(LogEvent::Windows),
            });
        let is_kubelet = record.sender.program == Some("kubelet");
        if let Some(event) =
            event.or_else(|| is_kubelet.then(|| fragments::kubelets_fatal_line(&line, body))?)
        {
            if record.at.is_none() {
                self.sink.record(record.sender, None, record.line);
            }
            if line.message.starts_with("Successfully registered node") {
                self.emit(LogEvent::Connected, record, 1);
            }
            self.emit(event.clone(), record, 1);
            return Some(event);
        }
        // A service's fatal line is picked up when systemd notes its exit.
        if record.sender.program.is_some() && !in_container {
            return None;
        }
        let described =
            Some(&self.description.container).filter(|container| !container.name.is_empty());
        let unknown = Container::default();
        let known = self.container_of(record.sender, body).or(described);
        let words = programs::fatal_line(&line, body, known.or(in_container.then_some(&unknown)))?;
        self.is_taken = true;
        self.sink.record(record.sender, None, record.line);
        if words.is_final {
            (self.doubtful, self.has_died) = (None, true);
            self.emit(words.event, record, 1);
        } else {
            let mut held = Held::default();
            held.keep(record);
            self.doubtful = Some((words.event, held));
        }
        None
    }

    /// What a line was taken for holds the container that logged it.
    fn read_logs_of(&mut self, container: Option<Container>) {
        self.logs_of = container;
        self.remembered.clear();
        self.judged.clear();
    }

    /// The container that logged the text, if the file's path or a prompt has named one.
    fn container_of(&self, sender: Sender<'_>, text: &str) -> Option<&Container> {
        // The node's journal is often pasted after a pod's log, without its command.
        let is_nodes =
            |program| ["systemd", "kernel"].contains(&program) || is_nodes_program(program);
        let is_in_journal = sender.host.is_some() && sender.program.is_some_and(is_nodes);
        let is_its_own = |_: &&Container| !is_in_journal && !kubectl::is_its_error(text);
        self.own_container.as_ref().or(self.logs_of.as_ref().filter(is_its_own))
    }

    fn fatal_line_of_unit(&mut self, event: &LogEvent, exit: Record<'_>) {
        let LogEvent::UnitExited { unit, .. } = event else { return };
        let previous = std::mem::take(&mut self.previous);
        let stem = unit.trim_end_matches(".service");
        let body = &previous.text[header::parse(&previous.text).body()..];
        let is_its_own = match previous.program.as_str() {
            // As `journalctl -o cat` has it.
            "" => log_line::level_at_a_glance(body.as_bytes()) == Some(log_line::Level::Fatal),
            program => {
                program.contains(stem)
                    || stem.contains(program)
                    || stem == "kubelet" && program.contains("kube")
            }
        };
        if is_its_own
            && previous.host.as_deref() == exit.sender.host
            && let Some(cause) =
                container_log::cause(body.as_bytes()).filter(|cause| cause.is_error)
        {
            self.emit(
                LogEvent::UnitFatalLine { unit: unit.clone(), text: steady(&cause.text) },
                previous.record(),
                1,
            );
        }
    }

    /// What a command printed on one host says nothing of the next.
    pub fn exported_from(&mut self, host: Option<&str>) {
        self.end_table();
        (self.description, self.host) = (Description::default(), None);
        self.sink.exported_from(host);
    }

    fn end_output(&mut self, line: Line) {
        self.end_table();
        if let Some((event, held)) = self
            .doubtful
            .take()
            .filter(|(_, held)| line.position.saturating_sub(held.line.position) <= LAST_LINES)
        {
            self.has_died = true;
            self.emit(event, held.record(), 1);
        }
    }

    pub fn finish(&mut self, last_line: Line) {
        self.end_output(last_line);
        let last = std::mem::take(&mut self.previous);
        if let Some(container) =
            self.own_container.take().filter(|_| !self.has_died && last.at.is_some())
        {
            let text = bounded(&last.text, log_line::MAX_BYTES);
            self.emit(
                LogEvent::ContainerLogged { container },
                Record { text: &text, ..last.record() },
                1,
            );
        }
    }
}
