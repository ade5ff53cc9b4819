//! The SQL backend of counter-store: SQLite, PostgreSQL, MySQL and MariaDB, through sqlx.
//!
//! Turn on the feature of each database that you use: `sqlite`, `postgres`, `mysql`. For TLS add
//! `tls-rustls` or `tls-native`.

// Without a driver nothing builds a wire, and the crate can only say which feature is missing.
#![cfg_attr(
    not(any(feature = "mysql", feature = "postgres", feature = "sqlite")),
    allow(dead_code)
)]

mod config;
#[doc(hidden)]
pub mod protocol;
mod recount;
mod sql;
mod sqlx09;
mod store;
mod transaction;
mod upkeep;

pub use config::SqlConfig;
pub use recount::{Correction, Recount};
pub use sql::survey::SqlStatus;
pub use store::SqlStore;
pub use transaction::Transaction;
