//! The Redis backends of counter-store: Redis as the store, and a cache beside a SQL database that
//! does not drift.
//!
//! Applications use the `counter-store` crate with its `redis` feature.

mod chunk;
mod config;
mod open;
#[doc(hidden)]
pub mod partitioned;
#[doc(hidden)]
pub mod protocol;
mod server;
mod stall;
mod store;

pub use config::CacheConfig;
pub use partitioned::{Fill, PrimaryStatus, RedisStatus, RedisStore};
pub use server::RedisConfig;
pub use store::RedisCache;
