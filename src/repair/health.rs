//! Whether a repair has worked: the finding is gone, its subject is healthy, and no pod was lost.

use std::collections::BTreeSet;

use super::{Situation, restart_risks};
use crate::formats::messages::Message;
use crate::model::{File, Finding, PodName, Repair, Severity, Snapshot, Source, Unit};
use crate::rules::pods::crashes::loops;
use crate::rules::pods::is_about;
use crate::rules::static_pods::edits;
use crate::track::probes_of;

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// With what names the present runs. It has to stay the same for the repair to count.
    Well(String),
    NotYet(String),
    /// Not yet, and the unit itself is not up. If that lasts, the repair has done harm.
    Down(String),
    /// kubelet does not replace the old pod. Says why it may not be restarted for that, if so.
    Stuck {
        objection: Option<String>,
    },
    /// Waiting will not help.
    Unwell(String),
    /// Somebody else has taken over.
    Overtaken(String),
}

const UNIT_IS_DOWN: [&str; 3] = ["unit-failing", "kubelet-start-failed", "unit-invalid"];

fn all_findings<'a>(situation: &Situation<'a>) -> impl Iterator<Item = &'a Finding> {
    situation.findings.iter().flat_map(Finding::with_symptoms)
}

fn healthz(snapshot: &Snapshot, unit: &str) -> Option<String> {
    let kubelet = snapshot.kubelet.as_ref().filter(|kubelet| kubelet.subject() == unit)?;
    let value = |flag, key, default: &str| {
        kubelet.setting(flag, key).map_or(default.to_owned(), |setting| setting.value)
    };
    let host = match value("healthz-bind-address", "healthzBindAddress", "127.0.0.1").as_str() {
        "0.0.0.0" | "::" => "127.0.0.1".to_owned(),
        host if host.contains(':') => format!("[{host}]"),
        host => host.to_owned(),
    };
    Some(value("healthz-port", "healthzPort", "10248"))
        .filter(|port| port != "0")
        .map(|port| format!("http://{host}:{port}/healthz"))
}

/// The URLs that `snapshot.probes` has to have answers for.
pub fn probes(snapshot: &Snapshot, repair: &Repair) -> BTreeSet<String> {
    let of_pod = repair.pod.as_ref().and_then(|name| {
        let (_, pod) =
            snapshot.static_pods.in_effect().find(|(_, pod)| PodName::of(pod) == *name)?;
        Some(probes_of(pod, snapshot.running_static_pod(name)?))
    });
    of_pod
        .into_iter()
        .flatten()
        .chain(repair.unit.as_ref().and_then(|unit| healthz(snapshot, unit)))
        .collect()
}

/// Whether a file that the repair takes on has been edited since it was planned.
pub fn newer_edit(snapshot: &Snapshot, repair: &Repair) -> Option<String> {
    let unit = snapshot.unit(&repair.subject).filter(|_| !repair.relies_on.is_empty())?;
    let started = unit.details().and_then(|details| details.started_at);
    let is_edited = |file: &&File| {
        let planned = repair
            .relies_on
            .iter()
            .find(|(path, _)| *path == file.path)
            .map(|(_, digest)| digest.clone());
        let is_newly_named =
            planned.is_none() && file.changed_at < started && !unit.files.contains(file);
        planned != file.content.as_ref().map(|content| content.digest()) && !is_newly_named
    };
    unit.all_files()
        .find(is_edited)
        .map(|file| format!("{} was edited in the meantime", file.path.display()))
}

pub fn after_repair(situation: &Situation<'_>, repair: &Repair) -> Health {
    judge(situation, repair).map_or_else(|health| health, Health::Well)
}

/// After an undo the finding may be back. All that counts is that the unit runs.
pub fn after_undo(situation: &Situation<'_>, repair: &Repair) -> Health {
    let unit = repair.unit.as_ref().map(|unit| of_unit(situation, unit));
    unit.unwrap_or(Ok(String::new())).map_or_else(|health| health, Health::Well)
}

fn judge(situation: &Situation<'_>, repair: &Repair) -> Result<String, Health> {
    let snapshot = situation.snapshot;
    if let Some(why) = newer_edit(snapshot, repair) {
        return Err(Health::Overtaken(why));
    }
    let mut runs = String::new();
    if let Some(unit) = &repair.unit {
        runs += &of_unit(situation, unit)?;
    }
    if let Some(pod) = &repair.pod {
        runs += &of_pod(situation, pod)?;
    }
    let is_about_subject = |finding: &&Finding| {
        finding.id() == repair.finding
            || (Some(&*finding.subject) == repair.unit.as_deref()
                && matches!(finding.rule.as_str(), "unit-needs-reload" | "unit-needs-restart"))
    };
    if let Some(finding) = all_findings(situation)
        .filter(|finding| finding.severity > Severity::Info)
        .find(is_about_subject)
    {
        return Err(Health::NotYet(finding.summary.to_string()));
    }
    lost_pod(situation, repair).map_or(Ok(runs), Err)
}

fn passes(snapshot: &Snapshot, urls: impl IntoIterator<Item = String>) -> Result<(), String> {
    let failing =
        urls.into_iter().find(|url| !snapshot.probes.get(url).is_some_and(|probe| probe.passed));
    failing.map_or(Ok(()), |url| Err(format!("{url} does not answer as healthy")))
}

fn of_unit(situation: &Situation<'_>, name: &str) -> Result<String, Health> {
    let snapshot = situation.snapshot;
    if snapshot.is_blind(Source::Systemd) {
        return Err(Health::NotYet("systemd cannot be asked".to_owned()));
    }
    let waiting = || Health::Down(format!("{name} is not running"));
    let details = snapshot.unit(name).and_then(Unit::details).ok_or_else(waiting)?;
    let is_down = |finding: &&Finding| {
        *finding.subject == *name && UNIT_IS_DOWN.contains(&finding.rule.as_str())
    };
    if let Some(finding) =
        all_findings(situation).find(is_down).filter(|_| !details.has_job || details.restarts > 0)
    {
        return Err(Health::Unwell(finding.summary.to_string()));
    }
    let is_booting = snapshot.manager.as_ref().is_some_and(|manager| manager.state == "starting");
    if details.is_stopped() && !is_booting {
        return Err(Health::Overtaken(format!("someone stopped {name}")));
    }
    if details.active_state != "active" || details.has_job {
        return Err(waiting());
    }
    passes(snapshot, healthz(snapshot, name)).map_err(Health::Down)?;
    Ok(details.invocation.clone())
}

fn of_pod(situation: &Situation<'_>, name: &PodName) -> Result<String, Health> {
    let snapshot = situation.snapshot;
    let waiting = |state: &str| Health::NotYet(format!("{name} {state}"));
    let (_, pod) = snapshot
        .static_pods
        .in_effect()
        .find(|(_, pod)| PodName::of(pod) == *name)
        .ok_or_else(|| waiting("has no manifest"))?;
    let running = snapshot
        .running_static_pod(name)
        .filter(|running| edits::is_current(snapshot, pod, running) != Some(false));
    let Some(running) = running.filter(|running| running.sandbox.ready) else {
        let subject = snapshot.running_name(name).to_string();
        let is_ignored = |finding: &Finding| {
            finding.rule == "manifest-not-applied" && *finding.subject == subject
        };
        return Err(match situation.findings.iter().any(is_ignored) {
            true => Health::Stuck { objection: restart_risks(situation) },
            false => waiting("has not been started"),
        });
    };
    // A pod that has lost a peer may yet find it, as when the API server is still coming up.
    if let Some(crash) = loops(snapshot).iter().find(|crash| {
        crash.pod.uid == running.uid && crash.peer().is_none() && crash.recovers_at.is_none()
    }) {
        return Err(Health::Unwell(format!("{name} keeps exiting all the same: {}", crash.why())));
    }
    let containers = pod.containers.iter().filter(|container| !container.init);
    let runs = containers.map(|container| {
        running
            .container(&container.name)
            .map(|container| &container.latest)
            .filter(|run| run.is_running)
    });
    let runs: Option<String> = runs.map(|run| run.map(|run| run.id.as_str())).collect();
    let runs = runs.ok_or_else(|| waiting("is not running"))?;
    passes(snapshot, probes_of(pod, running)).map_err(Health::NotYet)?;
    Ok(runs)
}

/// Workloads come and go by themselves, so one counts as lost only if kubelet has turned it away.
fn lost_pod(situation: &Situation<'_>, repair: &Repair) -> Option<Health> {
    let snapshot = situation.snapshot;
    let own = repair.pod.as_ref().map(|pod| snapshot.running_name(pod));
    if snapshot.runtime.is_none() {
        return (!repair.running_pods.is_empty())
            .then(|| Health::NotYet("the container runtime does not answer".to_owned()));
    }
    let moves_path = repair
        .changes
        .iter()
        .any(|change| matches!(&*change.key, "staticPodPath" | "--pod-manifest-path"));
    if let Some(finding) = situation
        .findings
        .iter()
        .find(|finding| moves_path && finding.rule == "static-pod-path-missing")
    {
        return Some(Health::Unwell(finding.summary.to_string()));
    }
    let mut waiting = None;
    for name in repair.running_pods.iter().filter(|name| Some(*name) != own.as_ref()) {
        let refusal = snapshot.running_kubelet_said().find_map(|(message, _)| match message {
            Message::PodNotAdmitted { pod, why } if is_about(pod, name) => Some(why),
            _ => None,
        });
        if let Some(why) = refusal.filter(|_| repair.unit.is_some()) {
            return Some(Health::Unwell(format!("kubelet no longer admits {name}: {why}")));
        }
        if snapshot.manifest_of(name).is_some()
            && !snapshot.running_pod(name).is_some_and(|pod| pod.runs_something())
        {
            waiting = Some(Health::NotYet(format!("{name} ran before and does not now")));
        }
    }
    waiting
}
