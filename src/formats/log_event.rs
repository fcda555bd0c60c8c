//! What a recorded line can say.

use std::sync::Arc;

use serde::Serialize;

use crate::formats::control_plane::PROGRAMS;
use crate::formats::messages::{KnownError, Message, PodRef};

/// As much as the text says. The name may be empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Container {
    pub pod: PodRef,
    pub name: String,
}

/// Repeats are counted under this key, so it holds nothing that differs between them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum LogEvent {
    /// A line that the live daemon also knows.
    Logged(Message),

    UnitChangedOnDisk {
        unit: String,
    },
    UnitRefused {
        unit: String,
        why: String,
    },
    UnitSettingIgnored {
        unit: String,
        place: String,
        why: String,
    },
    UnitExited {
        unit: String,
        how: String,
    },
    /// The last line of the unit's own before systemd noted its exit.
    UnitFatalLine {
        unit: String,
        text: String,
    },
    UnitRestarted {
        unit: String,
    },
    /// `systemctl status` shows it failed, or waiting for an automatic restart.
    UnitDown {
        unit: String,
    },
    /// `systemctl status` shows it stopped, and in which state its file is, as in `enabled` or `masked`.
    UnitInactive {
        unit: String,
        file_state: Option<&'static str>,
    },
    UnitStarted {
        unit: String,
    },
    UnitStopped {
        unit: String,
    },
    /// `systemctl status` shows that it has been running for a while.
    UnitUp {
        unit: String,
    },
    Reloaded,
    Booted,

    /// A table shows it exited or waiting, after so many restarts.
    ContainerDown {
        container: Container,
        restarts: u32,
    },
    ContainerUp {
        container: Container,
    },
    /// The last line of a log of the container that has no fatal one.
    ContainerLogged {
        container: Container,
    },
    /// The fatal line of a program other than kubelet.
    FatalLine {
        container: Container,
        text: String,
    },
    /// The pod's volumes and sandbox were set up.
    PodStarted {
        pod: PodRef,
    },
    PodRemoved {
        pod: PodRef,
    },
    VolumeMounted {
        pod: PodRef,
        volume: String,
    },

    /// `of` is the container whose log has it, if any.
    Known {
        error: Arc<KnownError>,
        of: Option<Arc<Container>>,
    },
    /// A harmless line by which a program has got going, and the rules and entries that this ends.
    Ready {
        ends: &'static [&'static str],
        /// It ends them only for this one.
        subject: Option<String>,
        /// The pod whose event it is.
        about: Option<String>,
        of: Option<Arc<Container>>,
    },
    /// An error that nothing knows, without the words that differ between its repeats.
    Unexplained {
        text: String,
        is_fatal: bool,
        of: Option<Arc<Container>>,
    },

    /// The program has got through to the API server.
    Connected,
    KubeadmSucceeded,
    /// A line that kubelet logs only in its first seconds.
    KubeletStarting,
    /// kubelet got through its start.
    KubeletStarted,
    StaticPodsRead {
        pods: Vec<String>,
    },
    NodeReady,
    NodeNamed {
        name: String,
    },
    /// `at` is when it expired.
    CertificateRefused {
        is_servers: bool,
        at: Option<jiff::Timestamp>,
    },
    CertificateRenewed,
    Windows,

    Kernel(crate::formats::kernel_log::KernelEvent),

    /// A line that means something to a custom rule.
    Custom {
        rule: String,
        event: CustomEvent,
    },
    /// The first record of a boot.
    Rebooted,
}

/// With the subject that the line names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum CustomEvent {
    Fault(Option<String>),
    Clear(Option<String>),
    Restart,
}

impl LogEvent {
    /// The pod that it is about. There can be any number of these, unlike those about the node.
    pub fn pod(&self) -> Option<&PodRef> {
        match self {
            Self::Logged(message) => message.pod(),
            Self::PodStarted { pod }
            | Self::PodRemoved { pod }
            | Self::VolumeMounted { pod, .. } => Some(pod),
            Self::ContainerDown { container, .. }
            | Self::ContainerUp { container }
            | Self::ContainerLogged { container }
            | Self::FatalLine { container, .. } => Some(&container.pod),
            _ => None,
        }
    }

    /// Custom rules and those of the kernel count lines, so they need the time of each.
    pub fn is_counted(&self) -> bool {
        matches!(self, Self::Custom { .. } | Self::Kernel(_) | Self::Rebooted)
    }

    /// Good news of a pod, which matters only if there is also bad news of it.
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::PodStarted { .. }
                | Self::PodRemoved { .. }
                | Self::VolumeMounted { .. }
                | Self::ContainerUp { .. }
                | Self::ContainerLogged { .. }
        )
    }
}

/// The pod and the container.
pub fn crashed(event: &LogEvent) -> Option<(&PodRef, &str)> {
    match event {
        LogEvent::Logged(Message::CrashLoopBackOff { pod, container }) => Some((pod, container)),
        LogEvent::ContainerDown { container, .. } | LogEvent::FatalLine { container, .. } => {
            Some((&container.pod, &container.name))
        }
        _ => None,
    }
}

/// A static pod's UID is a hash, and any other's has dashes.
pub fn is_static(pod: &PodRef) -> bool {
    let is_component = |name: &String| {
        PROGRAMS
            .iter()
            .any(|program| name.strip_prefix(program).is_some_and(|rest| rest.starts_with('-')))
    };
    match &pod.uid {
        Some(uid) => uid.len() == 32 && !uid.contains('-'),
        None => {
            pod.name.as_ref().is_some_and(is_component)
                && pod.namespace.as_deref().is_none_or(|namespace| namespace == "kube-system")
        }
    }
}
