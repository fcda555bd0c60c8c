//! Tells, without parsing it, that a log line cannot matter.
//!
//! One automaton over all the literals takes a dependent load for every byte. So the long ones,
//! which are most, are found by looking at every fourth position only: wherever such a literal
//! stands, one of four eight-byte pieces of it starts at a multiple of four.

use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};

use super::{kindred, programs, systemd};
use crate::formats::messages;

const PIECE: usize = 8;
const STRIDE: usize = 4;
const TABLE_BITS: u32 = 15;

/// Every line with a log's header that yields a clue holds one of these, or is fatal by its level.
pub fn all() -> impl Iterator<Item = &'static str> {
    let of_faults = messages::LITERALS.iter().filter(|literal| !messages::HINTS.contains(literal));
    of_faults.chain(kindred::LITERALS).chain(programs::LITERALS).chain(systemd::LITERALS).copied()
}

struct Search {
    short: AhoCorasick,
    /// Whether any piece has this hash.
    table: Box<[bool; 1 << TABLE_BITS]>,
    /// Each piece, how far into its literal it starts, and that literal. Sorted.
    pieces: Vec<(u64, usize, &'static [u8])>,
}

static SEARCH: LazyLock<Search> = LazyLock::new(|| {
    let (long, short): (Vec<_>, Vec<_>) =
        all().partition(|literal| literal.len() >= PIECE + STRIDE - 1);
    let mut pieces = Vec::new();
    for literal in long.into_iter().map(str::as_bytes) {
        let windows = literal.array_windows().take(STRIDE).enumerate();
        pieces.extend(windows.map(|(offset, piece)| (u64::from_le_bytes(*piece), offset, literal)));
    }
    pieces.sort_unstable();
    // Only a leftmost search uses vector instructions.
    let short = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(short);
    let mut table = Box::new([false; 1 << TABLE_BITS]);
    pieces.iter().for_each(|(piece, ..)| table[hash(*piece)] = true);
    Search { short: short.expect("a few short literals fit any automaton"), table, pieces }
});

fn hash(piece: u64) -> usize {
    (piece.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TABLE_BITS)) as usize
}

impl Search {
    fn has_long(&self, text: &[u8]) -> bool {
        let mut rest = text;
        while let Some(piece) = rest.first_chunk::<PIECE>() {
            let piece = u64::from_le_bytes(*piece);
            if self.table[hash(piece)] && self.confirms(text, text.len() - rest.len(), piece) {
                return true;
            }
            rest = &rest[STRIDE..];
        }
        false
    }

    #[cold]
    fn confirms(&self, text: &[u8], at: usize, piece: u64) -> bool {
        let candidates = &self.pieces[self.pieces.partition_point(|(known, ..)| *known < piece)..];
        candidates.iter().take_while(|(known, ..)| *known == piece).any(|(_, offset, literal)| {
            at.checked_sub(*offset).is_some_and(|start| text[start..].starts_with(literal))
        })
    }
}

/// `body` is the program's own text.
pub fn may_matter(body: &[u8]) -> bool {
    let search = &*SEARCH;
    matches!(body, [b'F', b'0' | b'1', ..]) || search.has_long(body) || search.short.is_match(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_search_wherever_a_literal_stands() {
        let literals: Vec<_> = all().collect();
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let literal = random.choice(&literals).unwrap();
            let (start, end) = (random.usize(..2), literal.len() - random.usize(..2));
            let pad = |length| "x".repeat(length);
            let text = pad(random.usize(..9)) + &literal[start..end] + &pad(random.usize(..9));
            let expected = literals.iter().any(|literal| text.contains(literal));
            assert_eq!(may_matter(text.as_bytes()), expected, "{text}");
        }
    }
}
