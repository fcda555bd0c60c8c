//! Turns findings into proposed repairs, each with whatever holds it back.

mod manifests;
mod static_pod_path;
mod units;

use jiff::tz::TimeZone;

pub use units::{is_stopped, restart_risks};

use super::{budget, guards};
use crate::config::Config;
use crate::model::{
    Access, Action, Content, File, FileCopy, Finding, Hold, Ledger, Proposal, Reason, Repair,
    Severity, Snapshot, Source, Step,
};

pub struct Situation<'a> {
    pub snapshot: &'a Snapshot,
    /// Nested. Only causes are repaired, never their symptoms.
    pub findings: &'a [Finding],
    pub config: &'a Config,
    pub ledger: &'a Ledger,
    /// The node's own, for the time windows.
    pub zone: TimeZone,
}

/// What is broken comes first.
pub fn plan(situation: &Situation<'_>) -> Vec<Proposal> {
    let findings = situation
        .findings
        .iter()
        .filter(|finding| finding.severity > Severity::Info || finding.links.excused);
    let mut proposals: Vec<_> =
        findings.filter_map(|finding| propose(situation, finding)).collect();
    let (snapshot, settings) = (situation.snapshot, &situation.config.remediation);
    for Proposal { repair, holds, .. } in &mut proposals {
        if repair.steps.contains(&Step::Reload) {
            holds.extend(guards::on_reloading(situation));
        }
        holds.splice(0..0, guards::on_the_node(situation));
        holds.extend(guards::of_policy(situation, repair));
        holds.extend(budget::holds(repair, situation.ledger, settings, snapshot.now));
        if snapshot.is_blind(Source::State) {
            holds.push(
                Hold::new(
                    Reason::Ledger,
                    "the state directory cannot be used, so a repair could not be recorded",
                )
                .for_everyone(),
            );
        }
        holds.sort_by_key(|hold| {
            (
                hold.reason != Reason::Paused,
                hold.reason != Reason::Fought,
                !hold.binds_people,
                matches!(hold.reason, Reason::Settling | Reason::Cooldown | Reason::Window),
            )
        });
    }
    proposals.sort_by_key(|proposal| !proposal.repair.is_urgent);
    proposals
}

fn propose(situation: &Situation<'_>, finding: &Finding) -> Option<Proposal> {
    match finding.rule.as_str() {
        "unit-needs-reload" | "unit-needs-restart" => units::refresh(situation, finding),
        "unit-invalid" => units::refresh(
            situation,
            finding.symptoms.iter().find(|symptom| symptom.rule.starts_with("unit-needs"))?,
        ),
        "static-pod-path-missing" => static_pod_path::correct(situation, finding),
        "manifest-missing" => manifests::restore(situation, finding),
        "manifest-duplicate" => manifests::move_duplicates(situation, finding),
        "manifest-not-applied" => manifests::unstick(situation, finding)
            .or_else(|| manifests::roll_back(situation, finding)),
        "manifest-invalid" | "pod-crash-loop" | "pod-file-missing" | "volume-mount-failed" => {
            manifests::roll_back(situation, finding)
        }
        _ => None,
    }
}

/// A proposal with no steps yet. `fault` is anything that tells this fault from others of the subject.
fn draft(
    situation: &Situation<'_>,
    finding: &Finding,
    action: Action,
    subject: &str,
    summary: String,
    fault: &impl serde::Serialize,
) -> Proposal {
    let running = situation
        .snapshot
        .runtime
        .iter()
        .flat_map(|runtime| &runtime.pods)
        .filter(|pod| pod.runs_something());
    let repair = Repair {
        action,
        subject: subject.into(),
        summary: summary.into(),
        finding: finding.id(),
        fingerprint: Content::new(
            serde_json::to_vec(&(action, subject, fault)).unwrap_or_default(),
        )
        .digest(),
        is_urgent: finding.severity == Severity::Critical,
        changes: Vec::new(),
        steps: Vec::new(),
        undo: Vec::new(),
        unit: None,
        pod: None,
        relies_on: Vec::new(),
        running_pods: running.map(|pod| pod.name.clone()).collect(),
    };
    Proposal { repair, holds: Vec::new(), cautions: Vec::new(), since: finding.since }
}

/// Puts `content` in the place of `file`, with its owner and label and no more than either's mode.
fn overwrite(file: &File, content: &Content, mode: u32) -> Step {
    let access = Access { mode: file.access.mode & mode, ..file.access.clone() };
    let new = FileCopy { path: file.path.clone(), content: content.clone(), access };
    Step::Replace { path: file.path.clone(), old: file.content.clone(), new: Some(new) }
}

/// The step that takes `step` back.
fn reverse(step: &Step, original: &File) -> Step {
    match step {
        Step::Replace { path, new, .. } => Step::Replace {
            path: path.clone(),
            old: new.as_ref().map(|new| new.content.clone()),
            new: original.copy(),
        },
        other => other.clone(),
    }
}

/// What has to be true of a file before it is written.
fn on_writing(situation: &Situation<'_>, file: &File) -> Vec<Hold> {
    let path = file.path.display().to_string();
    let mut holds = Vec::from_iter(guards::settling(situation, &path, file.changed_at, true));
    if file.being_written {
        holds.push(
            Hold::new(Reason::Settling, format!("{path} is still being written")).for_everyone(),
        );
    }
    if let Some(target) = &file.link_target {
        let text = format!(
            "{path} is a symlink, and nodemend never writes through one; change {} yourself",
            target.display()
        );
        holds.push(Hold::new(Reason::Symlink, text).for_everyone());
    }
    holds
}
