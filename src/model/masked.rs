//! The one type that all outside text passes through on its way to an output.

mod places;
mod secrets;

use std::fmt;
use std::ops::{Deref, Range};

use serde::{Deserialize, Serialize};

use self::secrets::is_secret;
pub use self::secrets::mask_secrets;

pub(super) const MASK: &str = "***";
/// Longer text is cut, so that one huge line cannot swamp a report.
const LONGEST_TEXT: usize = 1500;

/// One line of text, with secrets masked and control characters spelt out.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Masked(String);

impl Masked {
    /// As much of a line as is worth keeping to mask later. Half a secret might not be known for one,
    /// so it is more than is shown, and ends with a whole word.
    pub fn quotable(line: &[u8]) -> &[u8] {
        const ENDS: Range<usize> = 2000..2500;
        let Some(tail) = line.get(ENDS) else { return line };
        &line[..tail
            .iter()
            .rposition(u8::is_ascii_whitespace)
            .map_or(ENDS.end, |at| ENDS.start + at)]
    }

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

    /// As in `--token abc`, where the two are separate words.
    pub fn is_secret_operand(flag: &str, value: &str) -> bool {
        let flag = flag.trim_matches(['"', '\'']);
        let is_flag =
            value.starts_with('-') || value.trim_start_matches(['"', '\'']).starts_with("--");
        flag.starts_with("--") && !flag.contains('=') && !is_flag && is_secret(flag, value)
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
    fn a_quoted_operand_may_start_with_a_dash() {
        let is_secret = |value| Masked::is_secret_operand("--password", value);
        assert_eq!([r#""-s3cret""#, r#""--verbose""#, "-v"].map(is_secret), [true, false, false]);
    }

    #[test]
    fn a_long_line_is_not_cut_inside_a_secret() {
        let line = format!("--token={} https://user:password@host", "x".repeat(2470));
        assert_eq!(
            &*Masked::new(String::from_utf8_lossy(Masked::quotable(line.as_bytes()))),
            "--token=***"
        );
    }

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

    /// Read anew from each repeat, these would take minutes.
    #[test]
    fn a_line_of_many_beginnings_is_read_once() {
        let pieces =
            ["://", "_proxy=", "token=true ", "token=/etc/", "\\'token=${", "EnvVar{Name:"];
        for piece in pieces {
            let line = piece.repeat(40_000);
            assert_eq!(
                mask_secrets(&format!("a {line}\na://b:c@d")),
                format!("a {line}\na://***@d")
            );
        }
    }
}
