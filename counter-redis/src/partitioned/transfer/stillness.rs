//! Stands in for a snapshot. What is read while no partition changes is the store of one moment.

use counter_core::{
    Error, ErrorKind,
    commit::{Failure, Step},
};

use crate::partitioned::{link::Link, making::each};

/// After so many rows for each partition it looks again, so that a long read in vain ends early.
const ROWS_BETWEEN_LOOKS: u64 = 5_000;

/// What to do about a store that changes while it is read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum OnChange {
    Fail,
    GoOn,
}

pub(super) struct Stillness<'a> {
    link: &'a Link,
    on_change: OnChange,
    changes: Vec<u64>,
    rows: u64,
}

impl<'a> Stillness<'a> {
    pub(super) async fn begin(link: &'a Link, on_change: OnChange) -> Step<Self> {
        Ok(Self {
            link,
            on_change,
            changes: changes(link).await?,
            rows: 0,
        })
    }

    /// Takes note of one more row that was read.
    pub(super) async fn pass_row(&mut self) -> Step<()> {
        self.rows += 1;
        let is_due = (self.rows).is_multiple_of(ROWS_BETWEEN_LOOKS * self.changes.len() as u64);
        match self.on_change {
            OnChange::Fail if is_due => self.check().await,
            _ => Ok(()),
        }
    }

    /// Looks whether anything has changed since the beginning.
    pub(super) async fn check(&self) -> Step<()> {
        if changes(self.link).await? == self.changes {
            return Ok(());
        }
        if self.on_change == OnChange::GoOn {
            tracing::warn!(
                "the store changed while it was read, so the result is not of one moment"
            );
            return Ok(());
        }
        Err(Failure::Rejected(Error::new(
            ErrorKind::NotApplied,
            "the store changed while it was read, and Redis has no snapshots, so discard the output; stop \
             the processes that write, or accept a mix of moments with --anyway (in code, dump_anyway or \
             export_anyway)",
        )))
    }
}

async fn changes(link: &Link) -> Step<Vec<u64>> {
    let ask = |at| async move { Ok(link.ask(at, Vec::new()).await?.changes) };
    each(link.identity.partitions, ask).await
}
