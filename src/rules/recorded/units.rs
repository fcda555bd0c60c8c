use jiff::SignedDuration;

use super::{Fault, KUBELET, Log, Unsettled};
use crate::formats::recorded::Clue;
use crate::model::{RecordedFact, Severity};
use crate::rules::Verdicts;
use crate::rules::words::shell_word;

/// A unit that has not exited for this long after a start is out of its loop.
const STAYED_UP: SignedDuration = SignedDuration::from_secs(60);

fn severity(log: &Log<'_>, unit: &str, if_watched: Severity) -> Severity {
    if log.config.units.watches(unit) { if_watched } else { Severity::Info }
}

fn short(unit: &str) -> String {
    shell_word(unit.trim_end_matches(".service"))
}

/// Whether the fact shows `name` running, and not just for the moment between two crashes.
pub fn shows_running(log: &Log<'_>, fact: &RecordedFact, name: &str) -> bool {
    let lasted = |end: Option<jiff::Timestamp>| {
        fact.last.at.zip(end).is_some_and(|(at, end)| end.duration_since(at) >= STAYED_UP)
    };
    match &fact.clue {
        Clue::UnitUp { unit } => unit == name,
        Clue::UnitStarted { unit } => unit == name && lasted(log.recorded.last),
        Clue::KubeletStarted => name == KUBELET && lasted(log.recorded.last),
        Clue::NodeReady => name == KUBELET,
        _ => false,
    }
}

pub fn needs_reload(log: &Log<'_>, verdicts: &mut Verdicts) {
    for (unit, fault) in log
        .faults(|clue| if let Clue::UnitChangedOnDisk { unit } = clue { Some(unit) } else { None })
    {
        let fault = fault
            .logged_once()
            .until(log, |fact| matches!(fact.clue, Clue::Reloaded | Clue::Booted));
        let (summary, name) = (
            format!("{unit} has changed on disk, and systemd has not loaded the change"),
            short(unit),
        );
        fault
            .raise(verdicts, severity(log, unit, Severity::Warning), unit, summary)
            .note("effect", "a restart alone starts it with the old settings again")
            .unsettled(
                "which settings differ, if any: systemctl goes by the files' times",
                format!(
                    "nodemend check, or compare systemctl cat {name} with systemctl show {name}"
                ),
            )
            .fix(format!("systemctl daemon-reload && systemctl restart {name}"));
    }
}

pub fn setting_ignored(log: &Log<'_>, verdicts: &mut Verdicts) {
    let of_watched = |clue: &Clue| match clue {
        Clue::UnitSettingIgnored { unit, .. } if log.config.units.watches(unit) => {
            Some(unit.clone())
        }
        _ => None,
    };
    for (unit, fault) in log.faults(of_watched) {
        let unit = &unit;
        let Clue::UnitSettingIgnored { place, why, .. } = &fault.latest().clue else { continue };
        // Vendors write units for the newest systemd, and older ones pass over what they do not know.
        let is_vendors = place.starts_with("/usr/lib/") || place.starts_with("/lib/");
        fault
            .logged_once()
            .raise(
                verdicts,
                if is_vendors { Severity::Info } else { Severity::Warning },
                unit,
                format!("systemd ignores a setting of {unit}, at {place}"),
            )
            .note("cause", why)
            .unsettled(
                "whether the line is still there",
                format!("systemd-analyze verify {}", shell_word(unit)),
            )
            .fix(format!(
                "correct {place}, then systemctl daemon-reload && systemctl restart {}",
                short(unit)
            ));
    }
}

pub fn invalid(log: &Log<'_>, verdicts: &mut Verdicts) {
    for (unit, fault) in
        log.faults(|clue| if let Clue::UnitRefused { unit, .. } = clue { Some(unit) } else { None })
    {
        let reasons = fault.facts.iter().filter_map(|fact| {
            if let Clue::UnitRefused { why, .. } = &fact.clue { Some(why) } else { None }
        });
        let is_vague = |why: &&String| {
            ["bad unit file", "bad-setting", "not be started", "could not be run", "not loaded"]
                .iter()
                .any(|words| why.contains(words))
        };
        let Some(why) = reasons.min_by_key(is_vague) else { continue };
        let fix = match why.contains("more than one ExecStart") {
            true => "put an empty ExecStart= line before the new one in the drop-in",
            false => "correct the unit or what it refers to",
        };
        let severity =
            if why.contains("is masked") { Severity::Warning } else { Severity::Critical };
        fault
            .logged_once()
            .until(log, |fact| shows_running(log, fact, unit))
            .raise(
                verdicts,
                self::severity(log, unit, severity),
                unit,
                format!("systemd cannot start {unit}: {why}"),
            )
            .unsettled(
                "which file and line is at fault",
                format!("nodemend check, or systemctl cat {}", short(unit)),
            )
            .fix(format!(
                "{fix}, then systemctl daemon-reload && systemctl restart {}",
                short(unit)
            ));
    }
}

pub fn failing(log: &Log<'_>, verdicts: &mut Verdicts) {
    let of_watched = |clue| match clue {
        &(Clue::UnitExited { ref unit, .. }
        | Clue::UnitLastWords { ref unit, .. }
        | Clue::UnitDown { ref unit }) => Some(unit).filter(|unit| log.config.units.watches(unit)),
        _ => None,
    };
    for (unit, fault) in log.faults(of_watched) {
        let fault = fault.logged_once().until(log, |fact| shows_running(log, fact, unit));
        // A rule that knows the cause has spoken, unless that cause ended and the unit still fails.
        let explains = |rule: &str, subject: &str| {
            let mut found = verdicts
                .findings()
                .filter(|finding| finding.rule == rule && &*finding.subject == subject);
            found.any(|finding| {
                fault.ended_by.is_some()
                    || finding
                        .seen
                        .as_ref()
                        .is_some_and(|seen| seen.recovery == crate::model::Recovery::NotShown)
            })
        };
        let runs_kubelet = ["kubelet", "k3s", "rke2", "k0s"].iter().any(|name| unit.contains(name));
        if explains("unit-invalid", unit)
            || runs_kubelet && explains("kubelet-start-failed", KUBELET)
        {
            continue;
        }
        let exits = Fault::of(
            fault
                .facts
                .iter()
                .copied()
                .filter(|fact| matches!(fact.clue, Clue::UnitExited { .. }))
                .collect(),
        );
        let times = exits.as_ref().unwrap_or(&fault).seen().count;
        let name = short(unit);
        let finding = fault.raise(
            verdicts,
            Severity::Critical,
            unit,
            format!("{unit} {}", if times > 1 { "keeps failing" } else { "has failed" }),
        );
        if let Some(seen) = &mut finding.seen {
            seen.count = times;
        }
        if let Some(Clue::UnitExited { how, .. }) = exits.map(|exits| &exits.latest().clue) {
            finding.note("exit", format!("status {how}"));
        }
        if let Some(text) = fault.facts.iter().rev().find_map(|fact| {
            if let Clue::UnitLastWords { text, .. } = &fact.clue { Some(text) } else { None }
        }) {
            finding.note("last words", text);
        }
        finding.unsettled(
            "what changed before it failed",
            format!("nodemend check, or journalctl -u {name} -n 50 --no-pager"),
        );
        finding
            .fix(format!("once the cause is gone, systemctl restart {name}"))
            .caused_by(&["unit-needs-reload"], unit);
        if runs_kubelet {
            finding.caused_by(&["certificate-expiry"], &super::node::certificate_subject(log));
        }
    }
}
