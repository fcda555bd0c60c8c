//! Pods that do not get their volumes or their sandbox.

use std::collections::BTreeMap;

use super::pods::{Pod, Pods};
use super::{KUBELET, Log, PASSING, Unsettled};
use crate::formats::messages::Message;
use crate::formats::recorded::Clue;
use crate::model::{Finding, Severity};
use crate::rules::Verdicts;
use crate::rules::node::network_not_ready;
use crate::rules::pods::sandbox_loop::diagnose;
use crate::rules::words::shell_word;

fn note_windows(log: &Log<'_>, finding: &mut Finding) {
    let is_windows = log.facts().any(|(clue, _)| *clue == Clue::Windows);
    let is_linux_path = |clue: &Clue| matches!(clue, Clue::Said(Message::MountFailed { host_path: Some(path), .. }) if path.starts_with("/"));
    let is_wrong_image = |clue: &Clue| matches!(clue, Clue::Said(Message::SandboxFailed { why, .. } | Message::ContainerNotStarted { why, .. }) if why.contains("linux") || why.contains("no matching manifest"));
    if is_windows && log.facts().any(|(clue, _)| is_linux_path(clue) || is_wrong_image(clue)) {
        finding.note("likely", "these are Linux pods on a Windows node");
        finding.fix(
            "keep Linux DaemonSets off the node with the nodeSelector kubernetes.io/os: linux",
        );
    }
}

pub fn volume_mount_failed(log: &Log<'_>, verdicts: &mut Verdicts) {
    /// What every kubelet says for a moment when it starts, or when a pod is deleted.
    const TRANSIENT: [&str; 3] = ["failed to sync ", "not registered", "failed to fetch token"];
    let pods = Pods::of(log);
    let of_pod = |clue: &Clue| {
        if let Clue::Said(Message::MountFailed { pod, volume, .. }) = clue {
            Some(pods.with_part(pod, volume))
        } else {
            None
        }
    };
    for (pod, mut fault) in log.faults(of_pod) {
        let failure = |clue: &'_ Clue| match clue.clone() {
            Clue::Said(Message::MountFailed { volume, why, host_path, wanted, .. }) => {
                Some((volume, why, host_path, wanted))
            }
            _ => None,
        };
        // kubelet's line about a timeout names the volume again, without a cause.
        let is_vague = |why: &str| {
            why.starts_with("timed out") || TRANSIENT.iter().any(|words| why.contains(words))
        };
        fault.facts.sort_by_key(|fact| {
            failure(&fact.clue).map(|(_, why, host_path, _)| (host_path.is_none(), is_vague(&why)))
        });
        let failures: Vec<_> = fault.facts.iter().filter_map(|fact| failure(&fact.clue)).collect();
        let Some((volume, _, host_path, _)) = failures.first() else { continue };
        let is_transient =
            failures.iter().all(|(_, why, ..)| TRANSIENT.iter().any(|words| why.contains(words)));
        let severity = match is_transient
            && fault.lasted() < PASSING
            && fault.seen().count < 10 * failures.len() as u64
        {
            true => Severity::Info,
            // A host path is the node's business, whoever's pod wants it.
            false => pods.severity(
                &pod,
                &fault,
                if host_path.is_some() { Severity::Warning } else { Severity::Info },
            ),
        };
        let fault = pods.until(
            pods.until_running(fault, &pod),
            &pod,
            |clue| matches!(clue, Clue::VolumeMounted { volume: mounted, .. } if mounted == volume),
        );
        let subject = pod.subject();
        let finding = fault.raise(
            verdicts,
            severity,
            &subject,
            format!("volume {volume} of {subject} cannot be set up"),
        );
        for (index, (volume, why, ..)) in failures.iter().enumerate().take(super::MOST_QUOTED * 2) {
            if index == 0 || !is_vague(why) {
                finding.note("cause", format!("{volume}: {why}"));
            }
        }
        let paths: Vec<_> = failures
            .iter()
            .filter_map(|(_, _, path, _)| path.as_ref().map(shell_word))
            .take(super::MOST_QUOTED * 2)
            .collect();
        if paths.is_empty() {
            finding.unsettled("whether what the volume refers to exists now", "nodemend check");
            finding.fix("provide what the volume refers to, or correct the pod");
        } else {
            finding.unsettled("what is at the path now", format!("ls -ld {}", paths.join(" ")));
            finding.fix("put what the volume wants at that path, or correct the volume");
        }
        note_windows(log, finding);
    }
}

pub fn sandbox_loop(log: &Log<'_>, verdicts: &mut Verdicts) {
    /// Once is normal after a reboot.
    const RECREATIONS: u64 = 3;
    let pods = Pods::of(log);
    let of_pod = |clue: &Clue| match clue {
        Clue::Said(Message::SandboxFailed { pod, .. } | Message::SandboxRecreated { pod, .. }) => {
            Some(pods.complete(pod))
        }
        _ => None,
    };
    let mut faults = log.faults(of_pod);
    // Lines that name no pod come with others that do.
    match &mut faults[..] {
        [(Pod { name: None, .. }, unnamed), (_, named)] => named.facts.append(&mut unnamed.facts),
        [(Pod { name: None, .. }, unnamed), _, ..] => unnamed.facts.clear(),
        _ => {}
    }
    faults.retain(|(_, fault)| !fault.facts.is_empty());
    let mut first_with_cause = BTreeMap::new();
    for (pod, fault) in faults {
        let why = fault.facts.iter().rev().find_map(|fact| {
            if let Clue::Said(Message::SandboxFailed { why, .. }) = &fact.clue {
                Some(why)
            } else {
                None
            }
        });
        let many_times = fault.facts.iter().any(|fact| {
            matches!(fact.clue, Clue::Said(Message::SandboxRecreated { many_times: true, .. }))
        });
        if why.is_none()
            && !many_times
            && (fault.seen().count < RECREATIONS || fault.lasted() > PASSING * 2)
        {
            continue;
        }
        let subject = pod.subject();
        // A sandbox is the node's to provide, whoever's pod it is for.
        let severity = if log.is_at_start(&fault) {
            Severity::Info
        } else {
            pods.severity(&pod, &fault, Severity::Warning)
        };
        let finding = if let Some(why) = why {
            let (cause, _, fix) = diagnose(log.snapshot, why);
            let finding = pods.until_running(fault, &pod).raise(
                verdicts,
                severity,
                &subject,
                format!("the sandbox of {subject} cannot be created"),
            );
            finding
                .note("cause", &cause)
                .fix(fix)
                .unsettled("what the runtime's configuration is", "nodemend check, or crictl info");
            if why.contains("network") {
                finding.caused_by(&["network-not-ready"], network_not_ready::SUBJECT);
            }
            finding.caused_by(
                &["sandbox-loop"],
                first_with_cause.entry(cause).or_insert_with(|| subject.clone()),
            )
        } else {
            let finding = pods.until(fault, &pod, |_| false).raise(
                verdicts,
                severity,
                &subject,
                format!("the sandbox of {subject} keeps being recreated"),
            );
            finding.unsettled(
                "what kills the sandbox",
                "nodemend check, or crictl pods and the runtime's log",
            );
            finding
                .fix(crate::rules::pods::sandbox_loop::FIND_THE_KILLER)
                .caused_by(&["cgroup-driver-mismatch"], KUBELET)
        };
        note_windows(log, finding);
    }
}
