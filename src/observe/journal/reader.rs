//! The child process that reads the journal. A truncated journal file kills its reader with
//! SIGBUS, and that must not be the daemon.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};

use super::entry::Collector;
use super::library::{Journal, Library};
use super::{Answer, HEARTBEAT, Order, Start};
use crate::model::Logs;

/// A single look reads back this many entries of the watched units, at most.
const RECENT_ENTRIES: usize = 3000;
/// Catching up on more than this would only keep present news waiting.
const LONGEST_BACKLOG: SignedDuration = SignedDuration::from_hours(1);
const BATCH_EVERY: Duration = Duration::from_millis(100);
/// libsystemd keeps what it has read mapped. After this many entries, a pause sheds it.
const SHED_AFTER: u64 = 2000;
const PAUSE: Duration = Duration::from_secs(2);

/// Carries out an order, and writes one answer a line.
pub fn run(order: &str) -> anyhow::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    // Started through /proc/self/exe, it would show in `top` as "exe".
    let _ = std::fs::write("/proc/self/comm", "nodemend");
    let order: Order = serde_json::from_str(order)?;
    match read(order) {
        Err(error) => send(&Err(format!("{error:#}"))),
        done => done,
    }
}

fn send(answer: &Answer) -> anyhow::Result<()> {
    let mut line = serde_json::to_vec(answer)?;
    line.push(b'\n');
    Ok(io::stdout().write_all(&line)?)
}

fn read(order: Order) -> anyhow::Result<()> {
    let library = Library::load()?;
    let mut journal = Journal::open(&library).context("cannot open the journal")?;
    journal.seek_end()?;
    // libsystemd passes over files that it may not read, and shows an empty journal.
    if !journal.back()? {
        bail!("no entry of the system journal can be read{}", crate::observe::root_hint());
    }
    let mut collector = Collector::new(order.units);
    match order.start {
        Start::Recent(units) => {
            read_recent(&mut journal, &mut collector, &units)?;
            send(&Ok(collector.take(&library)))
        }
        mut start => {
            drop(journal);
            loop {
                start = follow(&library, &mut collector, &start)?;
            }
        }
    }
}

fn read_recent(
    journal: &mut Journal<'_>,
    collector: &mut Collector,
    units: &[String],
) -> io::Result<()> {
    for unit in units {
        journal.include(&[&format!("_SYSTEMD_UNIT={unit}")])?;
        journal.include(&["_PID=1", &format!("UNIT={unit}")])?;
    }
    journal.seek_end()?;
    let oldest = Timestamp::now() - Logs::LIFETIME;
    for _ in 0..RECENT_ENTRIES {
        if units.is_empty() || !journal.back()? || journal.time().is_none_or(|time| time < oldest) {
            break;
        }
        collector.read(journal);
    }
    Ok(())
}

/// A cursor holds its entry's time, which finds the place even when the entry has been vacuumed.
fn time_in(cursor: &str) -> Option<Timestamp> {
    let micros = cursor.split(';').find_map(|part| part.strip_prefix("t="))?;
    Timestamp::from_microsecond(i64::from_str_radix(micros, 16).ok()?).ok()
}

fn seek(journal: &mut Journal<'_>, start: &Start) -> io::Result<()> {
    let now = Timestamp::now();
    match start {
        Start::After(cursor) => {
            match time_in(cursor).filter(|&time| now.duration_since(time) < LONGEST_BACKLOG) {
                Some(_) if journal.resume(cursor).unwrap_or(false) => Ok(()),
                Some(time) => journal.seek_time(time.min(now) + SignedDuration::from_micros(1)),
                None => journal.seek_time(now - Logs::LIFETIME),
            }
        }
        Start::End => journal.seek_end().and_then(|()| journal.back()).map(drop),
        Start::Lately | Start::Recent(_) => journal.seek_time(now - Logs::LIFETIME),
    }
}

/// Follows the journal until it is time to open it afresh, and returns where to go on.
fn follow(library: &Library, collector: &mut Collector, start: &Start) -> anyhow::Result<Start> {
    let journal = &mut Journal::open(library).context("cannot open the journal")?;
    // Without inotify, the journal is opened afresh after each pause.
    let is_watched = journal.watch().is_ok();
    seek(journal, start)?;
    let (mut read, mut cursor, mut is_first) = (0u64, None, true);
    loop {
        let began = Instant::now();
        let mut caught_up = true;
        while journal.forward().context("cannot read the journal")? {
            collector.read(journal);
            read += 1;
            if read % 1024 == 0 && began.elapsed() > BATCH_EVERY {
                caught_up = false;
                break;
            }
        }
        if collector.has_news() {
            cursor = journal.cursor().or(cursor);
        }
        send(&Ok(super::Batch { cursor: cursor.clone(), ..collector.take(library) }))?;

        if std::mem::take(&mut is_first) {
            crate::observe::footprint::release_code();
        }

        let go_on = || cursor.clone().map_or_else(|| start.clone(), Start::After);
        if !is_watched && caught_up {
            std::thread::sleep(PAUSE);
            return Ok(go_on());
        } else if is_watched && !caught_up {
            journal.wait(Duration::ZERO)?;
        } else if is_watched {
            std::thread::sleep(BATCH_EVERY.saturating_sub(began.elapsed()));
            let should_shed = read > SHED_AFTER;
            if !journal.wait(if should_shed { PAUSE } else { HEARTBEAT })? && should_shed {
                return Ok(go_on());
            }
        }
    }
}
