//! Reading a node's counters, from outside it.

use std::time::Duration;

use crate::inside;
use crate::support::agent::{DROP_INS, MANIFESTS};
use crate::support::node::Node;

fn cgroup(unit: &str) -> String {
    format!("/sys/fs/cgroup/system.slice/{unit}.service")
}

fn number_after(text: &str, label: &str) -> f64 {
    let value = |line: &str| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok();
    text.lines().find_map(value).unwrap_or(0.0)
}

/// Seconds, over all the processes that the unit has had since it started.
pub fn cpu(node: &Node, unit: &str) -> f64 {
    number_after(&node.read(&format!("{}/cpu.stat", cgroup(unit))), "usage_usec") / 1e6
}

/// Seconds, of one process's threads without its children.
pub fn cpu_of_process(node: &Node, pid: &str) -> f64 {
    let threads = node.path(&format!("/proc/{pid}/task")).read_dir().expect("a process").flatten();
    let stats = threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")));
    stats.map(|stat| number_after(&stat, "")).sum::<f64>() / 1e9
}

/// Megabytes of `Pss:` or `Anonymous:`, over all the unit's processes.
pub fn memory(node: &Node, unit: &str, kind: &str) -> f64 {
    let rollups = node.sh(&format!(
        "for P in $(cat {}/cgroup.procs); do grep -s ^{kind} /proc/$P/smaps_rollup || true; done",
        cgroup(unit)
    ));
    rollups.lines().map(|line| number_after(line, kind)).sum::<f64>() * 1.024 / 1000.0
}

pub fn percentile(values: &[f64], share: f64) -> f64 {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share).ceil().max(1.0) as usize - 1]
}

/// Runs a script that prints microseconds.
pub fn latency(node: &Node, what: &str, script: &str) {
    let times: Vec<f64> =
        node.sh(script).lines().map(|line| number_after(line, "") / 1e3).collect();
    let (median, p99) = (percentile(&times, 0.5), percentile(&times, 0.99));
    println!("{what}: median {median:.1} ms, p99 {p99:.1} ms, of {}", times.len());
}

pub fn check(node: &Node, times: usize) {
    let script = format!(
        "for i in $(seq {times}); do A=${{EPOCHREALTIME/./}}; nodemend check >/dev/null; echo $((${{EPOCHREALTIME/./}} - A)); done"
    );
    latency(node, "nodemend check", &script);
}

pub fn write_to_metric(node: &Node, when: &str, times: usize) {
    for (what, rule, path, content) in [
        ("a drop-in", "unit-needs-reload", format!("{DROP_INS}/a.conf"), "[Service]\nNice=1\n"),
        ("a manifest", "manifest-invalid", format!("{MANIFESTS}/a.yaml"), "kind: ["),
    ] {
        let job = format!("{} write-to-metric {times} {rule} {path} '{content}'", inside::PATH);
        latency(
            node,
            &format!("{what} to /metrics, {when}"),
            &format!("mkdir -p {DROP_INS}; {job}"),
        );
    }
}

/// Watches the idle daemon for whole minutes, each of which holds one rescan. Returns its share of a core.
pub fn idle(node: &Node, minutes: u64) -> f64 {
    // The first seconds of a daemon's life are not idle ones.
    std::thread::sleep(Duration::from_secs(15));
    let (before, began) = (cpu(node, "nodemend"), std::time::Instant::now());
    let mut pss = Vec::new();
    while began.elapsed().as_secs() < minutes * 60 {
        std::thread::sleep(Duration::from_millis(970));
        pss.push(memory(node, "nodemend", "Pss:"));
    }
    let share = (cpu(node, "nodemend") - before) / began.elapsed().as_secs_f64() * 100.0;
    println!(
        "idle: {share:.3}% of a core; PSS median {:.1} MB, at most {:.1} MB; anonymous {:.1} MB",
        percentile(&pss, 0.5),
        percentile(&pss, 1.0),
        memory(node, "nodemend", "Anonymous:")
    );
    share
}

/// Lets journald store every line, up to 8 GB.
pub fn unlimit_journal(node: &Node) {
    node.set_journald(
        "Compress=no\nRateLimitBurst=0\nSystemMaxUse=8G\nSystemKeepFree=1G\nSystemMaxFileSize=128M",
    );
    node.sh("systemctl restart systemd-journald");
}

/// A command that logs what `lines` prints as kubelet's own.
pub fn as_kubelet(lines: &str) -> String {
    format!(
        "echo $$ >{}/cgroup.procs; systemd-cat -t kubelet bash -ec '{lines}'",
        cgroup("kubelet")
    )
}
