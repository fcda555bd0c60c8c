//! The one type that all outside text passes through on its way to an output.

use std::fmt;
use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

const MASK: &str = "***";
/// Longer text is cut, so that one huge line cannot swamp a report.
const LONGEST_TEXT: usize = 1500;
/// A run of base64 this long is taken for key material.
const SHORTEST_KEY: usize = 60;

/// One line of text, with secrets masked and control characters spelt out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Masked(String);

impl Masked {
    pub fn new(text: impl AsRef<str>) -> Self {
        Self(printable(&mask_secrets(text.as_ref())))
    }

    /// The value of the variable, flag or key called `name`.
    pub fn value_of(name: &str, value: &str) -> Self {
        let is_bare_proxy = name.to_ascii_lowercase().ends_with("_proxy") && !value.contains("://");
        match value.rsplit_once('@').filter(|_| is_bare_proxy) {
            Some((_, address)) => Self::new(format!("{MASK}@{address}")),
            None => Self::new(if is_secret(name, value) { MASK } else { value }),
        }
    }

    /// Text that may quote `value` away from its name, as YAML's `name:` and `value:` do.
    pub fn quoting(text: &str, name: &str, value: &str) -> Self {
        if is_secret(name, value) { Self::new(text.replace(value, MASK)) } else { Self::new(text) }
    }
}

impl<T: AsRef<str>> From<T> for Masked {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}

impl Deref for Masked {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// `text` with its secrets masked, and otherwise as it was.
pub fn mask_secrets(text: &str) -> String {
    let mut secrets = named_values(text);
    secrets.extend(url_credentials(text));
    secrets.extend(logged_variables(text));
    secrets.extend(key_material(text));
    secrets.sort_by_key(|range| range.start);
    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for secret in secrets {
        if secret.start >= done {
            masked.push_str(&text[done..secret.start]);
            masked.push_str(MASK);
        }
        done = done.max(secret.end);
    }
    masked + &text[done..]
}

fn is_secret(name: &str, value: &str) -> bool {
    const ANYWHERE: [&str; 9] = [
        "password",
        "passwd",
        "passphrase",
        "secret",
        "token",
        "credential",
        "apikey",
        "accesskey",
        "privatekey",
    ];
    const LAST_WORD: [&str; 6] = ["key", "pass", "pwd", "auth", "authorization", "dsn"];
    const HARMLESS_END: [&str; 11] = [
        "file",
        "path",
        "dir",
        "name",
        "ref",
        "ttl",
        "seconds",
        "expiration",
        "mode",
        "version",
        "topologykey",
    ];
    const SYSTEM_FOLDERS: [&str; 7] =
        ["/etc/", "/var/", "/run/", "/opt/", "/usr/", "/srv/", "/home/"];

    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches(".value").trim_end_matches(']');
    // In a dotted key only the last part names the value.
    let name = name.rsplit(['.', '[', '=']).next().unwrap_or(name);
    let joined = name.replace(['-', '_'], "");
    let last_word = name.rsplit_once(['-', '_']).map_or("", |(_, word)| word);
    let secret_name = ANYWHERE.iter().any(|word| joined.contains(word))
        || LAST_WORD.contains(&last_word)
        || matches!(name, "auth" | "authorization" | "pass")
        || joined.ends_with("keydata");
    secret_name
        && !HARMLESS_END.iter().any(|end| joined.ends_with(end))
        && !matches!(value, "" | "true" | "false" | "{" | "[" | "{}")
        && !value.starts_with("${")
        && !SYSTEM_FOLDERS.iter().any(|folder| value.starts_with(folder))
}

/// Runs of bytes that `belongs` accepts. It must accept only ASCII.
fn runs(text: &str, belongs: fn(u8) -> bool) -> impl Iterator<Item = Range<usize>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    std::iter::from_fn(move || {
        let start = at + bytes[at..].iter().position(|&byte| belongs(byte))?;
        at = start + bytes[start..].iter().take_while(|&&byte| belongs(byte)).count();
        Some(start..at)
    })
}

fn named_values(text: &str) -> Vec<Range<usize>> {
    let mut secrets: Vec<Range<usize>> = Vec::new();
    for name in runs(text, |byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        let inside_secret = secrets.last().is_some_and(|secret| secret.end > name.start);
        let is_bearer = &text[name.clone()] == "Bearer";
        if inside_secret || !(is_bearer || is_secret(&text[name.clone()], "value")) {
            continue;
        }
        let value = value_after(text, name.clone()).filter(|value| !value.is_empty());
        secrets.extend(
            value.filter(|value| is_bearer || is_secret(&text[name], &text[value.clone()])),
        );
    }
    secrets
}

/// Where the value stands in `A=b`, `"A=b c"`, `--a b`, `a: b`, `a = "b"` and `"a": "b"`.
fn value_after(text: &str, name: Range<usize>) -> Option<Range<usize>> {
    let (before, after) = (&text[..name.start], &text[name.end..]);
    let indent = before.trim_end_matches("export ").trim_end_matches([' ', '\t', '-', '+', '#']);
    let starts_line = indent.is_empty() || indent.ends_with('\n');
    let opening_quote = before.chars().next_back().filter(|quote| "\"'".contains(*quote));
    let unquoted = after.trim_start_matches(['\\', '"', '\'']);
    let name_is_quoted = unquoted.len() < after.len();
    let is_flag = text[name.clone()].starts_with("--");
    let assigned = unquoted.trim_start_matches(' ').strip_prefix([':', '=']);

    let value = if let Some(value) = after.strip_prefix('=') {
        value
    } else if let Some(value) = assigned.filter(|_| starts_line || name_is_quoted) {
        value.trim_start_matches(' ')
    } else if is_flag || &text[name] == "Bearer" {
        next_word(after)?
    } else {
        return None;
    };

    let start = text.len() - value.len();
    let line = value.split(['\n', '\r']).next().unwrap_or(value);
    let until = |text: &str, quote: char| {
        let mut closers = text.match_indices(quote).map(|(at, _)| at);
        closers.find(|&at| !text[..at].ends_with('\\')).unwrap_or(text.len())
    };
    Some(if let Some(inner) = line.strip_prefix("\\\"") {
        start + 2..start + 2 + inner.find("\\\"").unwrap_or(inner.len())
    } else if let Some(quote) = line.chars().next().filter(|quote| "\"'".contains(*quote)) {
        start + 1..start + 1 + until(&line[1..], quote)
    } else if let Some(quote) = opening_quote.filter(|_| !name_is_quoted && !is_flag) {
        start..start + until(line, quote)
    } else if starts_line && !is_flag {
        start..start + line.len()
    } else {
        start..start + line.find([' ', '\t', '"', '\'']).unwrap_or(line.len())
    })
}

/// A flag's operand, past the quotes, commas and line breaks of a unit file or a list.
fn next_word(after_flag: &str) -> Option<&str> {
    let unquoted = after_flag.trim_start_matches(['"', '\'']);
    let rest = unquoted.trim_start_matches([' ', '\t', ',', '\\', '\r', '\n']);
    let gap = &unquoted[..unquoted.len() - rest.len()];
    let rest = match rest.strip_prefix("- ") {
        Some(item) if gap.contains('\n') => item,
        _ if gap.contains('\n') && !gap.contains([',', '\\']) => return None,
        _ => rest,
    };
    (gap.contains([' ', '\t', ',', '\n']) && !rest.trim_start_matches(['"', '\'']).starts_with('-'))
        .then_some(rest)
}

/// kubelet logs a container's whole spec when it cannot start it.
fn logged_variables(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("EnvVar{Name:").filter_map(|(at, _)| {
        let name_length = text[at..].find(',')?;
        let value = text[at + name_length..].strip_prefix(",Value:")?;
        let start = text.len() - value.len();
        Some(start..start + value.find(",ValueFrom:").unwrap_or(value.len()))
            .filter(|value| !value.is_empty())
    })
}

fn url_credentials(text: &str) -> Vec<Range<usize>> {
    // Go takes a proxy's address without a scheme too.
    let lower = text.to_ascii_lowercase();
    let starts = ["://", "_proxy=", "_proxy=\""]
        .map(|marker| lower.match_indices(marker).map(|(at, marker)| at + marker.len()));
    let credentials = starts.into_iter().flatten().filter_map(|start| {
        let word = text[start..].split([' ', '"', '\n']).next()?;
        let authority = word.split('/').next()?;
        // What follows a colon and is no port is a password, even with a slash in it.
        let after_colon = authority.rsplit_once(':').filter(|_| !authority.starts_with('['));
        let has_password =
            after_colon.is_some_and(|(_, rest)| rest.contains(|c: char| !c.is_ascii_digit()));
        Some(start..start + authority.rfind('@').or(word.rfind('@').filter(|_| has_password))?)
    });
    credentials.collect()
}

fn key_material(text: &str) -> impl Iterator<Item = Range<usize>> {
    const PEM_HEADER_END: &str = "PRIVATE KEY-----";
    let pem_bodies = text.match_indices(PEM_HEADER_END).filter_map(|(at, _)| {
        let start = at + PEM_HEADER_END.len();
        let opens = text[..at].rsplit("-----").next()?.starts_with("BEGIN");
        let length = text[start..].find("-----END").unwrap_or(text.len() - start);
        (opens && length > 0).then_some(start..start + length)
    });
    let base64 =
        runs(text, |byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte)).filter(|run| {
            let upper = text[run.clone()].bytes().filter(u8::is_ascii_uppercase).count();
            run.len() >= SHORTEST_KEY && (run.len() / 4..run.len() * 3 / 4).contains(&upper)
        });
    let bootstrap_tokens = runs(text, |byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        .filter(|run| {
            let word = &text[run.clone()];
            let lengths = word.split_once('.').map(|(id, secret)| (id.len(), secret.len()));
            let plain = word.bytes().filter(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
            lengths == Some((6, 16)) && plain.count() == 22
        });
    pem_bodies.chain(base64).chain(bootstrap_tokens)
}

/// Spells out whatever a terminal would act on.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len().min(LONGEST_TEXT));
    for character in text.chars() {
        if shown.len() >= LONGEST_TEXT {
            shown.push('…');
            break;
        }
        match character {
            '\t' => shown.push(' '),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_default());
            }
            _ => shown.push(character),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_secrets_in_the_forms_that_files_and_logs_have() {
        for (text, masked) in [
            ("Environment=API_TOKEN=abc B=1", "Environment=API_TOKEN=*** B=1"),
            (r#"Environment="DB_PASSWORD=a b" "C=1""#, r#"Environment="DB_PASSWORD=***" "C=1""#),
            ("AWS_SECRET_ACCESS_KEY=/a b+c", "AWS_SECRET_ACCESS_KEY=***"),
            ("export K3S_TOKEN='a b'", "export K3S_TOKEN='***'"),
            ("k3s agent --token abc --v=2", "k3s agent --token *** --v=2"),
            ("    - --oidc-client-secret=abc", "    - --oidc-client-secret=***"),
            ("  password: a b", "  password: ***"),
            (r#"  password = "a \" b" # x"#, r#"  password = "***" # x"#),
            (r#"{"token": "abc", "a": 1}"#, r#"{"token": "***", "a": 1}"#),
            (r#"err="bad {\"token\":\"abc\"}""#, r#"err="bad {\"token\":\"***\"}""#),
            ("HTTP_PROXY=http://me:p@ss@proxy:3128/a@b", "HTTP_PROXY=http://***@proxy:3128/a@b"),
            ("A=1 https_proxy=me:pw@proxy:1", "A=1 https_proxy=***@proxy:1"),
            ("k3s '--token' \\\n\t'abc' \\", r"k3s '--token' \\n '***' \"),
            (
                r#"args: ["--password", "abc", "--secret", "--v"]"#,
                r#"args: ["--password", "***", "--secret", "--v"]"#,
            ),
            (
                "[]EnvVar{EnvVar{Name:A,Value:b,c,ValueFrom:nil,},}",
                "[]EnvVar{EnvVar{Name:A,Value:***,ValueFrom:nil,},}",
            ),
            (
                "http://me:p'w@a:1 mysql://me:p/w@db/x http://a:80/b@c",
                "http://***@a:1 mysql://***@db/x http://a:80/b@c",
            ),
            ("sent Bearer abc.def to it", "sent Bearer *** to it"),
            ("join with abcdef.0123456789abcdef now", "join with *** now"),
            ("-----BEGIN EC PRIVATE KEY-----\nMHc\n", "-----BEGIN EC PRIVATE KEY-----***"),
            (&"MIIEvQIBADANBgkqhkiG9w0BAQEFAASCbkcw".repeat(2), "***"),
        ] {
            assert_eq!(&*Masked::new(text), masked);
        }
    }

    #[test]
    fn leaves_what_an_operator_needs_to_read() {
        for text in [
            "--tls-private-key-file=tls.key --enable-bootstrap-token-auth=true",
            "--kubelet-client-key=/etc/kubernetes/pki/client.key",
            "failed to get token: connection refused",
            "--token=${TOKEN}",
            "  secretName: serving-cert",
            "    - key: node-role.kubernetes.io/control-plane",
            "container 27ae90c4f1b6d3850e7c2a49b8f05d16c3e9714a6d0b82f5e4a1c7039d68b5f2 exited",
        ] {
            assert_eq!(&*Masked::new(text), text);
        }
    }

    #[test]
    fn a_value_is_masked_by_its_name() {
        assert_eq!(&*Masked::value_of("Environment=MY_TOKEN", "abc"), "***");
        assert_eq!(&*Masked::value_of("spec.containers[a].env[DB_PASS].value", "abc"), "***");
        assert_eq!(&*Masked::value_of("spec.containers[token-server].image", "a:1"), "a:1");
        assert_eq!(&*Masked::value_of("Environment=HTTP_PROXY", "me:pw@proxy"), "***@proxy");
        assert_eq!(&*Masked::quoting("value: 1234", "PIN_PASSWORD", "1234"), "value: ***");
    }

    #[test]
    fn control_characters_stay_text() {
        assert_eq!(&*Masked::new("a\x1b[2J\nb\u{202e}"), r"a\u{1b}[2J\nb\u{202e}");
        assert!(Masked::new("é ".repeat(5000)).ends_with('…'));
    }

    #[test]
    fn any_mix_of_pieces_is_handled_and_printable() {
        let pieces =
            ["token", "--secret", "=", ":", " ", "\"", "\\\"", "'", "é", "://", "@", "\n", "x"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text: String = (0..9).filter_map(|_| random.choice(pieces)).collect();
            assert!(!Masked::new(&text).contains(char::is_control), "{text:?}");
        }
    }
}
