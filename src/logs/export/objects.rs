//! Events, Pods and Nodes in JSON or YAML, as the rows that kubectl prints for them.

use jiff::{SignedDuration, Timestamp};

use super::Piece;
use crate::formats::messages::text::name;
use crate::formats::yaml::{self, Node, Value};

/// More bytes of events than this are sorted in parts.
const MOST_WAITING: usize = 2 << 20;
const MOST_CONTAINERS: usize = 64;
const STATES: [&str; 3] = ["state.waiting", "state.terminated", "lastState.terminated"];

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

/// The condition, if it is true.
fn ready(object: &Node) -> Option<&Node> {
    let mut conditions = object.items("status.conditions").iter();
    conditions.find(|it| [text(it, "type"), text(it, "status")] == ["Ready", "True"])
}

fn name_of(object: &Node) -> String {
    name(text(object, "metadata.name"))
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

/// Each is whole, so nothing goes on from it.
fn pieces(row: &str, number: usize) -> [Piece; 2] {
    [&row.replace('\n', " "), ""]
        .map(|text| Piece { starts_anew: true, ..Piece::new(text, number) })
}

impl Objects {
    /// `None` if it is of another kind. The items of a list do not say of which.
    pub fn read(&mut self, source: &str, number: usize) -> Option<Vec<Piece>> {
        // A log store's records may have `metadata` too.
        ["involvedObject", "nodeInfo", "containers"].iter().find(|key| source.contains(**key))?;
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
        Some(rows.iter().flat_map(|row| pieces(row, number)).collect())
    }

    /// The events so far, the oldest first.
    pub fn finish(&mut self) -> Vec<Piece> {
        let mut events = std::mem::take(&mut self.events);
        self.bytes = 0;
        events.sort_by_key(|event| event.at);
        events.iter().flat_map(|event| pieces(&self.event(event), event.number)).collect()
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

    fn node(&mut self, node: &Node) -> Vec<String> {
        let conditions = node.items("status.conditions");
        let beats = conditions.iter().filter_map(|it| time(it, "lastHeartbeatTime"));
        self.now = self.now.max(beats.max());
        let status = if ready(node).is_some() { "Ready" } else { "NotReady" };
        let age = self.since(time(node, "metadata.creationTimestamp"));
        let version = name(text(node, "status.nodeInfo.kubeletVersion"));
        let mut rows = vec![format!("{}  {status}  <none>  {age}  {version}", name_of(node))];
        for condition in conditions {
            let [kind, status, reason, message] =
                ["type", "status", "reason", "message"].map(|path| text(condition, path));
            // These would end what another node shows.
            if !(kind == "Ready" && status == "True"
                || kind.ends_with("Pressure") && status == "False")
            {
                let age = self.since(time(condition, "lastTransitionTime"));
                rows.push(format!("{kind}  {status}  {age}  {reason}  {message}"));
            }
        }
        // Where OpenShift says why it cannot update the node.
        let annotations = node.at("metadata.annotations").into_iter().flat_map(Node::entries);
        let reasons = annotations.filter(|(key, _)| key.ends_with("/reason"));
        rows.extend(reasons.filter_map(|(_, it)| Some(it.node.as_str()?.to_owned())));
        rows
    }

    fn pod(&self, pod: &Node) -> Vec<String> {
        let own = pod.items("status.containerStatuses").iter();
        let all = pod.items("status.initContainerStatuses").iter().chain(own.clone());
        let states = all
            .clone()
            .filter(|it| !is_ready(it))
            .flat_map(|it| STATES.iter().filter_map(|path| it.at(path)));
        let mut reasons = states.chain(pod.get("status")).filter_map(|it| it.text("reason"));
        let phase = text(pod, "status.phase");
        let status = reasons.find(|it| *it != "Completed" && phase != "Succeeded");
        let exited = all.clone().filter_map(|it| time(it, "lastState.terminated.finishedAt")).max();
        let lately = exited.filter(|_| self.now.is_some()).map(|at| self.since(Some(at)));
        let row = format!(
            "{}  {}  {}/{}  {}  {}{}  {}",
            name(text(pod, "metadata.namespace")),
            name_of(pod),
            own.filter(is_ready).count(),
            pod.items("spec.containers").len(),
            status.unwrap_or(phase),
            all.clone().filter_map(|it| count(it, "restartCount")).fold(0, u64::saturating_add),
            lately.map(|age| format!(" ({age} ago)")).unwrap_or_default(),
            self.since(time(pod, "metadata.creationTimestamp")),
        );
        let mut rows = if phase == "Succeeded" { Vec::new() } else { messages(pod, all) };
        // With its time it ends the events of another file too.
        rows.push(timed(ready(pod).and_then(|it| time(it, "lastTransitionTime")), row));
        rows
    }
}

/// What a pod's status says, as its events and its containers' logs would.
fn messages<'a>(pod: &Node, containers: impl Iterator<Item = &'a Node>) -> Vec<String> {
    let (namespace, pod_name) = (name(text(pod, "metadata.namespace")), name_of(pod));
    let event = |reason: &str, message: &str| {
        format!("{namespace}  <unknown>  Warning  {reason}  pod/{pod_name}  {message}")
    };
    let conditions = pod.items("status.conditions").iter();
    let conditions =
        conditions.filter(|it| ["PodScheduled", "DisruptionTarget"].contains(&text(it, "type")));
    let said = conditions.chain(pod.get("status")).filter_map(|it| it.text("message"));
    let mut rows: Vec<_> = said.map(|message| event("Failed", message)).collect();
    for container in containers.take(MOST_CONTAINERS) {
        let own = name(text(container, "name"));
        for state in STATES.iter().filter_map(|path| container.at(path)) {
            match (text(state, "reason"), state.text("message")) {
                ("CrashLoopBackOff", _) => {
                    rows.push(event(
                        "BackOff",
                        &format!("Back-off restarting failed container {own}"),
                    ));
                }
                ("Error" | "OOMKilled", Some(log)) => {
                    let heading =
                        format!("logs for container {own} of pod {namespace}/{pod_name} ====");
                    rows.push(format!("==== START {heading}"));
                    rows.extend(log.lines().map(str::to_owned));
                    rows.push(format!("==== END {heading}"));
                }
                ("Completed", _) | (_, None) => {}
                (_, Some(message)) => {
                    rows.extend((!is_ready(&container)).then(|| event("Failed", message)))
                }
            }
        }
    }
    rows
}
