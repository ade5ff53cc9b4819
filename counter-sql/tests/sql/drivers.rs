//! Other drivers in the caller's transaction.
