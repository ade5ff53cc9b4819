//! The callers' side of the committer.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join},
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Database, Transactions,
    job::Job,
    lanes::{self, Message},
};
use crate::{
    Batch, CounterStore, Error, ErrorKind, Freshness, Guarantee, Key, Outcome, Reading, Records,
    Result, Scanner, Stats, Writers,
    protocol::{AnyClock, GatheredReads, QUEUE_CAPACITY, TokioClock, gathered_reads, timeout},
};

/// A linearizable store over any [`Database`]. Batches that arrive while a transaction is in flight
/// share the next one, and reads are gathered in the same way.
pub struct GroupCommit {
    transactions: Transactions,
    writes: mpsc::Sender<Message>,
    reads: GatheredReads<AnyClock>,
}

impl GroupCommit {
    /// Starts the store's task on the current Tokio runtime, which must keep running for as long as
    /// the store is used. `deadline` is how long a call may take.
    ///
    /// # Errors
    /// If there is no runtime.
    pub fn spawn(database: Arc<dyn Database>, deadline: Duration) -> Result<Self> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::invalid("a store must be opened inside a Tokio runtime"))?;
        let clock = AnyClock::new(TokioClock::default());
        let (store, driver) = Self::with_driver(Transactions::new(database, clock, deadline, None));
        runtime.spawn(driver);
        Ok(store)
    }

    /// A store and its task, which ends when the store is dropped. Exempt from the compatibility
    /// promise.
    #[doc(hidden)]
    pub fn with_driver(transactions: Transactions) -> (Self, BoxFuture<'static, ()>) {
        let context = Arc::new(transactions.context.clone());
        let (clock, deadline, shared) = (context.clock.clone(), context.deadline, context.clone());
        let (reads, read_lane) = gathered_reads(clock, deadline, move |keys| {
            let context = shared.clone();
            async move { context.repeat(&keys[..], |on, keys| on.read(keys)).await }
        });
        let (writes, queue) = mpsc::channel(QUEUE_CAPACITY);
        let write_lanes = async move { lanes::drive(&context, queue).await };
        let store = Self {
            transactions,
            writes,
            reads,
        };
        (store, join(write_lanes, read_lane).map(drop).boxed())
    }

    /// Fails once the store is closed.
    pub fn check_open(&self) -> Result<()> {
        self.transactions.check_open()
    }

    /// The calls that share no transaction. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn transactions(&self) -> &Transactions {
        &self.transactions
    }

    async fn enqueue(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let (reply, answer) = oneshot::channel();
        let job = Job::new(batch, reply);
        let (doubt, mut queued) = (job.doubt.clone(), false);
        let call = async {
            let sent = self.writes.send(Message::Job(job)).await;
            sent.map_err(|_| Error::closed())?;
            queued = true;
            answer.await.unwrap_or_else(|_| match doubt.withdraw() {
                true => Err(Error::closed()),
                false => Err(unknown("the store's task stopped during the write")),
            })
        };
        let context = &self.transactions.context;
        let deadline = context.deadline;
        match timeout(&context.clock, deadline, call).await {
            Some(result) => result,
            None if !queued => Err(Error::new(
                ErrorKind::Overloaded,
                format!("the queue of writes stayed full for {deadline:?}"),
            )),
            None if doubt.withdraw() => Err(Error::new(
                ErrorKind::NotApplied,
                format!(
                    "the write waited {deadline:?} for the database, or for another transaction's lock"
                ),
            )),
            None => Err(unknown(format!(
                "the database did not confirm the write within {deadline:?}"
            ))),
        }
    }
}

#[async_trait]
impl CounterStore for GroupCommit {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.transactions.call(self.enqueue(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.transactions.call(self.reads.read(keys)).await
    }

    async fn flush(&self) -> Result<()> {
        self.transactions.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.transactions.close();
        let (closer, stopped) = oneshot::channel();
        let drained = async {
            // Either failure means that the task has stopped, which is what we wait for.
            let _ = self.writes.send(Message::Close(closer)).await;
            let _ = stopped.await;
        };
        let context = &self.transactions.context;
        let drained = timeout(&context.clock, context.deadline, drained).await;
        drained.ok_or_else(|| unknown("the store closed with writes still in flight"))
    }

    fn guarantee(&self) -> Guarantee {
        let durability = self.transactions.context.database.durability();
        Guarantee::new(Freshness::Linearizable, durability)
    }

    fn stats(&self) -> Stats {
        self.transactions.stats()
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        Ok(&self.transactions)
    }

    fn records(&self) -> Result<&dyn Records> {
        Ok(&self.transactions)
    }

    fn writers(&self) -> Result<&dyn Writers> {
        Ok(&self.transactions)
    }
}

fn unknown(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, message)
}
