//! Lines about the node as a whole, from kubelet and the runtimes.

use jiff::Timestamp;

use super::Message;
use super::text::{MAX_TEXT, after, before, detail, name, path, quoted_after, steady, strip_any};
use crate::formats::bounded;
use crate::formats::log_line::{LogLine, unquote};

const MAX_ARGUMENTS: usize = 200;

pub fn recognise(line: &LogLine) -> Option<Message> {
    runtime_activity(&line.message)
        .or_else(|| static_pods(line))
        .or_else(|| network(line))
        .or_else(|| address(line))
        .or_else(|| runtime_down(line))
        .or_else(|| certificate(&line.message))
        .or_else(|| arguments(&line.message))
}

fn runtime_activity(message: &str) -> Option<Message> {
    let started =
        message.starts_with("StartContainer for ") && message.ends_with("\" returns successfully");
    if started || ["shim disconnected", "Started container"].contains(&message) {
        return Some(Message::ContainerChanged);
    }
    let reloaded = ["Reloaded configuration", "Configuration reload completed"];
    strip_any(message, &reloaded).map(|_| Message::ConfigReloaded)
}

fn static_pods(line: &LogLine) -> Option<Message> {
    let file_and_error = |rest: &str| match line.field("path") {
        Some(file) => Some((file.to_owned(), line.error().unwrap_or_default().to_owned())),
        None => unquote(rest.trim_start()).map(|(file, error)| (file.into(), error.into())),
    };
    let unreadable = ["Unable to read config path", "Unable to read manifest path"];
    if let Some(rest) = strip_any(&line.message, &unreadable) {
        return Some(Message::StaticPodPathUnreadable { path: path(&file_and_error(rest)?.0) });
    }
    if let Some(error) = detail(line, &["Unable to process watch event"]) {
        let (file, error) = unquote(error.strip_prefix("can't process config file ")?)?;
        return rejection(&file, error, true);
    }
    if let Some(error) = detail(line, &["Failed to delete pod"]) {
        let skipped = error.ends_with("skipping delete because sources aren't ready yet");
        return skipped.then_some(Message::DeletionSkipped);
    }
    let refused = [
        "Could not process manifest file",
        "Can't process manifest file",
        "Can't process config file",
    ];
    let (file, error) = file_and_error(strip_any(&line.message, &refused)?)?;
    rejection(&file, &error, false)
}

fn rejection(file: &str, error: &str, on_event: bool) -> Option<Message> {
    let error = error.trim_start_matches([':', ' ']);
    // An editor's temporary file that was gone before kubelet opened it.
    if error.starts_with("open ") && error.ends_with("no such file or directory") {
        return None;
    }
    let error = error.strip_prefix(file).map_or(error, |rest| rest.trim_start_matches([':', ' ']));
    let why = after(error, "couldn't parse as pod(")
        .map_or(error, |inner| before(inner, "), please check config file"));
    Some(Message::ManifestRejected { path: path(file), why: steady(why), on_event })
}

fn network(line: &LogLine) -> Option<Message> {
    let starts = [
        "Container runtime network not ready",
        "failed to load cni during init",
        "failed to reload cni configuration",
    ];
    let why = detail(line, &starts)?;
    Some(network_not_ready(line.field("networkReady").unwrap_or(why)))
}

pub fn network_not_ready(status: &str) -> Message {
    Message::NetworkNotReady { why: steady(after(status, "message:").unwrap_or(status)) }
}

fn address(line: &LogLine) -> Option<Message> {
    let unknown = ["host IP unknown; known", "no preferred addresses found; known"];
    let relayed = detail(line, &["Error from server", "Cannot get host IP"]);
    if strip_any(relayed.unwrap_or(&line.message), &unknown).is_some() {
        return Some(Message::NoNodeAddress);
    }
    let error = detail(line, &["Failed to set some node status fields"])?;
    if error.starts_with("can't get ip address of node") {
        return Some(Message::NoNodeAddress);
    }
    let refused = ["failed to validate nodeIP: ", "failed to validate secondaryNodeIP: "];
    let why = strip_any(error, &refused)?;
    let address = quoted_after(why, "IP: ").map(|(address, _)| name(&address));
    Some(Message::NodeIpRefused { address, why: bounded(why, MAX_TEXT) })
}

fn runtime_down(line: &LogLine) -> Option<Message> {
    if let Some(error) = detail(line, &["Container runtime sanity check failed"]) {
        return Some(Message::RuntimeDown { why: steady(error) });
    }
    let error = detail(line, &["Skipping pod synchronization", "skipping pod synchronization"])?;
    // The other reasons are logged at every start.
    let down = error.contains("container runtime is down") || error.contains("last seen active");
    down.then(|| Message::RuntimeDown { why: steady(error.trim_matches(['[', ']'])) })
}

fn certificate(message: &str) -> Option<Message> {
    if message.starts_with("The currently active client certificate has expired") {
        return Some(Message::CertificateExpired { path: None, at: None });
    }
    let starts = [
        "part of the existing bootstrap client certificate",
        "Part of the existing bootstrap client certificate",
    ];
    let (place, time) = strip_any(message, &starts)?.split_once(" is expired")?;
    let at = Timestamp::strptime(": %F %T %z", before(time, " UTC")).ok();
    Some(Message::CertificateExpired { path: place.strip_prefix(" in ").map(path), at })
}

fn arguments(message: &str) -> Option<Message> {
    let flags = message.strip_prefix("Running kubelet ").filter(|rest| rest.starts_with('-'))?;
    let args = flags.split_whitespace().take(MAX_ARGUMENTS).map(|word| bounded(word, MAX_TEXT));
    Some(Message::KubeletArguments { args: args.collect() })
}
