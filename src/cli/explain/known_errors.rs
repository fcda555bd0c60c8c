//! `nodemend explain` for a pasted error, and the list of known errors.

use std::fmt::Write;

use anyhow::bail;
use serde::Serialize;

use super::wrapped;
use crate::cli::args::ExplainArgs;
use crate::cli::output;
use crate::model::{Masked, Severity};
use crate::report::SCHEMA;
use crate::rules::known_errors::{Entry, Explanation, Verdict, entries, look_up};
use crate::rules::{self, Id};

const MOST_FOUND: usize = 8;

#[derive(Serialize)]
struct Documented {
    id: &'static str,
    /// `None` if it is harmless.
    rule: Option<&'static str>,
    severity: Severity,
    summary: Masked,
    why: Masked,
    confirm: Masked,
    fix: Masked,
    versions: &'static str,
}

impl Documented {
    /// With the names of its captures in the place of values.
    fn of(entry: &'static Entry) -> Self {
        Self {
            id: entry.id,
            rule: entry.rule.map(|rule| rule.rule().name),
            severity: entry.severity,
            summary: entry.rule.map_or("healthy nodes log this too", |_| entry.summary).into(),
            why: entry.cause.into(),
            confirm: entry.confirm.into(),
            fix: entry.fix.into(),
            versions: entry.versions,
        }
    }

    fn filled(explanation: &Explanation) -> Self {
        Self {
            summary: explanation.summary().into(),
            why: explanation.cause().into(),
            confirm: explanation.confirm().into(),
            fix: explanation.fix().into(),
            ..Self::of(explanation.entry)
        }
    }

    fn page(&self) -> String {
        let kind = self.rule.map_or("harmless".to_owned(), |it| format!("{}[{it}]", self.severity));
        let lines = [
            ("why", &*self.why),
            ("versions", self.versions),
            ("confirm", &self.confirm),
            ("fix", &self.fix),
            ("entry", self.id),
        ];
        let mut page = format!("{kind}: {}\n", self.summary);
        for (label, text) in lines.iter().filter(|(_, text)| !text.is_empty()) {
            let _ = writeln!(page, "  = {label:8}   {text}");
        }
        page
    }
}

/// `no_such_rule` is the error for one word that finds nothing, which is more likely a rule's name.
pub fn run(
    args: &ExplainArgs,
    text: &str,
    no_such_rule: impl Fn() -> anyhow::Error,
) -> anyhow::Result<u8> {
    let mut found: Vec<_> = Entry::named(text).map(Documented::of).into_iter().collect();
    if found.is_empty() {
        found.extend(text.lines().filter_map(|line| match look_up(line) {
            Verdict::Known(explanation) => Some(Documented::filled(&explanation)),
            Verdict::Harmless(entry, _) => Some(Documented::of(entry)),
            Verdict::Unknown => None,
        }));
        found.dedup_by_key(|it| it.id);
    }
    if found.is_empty() {
        found.extend(with_words(text).take(MOST_FOUND).map(Documented::of));
    }
    if found.is_empty() && !text.contains(' ') {
        return Err(no_such_rule());
    } else if found.is_empty() {
        bail!("no known error matches; give the whole line, or the log to `nodemend analyze`");
    }
    let json = serde_json::json!({"schema": SCHEMA, "rules": [], "errors": found});
    let pages = || found.iter().map(Documented::page).collect::<Vec<_>>().join("\n");
    output::print(args.output.format, &json, pages)?;
    Ok(0)
}

fn with_words(text: &str) -> impl Iterator<Item = &'static Entry> {
    let text = text.to_lowercase();
    entries().iter().filter(move |entry| {
        let own = format!("{} {}", entry.summary, entry.patterns.join(" ")).to_lowercase();
        !text.trim().is_empty() && text.split_whitespace().all(|word| own.contains(word))
    })
}

/// The text of docs/reference/known-errors.md.
pub fn listing() -> String {
    let cell = |text: &str| text.replace('|', "\\|").replace('<', "\\<");
    let mut page = "# Known errors\n\n".to_owned();
    page += &wrapped(
        "Generated from src/rules/known_errors/; `UPDATE_DOCS=1 cargo test --test docs` refreshes it. \
        `nodemend explain ID` prints an entry's cause, the command that confirms it and the cure. \
        [Diagnosing a node from its logs](analyze.md#known-errors) says how they are matched.",
    );
    page.push('\n');
    for rule in rules::all() {
        let is_its_own =
            |entry: &&Entry| entry.rule.map(Id::rule).is_some_and(|it| it.name == rule.name);
        for (place, entry) in entries().iter().filter(is_its_own).enumerate() {
            if place == 0 {
                let _ = write!(
                    page,
                    "\n## {}\n\n| Id | Severity | Means |\n|---|---|---|\n",
                    rule.name
                );
            }
            let _ =
                writeln!(page, "| `{}` | {} | {} |", entry.id, entry.severity, cell(entry.summary));
        }
    }
    page += "\n## Harmless\n\n| Id | Why |\n|---|---|\n";
    for entry in entries().iter().filter(|entry| entry.rule.is_none()) {
        let _ = writeln!(page, "| `{}` | {} |", entry.id, cell(entry.cause));
    }
    page
}
