//! The journal's bytes: its records, their frames, and those that are on their way to the file.

mod format;
mod record;
mod tail;

pub(crate) use self::{
    format::{Contents, HEADER_BYTES, Notes, Unreadable},
    record::{Record, put_add, tag},
    tail::{Commit, Job, Tail},
};
