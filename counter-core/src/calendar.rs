use std::time::SystemTime;

use jiff::{Timestamp, tz::TimeZone};
use smol_str::format_smolstr;

use crate::{Error, Period, Result};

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
/// Every method fails for a moment outside the years -9999 to 9999.
#[derive(Clone, Debug)]
pub struct Calendar(TimeZone);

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
        self.label(at, "%Y-%m-%dT%H%:z")
    }

    /// The day.
    pub fn day(&self, at: SystemTime) -> Result<Period> {
        self.label(at, "%Y-%m-%d")
    }

    /// The ISO week, which starts on Monday.
    pub fn week(&self, at: SystemTime) -> Result<Period> {
        self.label(at, "%G-W%V")
    }

    /// The month.
    pub fn month(&self, at: SystemTime) -> Result<Period> {
        self.label(at, "%Y-%m")
    }

    /// The current day.
    pub fn today(&self) -> Result<Period> {
        self.day(SystemTime::now())
    }

    fn label(&self, at: SystemTime, format: &str) -> Result<Period> {
        let at = Timestamp::try_from(at).map_err(|error| {
            Error::invalid("the time is outside the calendar's range").with_source(error)
        })?;
        let local = at.to_zoned_datetime(self.0.clone());
        Ok(Period(format_smolstr!("{}", local.strftime(format))))
    }
}
