//! What the criterion benches and the `counter-bench` command share. Not published.
#![allow(missing_docs)]

pub mod backend;
pub mod bench;
pub mod cases;
pub mod chart;
pub mod comparison;
pub mod hand_written;
mod hand_written_calls;
mod hand_written_quotas;
pub mod load;
pub mod measure;
