//! How fast a bucket fills.

use std::{fmt, str::FromStr, time::Duration};

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::moment::{LONGEST_FILL, Moment};
use crate::{Error, Result, protocol::duration};

/// So many units in so much time. As text, and through serde, it is `5/1h`, `10/s` or `300/15m`.
///
/// ```
/// use std::time::Duration;
/// use counter_core::limiter::Rate;
///
/// assert_eq!("5/1h".parse::<Rate>()?, Rate::new(5, Duration::from_secs(3600))?);
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Rate {
    count: u64,
    nanos: u64,
}

impl Rate {
    /// `count` units in each `period`.
    ///
    /// # Errors
    /// If either is zero, the period is over 100 years, or the rate is over a billion a second.
    pub fn new(count: u64, period: Duration) -> Result<Self> {
        let fault = if count == 0 {
            "a rate's count must be at least 1"
        } else if period.is_zero() || period > LONGEST_FILL {
            "a rate's time must be above zero and at most 100 years"
        } else if u128::from(count) > period.as_nanos() {
            "a rate can be at most a billion a second; count in larger units"
        } else {
            let nanos = period.as_nanos() as u64;
            return Ok(Self { count, nanos });
        };
        Err(Error::invalid(fault))
    }

    /// The units in each period.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The time in which a bucket gains that many.
    pub fn period(&self) -> Duration {
        Duration::from_nanos(self.nanos)
    }

    /// The time in which it gains `units`, in nanoseconds and rounded up.
    pub(super) fn nanos_for(&self, units: u64) -> u128 {
        (u128::from(units) * u128::from(self.nanos)).div_ceil(self.count.into())
    }

    /// A bucket tells time in ticks. A tick is a nanosecond, stretched just enough for a unit to take a
    /// whole number of them. Rounding the unit instead would turn 300 million a second into 250.
    pub(super) fn ticks_a_unit(&self) -> i64 {
        (self.nanos / self.count) as i64
    }

    fn ticks_a_period(&self) -> i128 {
        i128::from(self.ticks_a_unit()) * i128::from(self.count)
    }

    pub(super) fn tick_at(&self, moment: Moment) -> i64 {
        (i128::from(moment) * self.ticks_a_period() / i128::from(self.nanos)) as i64
    }

    /// The first moment of a tick.
    pub(super) fn start_of(&self, tick: i128) -> i128 {
        (tick * i128::from(self.nanos) + self.ticks_a_period() - 1) / self.ticks_a_period()
    }
}

impl FromStr for Rate {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |fault: &str| Error::invalid(format!("{text:?} is no rate: {fault}"));
        let Some((count, period)) = text.split_once('/') else {
            return Err(wrong(
                "write a count, a slash and a time, such as 5/1h or 10/s",
            ));
        };
        let count = (count.trim().parse())
            .map_err(|_| wrong("the count before the slash must be a whole number, from 1"))?;
        let period = period.trim();
        let period = match period.chars().all(|it| it.is_ascii_alphabetic()) {
            true => duration::parse(&format!("1{period}")),
            false => duration::parse(period),
        };
        let period = period.map_err(|_| {
            wrong("the slash must be followed by a time of fixed length, such as s, 15m, 1h or 30d")
        })?;
        Self::new(count, period).map_err(|error| wrong(error.message()))
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let period = SignedDuration::from_nanos(self.nanos as i64);
        write!(f, "{}/{period:#}", self.count)
    }
}

impl From<Rate> for String {
    fn from(rate: Rate) -> Self {
        rate.to_string()
    }
}

impl TryFrom<String> for Rate {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
