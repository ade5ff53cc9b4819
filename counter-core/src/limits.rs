//! Size limits. They are the same on every backend, and input past them is
//! [`Invalid`](crate::ErrorKind::Invalid).

use std::time::Duration;

use crate::{Error, Result};

/// The longest name, in bytes of UTF-8.
pub const NAME_BYTES: usize = 256;
/// The longest period label, in bytes of UTF-8.
pub const PERIOD_BYTES: usize = 64;
/// The longest id, in bytes of UTF-8.
// With the name, period and member this stays under PostgreSQL's 2,704-byte index entry.
pub const ID_BYTES: usize = 2048;
/// The longest member, in bytes of UTF-8.
pub const MEMBER_BYTES: usize = 256;
/// The longest token, in bytes of UTF-8.
pub const TOKEN_BYTES: usize = 256;
/// The longest id of a reservation, in bytes of UTF-8.
pub const RESERVATION_BYTES: usize = 256;
/// The longest name of a feed's consumer, in bytes of UTF-8.
pub const CONSUMER_BYTES: usize = 256;
/// The most operations in one batch.
pub const BATCH_OPERATIONS: usize = 1_000;
/// The most rows that one scan returns.
pub const SCAN_ROWS: usize = 100_000;
/// The most periods in one range of a [`Calendar`](crate::Calendar).
pub const RANGE_PERIODS: usize = 100_000;
/// The most deltas in one write-behind chunk, and the most keys that it may ask to read.
pub const CHUNK_KEYS: usize = 100_000;

/// How long a store remembers a token by default: longer than a long weekend, or the usual queues.
pub const TOKEN_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The longest that a store can be asked to remember one: a hundred years.
pub const LONGEST_TOKEN_LIFE: Duration = Duration::from_secs(36_525 * 24 * 60 * 60);

/// The longest that a reservation can last without being extended: 366 days.
pub const LONGEST_RESERVATION: Duration = Duration::from_secs(366 * 24 * 60 * 60);
/// How long a store remembers by default how a reservation ended.
pub const RESERVATION_RETENTION: Duration = Duration::from_secs(24 * 60 * 60);

/// How long a feed stays closed to other processes after its own has fallen silent.
pub const FEED_LEASE: Duration = Duration::from_secs(15);

pub(crate) fn check_name(name: Option<&str>) -> Result<()> {
    name.map_or(Ok(()), |name| check_text("name", name, NAME_BYTES))
}

pub(crate) fn check_text(what: &str, text: &str, most: usize) -> Result<()> {
    if text.is_empty() {
        return Err(Error::invalid(format!("the {what} is empty")));
    }
    if text.len() > most {
        return Err(Error::invalid(format!(
            "the {what} is {} bytes long; the limit is {most}",
            text.len()
        )));
    }
    // PostgreSQL text cannot hold NUL, and it separates the parts of an encoded key.
    if text.contains('\0') {
        return Err(Error::invalid(format!("the {what} contains a NUL byte")));
    }
    Ok(())
}

pub(crate) fn check_rows(rows: usize) -> Result<()> {
    if rows > SCAN_ROWS {
        return Err(Error::invalid(format!(
            "{rows} rows were asked for at once; the limit is {SCAN_ROWS}"
        )));
    }
    Ok(())
}
