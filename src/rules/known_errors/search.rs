//! Finds the entry that a line is an instance of.

use std::sync::LazyLock;

use super::entry::{Entry, entries};
use super::explanation::Explanation;
use crate::formats::error_chain::{self, Chain, LOOSE_REASONS};
use crate::formats::literals::Literals;
use crate::formats::log_line::template::{self, Flat, Match, Values};
use crate::rules::Id;

/// The start of a literal is enough to pass over a pattern, whose end a line may have lost.
const LONGEST_LITERAL: usize = 24;

/// Only what a probe of these rules' pods prints is about the node.
const PROBED: [Id; 6] = [
    Id::CsiDriverFailed,
    Id::NetworkAgentFailed,
    Id::EtcdUnhealthy,
    Id::ApiServerNotReady,
    Id::ControlPlaneFailed,
    Id::RuntimeStuck,
];

pub enum Verdict {
    /// With its subject, if it has one.
    Harmless(&'static Entry, Option<String>),
    Known(Explanation),
    Unknown,
}

impl Verdict {
    pub fn known(self) -> Option<Explanation> {
        if let Self::Known(explanation) = self { Some(explanation) } else { None }
    }
}

/// What is known about a line besides its words.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    pub is_info: bool,
    /// The program, or the pod's start, ends with it.
    pub is_fatal: bool,
    /// A program that is no part of Kubernetes logged it, so only the entries that name it apply.
    pub only_of: Option<&'a str>,
    /// The program, container or pod that logged it.
    pub sender: &'a str,
}

/// It is built when the first error is looked up.
struct Index {
    literals: Literals,
    patterns: Vec<(&'static Entry, &'static str)>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let patterns: Vec<_> = entries()
        .iter()
        .flat_map(|entry| entry.patterns.iter().map(move |pattern| (entry, *pattern)))
        .collect();
    let literals = patterns.iter().map(|(_, pattern)| {
        let literal = template::literal(pattern);
        &literal[..literal.floor_char_boundary(LONGEST_LITERAL)]
    });
    Index { literals: Literals::new(literals.collect()).in_any_case(), patterns }
});

/// Whether any pattern may match, without the cost of flattening the line.
pub fn may_be_known(line: &[u8]) -> bool {
    INDEX.literals.is_match(line)
}

/// An error that is logged at the level `info` holds one of these.
pub fn info_literals() -> impl Iterator<Item = &'static str> {
    let patterns = entries().iter().filter(|entry| entry.info_level).flat_map(|it| it.patterns);
    let of_chain = [
        "connection refused",
        "no route to host",
        "i/o timeout",
        " x509: ",
        "\"x509: ",
        "space left",
    ];
    patterns.map(|pattern| template::literal(pattern)).chain(of_chain)
}

pub struct Found {
    pub entry: &'static Entry,
    pub values: Values,
    /// Where the words that its pattern spells out end.
    end: usize,
    /// How many characters those are.
    pub length: usize,
}

/// Of the patterns that apply, the one that spells out most of the line, unless another names a
/// cause further in. A fallback comes last.
pub fn best(line: &Flat, applies: impl Fn(&Entry, &str) -> bool) -> Option<Found> {
    let is_excepted =
        |entry: &Entry| entry.unless.iter().any(|it| template::find(it, line).is_some());
    let candidates = INDEX.literals.matches(line.text.as_bytes()).into_iter();
    let mut all: Vec<_> = (candidates.map(|index| INDEX.patterns[index]))
        .filter(|(entry, pattern)| applies(entry, pattern))
        .filter(|(entry, it)| !entry.exact_case || line.text.contains(template::literal(it)))
        .filter_map(|(entry, pattern)| Some((entry, template::find(pattern, line)?)))
        .filter(|(entry, _)| !is_excepted(entry))
        .collect();
    all.sort_by_key(|(entry, found)| (!entry.fallback, found.length));
    let (outer, longest) = all.last()?;
    let is_within = |(entry, found): &(&Entry, Match<'_>)| {
        outer.rule.is_some() && entry.is_always_a_cause() && found.span.start >= longest.span.end
    };
    let place = all.iter().rposition(is_within).unwrap_or(all.len() - 1);
    let (entry, found) = all.remove(place);
    let mut values = found.values(line);
    // A shorter pattern of the same entry may name what the longest one passes over.
    let others = all.into_iter().rev().filter(|(other, _)| other.id == entry.id);
    for value in others.flat_map(|(_, other)| other.values(line)) {
        if values.iter().all(|(name, _)| *name != value.0) {
            values.push(value);
        }
    }
    Some(Found { entry, values, end: found.span.end, length: found.length })
}

fn by_pattern(line: &Flat, context: Context<'_>, is_probe: bool) -> Option<Found> {
    best(line, |entry, pattern| {
        let Some(rule) = entry.rule else { return true };
        let is_sender = |name: &&str| context.sender.contains(name) || line.lower.contains(name);
        (entry.info_level || !context.is_info)
            && (!entry.only_own_lines || entry.programs.iter().any(is_sender))
            && context.only_of.is_none_or(|program| entry.programs.contains(&program))
            && (!is_probe || PROBED.contains(&rule) || pattern.contains("robe "))
    })
}

fn entry_of(chain: &Chain) -> Option<&'static Entry> {
    entries().iter().find(|entry| {
        entry.reasons.contains(&chain.reason)
            && (entry.objects.is_empty() || entry.objects.contains(&chain.kind))
    })
}

pub fn by_chain(line: &Flat, context: Context<'_>) -> Option<(&'static Entry, Values)> {
    let chain = error_chain::read(line)?;
    let entry = entry_of(&chain)?;
    let applies =
        (entry.info_level || !context.is_info) && (context.is_fatal || !entry.only_if_fatal);
    applies.then_some((entry, chain.values))
}

/// A wrapper that only quotes its reason says less than a reason that has an object.
fn says_more(wrapper: &Entry, (reason, values): &(&Entry, Values)) -> bool {
    let is_loose = LOOSE_REASONS.iter().any(|(name, _)| reason.reasons.contains(name));
    // A wrapper knows better than the chain where its flags are set.
    let has_object = match is_loose {
        true => reason.objects != ["flag"],
        false => values.iter().any(|(name, _)| name == "object"),
    };
    reason.rule.is_none()
        || reason.at_least > 1
        || reason.only_if_fatal && !(has_object && wrapper.cause.contains("{reason}"))
}

/// A pattern that ends before the reason guesses the usual one, and these leave no room for a guess.
fn overruling(found: &Found, line: &Flat) -> Option<Explanation> {
    let guesses = !found.entry.fallback && !found.entry.summary.contains("{reason}");
    let rule = found.entry.rule.filter(|_| guesses && error_chain::has_reason(line))?;
    let chain = error_chain::read(line).filter(|it| it.is_decisive() && it.start >= found.end)?;
    let entry = entry_of(&chain).filter(|it| it.rule != Some(rule))?;
    Explanation::new(entry, chain.values, None)
}

pub fn judge(line: &Flat, context: Context<'_>) -> Verdict {
    let is_probe = ["probe failed", "probe for "].iter().any(|words| line.lower.contains(words));
    let found = by_pattern(line, context, is_probe);
    // A wrapper that is logged at the level `info` quotes an error like any other.
    if context.is_info
        && found.as_ref().is_some_and(|it| it.entry.fallback && it.entry.rule.is_some())
    {
        return judge(line, Context { is_info: false, ..context });
    }
    let has_chain = context.only_of.is_none() && !is_probe;
    if let Some(reason) = found.as_ref().filter(|_| has_chain).and_then(|it| overruling(it, line)) {
        return Verdict::Known(reason);
    }
    let reads_chain = has_chain && found.as_ref().is_none_or(|it| it.entry.fallback);
    let found = found.map(|it| (it.entry, it.values));
    // What a wrapper says has failed, its reason has stopped.
    let goes_on =
        ["ignoring", "ignored", "continuing", "non-fatal", "falling back", "using default"];
    let is_fatal = context.is_fatal && !goes_on.iter().any(|words| line.lower.contains(words))
        || found.as_ref().is_some_and(|(it, _)| it.rule.is_some());
    let chain = reads_chain.then(|| by_chain(line, Context { is_fatal, ..context })).flatten();
    let ((entry, values), other) = match (found, chain) {
        (Some(wrapper), Some(reason)) if says_more(wrapper.0, &reason) => (wrapper, Some(reason)),
        (wrapper, Some(reason)) => (reason, wrapper),
        (Some(found), None) => (found, None),
        (None, None) => return Verdict::Unknown,
    };
    let other = other.and_then(|(entry, values)| Explanation::new(entry, values, None));
    if entry.rule.is_none() {
        let value = |name: &str| Some(values.iter().find(|it| it.0 == name)?.1.as_str().into());
        let subject = Some(entry.subject).filter(|it| !it.is_empty());
        return Verdict::Harmless(entry, subject.map(|it| template::fill(it, value)));
    }
    Explanation::new(entry, values, other).map_or(Verdict::Unknown, Verdict::Known)
}
