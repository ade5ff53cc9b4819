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
mod callers;
mod columns;
mod config;
mod database;
mod dial;
mod dialect;
mod doctor;
pub mod driver;
mod dump;
mod erase;
mod failures;
mod guarded;
mod link;
mod maintain;
mod meter;
mod migrate;
mod opening;
mod pool;
mod popularity;
#[cfg(feature = "postgres")]
mod postgres;
mod purge;
mod ranges;
mod reconcile;
mod recount;
mod reservations;
mod scan;
mod server;
mod session;
mod setup;
mod sqlx09;
mod standing;
mod statement;
mod statements;
mod store;
mod survey;
mod tables;
mod tls;
mod transaction;
mod upkeep;
mod wire;

#[doc(hidden)]
pub use address::check_url;
pub use config::SqlConfig;
pub use counter_core::{Dumped, PasswordSource};
pub use recount::{Correction, Recount, Verdict};
pub use store::SqlStore;
pub use survey::SqlStatus;
pub use transaction::Transaction;
