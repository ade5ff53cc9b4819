//! The caller's own database driver.
//!
//! [`apply_in`](crate::SqlStore::apply_in), `get_in` and `record_in` take any of these as the transaction:
//!
//! | driver | type | features |
//! |---|---|---|
//! | sqlx 0.9 | `Transaction` | `sqlite`, `postgres`, `mysql` |
//! | tokio-postgres 0.7 | `Transaction` | `tokio-postgres` |
//! | SeaORM 2 | `DatabaseTransaction`, or a reference to one | `sea-orm-sqlite`, `sea-orm-postgres`, `sea-orm-mysql` |
//! | diesel-async 0.10 | a connection that is in a transaction | `diesel-async-postgres`, `diesel-async-mysql` |
//!
//! For another driver, wrap its transaction in a type of your own, and implement [`Wire`] for that.
//! `docs/drivers.md` has a whole example.

#[cfg(any(feature = "diesel-async-mysql", feature = "diesel-async-postgres"))]
mod diesel;
#[cfg(feature = "diesel-async-mysql")]
mod diesel_mysql;
#[cfg(feature = "diesel-async-postgres")]
mod diesel_postgres;
#[cfg(any(
    feature = "sea-orm-mysql",
    feature = "sea-orm-postgres",
    feature = "sea-orm-sqlite"
))]
mod sea_orm;
#[cfg(feature = "tokio-postgres")]
mod tokio_postgres;

pub use crate::wire::{Column, Database, Fault, RawRow, Request, Value, Visit, Wire};
