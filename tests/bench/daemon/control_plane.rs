//! An idle control plane: what the daemon costs, and how soon it answers.

use std::time::Duration;

use crate::inside;
use crate::measure::{self, cpu_of_process, latency};
use crate::support::node::Node;

const MINUTES: u64 = 2;

pub fn run() {
    println!("\n# A control plane");
    let node = Node::control_plane().with_daemon("static_pods.known_good_after = '3s'");
    inside::install(&node);
    node.known_good("kube-apiserver");
    let own = measure::idle(&node, MINUTES);
    measure::check(&node, 200);
    measure::write_to_metric(&node, "when idle", 100);

    let scrapes = format!("{} scrape 300", inside::PATH);
    latency(&node, "a scrape", &scrapes);
    node.sh("systemctl kill --kill-who=main -s STOP dbus; kill -STOP $(pidof containerd)");
    latency(&node, "a scrape, with D-Bus and the runtime frozen", &scrapes);
    node.sh("kill -CONT $(pidof containerd dbus-daemon)");
    node.clears();
    println!("idle, with what it causes: {:.3}% of a core", own + caused(&node));
}

/// kubelet's polling of the runtime is a hundred times larger, so kubelet is frozen meanwhile.
fn caused(node: &Node) -> f64 {
    node.sh("kill -STOP $(pidof kubelet)");
    let names = ["systemd", "dbus-daemon", "containerd", "systemd-journald"];
    let pids = names.map(|name| node.sh(&format!("pidof -s {name}")));
    let shares = || {
        std::thread::sleep(Duration::from_secs(15));
        let before = pids.each_ref().map(|pid| cpu_of_process(node, pid));
        std::thread::sleep(Duration::from_secs(MINUTES * 60));
        let share = |index: usize| cpu_of_process(node, &pids[index]) - before[index];
        [0, 1, 2, 3].map(|index| share(index) / (MINUTES * 60) as f64 * 100.0)
    };
    // In this order, a drift in what they use by themselves cancels out.
    let first = shares();
    node.sh("systemctl stop nodemend");
    let without = mean(shares(), shares());
    node.sh("systemctl start nodemend");
    let with = mean(first, shares());
    for (name, (with, without)) in names.iter().zip(with.iter().zip(without)) {
        println!("  {name}: {with:.3}% with nodemend, {without:.3}% without");
    }
    // Less with nodemend than without is noise, and must not offset the others.
    with.iter().zip(without).map(|(with, without)| (with - without).max(0.0)).sum()
}

fn mean(first: [f64; 4], second: [f64; 4]) -> [f64; 4] {
    std::array::from_fn(|index| first[index].midpoint(second[index]))
}
