//! Decides which node each record is from, and puts each node's facts together.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;

use super::tally::{Count, File, Key, Quote, Tally, Voice};
use crate::formats::recorded::{Clue, series};
use crate::model::{Evidence, Moment, Recorded, RecordedFact};

/// With fewer lines after a fault, the text may well be an excerpt with gaps.
const LINES_OF_SILENCE: usize = 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Node {
    Named(String),
    /// Known only by the log or directory that it is in.
    At(String),
}

/// syslog has the short name where the journal may have the whole.
fn named(host: &str) -> Node {
    let short =
        if host.parse::<IpAddr>().is_ok() { host } else { host.split('.').next().unwrap_or(host) };
    Node::Named(short.to_lowercase())
}

fn directory(path: &str) -> &str {
    path.rfind(['/', '!']).map_or("", |end| &path[..=end])
}

fn only<T: Ord>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items: BTreeSet<T> = items.into_iter().collect();
    items.pop_first().filter(|_| items.is_empty())
}

/// For each file, the node of those of its records that name none.
fn default_nodes(files: &[File], counts: &[(Key, Count)]) -> Vec<Node> {
    let mut declared = vec![Vec::new(); files.len()];
    let mut has_kubelet = vec![false; files.len()];
    for (key, count) in counts {
        match &key.clue {
            Clue::NodeNamed { name } => declared[key.file].push(named(name)),
            Clue::Said(_) | Clue::KubeletStarted => {
                has_kubelet[key.file] |= count.first.at.is_some()
            }
            _ => {}
        }
    }
    let hosts = |file: &File| {
        file.speakers
            .iter()
            .filter_map(|voice| voice.host.as_deref())
            .map(named)
            .collect::<Vec<_>>()
    };
    let mut nodes: Vec<_> = files
        .iter()
        .zip(declared)
        .map(|(file, declared)| {
            only(hosts(file)).or(only(declared)).or(file.node.as_deref().map(named))
        })
        .collect();

    // The rotated files of a log are one node's. A kubelet's log is never taken for another's.
    let by_series: BTreeMap<_, _> = files
        .iter()
        .zip(&nodes)
        .filter_map(|(file, node)| Some((series(&file.name), node.clone()?)))
        .collect();
    for ((file, node), has_kubelet) in files.iter().zip(&mut nodes).zip(has_kubelet) {
        let own = (has_kubelet || !hosts(file).is_empty())
            .then(|| Node::At(series(&file.name).to_owned()));
        *node = node.take().or(by_series.get(series(&file.name)).cloned()).or(own);
    }

    // Any other file goes with the logs beside it or above it, if those are of one node.
    let mut by_directory = BTreeMap::<_, BTreeSet<_>>::new();
    for (file, node) in files.iter().zip(&nodes) {
        by_directory.entry(directory(&file.name)).or_default().extend(node.clone());
    }
    let nearest = |file: &File| {
        let mut above = std::iter::successors(Some(directory(&file.name)), |path| {
            Some(directory(path.get(..path.len().checked_sub(1)?)?))
        });
        let near = above.find_map(|path| by_directory.get(path).filter(|nodes| !nodes.is_empty()));
        let all = || only(by_directory.values().flatten()).filter(|_| file.name.contains("/pods/"));
        near.map_or_else(all, only)
            .cloned()
            .unwrap_or_else(|| Node::At(home(&file.name).to_owned()))
    };
    files.iter().zip(nodes).map(|(file, node)| node.unwrap_or_else(|| nearest(file))).collect()
}

/// The directory that holds the file, or else all of a node's or a cluster's pod logs.
fn home(path: &str) -> &str {
    let above = ["/namespaces/", "/pods/"].iter().find_map(|folder| path.find(folder));
    above.map_or(directory(path), |end| &path[..=end])
}

fn moment(file: &File, quote: Quote) -> Moment {
    Moment {
        at: quote.at,
        sequence: quote.sequence,
        evidence: Evidence::new(
            &file.name,
            file.has_lines.then_some(quote.line),
            quote.text.trim(),
        ),
    }
}

fn merge(known: &mut RecordedFact, other: RecordedFact) {
    // A sosreport has the same lines in the journal and in syslog.
    let spans = known.first.at.zip(known.last.at).zip(other.first.at.zip(other.last.at));
    let is_copy = known.first.evidence.path != other.first.evidence.path
        && spans.is_some_and(|((first, last), (other_first, other_last))| {
            first.as_second() <= other_last.as_second()
                && other_first.as_second() <= last.as_second()
        });
    known.count = if is_copy {
        known.count.max(other.count)
    } else {
        known.count.saturating_add(other.count)
    };
    known.times.extend(other.times);
    if !is_copy {
        known.latest.extend(other.latest);
    } else if other.latest.len() > known.latest.len() {
        known.latest = other.latest;
    }
    if known.first.is_after(&other.first) {
        known.first = other.first;
    }
    if other.last.is_after(&known.last) {
        (known.last, known.log_goes_on_to) = (other.last, other.log_goes_on_to);
    }
}

/// The logs in a bundle are left out: its findings come from the node itself.
pub fn gather(tally: Tally, bundles: &[(String, Vec<u8>)]) -> Vec<Recorded> {
    let files = tally.files;
    let mut counts: Vec<_> = tally.counts.into_iter().collect();
    counts.sort_by(|(a, first), (b, second)| {
        (a.file, first.first.line, &a.clue).cmp(&(b.file, second.first.line, &b.clue))
    });
    let defaults = default_nodes(&files, &counts);
    let node_of = |file: usize, voice: &Voice| {
        voice.host.as_deref().map_or_else(|| defaults[file].clone(), named)
    };
    let is_bundled = |file: &File| {
        let mut roots = bundles.iter().map(|(summary, _)| directory(summary));
        roots.any(|root| {
            file.name.strip_prefix(root).is_some_and(|rest| {
                ["logs/", "files/", "history/"].iter().any(|folder| rest.starts_with(folder))
                    || !root.is_empty() && rest.ends_with(".json")
            })
        })
    };

    let mut nodes = BTreeMap::<Node, (Recorded, BTreeMap<Clue, usize>)>::new();
    // Where each program's log ends, and in which file.
    let mut ends = BTreeMap::<(Node, &str), (Option<Timestamp>, usize)>::new();
    for (index, file) in files.iter().enumerate().filter(|(_, file)| !is_bundled(file)) {
        for voice in &file.speakers {
            let (node, _) = nodes.entry(node_of(index, voice)).or_default();
            (node.first, node.last) =
                (node.first.into_iter().chain(voice.first).min(), node.last.max(voice.last));
            node.node = node.node.take().or(voice.host.as_deref().map(Into::into));
            let end = ends
                .entry((
                    node_of(index, voice),
                    voice.program.as_deref().unwrap_or(series(&file.name)),
                ))
                .or_default();
            *end = (*end).max((voice.last, index));
        }
    }
    for (key, count) in counts.into_iter().filter(|(key, _)| !is_bundled(&files[key.file])) {
        let (file, voice) = (&files[key.file], &files[key.file].speakers[key.voice]);
        let node = node_of(key.file, voice);
        let end = ends.get(&(node.clone(), voice.program.as_deref().unwrap_or(series(&file.name))));
        let goes_on = end.filter(|(_, last_file)| {
            *last_file != key.file || voice.last_line >= count.last.line + LINES_OF_SILENCE
        });
        let fact = RecordedFact {
            log_goes_on_to: goes_on
                .and_then(|(end, _)| *end)
                .filter(|end| count.last.at.is_some_and(|last| *end > last)),
            clue: key.clue,
            first: moment(file, count.first),
            last: moment(file, count.last),
            count: count.count,
            times: count.times,
            latest: count.latest,
        };
        let (recorded, index) = nodes.entry(node).or_default();
        match index.get(&fact.clue) {
            Some(&known) => merge(&mut recorded.facts[known], fact),
            None => {
                index.insert(fact.clue.clone(), recorded.facts.len());
                recorded.facts.push(fact);
            }
        }
    }

    let is_alone = nodes.len() + bundles.len() == 1;
    let label = |node| match node {
        Node::Named(name) => Some(name.into()),
        Node::At(_) if is_alone => None,
        Node::At(path) => {
            Some(format!("unnamed, in {}", if path.is_empty() { "./" } else { &path }).into())
        }
    };
    nodes
        .into_iter()
        .map(|(node, (recorded, _))| Recorded {
            node: recorded.node.clone().or(label(node)),
            ..recorded
        })
        .collect()
}
