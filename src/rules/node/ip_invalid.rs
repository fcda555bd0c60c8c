use std::net::IpAddr;

use super::blame_drift;
use crate::config::Config;
use crate::model::{Network, Severity, Snapshot, Source};
use crate::rules::words::listed;
use crate::rules::{Family, Rule, Verdicts, start_grace_end};

pub const RULE: Rule = Rule {
    name: "node-ip-invalid",
    family: Family::Node,
    means: "`--node-ip` is malformed or on no interface",
    severity: "critical; info while a booting node waits for its network",
    details: "\
kubelet stays active with a `--node-ip` that no interface has, and only logs that it cannot report the \
node's addresses. The flag takes one address, or one IPv4 and one IPv6 address; `0.0.0.0` and `::` alone \
ask kubelet to choose. The finding names the line that sets it and the addresses that the host does have.",
    needs: &[Source::Network],
    check,
};

/// The addresses in a `--node-ip` value that no interface has.
pub fn absent_addresses(snapshot: &Snapshot, value: &str) -> Vec<IpAddr> {
    let addresses = value.split(',').filter_map(|word| word.trim().parse::<IpAddr>().ok());
    addresses
        .filter(|&ip| {
            !ip.is_unspecified()
                && snapshot.network.as_ref().is_some_and(|network| !network.has(ip))
        })
        .collect()
}

/// What kubelet objects to in the value itself.
pub fn malformation(value: &str) -> Option<String> {
    let mut addresses = Vec::new();
    for word in value.split(',').map(str::trim).filter(|word| !word.is_empty()) {
        let Ok(ip) = word.parse::<IpAddr>() else {
            return Some(format!("\"{word}\" is not an IP address"));
        };
        addresses.push(ip.to_canonical());
    }
    let is_link_local = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    match addresses[..] {
        [a, b] if a.is_unspecified() || b.is_unspecified() => {
            Some("a dual-stack pair cannot include 0.0.0.0 or ::".to_owned())
        }
        [a, b] if a.is_ipv4() == b.is_ipv4() => {
            Some("two addresses have to be one IPv4 and one IPv6".to_owned())
        }
        [_, _, _, ..] => Some("it takes one address, or one IPv4 and one IPv6".to_owned()),
        _ => {
            let refused = addresses
                .iter()
                .find(|ip| ip.is_loopback() || ip.is_multicast() || is_link_local(ip))?;
            Some(format!("{refused} is a loopback, link-local or multicast address"))
        }
    }
}

pub fn host_addresses(network: &Network) -> String {
    let usable = network.addresses.iter().filter(|address| !address.ip.is_loopback());
    let listed = listed(usable.map(|address| format!("{} ({})", address.ip, address.interface)));
    if listed.is_empty() { "no address but loopback".to_owned() } else { listed }
}

fn check(snapshot: &Snapshot, config: &Config, verdicts: &mut Verdicts) {
    let (Some(kubelet), Some(network)) = (&snapshot.kubelet, &snapshot.network) else { return };
    let Some(flag) = kubelet.flag("node-ip") else { return };
    let absent = absent_addresses(snapshot, &flag.value);
    let (summary, severity) = match malformation(&flag.value) {
        Some(why) => {
            (format!("kubelet cannot use --node-ip={}: {why}", flag.value), Severity::Critical)
        }
        None if absent.is_empty() => return,
        None => {
            let has_family = |ip: &IpAddr| {
                network
                    .addresses
                    .iter()
                    .any(|own| !own.ip.is_loopback() && own.ip.is_ipv4() == ip.is_ipv4())
            };
            let is_booting =
                snapshot.manager.as_ref().is_some_and(|manager| manager.state == "starting");
            let just_booted = !was_set_since_boot(snapshot);
            let is_waiting = just_booted
                && (is_booting || !absent.iter().any(has_family))
                && verdicts.is_before(start_grace_end(snapshot, config));
            (
                format!("kubelet's --node-ip is {}, which no interface has", listed(&absent)),
                if is_waiting { Severity::Info } else { Severity::Critical },
            )
        }
    };
    // A kubelet that someone stopped suffers from nothing yet.
    let is_stopped = snapshot
        .kubelet_unit()
        .and_then(|unit| unit.details())
        .is_none_or(|details| details.is_stopped())
        && kubelet.process.is_none();
    let finding = verdicts.raise(
        if is_stopped { severity.min(Severity::Warning) } else { severity },
        kubelet.subject(),
        summary,
    );
    finding.quote([flag.evidence]).note("host has", host_addresses(network));
    let restart = kubelet.restart_command();
    if blame_drift(finding, snapshot, kubelet, "node-ip") {
        finding.fix(format!(
            "the files on disk have another value: systemctl daemon-reload && {restart}"
        ));
    } else {
        finding.fix(format!("set --node-ip to one of the host's addresses, then systemctl daemon-reload && {restart}"));
    }
}

fn was_set_since_boot(snapshot: &Snapshot) -> bool {
    snapshot
        .kubelet_unit()
        .is_some_and(|unit| unit.all_files().any(|file| file.changed_at > snapshot.booted_at()))
}

#[cfg(test)]
mod tests {
    use super::malformation;

    #[test]
    fn takes_what_kubelet_takes() {
        for good in [
            "",
            "192.0.2.1",
            "2001:db8::1",
            "192.0.2.1, 2001:db8::1",
            "2001:db8::1,192.0.2.1",
            "0.0.0.0",
            "::",
            "192.0.2.1,",
        ] {
            assert_eq!(malformation(good), None, "{good}");
        }
        for bad in [
            "192.0.2.1/24",
            "eth0",
            "192.0.2.1,192.0.2.2",
            "0.0.0.0,::1",
            "127.0.0.1",
            "fe80::1",
            "${IP}",
        ] {
            assert!(malformation(bad).is_some(), "{bad}");
        }
    }
}
