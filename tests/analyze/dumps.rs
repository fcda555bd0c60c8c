//! The API's objects in JSON, and the parts of `kubectl cluster-info dump` and `minikube logs`.

use serde_json::{Value, json};

use crate::support::of;

const FULL: &str = "level=error msg=\"failed: write /var/lib/a: no space left on device\"";
const NOW: &str = "2024-03-04T10:00:00Z";

fn list(items: &[Value]) -> String {
    serde_json::to_string_pretty(&json!({"kind": "List", "metadata": {}, "items": items})).unwrap()
        + "\n"
}

fn node(status: &str, reason: &str, message: &str) -> Value {
    let memory = json!({"type": "MemoryPressure", "status": "False", "message": "kubelet has sufficient memory available"});
    let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastHeartbeatTime": NOW});
    json!({"metadata": {"name": "oak"}, "status": {"conditions": [ready, memory], "nodeInfo": {"kubeletVersion": "v1.31.2"}}})
}

fn event(namespace: &str, at: &str) -> Value {
    json!({
        "metadata": {"name": "a.1"},
        "involvedObject": {"kind": "Pod", "namespace": namespace, "name": "a"},
        "type": "Warning", "reason": "BackOff", "message": "Back-off restarting failed container",
        "count": 70, "firstTimestamp": at, "lastTimestamp": at,
    })
}

#[test]
fn an_event_keeps_its_pod_its_count_and_its_time() {
    let found = of(list(&[event("kube-system", NOW)]));
    assert_eq!(found.outline(), "critical pod-crash-loop kube-system/a");
    assert_eq!(
        (&found.only()["seen"]["count"], &found.only()["seen"]["last"]),
        (&json!(70), &json!(NOW))
    );
    assert_eq!(of(list(&[event("shop", NOW)])).outline(), "info pod-crash-loop shop/a");
}

#[test]
fn an_events_age_goes_by_the_nodes_heartbeat() {
    let nodes = list(&[node("True", "KubeletReady", "kubelet is posting ready status")]);
    let found = of(nodes + &list(&[event("kube-system", "2024-03-04T09:10:00Z")]));
    assert!(found.only()["evidence"].to_string().contains("50m (x70"));
}

#[test]
fn a_node_that_is_not_ready_is_named_under_its_reason() {
    let why = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady message:cni plugin not initialized";
    let found = of(list(&[node("False", "KubeletNotReady", why)]));
    assert!(found.only()["summary"].as_str().unwrap().ends_with("cni plugin not initialized"));
    assert!(found.outline().ends_with("(warning node-not-ready oak)"), "{}", found.outline());
}

#[test]
fn a_pod_is_read_by_its_status_and_not_by_its_script() {
    let pod = |ready: bool, state: Value| {
        json!({
            "metadata": {"namespace": "kube-system", "name": "a"},
            "spec": {"containers": [{"args": [format!("true\necho {FULL}")]}]},
            "status": {"phase": "Running", "containerStatuses": [{"ready": ready, "restartCount": 9, "state": state}]},
        })
    };
    let crashing = pod(false, json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    for text in [list(std::slice::from_ref(&crashing)), crashing.to_string()] {
        assert_eq!(of(text).outline(), "critical pod-crash-loop kube-system/a");
    }
    assert_eq!(of(list(&[pod(true, json!({"running": {}}))])).code, 0);
}

#[test]
fn an_object_that_is_cut_short_still_gives_its_message() {
    let mut event = event("kube-system", NOW);
    event["message"] = "failed: write /var/lib/a: no space left on device".into();
    let text = list(&[event]);
    assert_eq!(of(&text[..text.find("\"reason\"").unwrap()]).only()["rule"], "disk-space-low");
}

#[test]
fn a_heading_names_the_pod_whose_log_follows() {
    let code = |pod| {
        let heading = format!("logs for container a of pod {pod} ====");
        of(format!("==== START {heading}\n{FULL}\n==== END {heading}\n")).code
    };
    assert_eq!(["shop/a", "kube-system/a"].map(code), [0, 1]);
}

#[test]
fn minikube_shows_the_log_of_a_container_that_has_been_replaced() {
    let code = |state| {
        of(format!(
            "==> container status <==\n\
             0a1b2c3d4e5f6  1a1b2c3d4e5f6  9 minutes ago  {state}  proxy  1  2a1b2c3d4e5f6  kube-proxy-a\n\
             0b1b2c3d4e5f6  1a1b2c3d4e5f6  12 minutes ago  Exited  proxy  0  2a1b2c3d4e5f6  kube-proxy-a\n\
             ==> proxy [0b1b2c3d4e5f] <==\n{FULL}\n==> kubelet <==\n"
        ))
        .code
    };
    assert_eq!(["Running", "Exited"].map(code), [0, 1]);
}

const POD: &str = "apiVersion: v1
kind: Pod
metadata:
  name: a
  namespace: kube-system
spec:
  containers:
  - name: a
status:
  containerStatuses:
  - ready: false
    restartCount: 9
    state:
      waiting:
        reason: CrashLoopBackOff
  phase: Running
";

#[test]
fn yaml_is_read_alike_alone_or_in_a_list() {
    let item = POD.trim_end().replace('\n', "\n  ");
    let listed = format!("apiVersion: v1\nitems:\n- {item}\nkind: List\nmetadata: {{}}\n");
    for text in [POD.to_owned(), POD.replace('\n', "\r\n"), listed] {
        assert_eq!(of(&text).outline(), "critical pod-crash-loop kube-system/a", "{text}");
    }
}

#[test]
fn nothing_is_lost_after_yaml_or_in_yaml_that_does_not_parse() {
    let error = "failed: write /var/lib/a: no space left on device";
    let well = POD.replace("CrashLoopBackOff", "ContainerCreating");
    for text in
        [format!("{well}{error}"), format!("{well}\n    {error}"), format!("{well}  [\n  {error}")]
    {
        assert_eq!(of(&text).only()["rule"], "disk-space-low", "{text}");
    }
}

#[test]
fn a_pods_conditions_and_its_containers_last_lines_are_read() {
    let pod = |namespace: &str, status: Value| json!({"metadata": {"namespace": namespace, "name": "a"}, "spec": {"containers": [{}]}, "status": status});
    let taint = "0/1 nodes are available: 1 node(s) had untolerated taint {node.kubernetes.io/not-ready: }.";
    let pending =
        json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "message": taint}]});
    assert_eq!(of(list(&[pod("shop", pending)])).only()["rule"], "node-not-ready");

    let log = "starting\nF0304 09:00:00.000000 1 a.go:1] listen tcp :80: bind: address already in use\nbye";
    let crashing = json!({"phase": "Running", "containerStatuses": [{
        "name": "web", "restartCount": 9,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"reason": "Error", "message": log}},
    }]});
    let found = of(list(&[pod("kube-system", crashing.clone())]));
    assert!(found.only()["summary"].as_str().unwrap().contains(":80"), "{:#}", found.json);
    assert_eq!(of(list(&[pod("shop", crashing)])).code, 0);
}

#[test]
fn a_node_that_is_well_has_no_findings() {
    let found = of(list(&[node("True", "KubeletReady", "kubelet is posting ready status")]));
    assert_eq!((found.code, found.outline().as_str()), (0, ""));
}

#[test]
fn the_text_after_an_event_is_no_part_of_it() {
    let found = of(list(&[event("kube-system", NOW)]) + "and then it stays like that\n");
    assert!(!found.only()["summary"].as_str().unwrap().contains("stays"));
}
