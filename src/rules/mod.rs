//! The rules: pure functions from a snapshot to findings. Each has a file, with its documentation.

pub mod custom;
pub mod known_errors;
pub mod log_parser;
mod pattern;
pub mod preflight;
mod shared;
#[cfg(test)]
mod tests;

use self::pattern::{Pattern, Read};
use crate::config::Config;
use crate::derive::episodes::Log;
use crate::derive::vitals;
use crate::model::{BuiltIn, Finding, Snapshot, SourceId};
use crate::track::Findings;
use crate::track::timing::Timing;
use crate::track::{self, RuleInfo};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Units,
    StaticPods,
    Pods,
    Node,
    Host,
}

pub struct Rule {
    pub name: &'static str,
    pub family: Family,
    /// One line, as it completes "the rule means that ...".
    pub means: &'static str,
    /// When it has which severity.
    pub severity: &'static str,
    /// Markdown paragraphs: how it decides, and what it leaves alone.
    pub details: &'static str,
    /// While one of these is blind, the rule neither raises nor clears anything.
    pub needs: &'static [SourceId],
    pub timing: Timing,
    /// The rules whose finding about the same subject explains one of this rule's, likeliest first.
    pub causes: &'static [Id],
    /// The log lines that are its own. The first rule that knows a line has it.
    pub patterns: &'static [Pattern],
    pub check: fn(&Snapshot, &Config, &mut Findings),
    /// For recorded logs. A rule that only compares files with one another leaves nothing in those.
    pub read_log: Option<fn(&Log<'_>, &mut Findings)>,
}

impl Rule {
    fn info(&self) -> RuleInfo {
        RuleInfo {
            name: self.name.to_owned(),
            is_custom: false,
            sources: self.needs,
            timing: self.timing,
            causes: self.causes.iter().map(|cause| cause.name()).collect(),
        }
    }
}

macro_rules! registry {
    ($($id:ident => $module:ident,)* ; $($known:ident => $rule:ident,)*) => {
        $(pub mod $module;)*

        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Id { $($id,)* $($known,)* }

        impl Id {
            pub const ALL: &[Self] = &[$(Self::$id,)* $(Self::$known,)*];
            /// Those that only known errors raise.
            pub const OF_KNOWN_ERRORS: &[Self] = &[$(Self::$known,)*];

            pub fn rule(self) -> &'static Rule {
                match self {
                    $(Self::$id => &$module::RULE,)*
                    $(Self::$known => &known_errors::rules::$rule,)*
                }
            }
        }
    };
}

// A rule may ask whether one before it has a finding.
registry! {
    UnitNeedsReload => unit_needs_reload,
    UnitNeedsRestart => unit_needs_restart,
    UnitSettingIgnored => unit_setting_ignored,
    UnitInvalid => unit_invalid,
    KubeletStartFailed => kubelet_start_failed,
    UnitFailing => unit_failing,
    StaticPodPathMissing => static_pod_path_missing,
    ManifestMissing => manifest_missing,
    ManifestInvalid => manifest_invalid,
    ManifestDuplicate => manifest_duplicate,
    ManifestNotApplied => manifest_not_applied,
    PodCrashLoop => pod_crash_loop,
    PodFileMissing => pod_file_missing,
    VolumeMountFailed => volume_mount_failed,
    SandboxLoop => sandbox_loop,
    NodeIpInvalid => node_ip_invalid,
    NodeAddressMissing => node_address_missing,
    RuntimeUnreachable => runtime_unreachable,
    NetworkNotReady => network_not_ready,
    CgroupDriverMismatch => cgroup_driver_mismatch,
    CertificateExpiry => certificate_expiry,
    EditSetAside => edit_set_aside,
    KubeletDown => kubelet_down,
    KubeletUnresponsive => kubelet_unresponsive,
    StaticPodUnhealthy => static_pod_unhealthy,
    NodeLeaseNotRenewed => node_lease_not_renewed,
    NodeNotReady => node_not_ready,
    NodeNotStable => node_not_stable,
    KubeletNotEnabled => kubelet_not_enabled,
    ApiServerUnreachable => api_server_unreachable,
    ApiServerDown => api_server_down,
    KubeletUnauthorized => kubelet_unauthorized,
    ApiServerNotReady => api_server_not_ready,
    StaticPodMisconfigured => static_pod_misconfigured,
    ManifestSettingIgnored => manifest_setting_ignored,
    UpgradeUnsupported => upgrade_unsupported,
    EtcdUnhealthy => etcd_unhealthy,
    ImagePullFailed => image_pull_failed,
    PodStartFailed => pod_start_failed,
    KubeletSettingIgnored => kubelet_setting_ignored,
    FileIgnored => file_ignored,
    RuntimeConfigInvalid => runtime_config_invalid,
    RuntimeBinaryMissing => runtime_binary_missing,
    CniConfigInvalid => cni_config_invalid,
    PodAddressesExhausted => pod_addresses_exhausted,
    CheckpointInvalid => checkpoint_invalid,
    KubeletConfigInvalid => kubelet_config_invalid,
    DiskSpaceLow => disk_space_low,
    FilesystemReadOnly => filesystem_read_only,
    KernelLimitReached => kernel_limit_reached,
    ResourcePressure => resource_pressure,
    ClockUnsynchronised => clock_unsynchronised,
    SysctlWrong => sysctl_wrong,
    KernelModuleMissing => kernel_module_missing,
    CgroupControllerMissing => cgroup_controller_missing,
    PortInUse => port_in_use,
    TrafficBlocked => traffic_blocked,
    KubeletApiUnusable => kubelet_api_unusable,
    NodeCordoned => node_cordoned,
    OomKill => oom_kill,
    KernelStall => kernel_stall,
    StorageError => storage_error,
    HardwareError => hardware_error,
    NextBootFails => next_boot_fails,
    LostAtReboot => lost_at_reboot,
    ;
    NodeNotRegistered => NODE_NOT_REGISTERED,
    BootstrapFailed => BOOTSTRAP_FAILED,
    VersionMismatch => VERSION_MISMATCH,
    TlsFailed => TLS_FAILED,
    DnsFailed => DNS_FAILED,
    ConnectionFailed => CONNECTION_FAILED,
    AccessDenied => ACCESS_DENIED,
    FileUnusable => FILE_UNUSABLE,
    RuntimeStuck => RUNTIME_STUCK,
    RuntimeStateCorrupt => RUNTIME_STATE_CORRUPT,
    CgroupFailed => CGROUP_FAILED,
    CniPluginFailed => CNI_PLUGIN_FAILED,
    NetworkAgentFailed => NETWORK_AGENT_FAILED,
    ServiceProxyFailed => SERVICE_PROXY_FAILED,
    CsiDriverFailed => CSI_DRIVER_FAILED,
    ControlPlaneFailed => CONTROL_PLANE_FAILED,
    CloudProviderFailed => CLOUD_PROVIDER_FAILED,
    DevicePluginFailed => DEVICE_PLUGIN_FAILED,
    PodRejected => POD_REJECTED,
    PodStuckTerminating => POD_STUCK_TERMINATING,
    ProgramCrashed => PROGRAM_CRASHED,
    UnexplainedErrors => UNEXPLAINED_ERRORS,
}

impl Id {
    /// `None` for a custom rule's finding, whatever its name.
    pub fn of(finding: &Finding) -> Option<Self> {
        Self::ALL.iter().copied().find(|&id| finding.is(id))
    }
}

impl BuiltIn for Id {
    fn name(self) -> &'static str {
        self.rule().name
    }
}

pub fn all() -> impl Iterator<Item = &'static Rule> {
    Id::ALL.iter().map(|id| id.rule())
}

/// Those of the first release come first.
pub fn names() -> Vec<&'static str> {
    all().map(|rule| rule.name).collect()
}

/// On a node this has the findings of disabled rules too, with each rule's own severity, because
/// repairs go by those. `track::control` makes of them what is shown.
pub fn evaluate(snapshot: &Snapshot, config: &Config) -> Findings {
    let mut findings = Findings::new(snapshot, config);
    let log = snapshot.recorded.as_ref().map(|recorded| Log { snapshot, recorded, config });
    let mut disabled = Vec::new();
    for rule in all() {
        findings.pass_to(rule.info());
        if let Some(log) = &log {
            rule.read_log.inspect(|read| read(log, &mut findings));
        } else if !rule.needs.iter().any(|&source| snapshot.is_blind(source)) {
            (rule.check)(snapshot, config, &mut findings);
            track::hold(snapshot, &mut findings);
        }
        // A later rule keeps quiet where one that knows more has spoken, and this one will not.
        if config.rules.is_disabled(rule.name) {
            disabled.extend(findings.take(|finding| config.rules.disables(finding)));
        }
    }
    // The line at fault says more than what is known of its error.
    if log.is_none() {
        shared::trace::unexplained(snapshot, &mut findings);
    }
    known_errors::evaluate(snapshot, log.as_ref(), &mut findings);
    if log.is_none() {
        shared::suspects::add(snapshot, &mut findings);
    }
    shared::headline::add_reasons(&mut findings);
    findings.put(disabled);
    if let Some(log) = &log {
        shared::platform_advice::adapt(log.recorded, &mut findings);
    }
    shared::restart_advice::name_units(snapshot, &mut findings);
    shared::restart_advice::withdraw_harmful(snapshot, &mut findings);
    if log.is_none() {
        shared::api_restart::suppress(snapshot, &mut findings);
    }
    track::suppress(snapshot, &mut findings);
    match &log {
        Some(log) => custom::log::check(log, &mut findings),
        None => {
            vitals::want(snapshot, config, &mut findings);
            custom::check(snapshot, &config.rules, &mut findings);
            custom::checks::check(snapshot, config, &mut findings);
            custom::npd::check(snapshot, &config.npd, &mut findings);
        }
    }
    custom::kernel_set::merge(snapshot, &config.rules, &mut findings);
    if log.is_some() {
        let all = findings.take(|_| true);
        findings.put(track::control::configured(&all, &config.rules));
    }
    findings.iter_mut().for_each(|finding| snapshot.secrets.hide_in_finding(finding));
    findings
}
