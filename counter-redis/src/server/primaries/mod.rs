//! The store's real port: the primaries of one server, a Sentinel set-up or a Cluster.
//!
//! The redis crate's Cluster client sends a command again after a dropped connection, and its WAIT may go
//! over another connection than the write. So this keeps plain connections, and follows redirections.

mod config;
mod dialer;
mod errand;
mod examination;
mod facts;
mod keys;
mod locator;
mod node;
mod opening;
mod replicas;
mod restoring;
mod routing;
mod script;
mod setup;

pub use config::RedisConfig;
