//! The fixed cases. Each is named in one of the macros.

pub mod batches;
pub mod concurrent;
pub mod holds;
pub mod known_failures;
pub mod limits;
pub mod members;
pub mod processes;
pub mod scans;
pub mod settle;
pub mod writers;
