//! The value of a key that holds one thing, checked and put in one spelling.

use super::keys::{Key, Kind, Measure};
use super::name::UnitName;
use super::scalars::{self, INFINITY, SECOND};
use super::specifiers::{self, Expanded};
use super::{Complaint, Context, NEWEST_KNOWN};
use crate::formats::spelling::nearest;

const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT \
                       STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub fn read(context: &Context, key: Key, written: &str) -> Result<Expanded, Complaint> {
    let version = context.systemd_version;
    let unknown = || Expanded { text: written.to_owned(), known: false };
    let value = match key.kind {
        Kind::Text
        | Kind::Slice
        | Kind::Account
        | Kind::Directory
        | Kind::AbsolutePath
        | Kind::BusName => specifiers::expand(context, written)?,
        Kind::Choice(words) if may_be_newer_choice(words, written, version) => unknown(),
        _ => Expanded { text: written.to_owned(), known: true },
    };
    if !value.known {
        return Ok(value);
    }
    match normalise(key.kind, &value.text, version) {
        Some(text) => Ok(Expanded { text, known: true }),
        // What is invalid in the versions known here may be valid in another.
        None if version < 239 && !written.contains('#') => Ok(unknown()),
        None => Err(invalid(key, written)),
    }
}

/// Vendors add words to old versions, and new versions bring more.
fn may_be_newer_choice(words: &'static str, written: &str, version: u32) -> bool {
    match choices(words).find(|(word, _)| *word == written) {
        Some((_, since)) => version < since,
        None => {
            version > NEWEST_KNOWN
                && scalars::boolean(written).is_none()
                && written.bytes().all(|c| c.is_ascii_lowercase() || c == b'-')
                && nearest(written, choices(words).map(|(word, _)| word)).is_none()
        }
    }
}

fn choices(words: &'static str) -> impl Iterator<Item = (&'static str, u32)> {
    words.split_whitespace().map(|word| match word.split_once('@') {
        Some((word, since)) => (word, since.parse().unwrap_or_default()),
        None => (word, 0),
    })
}

fn normalise(kind: Kind, text: &str, version: u32) -> Option<String> {
    let share = || scalars::share(text, version);
    let part_of_whole = || share().filter(|share| *share <= 10_000);
    Some(match kind {
        Kind::Choice(words) => {
            let boolean = scalars::boolean(text).filter(|_| words.starts_with("yes no"));
            let text = boolean.map_or(text, |value| scalars::show_boolean(value));
            choices(words).find(|(word, _)| *word == text)?.0.to_owned()
        }
        Kind::Integer(least, most) => i64::try_from(scalars::integer(text)?)
            .ok()
            .filter(|n| (least..=most).contains(n))?
            .to_string(),
        Kind::Span => scalars::show_span(scalars::span(text, SECOND)?),
        Kind::Timeout => match scalars::span(text, SECOND)? {
            0 => scalars::show_span(INFINITY),
            span => scalars::show_span(span),
        },
        Kind::Mode => {
            let mode = u32::from_str_radix(text, 8).ok();
            format!("{:04o}", mode.filter(|mode| *mode <= 0o7777 && !text.starts_with('+'))?)
        }
        Kind::Signal => signal(text)?,
        Kind::Limit(measure) => {
            let (soft, hard) = text.split_once(':').unwrap_or((text, text));
            let (soft, hard) =
                (limit(measure, soft)?, limit(measure, hard.strip_suffix(':').unwrap_or(hard))?);
            (soft <= hard).then(|| show_limits(measure, soft, hard))?
        }
        Kind::Memory(_) | Kind::Tasks if text == "infinity" => text.to_owned(),
        Kind::Memory(least) => match part_of_whole() {
            Some(share) => (share >= least).then(|| scalars::show_share(share))?,
            None => scalars::show_size(scalars::size(text).filter(|bytes| *bytes >= least)?),
        },
        Kind::Tasks => match part_of_whole() {
            Some(share) => scalars::show_share(share),
            None => scalars::count(text).filter(|count| *count > 0)?.to_string(),
        },
        Kind::Quota => scalars::show_share(share().filter(|share| *share > 0)?),
        Kind::Slice => UnitName::parse(text)
            .filter(|name| name.kind == "slice" && name.instance.is_none())?
            .to_string(),
        Kind::Account => is_account(text).then(|| text.to_owned())?,
        Kind::Directory => {
            let (dash, path) = text.strip_prefix('-').map_or(("", text), |path| ("-", path));
            format!(
                "{dash}{}",
                if path == "~" { path.to_owned() } else { scalars::absolute_path(path)? }
            )
        }
        Kind::AbsolutePath => scalars::absolute_path(text)?,
        Kind::BusName => {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
            (text.contains('.') && text.chars().all(allowed)).then(|| text.to_owned())?
        }
        _ => text.to_owned(),
    })
}

pub fn is_account(name: &str) -> bool {
    let digits = name.strip_prefix('-').unwrap_or(name);
    if digits.bytes().all(|c| c.is_ascii_digit()) {
        let is_plain = name == "0" || !name.starts_with('0');
        return is_plain && name.parse::<u32>().is_ok_and(|id| !matches!(id, 0xffff | u32::MAX));
    }
    !matches!(name, "." | "..")
        && !name.contains(|c: char| c.is_ascii_control() || ":/".contains(c))
}

pub fn signal(text: &str) -> Option<String> {
    let mut names = SIGNALS.split_whitespace();
    if let Some(number) = scalars::count(text) {
        let index = usize::try_from(number).ok()?.checked_sub(1).filter(|index| *index < 64)?;
        return Some(
            names.nth(index).map_or_else(|| number.to_string(), |name| format!("SIG{name}")),
        );
    }
    let name = text.strip_prefix("SIG").unwrap_or(text);
    (name.starts_with("RTM") || names.any(|known| known == name)).then(|| format!("SIG{name}"))
}

fn limit(measure: Measure, text: &str) -> Option<u64> {
    match measure {
        Measure::Niceness if text.starts_with(['+', '-']) => {
            u64::try_from(20 - scalars::integer(text)?)
                .ok()
                .filter(|limit| (1..=40).contains(limit))
        }
        Measure::Niceness => scalars::count(text).filter(|limit| *limit <= 40),
        _ if text == "infinity" => Some(INFINITY),
        Measure::Count => scalars::count(text),
        Measure::Bytes => scalars::size(text),
        Measure::Seconds => Some(scalars::span(text, SECOND)?.div_ceil(SECOND)),
        Measure::Microseconds => scalars::span(text, 1),
    }
}

pub fn show_limits(measure: Measure, soft: u64, hard: u64) -> String {
    let show = if measure == Measure::Bytes { scalars::show_size } else { scalars::show_count };
    if soft == hard { show(soft) } else { format!("{}:{}", show(soft), show(hard)) }
}

fn invalid(key: Key, written: &str) -> Complaint {
    if has_comment(written) {
        return comment_in_value(key.name);
    }
    let wanted = match key.kind {
        _ if written.starts_with(['"', '\'']) => "the value without quotes".to_owned(),
        Kind::Choice(words) => {
            let words: Vec<_> = choices(words).map(|(word, _)| word).collect();
            nearest(written, words.iter().copied())
                .map_or_else(|| format!("one of: {}", words.join(", ")), str::to_owned)
        }
        Kind::Integer(least, most) => format!("a number from {least} to {most}"),
        Kind::Span | Kind::Timeout => "a time span such as 30s or 5min".to_owned(),
        Kind::Mode => "an octal mode such as 0022".to_owned(),
        Kind::Signal => "a signal such as SIGTERM".to_owned(),
        Kind::Limit(_) => "a number, infinity, or SOFT:HARD with the smaller first".to_owned(),
        Kind::Memory(_) => "a size such as 512M or 2G, a percentage, or infinity".to_owned(),
        Kind::Tasks => "a number above 0, a percentage, or infinity".to_owned(),
        Kind::Quota => "a percentage such as 150%".to_owned(),
        Kind::Slice => "a name that ends in .slice".to_owned(),
        Kind::Account => "one name or numeric ID".to_owned(),
        Kind::BusName => "a D-Bus name such as org.example.Service".to_owned(),
        _ => "an absolute path without ..".to_owned(),
    };
    Complaint::new(
        format!("this is not a valid value for {}=", key.name),
        format!("write {wanted}"),
    )
}

pub fn has_comment(value: &str) -> bool {
    value.contains(" #") || value.contains("\t#")
}

pub fn comment_in_value(key: &str) -> Complaint {
    Complaint::new(
        format!(
            "# starts a comment only at the start of a line, so here it is part of the value of {key}="
        ),
        "move the comment to a line of its own",
    )
}
