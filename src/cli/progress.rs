//! A progress bar on the standard error, for work that turns out to take a while.

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use crate::report::analysis::size;

const APPEARS_AFTER: Duration = Duration::from_millis(300);
const REDRAWN_EVERY: Duration = Duration::from_millis(100);
const WIDTH: u64 = 30;
const CLEAR_LINE: &str = "\r\x1b[K";

pub struct Progress {
    /// `None` if there is no terminal to draw on.
    due: Cell<Option<Instant>>,
    is_shown: Cell<bool>,
}

impl Progress {
    pub fn new() -> Self {
        let can_draw = io::stderr().is_terminal()
            && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            due: Cell::new(can_draw.then(|| Instant::now() + APPEARS_AFTER)),
            is_shown: Cell::new(false),
        }
    }

    pub fn update(&self, done: u64, total: Option<u64>) {
        if self.due.get().is_some_and(|due| Instant::now() >= due) {
            self.due.set(Some(Instant::now() + REDRAWN_EVERY));
            self.is_shown.set(true);
            let _ = write!(io::stderr(), "{CLEAR_LINE}{}", line(done, total));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown.get() {
            let _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}

fn line(done: u64, total: Option<u64>) -> String {
    // A log may grow while it is read.
    let Some(total) = total.map(|total| total.max(done).max(1)) else {
        return format!("reading {}", size(done));
    };
    let bar = "#".repeat((done * WIDTH / total) as usize);
    format!("reading [{bar:<0$}] {1:>3}% of {2}", WIDTH as usize, done * 100 / total, size(total))
}

#[cfg(test)]
mod tests {
    use super::line;

    #[test]
    fn shows_a_share_when_the_whole_is_known() {
        assert_eq!(
            line(500_000_000, Some(1_000_000_000)),
            "reading [###############               ]  50% of 1.0 GB"
        );
        assert_eq!(
            line(2000, Some(1000)),
            "reading [##############################] 100% of 2.0 kB"
        );
        assert_eq!(line(1_500_000, None), "reading 1.5 MB");
    }
}
