//! The backing store, with a deadline on each call.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, CounterStore, Error, ErrorKind, Key, Outcome, Reading, Result, Retirement, StoreId,
    protocol::timeout,
    settle::{Chunk, Settlement, WriterId},
};

use crate::{ledger::Deltas, waiting::AnyClock};

/// A write is given at least this long. The backing store's own deadline should come first, as it
/// can tell "not applied" from "outcome unknown".
const LEAST_WRITE_DEADLINE: Duration = Duration::from_secs(60);

pub(crate) struct Backing {
    pub(crate) store: Arc<dyn CounterStore>,
    pub(crate) clock: AnyClock,
    pub(crate) deadline: Duration,
}

impl Backing {
    async fn ask<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(&self.clock, self.deadline, call).await;
        answer.unwrap_or_else(|| Err(late(ErrorKind::NotApplied, self.deadline)))
    }

    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.deadline.max(LEAST_WRITE_DEADLINE);
        let answer = timeout(&self.clock, deadline, call).await;
        answer.unwrap_or_else(|| Err(late(ErrorKind::OutcomeUnknown, deadline)))
    }

    pub(crate) async fn store_id(&self) -> Result<StoreId> {
        self.write(self.store.store_id()).await
    }

    pub(crate) async fn open_writer(&self) -> Result<WriterId> {
        self.write(self.store.open_writer()).await
    }

    pub(crate) async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Deltas> {
        self.ask(self.store.retire_writer(writer, how)).await
    }

    pub(crate) async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.write(self.store.settle(chunk)).await
    }

    pub(crate) async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.store.apply(batch)).await
    }

    /// Reads past any cache: a cached value could lack a chunk that has been confirmed.
    pub(crate) async fn load(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let readings = self.ask(self.store.refresh(keys)).await?;
        if readings.len() != keys.len() {
            return Err(Error::invalid(
                "the backing store answered a read with the wrong number of readings",
            ));
        }
        Ok(readings)
    }
}

pub(crate) fn late(kind: ErrorKind, deadline: Duration) -> Error {
    let message = format!("the backing store gave no answer within {deadline:?}");
    Error::new(kind, message)
}

/// The chunk's deltas that the store dropped.
pub(crate) fn dropped(chunk: &Chunk, settlement: &Settlement) -> Deltas {
    let delta = |index: &usize| chunk.deltas().get(*index).cloned();
    settlement.dropped().iter().filter_map(delta).collect()
}
