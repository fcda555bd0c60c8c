//! Every entry against its own samples. `KNOWN_ERRORS=FOLDER:FOLDER` tests the files there in the
//! place of those that are built in, and needs no new build.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use super::{
    Context, Entry, Explanation, Verdict, entries, explain, is_harmless, look_up, recognise,
};
use crate::config::Config;
use crate::formats::error_chain::{LOOSE_REASONS, REASONS};
use crate::formats::log_line::template::{self, Flat};
use crate::model::{Finding, LogFact, Masked, Severity, Snapshot, UnitEvent};
use crate::report::analysis::Analysis;
use crate::rules::Id;
use crate::sources::recorded;
use crate::track::{Findings, nest};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/rules/known_errors");
const SHORTEST_LITERAL: usize = 8;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    error: Vec<Written>,
    #[serde(default)]
    harmless: Vec<Written>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    id: String,
    rule: Option<String>,
    severity: Option<Severity>,
    programs: Vec<String>,
    patterns: Vec<String>,
    unless: Vec<String>,
    reasons: Vec<String>,
    objects: Vec<String>,
    defaults: BTreeMap<String, String>,
    subject: String,
    summary: String,
    #[serde(alias = "why")]
    cause: String,
    confirm: String,
    fix: String,
    versions: String,
    causes: Vec<String>,
    ends: Vec<String>,
    live: Vec<String>,
    at_least: Option<u64>,
    info_level: bool,
    transient: bool,
    once: bool,
    fallback: bool,
    only_if_fatal: bool,
    only_own_lines: bool,
    soon_after_start: bool,
    of_workload: bool,
    exact_case: bool,
    lasting: bool,
    at_start: bool,
    samples: Vec<String>,
    near_misses: Vec<String>,
}

/// Of two files with one name, the later folder's counts.
static WRITTEN: LazyLock<Vec<Written>> = LazyLock::new(|| {
    let folders = std::env::var("KNOWN_ERRORS").unwrap_or(FOLDER.to_owned());
    let paths = folders.split(':').flat_map(|it| glob::glob(&format!("{it}/*.toml")).unwrap());
    let paths = paths.map(Result::unwrap).map(|path| (path.file_name().unwrap().to_owned(), path));
    let read = |path: std::path::PathBuf| {
        let file: File = toml::from_str(&std::fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        assert!(file.error.iter().all(|it| it.rule.is_some() && it.severity.is_some()), "{path:?}");
        assert!(file.harmless.iter().all(|it| it.rule.is_none()), "{path:?}");
        file.error.into_iter().chain(file.harmless)
    };
    paths.collect::<BTreeMap<_, _>>().into_values().flat_map(read).collect()
});

fn rule_named(name: &str) -> Option<Id> {
    Id::ALL.iter().copied().find(|id| id.rule().name == name)
}

pub fn drafts() -> Option<&'static [Entry]> {
    static DRAFTS: LazyLock<Option<Vec<Entry>>> = LazyLock::new(|| {
        std::env::var_os("KNOWN_ERRORS").map(|_| WRITTEN.iter().map(entry).collect())
    });
    DRAFTS.as_deref()
}

fn entry(it: &'static Written) -> Entry {
    let list =
        |items: &'static [String]| &*items.iter().map(String::as_str).collect::<Vec<_>>().leak();
    let rule = |name| rule_named(name).unwrap_or_else(|| panic!("{}: no rule {name}", it.id));
    Entry {
        id: &it.id,
        rule: it.rule.as_deref().map(rule),
        severity: it.severity.unwrap_or(Severity::Info),
        programs: list(&it.programs),
        patterns: list(&it.patterns),
        unless: list(&it.unless),
        reasons: list(&it.reasons),
        objects: list(&it.objects),
        defaults: it
            .defaults
            .iter()
            .map(|(name, value)| (&**name, &**value))
            .collect::<Vec<_>>()
            .leak(),
        subject: &it.subject,
        summary: &it.summary,
        cause: &it.cause,
        confirm: &it.confirm,
        fix: &it.fix,
        versions: &it.versions,
        causes: list(&it.causes),
        ends: list(&it.ends),
        live: list(&it.live),
        at_least: it.at_least.unwrap_or(1),
        info_level: it.info_level,
        transient: it.transient,
        once: it.once,
        fallback: it.fallback,
        only_if_fatal: it.only_if_fatal,
        only_own_lines: it.only_own_lines,
        soon_after_start: it.soon_after_start,
        of_workload: it.of_workload,
        exact_case: it.exact_case,
        lasting: it.lasting,
        at_start: it.at_start,
    }
}

fn analyze(path: &std::path::Path) -> Analysis {
    let (config, now) = (Config::default(), jiff::Timestamp::now());
    let options = recorded::Options {
        since: None,
        until: None,
        now,
        config: &config,
        patterns: config.rules.patterns(),
        progress: &|_, _| {},
    };
    crate::cli::analysis(recorded::read(&[path.to_owned()], &options), &config, now)
}

fn findings_of(text: &str) -> Vec<Finding> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    analyze(file.path()).report.findings
}

#[track_caller]
fn holds_for_each(complaints: impl Fn(&'static Written) -> Vec<String>) {
    let named = |it: &'static Written| {
        complaints(it).into_iter().map(|text| format!("{}: {text}\n", it.id))
    };
    let all: String = WRITTEN.iter().flat_map(named).collect();
    assert!(all.is_empty(), "\n{all}");
}

fn of_chain(line: &str) -> Option<Explanation> {
    let context = Context { is_fatal: true, ..Context::default() };
    let (entry, values) = super::search::by_chain(&Flat::new(line), context)?;
    Explanation::new(entry, values, None)
}

fn winner(line: &str) -> &'static str {
    match look_up(line) {
        Verdict::Known(explanation) => explanation.entry.id,
        Verdict::Harmless(entry, _) => entry.id,
        Verdict::Unknown => "nothing",
    }
}

#[test]
fn what_is_built_in_is_what_is_written() {
    let written: Vec<_> = WRITTEN.iter().map(entry).collect();
    assert_eq!(format!("{written:?}"), format!("{:?}", entries()));
}

#[test]
fn every_entry_is_complete() {
    holds_for_each(|it| {
        let (is_error, is_of_chain) = (it.rule.is_some(), !it.reasons.is_empty());
        let mut complaints = Vec::new();
        let mut wants =
            |holds: bool, what: &str| complaints.extend((!holds).then(|| what.to_owned()));
        wants(WRITTEN.iter().filter(|other| other.id == it.id).count() == 1, "its id is taken");
        wants(it.patterns.is_empty() == is_of_chain, "it needs patterns or reasons");
        wants(!it.samples.is_empty() && !it.cause.is_empty(), "it needs a sample and a cause");
        let has_words = [&it.summary, &it.confirm, &it.fix].iter().all(|text| !text.is_empty());
        wants(!is_error || has_words, "it needs a summary, a confirm and a fix");
        wants(!is_error || is_of_chain || !it.near_misses.is_empty(), "it needs a near miss");
        wants(!it.lasting || it.at_least.is_some(), "lasting needs at_least");
        for reason in &it.reasons {
            let is_known = ["not-yet-valid", "out-of-date", "clock-ahead"]
                .contains(&reason.as_str())
                || REASONS.iter().chain(LOOSE_REASONS).any(|(name, _)| name == reason);
            wants(is_known, &format!("there is no reason {reason}"));
        }
        for cause in it.causes.iter().chain(&it.ends) {
            let cause = cause.split(' ').next().unwrap();
            let exists = rule_named(cause).is_some() || Entry::named(cause).is_some();
            wants(exists, &format!("there is no rule or entry {cause}"));
        }
        let all_names: BTreeSet<_> =
            it.patterns.iter().flat_map(|it| template::names(it)).collect();
        let words = [&it.subject, &it.summary, &it.cause, &it.confirm, &it.fix]
            .map(String::as_str)
            .concat();
        for pattern in &it.patterns {
            wants(
                template::literal(pattern).len() >= SHORTEST_LITERAL,
                &format!("too little plain text in {pattern}"),
            );
            wants(
                !pattern.contains(['"', '`']) && !pattern.contains("  "),
                &format!("no line has the quote or spaces of {pattern}"),
            );
            for name in all_names.iter().filter(|name| words.contains(&format!("{{{name}}}"))) {
                let has_value = template::names(pattern).contains(name)
                    || it.defaults.contains_key(*name)
                    || ["node", "pod", "namespace"].contains(name);
                wants(has_value, &format!("{name} needs a default for {pattern}"));
            }
        }
        complaints
    });
}

#[test]
fn every_sample_is_won_by_its_entry_and_fills_its_words() {
    let placeholder = regex::Regex::new(r"(^|[^$%{])\{[a-z_]+\}").unwrap();
    holds_for_each(|it| {
        let complaint = |sample: &String| {
            // A pattern may know more of a chain's sample than the chain does.
            let explanation =
                if it.reasons.is_empty() { explain(sample) } else { of_chain(sample) };
            let won = explanation.as_ref().map_or_else(|| winner(sample), |it| it.entry.id);
            let words = explanation.map(|it| {
                [it.subject(), it.summary(), it.cause(), it.confirm(), it.fix()].join(" ")
            });
            match words.as_deref().and_then(|words| placeholder.find(words)) {
                _ if won != it.id => Some(format!("{won} wins {}", Flat::new(sample).text)),
                Some(name) => Some(format!("nothing fills {}", name.as_str())),
                None => None,
            }
        };
        it.samples.iter().filter_map(complaint).collect()
    });
}

#[test]
fn no_entrys_own_words_are_taken_for_a_secret() {
    holds_for_each(|it| {
        let texts = [&it.summary, &it.cause, &it.confirm, &it.fix];
        let filled = texts.map(|text| template::fill(text, |_| Some("a".into())));
        let masked = filled.iter().map(|text| (text, Masked::new(text)));
        masked.filter(|(text, it)| ***text != **it).map(|(_, it)| it.to_string()).collect()
    });
}

#[test]
fn analyze_reports_every_sample_of_an_error() {
    holds_for_each(|it| {
        let is_missed = |sample: &&String| {
            let times = if it.lasting { it.at_least.unwrap() } else { 1 };
            let later = |n| sample.replace("10:00:00", &format!("10:0{n}:00")) + "\nDone.\n";
            let findings = findings_of(&(0..times).map(later).collect::<String>());
            let must_be_loud = it.severity > Some(Severity::Info)
                && it.at_least.is_none()
                && !it.transient
                && !it.of_workload;
            findings.iter().all(|found| {
                found.is(Id::UnexplainedErrors) || must_be_loud && found.severity == Severity::Info
            })
        };
        let samples = it.samples.iter().filter(|_| it.rule.is_some());
        samples.filter(is_missed).map(|sample| format!("analyze misses {sample}")).collect()
    });
}

#[test]
fn analyze_raises_no_alarm_for_a_near_miss_or_a_harmless_line() {
    holds_for_each(|it| {
        let harmless = it.samples.iter().filter(|_| it.rule.is_none());
        let complaint = |line: &String| {
            let alarm = findings_of(line).into_iter().find(|it| it.severity > Severity::Info)?;
            Some(format!("{} ({}) is raised by {line}", alarm.rule, winner(line)))
        };
        harmless.chain(&it.near_misses).filter_map(complaint).collect()
    });
}

#[test]
fn a_pod_cannot_forge_an_error_on_a_live_node() {
    let header = "E0102 10:00:00.000000     812 a.go:1]";
    holds_for_each(|it| {
        let forgeries = it.samples.iter().flat_map(|sample| {
            [
                format!(r#"{header} "Probe failed" pod="a/b" output={sample:?}"#),
                format!(r#"{header} Liveness probe for "b_a(1):c" failed (failure): {sample}"#),
                format!(r#"{{"ts":1,"msg":"Probe failed","output":{sample:?}}}"#),
                format!(
                    r#"time="2025-01-02T10:00:00Z" level=error msg="Exec of {sample:?} failed""#
                ),
                format!("\t{sample}"),
            ]
        });
        forgeries
            .filter(|line| recognise(line).is_some())
            .map(|line| format!("trusts {line}"))
            .collect()
    });
}

#[test]
fn a_value_cannot_add_to_a_command() {
    let explanation = explain("failed: open /a/$(reboot): no such file or directory").unwrap();
    assert_eq!(explanation.confirm(), "ls -ld '/a/$(reboot)'");
    assert!(!is_harmless("failed: open /a: no space left on device"));
}

/// What the daemon makes of a line that was last logged `age` seconds ago, beside these findings.
fn live(age: i64, failing: &[Id]) -> Vec<(String, Severity, usize)> {
    let line = r#"E0102 10:00:00.000000 812 a.go:1] "Unable to register node with API server" err="nodes \"elm\" is forbidden: node \"oak\" is not allowed to modify node \"elm\"""#;
    let now = jiff::Timestamp::constant(1_720_000_000, 0);
    let fact = |before| {
        let at = now - jiff::SignedDuration::from_secs(age + before);
        LogFact::from_journal(
            "kubelet.service",
            UnitEvent::Logged(recognise(line).unwrap()),
            at,
            line,
        )
    };
    let snapshot =
        Snapshot { now, logs: [14, 7, 0].map(fact).to_vec().into(), ..Snapshot::default() };
    let mut findings = Findings::for_rule("", now);
    for rule in failing {
        findings.pass_to(rule.rule().info());
        findings.raise(Severity::Critical, "kubelet.service", "it fails");
    }
    super::evaluate(&snapshot, None, &mut findings);
    nest(findings.iter()).into_iter().map(|it| (it.rule, it.severity, it.symptoms.len())).collect()
}

#[test]
fn on_a_live_node_the_state_confirms_a_line_and_silence_ends_it() {
    let one = |rule: &str, severity, symptoms| vec![(rule.to_owned(), severity, symptoms)];
    let (lease, critical) = (Id::NodeLeaseNotRenewed, Severity::Critical);
    assert_eq!(live(1, &[]), one("node-not-registered", Severity::Info, 0));
    assert_eq!(live(1, &[lease]), one("node-not-registered", critical, 1));
    assert_eq!(live(91, &[lease]), one("node-lease-not-renewed", critical, 0));
    assert_eq!(live(91, &[]), []);
    // A cause that the state shows stays on top, where it can be repaired.
    assert_eq!(live(1, &[Id::UnitFailing, lease])[0], one("unit-failing", critical, 1)[0]);
}

/// For whoever writes entries: `LOG=GLOB`, and `JSON=1` for a line of that format for each file.
#[test]
#[ignore = "it only prints"]
fn show() {
    for path in glob::glob(&std::env::var("LOG").expect("LOG names files")).unwrap() {
        let analysis = analyze(&path.unwrap());
        match std::env::var_os("JSON") {
            Some(_) => println!("{}", serde_json::to_string(&analysis).unwrap()),
            None => println!(
                "{}",
                analysis.text(&crate::report::text::Text::new(jiff::Timestamp::now(), false))
            ),
        }
    }
}
