//! `%i`, `%H` and the other specifiers.

use super::name::UnitName;
use super::{Complaint, Context, NEWEST_KNOWN, words};

pub struct Expanded {
    /// Specifiers that only systemd can expand stay as written.
    pub text: String,
    pub known: bool,
}

pub fn expand(context: &Context, written: &str) -> Result<Expanded, Complaint> {
    let mut expanded = Expanded { text: String::new(), known: true };
    let mut characters = written.chars();
    while let Some(c) = characters.next() {
        if c != '%' {
            expanded.text.push(c);
            continue;
        }
        match characters.next() {
            None | Some('%') => expanded.text.push('%'),
            Some(other) if !other.is_ascii_alphanumeric() => expanded.text.extend(['%', other]),
            Some(letter) if !may_exist(letter, context.systemd_version) => {
                let why = format!("%{letter} is not a specifier that systemd knows");
                return Err(Complaint::new(why, "write %% for a percent sign"));
            }
            Some(letter) => match meaning(context, letter) {
                Some(text) => expanded.text.push_str(&text),
                None => {
                    expanded.text.extend(['%', letter]);
                    expanded.known = false;
                }
            },
        }
    }
    Ok(expanded)
}

fn may_exist(letter: char, version: u32) -> bool {
    match letter {
        // An unknown specifier was not yet an error.
        _ if version < 236 => true,
        _ if version > NEWEST_KNOWN => letter.is_ascii_alphabetic(),
        'A' | 'M' | 'd' | 'q' | 'y' | 'Y' => version > 247,
        'D' => version > 252,
        _ => "aBbCcEfGgHhIiJjLlmNnoPpRrSsTtUuVvWw".contains(letter),
    }
}

fn meaning(context: &Context, letter: char) -> Option<String> {
    let version = context.systemd_version;
    if version < 247 && !"HIPbimnptv".contains(letter) {
        return None;
    }
    let name = UnitName::parse(&context.unit_name)?;
    // systemd fills these in from whichever of the unit's names it happened to load first.
    if "nNpPjJfd".contains(letter) && has_alias(context, name) {
        return None;
    }
    let instance = name.instance.unwrap_or_default();
    let last_component = name.prefix.rsplit('-').next()?;
    let text = match letter {
        'n' => &context.unit_name,
        'N' => context.unit_name.rsplit_once('.')?.0,
        'p' => name.prefix,
        'i' => instance,
        'j' => last_component,
        'P' => &unescape(name.prefix)?,
        'I' => &unescape(instance)?,
        'J' => &unescape(last_component)?,
        'f' => {
            let path = unescape(name.instance.unwrap_or(name.prefix))?;
            let is_plain = path.split('/').all(|part| !matches!(part, "" | "." | ".."));
            return is_plain.then(|| format!("/{path}"));
        }
        'H' => context.hostname.as_ref()?,
        'l' => context.hostname.as_ref()?.split('.').next()?,
        'm' => context.machine_id.as_ref()?,
        'b' => &context.boot_id.as_ref()?.replace('-', ""),
        'v' => context.kernel_release.as_ref()?,
        't' => "/run",
        'S' => "/var/lib",
        'C' => "/var/cache",
        'L' => "/var/log",
        'E' => "/etc",
        'u' | 'g' => "root",
        'U' | 'G' => "0",
        'd' if version >= 252 => &format!("/run/credentials/{}", context.unit_name),
        _ => return None,
    };
    Some(text.to_owned())
}

fn has_alias(context: &Context, name: UnitName) -> bool {
    let template = name.template().map(|template| template.to_string());
    let mut targets = context.aliases.iter().flat_map(|aliases| aliases.values());
    targets.any(|target| *target == context.unit_name || Some(target) == template.as_ref())
}

/// Undoes `systemd-escape`.
fn unescape(escaped: &str) -> Option<String> {
    let mut bytes = Vec::new();
    let mut rest = escaped.as_bytes();
    while let Some((&c, after)) = rest.split_first() {
        rest = after;
        match c {
            b'-' => bytes.push(b'/'),
            b'\\' if rest.starts_with(b"x") => {
                rest = rest.get(words::unescape(rest, &mut bytes)?..)?
            }
            b'\\' => return None,
            _ => bytes.push(c),
        }
    }
    String::from_utf8(bytes).ok()
}
