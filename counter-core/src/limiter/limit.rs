//! What a limit allows.

use std::time::Duration;

use smol_str::SmolStr;

use super::{moment::LONGEST_FILL, rate::Rate, window::Window};
use crate::{
    Calendar, Error, Result,
    limits::{NAME_BYTES, check_text},
};

/// A named allowance, which each id has for itself.
///
/// The store keeps only what was used, so a limit can differ from one call to the next. Another burst
/// or allowance applies to what was used so far. Another rate or window starts afresh.
#[derive(Clone, Debug)]
pub struct Limit {
    name: SmolStr,
    allowance: u64,
    pub(super) refill: Refill,
}

#[derive(Clone, Debug)]
pub(super) enum Refill {
    Steadily(Rate),
    AtEndOf(Window, Calendar),
}

impl Limit {
    /// A token bucket that fills at this rate, and holds as many units as the rate's count.
    ///
    /// # Errors
    /// If the name is empty, too [long](crate::limits) or contains NUL.
    pub fn bucket(name: &str, rate: Rate) -> Result<Self> {
        Self::bucket_with_burst(name, rate, rate.count())
    }

    /// A token bucket that holds `burst` units.
    ///
    /// # Errors
    /// As [`bucket`](Self::bucket); also if the burst is 0, or would take over 100 years to fill.
    pub fn bucket_with_burst(name: &str, rate: Rate, burst: u64) -> Result<Self> {
        if burst == 0 {
            return Err(Error::invalid("the burst must be at least 1"));
        }
        if rate.nanos_for(burst) > LONGEST_FILL.as_nanos() {
            return Err(Error::invalid(format!(
                "a burst of {burst} at {rate} would take over 100 years to fill"
            )));
        }
        Self::new(name, burst, Refill::Steadily(rate))
    }

    /// `allowance` units in each window of this calendar. An allowance of 0 admits nothing.
    ///
    /// # Errors
    /// As [`bucket`](Self::bucket); also if the allowance does not fit an `i64`.
    pub fn window(name: &str, allowance: u64, window: Window, calendar: &Calendar) -> Result<Self> {
        if i64::try_from(allowance).is_err() {
            let message = format!("the allowance is {allowance}; the limit is {}", i64::MAX);
            return Err(Error::invalid(message));
        }
        Self::new(name, allowance, Refill::AtEndOf(window, calendar.clone()))
    }

    fn new(name: &str, allowance: u64, refill: Refill) -> Result<Self> {
        check_text("limit's name", name, NAME_BYTES)?;
        Ok(Self {
            name: name.into(),
            allowance,
            refill,
        })
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The units that it admits when it is whole: a bucket's burst, or a window's allowance.
    pub fn allowance(&self) -> u64 {
        self.allowance
    }

    /// The time that an empty bucket takes to fill, or a window's usual length. A month has none.
    pub fn span(&self) -> Option<Duration> {
        match &self.refill {
            Refill::Steadily(rate) => {
                Some(Duration::from_nanos(rate.nanos_for(self.allowance) as u64))
            }
            Refill::AtEndOf(window, _) => window.usual_length(),
        }
    }
}
