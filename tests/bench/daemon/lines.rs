//! The lines of a flood, as kubelet writes them.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Kind {
    Ordinary,
    /// A hundred pods in a crash loop.
    Matching,
    /// Each line is about another pod, so nothing learnt from one helps with the next.
    MatchingAllDifferent,
    /// Ordinary lines of about a kilobyte, to fill the journal.
    Long,
}

/// `@` stands for a pod's name and `%` for an id.
const ORDINARY: [&str; 5] = [
    r#"kubelet.go:2531] "SyncLoop (probe)" probe="readiness" status="ready" pod="shop/@""#,
    r#"reconciler_common.go:299] "Volume detached for volume \"data\" (UniqueName: \"kubernetes.io/empty-dir/%-data\") on node \"node-1\" DevicePath \"\"""#,
    r#"scope.go:117] "RemoveContainer" containerID="%%""#,
    r#"pod_startup_latency_tracker.go:104] "Observed pod startup duration" pod="shop/@" podStartSLOduration=1.9 podStartE2EDuration="1.9s""#,
    r#"kubelet_volumes.go:163] "Cleaned up orphaned pod volumes dir" podUID="%" path="/var/lib/kubelet/pods/%/volumes""#,
];
const MATCHING: &str = r#"pod_workers.go:1324] "Error syncing pod, skipping" err="failed to \"StartContainer\" for \"app\" with CrashLoopBackOff: \"back-off 10s restarting failed container=app pod=@_shop(%)\"" pod="shop/@" podUID="%""#;

pub fn line(kind: Kind, number: u64) -> String {
    let (level, template, pod) = match kind {
        Kind::Ordinary | Kind::Long => ('I', ORDINARY[number as usize % ORDINARY.len()], number),
        Kind::Matching => ('E', MATCHING, number % 100),
        Kind::MatchingAllDifferent => ('E', MATCHING, number),
    };
    let id =
        format!("{:032x}", u128::from(pod + 1).wrapping_mul(0x9e3779b97f4a7c15f39cc0605cedc835));
    let text = template.replace('@', &format!("web-{pod}")).replace('%', &id);
    let padding = if matches!(kind, Kind::Long) { id.repeat(26) } else { String::new() };
    let (second, micros) = (number / 1_000_000 % 60, number % 1_000_000);
    format!("{level}0101 00:00:{second:02}.{micros:06}     812 {text}{padding}\n")
}
