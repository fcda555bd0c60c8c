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

/// Why a repair, or its next step, should not happen now.
pub struct Objection {
    pub why: String,
    /// It is of a kind that goes by itself, such as a package manager at work.
    pub may_pass: bool,
}

/// The node, as the executor needs it. Tests give it a simulated one.
#[expect(async_fn_in_trait, reason = "its futures never leave the executor's thread")]
pub trait Machine {
    fn now(&self) -> Timestamp;
    /// Lets a little time pass, and says how much has since the machine was made.
    async fn wait(&mut self) -> Duration;
    fn record(&mut self, entry: &Entry) -> anyhow::Result<()>;
    /// Looks again, before the repair as a whole or before one step.
    async fn objection(&mut self, entry: &Entry, step: Option<&Step>) -> Option<Objection>;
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
    let (mut has_acted, is_resumed) = (entry.acted, entry.acted);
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
            Next::End(outcome, detail) => {
                // After a crash, the first step may have been taken without a trace.
                entry.acted &=
                    is_resumed || (phase, outcome) != (Phase::Acting(0), Outcome::Abandoned);
                entry.end(outcome, detail, machine.now());
            }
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
        Phase::Intent => machine
            .objection(entry, None)
            .await
            .map_or(Next::Phase(Phase::Acting(0)), |objection| abandon(objection.why)),
        Phase::Acting(index) => {
            let Some(step) = repair.steps.get(index) else { return Next::Phase(Phase::Verifying) };
            if let Some(why) = lasting_objection(machine, entry, step, settings).await {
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
                Health::Down(why) => {
                    give_up(entry, repair, format!("after {}, {why}", settings.verify_within), true)
                }
                // Nothing shows that the repair is to blame, and going back would bring the fault back.
                Health::NotYet(why) => {
                    Next::End(Outcome::Failed, format!("after {}, {why}", settings.verify_within))
                }
            }
        }
        Phase::Unsticking => {
            if let Some(why) =
                lasting_objection(machine, entry, &Step::Restart { unit: String::new() }, settings)
                    .await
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
            let performed = match lasting_objection(machine, entry, step, settings).await {
                Some(why) => Ok(Performed::Overtaken(why)),
                None => take_step(machine, entry, step).await,
            };
            let why = match performed {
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
            Health::NotYet(why)
            | Health::Down(why)
            | Health::Unwell(why)
            | Health::Overtaken(why) => {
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

/// Half a repair is worth waiting for, so what may pass is given time to.
async fn lasting_objection(
    machine: &mut impl Machine,
    entry: &Entry,
    step: &Step,
    settings: &Remediation,
) -> Option<String> {
    let mut began = None;
    loop {
        let objection = machine.objection(entry, Some(step)).await?;
        let now = machine.wait().await;
        if !objection.may_pass
            || now - *began.get_or_insert(now) > settings.verify_within.unsigned()
        {
            return Some(objection.why);
        }
    }
}

/// Whatever a step replaces is first kept and recorded, unless the repair itself had put it there.
async fn take_step(
    machine: &mut impl Machine,
    entry: &mut Entry,
    step: &Step,
) -> anyhow::Result<Performed> {
    let Step::Replace { path, old, new } = step else { return machine.perform(step).await };
    let digest = |content: Option<&Content>| content.map(Content::digest);
    let replaced_by = digest(new.as_ref().map(|new| &new.content));
    let earlier = entry.kept.iter().position(|kept| kept.original == *path);
    let is_undoing_own =
        earlier.is_some_and(|index| entry.kept[index].replaced_by == digest(old.as_ref()));
    if let Some(old) = old.as_ref().filter(|_| earlier.is_none()) {
        let kept = machine.keep(entry.id, path, old)?;
        entry.kept.push(Kept { path: kept, original: path.clone(), replaced_by });
        if let Err(error) = machine.record(entry) {
            log::error!("repair {} goes on without its record: {error:#}", entry.id);
        }
    }
    let performed = machine.perform(step).await;
    // Nothing is set aside if the original is back in its place, or never left it.
    if matches!(performed, Ok(Performed::Done)) == is_undoing_own {
        entry.kept.retain(|kept| kept.original != *path);
    }
    performed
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
                    let why = "it does not stay up".to_owned();
                    return if repair.unit.is_some() {
                        Health::Down(why)
                    } else {
                        Health::NotYet(why)
                    };
                }
            }
            _ => {
                (well, entry.healthy_at) = (None, None);
                // Just after kubelet's restart, the old pod is still there.
                let may_pass = matches!(health, Health::NotYet(_) | Health::Down(_))
                    || (matches!(health, Health::Stuck { .. }) && !may_unstick);
                if !may_pass || is_late {
                    return health;
                }
            }
        }
        now = machine.wait().await;
    }
}
