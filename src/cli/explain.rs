//! `nodemend explain`, and the rule reference that is generated from the same text.

use anyhow::anyhow;
use serde::Serialize;

use super::args::ExplainArgs;
use super::output;
use crate::formats::spelling::nearest;
use crate::report::SCHEMA;
use crate::rules::{self, RULES, Rule};

const WIDTH: usize = 96;

#[derive(Serialize)]
struct Documented {
    rule: &'static str,
    means: &'static str,
    severity: &'static str,
    details: &'static str,
}

pub fn run(args: &ExplainArgs) -> anyhow::Result<u8> {
    let named = args
        .rule
        .as_deref()
        .map(|name| rules::named(name).ok_or_else(|| unknown(name)))
        .transpose()?;
    let rules = named.map_or(RULES.to_vec(), |rule| vec![rule]);
    let document = |rule: &&Rule| Documented {
        rule: rule.name,
        means: rule.means,
        severity: rule.severity,
        details: rule.details,
    };
    let json = serde_json::json!({"schema": SCHEMA, "rules": rules.iter().map(document).collect::<Vec<_>>()});
    output::print(args.output.format, &json, || match named {
        Some(rule) => format!("{}\n\n{}", rule.name, page(rule)),
        None => rules.iter().map(|rule| format!("{:25}{}\n", rule.name, rule.means)).collect(),
    })?;
    Ok(0)
}

fn unknown(name: &str) -> anyhow::Error {
    match nearest(name, RULES.map(|rule| rule.name)) {
        Some(near) => anyhow!("there is no rule {name}; did you mean {near}?"),
        None => anyhow!("there is no rule {name}; `nodemend explain` lists them"),
    }
}

fn page(rule: &Rule) -> String {
    let text =
        format!("Means: {}.\n\nSeverity: {}.\n\n{}", rule.means, rule.severity, rule.details);
    text.lines().map(|paragraph| wrapped(paragraph) + "\n").collect()
}

fn wrapped(paragraph: &str) -> String {
    paragraph.split(' ').fold(String::new(), |text, word| {
        let column = text.len() - text.rfind('\n').map_or(0, |at| at + 1);
        let gap = if text.is_empty() {
            ""
        } else if column + word.len() >= WIDTH {
            "\n"
        } else {
            " "
        };
        text + gap + word
    })
}

/// The text of docs/rules.md.
pub fn reference() -> String {
    let intro = "# Rules\n\nGenerated from the rules' own documentation, which `nodemend explain RULE` also prints. To refresh \
        it, run `UPDATE_DOCS=1 cargo test --test docs`. [Findings](findings.md) explains the severities.";
    let rows: String = RULES
        .iter()
        .map(|rule| format!("| [`{0}`](#{0}) | {1} |\n", rule.name, rule.means))
        .collect();
    let pages: String =
        RULES.iter().map(|rule| format!("\n## {}\n\n{}", rule.name, page(rule))).collect();
    let intro: String = intro.lines().map(|line| wrapped(line) + "\n").collect();
    format!("{intro}\n| Rule | Means |\n|---|---|\n{rows}{pages}")
}
