//! The view, and the index on values.
