//! Steps of the wall clock. Every time that rules see is given as the clock would show it now, so a
//! step changes neither the order of two times nor the age of one.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// A smaller jump is lost in the slack that every rule leaves.
const SMALLEST_STEP: SignedDuration = SignedDuration::from_secs(2);
/// A file server's clock may be this far ahead.
const SLACK: SignedDuration = SignedDuration::from_secs(1);
const MOST_ERAS: usize = 16;
const MOST_PLACED: usize = 4000;

/// One setting of the wall clock. A stored document names the one that its times go by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockSetting {
    boot_id: String,
    /// The wall clock less the uptime, which only a step changes.
    booted_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Era {
    booted_at: Timestamp,
    /// The earliest uptime at which the clock can have been set so.
    from: SignedDuration,
}

/// The settings that the wall clock has had in one boot.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Clock {
    boot_id: String,
    /// Oldest first.
    eras: Vec<Era>,
    uptime: SignedDuration,
    /// Times that the clock has yet to pass again, and the uptime that each stands for, if any.
    placed: BTreeMap<Timestamp, Option<SignedDuration>>,
}

/// That time has passed is no change worth a write.
impl PartialEq for Clock {
    fn eq(&self, other: &Self) -> bool {
        (&self.boot_id, &self.eras, &self.placed) == (&other.boot_id, &other.eras, &other.placed)
    }
}

impl Clock {
    pub fn of_boot(boot_id: String) -> Self {
        Self { boot_id, ..Self::default() }
    }

    pub fn is_of_same_boot(&self, other: &Self) -> bool {
        self.boot_id == other.boot_id
    }

    /// Takes a reading of both clocks.
    pub fn read(&mut self, wall: Timestamp, uptime: SignedDuration) {
        let booted_at = later(wall, -uptime);
        if self.eras.last().is_none_or(|era| is_step(era.booted_at, booted_at)) {
            self.eras.push(Era { booted_at, from: self.uptime });
        }
        if self.eras.len() > MOST_ERAS {
            // Most services started in the first.
            self.eras.remove(1);
        }
        self.uptime = uptime;
    }

    pub fn setting(&self) -> ClockSetting {
        let booted_at = self.eras.last().map(|era| era.booted_at).unwrap_or_default();
        ClockSetting { boot_id: self.boot_id.clone(), booted_at }
    }

    pub fn step_since(&self, then: &ClockSetting) -> Option<ClockStep> {
        let (from, to) = (then.booted_at, self.eras.last()?.booted_at);
        (!then.boot_id.is_empty() && then.boot_id == self.boot_id && is_step(from, to))
            .then_some(ClockStep { from, to, uptime: self.uptime })
    }

    /// A time that the kernel, systemd or the runtime wrote down, under whichever setting.
    /// It is taken to be of the latest era that has reached it.
    pub fn place(&mut self, written: Timestamp) -> Timestamp {
        let [_, .., present] = &self.eras[..] else { return written };
        let uptime = self.placed.get(&written).copied().unwrap_or_else(|| {
            let mut is_ahead = false;
            let uptime = self.eras.iter().rev().find_map(|era| {
                let uptime = written.duration_since(era.booted_at);
                is_ahead |= uptime > self.uptime + SLACK;
                (era.from..=self.uptime + SLACK).contains(&uptime).then_some(uptime)
            });
            if is_ahead {
                self.placed.insert(written, uptime);
            }
            uptime
        });
        if self.placed.len() > MOST_PLACED {
            self.placed.pop_last();
        }
        uptime.map_or(before_boot(written, present.booted_at), |up| later(present.booted_at, up))
    }
}

/// Carries times that nodemend holds from one setting of the clock to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ClockStep {
    from: Timestamp,
    to: Timestamp,
    uptime: SignedDuration,
}

impl ClockStep {
    pub fn size(&self) -> SignedDuration {
        self.to.duration_since(self.from)
    }

    pub fn is_in_this_boot(&self, past: Timestamp) -> bool {
        (SignedDuration::ZERO..=self.uptime + SLACK).contains(&past.duration_since(self.from))
    }

    /// `past` is no deadline, but something that has happened.
    pub fn carry(&self, past: &mut Timestamp) {
        *past = match self.is_in_this_boot(*past) {
            true => later(*past, self.size()),
            false => before_boot(*past, self.to),
        };
    }
}

fn is_step(from: Timestamp, to: Timestamp) -> bool {
    to.duration_since(from).abs() >= SMALLEST_STEP
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.saturating_add(by).unwrap_or(time)
}

/// A step mostly corrects a clock that was wrong from the boot on, so earlier times were right.
fn before_boot(time: Timestamp, booted_at: Timestamp) -> Timestamp {
    time.min(later(booted_at, -SLACK))
}
