//! The tables of `crictl ps -a` and `docker ps -a`, in which a row means little without the others.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::{Line, pattern};
use crate::formats::log_event::{Container, LogEvent};
use crate::formats::messages::PodRef;
use crate::formats::messages::text::name;
use crate::formats::{bounded, control_plane};

pub const MOST_ROWS: usize = 2000;
/// Fewer restarts than this are what reboots and a slow API server leave behind.
const MANY_RESTARTS: u32 = 3;
/// kubelet waits five minutes at most, so a container that has been down for longer is not looping.
const RECENT_MINUTES: u64 = 15;
const AGE: &str =
    r"(?<count>[0-9]+|About an?|Less than a) (?<unit>second|minute|hour|day|week|month|year)s? ago";

static CRICTL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?<id>[0-9a-f]{{12,64}})\s+\S+\s+{AGE}\s+(?:CONTAINER_)?(?<state>(?i:running|exited|created|unknown))\s+(?<name>\S+)\s+(?<attempt>[0-9]+)(?:\s+(?<sandbox>[0-9a-f]{{12,64}}))?"
    ))
});
static DOCKER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"{AGE}\s+(?<state>Up|Exited \([0-9]+\))[^_]{{0,80}}k8s_(?<name>[^_\s]+)_(?<pod>[^_\s]+_[^_\s]+)_(?<sandbox>[^_\s]+)_(?<attempt>[0-9]+)"
    ))
});

pub struct Row {
    id: String,
    container: Container,
    sandbox: String,
    attempt: u32,
    minutes: u64,
    is_running: bool,
    has_succeeded: bool,
    pub line: Line,
    pub text: String,
}

#[derive(Default)]
pub struct Table {
    /// Newest first, as both programs print them.
    rows: Vec<Row>,
    /// Of the last table, for the `logs` commands that follow it.
    ids: Vec<(String, Container)>,
    /// The ids of those that have exited, and whose successor runs and is in no loop.
    replaced: Vec<String>,
}

pub fn is_heading(text: &str) -> bool {
    text.contains("CONTAINER") && text.contains("IMAGE") && text.contains("CREATED")
}

pub fn has_rows(text: &str) -> bool {
    text.contains(" ago") && (CRICTL.is_match(text) || DOCKER.is_match(text))
}

fn row(id: &str, found: &Captures<'_>, pod: PodRef, line: Line, text: &str) -> Row {
    let minutes_each = match &found["unit"] {
        "second" => 0,
        "minute" => 1,
        "hour" => 60,
        _ => 24 * 60,
    };
    Row {
        id: name(id),
        container: Container { pod, name: name(&found["name"]) },
        sandbox: found.name("sandbox").map(|id| name(id.as_str())).unwrap_or_default(),
        attempt: found["attempt"].parse().unwrap_or(u32::MAX),
        minutes: found["count"].parse().unwrap_or(1_u64).saturating_mul(minutes_each),
        is_running: matches!(&found["state"], "Running" | "RUNNING" | "running" | "Up"),
        has_succeeded: &found["state"] == "Exited (0)",
        line,
        text: bounded(text.trim(), 400),
    }
}

impl Table {
    pub fn read(&mut self, text: &str, line: Line) {
        let mut rows = CRICTL.captures_iter(text).peekable();
        while let Some(found) = rows.next() {
            let whole = found.get_match();
            let end = rows.peek().map_or(text.len(), |next| next.get_match().start());
            // Newer releases add the pod's name, and then its namespace.
            let is_name = |word: &&str| {
                word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
            };
            let mut columns =
                text[whole.end()..end].split_whitespace().take_while(is_name).map(name);
            let pod = PodRef {
                name: columns.next().filter(|pod| pod != "unknown"),
                namespace: columns.next(),
                uid: None,
            };
            self.rows.push(row(&found["id"], &found, pod, line, &text[whole.start()..end]));
        }
        for found in DOCKER.captures_iter(text).filter(|found| &found["name"] != "POD") {
            self.rows.push(row(
                text.split_whitespace().next().unwrap_or_default(),
                &found,
                PodRef::parse(&found["pod"]),
                line,
                found.get_match().as_str(),
            ));
        }
    }

    /// What `crictl logs` or `docker logs` means by an id, the start of one, or a name.
    pub fn container(&self, operand: &str) -> Option<Container> {
        if operand.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return self
                .ids
                .iter()
                .find(|(id, _)| is_same_id(id, operand))
                .map(|(_, it)| it.clone());
        }
        let (own, pod) = match operand.split('_').collect::<Vec<_>>()[..] {
            ["k8s", own, pod, namespace, ..] => (own, PodRef::parse(&format!("{pod}_{namespace}"))),
            // RKE runs the control plane in containers of Docker's own.
            [own] if control_plane::PROGRAMS.contains(&own) => (own, PodRef::default()),
            _ => return None,
        };
        Some(Container { pod, name: name(own) })
    }

    pub fn is_replaced(&self, id: &str) -> bool {
        self.replaced.iter().any(|own| is_same_id(own, id))
    }

    /// Drops the least troubled rows of a table that is too long, and tells whether it did.
    pub fn shed(&mut self) -> bool {
        let is_full = self.rows.len() > MOST_ROWS;
        if is_full {
            self.rows.sort_by_key(|row| {
                let is_component = control_plane::PROGRAMS.contains(&row.container.name.as_str());
                (!is_component, row.attempt < MANY_RESTARTS, row.minutes)
            });
            self.rows.truncate(MOST_ROWS * 3 / 4);
        }
        is_full
    }

    /// What the newest row of each container says, now that the table is complete.
    pub fn finish(&mut self) -> Vec<(LogEvent, Row)> {
        let mut rows = std::mem::take(&mut self.rows);
        if !rows.is_empty() {
            self.ids = rows.iter().map(|row| (row.id.clone(), row.container.clone())).collect();
        }
        rows.sort_by_key(|row| row.minutes);
        let events: Vec<_> = (0..rows.len())
            .map(|index| verdict(&rows[..index], &rows[index], &rows[index + 1..]))
            .collect();
        if !rows.is_empty() {
            self.replaced = replaced(&rows, &events);
        }
        events.into_iter().zip(rows).filter_map(|(event, row)| Some((event?, row))).collect()
    }
}

/// Each tool shortens an id to a length of its own.
fn is_same_id(one: &str, other: &str) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

fn replaced(rows: &[Row], verdicts: &[Option<LogEvent>]) -> Vec<String> {
    let is_down =
        |verdict: &Option<LogEvent>| matches!(verdict, Some(LogEvent::ContainerDown { .. }));
    let well =
        rows.iter().zip(verdicts).filter(|(row, verdict)| row.is_running && !is_down(verdict));
    let well: HashSet<_> = well.map(|(row, _)| &row.container).collect();
    let exited = rows.iter().filter(|row| !row.is_running && well.contains(&row.container));
    exited.map(|row| row.id.clone()).collect()
}

fn verdict(newer: &[Row], row: &Row, older: &[Row]) -> Option<LogEvent> {
    let is_same = |other: &&Row| other.container == row.container;
    if newer.iter().any(|other| is_same(&other))
        || older
            .iter()
            .filter(is_same)
            .any(|other| other.attempt > row.attempt && other.minutes == row.minutes)
    {
        return None;
    }
    let container = row.container.clone();
    let is_recent = |row: &Row| row.minutes <= RECENT_MINUTES;
    let is_looping = if row.is_running {
        // Between two crashes it runs for a moment.
        row.minutes <= 1
            && older.iter().find(is_same).is_some_and(|last| {
                !last.is_running && last.sandbox == row.sandbox && is_recent(last)
            })
    } else {
        // An init container is followed by the rest of its pod.
        let was_followed = newer.iter().any(|other| {
            other.sandbox == row.sandbox
                && !row.sandbox.is_empty()
                && (other.is_running || other.minutes == row.minutes && row.has_succeeded)
        });
        // Rows of one minute have no order, and a crash in a new sandbox is retried within seconds.
        let was_followed = was_followed
            || older.iter().any(|other| {
                other.is_running
                    && (&other.sandbox, other.minutes, other.attempt)
                        == (&row.sandbox, row.minutes, row.attempt)
                    && !row.sandbox.is_empty()
                    && row.minutes > 1
            });
        control_plane::PROGRAMS.contains(&container.name.as_str())
            || is_recent(row) && !was_followed && !row.has_succeeded
    };
    if is_looping && row.attempt >= MANY_RESTARTS {
        Some(LogEvent::ContainerDown { container, restarts: row.attempt })
    } else {
        (row.is_running && row.minutes > 1).then_some(LogEvent::ContainerUp { container })
    }
}
