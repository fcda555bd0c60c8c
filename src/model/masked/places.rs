//! Where something stands in a text. Searching anew from each of many starts would be quadratic.

use std::cell::OnceCell;
use std::ops::Range;

pub struct Places<'a> {
    text: &'a str,
    needles: &'a [&'a str],
    found: OnceCell<Vec<usize>>,
}

impl<'a> Places<'a> {
    pub fn of(needles: &'a [&'a str], text: &'a str) -> Self {
        Self { text, needles, found: OnceCell::new() }
    }

    pub fn within(&self, range: Range<usize>) -> &[usize] {
        let found = self.found.get_or_init(|| {
            let all = self.needles.iter().flat_map(|needle| self.text.match_indices(needle));
            let mut found: Vec<_> = all.map(|(at, _)| at).collect();
            found.sort_unstable();
            found
        });
        let [start, end] =
            [range.start, range.end].map(|end| found.partition_point(|&at| at < end));
        &found[start..end]
    }

    /// The next one, or else the end of the text.
    pub fn next(&self, start: usize) -> usize {
        self.within(start..self.text.len()).first().copied().unwrap_or(self.text.len())
    }
}
