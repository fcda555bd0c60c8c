use jiff::SignedDuration;

use super::units::shows_running;
use super::{Fault, KUBELET, Log, Unsettled};
use crate::formats::messages::{Message, StartFailure};
use crate::formats::recorded::Clue;
use crate::model::Severity;
use crate::rules::Verdicts;
use crate::rules::node::address_missing::lacks_own_address;
use crate::rules::node::{
    cgroup_driver_mismatch as cgroups, kubelet_start_failed as start, network_not_ready as network,
};

/// systemd starts kubelet again after ten seconds, so a failure at start repeats at least this often.
const RESTARTED_WITHIN: SignedDuration = SignedDuration::from_secs(90);
const CERTIFICATE: &str = "kubelet's client certificate";
const LIST_CERTIFICATES: &str = "nodemend check, or kubeadm certs check-expiration";
const RUNTIMES: [&str; 4] =
    ["containerd.service", "crio.service", "docker.service", "cri-docker.service"];

fn start_failure(clue: &Clue) -> Option<(&StartFailure, &str)> {
    if let Clue::Said(Message::StartFailed { cause, why }) = clue {
        Some((cause, why))
    } else {
        None
    }
}

fn until_kubelet_runs<'a>(log: &Log<'a>, fault: Fault<'a>) -> Fault<'a> {
    // These are found out before kubelet says that it has started.
    let is_early = fault.facts.iter().all(|fact| {
        start_failure(&fact.clue).is_some_and(|(cause, _)| *cause != StartFailure::Other)
    });
    fault.until(log, |fact| {
        shows_running(log, fact, KUBELET) || is_early && fact.clue == Clue::KubeletStarted
    })
}

fn until_ready<'a>(log: &Log<'a>, fault: Fault<'a>) -> Fault<'a> {
    fault.until(log, |fact| fact.clue == Clue::NodeReady)
}

pub fn kubelet_start_failed(log: &Log<'_>, verdicts: &mut Verdicts) {
    let Some(all) = log.fault(|clue| start_failure(clue).is_some()) else { return };
    // People cure one cause and meet the next. The last is the one that counts.
    let cause_of = |fact: &crate::model::RecordedFact| {
        start_failure(&fact.clue).map(|(cause, _)| cause.clone())
    };
    let known = Fault::of(
        all.facts
            .iter()
            .copied()
            .filter(|fact| cause_of(fact) != Some(StartFailure::Other))
            .collect(),
    );
    let is_cut_copy = |fault: &Fault<'_>| {
        start_failure(&all.latest().clue)
            .is_some_and(|(_, why)| why.ends_with('>') || why.contains("..."))
            || fault.latest().last.at == all.latest().last.at
    };
    let latest = known.filter(is_cut_copy).unwrap_or_else(|| all.clone()).latest();
    let Some((cause, why)) = start_failure(&latest.clue) else { return };
    let (facts, earlier): (Vec<_>, Vec<_>) =
        all.facts.iter().partition(|fact| cause_of(fact).as_ref() == Some(cause));
    let fault = until_kubelet_runs(
        log,
        Fault { facts, repeats_within: Some(RESTARTED_WITHIN), ended_by: None },
    );

    let reason = start::reason_for(log.snapshot, None, cause, why);
    let finding = fault.raise(
        verdicts,
        Severity::Critical,
        KUBELET,
        format!("kubelet exits at start: {}", reason.text),
    );
    for (fact, (cause, why)) in earlier
        .iter()
        .filter_map(|fact| Some((fact, start_failure(&fact.clue)?)))
        .take(super::MOST_QUOTED)
    {
        finding
            .quote([fact.last.evidence.clone()])
            .note("earlier", start::reason_for(log.snapshot, None, cause, why).text);
    }
    finding.fix(reason.fix).caused_by(&["unit-invalid"], KUBELET);
    match cause {
        StartFailure::UnknownFlag { flag } | StartFailure::BadFlagValue { flag } => {
            let search = format!(
                "grep -rn -e {} /etc/systemd/system /etc/default /etc/sysconfig /var/lib/kubelet/*.env",
                crate::rules::words::shell_word(format!("--{flag}"))
            );
            finding
                .unsettled("which file supplies the flag", format!("nodemend check, or {search}"))
                .caused_by(&["unit-needs-reload"], KUBELET)
        }
        StartFailure::ConfigMissing { .. } => finding.unsettled(
            "whether the node has joined a cluster: until then this is normal",
            "nodemend check, or ls /etc/kubernetes",
        ),
        StartFailure::Swap => {
            finding.unsettled("what turns swap on", "swapon --show; grep swap /etc/fstab")
        }
        _ => finding
            .unsettled("which setting is behind it", "nodemend check, or systemctl cat kubelet"),
    };
    match cause {
        StartFailure::BadNodeIp => finding.caused_by(&["node-ip-invalid"], KUBELET),
        StartFailure::CgroupDriver { .. } => {
            finding.caused_by(&["cgroup-driver-mismatch"], KUBELET)
        }
        StartFailure::RuntimeUnreachable { .. } => {
            finding.caused_by(&["runtime-unreachable"], &runtime_subject(log))
        }
        StartFailure::BootstrapKubeconfigMissing { .. } => {
            finding.caused_by(&["certificate-expiry"], &certificate_subject(log))
        }
        _ => finding,
    };
}

pub fn ip_invalid(log: &Log<'_>, verdicts: &mut Verdicts) {
    let shows_it = |clue: &Clue| {
        matches!(
            clue,
            Clue::Said(
                Message::NodeIpRefused { .. }
                    | Message::StartFailed { cause: StartFailure::BadNodeIp, .. }
            )
        )
    };
    let Some(fault) = log.fault(shows_it) else { return };
    let (summary, fault) = match &fault.latest().clue {
        Clue::Said(Message::NodeIpRefused { address: Some(address), why })
            if why.contains("not found") =>
        {
            (format!("kubelet's --node-ip is {address}, which no interface has"), fault)
        }
        Clue::Said(Message::NodeIpRefused { why, .. }) => {
            (format!("kubelet cannot use its --node-ip: {why}"), fault)
        }
        Clue::Said(Message::StartFailed { why, .. }) => {
            (format!("kubelet cannot use its --node-ip: {why}"), until_kubelet_runs(log, fault))
        }
        _ => return,
    };
    fault
        .raise(verdicts, Severity::Critical, KUBELET, summary)
        .unsettled("which addresses the host has, or which file sets the flag", "nodemend check, or ip -brief address; systemctl cat kubelet")
        .fix("set --node-ip to one of the host's addresses, then systemctl daemon-reload && systemctl restart kubelet")
        .caused_by(&["unit-needs-reload"], KUBELET);
}

pub fn address_missing(log: &Log<'_>, verdicts: &mut Verdicts) {
    let has_refused_ip = verdicts.has("node-ip-invalid", KUBELET);
    let shows_it = |clue: &Clue| match clue {
        Clue::LastWords { text, .. } => lacks_own_address(text) && !has_refused_ip,
        clue => *clue == Clue::Said(Message::NoNodeAddress),
    };
    let Some(fault) = log.fault(shows_it) else { return };
    let is_starting = log.is_at_start(&fault)
        && fault.facts.iter().all(|fact| matches!(fact.clue, Clue::Said(_)));
    fault
        .raise(
            verdicts,
            if is_starting { Severity::Info } else { Severity::Critical },
            KUBELET,
            "the node has no address: its list of addresses is empty",
        )
        .note("effect", crate::rules::node::address_missing::EFFECT)
        .unsettled(
            "whether kubelet waits for a cloud controller or finds no address itself",
            "nodemend check, or ip route; ps -o args -C kubelet",
        )
        .fix("give kubelet --node-ip, or get the cloud controller running")
        .caused_by(&["node-ip-invalid"], KUBELET);
}

fn runtime_subject(log: &Log<'_>) -> String {
    let endpoint = log.said().find_map(|(message, _)| match message {
        Message::StartFailed { cause: StartFailure::RuntimeUnreachable { endpoint }, .. } => {
            endpoint.as_deref()
        }
        _ => None,
    });
    endpoint.map_or("runtime", |endpoint| endpoint.trim_start_matches("unix://")).to_owned()
}

pub fn runtime_unreachable(log: &Log<'_>, verdicts: &mut Verdicts) {
    let shows_it = |clue: &Clue| {
        matches!(
            clue,
            Clue::Said(
                Message::RuntimeDown { .. }
                    | Message::StartFailed { cause: StartFailure::RuntimeUnreachable { .. }, .. }
            )
        )
    };
    let Some(fault) = log.fault(shows_it) else { return };
    let Clue::Said(Message::RuntimeDown { why } | Message::StartFailed { why, .. }) =
        &fault.latest().clue
    else {
        return;
    };
    let (summary, fix) = match () {
        () if why.contains("Unimplemented") || why.contains("unknown service") => (
            "the container runtime answers, but serves no CRI that kubelet can use",
            "take cri out of containerd's disabled_plugins, or upgrade the runtime; then restart it",
        ),
        () if why.contains("PLEG") && !why.contains("runtime is down") => (
            "the container runtime does not answer kubelet in time",
            "see why it hangs, then restart it",
        ),
        () => (
            "kubelet cannot reach the container runtime",
            "start the runtime, or point kubelet at the socket that it listens on",
        ),
    };
    // Old kubelets say that the runtime is down until they have first asked it.
    let is_starting = log.is_at_start(&fault)
        && fault.facts.iter().all(|fact| start_failure(&fact.clue).is_none());
    let fault = until_kubelet_runs(log, fault);
    let finding = fault.raise(
        verdicts,
        if is_starting { Severity::Info } else { Severity::Critical },
        &runtime_subject(log),
        summary,
    );
    finding
        .note("cause", why)
        .unsettled(
            "whether the runtime is stopped, hung or elsewhere",
            "nodemend check, or crictl info",
        )
        .fix(fix);
    RUNTIMES.iter().for_each(|unit| _ = finding.caused_by(&["unit-invalid", "unit-failing"], unit));
}

pub fn network_not_ready(log: &Log<'_>, verdicts: &mut Verdicts) {
    let Some(mut fault) =
        log.fault(|clue| matches!(clue, Clue::Said(Message::NetworkNotReady { .. })))
    else {
        return;
    };
    let reasons = fault.facts.iter().filter_map(|fact| {
        if let Clue::Said(Message::NetworkNotReady { why }) = &fact.clue { Some(why) } else { None }
    });
    let Some(why) = reasons.min_by_key(|why| !why.contains('/')) else { return };
    let says = |fault: &Fault<'_>, words| {
        fault.facts.iter().all(|fact| fact.last.evidence.text.contains(words))
    };
    // containerd starts before any add-on has written its file.
    let is_starting = says(&fault, "during init")
        || says(&fault, "Unable to update cni") && fault.seen().count < 3
        || log.is_at_start(&fault)
            && !fault.facts.iter().any(|fact| fact.last.evidence.text.contains("REMOVE"));
    if says(&fault, "load cni") {
        fault = fault.logged_once();
    }
    let pods_started = |clue: &Clue| matches!(clue, Clue::PodStarted { pod } if pod.name.as_ref().is_some_and(|name| name.starts_with("coredns")));
    let fault = until_ready(log, fault).until(log, |fact| pods_started(&fact.clue));
    fault
        .raise(
            verdicts,
            if is_starting { Severity::Info } else { Severity::Critical },
            network::SUBJECT,
            format!("the pod network is not ready: {why}"),
        )
        .note("effect", network::EFFECT)
        .unsettled("what the CNI directory holds now", "nodemend check, or ls -l /etc/cni/net.d")
        .fix(network::INSTALL_ADD_ON);
}

pub fn cgroup_driver_mismatch(log: &Log<'_>, verdicts: &mut Verdicts) {
    let shows_it = |clue: &Clue| {
        matches!(
            clue,
            Clue::Said(
                Message::CgroupDriverMismatch
                    | Message::StartFailed { cause: StartFailure::CgroupDriver { .. }, .. }
            )
        )
    };
    let Some(fault) = log.fault(shows_it) else { return };
    let (summary, fault) = match start_failure(&fault.latest().clue) {
        Some((StartFailure::CgroupDriver { kubelet, runtime }, _)) if !kubelet.is_empty() => {
            (cgroups::summary(kubelet, "the runtime", runtime), until_kubelet_runs(log, fault))
        }
        _ => ("kubelet and the runtime use different cgroup drivers".to_owned(), fault),
    };
    fault
        .raise(verdicts, Severity::Critical, KUBELET, summary)
        .unsettled("where each driver is set", "nodemend check, or grep -rni 'cgroup' /var/lib/kubelet/config.yaml /etc/containerd /etc/crio /etc/docker")
        .fix("make both systemd: cgroupDriver: systemd for kubelet, and the same for the runtime; restart what you changed");
}

pub fn certificate_subject(log: &Log<'_>) -> String {
    let path = log.said().find_map(|(message, _)| {
        if let Message::CertificateExpired { path, .. } = message { path.as_ref() } else { None }
    });
    path.map_or(CERTIFICATE.to_owned(), |path| path.display().to_string())
}

pub fn certificate_expiry(log: &Log<'_>, verdicts: &mut Verdicts) {
    of_kubelet(log, verdicts);
    for (is_servers, fault) in log.faults(|clue| {
        if let Clue::CertificateRefused { is_servers, .. } = clue {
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
        let at =
            if let Clue::CertificateRefused { at, .. } = fault.latest().clue { at } else { None };
        fault
            .raise(verdicts, severity, subject, expired(subject, at))
            .unsettled("which file holds it", LIST_CERTIFICATES)
            .fix("renew it and restart what uses it; on a kubeadm node, kubeadm certs renew all");
    }
}

fn expired(subject: &str, at: Option<jiff::Timestamp>) -> String {
    at.map_or(format!("{subject} has expired"), |at| format!("{subject} expired at {at:.0}"))
}

fn of_kubelet(log: &Log<'_>, verdicts: &mut Verdicts) {
    let Some(fault) =
        log.fault(|clue| matches!(clue, Clue::Said(Message::CertificateExpired { .. })))
    else {
        return;
    };
    let at = log.said().find_map(|(message, _)| {
        if let Message::CertificateExpired { at, .. } = message { *at } else { None }
    });
    let summary = expired(CERTIFICATE, at);
    fault
        .logged_once()
        .until(log, |fact| matches!(fact.clue, Clue::CertificateRenewed | Clue::NodeReady))
        .raise(verdicts, Severity::Critical, &certificate_subject(log), summary)
        .unsettled("which other certificates have expired", LIST_CERTIFICATES)
        .fix(crate::rules::node::certificate_expiry::NEW_KUBECONFIG);
}
