use std::collections::BTreeMap;

use super::static_pods::is_static;
use super::{Fault, KUBELET, Log, PASSING, Unsettled};
use crate::formats::container_log::{Peer, missing_file, waits_for_peer};
use crate::formats::control_plane::PROGRAMS;
use crate::formats::messages::{Message, PodRef};
use crate::formats::recorded::{Clue, Container};
use crate::model::{Finding, PodName, Severity};
use crate::rules::Verdicts;
use crate::rules::node::address_missing::lacks_own_address;
use crate::rules::node::network_not_ready;
use crate::rules::pods::sandbox_loop::diagnose;
use crate::rules::static_pods::expected::consequence;
use crate::rules::words::shell_word;

/// A pod, or where only that is known, one of its containers.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pod {
    namespace: Option<String>,
    name: Option<String>,
    container: String,
}

impl Pod {
    pub fn subject(&self) -> String {
        match (&self.namespace, &self.name) {
            (Some(namespace), Some(name)) => format!("{namespace}/{name}"),
            (_, Some(name)) => name.clone(),
            _ if self.container.is_empty() => "an unnamed pod".to_owned(),
            _ => self.container.clone(),
        }
    }

    /// Which part of the control plane it is.
    fn component(&self) -> Option<&'static str> {
        let name = self.name.as_ref().unwrap_or(&self.container);
        let is_elsewhere = self.namespace.as_ref().is_some_and(|namespace| {
            namespace != "kube-system" && !namespace.starts_with("openshift-")
        });
        PROGRAMS.into_iter().find(|program| {
            !is_elsewhere
                && name
                    .strip_prefix(program)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
        })
    }
}

/// Lines say different amounts about the same pod. This fills in what one leaves out from the others.
pub struct Pods<'a> {
    log: &'a Log<'a>,
    namespaces: BTreeMap<&'a str, Option<&'a str>>,
    names_by_uid: BTreeMap<&'a str, &'a str>,
    /// The one pod in trouble that has a container, or a volume, of this name.
    by_part: BTreeMap<&'a str, Option<&'a str>>,
    good_news: BTreeMap<Option<&'a str>, Vec<usize>>,
}

fn note_unique<'a>(known: &mut BTreeMap<&'a str, Option<&'a str>>, key: &'a str, value: &'a str) {
    let entry = known.entry(key).or_insert(Some(value));
    *entry = entry.filter(|known| *known == value);
}

fn crashed(clue: &Clue) -> Option<(&PodRef, &str)> {
    match clue {
        Clue::Said(Message::CrashLoopBackOff { pod, container }) => Some((pod, container)),
        Clue::ContainerDown { container, .. } | Clue::LastWords { container, .. } => {
            Some((&container.pod, &container.name))
        }
        _ => None,
    }
}

impl<'a> Pods<'a> {
    pub fn of(log: &'a Log<'a>) -> Self {
        let mut pods = Self {
            log,
            namespaces: BTreeMap::new(),
            names_by_uid: BTreeMap::new(),
            by_part: BTreeMap::new(),
            good_news: BTreeMap::new(),
        };
        for (clue, _) in log.facts() {
            let Some((pod, name)) = clue.pod().and_then(|pod| Some((pod, pod.name.as_deref()?)))
            else {
                continue;
            };
            pod.namespace
                .iter()
                .for_each(|namespace| note_unique(&mut pods.namespaces, name, namespace));
            pods.names_by_uid.extend(pod.uid.as_deref().map(|uid| (uid, name)));
            if let Clue::Said(Message::MountFailed { volume, .. }) = clue {
                note_unique(&mut pods.by_part, volume, name);
            } else if let Some((_, container)) = crashed(clue) {
                let component = PROGRAMS.into_iter().find(|program| name.starts_with(program));
                [container, ""]
                    .into_iter()
                    .chain(component)
                    .for_each(|part| note_unique(&mut pods.by_part, part, name));
            }
        }
        for (index, (clue, _)) in log.facts().enumerate().filter(|(_, (clue, _))| clue.is_routine())
        {
            pods.good_news
                .entry(clue.pod().and_then(|pod| pods.name_of(pod)))
                .or_default()
                .push(index);
        }
        pods
    }

    fn name_of(&self, pod: &'a PodRef) -> Option<&'a str> {
        pod.name.as_deref().or_else(|| self.names_by_uid.get(pod.uid.as_deref()?).copied())
    }

    pub fn complete(&self, pod: &PodRef) -> Pod {
        let namespace =
            pod.namespace.as_deref().or_else(|| *self.namespaces.get(pod.name.as_deref()?)?);
        Pod {
            namespace: namespace.map(str::to_owned),
            name: pod.name.clone(),
            container: String::new(),
        }
    }

    /// `part` is the name of a container or volume, which may lead to the pod.
    fn with_part(&self, pod: &PodRef, part: &str) -> Pod {
        let name = pod
            .name
            .clone()
            .or_else(|| self.by_part.get(part).copied().flatten().map(str::to_owned));
        self.complete(&PodRef { name, ..pod.clone() })
    }

    fn of_container(&self, pod: &PodRef, container: &str) -> Pod {
        let pod = self.with_part(pod, container);
        Pod {
            container: if pod.name.is_none() { container.to_owned() } else { String::new() },
            ..pod
        }
    }

    fn until(&self, fault: Fault<'a>, pod: &Pod, ends_it: impl Fn(&Clue) -> bool) -> Fault<'a> {
        let news = self.good_news.get(&pod.name.as_deref()).into_iter().flatten();
        let news = news.filter_map(|&index| self.log.recorded.facts.get(index));
        let is_its_own = |clue: &Clue| {
            clue.pod().is_some_and(|own| {
                own.namespace.is_none() || pod.namespace.is_none() || own.namespace == pod.namespace
            })
        };
        fault.until_any(news.filter(|fact| {
            is_its_own(&fact.clue)
                && (matches!(fact.clue, Clue::PodRemoved { .. }) || ends_it(&fact.clue))
        }))
    }

    pub fn until_running(&self, fault: Fault<'a>, pod: &Pod) -> Fault<'a> {
        self.until(fault, pod, |clue| {
            matches!(clue, Clue::PodStarted { .. } | Clue::ContainerUp { .. })
        })
    }

    /// `ordinary` is for a pod that is known to be somebody's workload.
    fn severity(&self, pod: &Pod, fault: &Fault<'_>, ordinary: Severity) -> Severity {
        let is_nodes_own = pod.component().is_some()
            || fault.facts.iter().filter_map(|fact| fact.clue.pod()).any(is_static);
        match &pod.namespace {
            _ if is_nodes_own => Severity::Critical,
            Some(namespace) if self.log.config.pods.is_infrastructure(namespace) => {
                Severity::Critical
            }
            Some(_) => ordinary,
            None => Severity::Warning,
        }
    }

    fn crashes(&self) -> Vec<Crash<'a>> {
        let faults = self
            .log
            .faults(|clue| crashed(clue).map(|(pod, container)| self.of_container(pod, container)));
        let crashes = faults.into_iter().map(|(pod, fault)| {
            let containers =
                || fault.facts.iter().filter_map(|fact| crashed(&fact.clue)).map(|(_, name)| name);
            let container = containers().find(|name| !name.is_empty()).unwrap_or_default();
            let words = Fault::of(
                fault
                    .facts
                    .iter()
                    .copied()
                    .filter(|fact| matches!(fact.clue, Clue::LastWords { .. }))
                    .collect(),
            );
            let why = words.as_ref().and_then(|words| {
                if let Clue::LastWords { text, .. } = &words.latest().clue {
                    Some(text.as_str())
                } else {
                    None
                }
            });
            let is_loop = words.as_ref().is_none_or(|words| {
                words.facts.len() < fault.facts.len() || words.seen().count > 1
            });
            let is_it = |own: &Container| {
                own.name == container
                    || own.name.is_empty()
                    || container.is_empty() && pod.name.is_some()
            };
            let fault = self.until(fault.clone(), &pod, |clue| match clue {
                Clue::ContainerUp { container } => is_it(container),
                // The next run's log says nothing about a loop that kubelet sees.
                Clue::ContainerLogged { container } => {
                    is_it(container)
                        && fault
                            .facts
                            .iter()
                            .all(|fact| matches!(fact.clue, Clue::LastWords { .. }))
                }
                _ => false,
            });
            Crash { pod, container, why, is_loop, fault }
        });
        crashes.collect()
    }
}

struct Crash<'a> {
    pod: Pod,
    container: &'a str,
    why: Option<&'a str>,
    is_loop: bool,
    fault: Fault<'a>,
}

impl Crash<'_> {
    fn title(&self) -> String {
        match (self.container, &self.pod.name) {
            ("", None) => "a container".to_owned(),
            ("", Some(_)) => format!("a container of {}", self.pod.subject()),
            (container, None) => format!("container {container}"),
            (container, Some(_)) => format!("container {container} of {}", self.pod.subject()),
        }
    }
}

fn note_windows(log: &Log<'_>, finding: &mut Finding) {
    let is_windows = log.facts().any(|(clue, _)| *clue == Clue::Windows);
    let is_linux_path = |clue: &Clue| matches!(clue, Clue::Said(Message::MountFailed { host_path: Some(path), .. }) if path.starts_with("/"));
    let is_wrong_image = |clue: &Clue| matches!(clue, Clue::Said(Message::SandboxFailed { why, .. } | Message::ContainerNotStarted { why, .. }) if why.contains("linux") || why.contains("no matching manifest"));
    if is_windows && log.facts().any(|(clue, _)| is_linux_path(clue) || is_wrong_image(clue)) {
        finding.note("likely", "these are Linux pods on a Windows node");
        finding.fix(
            "keep Linux DaemonSets off the node with the nodeSelector kubernetes.io/os: linux",
        );
    }
}

pub fn crash_loop(log: &Log<'_>, verdicts: &mut Verdicts) {
    let pods = Pods::of(log);
    let crashes = pods.crashes();
    for crash in &crashes {
        let (subject, why) = (crash.pod.subject(), crash.why.unwrap_or_default());
        let peer = waits_for_peer(why);
        let severity = match pods.severity(&crash.pod, &crash.fault, Severity::Info) {
            _ if crash.why.is_none() && log.is_at_start(&crash.fault) => Severity::Info,
            // Any restart of the API server makes a healthy scheduler exit once.
            severity if !crash.is_loop && peer == Some(Peer::ApiServer) => {
                severity.min(Severity::Warning)
            }
            severity => severity,
        };
        let state = if crash.is_loop { "keeps exiting" } else { "exits" };
        let ending = crash.why.map_or(String::new(), |why| format!(": {why}"));
        let finding = crash.fault.raise(
            verdicts,
            severity,
            &subject,
            format!("{} {state}{ending}", crash.title()),
        );
        let restarts = crash.fault.facts.iter().filter_map(|fact| {
            if let Clue::ContainerDown { restarts, .. } = fact.clue { Some(restarts) } else { None }
        });
        restarts.max().map(|restarts| finding.note("exit", format!("at attempt {restarts}")));
        let component = crash.pod.component();
        component
            .and_then(|name| consequence(&PodName::new("kube-system", name)))
            .map(|effect| finding.note("effect", effect));
        let name =
            if crash.container.is_empty() { component.unwrap_or("NAME") } else { crash.container };
        let question = if crash.why.is_some() {
            "what was changed before it began"
        } else {
            "why it exits, unless it is the container's own"
        };
        finding.unsettled(
            question,
            format!(
                "nodemend check, or crictl logs $(crictl ps -aq --latest --name {})",
                shell_word(name)
            ),
        );
        finding.fix(match component {
            Some(component) if peer.is_none() => {
                format!("remove the cause; if {component}'s manifest was edited, undo that")
            }
            _ => "remove the cause".to_owned(),
        });

        finding.caused_by(&["pod-file-missing", "volume-mount-failed", "sandbox-loop"], &subject);
        if lacks_own_address(why) {
            finding.caused_by(&["node-ip-invalid", "node-address-missing"], KUBELET);
        }
        let needs: &[&str] = match (peer, component) {
            (Some(Peer::Etcd), _) | (_, Some("kube-apiserver"))
                if peer.is_some() || crash.why.is_none() =>
            {
                &["etcd"]
            }
            (Some(_), _) => &["kube-apiserver", "etcd"],
            _ => &[],
        };
        for other in crashes
            .iter()
            .filter(|other| other.pod.component().is_some_and(|name| needs.contains(&name)))
        {
            finding.caused_by(&["pod-crash-loop"], &other.pod.subject());
        }
    }
}

pub fn file_missing(log: &Log<'_>, verdicts: &mut Verdicts) {
    let pods = Pods::of(log);
    for crash in pods.crashes() {
        let Some(path) = crash.why.and_then(missing_file).filter(|path| path.is_absolute()) else {
            continue;
        };
        let (subject, severity) =
            (crash.pod.subject(), pods.severity(&crash.pod, &crash.fault, Severity::Info));
        crash
            .fault
            .raise(
                verdicts,
                severity,
                &subject,
                format!("{} cannot see {}", crash.title(), path.display()),
            )
            .unsettled(
                "whether the file is absent or no mount covers it",
                "nodemend check, or crictl inspect on the container for its mounts",
            )
            .fix("provide the file, or the volume or Secret that holds it")
            .caused_by(&["volume-mount-failed"], &subject);
    }
}

pub fn volume_mount_failed(log: &Log<'_>, verdicts: &mut Verdicts) {
    /// What every kubelet says for a moment when it starts, or when a pod is deleted.
    const TRANSIENT: [&str; 3] = ["failed to sync ", "not registered", "failed to fetch token"];
    let pods = Pods::of(log);
    let of_pod = |clue: &Clue| {
        if let Clue::Said(Message::MountFailed { pod, volume, .. }) = clue {
            Some(pods.with_part(pod, volume))
        } else {
            None
        }
    };
    for (pod, mut fault) in log.faults(of_pod) {
        let failure = |clue: &'_ Clue| match clue.clone() {
            Clue::Said(Message::MountFailed { volume, why, host_path, wanted, .. }) => {
                Some((volume, why, host_path, wanted))
            }
            _ => None,
        };
        // kubelet's line about a timeout names the volume again, without a cause.
        let is_vague = |why: &str| {
            why.starts_with("timed out") || TRANSIENT.iter().any(|words| why.contains(words))
        };
        fault.facts.sort_by_key(|fact| {
            failure(&fact.clue).map(|(_, why, host_path, _)| (host_path.is_none(), is_vague(&why)))
        });
        let failures: Vec<_> = fault.facts.iter().filter_map(|fact| failure(&fact.clue)).collect();
        let Some((volume, _, host_path, _)) = failures.first() else { continue };
        let is_transient =
            failures.iter().all(|(_, why, ..)| TRANSIENT.iter().any(|words| why.contains(words)));
        let severity = match is_transient
            && fault.lasted() < PASSING
            && fault.seen().count < 10 * failures.len() as u64
        {
            true => Severity::Info,
            // A host path is the node's business, whoever's pod wants it.
            false => pods.severity(
                &pod,
                &fault,
                if host_path.is_some() { Severity::Warning } else { Severity::Info },
            ),
        };
        let fault = pods.until(
            pods.until_running(fault, &pod),
            &pod,
            |clue| matches!(clue, Clue::VolumeMounted { volume: mounted, .. } if mounted == volume),
        );
        let subject = pod.subject();
        let finding = fault.raise(
            verdicts,
            severity,
            &subject,
            format!("volume {volume} of {subject} cannot be set up"),
        );
        for (index, (volume, why, ..)) in failures.iter().enumerate().take(super::MOST_QUOTED * 2) {
            if index == 0 || !is_vague(why) {
                finding.note("cause", format!("{volume}: {why}"));
            }
        }
        let paths: Vec<_> = failures
            .iter()
            .filter_map(|(_, _, path, _)| path.as_ref().map(shell_word))
            .take(super::MOST_QUOTED * 2)
            .collect();
        if paths.is_empty() {
            finding.unsettled("whether what the volume refers to exists now", "nodemend check");
            finding.fix("provide what the volume refers to, or correct the pod");
        } else {
            finding.unsettled("what is at the path now", format!("ls -ld {}", paths.join(" ")));
            finding.fix("put what the volume wants at that path, or correct the volume");
        }
        note_windows(log, finding);
    }
}

pub fn sandbox_loop(log: &Log<'_>, verdicts: &mut Verdicts) {
    /// Once is normal after a reboot.
    const RECREATIONS: u64 = 3;
    let pods = Pods::of(log);
    let of_pod = |clue: &Clue| match clue {
        Clue::Said(Message::SandboxFailed { pod, .. } | Message::SandboxRecreated { pod, .. }) => {
            Some(pods.complete(pod))
        }
        _ => None,
    };
    let mut faults = log.faults(of_pod);
    // Lines that name no pod come with others that do.
    match &mut faults[..] {
        [(Pod { name: None, .. }, unnamed), (_, named)] => named.facts.append(&mut unnamed.facts),
        [(Pod { name: None, .. }, unnamed), _, ..] => unnamed.facts.clear(),
        _ => {}
    }
    faults.retain(|(_, fault)| !fault.facts.is_empty());
    let mut first_with_cause = BTreeMap::new();
    for (pod, fault) in faults {
        let why = fault.facts.iter().rev().find_map(|fact| {
            if let Clue::Said(Message::SandboxFailed { why, .. }) = &fact.clue {
                Some(why)
            } else {
                None
            }
        });
        let many_times = fault.facts.iter().any(|fact| {
            matches!(fact.clue, Clue::Said(Message::SandboxRecreated { many_times: true, .. }))
        });
        if why.is_none()
            && !many_times
            && (fault.seen().count < RECREATIONS || fault.lasted() > PASSING * 2)
        {
            continue;
        }
        let subject = pod.subject();
        // A sandbox is the node's to provide, whoever's pod it is for.
        let severity = if log.is_at_start(&fault) {
            Severity::Info
        } else {
            pods.severity(&pod, &fault, Severity::Warning)
        };
        let finding = if let Some(why) = why {
            let (cause, _, fix) = diagnose(log.snapshot, why);
            let finding = pods.until_running(fault, &pod).raise(
                verdicts,
                severity,
                &subject,
                format!("the sandbox of {subject} cannot be created"),
            );
            finding
                .note("cause", &cause)
                .fix(fix)
                .unsettled("what the runtime's configuration is", "nodemend check, or crictl info");
            if why.contains("network") {
                finding.caused_by(&["network-not-ready"], network_not_ready::SUBJECT);
            }
            finding.caused_by(
                &["sandbox-loop"],
                first_with_cause.entry(cause).or_insert_with(|| subject.clone()),
            )
        } else {
            let finding = pods.until(fault, &pod, |_| false).raise(
                verdicts,
                severity,
                &subject,
                format!("the sandbox of {subject} keeps being recreated"),
            );
            finding.unsettled(
                "what kills the sandbox",
                "nodemend check, or crictl pods and the runtime's log",
            );
            finding
                .fix(crate::rules::pods::sandbox_loop::FIND_THE_KILLER)
                .caused_by(&["cgroup-driver-mismatch"], KUBELET)
        };
        note_windows(log, finding);
    }
}
