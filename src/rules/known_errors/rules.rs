//! The rules that only known errors raise, and which findings an error of any rule can bring about.

use crate::model::SourceId;
use crate::rules::{Family, Id, Rule};
use crate::track::timing::{REPEAT, Timing};

const fn of_entries(name: &'static str, family: Family, means: &'static str) -> Rule {
    Rule {
        name,
        family,
        means,
        severity: "that of the known error; on a node, info unless a vital sign or a pod that it can break is failing",
        details: "Its findings come from known errors, which docs/reference/known-errors.md lists. On a node, one ends 90 seconds after it was last logged.",
        needs: &[SourceId::Journal],
        timing: Timing { log_expires: REPEAT, ..Timing::DEFAULT },
        causes: &[],
        patterns: &[],
        check: |_, _, _| {},
        read_log: None,
    }
}

pub const NODE_NOT_REGISTERED: Rule = of_entries(
    "node-not-registered",
    Family::Node,
    "kubelet has no Node object, or may not have the one that it asks for",
);
pub const BOOTSTRAP_FAILED: Rule = of_entries(
    "bootstrap-failed",
    Family::Node,
    "kubeadm, k3s, RKE2 or the like cannot set the node up",
);
pub const VERSION_MISMATCH: Rule = of_entries(
    "version-mismatch",
    Family::Node,
    "two parts of the node or the cluster are of versions that do not work together",
);
pub const TLS_FAILED: Rule = of_entries(
    "tls-failed",
    Family::Node,
    "a certificate or a key is not accepted, for another reason than its age",
);
pub const DNS_FAILED: Rule = of_entries("dns-failed", Family::Node, "a name cannot be resolved");
pub const CONNECTION_FAILED: Rule = of_entries(
    "connection-failed",
    Family::Node,
    "a peer other than the API server, etcd or the runtime does not answer",
);
pub const ACCESS_DENIED: Rule = of_entries(
    "access-denied",
    Family::Node,
    "file permissions, a security module or RBAC refuse a part of the node",
);
pub const FILE_UNUSABLE: Rule = of_entries(
    "file-unusable",
    Family::Node,
    "a file that a part of the node needs is missing, damaged or of the wrong kind",
);
pub const RUNTIME_STUCK: Rule =
    of_entries("runtime-stuck", Family::Node, "the runtime runs, and does not finish its work");
pub const RUNTIME_STATE_CORRUPT: Rule = of_entries(
    "runtime-state-corrupt",
    Family::Node,
    "the runtime's records, snapshots or layers are damaged",
);
pub const CGROUP_FAILED: Rule =
    of_entries("cgroup-failed", Family::Node, "a cgroup cannot be made or set");
pub const CNI_PLUGIN_FAILED: Rule = of_entries(
    "cni-plugin-failed",
    Family::Node,
    "a CNI plugin cannot add or remove a pod's network",
);
pub const NETWORK_AGENT_FAILED: Rule = of_entries(
    "network-agent-failed",
    Family::Node,
    "the network add-on's agent on this node is down or in error",
);
pub const SERVICE_PROXY_FAILED: Rule =
    of_entries("service-proxy-failed", Family::Node, "the rules for Services cannot be written");
pub const CSI_DRIVER_FAILED: Rule = of_entries(
    "csi-driver-failed",
    Family::Pods,
    "a storage driver is not registered, or cannot attach or stage a volume",
);
pub const CONTROL_PLANE_FAILED: Rule = of_entries(
    "control-plane-failed",
    Family::StaticPods,
    "a part of the control plane cannot start or do its work",
);
pub const CLOUD_PROVIDER_FAILED: Rule = of_entries(
    "cloud-provider-failed",
    Family::Node,
    "the cloud's metadata, credentials or API fail the node",
);
pub const DEVICE_PLUGIN_FAILED: Rule = of_entries(
    "device-plugin-failed",
    Family::Node,
    "a GPU or another device cannot be given to pods",
);
pub const POD_REJECTED: Rule =
    of_entries("pod-rejected", Family::Pods, "kubelet does not admit a pod");
pub const POD_STUCK_TERMINATING: Rule =
    of_entries("pod-stuck-terminating", Family::Pods, "a pod cannot be stopped or cleaned up");
pub const PROGRAM_CRASHED: Rule = of_entries(
    "program-crashed",
    Family::Node,
    "a part of the node has panicked, or has met a known bug",
);

pub const UNEXPLAINED_ERRORS: Rule = Rule {
    severity: "info; warning if a program ended with one of them",
    details: "Only `analyze` raises it. It groups and counts the errors that no rule, known error or harmless entry matches.",
    ..of_entries("unexplained-errors", Family::Node, "a log has errors that nodemend does not know")
};

/// The rules whose findings an error of `rule` can bring about. None of them is ever repaired, so
/// to hang one under a known error keeps no repair from happening.
pub(super) fn can_break(rule: Id) -> &'static [Id] {
    use Id::*;
    match rule {
        ApiServerUnreachable | KubeletUnauthorized | TlsFailed | DnsFailed | CertificateExpiry
        | ClockUnsynchronised | CloudProviderFailed | VersionMismatch => {
            &[NodeLeaseNotRenewed, NodeNotReady, NodeNotRegistered]
        }
        NetworkNotReady => &[NodeNotReady],
        NodeNotRegistered => &[NodeLeaseNotRenewed, NodeNotReady],
        EtcdUnhealthy | ControlPlaneFailed => {
            &[ApiServerUnreachable, ApiServerNotReady, StaticPodUnhealthy]
        }
        RuntimeStuck | RuntimeStateCorrupt | RuntimeConfigInvalid | RuntimeBinaryMissing => {
            &[RuntimeUnreachable, NodeNotReady, KubeletUnresponsive, SandboxLoop, PodStartFailed]
        }
        CniPluginFailed | NetworkAgentFailed | CniConfigInvalid | PodAddressesExhausted => {
            &[NetworkNotReady, NodeNotReady, SandboxLoop, PodStartFailed]
        }
        CgroupFailed | CgroupControllerMissing | AccessDenied | DevicePluginFailed => {
            &[SandboxLoop, PodStartFailed]
        }
        CsiDriverFailed => &[VolumeMountFailed],
        DiskSpaceLow | FilesystemReadOnly | StorageError | KernelLimitReached
        | ResourcePressure | OomKill => &[
            RuntimeUnreachable,
            RuntimeStuck,
            NodeNotReady,
            KubeletUnresponsive,
            SandboxLoop,
            VolumeMountFailed,
            PodStartFailed,
            PodRejected,
        ],
        _ => &[],
    }
}
