//! The fixed cases. Each is named in one of the macros.

pub mod batches;
pub mod claims;
pub mod concurrent;
pub mod consumers;
pub mod expiry;
pub mod feeds;
pub mod holds;
pub mod ids;
pub mod known_failures;
pub mod limits;
pub mod members;
pub mod processes;
pub mod raises;
pub mod ranges;
pub mod reservations;
pub mod scans;
pub mod settle;
pub mod writers;
