//! Measures the daemon on real nodes, under its own unit. Needs root: see docs/performance.md.

#[path = "../e2e/support/mod.rs"]
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
mod support;

use std::time::{Duration, Instant};

use support::agent::{DROP_INS, MANIFESTS, pod};
use support::node::Node;

const ROUNDS: usize = 200;
const IDLE: Duration = Duration::from_secs(60);

fn main() {
    let wanted = |name: &str| {
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).all(|word| word == name)
    };
    if wanted("control-plane") {
        let node = Node::control_plane().with_daemon("static_pods.known_good_after = '3s'");
        node.known_good("kube-apiserver");
        idle(&node, "a control plane");
        check(&node);
        write_to_metric(&node);
    }
    if wanted("pods") {
        let node = Node::kubelet();
        node.sh("echo 'maxPods: 300' >>/var/lib/kubelet/config.yaml");
        for number in 0..250 {
            std::fs::write(
                node.path(&format!("{MANIFESTS}/{number}.yaml")),
                pod(&format!("p{number}"), "exec sleep 100000"),
            )
            .unwrap();
        }
        node.restart_kubelet();
        while node.sh("pgrep -cxf 'sleep 100000' || true") != "250" {
            std::thread::sleep(Duration::from_secs(2));
        }
        let node = node.with_daemon("static_pods.known_good_after = '3s'");
        node.known_good("p249");
        idle(&node, "250 pods");
    }
}

fn percentiles(what: &str, microseconds: &str) {
    let mut times: Vec<f64> =
        microseconds.lines().map(|line| line.parse::<f64>().unwrap() / 1000.0).collect();
    times.sort_by(f64::total_cmp);
    let at = |share: f64| times[(times.len() as f64 * share).ceil() as usize - 1];
    println!("{what}: median {:.0} ms, p99 {:.0} ms, of {}", at(0.5), at(0.99), times.len());
}

fn idle(node: &Node, what: &str) {
    let processes = "$(cat /sys/fs/cgroup/system.slice/nodemend.service/cgroup.procs)";
    let cpu = || {
        let stat = node.sh("grep usage_usec /sys/fs/cgroup/system.slice/nodemend.service/cpu.stat");
        stat.trim_start_matches("usage_usec ").parse::<f64>().unwrap() / 1e6
    };
    // The first seconds of a node's life are not idle ones.
    std::thread::sleep(Duration::from_secs(10));
    let (before, began) = (cpu(), Instant::now());
    let mut memory = Vec::new();
    while began.elapsed() < IDLE {
        std::thread::sleep(Duration::from_secs(2));
        let sum = format!(
            "for P in {processes}; do cat /proc/$P/smaps_rollup; done | awk '/^Pss:/ {{kb += $2}} END {{print kb}}'"
        );
        memory.push(node.sh(&sum).parse::<f64>().unwrap() * 1.024 / 1000.0);
    }
    let share = (cpu() - before) / began.elapsed().as_secs_f64() * 100.0;
    memory.sort_by(f64::total_cmp);
    let (median, most) = (memory[memory.len() / 2], memory[memory.len() - 1]);
    println!(
        "idle on {what}: {share:.3}% of a core, PSS median {median:.1} MB, at most {most:.1} MB"
    );
}

fn check(node: &Node) {
    let timed = format!(
        "for i in $(seq {ROUNDS}); do A=${{EPOCHREALTIME/./}}; nodemend check >/dev/null; echo $((${{EPOCHREALTIME/./}} - A)); done"
    );
    percentiles("check", &node.sh(&timed));
}

fn write_to_metric(node: &Node) {
    for (what, path, content, rule) in [
        ("a drop-in", format!("{DROP_INS}/a.conf"), "[Service]\\nNice=1\\n", "unit-needs-reload"),
        ("a manifest", format!("{MANIFESTS}/a.yaml"), "kind: [", "manifest-invalid"),
    ] {
        let timed = format!(
            r#"is_open() {{
                 exec 3<>/dev/tcp/127.0.0.1/20259; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; read -rd '' -u 3 body || true
                 [[ $body = *'nodemend_finding{{rule="{rule}"'* ]]
               }}
               mkdir -p {DROP_INS}
               for i in $(seq {}); do
                 A=${{EPOCHREALTIME/./}}; printf '{content}' >{path}
                 until is_open; do sleep 0.005; done
                 echo $((${{EPOCHREALTIME/./}} - A))
                 rm {path}; while is_open; do sleep 0.02; done
               done"#,
            ROUNDS / 2
        );
        percentiles(&format!("{what} written, to /metrics"), &node.sh(&timed));
    }
}
