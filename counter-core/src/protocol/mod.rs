//! Parts that our backends' protocols share, and that the model checker drives.
//!
//! Exempt from the compatibility promise, like every module named `protocol`.
//!
//! Protocol code reaches the world only through ports. It has no spawn, timer, ambient clock,
//! unseeded randomness, unbiased select or hash-order iteration, so a list of choices replays a run.

mod backoff;
pub mod barrier;
mod clock;
pub mod dump;
pub mod duration;
mod gather;
mod redact;
mod scheme;
mod settings;
mod times;

pub use backoff::Backoff;
pub use clock::{AnyClock, Clock, TokioClock, timeout};
pub use gather::{GatheredReads, QUEUE_CAPACITY, gathered_reads};
pub use redact::redact_url;
pub use scheme::{Scheme, missing_feature};
pub use settings::Settings;
pub use times::{Times, checked};
