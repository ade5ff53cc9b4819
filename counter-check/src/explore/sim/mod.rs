//! Simulated servers, as plain data, and the ports through which the shipped code reaches them.

pub mod cluster;
#[cfg(all(test, feature = "servers"))]
mod contract;
pub mod disk;
pub mod mailbox;
pub mod partition;
mod plan;
#[cfg(test)]
mod plan_tests;
pub mod ports;
pub mod primaries;
pub mod redis;
pub mod sql;
pub mod witnessed;

use std::time::Duration;

use counter_core::{
    Key, Reading,
    commit::Backlog,
    feed::Window,
    rules::{Loaded, Member, Seen, WriterRow},
    settle::WriterId,
};
use counter_redis::{
    partitioned::{self, names::FIRST_PAGE},
    protocol::{Claim, Posting},
};

/// One call on a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// On the process's session with this number.
    Sql(u32, sql::Statement),
    /// A plain read of the writers that are not retired.
    Writers,
    Redis(redis::Command),
    /// To a partition of the Redis store.
    Partition(u16, Box<partitioned::Request>),
    Disk(disk::Access),
}

/// A server's answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    Done,
    /// A broken connection, or a disk error.
    Failed,
    /// It was not sent. Unless that is final, another try may succeed.
    Refused {
        is_final: bool,
    },
    Blocked,
    Overflow,
    Missed,
    Seen(Vec<Seen>),
    Readings(Vec<Reading>),
    Loaded(Box<Loaded>),
    Backlog(Backlog),
    Window(Window),
    Keys(Vec<Key>),
    Members(Vec<Member>),
    Flags(Vec<bool>),
    /// Each with how long it has been silent.
    Writers(Vec<(WriterId, WriterRow, Duration)>),
    /// With the run of the server that the connection belongs to.
    Connected(u32),
    Found(Vec<Option<Reading>>),
    Claims(Vec<Claim>),
    Posting(Posting),
    Number(Option<i64>),
    Bytes(Option<Vec<u8>>),
    Partition(partitioned::Reply),
}

impl Request {
    pub fn is_for_disk(&self) -> bool {
        matches!(self, Self::Disk(_))
    }

    /// Whether it can change something after its sender has stopped waiting.
    pub fn outlives_sender(&self) -> bool {
        use {redis::Command, sql::Statement};
        match self {
            Self::Sql(_, it) => matches!(it, Statement::Commit | Statement::Apply(_)),
            Self::Writers => false,
            Self::Redis(it) => {
                !matches!(it, Command::Connect | Command::Lookup(..) | Command::Get(_))
            }
            Self::Partition(_, it) => it.change.is_some() || it.owner != 0,
            Self::Disk(it) => *it != disk::Access::Read,
        }
    }

    /// Whether another process can overtake its reply. Locked rows and a process's own disk cannot
    /// change meanwhile, so for those a slow reply is the same as a slow request.
    pub fn reply_can_age(&self) -> bool {
        use sql::Statement::{Apply, Commit, Look, Read, Search};
        if let Self::Partition(_, request) = self {
            return concerns_counters(request);
        }
        matches!(
            self,
            Self::Redis(_)
                | Self::Writers
                | Self::Sql(_, Read(_) | Search(_) | Look(_) | Apply(_) | Commit)
        )
    }
}

/// Whether it writes counters, or reads them for a caller. A transaction's other reads only lead to a
/// request which expects the same rows, and no loaded value depends on the other writes.
fn concerns_counters(request: &partitioned::Request) -> bool {
    use partitioned::{Change, Read};
    let is_counter = |name: &Vec<u8>| **name >= *FIRST_PAGE;
    match (&request.change, request.reads.first()) {
        (Some(Change::Writes(writes)), _) => writes.rows.keys().any(is_counter),
        (Some(_), _) => true,
        (None, Some(Read::Rows(names))) => {
            request.expected_rows.is_empty() && request.owner == 0 && names.iter().any(is_counter)
        }
        (None, _) => false,
    }
}
