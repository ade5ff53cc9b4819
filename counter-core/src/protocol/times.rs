//! The times among a store's settings, checked and with their defaults filled in.

use std::{fmt, ops::RangeInclusive, time::Duration};

use super::Settings;
use crate::{
    Error, Result,
    limits::{LONGEST_TOKEN_LIFE, RESERVATION_RETENTION, TOKEN_RETENTION},
};

const USUAL_DEADLINE: Duration = Duration::from_secs(10);
const USUAL_MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of the same names.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Times {
    pub deadline: Duration,
    pub token_retention: Duration,
    pub reservation_retention: Duration,
    pub maintenance_interval: Duration,
    pub retire_after: Option<Duration>,
}

impl Settings {
    /// Its times.
    ///
    /// # Errors
    /// If one is out of its range.
    pub fn times(&self) -> Result<Times> {
        let time = |name, time, longest| checked(name, time, Duration::from_millis(1)..=longest);
        let year = 366 * DAY;
        Ok(Times {
            deadline: time("deadline", self.deadline, DAY)?.unwrap_or(USUAL_DEADLINE),
            retire_after: time("retire_after", self.retire_after, year)?,
            token_retention: time("token_retention", self.token_retention, LONGEST_TOKEN_LIFE)?
                .unwrap_or(TOKEN_RETENTION),
            reservation_retention: time("reservation_retention", self.reservation_retention, year)?
                .unwrap_or(RESERVATION_RETENTION),
            maintenance_interval: time("maintenance_interval", self.maintenance_interval, year)?
                .unwrap_or(USUAL_MAINTENANCE_INTERVAL),
        })
    }
}

/// The value of a setting, if it is given.
///
/// # Errors
/// If it is not among those allowed.
pub fn checked<T: PartialOrd + fmt::Debug>(
    name: &str,
    value: Option<T>,
    allowed: RangeInclusive<T>,
) -> Result<Option<T>> {
    match value {
        Some(value) if !allowed.contains(&value) => {
            let (least, most) = allowed.into_inner();
            Err(Error::invalid(format!(
                "{name} is {value:?}; it must be from {least:?} to {most:?}"
            )))
        }
        value => Ok(value),
    }
}
