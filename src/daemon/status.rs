//! The daemon's view of the node, for `nodemend status` and `systemctl status`.

use crate::config::Loaded;
use crate::model::{Masked, PodName, Snapshot, Standing};
use crate::report::text::tally;
use crate::report::{Report, Watched, WatchedManifest};
use crate::rules::words::listed;

pub fn watched(snapshot: &Snapshot, settings: &Loaded, config_error: Option<&String>) -> Watched {
    let manifests = snapshot.static_pods.in_effect().map(|(manifest, pod)| {
        let versions = snapshot
            .history
            .manifests
            .get(&PodName::of(pod))
            .map_or(&[][..], |history| &history.versions);
        WatchedManifest {
            pod: PodName::of(pod).to_string().into(),
            path: manifest.subject().into(),
            known_good: versions
                .last()
                .is_some_and(|version| version.standing == Standing::KnownGood),
            known_good_versions: versions
                .iter()
                .filter(|version| version.standing == Standing::KnownGood)
                .count(),
        }
    });
    let runtime = snapshot.runtime_setup.as_ref().map(|setup| {
        let name = snapshot
            .runtime
            .as_ref()
            .map_or(String::new(), |runtime| format!("{} {} at ", runtime.name, runtime.version));
        Masked::new(format!("{name}{}", setup.socket.display()))
    });
    Watched {
        units: snapshot.watched_units().map(|unit| Masked::new(&unit.name)).collect(),
        static_pod_path: snapshot
            .static_pods
            .setting
            .as_ref()
            .map(|setting| Masked::new(&setting.value)),
        manifests: manifests.collect(),
        runtime,
        config_files: settings.files.clone(),
        config_error: config_error.map(Masked::new),
    }
}

/// One line.
pub fn summary(report: &Report) -> String {
    let findings = tally(&report.findings).map_or("No findings".to_owned(), |tally| {
        format!(
            "{tally}: {}",
            listed(
                report
                    .findings
                    .iter()
                    .map(|finding| format!("{} {}", finding.rule, finding.subject))
            )
        )
    });
    match listed(report.unchecked.iter().map(|unchecked| unchecked.source)) {
        blind if blind.is_empty() => findings,
        blind => format!("{findings}; could not check {blind}"),
    }
}
