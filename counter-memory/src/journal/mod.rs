//! The journal: one file, which starts with a snapshot of the ledger and goes on with its changes.

mod disk;
mod folder;
mod inspect;
mod lane;
mod recovery;
mod refusal;
mod replay;
mod reserve;
mod watchdog;

pub use self::{disk::DiskJournal, inspect::JournalContents};
pub(crate) use self::{
    disk::blocking,
    folder::{Folder, Slot},
    inspect::require_journals_folder,
    lane::Journal,
    recovery::{News, recover},
    refusal::{Withheld, failure},
};
#[cfg(test)]
pub(crate) use replay::replay;
pub(crate) use watchdog::Watchdog;
