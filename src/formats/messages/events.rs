//! Rows of `kubectl get events` and `kubectl describe pod`.

use super::pods::{MANY_SANDBOXES, mount_failure, mount_timeout, sandbox_failure};
use super::text::{after, before, name, steady};
use super::{Message, NotStarted, PodRef};

/// The columns before the type: namespace and age, and in old releases a few more.
const MAX_LEADING_WORDS: usize = 10;

pub fn reason(row: &str) -> Option<&str> {
    let mut words = before(row, "\"").split_whitespace().take(MAX_LEADING_WORDS + 2);
    words.find(|word| ["Normal", "Warning"].contains(word))?;
    words.next()
}

pub fn is_event(row: &str) -> bool {
    reason(row).is_some()
}

/// The reason column decides: nobody but kubelet chooses it.
pub fn recognise(row: &str) -> Option<Message> {
    let columns = before(row, "\"");
    let object = columns.split_whitespace().find_map(|word| word.strip_prefix("pod/"));
    let pod = object.map(PodRef::parse).unwrap_or_default();
    let from = |start: &str| row.get(columns.find(start)?..).map(str::trim_end);
    let not_started = |pod, reason, start| {
        let why = steady(from(start)?);
        Some(Message::ContainerNotStarted { pod, container: String::new(), reason, why })
    };
    match reason(row)? {
        "FailedMount" => match from("MountVolume.") {
            Some(failure) => mount_failure(pod, failure),
            None => {
                let named = after(row, "volumes for pod \"").map(|rest| before(rest, "\""));
                mount_timeout(named.map_or(pod, PodRef::parse), row)
            }
        },
        "FailedCreatePodSandBox" => {
            Some(sandbox_failure(pod, after(row, "pod sandbox: ").unwrap_or_default()))
        }
        "SandboxChanged" => {
            let count = after(columns, "(x").and_then(|rest| before(rest, " ").parse().ok());
            Some(Message::SandboxRecreated { pod, many_times: count >= Some(MANY_SANDBOXES) })
        }
        "NetworkNotReady" => Some(super::node::network_not_ready(from("network is not ready")?)),
        "BackOff" => match after(columns, "Back-off restarting failed container") {
            Some(rest) => {
                let (container, named) = rest.split_once(" in pod ").unwrap_or((rest, ""));
                let pod = if named.is_empty() { pod } else { PodRef::parse(named.trim()) };
                Some(Message::CrashLoopBackOff { pod, container: name(container.trim()) })
            }
            None => not_started(pod, NotStarted::ImagePullBackOff, "Back-off pulling image"),
        },
        "Failed" => not_started(pod, NotStarted::ErrImagePull, "Failed to pull image"),
        "ErrImageNeverPull" => not_started(pod, NotStarted::ErrImageNeverPull, "Container image"),
        _ => None,
    }
}
