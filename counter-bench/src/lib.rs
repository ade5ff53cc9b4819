//! What the criterion benches and the `counter-bench` command share. Not published.
#![allow(missing_docs)]

pub mod bench;
pub mod cases;
pub mod comparison;
pub mod hand_written;
pub mod load;
