//! Why a journal cannot be used or is not applied. Each of these leaves it whole.

use std::{fmt, io};

use counter_core::{Error, ErrorKind, settle::WriterId};

use crate::records::Unreadable;

const START_AFRESH: &str = "to go on without the counts in it, move it away";

/// The cause of an error about a sound journal that only the operator's word may apply.
#[derive(Debug)]
pub(crate) struct Withheld;

impl Withheld {
    pub(super) fn because(journal: &str, why: &str) -> Error {
        let message = format!(
            "the journal {journal} {why}, so it is left as it is; `counter journal` shows its \
             counts, and `counter drain --anyway` applies them here"
        );
        Error::invalid(message).with_source(Self)
    }

    pub(crate) fn caused(error: &Error) -> bool {
        std::error::Error::source(error).is_some_and(|source| source.is::<Self>())
    }
}

impl fmt::Display for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the journal needs the operator's word")
    }
}

impl std::error::Error for Withheld {}

pub(super) fn behind(journal: &str, writer: WriterId, last: u64, mark: u64) -> Error {
    Error::invalid(format!(
        "the journal {journal} is behind the store: it ends at flush {last} of writer {writer}, \
         and the store has flush {mark}. It is an old copy or has lost its end, and replaying \
         it would count twice; put the current journal back or, {START_AFRESH}"
    ))
}

pub(super) fn copied(journal: &str) -> Error {
    Error::invalid(format!(
        "a copy of the journal {journal} has been applied, and replaying this one too would \
         count twice; {START_AFRESH}"
    ))
}

pub(super) fn unreadable(journal: &str, why: &Unreadable) -> Error {
    Error::invalid(match why {
        Unreadable::NotAJournal => {
            format!("{journal} is not a journal, or its start is damaged; {START_AFRESH}")
        }
        Unreadable::Format(format) => format!(
            "the journal {journal} has format {format}, which this version cannot read; open it \
             with the version that wrote it or, {START_AFRESH}"
        ),
        Unreadable::Usurped => format!(
            "the journal {journal} was in use while another process flushed as the same writer, so \
             nothing tells which of its counts are stored; {START_AFRESH}"
        ),
        Unreadable::Damaged(offset) => format!(
            "the journal {journal} is damaged at or after byte {offset}; check its disk. \
             Unless its first records are lost, `counter drain --anyway` applies what can be read \
             and keeps a copy; {START_AFRESH}"
        ),
    })
}

/// The error for a failed file operation.
pub(crate) fn failure(place: &str, doing: &str, cause: io::Error) -> Error {
    let (kind, advice) = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => (
            ErrorKind::NotApplied,
            "free some space on its disk, and do not delete the journal",
        ),
        io::ErrorKind::PermissionDenied
        | io::ErrorKind::ReadOnlyFilesystem
        | io::ErrorKind::NotADirectory
        | io::ErrorKind::IsADirectory
        | io::ErrorKind::AlreadyExists => (
            ErrorKind::Invalid,
            "it needs a directory that this process can write to",
        ),
        _ => (ErrorKind::NotApplied, "check its disk"),
    };
    let message = format!("cannot {doing} the journal {place}: {cause}; {advice}");
    Error::new(kind, message).with_source(cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_failure_that_may_pass_invites_a_retry() {
        use io::ErrorKind::*;
        for (cause, kind, advice) in [
            (StorageFull, ErrorKind::NotApplied, "free some space"),
            (ReadOnlyFilesystem, ErrorKind::Invalid, "needs a directory"),
            (PermissionDenied, ErrorKind::Invalid, "needs a directory"),
            (TimedOut, ErrorKind::NotApplied, "check its disk"),
        ] {
            let error = failure("here", "write", cause.into());
            assert_eq!(error.kind(), kind, "{cause}");
            assert!(error.message().contains(advice), "{error}");
        }
    }
}
