//! Carries a repair out. Each phase is recorded before it begins, so that whoever finds an
//! unfinished entry in the ledger can go on from there.

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

use super::health::Health;
use crate::config::Remediation;
use crate::model::{Content, Entry, Kept, Outcome, Phase, Repair, Step, Work};

pub enum Performed {
    Done,
    /// The node is not as the step expects, for this reason. Nothing was changed.
    Overtaken(String),
}

/// The node, as the executor needs it. Tests give it a simulated one.
#[expect(async_fn_in_trait, reason = "its futures never leave the executor's thread")]
pub trait Machine {
    fn now(&self) -> Timestamp;
    /// Lets a little time pass, and says how much has since the machine was made.
    async fn wait(&mut self) -> Duration;
    fn record(&mut self, entry: &Entry) -> anyhow::Result<()>;
    /// Looks again. Why the repair, or its next step, should no longer happen.
    async fn objection(&mut self, entry: &Entry, step: Option<&Step>) -> Option<String>;
    /// Saves what `original` holds, under a name that is the same each time.
    fn keep(&mut self, entry: u64, original: &Path, content: &Content) -> anyhow::Result<PathBuf>;
    async fn perform(&mut self, step: &Step) -> anyhow::Result<Performed>;
    async fn restart_kubelet(&mut self) -> anyhow::Result<()>;
    async fn health(&mut self, repair: &Repair, is_undone: bool) -> Health;
}

enum Next {
    Phase(Phase),
    End(Outcome, String),
}

/// Takes a new or an interrupted entry to its end. An error means that nothing was changed.
pub async fn carry_out(
    machine: &mut impl Machine,
    mut entry: Entry,
    settings: &Remediation,
) -> anyhow::Result<Entry> {
    let mut has_acted = entry.acted;
    loop {
        // Once the node has been touched, seeing the repair through matters more than its record.
        match machine.record(&entry) {
            Err(error) if !has_acted => {
                return Err(error.context("the ledger cannot be written, so nothing is repaired"));
            }
            Err(error) => log::error!("repair {} goes on without its record: {error:#}", entry.id),
            Ok(()) => has_acted = entry.acted,
        }
        let Some(Work { repair, phase }) = entry.work.clone() else { return Ok(entry) };
        match advance(machine, &mut entry, &repair, phase, settings).await {
            Next::Phase(phase) => (entry.acted, entry.work) = (true, Some(Work { repair, phase })),
            Next::End(outcome, detail) => entry.end(outcome, detail, machine.now()),
        }
    }
}

async fn advance(
    machine: &mut impl Machine,
    entry: &mut Entry,
    repair: &Repair,
    phase: Phase,
    settings: &Remediation,
) -> Next {
    let abandon = |why| Next::End(Outcome::Abandoned, why);
    match phase {
        Phase::Intent => {
            machine.objection(entry, None).await.map_or(Next::Phase(Phase::Acting(0)), abandon)
        }
        Phase::Acting(index) => {
            let Some(step) = repair.steps.get(index) else { return Next::Phase(Phase::Verifying) };
            if let Some(why) = machine.objection(entry, Some(step)).await {
                return abandon(why);
            }
            match take_step(machine, entry, step).await {
                Ok(Performed::Done) => Next::Phase(Phase::Acting(index + 1)),
                Ok(Performed::Overtaken(why)) => abandon(why),
                Err(error) => {
                    let has_written = index > 0 && repair.written().next().is_some();
                    give_up(entry, repair, format!("could not {step}: {error:#}"), has_written)
                }
            }
        }
        Phase::Verifying | Phase::VerifyingUnstuck => {
            let may_unstick = phase == Phase::Verifying
                && !repair.steps.iter().any(|step| matches!(step, Step::Restart { .. }));
            match verify(machine, entry, repair, settings, false, may_unstick).await {
                Health::Well(_) => {
                    Next::End(Outcome::Succeeded, format!("healthy for {}", settings.stable_for))
                }
                Health::Overtaken(why) => abandon(why),
                Health::Stuck { objection: None } if may_unstick => Next::Phase(Phase::Unsticking),
                Health::Stuck { objection } => {
                    let why = objection
                        .map_or(String::new(), |why| format!(", and was not restarted: {why}"));
                    Next::End(Outcome::Failed, format!("kubelet does not apply the manifest{why}"))
                }
                Health::Unwell(why) => give_up(entry, repair, why, true),
                // A pod that is slow to come back is better off with the good manifest than the bad.
                Health::NotYet(why) => give_up(
                    entry,
                    repair,
                    format!("after {}, {why}", settings.verify_within),
                    repair.unit.is_some(),
                ),
            }
        }
        Phase::Unsticking => {
            if let Some(why) =
                machine.objection(entry, Some(&Step::Restart { unit: String::new() })).await
            {
                return abandon(why);
            }
            entry.steps.push("restart kubelet, which did not replace the old pod".into());
            match machine.restart_kubelet().await {
                Ok(()) => Next::Phase(Phase::VerifyingUnstuck),
                Err(error) => {
                    Next::End(Outcome::Failed, format!("could not restart kubelet: {error:#}"))
                }
            }
        }
        Phase::Undoing(index) => {
            let Some(step) = repair.undo.get(index) else {
                return Next::Phase(Phase::VerifyingUndo);
            };
            let why = match take_step(machine, entry, step).await {
                Ok(Performed::Done) => {
                    entry.steps.push(format!("undo: {step}").into());
                    return Next::Phase(Phase::Undoing(index + 1));
                }
                Ok(Performed::Overtaken(why)) => why,
                Err(error) => format!("{error:#}"),
            };
            Next::End(
                Outcome::Failed,
                format!("{}; the undo stopped at \"{step}\": {why}", entry.detail),
            )
        }
        Phase::VerifyingUndo => match verify(machine, entry, repair, settings, true, false).await {
            Health::Well(_) => Next::End(Outcome::Undone, entry.detail.to_string()),
            Health::NotYet(why) | Health::Unwell(why) | Health::Overtaken(why) => {
                Next::End(Outcome::Failed, format!("{}; and after the undo, {why}", entry.detail))
            }
            Health::Stuck { .. } => Next::End(Outcome::Failed, entry.detail.to_string()),
        },
    }
}

fn give_up(entry: &mut Entry, repair: &Repair, why: String, should_undo: bool) -> Next {
    if !should_undo || repair.undo.is_empty() {
        return Next::End(Outcome::Failed, why);
    }
    entry.detail = why.into();
    Next::Phase(Phase::Undoing(0))
}

/// Whatever a step replaces is kept first, unless it is what the repair itself had put there.
async fn take_step(
    machine: &mut impl Machine,
    entry: &mut Entry,
    step: &Step,
) -> anyhow::Result<Performed> {
    let Step::Replace { path, old, new } = step else { return machine.perform(step).await };
    let is_own = entry.kept.iter().any(|kept| kept.original == *path);
    let kept = old
        .as_ref()
        .filter(|_| !is_own)
        .map(|old| machine.keep(entry.id, path, old))
        .transpose()?;
    let performed = machine.perform(step).await?;
    if matches!(performed, Performed::Done) {
        let replaced_by = new.as_ref().map(|new| new.content.digest());
        entry.kept.retain(|kept| kept.original != *path);
        entry.kept.extend(kept.map(|kept| Kept {
            path: kept,
            original: path.clone(),
            replaced_by,
        }));
    }
    Ok(performed)
}

/// Waits until the subject has been well for `stable_for`, or until it is clear that it will not be.
async fn verify(
    machine: &mut impl Machine,
    entry: &mut Entry,
    repair: &Repair,
    settings: &Remediation,
    is_undone: bool,
    may_unstick: bool,
) -> Health {
    let began = machine.wait().await;
    let (mut now, mut well) = (began, None);
    loop {
        let health = machine.health(repair, is_undone).await;
        let is_late = now - began > settings.verify_within.unsigned();
        match &health {
            Health::Well(runs) => {
                well.take_if(|(known, _)| known != runs);
                if well.is_none() {
                    entry.healthy_at = Some(machine.now());
                }
                let (_, since) = *well.get_or_insert((runs.clone(), now));
                if now - since >= settings.stable_for.unsigned() {
                    return health;
                }
                if is_late && since == now {
                    entry.healthy_at = None;
                    return Health::NotYet("it does not stay up".to_owned());
                }
            }
            _ => {
                (well, entry.healthy_at) = (None, None);
                // Just after kubelet's restart, the old pod is still there.
                let may_pass = matches!(health, Health::NotYet(_))
                    || (matches!(health, Health::Stuck { .. }) && !may_unstick);
                if !may_pass || is_late {
                    return health;
                }
            }
        }
        now = machine.wait().await;
    }
}
