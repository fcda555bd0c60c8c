//! kubelet's lines about one pod.

use super::text::{after, before, detail, name, path, quoted_after, steady, strip_any};
use super::{Message, NotStarted, PodRef};
use crate::formats::log_line::{LogLine, unquote};

/// From this many sandboxes on, reboots are an unlikely explanation.
pub const MANY_SANDBOXES: u32 = 5;

pub fn recognise(line: &LogLine) -> Option<Message> {
    sync_failure(line).or_else(|| admission(line)).or_else(|| mount(line)).or_else(|| sandbox(line))
}

fn sync_failure(line: &LogLine) -> Option<Message> {
    let old_form = line.message.strip_prefix("Error syncing pod")?;
    let error = line.error().or_else(|| after(old_form, "skipping: "))?;
    let pod = PodRef::of(line);
    if let Some(why) = error.strip_prefix("network is not ready: ") {
        return Some(super::node::network_not_ready(why));
    }
    let Some(failure) = error.trim_start_matches('[').strip_prefix("failed to ") else {
        return mount_timeout(pod, error);
    };
    let (_action, rest) = unquote(failure)?;
    let (container, rest) = unquote(rest.strip_prefix(" for ")?)?;
    let (reason, rest) = rest.strip_prefix(" with ")?.split_once(": ")?;
    let container = name(&container);
    let why = || unquote(rest).map_or(rest.into(), |(why, _)| why);
    let reason = match reason {
        "CrashLoopBackOff" => return Some(Message::CrashLoopBackOff { pod, container }),
        "CreatePodSandboxError" => {
            let why = why();
            let lead = ["Failed to create sandbox for pod ", "CreatePodSandbox for pod "];
            let cause = strip_any(&why, &lead).and_then(|rest| after(rest, ": "));
            return Some(sandbox_failure(pod, cause.unwrap_or(&why)));
        }
        "ErrImagePull" => NotStarted::ErrImagePull,
        "ImagePullBackOff" => NotStarted::ImagePullBackOff,
        "ErrImageNeverPull" => NotStarted::ErrImageNeverPull,
        "InvalidImageName" => NotStarted::InvalidImageName,
        "CreateContainerError" => NotStarted::CreateContainerError,
        "CreateContainerConfigError" if why().starts_with("host IP unknown") => {
            return Some(Message::NoNodeAddress);
        }
        "CreateContainerConfigError" => NotStarted::CreateContainerConfigError,
        "RunContainerError" => NotStarted::RunContainerError,
        _ => return None,
    };
    Some(Message::ContainerNotStarted { pod, container, reason, why: steady(&why()) })
}

fn admission(line: &LogLine) -> Option<Message> {
    let starts = ["Pod admission denied", "Failed to admit pod", "Predicate failed on Pod"];
    let rest = detail(line, &starts)?;
    let why = line.field("message").or(line.field("reason")).or(line.error());
    let mut pod = PodRef::of(line);
    if pod.name.is_none() {
        pod = PodRef::parse(rest.split([' ', ',']).next().filter(|word| word.contains('_'))?);
    }
    let old_form = || after(rest, "reason: ").or(after(rest, " - ")).unwrap_or(rest);
    Some(Message::PodNotAdmitted { pod, why: steady(why.unwrap_or_else(old_form)) })
}

fn mount(line: &LogLine) -> Option<Message> {
    let gave_up = ["Unable to attach or mount volumes", "Unable to mount volumes"];
    if let Some(error) = detail(line, &gave_up) {
        return mount_timeout(PodRef::of(line), error);
    }
    let failure = match line.message.strip_prefix("Operation for ") {
        Some(operation) => after(unquote(operation)?.1, "Error: ")?,
        None => &line.message,
    };
    // Before 1.21 the error is quoted once more.
    let failure = unquote(failure).map_or(failure.into(), |(inner, _)| inner);
    mount_failure(PodRef::default(), &failure)
}

/// `MountVolume.SetUp failed for volume "V" (UniqueName: "U") pod "P" (UID: "I") : E`. Events
/// leave out the part between the volume and the error.
pub fn mount_failure(mut pod: PodRef, text: &str) -> Option<Message> {
    let (_step, rest) = text.strip_prefix("MountVolume.")?.split_once(" failed for volume ")?;
    let (volume, rest) = unquote(rest)?;
    let (subject, why) = rest.split_once(" : ").unwrap_or((rest, ""));
    if let Some((pod_name, rest)) = quoted_after(subject, ") pod ") {
        pod.name = Some(name(&pod_name));
        pod.uid = quoted_after(rest, "(UID: ").map(|(uid, _)| name(&uid));
    }
    let checked = why.strip_prefix("hostPath type check failed: ");
    let (host_path, wanted) = match checked.and_then(|rest| rest.rsplit_once(" is not a ")) {
        Some((host_path, wanted)) => (Some(host_path), Some(wanted)),
        None if subject.is_empty() || subject.contains("\"kubernetes.io/host-path/") => {
            let touched = |call| Some(why.strip_prefix(call)?.rsplit_once(": ")?.0);
            let (file, directory) = (touched("open "), touched("mkdir "));
            (file.or(directory), file.map(|_| "file").or(directory.map(|_| "directory")))
        }
        None => (None, None),
    };
    let (host_path, wanted) = (host_path.map(path), wanted.map(name));
    Some(Message::MountFailed { pod, volume: name(&volume), why: steady(why), host_path, wanted })
}

/// The wait for a pod's volumes ran out. It is also cancelled when a pod is deleted, which is normal.
pub fn mount_timeout(pod: PodRef, error: &str) -> Option<Message> {
    let volume = after(error, "unmounted volumes=[")?.split([' ', ']']).next()?;
    let timed_out = ["timed out", "timeout expired", "deadline exceeded"];
    (!volume.is_empty() && timed_out.iter().any(|words| error.contains(words))).then(|| {
        let why = "timed out waiting for the volume".to_owned();
        Message::MountFailed { pod, volume: name(volume), why, host_path: None, wanted: None }
    })
}

fn sandbox(line: &LogLine) -> Option<Message> {
    if let Some(rest) = line.message.strip_prefix("CreatePodSandbox for pod ") {
        let why = line.error().or_else(|| after(rest, " failed: "))?;
        return Some(sandbox_failure(PodRef::of(line), why));
    }
    let rest = line.message.strip_prefix("computePodActions got ")?;
    let actions = after(line.field("podActions").unwrap_or(rest), "CreateSandbox:true")?;
    let attempt: u32 = before(after(actions, "Attempt:")?, " ").parse().ok()?;
    let many_times = attempt >= MANY_SANDBOXES;
    (attempt > 0).then(|| Message::SandboxRecreated { pod: PodRef::of(line), many_times })
}

pub fn sandbox_failure(pod: PodRef, why: &str) -> Message {
    const MISMATCHES: [&str; 4] = [
        "expected cgroupsPath to be of format",
        "systemd cgroup manager, but did not receive slice as parent",
        "cgroupfs cgroup manager, but received systemd slice as parent",
        "cgroup-parent for systemd cgroup should be a valid slice",
    ];
    let own_words = before(why, "\"");
    if MISMATCHES.iter().any(|words| own_words.contains(words)) {
        return Message::CgroupDriverMismatch;
    }
    Message::SandboxFailed { pod, why: steady(why) }
}
