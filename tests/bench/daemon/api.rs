//! The requests of one node with default settings, as the API server's audit log counts them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::support::agent::{DROP_INS, MANIFESTS};
use crate::support::node::Node;

const IDLE: Duration = Duration::from_secs(30 * 60);
const WAITING: Duration = Duration::from_secs(10 * 60);
const POLICY: &str = "apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  userGroups: [system:nodes, system:serviceaccounts:nodemend]
";
const CONFIG: &str = "kubernetes.report = true
coordination.kubeconfig = '/etc/nodemend/kubeconfig'
remediation.mode = 'auto'
";

pub fn run() {
    println!("\n# Requests to the API server");
    let node = Node::control_plane();
    node.write("/etc/kubernetes/pki/audit.yaml", POLICY);
    let flags = "    - --audit-policy-file=/etc/kubernetes/pki/audit.yaml\\n    - --audit-log-path=/tmp/audit.log";
    node.sh(&format!("sed -i '/--allow-privileged/i\\{flags}' {MANIFESTS}/kube-apiserver.yaml"));
    node.until(
        "test -e /proc/$(pidof kube-apiserver)/root/tmp/audit.log; kubectl get --raw /readyz",
    );
    node.write("/tmp/rbac.yaml", include_str!("../../../packaging/kubernetes/rbac.yaml"));
    node.write("/tmp/make", include_str!("../../../packaging/kubernetes/make-kubeconfig"));
    node.write(
        "/etc/nodemend/kubeconfig",
        node.until("kubectl apply -f /tmp/rbac.yaml >&2; sh /tmp/make"),
    );
    let node = node.with_daemon(CONFIG);

    let mut counted = 0;
    let mut count = |what: &str, period: Duration| {
        std::thread::sleep(period);
        let log = node.sh(
            "grep '\"userAgent\":\"nodemend/' /proc/$(pidof kube-apiserver)/root/tmp/audit.log",
        );
        let mut kinds = BTreeMap::<String, usize>::new();
        for line in log.lines().skip(counted) {
            let entry: Value = serde_json::from_str(line).unwrap();
            let kind = format!("{} {}", entry["verb"], entry["objectRef"]["resource"]);
            *kinds.entry(kind.replace('"', "")).or_default() += 1;
        }
        let requests: usize = kinds.values().sum();
        let rate = requests as f64 / period.as_secs_f64() * 5000.0;
        println!(
            "{what}: {requests} in {} s, {rate:.0} a second for 5,000 nodes; {kinds:?}",
            period.as_secs()
        );
        counted += requests;
    };
    count("start", Duration::from_secs(60));
    count("idle", IDLE);
    node.sh("nodemend cluster pause 1h --reason benchmark");
    node.write(&format!("{DROP_INS}/a.conf"), "[Service]\nEnvironment=KUBELET_EXTRA_ARGS=--v=1\n");
    count("a finding, and its repair starts to wait", Duration::from_secs(180));
    count("the repair goes on waiting", WAITING);
}
