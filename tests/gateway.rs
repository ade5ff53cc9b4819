//! The gateway example.
