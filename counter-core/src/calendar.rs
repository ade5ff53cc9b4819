use std::{ops::RangeInclusive, time::SystemTime};

use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use smol_str::format_smolstr;

use crate::{
    Error, Period,
    PeriodKind::{self, Day, Hour, Month, Week},
    Recent, Result,
    limits::RANGE_PERIODS,
};

impl PeriodKind {
    fn format(self) -> &'static str {
        ["%Y-%m-%dT%H%:z", "%Y-%m-%d", "%G-W%V", "%Y-%m"][self as usize]
    }

    /// Shorter than the shortest such period. Some zones move their clocks by half an hour.
    fn step(self) -> SignedDuration {
        SignedDuration::from_mins([15, 12 * 60, 5 * 24 * 60, 25 * 24 * 60][self as usize])
    }
}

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
    /// If there is no such zone. It takes the system's zones, or its own copy where the system has none.
    pub fn in_zone(name: &str) -> Result<Self> {
        TimeZone::get(name).map(Self).map_err(|error| {
            Error::invalid(format!("unknown time zone {name:?}")).with_source(error)
        })
    }

    /// The period of this kind.
    pub fn period(&self, kind: PeriodKind, at: SystemTime) -> Result<Period> {
        Ok(self.label(timestamp(at)?, kind))
    }

    /// The hour, with its offset, so that the hour repeated when clocks go back has two labels.
    pub fn hour(&self, at: SystemTime) -> Result<Period> {
        self.period(Hour, at)
    }

    /// The day.
    pub fn day(&self, at: SystemTime) -> Result<Period> {
        self.period(Day, at)
    }

    /// The ISO week, which starts on Monday.
    pub fn week(&self, at: SystemTime) -> Result<Period> {
        self.period(Week, at)
    }

    /// The month.
    pub fn month(&self, at: SystemTime) -> Result<Period> {
        self.period(Month, at)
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
        let mut days =
            Vec::from_iter(dates.map(|date| format_smolstr!("{}", date.strftime(Day.format()))));
        days.reverse();
        Ok(days.into_iter().map(Period).collect())
    }

    /// So many periods that end with that of `at`, oldest first.
    pub fn last(&self, recent: Recent, at: SystemTime) -> Result<Vec<Period>> {
        let (kind, mut at) = (recent.kind(), timestamp(at)?);
        let mut periods = vec![self.label(at, kind)];
        while periods.len() < recent.count() {
            at = at.checked_sub(kind.step()).map_err(out_of_range)?;
            push_if_new(&mut periods, self.label(at, kind));
        }
        periods.reverse();
        Ok(periods)
    }

    /// Every hour that the range touches, oldest first.
    pub fn hours(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.periods(Hour, range)
    }

    /// Every day that the range touches, oldest first.
    pub fn days(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.periods(Day, range)
    }

    /// Every week that the range touches, oldest first.
    pub fn weeks(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.periods(Week, range)
    }

    /// Every month that the range touches, oldest first.
    pub fn months(&self, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.periods(Month, range)
    }

    fn periods(&self, kind: PeriodKind, range: RangeInclusive<SystemTime>) -> Result<Vec<Period>> {
        self.between(kind, timestamp(*range.start())?, timestamp(*range.end())?)
    }

    pub(crate) fn between(
        &self,
        kind: PeriodKind,
        mut at: Timestamp,
        end: Timestamp,
    ) -> Result<Vec<Period>> {
        if at > end {
            return Err(Error::invalid("the range of time ends before it starts"));
        }
        let mut periods = vec![self.label(at, kind)];
        while at < end {
            at = at
                .checked_add(kind.step())
                .map_or(end, |next| next.min(end));
            push_if_new(&mut periods, self.label(at, kind));
            check_range(periods.len())?;
        }
        Ok(periods)
    }

    pub(crate) fn label(&self, at: Timestamp, kind: PeriodKind) -> Period {
        let local = at.to_zoned_datetime(self.0.clone());
        Period(format_smolstr!("{}", local.strftime(kind.format())))
    }
}

/// Where clocks go back across midnight, the last but one comes round again.
fn push_if_new(periods: &mut Vec<Period>, period: Period) {
    if !periods.iter().rev().take(2).any(|seen| *seen == period) {
        periods.push(period);
    }
}

fn timestamp(at: SystemTime) -> Result<Timestamp> {
    Timestamp::try_from(at).map_err(out_of_range)
}

fn out_of_range(cause: jiff::Error) -> Error {
    Error::invalid("the time is outside the calendar's range").with_source(cause)
}

fn check_range(periods: usize) -> Result<()> {
    if periods > RANGE_PERIODS {
        let message = format!("the range has more than {RANGE_PERIODS} periods");
        return Err(Error::invalid(message));
    }
    Ok(())
}
