//! The failures that the store finds by itself, and that no database reports.

use counter_core::{Error, ErrorKind, commit::Failure};

const ASTRAY: &str = "the connection leads to a standby, or to another database";

/// The request's guard did not hold, so it has changed nothing. A new connection will tell what is
/// wrong, or find the primary.
pub(crate) fn astray() -> Failure {
    Failure::Conflict(Error::new(ErrorKind::NotApplied, ASTRAY))
}

pub(crate) fn is_astray(failure: &Failure) -> bool {
    matches!(failure, Failure::Conflict(error) if error.message() == ASTRAY)
}

pub(crate) fn transaction_ended() -> Failure {
    let message = "the database has already ended this transaction, as it does after a deadlock; nothing was counted";
    Failure::Rejected(Error::new(ErrorKind::TransactionAborted, message))
}

/// The failure for stored data that we did not write.
pub(crate) fn malformed(what: impl std::fmt::Display) -> Failure {
    let message = format!("the counter tables hold a malformed {what}");
    Failure::Rejected(Error::invalid(message))
}
