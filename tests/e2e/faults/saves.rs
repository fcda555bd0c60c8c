//! A save in place that stalls, with its file empty or half written.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use crate::support::agent::{DROP_INS, MANIFESTS};
use crate::support::node::Node;

/// One or more of each kind that the daemon reads, but for the CNI's, which containerd acts on at once.
const FILES: &str = "ls /etc/kubernetes/{{kubelet,scheduler,controller-manager}.conf,pki/ca.crt} \
    /etc/kubernetes/manifests/{etcd*,kube-scheduler*,stray*} /etc/{containerd/config.toml,default/app} \
    /var/lib/kubelet/{config.yaml,kubeadm-flags.env,pki/kubelet-client-current.pem} \
    /etc/systemd/system/{app.service,kubelet.service.d/*} /usr/lib/systemd/system/kubelet.service{,.d/*}";

/// Has the daemon look while the file is empty, and again while half of it is written.
fn save_slowly(node: &Node, path: &str) {
    let script = format!(
        "cp {path} /tmp/whole; exec 3>{path}
         for half in 1 2; do echo; read -r; split -n $half/2 /tmp/whole >&3; done"
    );
    let mut writer =
        node.command(&script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for stall in BufReader::new(writer.stdout.take().unwrap()).lines() {
        stall.unwrap();
        node.settled();
        writeln!(writer.stdin.as_ref().unwrap()).unwrap();
    }
    assert!(writer.wait().unwrap().success());
}

fn causes(node: &Node) -> Vec<String> {
    let alarms = node.settled().alarms();
    let mut causes: Vec<_> = alarms
        .iter()
        .map(|finding| ["rule", "severity", "summary"].map(|field| finding.text(field)).join(" "))
        .collect();
    causes.sort();
    causes
}

fn with_standing_faults() -> Node {
    let node = Node::control_plane()
        .with_daemon("units.watch = ['kubelet', 'containerd', 'app']\npods.start_grace = '0s'");
    node.write(
        "/etc/systemd/system/app.service",
        "[Service]\nEnvironmentFile=/etc/default/app\nExecStart=/opt/nothing\n",
    );
    node.sh("echo A=1 >/etc/default/app; systemctl daemon-reload; systemctl start app || true");
    // Frozen, it cannot act on a half-written file, which would be a real change.
    node.sh(&format!(
        "kill -STOP $(pidof kubelet); cd /etc/kubernetes
         kubeadm kubeconfig user --config /root/kubeadm.yaml --validity-period 100h \
             --client-name system:kube-controller-manager >/tmp/new; mv /tmp/new controller-manager.conf
         kubeadm certs renew scheduler.conf
         echo 'maxPods: 99' >>/var/lib/kubelet/config.yaml
         mkdir -p {DROP_INS}; printf '[Service]\\nNice=1\\n' | tee {DROP_INS}/a.conf >{DROP_INS}/b.cfg
         cd {MANIFESTS}; echo 'kind: [' >stray.yaml; cp etcd.yaml etcd.yaml.bak"
    ));
    node
}

#[test]
fn a_save_that_stalls_opens_and_clears_nothing() {
    let node = with_standing_faults();
    let before = causes(&node);
    let rules: Vec<_> = before.iter().filter_map(|cause| cause.split(' ').next()).collect();
    assert_eq!(
        rules,
        [
            "certificate-expiry",
            "certificate-expiry",
            "manifest-duplicate",
            "manifest-invalid",
            "unit-invalid",
            "unit-needs-reload",
            "unit-setting-ignored"
        ],
        "{before:#?}"
    );
    let announced = || {
        let entries = node.logged("EVENT=opened EVENT=escalated EVENT=cleared");
        entries.iter().map(|entry| entry["MESSAGE"].to_string()).collect::<Vec<_>>()
    };
    let said = announced();
    for path in node.sh(FILES).lines() {
        save_slowly(&node, path);
        assert_eq!(announced()[said.len()..], [""; 0], "during the save of {path}");
    }
    assert_eq!(causes(&node), before);
}
