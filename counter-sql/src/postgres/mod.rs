//! The store's own connections to PostgreSQL, through tokio-postgres.
//!
//! sqlx serves the caller's transactions only. It cannot send a statement and its parameters in one
//! request, which a pooler needs; nor cancel a statement, see a warning, or trust only one authority.

mod connector;
mod stream;
pub(crate) mod values;
mod wire;

pub(crate) use connector::PostgresConnector;
