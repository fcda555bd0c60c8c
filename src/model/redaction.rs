//! Makes text fit to leave the node in a bundle. On top of what [`Masked`] hides, that leaves out
//! the value of every environment variable that is not known to be harmless.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use regex::{Captures, Regex};
use serde_json::Value;

use super::masked::MASK;
use super::{Masked, mask_secrets};

/// A shorter value turns up by chance too often to be hidden wherever it stands.
const SHORTEST_TRACED: usize = 8;
const HARMLESS: &str = "PATH HOME PWD LANG LC_ALL TERM TZ USER LOGNAME SHELL KUBECONFIG GOMAXPROCS GOGC GOMEMLIMIT GODEBUG \
    GOTRACEBACK HTTP_PROXY HTTPS_PROXY NO_PROXY INVOCATION_ID JOURNAL_STREAM NOTIFY_SOCKET SYSTEMD_EXEC_PID \
    MEMORY_PRESSURE_WATCH KUBELET_NODE_IP KUBELET_NODE_IPS KUBELET_NODE_NAME KUBELET_LOG_LEVEL NODE_IP NODE_NAME";
/// Parsed from files that the bundle has too, and so not worth the risk.
const DERIVED: [&str; 4] = ["verdict", "config", "reloaded", "base64"];
/// nodemend's own words.
const VOCABULARY: [&str; 5] = ["rule", "severity", "state", "kind", "source"];

/// kubelet's flags are shown as flags, where secret ones are masked by name.
fn is_harmless(name: &str) -> bool {
    HARMLESS.split_whitespace().any(|known| known.eq_ignore_ascii_case(name))
        || name.starts_with("KUBELET_") && name.ends_with("_ARGS")
}

fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

pub struct Redactor {
    names: BTreeSet<String>,
    values: Option<AhoCorasick>,
}

impl Redactor {
    /// The values of `variables` are hidden wherever they turn up, as in a flag or a log, unless
    /// they are paths or occur in `public`, which has the names of the node and what is on it.
    pub fn new(
        variables: impl IntoIterator<Item = (String, String)>,
        public: &str,
    ) -> anyhow::Result<Self> {
        let (names, values): (BTreeSet<_>, BTreeSet<_>) =
            variables.into_iter().filter(|(name, _)| !is_harmless(name)).unzip();
        let is_path = |value: &str| {
            ["/etc/", "/var/", "/run/", "/opt/", "/usr/"]
                .iter()
                .any(|folder| value.starts_with(folder))
                && !value.contains(' ')
        };
        let lines = values.iter().flat_map(|value| value.lines()).map(str::trim);
        let traced: Vec<_> = lines
            .filter(|line| {
                line.len() >= SHORTEST_TRACED && !is_path(line) && !public.contains(line)
            })
            .collect();
        // The default, a DFA, takes quadratic time to build for a value that repeats itself.
        let mut search = AhoCorasick::builder();
        search.kind(Some(AhoCorasickKind::NoncontiguousNFA)).match_kind(MatchKind::LeftmostLongest);
        let values = (!traced.is_empty()).then(|| search.build(traced));
        Ok(Self { names, values: values.transpose()? })
    }

    /// Keeps the number of lines, but for those of a private key.
    pub fn text(&self, text: &str) -> String {
        let lines: Vec<_> = text.split('\n').collect();
        let mut hidden = Hidden::Nothing;
        let redacted = lines.iter().enumerate().map(|(index, line)| {
            let near = |offset: isize| {
                index
                    .checked_add_signed(offset)
                    .and_then(|index| lines.get(index))
                    .copied()
                    .unwrap_or_default()
            };
            self.line(line, [near(-1), near(1)], &mut hidden)
        });
        let text = redacted.collect::<Vec<_>>().join("\n");
        let Some(values) = &self.values else { return mask_secrets(&text) };
        let mut traced = String::with_capacity(text.len());
        values.replace_all_with(&text, &mut traced, |_, _, out| {
            out.push_str(MASK);
            true
        });
        mask_secrets(&traced)
    }

    fn hides(&self, name: &str) -> bool {
        let is_upper = name.len() > 1 && !name.contains(char::is_lowercase);
        self.names.contains(name) || is_upper && !is_harmless(name)
    }

    fn line(&self, line: &str, [above, below]: [&str; 2], hidden: &mut Hidden) -> String {
        static WHOLE_LINE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^[\s#;\x{feff}]*(?:export\s+)?(\w+)\s*=\s*(.*)"));
        static INLINE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#""(\w+)=(?:[^"\\]|\\.)*"?|'(\w+)=[^']*'?|\b(\w+)=(?:"(?:[^"\\]|\\.)*"?|'[^']*'?|\\.|[^\s"'])*"#,
            )
        });
        static VALUE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(r#"((?:^[\s#+-]*|[{,]\s*)"?value"?\s*:\s*)("(?:[^"\\]|\\.)*"|[^\r]*)"#)
        });
        static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\bname"?\s*:\s*["']?(\w+)"#));

        let indent = line.len() - line.trim_start().len();
        let goes_on = line.trim_end().ends_with('\\');
        match *hidden {
            Hidden::Deeper(depth) if indent > depth || line.trim().is_empty() => {
                return format!("{}{MASK}", &line[..indent]);
            }
            Hidden::Quoted(quote) => {
                *hidden = if line.contains(quote) { Hidden::Nothing } else { *hidden };
                return MASK.to_owned();
            }
            Hidden::Continued => {
                *hidden = if goes_on { Hidden::Continued } else { Hidden::Nothing };
                return MASK.to_owned();
            }
            _ => *hidden = Hidden::Nothing,
        }
        let assignment = WHOLE_LINE.captures(line);
        if let Some(value) =
            assignment.as_ref().filter(|found| self.hides(&found[1])).and_then(|found| found.get(2))
        {
            let quote = value.as_str().chars().next().filter(|quote| {
                "\"'".contains(*quote) && value.as_str().matches(*quote).count() == 1
            });
            *hidden = quote
                .map_or(if goes_on { Hidden::Continued } else { Hidden::Nothing }, Hidden::Quoted);
            return format!("{}{MASK}", &line[..value.start()]);
        }
        // YAML has a variable's name on the same line as its value, or on the one above.
        if let Some(key) = VALUE.captures(line).and_then(|found| found.get(1)) {
            let names: Vec<_> = NAME
                .captures_iter(line)
                .chain(NAME.captures_iter(if line.contains("name") {
                    ""
                } else if key.as_str().contains('-') {
                    below
                } else {
                    above
                }))
                .collect();
            if names.is_empty() || names.iter().any(|name| !is_harmless(&name[1])) {
                *hidden =
                    Hidden::Deeper(line.len() - line.trim_start_matches([' ', '\t', '-']).len());
                return VALUE.replace_all(line, format!("${{1}}\"{MASK}\"")).into_owned();
            }
        }
        // A secret's value may start on the next line.
        let (key, rest) = line.trim().split_once(':').unwrap_or_default();
        if matches!(rest.trim(), "" | "|" | "|-" | "|+" | ">" | ">-" | ">+")
            && &*Masked::value_of(key, "a value") == MASK
        {
            *hidden = Hidden::Deeper(indent);
            return line.to_owned();
        }
        if let Some((flag, value)) =
            above.trim().strip_prefix("- ").zip(line.trim().strip_prefix("- "))
            && Masked::is_secret_operand(flag, value)
        {
            return line.replace(value, MASK);
        }
        let start =
            assignment.as_ref().and_then(|found| found.get(2)).map_or(0, |value| value.start());
        let sets_variables = assignment.is_some_and(|found| found[1].ends_with("Environment"));
        let rest = INLINE.replace_all(&line[start..], |found: &Captures<'_>| {
            match found.iter().skip(1).flatten().next() {
                Some(name)
                    if self.hides(name.as_str())
                        || sets_variables && !is_harmless(name.as_str()) =>
                {
                    let quote = &found[0][..name.start() - found.get_match().start()];
                    format!("{quote}{}={MASK}{quote}", name.as_str())
                }
                _ => found[0].to_owned(),
            }
        });
        format!("{}{rest}", &line[..start])
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.parse::<jiff::Timestamp>().is_err() => {
                *text = self.text(text)
            }
            Value::Array(items) => {
                let mut flag = String::new();
                for item in items {
                    let word =
                        if item.get("text").is_some() { &mut item["text"] } else { &mut *item };
                    if let Value::String(word) = word {
                        let was_secret = Masked::is_secret_operand(&flag, word);
                        flag.clone_from(word);
                        if was_secret {
                            MASK.clone_into(word);
                        }
                    }
                    self.json(item);
                }
            }
            Value::Object(members) => {
                members.retain(|key, _| !DERIVED.contains(&key.as_str()));
                let changes_variable = members
                    .get("key")
                    .and_then(Value::as_str)
                    .is_some_and(|key| self.names_variable(key));
                for (key, member) in members.iter_mut().filter(|(key, member)| {
                    !(VOCABULARY.contains(&key.as_str()) && member.is_string())
                }) {
                    match (key.as_str(), member) {
                        ("old" | "new", Value::String(text)) if changes_variable => {
                            MASK.clone_into(text)
                        }
                        ("environment" | "Environment", member) => self.environment(member),
                        (_, member) => self.json(member),
                    }
                }
            }
            _ => {}
        }
    }

    /// Whether the key of a change is that of a variable whose value is left out.
    fn names_variable(&self, key: &str) -> bool {
        let in_manifest =
            key.split_once("env[").map(|(_, rest)| rest.split(']').next().unwrap_or(rest));
        match in_manifest.or(key.strip_prefix("Environment=")).or(key.strip_prefix('$')) {
            Some(name) => !is_harmless(name),
            None => self.hides(key) || key.ends_with(".env"),
        }
    }

    /// `NAME=value` strings, or an object of names and values, at any depth.
    fn environment(&self, value: &mut Value) {
        let shown = |name: &str, value: &str| {
            if is_harmless(name) { self.text(value) } else { MASK.to_owned() }
        };
        match value {
            Value::String(text) => {
                let (name, value) = text.split_once('=').unwrap_or(("", text));
                *text = format!("{name}={}", shown(name, value));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.environment(item)),
            Value::Object(members) => members.iter_mut().for_each(|(name, member)| match member {
                Value::String(text) => *text = shown(name, text),
                member => self.environment(member),
            }),
            _ => {}
        }
    }
}

/// What the lines that come next belong to.
#[derive(Clone, Copy)]
enum Hidden {
    Nothing,
    /// A YAML value, for as long as they are indented by more than this.
    Deeper(usize),
    Quoted(char),
    Continued,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        let variables =
            [("site", "k7-rack-41-east"), ("NS", "kube-system"), ("DIR", "/etc/kubernetes")];
        Redactor::new(
            variables.map(|(name, value)| (name.to_owned(), value.to_owned())),
            "kube-system/etcd",
        )
        .unwrap()
    }

    #[test]
    fn leaves_out_values_in_every_form_of_file() {
        for (text, redacted) in [
            ("REGION=a b\n# OLD=c\nPATH=/bin", "REGION=***\n# OLD=***\nPATH=/bin"),
            ("site='a\nb'\nGOGC=5", "site=***\n***\nGOGC=5"),
            ("AB=a\\\nb\nGOGC=5", "AB=***\n***\nGOGC=5"),
            (
                r#"Environment="low=a b" C_D='e f' GOGC=5"#,
                r#"Environment="low=***" C_D=*** GOGC=5"#,
            ),
            (
                "- name: A\n  value: |\n    b\n- name: GOGC\n  value: 5",
                "- name: A\n  value: \"***\"\n    ***\n- name: GOGC\n  value: 5",
            ),
            ("- name: GOGC\n- value: b\n  name: A", "- name: GOGC\n- value: \"***\"\n  name: A"),
            (r#"{"name": "A", "value": "b", "c": 1}"#, r#"{"name": "A", "value": "***", "c": 1}"#),
            ("token: >-\n  abc\nport: 1", "token: ***\n  ***\nport: 1"),
            ("- --token\n- abc\n- --v\n- 2", "- --token\n- ***\n- --v\n- 2"),
            ("kubelet --node-labels=at=k7-rack-41-east", "kubelet --node-labels=at=***"),
            ("HTTP_PROXY=http://me:pw@proxy", "HTTP_PROXY=http://***@proxy"),
        ] {
            assert_eq!(redactor().text(text), redacted);
        }
    }

    #[test]
    fn keeps_what_a_diagnosis_needs() {
        for text in [
            r#"Environment="KUBELET_EXTRA_ARGS=--node-ip=192.0.2.1 --v=2""#,
            "ExecStart=/usr/bin/kubelet $KUBELET_EXTRA_ARGS --config=/etc/kubernetes/a.yaml",
            r#""Error syncing pod" err="no" pod="kube-system/etcd""#,
        ] {
            assert_eq!(redactor().text(text), text);
        }
    }

    #[test]
    fn reaches_into_structures() {
        let mut value = json!({
            "environment": ["a=1", "GOGC=5"],
            "launch": {"environment": {"b": "2"}, "arguments": ["--token", "abc", "--v", "2"]},
            "changes": [{"key": "Environment=c", "old": "3", "new": null}, {"key": "--v", "old": "1", "new": "2"}],
            "verdict": {"env": "4"},
        });
        redactor().json(&mut value);
        let expected = json!({
            "environment": ["a=***", "GOGC=5"],
            "launch": {"environment": {"b": "***"}, "arguments": ["--token", "***", "--v", "2"]},
            "changes": [{"key": "Environment=c", "old": "***", "new": null}, {"key": "--v", "old": "1", "new": "2"}],
        });
        assert_eq!(value, expected);
    }

    #[test]
    fn a_long_value_that_repeats_itself_is_traced() {
        let value = "ab".repeat(60_000);
        let redactor = Redactor::new([("padding".to_owned(), value.clone())], "").unwrap();
        assert_eq!(redactor.text(&format!("it is {value}.")), "it is ***.");
    }
}
