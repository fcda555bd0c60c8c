//! What systemd concludes from a service as a whole, once its files are read.

use super::{Definition, Refusal, Setting, scalars, values};
use crate::formats::Origin;

/// Fills in `Type=` where it is not written and is not `simple`.
pub fn infer_type(definition: &mut Definition, version: u32) {
    if definition.value("Type").is_some() {
        return;
    }
    let credentials = definition
        .settings
        .iter()
        .find(|(key, _)| key.contains("Credential") && !key.starts_with(['A', 'C']));
    let (value, known, cause) = match (definition.value("BusName"), credentials) {
        (Some(name), _) => ("dbus", name.known, name),
        // The rule came with 257, and was carried back to some of the releases before it.
        (None, Some((_, credential))) if version > 252 => ("exec", version >= 257, credential),
        _ => match definition.value("ExecStop").or(definition.value("SuccessAction")) {
            Some(instead) if definition.commands("ExecStart").is_empty() => {
                ("oneshot", true, instead)
            }
            _ => return,
        },
    };
    let setting = Setting { value: value.to_owned(), known, origin: cause.origin.clone() };
    definition.settings.insert("Type".to_owned(), setting);
}

/// The first reason to refuse the service. `top` stands in where no line is to blame.
pub fn refusal(definition: &Definition, version: u32, top: &Origin) -> Option<Refusal> {
    let is_among = |key: &str, values: &[&str]| {
        definition.value(key).is_none_or(|setting| setting.known)
            && definition.effective(key).is_some_and(|value| values.contains(&value))
    };
    let is = |key: &str, value: &str| is_among(key, &[value]);
    let has = |key: &str| definition.value(key).is_some();
    let refuse = |origin: &Origin, why: &str, fix: &str| {
        Some(Refusal { origin: origin.clone(), why: why.to_owned(), fix: fix.to_owned() })
    };
    let blame = |key: &str, why: &str, fix: &str| {
        refuse(definition.value(key).map_or(top, |setting| &setting.origin), why, fix)
    };
    let oneshot = is("Type", "oneshot");
    let long_running = !oneshot && definition.value("Type").is_none_or(|setting| setting.known);

    match definition.commands("ExecStart") {
        [] if long_running
            || (is("SuccessAction", "none")
                && (!has("ExecStop") || is("RemainAfterExit", "no"))) =>
        {
            let origin = definition.last_start_reset.as_ref().unwrap_or(top);
            return refuse(
                origin,
                "the service has no ExecStart= command",
                "add ExecStart= with a command under [Service]",
            );
        }
        [first, second, ..] if long_running => {
            let why = format!(
                "this is a second ExecStart= command after {}, and only Type=oneshot may have several",
                first.origin
            );
            return refuse(
                &second.origin,
                &why,
                "to replace the first command, put an empty ExecStart= line before this one",
            );
        }
        _ => {}
    }
    if oneshot && is_among("Restart", &["always", "on-success"]) {
        blame(
            "Restart",
            "a Type=oneshot service may not restart after it succeeds",
            "write Restart=on-failure, or change Type=",
        )
    } else if oneshot
        && version <= 252
        && definition.effective("RestartForceExitStatus").is_some_and(names_a_status)
    {
        blame(
            "RestartForceExitStatus",
            "a Type=oneshot service may not have RestartForceExitStatus=",
            "remove it, or change Type=",
        )
    } else if oneshot && version >= 250 && is("ExitType", "cgroup") {
        blame(
            "ExitType",
            "a Type=oneshot service may not have ExitType=cgroup",
            "remove it, or change Type=",
        )
    } else if is("Type", "dbus") && !has("BusName") {
        blame("Type", "a Type=dbus service needs BusName=", "add BusName=, or change Type=")
    } else if has("PAMName") && is_among("KillMode", &["process", "none"]) {
        blame(
            "KillMode",
            "a service with PAMName= needs KillMode=control-group or mixed",
            "change KillMode=, or remove PAMName=",
        )
    } else if version >= 257 && is("Type", "forking") && is("PrivatePIDs", "yes") {
        blame(
            "PrivatePIDs",
            "a Type=forking service may not have PrivatePIDs=yes",
            "remove it, or change Type=",
        )
    } else if version >= 257
        && is("DynamicUser", "yes")
        && is_among("WorkingDirectory", &["~", "-~"])
    {
        blame(
            "WorkingDirectory",
            "a service with DynamicUser=yes has no home directory to work in",
            "write an absolute path",
        )
    } else {
        None
    }
}

fn names_a_status(list: &str) -> bool {
    list.split(' ').any(|word| {
        scalars::count(word).is_some_and(|code| code <= 255) || values::signal(word).is_some()
    })
}
