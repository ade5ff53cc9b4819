//! The SQL backend of counter-store: SQLite, PostgreSQL, MySQL and MariaDB.
//!
//! Turn on the feature of each database that you use: `sqlite`, `postgres`, `mysql`. For TLS add
//! `tls-rustls` or `tls-native`.

// Each driver uses only its own part of the URL's options, and TLS only where a server speaks it.
#![cfg_attr(
    not(all(
        feature = "mysql",
        feature = "postgres",
        feature = "sqlite",
        any(feature = "tls-native", feature = "tls-rustls")
    )),
    allow(dead_code, unused_imports)
)]

mod address;
mod config;
mod doctor;
mod dump;
mod meter;
mod password;
#[cfg(feature = "postgres")]
mod postgres;
#[doc(hidden)]
pub mod protocol;
mod recount;
mod sql;
mod sqlx09;
mod store;
mod tls;
mod transaction;
mod upkeep;

pub use config::SqlConfig;
pub use dump::Dumped;
pub use password::PasswordSource;
pub use recount::{Correction, Recount, Verdict};
pub use sql::survey::SqlStatus;
pub use store::SqlStore;
pub use transaction::Transaction;
