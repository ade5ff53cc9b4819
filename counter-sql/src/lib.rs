//! The SQL backend of counter-store.
