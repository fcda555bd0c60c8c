//! The real node, as the executor sees it, and the ways in which a repair comes to be carried out.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};
use zbus::OwnedObjectPath;

use super::monitor::{Memory, Monitor};
use crate::config::{Config, RemediationMode};
use crate::model::{Content, Entry, Hold, Ledger, Outcome, Phase, Reason, Repair, Source, Step};
use crate::observe::probes;
use crate::observe::systemd::Bus;
use crate::repair::execute::{self, Machine, Objection, Performed};
use crate::repair::health::{self, Health};
use crate::repair::{Situation, files, guards, is_stopped, plan};
use crate::state::ledger::LedgerFile;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const RELOAD_DEADLINE: Duration = Duration::from_secs(120);
const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// An interrupted repair that is older than this is no longer what anyone expects.
const TOO_OLD: SignedDuration = SignedDuration::from_hours(1);

pub enum Job {
    Automatic(Box<Repair>),
    /// The repair with this identity, which a person has seen and agreed to.
    Manual(String),
    /// The unfinished entry in the ledger.
    Interrupted,
}

pub struct Live {
    config: Arc<Config>,
    ledger: Arc<LedgerFile>,
    /// Carried from look to look, because kubelet forgets crashes faster than a repair is verified.
    memory: Memory,
    /// As of the last look. A reload that is replayed after a crash would be one without cause.
    needs_reload: bool,
    began: Instant,
}

impl Live {
    pub fn new(config: Arc<Config>, ledger: Arc<LedgerFile>, memory: Memory) -> Self {
        Self { config, ledger, memory, needs_reload: true, began: Instant::now() }
    }

    pub async fn run(&mut self, job: Job) -> anyhow::Result<Entry> {
        let ledger = self.ledger.get();
        let entry = match job {
            Job::Automatic(repair) => Entry::new(ledger.next_id(), &repair, true, self.now()),
            Job::Manual(identity) => {
                let proposals = self.look().await.proposals();
                let found =
                    proposals.into_iter().find(|proposal| proposal.repair.identity() == identity);
                let proposal = found.context(
                    "the node has changed since the plan was made; run `nodemend repair` again",
                )?;
                if let Some(obstacle) = proposal.obstacle() {
                    bail!("{}", obstacle.text);
                }
                Entry::new(ledger.next_id(), &proposal.repair, false, self.now())
            }
            Job::Interrupted => {
                self.resumed(ledger.unfinished().context("no repair is unfinished")?.clone())
            }
        };
        log::info!(event = "repairing", action:% = entry.action, subject = &*entry.subject, repair = entry.id; "repair {}: {}", entry.id, entry.summary);
        let config = Arc::clone(&self.config);
        execute::carry_out(self, entry, &config.remediation).await.map(|entry| entry.public())
    }

    /// Half an undo is always finished. Its steps compare first, however much time has passed.
    fn resumed(&self, mut entry: Entry) -> Entry {
        if is_undoing(&entry) {
            return entry;
        }
        if self.now().duration_since(entry.started_at) > TOO_OLD {
            entry.end(Outcome::Abandoned, "it was interrupted, more than an hour ago", self.now());
        } else if entry.automatic && self.config.remediation.mode != RemediationMode::Auto {
            entry.end(
                Outcome::Abandoned,
                "it was interrupted, and remediation.mode is no longer \"auto\"",
                self.now(),
            );
        } else if let Some(work) = entry
            .work
            .as_mut()
            .filter(|work| work.phase == Phase::Intent && work.repair.unit.is_some())
        {
            // A reboot may have taken the edit on, and then that still has to be verified.
            (work.phase, entry.acted) = (Phase::Acting(0), true);
        }
        entry
    }

    async fn look(&mut self) -> Monitor {
        let memory = Memory {
            ledger: self.ledger.get(),
            open: Vec::new(),
            ..std::mem::take(&mut self.memory)
        };
        let monitor = Monitor::look_once(Arc::clone(&self.config), Ok(memory)).await;
        self.memory = monitor.memory();
        monitor
    }
}

fn is_undoing(entry: &Entry) -> bool {
    entry
        .work
        .as_ref()
        .is_some_and(|work| matches!(work.phase, Phase::Undoing(_) | Phase::VerifyingUndo))
}

async fn restart(unit: &str) -> anyhow::Result<()> {
    let bus = Bus::connect().await?;
    // A unit that has hit its start limit would refuse. One that is not loaded has hit none.
    let _ = bus.manage::<()>("ResetFailedUnit", &unit, CALL_DEADLINE).await;
    bus.manage::<OwnedObjectPath>("RestartUnit", &(unit, "replace"), CALL_DEADLINE).await.map(drop)
}

impl Machine for Live {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn wait(&mut self) -> Duration {
        tokio::time::sleep(BETWEEN_LOOKS).await;
        self.began.elapsed()
    }

    fn record(&mut self, entry: &Entry) -> anyhow::Result<()> {
        let is_known =
            self.ledger.get().entries.iter().any(|known| known.id == entry.id && known.acted);
        self.ledger.change(is_known, |ledger| {
            ledger.record(entry);
            Ok(())
        })
    }

    async fn objection(&mut self, entry: &Entry, step: Option<&Step>) -> Option<Objection> {
        let (monitor, repair) = (self.look().await, &entry.work.as_ref()?.repair);
        let (snapshot, mut ledger) = (monitor.snapshot(), Ledger::clone(&monitor.ledger));
        ledger.entries.retain(|known| known.id != entry.id);
        let situation = Situation { ledger: &ledger, ..monitor.situation() };
        let for_good = |why: String| Some(Objection { why, may_pass: false });
        // Rules ask for the pending edits exactly when a watched unit needs a reload.
        self.needs_reload = snapshot.pending_edits.is_some() || snapshot.is_blind(Source::Systemd);
        let mut holds = guards::on_the_node(&situation);
        let takes_turns = entry.automatic && self.config.coordination.kubeconfig.get().is_some();
        let needs_turn = |repair: &Repair| takes_turns && !repair.is_urgent;
        match step {
            None => match plan(&situation)
                .into_iter()
                .find(|proposal| proposal.repair.identity() == repair.identity())
            {
                Some(proposal) if needs_turn(&proposal.repair) && !needs_turn(repair) => {
                    return for_good(
                        "a second look found that it works, so it waits its turn".to_owned(),
                    );
                }
                // A single look has no memory of when a removal began, and the daemon has waited for it.
                Some(proposal) => {
                    holds.extend(proposal.holds.into_iter().filter(|hold| hold.until.is_none()))
                }
                None => {
                    return for_good("a second look found the fault gone, or changed".to_owned());
                }
            },
            Some(Step::Reload) if self.needs_reload => {
                holds.extend(guards::on_reloading(&situation))
            }
            Some(Step::Restart { unit }) if entry.automatic => {
                let unit = snapshot.unit(unit).or(snapshot.kubelet_unit());
                if let Some(unit) = unit.filter(|unit| is_stopped(unit) && !is_undoing(entry)) {
                    return for_good(format!("someone stopped {}", unit.name));
                }
                holds.extend(guards::on_restarting_kubelet(snapshot));
            }
            Some(_) => {}
        }
        if is_undoing(entry) {
            // kubelet is down, so only what would do further harm counts.
            holds.retain(|hold| {
                hold.binds_people || matches!(hold.reason, Reason::Writer | Reason::Upgrade)
            });
        } else if let Some(why) = health::newer_edit(snapshot, repair) {
            return for_good(why);
        }
        let passes = |hold: &Hold| {
            matches!(
                hold.reason,
                Reason::Writer | Reason::Blind | Reason::Settling | Reason::InvalidEdit
            )
        };
        let hold = holds
            .into_iter()
            .filter(|hold| entry.automatic || hold.binds_people)
            .min_by_key(passes)?;
        Some(Objection {
            may_pass: passes(&hold) && (entry.automatic || is_undoing(entry)),
            why: hold.text.to_string(),
        })
    }

    fn keep(&mut self, entry: u64, original: &Path, content: &Content) -> anyhow::Result<PathBuf> {
        files::keep(self.ledger.directory(), entry, original, content).context("keeping a copy")
    }

    async fn perform(&mut self, step: &Step) -> anyhow::Result<Performed> {
        match step {
            Step::Reload if !self.needs_reload => {}
            Step::Reload => Bus::connect().await?.manage("Reload", &(), RELOAD_DEADLINE).await?,
            Step::Restart { unit } => restart(unit).await?,
            Step::Replace { path, old, new } => {
                return Ok(files::replace(path, old.as_ref(), new.as_ref())?);
            }
        }
        Ok(Performed::Done)
    }

    async fn restart_kubelet(&mut self) -> anyhow::Result<()> {
        let monitor = self.look().await;
        restart(&monitor.snapshot().kubelet_unit().context("kubelet has no unit")?.name).await
    }

    async fn health(&mut self, repair: &Repair, is_undone: bool) -> Health {
        let mut monitor = self.look().await;
        monitor.observer.snapshot.probes =
            probes::run(health::probes(monitor.snapshot(), repair)).await;
        if is_undone {
            return health::after_undo(&monitor.situation(), repair);
        }
        match repair
            .written()
            .find(|(path, content)| files::read(path).is_ok_and(|now| now.as_ref() != *content))
        {
            Some((path, _)) => Health::Overtaken(format!("{} was edited again", path.display())),
            None => health::after_repair(&monitor.situation(), repair),
        }
    }
}
