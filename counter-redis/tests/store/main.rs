//! Redis as the store, on real servers.

mod chunks;
mod contention;
mod layout;
mod maintenance;
mod opening;
mod outages;
mod replicas;
mod suites;
mod support;
