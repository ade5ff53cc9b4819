//! Exact counters.

pub use counter_core::*;
