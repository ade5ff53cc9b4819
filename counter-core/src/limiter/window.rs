//! Where the windows of a calendar end.

use std::time::Duration;

use jiff::{
    Timestamp,
    civil::{Date, Weekday},
    tz::TimeZone,
};
use serde::{Deserialize, Serialize};

use super::moment::{Moment, SECOND};
use crate::{Error, Result};

const HOUR: i64 = 60 * 60;

/// A stretch of the calendar, at whose end a [limit](super::Limit::window) is whole again. Through
/// serde it is `"second"`, `"minute"` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Window {
    /// A second of the clock.
    Second,
    /// A minute of the clock.
    Minute,
    /// An hour of the clock. The hour that is repeated when clocks go back is a window of its own.
    Hour,
    /// From midnight to midnight.
    Day,
    /// From Monday to Sunday.
    Week,
    /// From the first of the month to the last.
    Month,
}

impl Window {
    /// Stored in keys, so it never changes.
    pub(super) fn code(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Week => "week",
            Self::Month => "month",
        }
    }

    /// A month has none.
    pub(super) fn usual_length(self) -> Option<Duration> {
        Some(Duration::from_secs(match self {
            Self::Second => 1,
            Self::Minute => 60,
            Self::Hour => HOUR as u64,
            Self::Day => 24 * HOUR as u64,
            Self::Week => 7 * 24 * HOUR as u64,
            Self::Month => return None,
        }))
    }

    /// The end of the window that `now` is in.
    pub(super) fn end(self, zone: &TimeZone, now: Moment) -> Result<Moment> {
        let end = self.end_in_seconds(zone, now / SECOND).map_err(|error| {
            Error::invalid("the time is outside the calendar's range").with_source(error)
        })?;
        Ok(end * SECOND)
    }

    fn end_in_seconds(self, zone: &TimeZone, second: i64) -> Result<i64, jiff::Error> {
        let now = Timestamp::from_second(second)?;
        let next_start: fn(Date) -> Result<Date, jiff::Error> = match self {
            Self::Second => return Ok(second + 1),
            Self::Minute => return Ok(second - second % 60 + 60),
            Self::Hour => return Ok(end_of_hour(zone, now)),
            Self::Day => Date::tomorrow,
            Self::Week => |date| date.nth_weekday(1, Weekday::Monday),
            Self::Month => |date| date.last_of_month().tomorrow(),
        };
        let mut date = zone.to_datetime(now).date();
        // Where clocks go back across midnight, the next day may have begun once already.
        loop {
            date = next_start(date)?;
            let end = zone.to_timestamp(date.at(0, 0, 0, 0))?;
            if end > now {
                return Ok(end.as_second());
            }
        }
    }
}

fn end_of_hour(zone: &TimeZone, now: Timestamp) -> i64 {
    let (second, offset) = (now.as_second(), zone.to_offset(now));
    let end = second - (second + i64::from(offset.seconds())).rem_euclid(HOUR) + HOUR;
    // Some zones move their clocks in the middle of an hour.
    let changes = zone.following(now);
    let mut changes = changes.take_while(|it| it.timestamp().as_second() < end);
    let change = changes.find(|it| it.offset() != offset);
    change.map_or(end, |it| it.timestamp().as_second())
}
