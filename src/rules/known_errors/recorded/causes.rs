//! Which known errors and findings of a recorded log hang under which.

use super::{Group, OF_ONE_POD, Raised, is_same, quotes};
use crate::model::{Finding, FindingId, Severity};
use crate::rules::Id;
use crate::rules::known_errors::of_findings::Explained;
use crate::rules::known_errors::rules::can_break;
use crate::rules::known_errors::{Entry, Explanation};

/// With these the runtime refuses to start a container.
const OF_STARTS: [Id; 4] =
    [Id::PodStartFailed, Id::CgroupFailed, Id::CgroupControllerMissing, Id::DevicePluginFailed];
const PROXY: &str = "kube-proxy";

pub(super) fn causes_of_error(
    own: &Raised<'_>,
    raised: &[Raised<'_>],
    others: &[Finding],
    explained: &Explained,
) -> Vec<FindingId> {
    let Explanation { entry, rule, .. } = own.group.explanation;
    let is_listed = |name: &str| entry.causes.contains(&name);
    let needs_proxy = is_listed(Id::ServiceProxyFailed.rule().name);
    let errors = raised.iter().filter(|other| {
        let cause = &other.group.explanation;
        let is_specific = !cause.entry.fallback && other.severity == Severity::Critical;
        let only_it_says_why = other.severity > Severity::Info
            && cause.value("reason").is_some()
            && own.group.explanation.value("reason").is_none();
        let mut pods = other.group.logged_by.iter().filter_map(|it| it.pod.name.as_deref());
        needs_proxy && other.severity > Severity::Info && pods.any(|it| it.starts_with(PROXY))
            || is_listed(cause.entry.id)
            || is_listed(&other.id.rule)
            || own.group.explanation.is_symptom() && can_break(cause.rule).contains(&rule)
            || entry.fallback && cause.rule == rule && (!cause.entry.fallback || only_it_says_why)
            || entry.is_of_chain()
                && !cause.entry.is_of_chain()
                && !cause.entry.fallback
                && cause.rule == rule
            || entry.fallback
                && is_specific
                && [Id::BootstrapFailed, Id::ProgramCrashed, Id::NodeNotReady].contains(&rule)
    });
    // The pod that it cannot reach, or that should have done what is missing.
    let peers = match rule {
        Id::ApiServerUnreachable | Id::ApiServerNotReady => vec!["kube-apiserver", "etcd"],
        Id::NodeNotRegistered if entry.fallback => vec!["kube-apiserver", "etcd"],
        Id::EtcdUnhealthy | Id::NetworkAgentFailed | Id::CniPluginFailed => {
            vec![&own.group.subject[..]]
        }
        _ => Vec::new(),
    };
    let findings = others.iter().filter(|other| {
        let is_down = other.is_any(&[Id::PodCrashLoop, Id::SandboxLoop])
            && peers.iter().any(|peer| other.subject.contains(peer))
            && !is_logged_by(&own.group, &other.subject);
        let breaks_it = Id::of(other).is_some_and(|cause| can_break(cause).contains(&rule));
        let is_runtime =
            ["containerd", "crio", "docker"].iter().any(|it| other.subject.contains(it));
        let is_explained_by = |fits: &dyn Fn(&Entry) -> bool| {
            explained.iter().any(|(id, it)| fits(it.entry) && *id == other.id())
        };
        let says_less = || !entry.fallback && is_explained_by(&|its| its.fallback);
        if is_explained_by(&|its| its.causes.contains(&entry.id)) {
            return false;
        }
        is_down
            || needs_proxy && other.is_any(&OF_ONE_POD) && other.subject.contains(PROXY)
            || is_listed(&other.rule)
            || other.severity > Severity::Info && is_explained_by(&|its| is_listed(its.id))
            || other.is(rule) && !other.is_any(&OF_ONE_POD) && !says_less()
            || own.group.explanation.is_symptom() && breaks_it
            || rule == Id::RuntimeUnreachable && other.is(Id::UnitFailing) && is_runtime
            || entry.fallback && other.is_any(&[Id::KubeletStartFailed, Id::RuntimeUnreachable])
    });
    // One error about two ports, files or images has one cause more often than two.
    let first = raised.iter().find(|other| other.group.explanation.entry.id == entry.id);
    let first = first.filter(|_| own.severity > Severity::Info).map(|it| it.id.clone());
    errors.map(|cause| cause.id.clone()).chain(findings.map(Finding::id)).chain(first).collect()
}

/// Whether the pod, or another of its DaemonSet, is what logged the error.
fn is_logged_by(group: &Group<'_>, subject: &str) -> bool {
    let pod = subject.rsplit('/').next().unwrap_or(subject);
    let stem = |name: &'_ str| name.rsplit_once('-').map_or(name, |(stem, _)| stem).to_owned();
    let names = group.logged_by.iter().filter_map(|container| container.pod.name.as_deref());
    names.map(stem).any(|name| name == stem(pod)) || group.explanation.entry.is_of_pod(pod)
}

/// kubelet backs off from a container that cannot be started as it does from one that exits.
fn never_starts(finding: &Finding, error: &Explanation) -> bool {
    finding.is(Id::PodCrashLoop)
        && finding.notes.iter().all(|note| note.label != "cause")
        && OF_STARTS.iter().any(|rule| error.is_or_wraps(*rule))
        && error.value("pod").is_none_or(|pod| finding.subject.ends_with(pod))
}

pub(super) fn causes_of_finding(
    finding: &Finding,
    explained: &Explained,
    raised: &[Raised<'_>],
    others: &[Finding],
) -> Vec<FindingId> {
    let id = finding.id();
    let own = explained.iter().find(|(own, _)| *own == id).map(|(_, explanation)| explanation);
    let is_open = own.is_none_or(Explanation::is_symptom);
    // The line that names the pod may not be the one that has the reason.
    let stops_add_on = raised.iter().any(|it| {
        it.group.explanation.rule == Id::ImagePullFailed && it.severity == Severity::Critical
    });
    let errors = raised.iter().filter(|Raised { group, severity, id: cause }| {
        let Explanation { entry, rule, .. } = group.explanation;
        let is_listed = |own: &Explanation| {
            own.entry.causes.iter().any(|name| [entry.id, &cause.rule].contains(name))
        };
        // The network add-on's pod comes only once the node is in the cluster.
        let keeps_out = [Id::KubeletUnauthorized, Id::NodeNotRegistered, Id::ApiServerUnreachable];
        // The kernel names the device, and a program only its errno.
        let says_less = entry.is_of_chain() && rule == Id::StorageError;
        let explains = finding.is_any(can_break(rule))
            || finding.is(Id::NetworkNotReady) && keeps_out.contains(&rule)
            || finding.is(Id::NetworkNotReady)
                && stops_add_on
                && rule == Id::ImagePullFailed
                && *severity > Severity::Info
            || finding.is(rule) && rule != Id::PodCrashLoop && !says_less
            || finding.is(Id::PodCrashLoop) && is_logged_by(group, &finding.subject)
            || finding.is(Id::PodCrashLoop)
                && [Id::RuntimeBinaryMissing, Id::RuntimeStateCorrupt].contains(&rule)
            || finding.is(Id::UnitFailing) && *severity == Severity::Critical && !entry.transient;
        own.is_some_and(|own| is_same(group, own) || is_listed(own))
            || group.episode.facts.iter().any(|fact| quotes(finding, fact))
            || is_open && !entry.fallback && explains
            || own.is_none() && never_starts(finding, &group.explanation)
    });
    // With no line of its own to stand for a cause, the first pod that it stops does.
    let first = own.filter(|own| !own.entry.fallback).and_then(|own| {
        explained.iter().find(|(other, explanation)| {
            other.rule == id.rule
                && explanation.entry.id == own.entry.id
                && explanation.subject() == own.subject()
        })
    });
    let listed = own.map(|own| own.entry.causes).filter(|causes| !causes.is_empty());
    let listed = listed.and_then(|causes| {
        others.iter().find(|it| it.severity > Severity::Info && causes.contains(&it.rule.as_str()))
    });
    let causes = errors.map(|cause| &cause.id).chain(first.map(|(id, _)| id)).cloned();
    causes.chain(listed.map(Finding::id)).collect()
}
