//! The listener: TLS, rotation, and clients that behave badly.

use std::process::{Command, Stdio};

use crate::support::node::{Node, Systemd, all_of};

const TLS: &str = "[http]
tls_certificate = '/etc/tls/server.crt'
tls_key = '/etc/tls/server.key'
";

/// Two authorities, `a` and `b`, each with a server's and a client's certificate, in the node's /root.
fn issue_certificates(node: &Node) {
    let script = r#"
        new() { name=$1; shift; openssl req -x509 -noenc -subj /CN=$name -keyout $name.key -out $name.crt "$@"; }
        leaf() { ca=$1; name=$2; shift 2; new $ca-$name -CA $ca.crt -CAkey $ca.key -addext basicConstraints=CA:false "$@"; }
        curve="-newkey ec -pkeyopt ec_paramgen_curve:P-256"
        for ca in a b; do new $ca $curve; leaf $ca client $curve; done
        leaf a server -addext subjectAltName=IP:127.0.0.1 $curve
        leaf b server -addext subjectAltName=IP:127.0.0.1 -newkey rsa:2048"#;
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(node.path("/root"))
        .output()
        .expect("sh");
    assert!(output.status.success(), "{}", all_of(&output));
    node.sh("mkdir /etc/tls; cd /root; cp a-server.crt /etc/tls/server.crt; cp a-server.key /etc/tls/server.key");
}

fn scrape(server_ca: &str, client: Option<&str>) -> String {
    let identity = client.map_or(String::new(), |ca| {
        format!("--cert /root/{ca}-client.crt --key /root/{ca}-client.key")
    });
    format!(
        "curl -fsS --cacert /root/{server_ca}.crt {identity} https://127.0.0.1:20259/metrics | grep ^nodemend_build_info"
    )
}

#[track_caller]
fn refuses(node: &Node, script: &str) {
    assert!(!node.try_sh(script).status.success(), "this got an answer: {script}");
}

#[track_caller]
fn complains(node: &Node, words: &str) {
    node.status_until(words, |report| {
        let is_said = report.is_blind("http") && report.shown().contains(words);
        if is_said { Ok(()) } else { Err(report.shown()) }
    });
}

#[test]
fn tls_files_are_followed_as_they_rotate_and_never_fall_back_to_plain_http() {
    let node = Node::systemd(Systemd::V257).with_daemon(TLS);
    let plain = "curl -fs http://127.0.0.1:20259/metrics";
    complains(&node, "/etc/tls/server.crt: No such file");
    refuses(&node, plain);

    issue_certificates(&node);
    node.until(&scrape("a", None));
    refuses(&node, plain);

    node.sh("cp /root/a.crt /etc/tls/clients.crt");
    node.configure("http.tls_client_ca = '/etc/tls/clients.crt'");
    node.until(&format!("! {}", scrape("a", None)));
    node.until(&scrape("a", Some("a")));
    refuses(&node, &scrape("a", None));
    refuses(&node, &scrape("a", Some("b")));

    node.sh("ln -sf /root/b-server.crt /etc/tls/server.crt");
    complains(&node, "cannot be used with the key in /etc/tls/server.key");
    node.sh(&scrape("a", Some("a")));
    node.sh("cat /root/b-server.key >/etc/tls/server.key; cp /root/b.crt /etc/tls/new; mv /etc/tls/{new,clients.crt}");
    node.until(&scrape("b", Some("b")));
    refuses(&node, &scrape("b", Some("a")));

    node.sh(": >/etc/tls/clients.crt");
    complains(&node, "/etc/tls/clients.crt holds no whole certificate");
    refuses(&node, &scrape("b", None));

    // One file for both, as kubelet keeps its own, and saved on Windows.
    node.sh(r"cd /root; (printf '\xef\xbb\xbf'; cat a-server.{crt,key}) | sed 's/$/\r/' >/etc/tls/both.pem");
    node.configure("http = {tls_certificate = '/etc/tls/both.pem', tls_key = ''}");
    node.until(&scrape("a", None));
    node.clears();
    assert_eq!(node.sh("systemctl show -P NRestarts nodemend"), "0");
}

#[test]
fn slow_idle_oversized_and_too_many_connections_starve_no_scrape() {
    let node = Node::systemd(Systemd::V257).with_daemon("");
    let connect = "exec {fd}<>/dev/tcp/127.0.0.1/20259";
    let status_of = |arguments: &str| {
        node.sh(&format!("curl -s -o /dev/null -w '%{{http_code}}' {arguments} || true"))
    };
    assert_eq!(status_of("-H \"Big: $(printf %020000d 0)\" 127.0.0.1:20259/metrics"), "431");
    assert_eq!(status_of("-d a=b 127.0.0.1:20259/metrics"), "405");
    assert_eq!(status_of("127.0.0.1:20259/../etc/passwd"), "404");

    // Silent, half a request, and many requests whose answers are never read.
    let flood = format!(
        r#"trap '' PIPE; ulimit -n 4096
        many=$(printf 'GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n%.0s' {{1..200}})
        for _ in {{1..400}}; do
            {connect}
            {connect}; printf 'GET /met' >&$fd || true
            {connect}; echo "$many" >&$fd || true
        done 2>/dev/null
        touch /tmp/flooded; read -r || true"#
    );
    let mut flooder = node.command(&flood).stdin(Stdio::piped()).spawn().unwrap();
    loop {
        let is_last = node.path("/tmp/flooded").exists();
        node.sh(
            "curl -fsS --interface 127.0.0.2 127.0.0.1:20259/metrics | grep ^nodemend_build_info",
        );
        if is_last || flooder.try_wait().unwrap().is_some() {
            break;
        }
    }
    assert!(node.metrics().contains("nodemend_build_info"));
    let held = "ss -Htnp 'sport = :20259' | grep -c nodemend || true";
    let open: usize = node.sh(held).parse().unwrap();
    assert!(open <= 256, "{open} connections");

    node.until(&format!("[ $({held}) = 0 ]"));
    drop(flooder.stdin.take());
    assert!(flooder.wait().unwrap().success());
    node.clears();
    assert_eq!(node.sh("systemctl show -P NRestarts nodemend"), "0");
}
