//! Parts that our backends' protocols share, and that the model checker drives.
//!
//! Exempt from the compatibility promise, like every module named `protocol`.
//!
//! Protocol code reaches the world only through ports. It has no spawn, timer, ambient clock,
//! unseeded randomness, unbiased select or hash-order iteration, so a list of choices replays a run.

pub mod barrier;
mod clock;
mod gather;
mod redact;
mod scheme;

pub use crate::store::purge_by_batches;
pub use clock::{Clock, TokioClock, timeout};
pub use gather::{GatheredReads, QUEUE_CAPACITY, gathered_reads};
pub use redact::redact_url;
pub use scheme::sql_scheme;

/// The error for something that needs a Cargo feature which is off.
pub fn missing_feature(what: &str, feature: &str) -> crate::Error {
    let message = format!("{what} needs the `{feature}` feature, which this build lacks");
    crate::Error::new(crate::ErrorKind::Unsupported, message)
}
