//! Counts clues as they are found, in bounded memory.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use crate::formats::recorded::{Clue, Sighting, Sink, Speaker, When};
use crate::model::Masked;

/// Different clues about pods, and about anything at all. The room between is the node's own.
const MOST_OF_PODS: usize = 1500;
const MOST_CLUES: usize = 2500;
const MOST_ROUTINE: usize = 1000;
const MOST_SPEAKERS: usize = 20_000;
const MOST_TIMES: usize = 64;
/// For the operator's rules, at least this many of the latest times are kept, with no gaps.
const COUNTED_TIMES: usize = 1000;
/// A doubled line comes within this many lines of the same meaning.
const DOUBLES_WITHIN: usize = 8;

pub struct File {
    pub name: String,
    /// The node that its path names.
    pub node: Option<String>,
    pub has_lines: bool,
    pub speakers: Vec<Voice>,
}

/// One program on one host, in one file.
pub struct Voice {
    pub host: Option<String>,
    pub program: Option<String>,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub last_line: usize,
}

#[derive(Clone, Default)]
pub struct Quote {
    pub at: Option<Timestamp>,
    pub line: usize,
    pub sequence: u64,
    pub text: String,
}

impl Quote {
    fn set(&mut self, sighting: &Sighting<'_>, sequence: u64) {
        (self.at, self.line, self.sequence) = (sighting.at, sighting.line, sequence);
        let length = Masked::quotable(sighting.text.as_bytes()).len();
        sighting.text[..sighting.text.floor_char_boundary(length)].clone_into(&mut self.text);
    }
}

#[derive(Default)]
pub struct Count {
    pub first: Quote,
    pub last: Quote,
    pub count: u64,
    pub times: Vec<Timestamp>,
    pub latest: Vec<(Timestamp, u64)>,
    /// Only every 2^n-th time is kept.
    thinning: u32,
    recent: [(Option<Timestamp>, u64); DOUBLES_WITHIN],
}

impl Count {
    fn is_double(&mut self, sighting: &Sighting<'_>) -> bool {
        let mut hasher = DefaultHasher::new();
        // The time in the line is at its start, and a line that differs only later means the same.
        sighting.text.as_bytes()[..sighting.text.len().min(96)].hash(&mut hasher);
        let mark = (sighting.at, hasher.finish());
        if self.recent.contains(&mark)
            && (sighting.at.is_some() || sighting.line == self.last.line + 1)
        {
            return true;
        }
        self.recent.rotate_right(1);
        self.recent[0] = mark;
        false
    }

    /// For a clue that `is_counted`, equal lines within a second are a burst and not a double.
    fn add(&mut self, sighting: &Sighting<'_>, sequence: u64, is_counted: bool) {
        if !is_counted && self.is_double(sighting) {
            return;
        }
        let is_before = |own: Option<Timestamp>, other: Option<Timestamp>| {
            own.zip(other).is_some_and(|(own, other)| own < other)
        };
        if self.count == 0 || is_before(sighting.at, self.first.at) {
            self.first.set(sighting, sequence);
        }
        if !is_before(sighting.at, self.last.at) {
            self.last.set(sighting, sequence);
        }
        if self.count.trailing_zeros() >= self.thinning {
            self.times.extend(sighting.at);
        }
        self.latest.extend(sighting.at.filter(|_| is_counted).map(|at| (at, sequence)));
        if self.latest.len() == 2 * COUNTED_TIMES {
            self.latest.sort_unstable();
            self.latest.drain(..COUNTED_TIMES);
        }
        if self.times.len() > MOST_TIMES {
            self.times = self.times.iter().step_by(2).copied().collect();
            self.thinning += 1;
        }
        self.count = self.count.saturating_add(sighting.repeats);
    }
}

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    pub file: usize,
    pub voice: usize,
    pub clue: Clue,
}

#[derive(Default)]
pub struct Tally {
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    pub files: Vec<File>,
    pub counts: HashMap<Key, Count>,
    pub year_is_guessed: bool,
    pub zone_is_unknown: bool,
    /// The voices of the file that is being read, by host and program.
    voices: HashMap<String, usize>,
    last_voice: usize,
    all_voices: usize,
    routine: usize,
    sightings: u64,
    is_log: bool,
    /// Whether any record was within the window of time, and any outside it.
    inside: bool,
    outside: bool,
    overflowed: bool,
}

impl Tally {
    pub fn new(since: Option<Timestamp>, until: Option<Timestamp>) -> Self {
        Self { since, until, ..Self::default() }
    }

    pub fn begin(&mut self, name: &str, node: Option<String>, has_lines: bool) {
        self.files.push(File { name: name.to_owned(), node, has_lines, speakers: Vec::new() });
        self.voices.clear();
        self.is_log = false;
    }

    /// Whether anything in the file was recognised.
    pub fn end(&mut self) -> bool {
        self.files.pop_if(|file| file.speakers.is_empty());
        self.is_log
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let overflow = format!(
            "the input has more than {MOST_OF_PODS} different faults or {MOST_SPEAKERS} sources, and the rest were skipped; give it in parts"
        );
        let problems = [
            (self.overflowed, overflow),
            (self.outside && !self.inside, "no record is between --since and --until".to_owned()),
        ];
        problems.into_iter().filter_map(|(applies, problem)| applies.then_some(problem))
    }

    fn is_wanted(&self, at: Option<Timestamp>) -> bool {
        at.is_none_or(|at| {
            self.since.is_none_or(|since| at >= since) && self.until.is_none_or(|until| at <= until)
        })
    }

    fn voice(&mut self, speaker: Speaker<'_>) -> Option<(usize, &mut Voice)> {
        let voices = &mut self.files.last_mut()?.speakers;
        let is_it = |voice: &Voice| {
            voice.host.as_deref() == speaker.host && voice.program.as_deref() == speaker.program
        };
        if !voices.get(self.last_voice).is_some_and(is_it) {
            let name = [speaker.host.unwrap_or_default(), " ", speaker.program.unwrap_or_default()]
                .concat();
            self.last_voice = match self.voices.get(&name) {
                Some(&known) => known,
                None if self.all_voices >= MOST_SPEAKERS || name.len() > 600 => {
                    self.overflowed = true;
                    return None;
                }
                None => {
                    let (host, program) =
                        (speaker.host.map(str::to_owned), speaker.program.map(str::to_owned));
                    voices.push(Voice { host, program, first: None, last: None, last_line: 0 });
                    self.all_voices += 1;
                    *self.voices.entry(name).or_insert(voices.len() - 1)
                }
            };
        }
        Some((self.last_voice, voices.get_mut(self.last_voice)?))
    }

    /// Forgets the good news of pods that have no bad news.
    fn shed_routine(&mut self) {
        let troubled = self
            .counts
            .keys()
            .filter(|key| !key.clue.is_routine())
            .filter_map(|key| key.clue.pod());
        let troubled: std::collections::HashSet<String> =
            troubled.flat_map(|pod| [&pod.name, &pod.uid]).flatten().cloned().collect();
        self.counts.retain(|key, _| {
            let pod = key.clue.pod().filter(|_| key.clue.is_routine());
            pod.is_none_or(|pod| {
                [&pod.name, &pod.uid].into_iter().flatten().any(|name| troubled.contains(name))
            })
        });
        self.routine = 0;
    }
}

impl Sink for Tally {
    fn timed(&mut self, speaker: Speaker<'_>, when: Option<When>, line: usize) {
        let is_log = self.is_log;
        self.record(speaker, when, line);
        self.is_log = is_log;
    }

    fn record(&mut self, speaker: Speaker<'_>, when: Option<When>, line: usize) {
        self.is_log = true;
        if let Some(when) = when {
            self.year_is_guessed |= when.year_is_guessed;
            self.zone_is_unknown |= when.zone_is_unknown;
        }
        let mut at = when.map(|when| when.at);
        if !self.is_wanted(at) {
            self.outside = true;
            // A run of ordinary lines that straddles an end of the window has lines inside it.
            let (since, until) = (self.since, self.until);
            let Some((_, voice)) = self.voice(speaker) else { return };
            let began_before = voice.last_line > 0 && voice.last.is_none();
            if until.is_none_or(|until| at <= Some(until)) {
                return voice.last_line = line;
            } else if voice.last.is_none() && !began_before || voice.last == until {
                return;
            }
            (voice.first, at) = (voice.first.or(since), until);
        }
        self.inside = true;
        if let Some((_, voice)) = self.voice(speaker) {
            voice.first = voice.first.into_iter().chain(at).min();
            (voice.last, voice.last_line) = (voice.last.max(at), line);
        }
    }

    fn clue(&mut self, sighting: Sighting<'_>) {
        self.is_log |= sighting.at.is_some();
        let is_timeless = matches!(sighting.clue, Clue::NodeNamed { .. } | Clue::Windows);
        if !is_timeless && !self.is_wanted(sighting.at) {
            return;
        }
        let Some((voice, _)) = self.voice(sighting.speaker) else { return };
        self.sightings += 1;
        let mut sighting = sighting;
        let key = Key {
            file: self.files.len() - 1,
            voice,
            clue: std::mem::replace(&mut sighting.clue, Clue::Booted),
        };
        let is_counted = key.clue.is_counted();
        if let Some(count) = self.counts.get_mut(&key) {
            return count.add(&sighting, self.sightings, is_counted);
        }
        if key.clue.is_routine() {
            self.routine += 1;
            if self.routine > MOST_ROUTINE {
                self.shed_routine();
            }
        }
        let room = if key.clue.pod().is_some() || is_counted { MOST_OF_PODS } else { MOST_CLUES };
        if self.counts.len().saturating_sub(self.routine) < room {
            self.counts.entry(key).or_default().add(&sighting, self.sightings, is_counted);
        } else {
            self.overflowed |= !key.clue.is_routine();
        }
    }
}
