use jiff::{SignedDuration, Timestamp};

use super::{Family, Id, Pattern, Read, Rule};
use crate::config::Config;
use crate::derive::episodes::units::{CERTIFICATE, certificate_subject};
use crate::derive::episodes::{Confirm, Log};
use crate::formats::log_event::LogEvent;
use crate::formats::log_line::LogLine;
use crate::formats::messages::Message;
use crate::formats::messages::text::{after, before, path, strip_any};
use crate::model::words::{listed, roughly, shell_word};
use crate::model::{CertificateFile, CertificateRole, Evidence, PodName, Severity, Snapshot};
use crate::track::Findings;
use crate::track::timing::Timing;

pub const RULE: Rule = Rule {
    name: "certificate-expiry",
    family: Family::Node,
    means: "a kubelet or control-plane certificate has expired or soon will",
    severity: "warning before, critical after; info for kubelet's self-signed serving certificate",
    details: "\
The certificates are those that kubelet's settings and the control plane's flags name, and those in their \
kubeconfigs. The warning comes `certificates.warn_before` ahead. kubelet renews the ones that it rotates \
by 90% of their life, so those warn only after that. Certificates that end together hang under one finding.

Of a CA bundle, the authorities that issued this node's certificates count, or else the one that lasts \
longest. An old CA that a rotation has left in it raises nothing.

A certificate inside a kubeconfig is read once, at start. After a renewal the finding stays until the \
process that holds the old one has restarted.",
    needs: &[],
    timing: Timing::DEFAULT,
    causes: &[],
    patterns: PATTERNS,
    check,
    read_log: Some(read_log),
};

/// Issuers date a certificate back by this much, against clocks that differ.
const BACKDATED: SignedDuration = SignedDuration::from_mins(5);
const TOGETHER: SignedDuration = SignedDuration::from_hours(1);

const NEW_KUBECONFIG: &str =
    "give kubelet a new kubeconfig (kubeadm kubeconfig user), or join the node again";

fn check(snapshot: &Snapshot, config: &Config, findings: &mut Findings) {
    if snapshot.certificates_are_partial {
        return findings.all_unknown();
    }
    if snapshot.kubelet.as_ref().is_some_and(|it| !it.config_is_whole() && it.unsure.is_empty()) {
        findings.all_unknown();
    }
    let mut reported: Vec<&CertificateFile> = Vec::new();
    for file in &snapshot.certificates {
        let own = of_file(snapshot, config, findings, file);
        let is_renewed = own.is_none();
        let Some(Problem { severity, summary, since, fix }) =
            own.or_else(|| of_readers(snapshot, file))
        else {
            continue;
        };
        let certificate = &file.certificate;
        let finding = findings.raise(severity, file.path.display().to_string(), summary);
        let text = format!(
            "{}, valid from {:.0} to {:.0}",
            certificate.subject, certificate.not_before, certificate.not_after
        );
        finding.began(since).quote([Evidence::new(&file.path, file.line, text)]).fix(fix);
        // One command renews them all, and each reader needs a restart of its own.
        if is_renewed {
            continue;
        }
        let ends_with = |other: &&&CertificateFile| {
            other.role == file.role
                && other.certificate.not_after.duration_since(certificate.not_after).abs()
                    < TOGETHER
        };
        if let Some(first) = reported.iter().find(ends_with) {
            finding.caused_by(&[Id::CertificateExpiry], &first.path.display().to_string());
        }
        reported.push(file);
    }
}

struct Problem {
    severity: Severity,
    summary: String,
    since: Timestamp,
    fix: String,
}

fn title(file: &CertificateFile) -> String {
    match file.role {
        CertificateRole::KubeletClient => CERTIFICATE.to_owned(),
        CertificateRole::KubeletServing => "kubelet's serving certificate".to_owned(),
        CertificateRole::ControlPlane => format!("the certificate in {}", file.path.display()),
        CertificateRole::Authority => format!("the CA certificate in {}", file.path.display()),
    }
}

fn of_file(
    snapshot: &Snapshot,
    config: &Config,
    findings: &mut Findings,
    file: &CertificateFile,
) -> Option<Problem> {
    let (start, end) = (file.certificate.not_before, file.certificate.not_after);
    let is_kubeadm =
        snapshot.kubelet.as_ref().is_some_and(|kubelet| kubelet.distribution.is_kubeadm);
    let tenth = end.duration_since(start) / 10;
    let notice = match () {
        // kubelet has until 90% of the life, and a little for the request to be signed.
        () if file.rotates => tenth - tenth / 10,
        () if is_kubeadm => config.certificates.warn_before.0,
        () => config.certificates.warn_before.0.min(tenth),
    };
    let warn_at = end.checked_sub(notice).unwrap_or(start).max(start);
    let (severity, state, since) = if snapshot.age(start) < -BACKDATED {
        (
            Severity::Critical,
            format!("is not valid until {start:.0}; is the clock right?"),
            snapshot.now,
        )
    } else if findings.is_before(warn_at) {
        return None;
    } else if findings.is_before(end) {
        let overdue = if file.rotates { ", and its rotation is overdue" } else { "" };
        (
            Severity::Warning,
            format!("expires in {}, at {end:.0}{overdue}", roughly(snapshot.age(end))),
            warn_at,
        )
    } else {
        (Severity::Critical, format!("expired at {end:.0}"), end)
    };
    let is_self_made = file.role == CertificateRole::KubeletServing && file.certificate.self_signed;
    let fix = match file.role {
        _ if is_self_made => {
            "few clients check it; to renew it, remove it and its key and restart kubelet"
        }
        CertificateRole::KubeletClient if snapshot.now >= end => NEW_KUBECONFIG,
        _ if file.rotates => {
            "see whether kubelet's requests reach the API server and are approved: kubectl get csr"
        }
        CertificateRole::ControlPlane if is_kubeadm => {
            "kubeadm certs renew all, then restart the control plane's pods"
        }
        CertificateRole::Authority => "rotate the CA, and renew every certificate that it signed",
        _ => "renew it, and restart what uses it",
    };
    let severity = if is_self_made { Severity::Info } else { severity };
    Some(Problem {
        severity,
        summary: format!("{} {state}", title(file)),
        since,
        fix: fix.to_owned(),
    })
}

fn started_at(snapshot: &Snapshot, reader: &str) -> Option<Timestamp> {
    if !reader.contains('/') {
        return snapshot.kubelet_started_at();
    }
    let running = snapshot.running_static_pod(&PodName::from(reader.to_owned()))?;
    running
        .containers
        .iter()
        .filter(|container| container.latest.is_running)
        .map(|container| container.latest.created_at)
        .min()
}

/// kubelet starts a static pod's container again once it has stopped.
fn restart_command(snapshot: &Snapshot, reader: &str) -> Option<String> {
    if !reader.contains('/') {
        return Some(snapshot.kubelet.as_ref()?.restart_command());
    }
    let running = snapshot.running_static_pod(&PodName::from(reader.to_owned()))?;
    let runs = running.containers.iter().map(|container| &container.latest);
    let ids: Vec<_> = runs.filter(|run| run.is_running).map(|run| shell_word(&run.id)).collect();
    let stop = if snapshot.uses_dockershim() { "docker stop" } else { "crictl stop" };
    Some(format!("{stop} {}", ids.join(" ")))
}

/// The file is in order, but a process still holds the certificate from before it.
fn of_readers(snapshot: &Snapshot, file: &CertificateFile) -> Option<Problem> {
    let versions = snapshot.history.certificates.get(&file.path).map_or(&[][..], Vec::as_slice);
    let mut stale: Vec<(&String, Option<Timestamp>)> = Vec::new();
    for reader in &file.read_at_start_by {
        let Some(started) =
            started_at(snapshot, reader).filter(|&started| file.modified_at > Some(started))
        else {
            continue;
        };
        match versions.iter().rfind(|version| version.written_at <= started) {
            Some(held) if held.fingerprint != file.certificate.fingerprint => {
                stale.push((reader, Some(held.not_after)))
            }
            None if file.certificate.not_before + BACKDATED > started => stale.push((reader, None)),
            _ => {}
        }
    }
    stale.dedup();
    let ends_at = stale.iter().filter_map(|(_, ends_at)| *ends_at).min();
    let has_expired = ends_at.is_some_and(|at| at <= snapshot.now);
    let ending = ends_at.map_or(String::new(), |at| {
        format!(", which {} at {at:.0}", if has_expired { "expired" } else { "expires" })
    });
    let readers = listed(stale.iter().map(|(reader, _)| reader));
    let commands: Vec<_> =
        stale.iter().filter_map(|(reader, _)| restart_command(snapshot, reader)).collect();
    (!stale.is_empty()).then(|| Problem {
        severity: if has_expired { Severity::Critical } else { Severity::Warning },
        summary: format!(
            "{} was renewed, and {readers} still uses the old one{ending}",
            title(file)
        ),
        since: file.modified_at.unwrap_or(snapshot.now),
        fix: commands.join(" && "),
    })
}

fn read_log(log: &Log<'_>, findings: &mut Findings) {
    of_kubelet(log, findings);
    for (is_servers, episode) in log.episodes(|event| {
        if let LogEvent::CertificateRefused { is_servers, .. } = event {
            Some(*is_servers)
        } else {
            None
        }
    }) {
        let (subject, severity) = match is_servers {
            true => ("the API server's certificate", Severity::Critical),
            // It may be any user's.
            false => ("the certificate of a client of the API server", Severity::Warning),
        };
        let at = if let LogEvent::CertificateRefused { at, .. } = episode.latest().event {
            at
        } else {
            None
        };
        const RENEW: &str =
            "renew it and restart what uses it; on a kubeadm node, kubeadm certs renew all";
        // Older Go has the same words for one that is not valid yet, and gives no times.
        let (summary, fix) = match at {
            Some(_) => (expired(subject, at), RENEW.to_owned()),
            None => (
                format!("{subject} has expired, or the clock that judges it is wrong"),
                format!("if the machines' clocks differ, synchronise them; if they agree, {RENEW}"),
            ),
        };
        episode
            .raise(findings, severity, subject, summary)
            .confirm("which file holds it", LIST_CERTIFICATES)
            .fix(fix);
    }
}

const LIST_CERTIFICATES: &str = "nodemend check, or kubeadm certs check-expiration";

fn expired(subject: &str, at: Option<jiff::Timestamp>) -> String {
    at.map_or(format!("{subject} has expired"), |at| format!("{subject} expired at {at:.0}"))
}

fn of_kubelet(log: &Log<'_>, findings: &mut Findings) {
    let Some(episode) =
        log.episode(|event| matches!(event, LogEvent::Logged(Message::CertificateExpired { .. })))
    else {
        return;
    };
    let at = log.logged().find_map(|message| {
        if let Message::CertificateExpired { at, .. } = message { *at } else { None }
    });
    let summary = expired(CERTIFICATE, at);
    episode
        .logged_once()
        .until(log, |fact| matches!(fact.event, LogEvent::CertificateRenewed | LogEvent::NodeReady))
        .raise(findings, Severity::Critical, &certificate_subject(log), summary)
        .confirm("which other certificates have expired", LIST_CERTIFICATES)
        .fix(format!("{NEW_KUBECONFIG}; the control plane's certificates are as old, so on its nodes first look at kubeadm certs check-expiration"));
}

const PATTERNS: &[Pattern] = &[
    Pattern::new(&["client certificate"], Read::Line(own_expired)),
    Pattern::new(&["certificate has expired or is not"], Read::Excerpt(refused)),
];

fn own_expired(line: &LogLine) -> Option<Message> {
    let message = &*line.message;
    if message.starts_with("The currently active client certificate has expired") {
        return Some(Message::CertificateExpired { path: None, at: None });
    }
    let starts = [
        "part of the existing bootstrap client certificate",
        "Part of the existing bootstrap client certificate",
    ];
    let (place, time) = strip_any(message, &starts)?.split_once(" is expired")?;
    let at = Timestamp::strptime(": %F %T %z", before(time, " UTC")).ok();
    Some(Message::CertificateExpired { path: place.strip_prefix(" in ").map(path), at })
}

/// The API server refuses a client's certificate, or a client the API server's.
fn refused(line: &LogLine, body: &str) -> Option<LogEvent> {
    let rest = after(body, "x509: certificate has expired or is not yet valid")?;
    let is_clients = line.message.starts_with("Unable to authenticate the request");
    let is_servers = line.message.starts_with("Unable to connect to the server")
        || before(body, "x509: ").contains(":6443/");
    let at = after(rest, " is after ").and_then(|time| time.get(..20)?.parse().ok());
    // One that is not valid yet is a matter of clocks.
    ((is_clients || is_servers) && !rest.contains(" is before "))
        .then_some(LogEvent::CertificateRefused { is_servers, at })
}
