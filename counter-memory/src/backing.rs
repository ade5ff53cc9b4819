//! The backing store, with a deadline on each call.

use std::{fmt, sync::Arc, time::Duration};

use counter_core::{
    Batch, CounterStore, Error, ErrorKind, Key, Outcome, Partitions, Reading, Result, Retirement,
    StoreId,
    protocol::{AnyClock, timeout},
    settle::{Chunk, Disposition, Settlement, Standing, WriterId},
};

use crate::frozen::Deltas;

/// A write is given at least this long. The backing store's own deadline should come first, as it
/// can tell "not applied" from "outcome unknown".
const LEAST_WRITE_DEADLINE: Duration = Duration::from_secs(60);

/// So many successors in a row are retired unused only by a store that cannot open a chosen writer.
const MOST_SUCCESSORS: usize = 16;

/// Flushes that the store had confirmed, and no longer has.
#[derive(Clone, Copy)]
pub(crate) struct TakenBack {
    writer: WriterId,
    mark: u64,
    confirmed: u64,
}

impl TakenBack {
    pub(crate) fn between(writer: WriterId, mark: u64, confirmed: u64) -> Option<Self> {
        (mark < confirmed).then_some(Self {
            writer,
            mark,
            confirmed,
        })
    }

    pub(crate) fn flushes(self) -> u64 {
        self.confirmed - self.mark
    }
}

impl fmt::Display for TakenBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (writer, first, last) = (self.writer, self.mark + 1, self.confirmed);
        write!(
            f,
            "the store has lost flushes {first} to {last} of writer {writer}, which it had \
             confirmed, as when a backup is restored or a failover takes writes back; later counts are stored"
        )
    }
}

pub(crate) struct Backing {
    pub(crate) store: Arc<dyn CounterStore>,
    pub(crate) clock: AnyClock,
    pub(crate) deadline: Duration,
    pub(crate) partitions: Option<Partitions>,
}

impl Backing {
    /// A flush is atomic only within a partition, so memory must not take a batch that spans several.
    pub(crate) fn check_partitions(&self, batch: &Batch) -> Result<()> {
        (self.partitions).map_or(Ok(()), |it| it.of_batch(batch).map(drop))
    }

    async fn ask<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = timeout(&self.clock, self.deadline, call).await;
        answer.unwrap_or_else(|| Err(late(ErrorKind::NotApplied, self.deadline)))
    }

    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.deadline.max(LEAST_WRITE_DEADLINE);
        let answer = timeout(&self.clock, deadline, call).await;
        answer.unwrap_or_else(|| Err(late(ErrorKind::OutcomeUnknown, deadline)))
    }

    pub(crate) fn store_id(&self) -> Result<StoreId> {
        self.store.records()?.store_id()
    }

    pub(crate) async fn open_writer(&self) -> Result<WriterId> {
        self.write(self.store.writers()?.open_writer()).await
    }

    pub(crate) async fn standing(
        &self,
        writer: WriterId,
        keys: &[Key],
        opened: Duration,
    ) -> Result<Standing> {
        self.write(self.store.writers()?.standing(writer, keys, opened))
            .await
    }

    /// Opens the id under which a writer goes on, given the `answer` that it cannot under its own.
    /// `None` if a copy of its journal has flushed there. Safe to repeat.
    pub(crate) async fn succeed(
        &self,
        writer: WriterId,
        answer: &Settlement,
    ) -> Result<Option<WriterId>> {
        let next = self.open_successor(writer).await?;
        // A restored row would look dead for ever, and its holds are those of the backup's time.
        if next.is_some() && answer.disposition() == Disposition::Skipped {
            self.retire_writer(writer, Retirement::Release).await?;
        }
        Ok(next)
    }

    async fn open_successor(&self, mut writer: WriterId) -> Result<Option<WriterId>> {
        for _ in 0..MOST_SUCCESSORS {
            writer = writer.successor();
            let opening = Chunk::new(writer, 0, Vec::new(), Vec::new())?.opening_writer();
            let answer = self.settle(&opening).await?;
            if answer.mark() > 0 {
                return Ok(None);
            }
            if answer.disposition() == Disposition::Skipped {
                return Ok(Some(writer));
            }
        }
        self.open_writer().await.map(Some)
    }

    pub(crate) async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Deltas> {
        self.ask(self.store.writers()?.retire_writer(writer, how))
            .await
    }

    pub(crate) async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.write(self.store.writers()?.settle(chunk)).await
    }

    pub(crate) async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.store.apply(batch)).await
    }

    /// Has it fold its pending adds.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.ask(self.store.flush()).await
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
