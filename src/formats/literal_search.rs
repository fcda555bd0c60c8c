//! Tells whether a line holds any of many literals.
//!
//! One automaton over all the literals takes a dependent load for every byte. So the long ones,
//! which are most, are found by looking at every fourth position only: wherever such a literal
//! stands, one of four eight-byte pieces of it starts at a multiple of four.

use aho_corasick::{AhoCorasick, MatchKind};

const PIECE: usize = 8;
const STRIDE: usize = 4;
const TABLE_BITS: u32 = 15;

pub struct Search {
    short: AhoCorasick,
    /// Whether any piece has this hash.
    table: Box<[bool; 1 << TABLE_BITS]>,
    /// Each piece, how far into its literal it starts, and that literal. Sorted.
    pieces: Vec<(u64, usize, &'static [u8])>,
}

fn hash(piece: u64) -> usize {
    (piece.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - TABLE_BITS)) as usize
}

impl Search {
    pub fn new(literals: impl Iterator<Item = &'static str>) -> Self {
        let (long, short): (Vec<_>, Vec<_>) =
            literals.partition(|literal| literal.len() >= PIECE + STRIDE - 1);
        let mut pieces = Vec::new();
        for literal in long.into_iter().map(str::as_bytes) {
            let windows = literal.array_windows().take(STRIDE).enumerate();
            pieces.extend(
                windows.map(|(offset, piece)| (u64::from_le_bytes(*piece), offset, literal)),
            );
        }
        pieces.sort_unstable();
        // Only a leftmost search uses vector instructions.
        let short = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(short);
        let mut table = Box::new([false; 1 << TABLE_BITS]);
        pieces.iter().for_each(|(piece, ..)| table[hash(*piece)] = true);
        Self { short: short.expect("a few short literals fit any automaton"), table, pieces }
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.has_long(text) || self.short.is_match(text)
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_search_wherever_a_literal_stands() {
        let literals: Vec<_> = crate::formats::recorded::literals().collect();
        let search = Search::new(literals.iter().copied());
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let literal = random.choice(&literals).unwrap();
            let (start, end) = (random.usize(..2), literal.len() - random.usize(..2));
            let pad = |length| "x".repeat(length);
            let text = pad(random.usize(..9)) + &literal[start..end] + &pad(random.usize(..9));
            let expected = literals.iter().any(|literal| text.contains(literal));
            assert_eq!(search.is_match(text.as_bytes()), expected, "{text}");
        }
    }
}
