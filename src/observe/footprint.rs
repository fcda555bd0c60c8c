//! Gives back the pages of the binary, the heap and the journal that have been touched.
//!
//! The kernel maps code 64 KiB at a time and never unmaps it unasked, so a daemon that only polls
//! would hold most of its binary for ever. The pages stay in the page cache until they are needed.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

const MADV_DONTNEED: c_int = 4;

unsafe extern "C" {
    fn madvise(start: *mut c_void, length: usize, advice: c_int) -> c_int;
    #[cfg(target_env = "gnu")]
    safe fn malloc_trim(pad: usize) -> c_int;
}

static CODE: LazyLock<Vec<Range<usize>>> = LazyLock::new(|| {
    let mappings = std::fs::read_to_string("/proc/self/smaps").unwrap_or_default();
    std::env::current_exe()
        .map_or(Vec::new(), |binary| unmodified(&mappings, &binary.to_string_lossy()))
});

pub fn release() {
    // By itself glibc gives back only the heap's end, so one busy minute would set the size for good.
    #[cfg(target_env = "gnu")]
    malloc_trim(0);
    CODE.iter().for_each(unmap);
}

/// For the journal's reader. It has one thread, so no mapping changes between the listing and the end.
pub fn release_with_journal() {
    journal_files(&std::fs::read_to_string("/proc/self/maps").unwrap_or_default())
        .for_each(|range| unmap(&range));
    release();
}

fn unmap(range: &Range<usize>) {
    // SAFETY: the range is read-only and equal to its file, so the next access reads the same.
    unsafe { madvise(range.start as *mut c_void, range.len(), MADV_DONTNEED) };
}

fn addresses(range: &str) -> Option<Range<usize>> {
    let (address, (start, end)) =
        (|hex| usize::from_str_radix(hex, 16).ok(), range.split_once('-')?);
    Some(address(start)?..address(end)?)
}

/// A shared mapping has no pages but its file's.
fn journal_files(maps: &str) -> impl Iterator<Item = Range<usize>> {
    let lines = maps.lines().filter(|line| line.contains(".journal"));
    lines.filter_map(|line| addresses(line.split_once(" r--s ")?.0))
}

/// The read-only mappings of `binary`, but for the one that the loader has written addresses into.
fn unmodified(smaps: &str, binary: &str) -> Vec<Range<usize>> {
    let (mut ranges, mut current) = (Vec::new(), None);
    for line in smaps.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            [range, "r--p" | "r-xp", ..] if line.ends_with(binary) => current = addresses(range),
            ["Anonymous:" | "Swap:", size, _] if size != "0" => current = None,
            ["VmFlags:", ..] => ranges.extend(current.take()),
            _ => {}
        }
    }
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_that_differs_from_its_file_is_never_released() {
        let mapping = |range, mode, file, own, swapped| {
            format!(
                "{range} {mode} 0 0:1 2 {file}\nAnonymous: {own} kB\nSwap: {swapped} kB\nVmFlags: rd\n"
            )
        };
        let smaps = [
            mapping("10-20", "r-xp", "/bin/a", 0, 0),
            mapping("20-30", "r--p", "/bin/a", 4, 0),
            mapping("30-40", "r--p", "/bin/a", 0, 4),
            mapping("40-50", "rw-p", "/bin/a", 0, 0),
            mapping("50-60", "r-xp", "/lib/b", 0, 0),
            mapping("60-70", "r--p", "/bin/a", 0, 0),
        ];
        assert_eq!(unmodified(&smaps.concat(), "/bin/a"), [0x10..0x20, 0x60..0x70]);
    }

    #[test]
    fn of_the_journal_only_shared_read_only_mappings_are_released() {
        let maps = "10-20 r--s 0 0:1 2 /j/system.journal\n20-30 rw-p 0 0:1 2 /j/system.journal\n\
            30-40 r--s 0 0:1 3 /j/catalog\n40-50 r--s 0 0:1 4 /j/a.journal~ (deleted)\n\
            50-60 rw-p 0 0:1 5 /a r--s .journal\n";
        assert_eq!(journal_files(maps).collect::<Vec<_>>(), [0x10..0x20, 0x40..0x50]);
    }
}
