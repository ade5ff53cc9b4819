//! The usual ways to write a counter, flaws included, as subjects for the checkers.
//!
//! | | recipe | flaw |
//! |---|---|---|
//! | a | [`CountedCache`] | drifts on a crash, a rollback or an expiry |
//! | b | [`Flush::ThenReload`] | loses what comes between the two |
//! | c | [`Flush::ReloadAndRotate`] | overspends a cap |
//! | d | [`Flush::AbsoluteTotals`] | overwrites other counts |
//! | e | [`Flush::AtThreshold`] | never stores a quiet key |
//! | f | [`BlindRetry`] | counts twice after a lost reply |
//!
//! Each declares the guarantee that its users believe it to give. Do not count with them.

mod blind_retry;
mod buffer;
mod counted_cache;

pub use blind_retry::BlindRetry;
pub use buffer::{Buffer, Flush};
pub use counted_cache::{CountedCache, PlainCache};
use counter_core::Reading;

/// The recipes keep bare numbers, and cannot tell a written 0 from none.
fn reading(value: i64) -> Reading {
    match value {
        0 => Reading::absent(0),
        _ => Reading::new(value, 0),
    }
}
