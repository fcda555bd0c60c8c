//! Advice in the commands and paths of the distribution or runtime that a log is from.

use crate::support::of;

const HANGS: &str = r#"E0304 09:00:00.000000 7 a.go:1] "ListContainers with filter from runtime service failed" err="rpc error: code = DeadlineExceeded desc = context deadline exceeded""#;
const EXPIRED: &str = r#"E0304 09:00:00.000000 7 a.go:1] "Unable to authenticate the request" err="[x509: certificate has expired or is not yet valid: current time 2024-03-04T09:00:00Z is after 2024-03-01T00:00:00Z]""#;

fn fix(host: &str, program: &str, line: &str) -> String {
    let found = of(format!("Mar 04 09:00:00 {host} {program}[7]: {line}\n"));
    found.only()["fix"].as_str().unwrap().to_owned()
}

#[test]
fn a_restart_is_of_the_unit_that_holds_the_runtime() {
    for (program, command) in [
        ("kubelet", "systemctl restart containerd"),
        ("k3s", "systemctl restart 'k3s*'"),
        ("rke2", "systemctl restart rke2-ROLE"),
        ("microk8s.daemon-kubelite", "systemctl restart snap.microk8s.daemon-containerd"),
    ] {
        let fix = fix("oak", program, HANGS);
        assert!(fix.ends_with(command), "{program}: {fix}");
    }
}

#[test]
fn k3s_is_not_sent_to_kubeadm() {
    let is_told = |(host, program)| fix(host, program, EXPIRED).contains("k3s has no kubeadm");
    assert_eq!([("oak", "k3s"), ("k3s-1", "kube-apiserver")].map(is_told), [true, false]);
}

#[test]
fn an_images_name_does_not_tell_the_distribution() {
    let line = format!("{HANGS} image=\"docker.io/rancher/k3s:v1.31.2-k3s1\"");
    assert!(fix("oak", "kubelet", &line).ends_with("systemctl restart containerd"));
}

#[test]
fn a_path_that_the_log_names_stays() {
    let full = r#"level=error msg="failed: write /var/lib/containerd/a: no space left on device""#;
    let found = of(format!("Mar 04 09:00:00 oak k3s[7]: {full}\n"));
    assert!(found.only()["notes"].to_string().contains("df -h /var/lib/containerd/a"));
}

#[test]
fn a_setting_is_sought_where_the_distribution_keeps_it() {
    let plain = r#"E0304 09:00:00.000000 7 a.go:1] "PullImage from image service failed" err="failed to pull: Head \"https://192.0.2.4:5000/v2/a/manifests/1\": http: server gave HTTP response to HTTPS client""#;
    assert!(fix("oak", "k3s", plain).ends_with("/etc/rancher/k3s/registries.yaml"));
}
