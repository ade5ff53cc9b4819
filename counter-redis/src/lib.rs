//! The Redis cache-aside backend of counter-store: a cache beside the database that does not drift.
//!
//! Applications use the `counter-store` crate with its `redis` feature.

mod chunk;
mod config;
mod open;
#[doc(hidden)]
pub mod protocol;
mod server;
mod stall;
mod store;

pub use config::CacheConfig;
pub use store::RedisCache;
