//! Which changes are harmless enough to take on, or to take back, without a person.

use similar::{ChangeTag, TextDiff};

use crate::formats::settings::Change;
use crate::rules::static_pods::edits::short_key;
use crate::rules::units::{Area, Difference};

const SAFE_FLAGS: &str = "--node-ip --v -v --vmodule --logging-format --log-flush-frequency --event-qps \
    --event-burst --kube-api-qps --kube-api-burst --registry-qps --registry-burst";
const SAFE_KEYS: &str = "logging eventRecordQPS eventBurst kubeAPIQPS kubeAPIBurst registryPullQPS \
    registryBurst serializeImagePulls maxParallelImagePulls containerLogMaxSize containerLogMaxFiles";

/// Whether a working kubelet can be restarted for this without any pod noticing.
/// `command` is its `ExecStart=`: a variable that stands there counts by the flags that it gives.
pub fn is_safe_for_kubelet(difference: &Difference, command: &[String]) -> bool {
    let is_in = |list: &str, name: &str| list.split(' ').any(|safe| safe == name);
    match difference.area {
        Area::Argument => is_in(SAFE_FLAGS, &difference.key),
        Area::Config => is_in(SAFE_KEYS, difference.key.split('.').next().unwrap_or_default()),
        Area::Setting => false,
        Area::Variable => {
            let name = difference.key.trim_start_matches("Environment=");
            let is_argument = command.iter().any(|word| {
                word.strip_prefix('$') == Some(name) || word.contains(&format!("${{{name}}}"))
            });
            is_argument
                || name.contains("NODE_IP")
                || is_in("http_proxy https_proxy no_proxy all_proxy", &name.to_lowercase())
        }
    }
}

/// Going back on one of these can lock people out, lose data, or undo a hardening.
const DELICATE_WORDS: &str = "image key keys keyfile ca cafile cert certs certfile certificate crt pem pki tls cipher \
    encryption kms auth authn authz authentication authorization oidc token kubeconfig account \
    requestheader admission audit etcd storage secure insecure secret password";

fn delicate_word(text: &str) -> Option<String> {
    let mut words = text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    words.find(|word| DELICATE_WORDS.split(' ').any(|delicate| delicate == word))
}

/// Why this change of a manifest may not be taken back automatically.
pub fn objection(change: &Change) -> Option<String> {
    const HARMLESS: [&str; 9] = [
        "command",
        "args",
        "env",
        "resources",
        "volumeMounts",
        "volumes",
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
    ];
    let name = short_key(&change.key);
    // The part after `spec.containers[NAME].`, or after `spec.`.
    let within =
        change.key.strip_prefix("spec.containers").and_then(|rest| Some(rest.split_once("].")?.1));
    let within = within.or(change.key.strip_prefix("spec.")).unwrap_or(&change.key);
    let field = within.split(['.', '[']).next().unwrap_or_default();
    if [".order", ".after", ".form"].iter().any(|derived| within.ends_with(derived))
        && field != "initContainers"
    {
        return None;
    }
    // A flag is judged by its name. Anything else may hide its meaning in its value, as a script does.
    let values =
        [&change.old, &change.new].into_iter().flatten().filter(|_| !name.starts_with('-'));
    if let Some(word) =
        delicate_word(within).or_else(|| values.filter_map(|value| delicate_word(value)).next())
    {
        return Some(format!("it changes {name}, which concerns \"{word}\""));
    }
    let is_known = HARMLESS.contains(&field)
        || within.starts_with("metadata.labels")
        || within.starts_with("metadata.annotations");
    (!is_known || name == "--config")
        .then(|| format!("it changes {name}, which nodemend cannot classify"))
}

/// The same for a file that does not parse, by the lines that it adds.
pub fn objection_to_text(old: &str, new: &str) -> Option<String> {
    let diff = TextDiff::from_lines(old, new);
    let added = diff
        .iter_all_changes()
        .filter(|line| line.tag() == ChangeTag::Insert)
        .map(|line| line.value().trim());
    // A line that was only indented, or cut off, says nothing new.
    let mut news = added.filter(|line| !old.contains(line));
    news.find_map(delicate_word).map(|word| format!("it adds a line that concerns \"{word}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delicate_and_unknown_manifest_changes_need_a_person() {
        let objects = |key: &str, new: &str| {
            objection(&Change {
                key: format!("spec.{key}"),
                old: None,
                new: Some(new.to_owned()),
                line: None,
            })
            .is_some()
        };
        for flag in ["cluster-cidr", "v", "feature-gates", "allocate-node-cidrs", "leader-elect"] {
            assert!(!objects(&format!("containers[kube-auth].command[--{flag}]"), "x"), "{flag}");
        }
        for flag in [
            "encryption-provider-config",
            "anonymous-auth",
            "authorization-mode",
            "enable-admission-plugins",
            "audit-log-path",
            "tls-min-version",
            "client-ca-file",
            "service-account-issuer",
            "etcd-servers",
            "oidc-issuer-url",
            "config",
        ] {
            assert!(objects(&format!("containers[a].command[--{flag}]"), "x"), "{flag}");
        }
        assert!(!objects("containers[a].resources.limits.memory", "1Mi"));
        assert!(!objects("containers[a].command[2]", "exit 1"));
        assert!(objects("containers[a].command[2]", "exec x --tls-cert-file=/a"));
        assert!(objects("containers[a].image", "a:2"));
        assert!(objects("volumes[a].hostPath.path", "/etc/kubernetes/pki"));
        assert!(objects("hostNetwork", "false"));
    }

    #[test]
    fn a_file_that_does_not_parse_is_judged_by_what_it_adds() {
        let old = "spec:\n  image: a:1\n  x: 1\n";
        assert_eq!(objection_to_text(old, "spec:\n\timage: a:1\n  x: [\n"), None);
        assert_eq!(objection_to_text(old, "spec:\n  image: a"), None);
        assert!(objection_to_text(old, "spec:\n\timage: a:2\n").is_some());
    }
}
