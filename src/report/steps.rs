//! A fix as lines, so that each command in it can be pasted.

use super::text::Quote;
use crate::model::Finding;
use crate::model::words::shell_word;
use crate::rules::Id;

/// The programs that fixes run. None is also a word with which an English clause begins.
const PROGRAMS: &str = "chattr chmod chown chronyc crictl ctr curl df dmesg docker du echo etcdctl \
    getent hostnamectl ip iptables journalctl kubeadm kubectl ln ls lsblk mkdir modprobe mv nft \
    nodemend openssl ps rm sed ss sudo swapoff sysctl systemctl systemd-cgtop timedatectl touch \
    umount";
/// Where a clause begins, and the words that lead into it.
const JOINTS: [&str; 8] = [", then ", "; then ", ", or ", "; or ", ", and ", "; ", ": ", ", "];
/// These lead into a command, and end none.
const LEAD_INS: [&str; 2] = ["see ", "with "];
/// With these a sentence goes on after a command. A condition stays on its line, where it is seen.
const PROSE: [&str; 8] =
    [" and ", " or ", " so that ", " on the ", " on one ", " for now", " for the ", " from the "];
/// The rules whose findings are mended by an edit of the line that they show.
const OF_A_LINE: [Id; 11] = [
    Id::UnitSettingIgnored,
    Id::UnitInvalid,
    Id::StaticPodPathMissing,
    Id::ManifestInvalid,
    Id::ManifestSettingIgnored,
    Id::StaticPodMisconfigured,
    Id::KubeletConfigInvalid,
    Id::KubeletSettingIgnored,
    Id::NodeIpInvalid,
    Id::RuntimeConfigInvalid,
    Id::CniConfigInvalid,
];

pub fn is_command(text: &str) -> bool {
    let Some((program, rest)) = text.split_once(' ') else { return false };
    PROGRAMS.split(' ').any(|it| it == program)
        || (["cd", "kill", "mount", "grep"].contains(&program) && rest.starts_with(['-', '/']))
}

/// The same words, with a line of its own for each command.
pub fn steps(fix: &str) -> Vec<&str> {
    let (mut steps, mut start) = (Vec::new(), 0);
    let (mut in_command, mut quote, mut depth) = (is_command(fix), None, 0_usize);
    for (at, character) in fix.char_indices() {
        match (character, quote) {
            _ if at < start => continue,
            ('\'' | '"', None) if in_command => quote = Some(character),
            (_, Some(open)) if open == character => quote = None,
            ('(' | '{', None) => depth += 1,
            (')' | '}', None) => depth = depth.saturating_sub(1),
            _ => {}
        }
        let is_bare = in_command && quote.is_none() && depth == 0;
        if is_bare && PROSE.iter().any(|words| fix[at..].starts_with(words)) {
            steps.push(&fix[start..at]);
            (start, in_command) = (at + 1, false);
        }
        let lead_ins = LEAD_INS.into_iter().filter(|_| !in_command);
        let joint = JOINTS.into_iter().chain(lead_ins).find(|joint| fix[at..].starts_with(joint));
        let Some(joint) = joint.filter(|_| quote.is_none() && depth == 0) else { continue };
        let next = at + joint.len();
        let leads_to_command = is_command(&fix[next..]);
        if in_command && (joint != "; " || !leads_to_command) {
            steps.push(&fix[start..at]);
            (start, in_command) = (at + 2, false);
        }
        if leads_to_command && !in_command {
            steps.extend(Some(fix[start..next].trim_end()).filter(|words| !words.is_empty()));
            (start, in_command) = (next, true);
        }
    }
    steps.push(&fix[start..]);
    steps
}

/// For a fix that a person has to write into a file.
pub fn edit_command(finding: &Finding) -> Option<String> {
    let is_editable = |path: &str| path.starts_with('/') && !path.starts_with("/proc/");
    let is_of_a_line = finding.is_any(&OF_A_LINE) && !is_command(&finding.fix);
    let places = finding.evidence.iter().filter(|at| {
        let is_named = |line| finding.fix.contains(&format!("{}:{line}", at.path));
        let is_in_a_file = Quote::is_place(finding, at) && is_editable(&at.path);
        is_in_a_file && (is_of_a_line || at.line.is_some_and(is_named))
    });
    let place = places.min_by_key(|at| !finding.fix.contains(&*at.path))?;
    Some(format!("nodemend edit {}", shell_word(&*place.path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_stands_alone() {
        // A bar marks a line's end, with the punctuation that the break replaces before it.
        let cases = [
            "systemctl daemon-reload && systemctl restart kubelet",
            "correct that line",
            "remove --a, then |systemctl restart kubelet",
            "systemctl disable --now nginx.service, |or give one of the two another port",
            "get the proxy working; or add a to NO_PROXY, then |systemctl restart kubelet",
            "see |journalctl -u kubelet; |once the cause is gone, |systemctl restart kubelet",
            "rm /a, |then |systemctl restart kubelet",
            "sed -i '2s/.*/a, or b: c/' /etc/x && sysctl -w a=1",
            "read kubelet's error: |crictl logs $(crictl ps -q; echo a, b)",
            "free space there (crictl rmi --prune; journalctl --vacuum-size=1M), or grow it",
            "systemctl status a; crictl info",
            "modprobe -a a b |on the host and list them",
            "echo 'a and b' > /c if it is empty",
            "ip link set é up, |and give it back its routes",
        ];
        for case in cases {
            let line = |line: &'static str| match is_command(line) {
                true => line.trim_end_matches([' ', ',', ';']),
                false => line.trim_end(),
            };
            let wanted: Vec<_> = case.split('|').map(line).collect();
            assert_eq!(steps(&case.replace('|', "")), wanted);
        }
    }
}
