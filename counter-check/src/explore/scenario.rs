//! What the clients of a search do, and its text form.

use std::{fmt, time::Duration};

use counter_core::{Batch, Key, settle::WriterId};

use super::feed_step::FeedStep;
use crate::history::Request;

/// The name of every counter in a scenario.
pub(super) const NAME: &str = "n";
pub(super) const PROCESSES: [&str; 6] = ["A", "B", "C", "D", "direct", "copy"];
/// The process that uses the store itself, whatever the subject.
pub(super) const DIRECT: usize = 4;
/// The process that shares Redis, but has a copy of the database, taken at any time before it starts.
pub(super) const COPY: usize = 5;

/// Clients that run side by side, each making its calls in order.
///
/// As text: `first A: set x 5; A: add x 1, read x; B: add x 1 cap 6 + join y ann token t`.
/// `docs/checking.md` lists the operations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scenario {
    pub(super) clients: Vec<Client>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Client {
    pub process: usize,
    /// Runs alone and without faults, before the search begins.
    pub is_first: bool,
    pub operations: Vec<(String, Operation)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Apply(Batch),
    Record(Key, i64),
    /// `apply_in`, and then either a commit and a refresh, or a rollback.
    InTransaction {
        batch: Batch,
        commits: bool,
    },
    /// `record_in`, and then a commit or a rollback.
    RecordIn {
        key: Key,
        delta: i64,
        commits: bool,
    },
    /// It expires reservations, and folds pending adds.
    Maintain,
    Merge(Key, Key),
    Erase(String),
    Feed(FeedStep),
    Read(Vec<Key>),
    FinalRead(Vec<Key>),
    /// `Counters::set`, which unlike a batch first waits for the other writers.
    Overwrite(Key, i64),
    Flush,
    Barrier,
    Backup,
    /// Puts the last backup, or else an empty database, under the running processes.
    Restore,
    /// Puts the clocks of the Redis store forward by more than a token lives.
    Age,
    Close,
    Retire(WriterId),
    /// Sent by a client, so that the explorer chooses its moment and no timer runs for ever.
    Heartbeat(WriterId),
    Sleep(Duration),
    /// Has a cache renew its witness, if that is due.
    Renew,
}

/// The background work that a scenario is about. Other scenarios go without, as it multiplies the
/// states.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Background {
    pub heartbeats: bool,
    /// Without them, all processes know one witness that lasts for ever.
    pub renewals: bool,
    /// Without them, no flush asks for pending adds.
    pub folds: bool,
}

impl Operation {
    /// How it stands in a history, if it does.
    pub fn request(&self) -> Option<Request> {
        Some(match self {
            Self::Apply(batch) | Self::InTransaction { batch, .. } => Request::Apply(batch.clone()),
            Self::Record(key, delta) | Self::RecordIn { key, delta, .. } => {
                Request::Apply(Batch::new().add(key, *delta))
            }
            Self::Read(keys) => Request::Read(keys.clone()),
            Self::FinalRead(keys) => Request::FinalRead(keys.clone()),
            Self::Overwrite(key, value) => Request::Apply(Batch::new().set(key, *value)),
            Self::Maintain | Self::Merge(..) | Self::Erase(_) | Self::Feed(_) => return None,
            Self::Backup | Self::Restore | Self::Age | Self::Renew => return None,
            Self::Flush | Self::Barrier | Self::Close => Request::Flush,
            Self::Retire(_) | Self::Heartbeat(_) | Self::Sleep(_) => return None,
        })
    }
}

impl Scenario {
    /// How many processes take part.
    pub fn processes(&self) -> usize {
        self.process_numbers().len()
    }

    /// How many calls are searched over; those that come `first` and sleeps do not count.
    pub fn operations(&self) -> usize {
        let clients = self.clients.iter().filter(|client| !client.is_first);
        let operations = clients.flat_map(|client| &client.operations);
        let calls = operations.filter(|(_, it)| !matches!(it, Operation::Sleep(_)));
        calls.count()
    }

    pub(super) fn process_numbers(&self) -> Vec<usize> {
        let is_used = |number: &usize| self.clients.iter().any(|it| it.process == *number);
        (0..PROCESSES.len()).filter(is_used).collect()
    }

    pub(super) fn requests(&self) -> impl Iterator<Item = Request> {
        let operations = self.clients.iter().flat_map(|client| &client.operations);
        operations.filter_map(|(_, operation)| operation.request())
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = &(String, Operation)> {
        self.clients.iter().flat_map(|client| &client.operations)
    }

    pub(super) fn may_overflow(&self) -> bool {
        let is_huge = |word: &str| {
            word.parse()
                .is_ok_and(|it: i64| it.unsigned_abs() >> 56 > 0)
        };
        self.steps().any(|(text, _)| text.split(' ').any(is_huge))
    }

    pub(super) fn closes(&self) -> bool {
        self.steps().any(|(_, it)| *it == Operation::Close)
    }

    /// Whether a journal may rightly be withheld: its writer is retired, and then is forgotten or has a
    /// counter set.
    pub(super) fn may_outdate_a_journal(&self) -> bool {
        self.steps()
            .any(|(_, it)| matches!(it, Operation::Retire(_)))
            && self
                .steps()
                .any(|(text, it)| *it == Operation::Age || text.starts_with("set "))
    }

    pub(super) fn restores(&self) -> bool {
        self.steps().any(|(_, it)| *it == Operation::Restore)
    }

    pub(super) fn has_reservations(&self) -> bool {
        let reserves = |batch: Batch| {
            batch
                .operations()
                .iter()
                .any(|it| it.action().reservation().is_some())
        };
        self.requests().any(|it| {
            if let Request::Apply(batch) = it {
                reserves(batch)
            } else {
                false
            }
        })
    }

    pub(super) fn moves_members(&self) -> bool {
        self.steps()
            .any(|(_, it)| matches!(it, Operation::Merge(..) | Operation::Erase(_)))
    }

    pub(super) fn follows_a_feed(&self) -> bool {
        self.steps().any(|(_, it)| matches!(it, Operation::Feed(_)))
    }

    pub(super) fn has_other_databases(&self) -> bool {
        self.restores() || self.clients.iter().any(|it| it.process == COPY)
    }

    pub(super) fn background(&self) -> Background {
        let waits = |it: &Operation| matches!(it, Operation::Barrier | Operation::Overwrite(..));
        let renews = self.steps().any(|(_, it)| *it == Operation::Renew);
        Background {
            heartbeats: self.steps().any(|(_, it)| waits(it)),
            renewals: renews || self.has_other_databases(),
            folds: self
                .steps()
                .any(|(_, it)| matches!(it, Operation::RecordIn { .. })),
        }
    }

    /// Whether a call can fail without a fault.
    pub(super) fn invites_errors(&self) -> bool {
        let batches = || {
            self.requests().filter_map(|request| match request {
                Request::Apply(batch) if batch.token_text().is_some() => Some(batch),
                _ => None,
            })
        };
        let clashes = |a: Batch| batches().any(|b| a.token_text() == b.token_text() && a != b);
        let rolls_back = |it: &Operation| {
            matches!(
                it,
                Operation::InTransaction { commits: false, .. }
                    | Operation::RecordIn { commits: false, .. }
            )
        };
        self.closes()
            || self.may_overflow()
            || batches().any(clashes)
            || self.steps().any(|(_, it)| rolls_back(it))
    }

    pub(super) fn keys(&self) -> Vec<Key> {
        let keys = self.requests().flat_map(|request| match request {
            Request::Apply(batch) => batch.keys(),
            Request::Read(keys) => keys,
            _ => Vec::new(),
        });
        let merged = self.steps().flat_map(|(_, it)| match it {
            Operation::Merge(from, to) => vec![from.clone(), to.clone()],
            _ => Vec::new(),
        });
        Vec::from_iter(std::collections::BTreeSet::from_iter(keys.chain(merged)))
    }

    /// Every scenario that has one operation fewer.
    pub(super) fn smaller(&self) -> Vec<Self> {
        let mut smaller = Vec::new();
        for (index, client) in self.clients.iter().enumerate() {
            for operation in 0..client.operations.len() {
                let mut clients = self.clients.clone();
                clients[index].operations.remove(operation);
                clients.retain(|client| !client.operations.is_empty());
                smaller.extend((!clients.is_empty()).then_some(Self { clients }));
            }
        }
        smaller
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let client = |client: &Client| {
            let first = if client.is_first { "first " } else { "" };
            let operations = Vec::from_iter(client.operations.iter().map(|it| it.0.as_str()));
            let name = PROCESSES[client.process];
            format!("{first}{name}: {}", operations.join(", "))
        };
        f.write_str(&Vec::from_iter(self.clients.iter().map(client)).join("; "))
    }
}
