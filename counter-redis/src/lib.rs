//! The Redis cache-aside backend of counter-store.
