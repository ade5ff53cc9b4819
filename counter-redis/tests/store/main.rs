//! Redis as the store, on real servers.

mod suites;
mod support;
