//! The Redis cache on real servers. Each test starts a Redis of its own, the first on `PATH`.

mod access;
mod callers_transaction;
mod cluster;
mod failover;
mod known_failures;
mod layout;
mod outages;
mod reads;
mod sentinel;
mod suites;
mod support;
