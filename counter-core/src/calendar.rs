use std::{ops::RangeInclusive, time::SystemTime};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use smol_str::format_smolstr;

use crate::{Error, Period, Result, limits::RANGE_PERIODS};

const HOUR: &str = "%Y-%m-%dT%H%:z";
const DAY: &str = "%Y-%m-%d";
const WEEK: &str = "%G-W%V";
const MONTH: &str = "%Y-%m";

/// Makes the [`Period`] that a moment falls in, in one time zone.
///
/// ```
/// use std::time::{Duration, SystemTime};
/// use counter_core::Calendar;
///
/// let at = SystemTime::UNIX_EPOCH + Duration::from_secs(1_798_241_400); // 2026-12-25 23:30 UTC
/// let berlin = Calendar::in_zone("Europe/Berlin")?;
/// assert_eq!(berlin.hour(at)?.as_str(), "2026-12-26T00+01:00");
/// assert_eq!(berlin.day(at)?.as_str(), "2026-12-26");
/// assert_eq!(berlin.week(at)?.as_str(), "2026-W52");
/// assert_eq!(berlin.month(at)?.as_str(), "2026-12");
/// # Ok::<(), counter_core::Error>(())
/// ```
///
/// Every method fails for a moment outside the years -9999 to 9999, and for a range that is
/// backwards or has more than [`RANGE_PERIODS`] periods.
#[derive(Clone, Debug)]
pub struct Calendar(pub(crate) TimeZone);

impl Calendar {
    /// The calendar of UTC.
    pub fn utc() -> Self {
        Self(TimeZone::UTC)
    }

    /// The calendar of an IANA time zone, such as `"Asia/Shanghai"`.
    ///
    /// # Errors
    /// If the system's zone database lacks the zone.
    pub fn in_zone(name: &str) -> Result<Self> {
        TimeZone::get(name).map(Self).map_err(|error| {
            Error::invalid(format!("unknown time zone {name:?}")).with_source(error)
        })
    }

    /// The hour, with its offset, so that the hour repeated when clocks go back has two labels.
    pub fn hour(&self, at: SystemTime) -> Result<Period> {
        Ok(self.label(timestamp(at)?, HOUR))
    }

    /// The day.
    pub fn day(&self, at: SystemTime) -> Result<Period> {
        Ok(self.label(timestamp(at)?, DAY))
    }

    /// The ISO week, which starts on Monday.
    pub fn week(&self, at: SystemTime) -> Result<Period> {
        Ok(self.label(timestamp(at)?, WEEK))
    }

    /// The month.
    pub fn month(&self, at: SystemTime) -> Result<Period> {
        Ok(self.label(timestamp(at)?, MONTH))
    }

    /// The current day.
    pub fn today(&self) -> Result<Period> {
        self.day(SystemTime::now())
    }

    /// The day before the current one.
    pub fn yesterday(&self) -> Result<Period> {
        Ok(self.last_days(2, SystemTime::now())?.swap_remove(0))
    }

    /// The `count` days that end with the day of `at`, oldest first.
    pub fn last_days(&self, count: usize, at: SystemTime) -> Result<Vec<Period>> {
        check_range(count)?;
        let last = self.0.to_datetime(timestamp(at)?).date();
        let dates = std::iter::successors(Some(last), |date| date.yesterday().ok()).take(count);
        let mut days = Vec::from_iter(dates.map(|date| format_smolstr!("{}", date.strftime(DAY))));
        days.reverse();
        Ok(days.into_iter().map(Period).collect())
    }

    /// Every hour that the range touches, oldest first.
    pub fn hours(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        // Some zones move their clocks by half an hour.
        self.labels(range, SignedDuration::from_mins(15), HOUR)
    }

    /// Every day that the range touches, oldest first.
    pub fn days(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.labels(range, SignedDuration::from_hours(12), DAY)
    }

    /// Every week that the range touches, oldest first.
    pub fn weeks(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.labels(range, SignedDuration::from_hours(5 * 24), WEEK)
    }

    /// Every month that the range touches, oldest first.
    pub fn months(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.labels(range, SignedDuration::from_hours(25 * 24), MONTH)
    }

    /// `step` is shorter than the shortest such period, so that none is stepped over.
    fn labels(
        &self,
        range: RangeInclusive<SystemTime>,
        step: SignedDuration,
        format: &str,
    ) -> Result<Vec<Period>> {
        let (mut at, end) = (timestamp(*range.start())?, timestamp(*range.end())?);
        if at > end {
            return Err(Error::invalid("the range of time ends before it starts"));
        }
        let mut periods = vec![self.label(at, format)];
        while at < end {
            at = at.checked_add(step).map_or(end, |next| next.min(end));
            let period = self.label(at, format);
            // Where clocks go back across midnight, the last but one comes round again.
            if !periods.iter().rev().take(2).any(|seen| *seen == period) {
                periods.push(period);
                check_range(periods.len())?;
            }
        }
        Ok(periods)
    }

    fn label(&self, at: Timestamp, format: &str) -> Period {
        let local = at.to_zoned_datetime(self.0.clone());
        Period(format_smolstr!("{}", local.strftime(format)))
    }
}

fn timestamp(at: SystemTime) -> Result<Timestamp> {
    Timestamp::try_from(at).map_err(|error| {
        Error::invalid("the time is outside the calendar's range").with_source(error)
    })
}

fn check_range(periods: usize) -> Result<()> {
    if periods > RANGE_PERIODS {
        let message = format!("the range has more than {RANGE_PERIODS} periods");
        return Err(Error::invalid(message));
    }
    Ok(())
}
