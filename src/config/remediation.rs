//! The `[remediation]` section.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{DateTime, Time};
use serde::{Deserialize, Serialize};

use super::{Glob, Period};
use crate::model::Action;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RemediationMode {
    #[default]
    Off,
    DryRun,
    Auto,
}

impl RemediationMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::DryRun => "dry-run",
            Self::Auto => "auto",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RestartStale {
    Never,
    Safe,
    Always,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Remediation {
    pub mode: RemediationMode,
    #[serde(deserialize_with = "automatic_actions")]
    pub actions: Vec<Action>,
    pub restart_stale: RestartStale,
    pub restart_units: Vec<Glob>,
    pub settle: Period,
    pub restore_after: Period,
    pub stable_for: Period,
    pub verify_within: Period,
    pub cooldown: Period,
    pub budget_per_subject: usize,
    pub budget_per_node: usize,
    pub budget_period: Period,
    pub windows: Vec<Window>,
}

impl Default for Remediation {
    fn default() -> Self {
        Self {
            mode: RemediationMode::Off,
            actions: Action::ALL.into_iter().filter(|action| action.may_be_automatic()).collect(),
            restart_stale: RestartStale::Safe,
            restart_units: Vec::new(),
            settle: Period::seconds(30),
            restore_after: Period::seconds(300),
            stable_for: Period::seconds(30),
            verify_within: Period::seconds(180),
            cooldown: Period::seconds(60),
            budget_per_subject: 3,
            budget_per_node: 6,
            budget_period: Period::seconds(86_400),
            windows: Vec::new(),
        }
    }
}

fn automatic_actions<'de, D: serde::Deserializer<'de>>(list: D) -> Result<Vec<Action>, D::Error> {
    let actions = Vec::<Action>::deserialize(list)?;
    match actions.iter().find(|action| !action.may_be_automatic()) {
        Some(action) => Err(serde::de::Error::custom(format!(
            "{action} is never automatic; `nodemend repair` offers it"
        ))),
        None => Ok(actions),
    }
}

const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// A time of the week, as in `Mon-Fri 22:00-04:00`. The days are those on which it opens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Window {
    text: String,
    days: [bool; 7],
    opens: Time,
    closes: Time,
}

impl Window {
    pub fn contains(&self, local: DateTime) -> bool {
        let (today, time) = (local.weekday().to_monday_zero_offset() as usize, local.time());
        if self.opens < self.closes {
            self.days[today] && (self.opens..self.closes).contains(&time)
        } else {
            (self.days[today] && time >= self.opens)
                || (self.days[(today + 6) % 7] && time < self.closes)
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let lower = text.to_lowercase();
        let (names, times) = lower.split_at(lower.find(|c: char| c.is_ascii_digit())?);
        let time = |text: &str| {
            let (hour, minute) = text.trim().split_once(':')?;
            let hour: i8 = hour.parse().ok()?;
            Time::new(
                if (hour, minute) == (24, "00") { 0 } else { hour },
                minute.parse().ok()?,
                0,
                0,
            )
            .ok()
        };
        let (opens, closes) = times.split_once('-')?;
        let mut days = [names.trim().is_empty(); 7];
        for range in names.split(',').map(str::trim).filter(|range| !range.is_empty()) {
            let day = |name: &str| DAYS.iter().position(|day| *day == name.trim());
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            (0..=(last + 7 - first) % 7).for_each(|offset| days[(first + offset) % 7] = true);
        }
        Some(Self { text: text.to_owned(), days, opens: time(opens)?, closes: time(closes)? })
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text).ok_or_else(|| {
            format!(
                "{text:?} is not a time window such as \"02:00-04:00\" or \"Mon-Fri 22:00-04:00\""
            )
        })
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::Window;

    #[test]
    fn a_window_may_wrap_round_midnight_and_the_week() {
        // 1 January 2024 was a Monday.
        let is_open = |text: &str, day, hour| {
            text.parse::<Window>().unwrap().contains(date(2024, 1, day).at(hour, 0, 0, 0))
        };
        assert_eq!(
            [1, 2, 3, 4].map(|hour| is_open("02:00-04:00", 3, hour)),
            [false, true, true, false]
        );
        assert_eq!(
            [1, 2, 6, 7].map(|day| is_open("Mon-Fri 22:00-04:00", day, 1)),
            [false, true, true, false]
        );
        assert_eq!(
            [1, 2, 3, 6].map(|day| is_open("sat-mon, Wed 00:00-24:00", day, 12)),
            [true, false, true, true]
        );
        for bad in ["", "Mon", "2-4", "Funday 02:00-04:00", "02:00-25:00"] {
            assert!(bad.parse::<Window>().is_err(), "{bad}");
        }
    }
}
