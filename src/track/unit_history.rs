//! Remembers what systemd loaded, and what each run of a watched unit started from.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::bound;
use crate::config::Config;
use crate::formats::messages::Message;
use crate::model::{
    Baseline, ConfigBaseline, Configuration, FileCopy, LoadedCopy, LogEvent, Process, Snapshot,
    Source, Standing, Unit, UnitDetails, UnitHistory, UnitVersion,
};
use crate::rules::units::config_drift::{self, is_reloadable};
use crate::rules::units::load_drift::{disk_is_loaded, loaded_files};
use crate::rules::units::run_drift::{launch_in_proc, launch_of, loaded_spawn};

const MOST_VERSIONS: usize = 6;
const MOST_RESTARTS: usize = 4;

pub fn remember(snapshot: &Snapshot, config: &Config, units: &mut BTreeMap<String, UnitHistory>) {
    if snapshot.manager.is_none() || snapshot.is_blind(Source::Systemd) {
        return;
    }
    units.retain(|name, _| snapshot.unit(name).is_some_and(|unit| unit.watched));
    for unit in snapshot.watched_units().filter(|unit| !unit.is_undecided()) {
        let Some(details) = unit.details() else { continue };
        let known = units.entry(unit.name.clone()).or_default();
        note_restarts(known, details);
        note_loaded(known, snapshot, unit, details);
        if let Some(process) = &unit.process {
            note_run(known, snapshot, unit, details, process);
            note_version(known, snapshot, config, unit, details, process);
        }
    }
}

fn note_restarts(known: &mut UnitHistory, details: &UnitDetails) {
    if details.restarts < known.restart_count {
        known.restarts.clear();
    } else if details.restarts > known.restart_count {
        known.restarts.extend(details.state_changed_at);
        bound(&mut known.restarts, MOST_RESTARTS, |_| false);
    }
    known.restart_count = details.restarts;
}

fn note_loaded(known: &mut UnitHistory, snapshot: &Snapshot, unit: &Unit, details: &UnitDetails) {
    let loaded_at = snapshot.manager.as_ref().and_then(|manager| manager.loaded_at);
    // systemd drops a unit that nothing needs, and reads it anew when it is next used.
    let has_stayed_loaded =
        |copy: &LoadedCopy| copy.invocation == details.invocation && !details.is_stopped();
    if known
        .loaded
        .as_ref()
        .is_some_and(|copy| copy.loaded_at == loaded_at && has_stayed_loaded(copy))
    {
        return;
    }
    let files = if disk_is_loaded(snapshot, unit) {
        Some(FileCopy::all(&unit.files))
    } else {
        loaded_files(snapshot, unit)
    };
    known.loaded =
        files.map(|files| LoadedCopy { loaded_at, invocation: details.invocation.clone(), files });
}

fn note_run(
    known: &mut UnitHistory,
    snapshot: &Snapshot,
    unit: &Unit,
    details: &UnitDetails,
    process: &Process,
) {
    known.baseline.take_if(|baseline| baseline.invocation != details.invocation);
    let invocation = details.invocation.clone();
    let baseline = known.baseline.get_or_insert(Baseline {
        invocation,
        unit_files: None,
        launch: None,
        configuration: None,
    });
    if baseline.unit_files.is_none() {
        baseline.unit_files = known.loaded.as_ref().map(|copy| copy.files.clone());
    }
    if baseline.launch.is_none() && process.environment.is_some() {
        let spawn = loaded_spawn(snapshot, unit);
        let is_running =
            |spawn: &_| launch_in_proc(snapshot, unit, process, spawn) == launch_of(spawn);
        baseline.launch = spawn.filter(is_running).as_ref().map(launch_of);
    }
    let Some(configuration) =
        unit.configuration.as_ref().filter(|files| !files.files().any(|file| file.is_undecided()))
    else {
        return;
    };
    baseline.configuration.take_if(|copy| copy.places != configuration.places());
    let copy =
        baseline.configuration.get_or_insert_with(|| first_copy(configuration, process.started_at));
    let logged = snapshot
        .logs
        .get(&unit.name, &LogEvent::Said(Message::ConfigReloaded))
        .map(|fact| fact.last);
    let reloaded_at = details.reloaded_at.max(logged).filter(|&at| at > process.started_at);
    if reloaded_at.is_some() && configuration.files().all(|file| file.changed_at < reloaded_at) {
        note_reload(copy, configuration);
    }
}

fn first_copy(configuration: &Configuration, started_at: Timestamp) -> ConfigBaseline {
    let rewritten = configuration.files().filter(|file| file.changed_after(started_at));
    ConfigBaseline {
        places: configuration.places(),
        files: FileCopy::all(configuration.files()),
        unsure: rewritten.map(|file| file.path.clone()).collect(),
        reloaded: BTreeMap::new(),
    }
}

fn note_reload(copy: &mut ConfigBaseline, configuration: &Configuration) {
    copy.unsure.clear();
    // A file that has gone leaves no time behind, and may have gone after the reload.
    if copy
        .files
        .iter()
        .all(|old| configuration.files().any(|file| file.path == old.path && !file.is_missing()))
    {
        let changed = config_drift::between(configuration, copy).unwrap_or_default().into_iter();
        let taken_on =
            changed.filter(|difference| is_reloadable(configuration.program, &difference.key));
        copy.reloaded.extend(taken_on.map(|difference| (difference.key, difference.new)));
    }
}

/// A set of files counts as running only if none of them has changed since the process started.
fn note_version(
    known: &mut UnitHistory,
    snapshot: &Snapshot,
    config: &Config,
    unit: &Unit,
    details: &UnitDetails,
    process: &Process,
) {
    let is_known =
        known.versions.last().is_some_and(|version| version.invocation == details.invocation);
    let is_as_started = || {
        let launched_so = known.baseline.as_ref().is_some_and(|baseline| baseline.launch.is_some());
        let is_untouched = unit
            .all_files()
            .all(|file| !file.changed_after(process.started_at) && !file.is_undecided());
        launched_so && is_untouched && disk_is_loaded(snapshot, unit)
    };
    if !is_known && is_as_started() {
        let files = FileCopy::all(unit.all_files());
        let same = known.versions.iter().position(|version| version.files == files);
        let standing =
            same.map_or(Standing::Unproven, |index| known.versions.remove(index).standing);
        known.versions.push(UnitVersion {
            files,
            invocation: details.invocation.clone(),
            started_at: process.started_at,
            standing,
        });
        bound(&mut known.versions, MOST_VERSIONS, |version| {
            version.standing == Standing::KnownGood
        });
    }
    let read_at = snapshot.manager.as_ref().map_or(process.started_at, |manager| manager.read_at);
    let has_lasted =
        read_at.duration_since(process.started_at) >= config.static_pods.known_good_after.0;
    if let Some(version) = known
        .versions
        .last_mut()
        .filter(|version| version.invocation == details.invocation && has_lasted)
    {
        version.standing = Standing::KnownGood;
    }
}
