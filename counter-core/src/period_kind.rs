//! The kinds of period that a calendar has, and numbers of them.

use std::{fmt, str::FromStr};

use serde::Deserialize;

use crate::{Error, Result, limits::RANGE_PERIODS};

/// The length of a calendar's period.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PeriodKind {
    /// Such as `2026-12-25T14+01:00`.
    Hour,
    /// Such as `2026-12-25`.
    Day,
    /// Such as `2026-W52`.
    Week,
    /// Such as `2026-12`.
    Month,
}

/// Each with its name, and its unit in a [`Recent`].
const KINDS: [(PeriodKind, &str, &str); 4] = [
    (PeriodKind::Hour, "hour", "h"),
    (PeriodKind::Day, "day", "d"),
    (PeriodKind::Week, "week", "w"),
    (PeriodKind::Month, "month", "mo"),
];

impl FromStr for PeriodKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = KINDS
            .iter()
            .find(|(_, name, _)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|it| it.0)
            .ok_or_else(|| Error::invalid(format!("{text:?} is not hour, day, week or month")))
    }
}

impl fmt::Display for PeriodKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(KINDS[*self as usize].1)
    }
}

/// The latest so many periods of one kind, the current one included. As text, and through serde, it
/// is like `24h`, `7d`, `12w` or `6mo`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Recent {
    count: usize,
    kind: PeriodKind,
}

impl Recent {
    /// The latest `count` periods of this kind.
    ///
    /// # Errors
    /// If `count` is 0, or above [`RANGE_PERIODS`].
    pub fn new(count: usize, kind: PeriodKind) -> Result<Self> {
        match (1..=RANGE_PERIODS).contains(&count) {
            true => Ok(Self { count, kind }),
            false => Err(Error::invalid(format!(
                "{count} periods were asked for; it must be from 1 to {RANGE_PERIODS}"
            ))),
        }
    }

    /// How many periods.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Of which kind.
    pub fn kind(&self) -> PeriodKind {
        self.kind
    }
}

impl FromStr for Recent {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unit = text.trim().trim_start_matches(|c: char| c.is_ascii_digit());
        let count = text
            .trim()
            .strip_suffix(unit)
            .and_then(|it| it.parse().ok());
        let unit = unit.trim().to_ascii_lowercase();
        let kind = KINDS
            .iter()
            .find(|(_, name, short)| [*name, *short].contains(&unit.trim_end_matches('s')));
        match count.zip(kind) {
            Some((count, (kind, ..))) => Self::new(count, *kind),
            None => Err(Error::invalid(format!(
                "{text:?} is no number of periods; write it like 24h, 7d, 12w or 6mo"
            ))),
        }
    }
}

impl TryFrom<String> for Recent {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
