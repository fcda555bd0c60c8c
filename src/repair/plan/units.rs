//! Reloading systemd, and restarting a unit that is stale.

use super::{Situation, draft, overwrite};
use crate::config::RestartStale;
use crate::formats::kubelet_flags::Flags;
use crate::formats::unit::loaded::{self, Property};
use crate::model::{
    Action, File, Finding, Hold, Proposal, Reason, Snapshot, Standing, Step, Unit, UnitVersion,
};
use crate::repair::classify::is_safe_for_kubelet;
use crate::repair::guards;
use crate::rules::node::ip_invalid::{absent_addresses, malformation};
use crate::rules::units::config_drift::{self, config_baseline, values_on_disk};
use crate::rules::units::invalid::obstacles;
use crate::rules::units::load_drift::{changes_process, pending_reload};
use crate::rules::units::run_drift::{
    between, disk_spawn, launch_of, loaded_spawn, pending_restart,
};
use crate::rules::units::{Area, Difference};
use crate::rules::words::listed;

pub fn refresh(situation: &Situation<'_>, finding: &Finding) -> Option<Proposal> {
    let snapshot = situation.snapshot;
    let unit = snapshot
        .unit(&finding.subject)
        .filter(|unit| unit.watched && unit.has_fragment && !unit.masked)?;
    let details = unit.details()?;
    let unloaded = pending_reload(snapshot, unit);
    let differences = all_differences(snapshot, unit, &unloaded);
    let restarts = !differences.is_empty()
        || details.is_broken()
        || finding.rule == "unit-needs-restart"
        || details.load_state != "loaded";
    let (action, summary) = match (restarts, unloaded.is_empty()) {
        (false, _) => (Action::ReloadSystemd, format!("reload systemd for {}", unit.name)),
        (true, false) => (Action::RestartUnit, format!("reload systemd and restart {}", unit.name)),
        (true, true) => (Action::RestartUnit, format!("restart {}", unit.name)),
    };
    let shown = if restarts && !differences.is_empty() { &differences } else { &unloaded };
    let fault: Vec<_> = shown.iter().map(|difference| (&difference.key, &difference.new)).collect();
    let mut proposal = draft(situation, finding, action, &unit.name, summary, &fault);
    let Proposal { repair, holds, cautions, .. } = &mut proposal;
    repair.changes = shown.iter().map(Difference::change).collect();
    repair.relies_on = unit
        .all_files()
        .filter_map(|file| Some((file.path.clone(), file.content.as_ref()?.digest())))
        .collect();
    repair.steps.extend((!unloaded.is_empty()).then_some(Step::Reload));

    holds.extend(
        invalid_edit(snapshot, unit).map(|why| Hold::new(Reason::InvalidEdit, why).for_everyone()),
    );
    if unit.all_files().any(File::is_undecided) {
        holds.push(
            Hold::new(Reason::Settling, format!("a file of {} is still being written", unit.name))
                .for_everyone(),
        );
    }
    // A file that was removed leaves no time of its own.
    let changed_at =
        unit.all_files().filter_map(|file| file.changed_at).chain([finding.since]).max();
    holds.extend(guards::settling(situation, &unit.name, changed_at, repair.is_urgent));
    if !restarts {
        holds.push(Hold::new(
            Reason::Manual,
            "a reload alone changes nothing that runs, so it is left to a person",
        ));
        return Some(proposal);
    }

    repair.unit = Some(unit.name.clone());
    repair.steps.push(Step::Restart { unit: unit.name.clone() });
    let owns_files =
        snapshot.kubelet.as_ref().is_some_and(|kubelet| kubelet.distribution.owns_files());
    repair.undo = fallback(snapshot, unit)
        .filter(|_| !owns_files)
        .and_then(|version| way_back(unit, version))
        .unwrap_or_default();
    let may_reload = !snapshot.host.has_nvidia_devices
        && situation.config.remediation.actions.contains(&Action::ReloadSystemd);
    if repair.undo.contains(&Step::Reload) && !repair.steps.contains(&Step::Reload) && !may_reload {
        repair.undo.clear();
    }
    if repair.undo.is_empty() {
        cautions.push(
            format!("nodemend has no files to go back to if {} does not come up", unit.name).into(),
        );
    }
    holds.extend(of_restart(
        situation,
        unit,
        &differences,
        repair.is_urgent,
        !repair.undo.is_empty(),
    ));
    Some(proposal)
}

/// What a reload and a restart would change about the process.
fn all_differences(snapshot: &Snapshot, unit: &Unit, unloaded: &[Difference]) -> Vec<Difference> {
    let on_disk = disk_spawn(snapshot, unit);
    let by_effect = |difference: &&Difference| {
        difference.key.starts_with("Environment") || difference.key == "ExecStart"
    };
    let mut all = pending_restart(snapshot, unit);
    all.extend(config_drift::pending(snapshot, unit).unwrap_or_default());
    all.extend(
        unloaded
            .iter()
            .filter(|difference| changes_process(difference) && !by_effect(difference))
            .cloned(),
    );
    all.extend(
        loaded_spawn(snapshot, unit)
            .iter()
            .flat_map(|loaded| between(&launch_of(loaded), &launch_of(&on_disk), &on_disk)),
    );
    all
}

/// Why the unit would not come up from what is on disk.
fn invalid_edit(snapshot: &Snapshot, unit: &Unit) -> Option<String> {
    let unusable = unit.configuration.as_ref().and_then(|files| values_on_disk(files).err());
    let node_ip = Flags::parse(&disk_spawn(snapshot, unit).words())
        .get("node-ip")
        .map(|flag| flag.value.clone())
        .unwrap_or_default();
    let absent = absent_addresses(snapshot, &node_ip);
    let why = obstacles(snapshot, unit).into_iter().map(|obstacle| obstacle.why).next();
    let why = why
        .or(unusable.filter(|unusable| unusable.certain).map(|unusable| unusable.why))
        .or_else(|| malformation(&node_ip));
    let why = why.or((!absent.is_empty())
        .then(|| format!("no interface has the new --node-ip {}", listed(&absent))))?;
    Some(format!("{} would not work with what is on disk: {why}", unit.name))
}

/// The keys for which a working kubelet is not restarted automatically.
fn risky(snapshot: &Snapshot, unit: &Unit, differences: &[Difference]) -> Vec<String> {
    let on_disk = unit.on_disk();
    let written = on_disk.commands("ExecStart").iter().flat_map(|command| &command.argv);
    let loaded = unit
        .details()
        .into_iter()
        .flat_map(|details| loaded::commands(&details.properties, "ExecStart"));
    let command: Vec<String> =
        written.chain(loaded.flat_map(|command| &command.argv)).cloned().collect();
    let risky = differences.iter().filter(|difference| !is_safe_for_kubelet(difference, &command));
    let unseen = config_baseline(snapshot, unit).into_iter().flat_map(|baseline| &baseline.unsure);
    let unread = config_drift::pending(snapshot, unit)
        .err()
        .map(|_| "a config file that cannot be read".to_owned());
    risky
        .map(|difference| difference.key.clone())
        .chain(unseen.map(|path| path.display().to_string()))
        .chain(unread)
        .collect()
}

/// Why kubelet may not be restarted automatically for another's sake, as to unstick a static pod.
pub fn restart_risks(situation: &Situation<'_>) -> Option<String> {
    let snapshot = situation.snapshot;
    let unit = snapshot.kubelet_unit()?;
    let mut pending = pending_restart(snapshot, unit);
    pending.extend(config_drift::pending(snapshot, unit).unwrap_or_default());
    let risky = risky(snapshot, unit, &pending);
    match guards::on_restarting_kubelet(snapshot) {
        Some(hold) => Some(hold.text.to_string()),
        None if !situation.config.remediation.actions.contains(&Action::UnstickStaticPod) => {
            Some(format!("remediation.actions does not list {}", Action::UnstickStaticPod))
        }
        None if !may_restart(situation, unit) => {
            Some(format!("{} runs more than kubelet", unit.name))
        }
        None if !risky.is_empty() => Some(format!("it would also take on {}", listed(risky))),
        None => invalid_edit(snapshot, unit),
    }
}

fn is_plain_kubelet(snapshot: &Snapshot, unit: &Unit) -> bool {
    snapshot.kubelet_unit().is_some_and(|kubelet| kubelet.name == unit.name)
        && unit.short_name().ends_with("kubelet")
}

fn may_restart(situation: &Situation<'_>, unit: &Unit) -> bool {
    let listed = &situation.config.remediation.restart_units;
    is_plain_kubelet(situation.snapshot, unit)
        || listed
            .iter()
            .any(|pattern| pattern.matches(&unit.name) || pattern.matches(unit.short_name()))
}

fn of_restart(
    situation: &Situation<'_>,
    unit: &Unit,
    differences: &[Difference],
    is_broken: bool,
    has_way_back: bool,
) -> Vec<Hold> {
    let (snapshot, mut holds) = (situation.snapshot, Vec::new());
    if is_stopped(unit) {
        holds.push(Hold::new(Reason::Stopped, format!("someone stopped {}", unit.name)));
    }
    if !may_restart(situation, unit) {
        holds.push(Hold::new(
            Reason::NotAllowed,
            format!("remediation.restart_units does not list {}", unit.name),
        ));
    }
    let own_binary = unit.replaced_binary.as_ref().map(|binary| {
        Hold::new(Reason::Upgrade, format!("{} has been replaced", binary.path.display()))
    });
    holds.extend(guards::on_restarting_kubelet(snapshot).or(own_binary));

    let is_proxy = |difference: &&Difference| {
        difference.area == Area::Variable && difference.key.to_lowercase().ends_with("_proxy")
    };
    let risky = match is_plain_kubelet(snapshot, unit) {
        true => risky(snapshot, unit, differences),
        false => differences
            .iter()
            .filter(|difference| !is_proxy(difference))
            .map(|difference| difference.key.clone())
            .collect(),
    };
    holds.extend(match situation.config.remediation.restart_stale {
        _ if is_broken => None,
        RestartStale::Never => Some(Hold::new(
            Reason::NotAllowed,
            "it still works, and remediation.restart_stale is \"never\"",
        )),
        _ if risky.is_empty() => None,
        RestartStale::Safe => Some(Hold::new(
            Reason::RiskyChange,
            format!("it still works, and the safe list does not have {}", listed(risky)),
        )),
        RestartStale::Always if has_way_back => None,
        RestartStale::Always => {
            Some(Hold::new(Reason::NoKnownGood, "it still works, and there would be no way back"))
        }
    });
    holds
}

/// A unit that is being stopped counts too.
pub fn is_stopped(unit: &Unit) -> bool {
    unit.details().is_none_or(|details| {
        // A stop that goes badly leaves it failed. After a crash systemd would have restarted it.
        let is_restarted = details
            .properties
            .get("Restart")
            .is_some_and(|policy| *policy != Property::Text("no".to_owned()));
        let gave_up = details.result == "start-limit-hit"
            || (details.restarts > 0 && details.result != "timeout");
        details.is_stopped()
            || details.active_state == "deactivating"
            || (details.active_state == "failed" && is_restarted && !gave_up)
    })
}

/// The files that it is running with, or else those that it last ran well with.
fn fallback<'a>(snapshot: &'a Snapshot, unit: &Unit) -> Option<&'a UnitVersion> {
    let (versions, details) = (&snapshot.history.units.get(&unit.name)?.versions, unit.details()?);
    let running = versions.last().filter(|version| {
        version.invocation == details.invocation && unit.process.is_some() && details.restarts == 0
    });
    running
        .or_else(|| versions.iter().rfind(|version| version.standing == Standing::KnownGood))
        .or_else(|| {
            versions.last().filter(|version| {
                version.invocation == details.invocation && unit.process.is_some()
            })
        })
}

/// `None` if that would take writing through a symlink.
fn way_back(unit: &Unit, version: &UnitVersion) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    let mut is_reloaded = !unit.dropped_files.is_empty();
    for file in unit.all_files().filter(|file| file.content.is_some()) {
        let then = version.files.iter().find(|copy| copy.path == file.path);
        if then.is_some_and(|then| Some(&then.content) == file.content.as_ref()) {
            continue;
        }
        // A config or environment file that is only newly named is no edit of its own.
        if then.is_none() && !file.changed_after(version.started_at) {
            continue;
        }
        if file.link_target.is_some() {
            return None;
        }
        is_reloaded |= unit.files.contains(file);
        steps.push(match then {
            Some(then) => overwrite(file, &then.content, then.access.mode),
            None => Step::Replace { path: file.path.clone(), old: file.content.clone(), new: None },
        });
    }
    let is_gone = |path: &_| {
        unit.all_files()
            .chain(&unit.dropped_files)
            .find(|file| file.path == *path)
            .is_none_or(File::is_missing)
    };
    for copy in version.files.iter().filter(|copy| is_gone(&copy.path)) {
        is_reloaded |= copy.path.iter().any(|part| part == "systemd");
        steps.push(Step::Replace { path: copy.path.clone(), old: None, new: Some(copy.clone()) });
    }
    steps.first()?;
    steps.extend(is_reloaded.then_some(Step::Reload));
    steps.push(Step::Restart { unit: unit.name.clone() });
    Some(steps)
}
