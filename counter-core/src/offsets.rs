//! Applies a stretch of a log exactly once.
