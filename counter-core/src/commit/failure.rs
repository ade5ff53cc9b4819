//! How a step on a database fails.

use crate::{Error, ErrorKind};

/// The result of one step on a database.
pub type Step<T> = Result<T, Failure>;

/// Why a step failed. After any failure in a transaction, that is rolled back.
#[derive(Clone, Debug)]
pub enum Failure {
    /// Another transaction held a row's lock for longer than the step could wait.
    Blocked(Error),
    /// A deadlock, a serialization failure or a busy file. Nothing was applied.
    Conflict(Error),
    /// An add left the range of an `i64`. The statement did nothing.
    Overflow,
    /// A plan's guard did not hold. Nothing was changed, and an open transaction can go on.
    Missed,
    /// The database said no, and would again. Nothing was applied.
    Rejected(Error),
    /// No answer can be trusted: the step may have run, or may yet.
    Lost(Error),
}

impl Failure {
    /// The failure of a backend that has no table for what it was asked: "this store cannot `what`".
    pub fn unsupported(what: &str) -> Self {
        Self::Rejected(Error::unsupported(what))
    }

    /// What the failure means when it answers a commit. Only a conflict is documented to have rolled
    /// back; PostgreSQL can report a cancellation after it has committed.
    #[must_use]
    pub fn during_commit(self) -> Self {
        match self {
            Self::Conflict(_) => self,
            other => Self::Lost(other.into_error()),
        }
    }

    /// The same failure with another cause.
    #[must_use]
    pub fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        match self {
            Self::Blocked(error) => Self::Blocked(change(error)),
            Self::Conflict(error) => Self::Conflict(change(error)),
            Self::Overflow | Self::Missed => self,
            Self::Rejected(error) => Self::Rejected(change(error)),
            Self::Lost(error) => Self::Lost(change(error)),
        }
    }

    /// The cause, as an error of kind `NotApplied` unless the backend knew better.
    pub fn into_error(self) -> Error {
        match self {
            Self::Overflow => Error::invalid("a value would overflow a 64-bit integer"),
            Self::Missed => Error::new(ErrorKind::NotApplied, "a counter changed meanwhile"),
            Self::Blocked(error)
            | Self::Conflict(error)
            | Self::Rejected(error)
            | Self::Lost(error) => error,
        }
    }
}
