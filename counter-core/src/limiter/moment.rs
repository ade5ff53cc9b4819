//! Time as the limiter counts it.

use std::time::{Duration, SystemTime};

use crate::{Error, Result};

pub(super) const SECOND: i64 = 1_000_000_000;
const YEAR: Duration = Duration::from_secs(36_525 * 24 * 60 * 60 / 100);

/// The longest that a bucket may take to fill. After [`LATEST`] it still fits an `i64`.
pub(super) const LONGEST_FILL: Duration = YEAR.saturating_mul(100);
const LATEST: Duration = YEAR.saturating_mul(180);

/// Nanoseconds since 1970.
pub(super) type Moment = i64;

pub(super) type Clock = dyn Fn() -> SystemTime + Send + Sync;

pub(super) fn read(clock: &Clock) -> Result<Moment> {
    match clock().duration_since(SystemTime::UNIX_EPOCH) {
        Ok(since) if since < LATEST => Ok(since.as_nanos() as Moment),
        _ => Err(Error::invalid(
            "the limiter's clock is outside the years 1970 to 2149",
        )),
    }
}

/// Zero if `end` is not after `start`.
pub(super) fn between(start: Moment, end: impl Into<i128>) -> Duration {
    let nanos = (end.into() - i128::from(start)).clamp(0, u64::MAX.into());
    Duration::from_nanos(nanos as u64)
}
