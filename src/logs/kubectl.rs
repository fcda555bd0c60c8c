//! The output of kubectl.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::systemd::Row;
use super::{errors, pattern};
use crate::derive::episodes::MANY_REPEATS;
use crate::formats::log_event::{Container, LogEvent};
use crate::formats::messages::text::{after, before, name, steady, strip_any};
use crate::formats::messages::{EventRow, Message, PodRef};
use crate::rules::log_parser;

/// The container that `kubectl logs --prefix` names before each line.
pub fn prefix(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix("[pod/")?.split_once("] ")?.0.split_once('/')
}

/// What `kubectl logs` prints in the place of the pod's log.
pub fn is_its_error(line: &str) -> bool {
    let starts = [
        "Error from server",
        "Request log error: ",
        "Error: No such container",
        "Unable to connect to the server",
        "The connection to the server",
        "failed to open log file",
        "failed to try resolving symlinks in path",
        "unable to retrieve container logs",
    ];
    strip_any(line, &starts).is_some()
}

/// The rows of `kubectl get pods` in `text`, each with what it shows.
pub fn pods<'a>(text: &'a str, namespace: Option<&str>) -> Vec<(Option<LogEvent>, &'a str)> {
    static ROW: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?:(?:^|\s)(?<namespace>[a-z][a-z0-9-]*)\s+)?(?:pod/|po/)?(?<name>[a-z0-9][a-z0-9.-]*)\s+(?<ready>[0-9]+)/(?<all>[0-9]+)\s+",
            r"(?:Init:)?(?<status>[A-Z][A-Za-z]+)\s+(?<restarts>[0-9]+)(?<lately> \([0-9ms]+ ago\))?",
            r"(?<young>\s+[0-9]{2,3}m\b)?"
        ))
    });
    if !text
        .as_bytes()
        .array_windows()
        .any(|[a, slash, b]| *slash == b'/' && a.is_ascii_digit() && b.is_ascii_digit())
    {
        return Vec::new();
    }
    let rows = ROW.captures_iter(text).map(|row| {
        let namespace = row.name("namespace").map(|found| found.as_str()).or(namespace);
        let pod =
            PodRef { namespace: namespace.map(name), name: Some(name(&row["name"])), uid: None };
        let container = Container { pod, name: String::new() };
        let restarts = row["restarts"].parse().unwrap_or(u32::MAX);
        let event = match &row["status"] {
            "CrashLoopBackOff" => Some(LogEvent::ContainerDown { container, restarts }),
            // A pod that is ready shows its last run's status for a moment.
            "Error" | "RunContainerError" | "OOMKilled"
                if restarts >= 3 && row["ready"] != row["all"] =>
            {
                Some(LogEvent::ContainerDown { container, restarts })
            }
            "Running" if flaps(&row, restarts) => {
                Some(LogEvent::ContainerDown { container, restarts })
            }
            "Running" if row["ready"] == row["all"] && row.name("lately").is_none() => {
                Some(LogEvent::ContainerUp { container })
            }
            _ => None,
        };
        (event, row.get_match().as_str().trim())
    });
    rows.collect()
}

/// More restarts than reboots bring, in a pod of 10 minutes to 3 hours, and the last one just now.
fn flaps(row: &Captures<'_>, restarts: u32) -> bool {
    const EACH_CONTAINER: u32 = 8;
    // kubectl gives seconds for up to ten minutes.
    let is_recent = row.name("lately").is_some_and(|it| it.as_str().contains('s'));
    let least = row["all"].parse().unwrap_or(u32::MAX).saturating_mul(EACH_CONTAINER);
    restarts >= least && is_recent && row.name("young").is_some()
}

/// The node in a row of `kubectl get nodes`, and whether the row shows it without an address.
pub fn node(row: &str) -> Option<(&str, bool)> {
    let words: Vec<_> = row.split_whitespace().take(7).collect();
    let [name, status, _roles, _age, version, addresses @ ..] = &words[..] else { return None };
    let is_row = (status.starts_with("Ready") || status.starts_with("NotReady"))
        && version.starts_with("v1.");
    is_row.then_some((*name, addresses == ["<none>", "<none>"]))
}

/// A row of an events table.
pub struct Event<'a> {
    pub event: Option<LogEvent>,
    pub about: PodRef,
    pub host: Option<&'a str>,
    pub repeats: u64,
}

/// A sentence can have the words of an event's row, but not its age as well.
pub fn is_event(row: &str) -> bool {
    let is_age = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_digit()) && word.ends_with(['s', 'm', 'h', 'd'])
            || word == "<unknown>"
            || word == "<invalid>"
    };
    row.split_whitespace().take(5).any(is_age) && EventRow::parse(row).is_some()
}

/// `about` is the pod that is being described, which its events do not name.
pub fn event<'a>(row: &'a str, about: &PodRef) -> Option<Event<'a>> {
    let parsed = EventRow::parse(row)
        .filter(|row| row.reason.len() > 3 && row.reason.starts_with(char::is_uppercase))?;
    let (reason, columns, repeats) = (parsed.reason, parsed.columns, parsed.repeats());
    let object = columns.split_whitespace().find_map(|word| word.strip_prefix("pod/"));
    let first = columns
        .split_whitespace()
        .next()
        .filter(|word| object.is_some() && word.starts_with(char::is_lowercase));
    let mut about = object.map_or_else(|| about.clone(), PodRef::parse);
    about.namespace = about.namespace.or(first.map(name));
    let event = match reason {
        "Started" => Some(LogEvent::PodStarted { pod: about.clone() }),
        "NodeReady" => Some(LogEvent::NodeReady),
        _ => log_parser::recognise_by_rules(row.trim())
            .map(|message| LogEvent::Logged(naming(message, about.clone()))),
    };
    if event.is_none() && !is_event(row) {
        return None;
    }
    let host = after(columns, "kubelet, ")
        .or(after(columns, "{kubelet "))
        .and_then(|rest| rest.split([' ', '}', '\t']).next());
    Some(Event { event, about, host: host.filter(|host| !host.is_empty()), repeats })
}

fn naming(mut message: Message, about: PodRef) -> Message {
    if let Message::CrashLoopBackOff { pod, .. }
    | Message::ContainerNotStarted { pod, .. }
    | Message::MountFailed { pod, .. }
    | Message::SandboxFailed { pod, .. }
    | Message::SandboxRecreated { pod, .. } = &mut message
        && (pod.name.is_none() || pod.namespace.is_none() && pod.name == about.name)
    {
        *pod = about;
    }
    message
}

/// Where `kubectl describe` has got to.
#[derive(Default)]
pub struct Description {
    pub container: Container,
    pub node: Option<String>,
    /// The last line that was a bare `name:`, which heads a container if `Container ID:` follows.
    heading: String,
    /// The pod's name is from an event, so the next pod's replaces it.
    is_by_event: bool,
    state: State,
    in_last_state: bool,
    /// A volume has a `Name:` too.
    in_volumes: bool,
    /// A node's `Addresses:` has come, and no address yet.
    lacks_address: bool,
    /// kubelet has been told to stop it, so its last probes fail.
    is_stopping: bool,
    has_succeeded: bool,
    has_events: bool,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Other,
    Running,
    Crashed,
}

impl Description {
    /// False if the event comes of the pod's orderly end.
    pub fn read_event(&mut self, row: &str) -> bool {
        // Events that were pasted without the rest name their pod only in the scheduler's.
        let pod = after(row, "Successfully assigned ").filter(|_| !row.contains("pod/"));
        if let Some(pod) =
            pod.filter(|_| self.container.pod.namespace.is_none() || self.is_by_event)
        {
            (self.container.pod, self.is_by_event) = (PodRef::parse(before(pod, " ")), true);
        }
        // A row that names its object is of a table of many.
        let Some(event) = EventRow::parse(row).filter(|it| !it.columns.contains("pod/")) else {
            return true;
        };
        match event.reason {
            "Killing" => self.is_stopping = row.contains("Stopping container"),
            "Started" => self.is_stopping = false,
            _ => {}
        }
        let is_of_end = match event.reason {
            "Unhealthy" => self.is_stopping || self.has_succeeded,
            "SandboxChanged" | "FailedCreatePodSandBox" => self.has_succeeded,
            _ => false,
        };
        !is_of_end || event.repeats() >= MANY_REPEATS
    }

    pub fn read(&mut self, row: &str) -> Row {
        let row = row.trim();
        if let Some(event) = row.strip_prefix("Ready ").and_then(readiness) {
            return Row::Known(Some(event));
        }
        let heading = std::mem::take(&mut self.heading);
        // A second table of events is another pod's.
        if row == "Events:" && std::mem::replace(&mut self.has_events, true) {
            (self.is_stopping, self.has_succeeded) = (false, false);
        }
        if let Some(last) = row.strip_suffix(':') {
            self.heading = name(last.rsplit(' ').next().unwrap_or(last));
        }
        let Some((key, value)) = row.split_once(':') else { return Row::Other };
        let value = value.split_whitespace().next().unwrap_or_default();
        let container = || self.container.clone();
        match key {
            "Volumes" => self.in_volumes = true,
            "Name" if !value.is_empty() && !self.in_volumes => {
                *self = Self::default();
                self.container.pod.name = Some(name(value));
            }
            "Namespace" => self.container.pod.namespace = Some(name(value)),
            "Node" => {
                self.node = Some(name(before(value, "/")))
                    .filter(|node| !node.is_empty() && node != "<none>")
            }
            "Status" if value == "Succeeded" => self.has_succeeded = true,
            "Roles" => self.node = self.container.pod.name.take(),
            "Addresses" => self.lacks_address = self.node.is_some() && !row.contains("IP:"),
            "InternalIP" | "ExternalIP" => self.lacks_address = false,
            "Capacity" if std::mem::take(&mut self.lacks_address) => {
                return Row::Known(Some(LogEvent::Logged(Message::NoNodeAddress)));
            }
            "Operating System" if value == "windows" => return Row::Known(Some(LogEvent::Windows)),
            "Container ID" => self.container.name = heading,
            "State" if matches!(value, "Running" | "Waiting" | "Terminated") => {
                (self.state, self.in_last_state) =
                    (if value == "Running" { State::Running } else { State::Other }, false);
                return Row::Known(None);
            }
            "Last State" => self.in_last_state = true,
            "Message" if self.state == State::Crashed && self.in_last_state => {
                let text = steady(after(row, ":").unwrap_or_default());
                let is_error = errors::reads_like_one(&text.to_ascii_lowercase());
                if is_error {
                    return Row::Known(Some(LogEvent::FatalLine { container: container(), text }));
                }
            }
            "Reason" if value == "CrashLoopBackOff" => {
                let Container { pod, name } = container();
                self.state = State::Crashed;
                return Row::Known(Some(LogEvent::Logged(Message::CrashLoopBackOff {
                    pod,
                    container: name,
                })));
            }
            "Reason" if value == "OOMKilled" && self.state == State::Crashed => {
                let text = value.to_owned();
                return Row::Known(Some(LogEvent::FatalLine { container: container(), text }));
            }
            "Reason" if !self.in_last_state && matches!(value, "Error" | "OOMKilled") => {
                self.state = State::Crashed
            }
            // One that has run before may be between two crashes.
            "Ready" if value == "True" && self.state == State::Running && self.in_last_state => {
                return Row::Known(Some(LogEvent::PodStarted { pod: container().pod }));
            }
            "Ready" if value == "True" && self.state == State::Running => {
                return Row::Known(Some(LogEvent::ContainerUp { container: container() }));
            }
            "Restart Count" => {
                let restarts = value.parse().unwrap_or(0);
                let is_down = self.state == State::Crashed && restarts >= 3;
                return Row::Known(
                    is_down.then(|| LogEvent::ContainerDown { container: container(), restarts }),
                );
            }
            "Events" if self.is_by_event => self.container = Container::default(),
            "Events" => (self.container.name, self.in_volumes) = (String::new(), false),
            _ => {}
        }
        Row::Other
    }
}

fn readiness(condition: &str) -> Option<LogEvent> {
    match after(condition, "KubeletNotReady") {
        Some(why) => log_parser::recognise_not_ready(why).map(LogEvent::Logged),
        None => condition.contains("KubeletReady").then_some(LogEvent::NodeReady),
    }
}
