use super::*;

const PROXY: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: proxy}
spec:
  hostNetwork: yes
  containers:
  - name: proxy
    image: proxy:1
    command: [proxy]
    args:
    - --bind=$(IP)
    env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}, {name: A, value: b}]
    ports: [{name: health, containerPort: 8081}]
    livenessProbe: {httpGet: {port: health, scheme: HTTPS}}
    volumeMounts: [{name: tls, mountPath: /tls, subPath: proxy}]
  initContainers: [{name: wait, image: wait:1}]
  volumes:
  - name: tls
    hostPath: {path: /etc/tls, type: Directory}
";

#[test]
fn reads_a_pod() {
    insta::assert_debug_snapshot!(read(PROXY.as_bytes()));
}

#[test]
fn rejections_give_place_cause_and_fix() {
    let mistakes = [
        (PROXY, "\n"),
        ("kind: Pod", "kind: Deployment"),
        ("apiVersion", "apiVerson"),
        ("    - --bind", "\t- --bind"),
        ("--bind=", "--bind: "),
        ("value: b", "value: 1"),
        ("8081", "'8081'"),
        ("    image: proxy", "    Image: proxy"),
        ("name: wait", "name: proxy"),
        ("- name: tls", "- name: pki"),
        ("Directory", "directory"),
    ];
    let report = mistakes.map(|(from, to)| match read(PROXY.replace(from, to).as_bytes()) {
        Verdict::Rejected(Rejection { line, column, why, fix }) => {
            format!("{line}:{column}: {why}; {fix}")
        }
        other => panic!("{to}: {other:?}"),
    });
    insta::assert_snapshot!(report.join("\n"));
}

#[test]
fn leaves_what_depends_on_the_version_to_kubelet() {
    let text = format!("{PROXY}  serviceAccountName: proxy\n  schedulingGates: [{{name: a}}]\n");
    assert!(matches!(read(text.as_bytes()), Verdict::Pod(_)));
}

#[test]
fn a_rejection_of_damaged_bytes_points_into_the_file() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut bytes = PROXY.as_bytes().to_vec();
        bytes[random.usize(..PROXY.len())] = random.u8(..);
        bytes.truncate(random.usize(..2 * PROXY.len()));
        if let Verdict::Rejected(rejection) = read(&bytes) {
            let lines = bytes.split(|byte| b"\r\n".contains(byte)).count();
            assert!((1..=lines + 1).contains(&rejection.line), "{rejection:?}");
        }
    }
}
