//! Advice is written for kubeadm with containerd. This fits it to the distribution or runtime that a log is from.

use std::cmp::Reverse;

use crate::model::{Finding, Recorded};
use crate::track::Findings;

type Texts = &'static [&'static str];
type Pairs = &'static [(&'static str, &'static str)];

/// The notes that hold a command.
const COMMANDS: [&str; 2] = ["confirm", "on the node"];

struct Platform {
    /// A log is from it if a line has one of these, and none has one of `unless`.
    logged: Texts,
    unless: Texts,
    /// Commands and paths, and its own for them.
    replace: Pairs,
    /// Words of a fix, and the clause that is added to it.
    add: Pairs,
}

#[expect(clippy::needless_update, reason = "build.rs gives every row the defaults")]
static PLATFORMS: &[Platform] = include!(concat!(env!("OUT_DIR"), "/platforms.rs"));

impl Platform {
    const EMPTY: Self = Self { logged: &[], unless: &[], replace: &[], add: &[] };

    fn of(recorded: &Recorded) -> Option<&'static Self> {
        let is_logged = |words: &&str| {
            recorded.facts.iter().any(|fact| fact.first.evidence.text.contains(words))
        };
        PLATFORMS
            .iter()
            .find(|it| it.logged.iter().any(is_logged) && !it.unless.iter().any(is_logged))
    }

    /// What the finding quotes is on this node, whatever is usual there.
    fn applying(pairs: Pairs, text: &str, finding: &Finding) -> Vec<(&'static str, &'static str)> {
        let is_quoted = |words| finding.evidence.iter().any(|it| it.text.contains(words));
        let mut pairs = pairs.to_vec();
        pairs.retain(|(words, _)| text.contains(words) && !is_quoted(*words));
        pairs.sort_by_key(|(words, _)| Reverse(words.len()));
        pairs
    }

    fn command(&self, text: &str, finding: &Finding) -> String {
        let pairs = Self::applying(self.replace, text, finding);
        let pairs = pairs.iter().filter(|(_, own)| !text.contains(own));
        pairs.fold(text.to_owned(), |text, (usual, own)| text.replace(usual, own))
    }

    fn fix(&self, finding: &Finding) -> String {
        let fix = self.command(&finding.fix, finding);
        match Self::applying(self.add, &fix, finding).first() {
            Some((_, clause)) => format!("{fix}; {clause}"),
            None => fix,
        }
    }
}

pub fn adapt(recorded: &Recorded, findings: &mut Findings) {
    let Some(platform) = Platform::of(recorded) else { return };
    for finding in findings.iter_mut() {
        finding.fix = platform.fix(finding).into();
        let mut notes = std::mem::take(&mut finding.notes);
        for note in notes.iter_mut().filter(|note| COMMANDS.contains(&note.label.as_str())) {
            note.text = platform.command(&note.text, finding).into();
        }
        finding.notes = notes;
    }
}
