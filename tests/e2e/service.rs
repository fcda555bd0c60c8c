//! The daemon as a systemd service, and the sources that it has to keep hold of.

use crate::support::node::{Node, Systemd, all_of};
use crate::support::wait::until;

const DROP_IN: &str = "/etc/systemd/system/app.service.d/a.conf";

fn node_with_app(version: Systemd) -> Node {
    let node = Node::systemd(version);
    node.write("/etc/systemd/system/app.service", "[Service]\nExecStart=/bin/sleep infinity\n");
    node.sh("systemctl daemon-reload; systemctl start app");
    // With the rescan this slow, only events can explain a finding.
    node.with_daemon("units.watch = ['app']\ndaemon.rescan = '1h'\n")
}

/// Drift comes and goes, by way of both inotify and systemd's signals.
fn still_sees(node: &Node, value: &str) {
    node.write(DROP_IN, format!("[Service]\nEnvironment=A={value}\n"));
    node.status_until("the edit", |report| report.only("unit-needs-reload", "app"));
    node.sh("systemctl daemon-reload");
    node.status_until("the reload", |report| report.only("unit-needs-restart", "app"));
    node.sh("systemctl restart app");
    node.clears();
}

fn main_pid(node: &Node) -> String {
    node.sh("systemctl show -P MainPID nodemend")
}

#[test]
fn it_tells_systemd_and_the_journal_what_it_finds() {
    let node = node_with_app(Systemd::V257);
    assert_eq!(node.sh("systemctl show -P StatusText nodemend"), "No findings");
    assert_eq!(node.sh("curl -fs 127.0.0.1:20259/healthz 127.0.0.1:20259/readyz"), "ok\nok");
    assert_eq!(node.sh("stat -c %a /var/lib/nodemend /run/nodemend"), "700\n700");

    node.write(DROP_IN, "[Service]\nNice=1\n");
    node.until("[ \"$(systemctl show -P StatusText nodemend)\" = '1 warning: unit-needs-reload app.service' ]");
    assert_eq!(
        node.metric(
            r#"nodemend_finding{rule="unit-needs-reload",severity="warning",subject="app.service"}"#
        ),
        Some(1.0)
    );
    let since = node.finds("unit-needs-reload", "app").text("since").to_owned();
    node.sh("systemctl restart nodemend");
    assert_eq!(node.finds("unit-needs-reload", "app").text("since"), since);

    assert_eq!(node.try_report("nodemend check --wait 1s").unwrap().code, 1);
    let mut waiting = node.command("nodemend check --wait 3m >/tmp/out").spawn().unwrap();
    node.sh(&format!("rm {DROP_IN}"));
    assert!(waiting.wait().unwrap().success());
    node.clears();
    assert_eq!(
        node.metric(r#"nodemend_findings{rule="unit-needs-reload",severity="warning"}"#),
        Some(0.0)
    );
    let entries = until("the log", || {
        Some(node.logged("RULE=unit-needs-reload"))
            .filter(|entries| entries.len() > 1)
            .ok_or_else(String::new)
    });
    assert_eq!(
        entries.iter().map(|entry| entry["EVENT"].as_str().unwrap()).collect::<Vec<_>>(),
        ["opened", "cleared"]
    );
    assert_eq!(
        [&entries[0]["SUBJECT"], &entries[0]["EVIDENCE_PATH"], &entries[0]["PRIORITY"]],
        ["app.service", DROP_IN, "4"]
    );

    node.sh("systemctl stop nodemend");
    assert_eq!(
        node.sh("systemctl show -P Result nodemend; pgrep -c nodemend || true"),
        "success\n0"
    );
    assert!(all_of(&node.try_sh("nodemend status")).contains("the daemon is not running"));
}

#[test]
fn a_bad_config_is_refused_and_the_old_one_stays() {
    let node = node_with_app(Systemd::V257);
    let pid = main_pid(&node);
    node.write("/etc/nodemend/config.d/a.toml", "[http]\nlisen = '127.0.0.1:9999'\n");
    assert!(!node.try_sh("systemctl reload nodemend").status.success());
    let error =
        "/etc/nodemend/config.d/a.toml:2: unknown key `http.lisen`; did you mean `http.listen`?";
    node.until(&format!("nodemend status | grep -F '{error}'"));
    assert_eq!(node.metric("nodemend_config_valid"), Some(0.0));
    still_sees(&node, "1");

    node.sh("sed -i s/lisen/listen/ /etc/nodemend/config.d/a.toml; systemctl reload nodemend");
    node.until("curl -fs 127.0.0.1:9999/metrics | grep -x 'nodemend_config_valid 1'");
    assert_eq!(main_pid(&node), pid);
}

#[test]
fn the_watchdog_replaces_a_daemon_that_is_stuck() {
    let node = Node::systemd(Systemd::V257);
    node.write(
        "/etc/systemd/system/nodemend.service.d/a.conf",
        "[Service]\nWatchdogSec=6\nWatchdogSignal=KILL\n",
    );
    let node = node.with_daemon("");
    let (pid, fed) =
        (main_pid(&node), node.sh("systemctl show -P WatchdogTimestampMonotonic nodemend"));
    node.until(&format!(
        "[ $(systemctl show -P WatchdogTimestampMonotonic nodemend) -gt $(({fed} + 1000000)) ]"
    ));
    node.sh(&format!("[ $(systemctl show -P MainPID nodemend) = {pid} ]; kill -STOP {pid}"));
    node.until("[ $(systemctl show -P NRestarts nodemend) = 1 ] && nodemend status");
}

fn survives_systemd_and_its_bus(version: Systemd) {
    let node = node_with_app(version);
    let pid = main_pid(&node);
    for (value, upset) in
        ["systemctl daemon-reload", "systemctl daemon-reexec", "systemctl restart dbus"]
            .iter()
            .enumerate()
    {
        node.sh(upset);
        still_sees(&node, &value.to_string());
    }

    node.write(DROP_IN, "[Service]\nNice=1\n");
    node.finds("unit-needs-reload", "app");
    node.sh("kill -STOP $(systemctl show -P MainPID dbus); systemctl reload nodemend");
    node.status_until("blindness", |report| {
        if report.is_blind("systemd") {
            report.only("unit-needs-reload", "app")
        } else {
            Err(report.shown())
        }
    });
    assert_eq!(node.metric(r#"nodemend_source_up{source="systemd"}"#), Some(0.0));
    node.sh("kill -CONT $(systemctl show -P MainPID dbus)");
    still_sees(&node, "again");
    assert_eq!(main_pid(&node), pid);
}

#[test]
fn it_survives_reloads_and_the_bus_on_257() {
    survives_systemd_and_its_bus(Systemd::V257);
}

#[test]
fn it_survives_reloads_and_the_bus_on_247() {
    survives_systemd_and_its_bus(Systemd::V247);
}

#[test]
fn it_hears_of_files_however_they_are_saved() {
    let node = node_with_app(Systemd::V257);
    node.write(DROP_IN, "[Service]\nEnvironmentFile=-/srv/a/b/env\n");
    node.sh("systemctl daemon-reload");
    node.clears();
    for (save, undo) in [
        ("mkdir -p /srv/a/b; echo A=1 >/srv/a/b/env", ": >/srv/a/b/env"),
        ("echo A=2 >/srv/new; mv /srv/new /srv/a/b/env", ": >/srv/new; mv /srv/new /srv/a/b/env"),
        ("mkdir /opt/1; echo A=3 >/opt/1/env; ln -s 1 /opt/now; ln -sf /opt/now/env /srv/a/b/env", ": >/opt/1/env"),
        ("mkdir /opt/2; echo A=4 >/opt/2/env; ln -sfn 2 /opt/now", "mv /srv/a /srv/gone"),
        ("mkdir -p /srv/a/b; echo A=5 >/srv/a/b/env", "rm -r /srv/a; mkdir -p /srv/a/b"),
        // More events than the kernel queues, and then the one that matters.
        ("P=$(systemctl show -P MainPID nodemend); kill -STOP $P; cd /srv/a/b
          for i in $(seq $(($(cat /proc/sys/fs/inotify/max_queued_events) / 4 + 99))); do echo >1; echo >2; done
          echo A=6 >env; kill -CONT $P", "rm /srv/a/b/env"),
    ] {
        node.sh(save);
        node.status_until(save, |report| report.only("unit-needs-restart", "app"));
        node.sh(undo);
        node.clears();
    }
}

fn follows_the_journal(storage: &str) {
    let node = Node::systemd(Systemd::V257);
    node.write("/etc/systemd/journald.conf.d/a.conf", format!("[Journal]\nStorage={storage}\n"));
    node.sh("systemctl restart systemd-journald");
    let node = node.with_daemon("");
    let entries = || node.metric("nodemend_journal_entries_total").unwrap();
    // Each line is counted once. systemd adds a few of its own.
    let counts = |before: f64, script: &str| {
        node.sh(&format!("say() {{ seq $1 | systemd-cat; }}; {script}; journalctl --sync"));
        let read = until(script, || {
            Some(entries() - before)
                .filter(|&read| read >= 1000.0)
                .ok_or_else(|| entries().to_string())
        });
        assert!(read < 1400.0, "{read} entries for `{script}`");
    };
    counts(entries(), "say 1000");
    counts(entries(), "say 500; journalctl --rotate; say 500");
    counts(entries(), "journalctl --rotate; journalctl -q --vacuum-files=1; say 1000");
    counts(entries(), "systemctl restart systemd-journald; say 1000");
    counts(
        0.0,
        "systemctl stop nodemend; say 500; journalctl --rotate; say 500; systemctl start nodemend",
    );
    node.sh("systemctl stop nodemend");
    node.power_cycle();
    node.clears();
    counts(entries(), "say 1000");

    node.sh("systemd-run -q -p LogRateLimitIntervalSec=1 -p LogRateLimitBurst=5 sh -c 'seq 500; while sleep 0.5; do echo more; done'");
    until("the drop notice", || {
        (node.metric("nodemend_journal_dropped_messages_total") > Some(400.0))
            .then_some(())
            .ok_or_else(|| node.metrics())
    });
    assert!(node.metric("nodemend_journal_drop_notices_total") >= Some(1.0));
}

#[test]
fn it_follows_a_persistent_journal() {
    follows_the_journal("persistent");
}

#[test]
fn it_follows_a_volatile_journal() {
    follows_the_journal("volatile");
}

#[test]
fn without_root_check_says_what_it_could_not_see() {
    let node = node_with_app(Systemd::V257);
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups nodemend";
    let report = node.try_report(&format!("{as_nobody} check")).unwrap();
    assert_eq!((report.code, report.causes().len()), (2, 0), "{}", report.shown());
    assert!(
        ["processes", "journal", "state"].iter().all(|source| report.is_blind(source)),
        "{}",
        report.shown()
    );
    assert!(all_of(&node.try_sh(&format!("{as_nobody} check"))).contains("run nodemend as root"));
    node.write(DROP_IN, "[Service]\nNice=1\n");
    node.try_report(&format!("{as_nobody} check"))
        .unwrap()
        .only("unit-needs-reload", "app")
        .unwrap();

    let without_systemd = node.sh("unshare -m sh -c 'mount -t tmpfs none /run; nodemend check'");
    assert!(
        without_systemd.contains("skipped systemd: this machine does not run systemd"),
        "{without_systemd}"
    );
    assert!(
        without_systemd.contains("skipped kubelet: no kubelet is installed or running here"),
        "{without_systemd}"
    );
}
