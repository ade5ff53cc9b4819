//! The Redis cache on real servers. Each test starts a Redis of its own, the first on `PATH`.

mod access;
mod callers_transaction;
mod cluster;
mod copies;
mod examination;
mod failover;
mod known_failures;
mod layout;
mod outages;
mod passing_on;
mod proxies;
mod reads;
mod runtimes;
mod sentinel;
mod settings;
mod suites;
mod support;
mod tls;
