//! The store's own connections to PostgreSQL, through tokio-postgres.
//!
//! sqlx serves the caller's transactions only. It cannot send a statement and its parameters in one
//! request, which a pooler needs; nor cancel a statement, see a warning, or trust only one authority.

mod connector;
mod stream;
mod wire;

use counter_core::Error;

use crate::protocol::Failure;
pub(crate) use connector::PostgresConnector;

/// Sorts an error by its SQLSTATE, for a statement that has not reached its commit.
pub(crate) fn classify(state: &str, error: Error) -> Failure {
    match (state, state.get(..2).unwrap_or_default()) {
        ("22003", _) => Failure::Overflow,
        // A lock timeout that fires just as the lock is granted is reported as a cancellation.
        ("55P03" | "57014", _) => Failure::Blocked(error),
        ("40001" | "40P01", _) => Failure::Conflict(error),
        // Data, constraints, read-only, login, names, rights, resources and limits.
        (_, "0A" | "22" | "23" | "28" | "3D" | "3F" | "42" | "53" | "54") | ("25006", _) => {
            Failure::Rejected(error)
        }
        _ => Failure::Lost(error),
    }
}
