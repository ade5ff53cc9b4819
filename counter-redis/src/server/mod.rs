//! The real port: a Redis server, a Sentinel set-up or a Cluster.

mod address;
mod cluster;
mod connection;
mod connector;
mod layout;
#[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
mod tls;

pub(crate) use address::Address;
pub use connection::RedisConnection;
pub use connector::RedisConnector;
