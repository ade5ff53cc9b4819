//! The real port: a Redis server, a Sentinel set-up or a Cluster.

mod address;
mod cluster;
mod connection;
mod connector;
mod examination;
mod fault;
mod files;
mod greeting;
mod layout;
mod parsers;
mod primaries;
mod probe;
mod query;
#[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
mod tls;
mod wire;

pub(crate) use address::Address;
pub use connection::RedisConnection;
pub use connector::RedisConnector;
pub use parsers::{check_url, read_entry};
pub use primaries::RedisConfig;
