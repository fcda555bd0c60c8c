//! Events, Pods and Nodes in JSON or YAML, as the rows that kubectl prints for them.

use jiff::{SignedDuration, Timestamp};

use super::Piece;
use crate::formats::yaml::{self, Node, Value};

/// More bytes of events than this are sorted in parts.
const MOST_WAITING: usize = 2 << 20;

struct Event {
    at: Option<Timestamp>,
    object: Node,
    number: usize,
}

#[derive(Default)]
pub struct Objects {
    /// The API lists them by name, so they wait for the end of their list.
    events: Vec<Event>,
    bytes: usize,
    /// The latest heartbeat or event, which stands for when the objects were read.
    now: Option<Timestamp>,
}

fn text<'a>(object: &'a Node, path: &str) -> &'a str {
    object.text(path).unwrap_or_default()
}

fn time(object: &Node, path: &str) -> Option<Timestamp> {
    text(object, path).parse().ok()
}

fn is_ready(container: &&Node) -> bool {
    container.get("ready").is_some_and(|it| it.value == Value::Bool(true))
}

fn count(object: &Node, path: &str) -> Option<u64> {
    object.at(path)?.as_int()?.try_into().ok()
}

fn age(age: Option<SignedDuration>) -> String {
    match age.map(|it| it.as_secs().max(0)) {
        None => "<unknown>".to_owned(),
        Some(seconds @ ..600) => format!("{seconds}s"),
        Some(seconds @ ..10_800) => format!("{}m", seconds / 60),
        Some(seconds) => format!("{}h", seconds / 3600),
    }
}

fn timed(at: Option<Timestamp>, row: String) -> String {
    at.map(|at| format!("{at} {row}")).unwrap_or(row)
}

fn piece(row: &str, number: usize) -> Piece {
    Piece { starts_anew: true, ..Piece::new(row.replace('\n', " "), number) }
}

impl Objects {
    /// `None` if it is of another kind. The items of a list do not say of which.
    pub fn read(&mut self, source: &str, number: usize) -> Option<Vec<Piece>> {
        let object = match yaml::parse(source.as_bytes()).ok()? {
            Node { value: Value::List(mut items), .. } => items.pop()?,
            object => object,
        };
        let has = |path| object.at(path).is_some();
        let rows = if has("involvedObject") {
            let times = ["series.lastObservedTime", "lastTimestamp", "eventTime"];
            let at = times.into_iter().find_map(|path| time(&object, path));
            self.now = self.now.max(at);
            self.events.push(Event { at, object, number });
            self.bytes += source.len();
            return Some(if self.bytes < MOST_WAITING { Vec::new() } else { self.finish() });
        } else if has("status.nodeInfo") {
            self.node(&object)
        } else if has("spec.containers") && has("status.phase") {
            self.pod(&object)
        } else {
            return None;
        };
        Some(rows.iter().map(|row| piece(row, number)).collect())
    }

    /// The events so far, the oldest first.
    pub fn finish(&mut self) -> Vec<Piece> {
        let mut events = std::mem::take(&mut self.events);
        self.bytes = 0;
        events.sort_by_key(|event| event.at);
        events.iter().map(|event| piece(&self.event(event), event.number)).collect()
    }

    fn since(&self, at: Option<Timestamp>) -> String {
        age(self.now.zip(at).map(|(now, at)| now.duration_since(at)))
    }

    fn event(&self, Event { at, object, .. }: &Event) -> String {
        let count = count(object, "series.count").or(count(object, "count"));
        let repeats = count.filter(|count| *count > 1).map(|count| {
            format!(" (x{count} over {})", self.since(time(object, "firstTimestamp")))
        });
        let row = format!(
            "{}  {}{}  {}  {}  {}/{}  {}",
            text(object, "involvedObject.namespace"),
            self.since(*at),
            repeats.unwrap_or_default(),
            text(object, "type"),
            text(object, "reason"),
            text(object, "involvedObject.kind").to_lowercase(),
            text(object, "involvedObject.name"),
            text(object, "message"),
        );
        timed(*at, row)
    }

    /// A node that is well has no row, because that would end what the others show.
    fn node(&mut self, node: &Node) -> Vec<String> {
        let mut rows = Vec::new();
        for condition in node.items("status.conditions") {
            self.now = self.now.max(time(condition, "lastHeartbeatTime"));
            let [kind, status, reason, message] =
                ["type", "status", "reason", "message"].map(|path| text(condition, path));
            if kind == "Ready" && status != "True" {
                let (name, version) =
                    (text(node, "metadata.name"), text(node, "status.nodeInfo.kubeletVersion"));
                let age = self.since(time(node, "metadata.creationTimestamp"));
                rows.push(format!("{name}  NotReady  <none>  {age}  {version}"));
            }
            if (kind == "Ready") != (status == "True") && (kind == "Ready" || status == "True") {
                let age = self.since(time(condition, "lastTransitionTime"));
                rows.push(format!("{kind}  {status}  {age}  {reason}  {message}"));
            }
        }
        rows
    }

    fn pod(&self, pod: &Node) -> Vec<String> {
        let (namespace, name) = (text(pod, "metadata.namespace"), text(pod, "metadata.name"));
        let own = pod.items("status.containerStatuses").iter();
        let all = pod.items("status.initContainerStatuses").iter().chain(own.clone());
        let unready = all.clone().filter(|it| !is_ready(it));
        let states = ["state.waiting", "state.terminated", "lastState.terminated"];
        let states = unready.flat_map(|it| states.iter().filter_map(|path| it.at(path)));
        let states = states.filter(|it| text(it, "reason") != "Completed").chain(pod.get("status"));
        let status = states.clone().map(|it| text(it, "reason")).find(|it| !it.is_empty());
        let exited = all.clone().filter_map(|it| time(it, "lastState.terminated.finishedAt")).max();
        let lately = exited.filter(|_| self.now.is_some()).map(|at| self.since(Some(at)));
        let row = format!(
            "{namespace}  {name}  {}/{}  {}  {}{}  {}",
            own.filter(is_ready).count(),
            pod.items("spec.containers").len(),
            status.unwrap_or(text(pod, "status.phase")),
            all.filter_map(|it| count(it, "restartCount")).fold(0, u64::saturating_add),
            lately.map(|age| format!(" ({age} ago)")).unwrap_or_default(),
            self.since(time(pod, "metadata.creationTimestamp")),
        );
        let said = states
            .filter(|it| text(it, "reason") != "CrashLoopBackOff")
            .map(|it| text(it, "message"));
        let said = said.filter(|message| !message.is_empty());
        let said =
            said.map(|it| format!("{namespace}  <unknown>  Warning  Failed  pod/{name}  {it}"));
        // With its time it ends the events of another file too.
        let conditions = pod.items("status.conditions").iter();
        let mut ready =
            conditions.filter(|it| [text(it, "type"), text(it, "status")] == ["Ready", "True"]);
        let since = ready.find_map(|it| time(it, "lastTransitionTime"));
        std::iter::once(timed(since, row)).chain(said).collect()
    }
}
