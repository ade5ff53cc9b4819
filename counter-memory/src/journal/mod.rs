//! The journal: one file, which starts with a snapshot of the ledger and goes on with its changes.

mod disk;
mod folder;
mod format;
mod inspect;
mod lane;
mod record;
mod recovery;
mod refusal;
mod replay;
mod reserve;
mod tail;

use std::io;

use counter_core::{Error, ErrorKind};

pub use self::{disk::DiskJournal, inspect::JournalContents};
pub(crate) use self::{
    disk::blocking,
    folder::{Folder, Slot},
    inspect::require_journals_folder,
    lane::Journal,
    record::{Record, put_add, tag},
    recovery::{News, recover},
    refusal::Withheld,
    tail::{Commit, Job, Tail},
};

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
