//! Logs that are counted once.
