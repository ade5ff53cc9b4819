//! The callers' side of the protocol: a store over any [`Database`].

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Error, ErrorKind, Freshness, Guarantee, Key, Outcome, Reading,
    Result, Retirement, StoreId, TokenUse,
    protocol::{Clock, GatheredReads, QUEUE_CAPACITY, gathered_reads, timeout},
    settle::{Chunk, Settlement, WriterId},
};
use futures_util::{FutureExt, future::join};
use tokio::sync::{mpsc, oneshot};

use super::{
    Database, Session, Step, Wait, Writes,
    committer::{self, Message},
    holds,
    job::Job,
    retry::Context,
    settle,
};

const TIME_FOR_A_KEY: Duration = Duration::from_millis(1);

/// A store that has group commit, gathered reads and `settle`, but no scans or maintenance.
pub struct Engine<C> {
    context: Arc<Context<C>>,
    id: StoreId,
    writes: mpsc::Sender<Message>,
    reads: GatheredReads<C>,
    closed: AtomicBool,
}

/// An engine and its driver, which ends when the engine is dropped.
pub fn engine<C: Clock>(
    database: Arc<dyn Database>,
    id: StoreId,
    clock: C,
    deadline: Duration,
) -> (Engine<C>, impl Future<Output = ()> + Send + 'static) {
    let context = Arc::new(Context {
        database,
        clock: clock.clone(),
        deadline,
    });
    let shared = context.clone();
    let (reads, read_lane) = gathered_reads(clock, deadline, move |keys| {
        let context = shared.clone();
        async move { context.repeat(&keys[..], |on, keys| on.read(keys)).await }
    });
    let (writes, queue) = mpsc::channel(QUEUE_CAPACITY);
    let shared = context.clone();
    let write_lanes = async move { committer::drive(&shared, queue).await };
    let engine = Engine {
        context,
        id,
        writes,
        reads,
        closed: AtomicBool::new(false),
    };
    (engine, join(write_lanes, read_lane).map(drop).boxed())
}

impl<C> Engine<C> {
    /// Fails once the engine is closed.
    pub fn check_open(&self) -> Result<()> {
        match self.closed.load(Ordering::Acquire) {
            true => Err(Error::closed()),
            false => Ok(()),
        }
    }
}

#[async_trait]
impl<C: Clock> CounterStore for Engine<C> {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        self.check_open()?;
        let (reply, answer) = oneshot::channel();
        let (job, ticket) = Job::new(batch, reply);
        let mut queued = false;
        let call = async {
            let sent = self.writes.send(Message::Job(job)).await;
            sent.map_err(|_| Error::closed())?;
            queued = true;
            answer.await.unwrap_or_else(|_| match ticket.withdraw() {
                true => Err(Error::closed()),
                false => Err(unknown("the store's task stopped during the write")),
            })
        };
        let deadline = self.context.deadline;
        match timeout(&self.context.clock, deadline, call).await {
            Some(result) => result,
            None if !queued => Err(Error::new(
                ErrorKind::Overloaded,
                format!("the queue of writes stayed full for {deadline:?}"),
            )),
            None if ticket.withdraw() => Err(Error::new(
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

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.check_open()?;
        self.reads.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.check_open()
    }

    async fn close(&self) -> Result<()> {
        self.closed.store(true, Ordering::Release);
        let (closer, stopped) = oneshot::channel();
        let drained = async {
            // Either failure means that the driver has stopped, which is what we wait for.
            let _ = self.writes.send(Message::Close(closer)).await;
            let _ = stopped.await;
        };
        let drained = timeout(&self.context.clock, self.context.deadline, drained).await;
        drained.ok_or_else(|| unknown("the store closed with writes still in flight"))
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Durable)
    }

    async fn store_id(&self) -> Result<StoreId> {
        Ok(self.id)
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        Batch::new().token(token).validate()?;
        self.check_open()?;
        self.context
            .repeat(token, |on, it| look_up(on, it).boxed())
            .await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.check_open()?;
        let opened = self
            .context
            .repeat(&(), |on, ()| settle::open_writer(on).boxed());
        opened.await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.check_open()?;
        let in_doubt = AtomicBool::new(false);
        let delivery = settle::Delivery { chunk, in_doubt };
        // A chunk cannot be cut smaller once it is sent, so a large one gets the time that it needs.
        let more_time = TIME_FOR_A_KEY * chunk.deltas().len() as u32;
        let context = self
            .context
            .with_deadline(self.context.deadline + more_time);
        let settled = context.repeat(&delivery, |on, it| settle::settle(on, it).boxed());
        (settled.await).map_err(|error| match delivery.in_doubt.load(Ordering::Relaxed) {
            true => error.with_kind(ErrorKind::OutcomeUnknown),
            false => error,
        })
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.check_open()?;
        let order = holds::Retiring::new(writer, how);
        let retired = (self.context).repeat(&order, |on, it| holds::retire(on, it).boxed());
        (retired.await).map_err(|error| error.with_kind(ErrorKind::OutcomeUnknown))
    }
}

/// Under the token's lock, so that a batch which is committing is waited for.
async fn look_up(session: &mut dyn Session, token: &str) -> Step<Option<TokenUse>> {
    session.begin(Wait::Long).await?;
    let Some(record) = session.lock_tokens(&[token]).await?.pop().flatten() else {
        return session.rollback().await.map(|()| None);
    };
    session
        .write(&Writes {
            confirms: true,
            ..Writes::default()
        })
        .await?;
    session.commit().await.map(|()| Some((&record).into()))
}

fn unknown(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::OutcomeUnknown, message)
}
