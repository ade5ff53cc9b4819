//! A backing store whose link the test controls and watches.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use counter_check::suite::Wrapper;
use counter_core::{
    Batch, Counters, Durability, Error, ErrorKind, Freshness, Guarantee, Key, Outcome, Reading,
    Result, StoreId, Writer, async_trait,
    settle::{Chunk, Disposition, Settlement},
};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Delivered,
    Refused,
    RequestLost,
    /// Applied, with no reply.
    ReplyLost,
    /// As `ReplyLost`, and the link stays down.
    ReplyLostForGood,
}

#[derive(Default)]
pub struct Link {
    pub down: bool,
    /// For the next writes; those after them are delivered.
    pub fates: VecDeque<Fate>,
    /// How long each write is on its way.
    pub lag: Option<Duration>,
    pub store_id: Option<StoreId>,
    pub durability: Option<Durability>,
    /// Keys that another transaction keeps locked.
    pub locked: BTreeSet<Key>,
    /// Chunks that were declined because of those.
    pub declined: usize,
    /// Calls that failed because of the above.
    pub faults: usize,
    /// Every attempt at a chunk, whatever became of it.
    pub chunks: Vec<Chunk>,
    /// The keys of each read that the store has executed.
    pub reads: Vec<Vec<Key>>,
    /// Questions about locks.
    pub probes: usize,
    /// Lists of the writers.
    pub barrier_calls: usize,
}

#[derive(Clone)]
pub struct Remote {
    store: Counters,
    link: Arc<Mutex<Link>>,
    holding_reads: watch::Sender<bool>,
}

impl Remote {
    pub fn to(store: Counters) -> Self {
        Self {
            store,
            link: Arc::default(),
            holding_reads: watch::Sender::new(false),
        }
    }

    pub fn link(&self) -> MutexGuard<'_, Link> {
        self.link.lock()
    }

    /// While set, reads execute and their replies wait.
    pub fn hold_reads(&self, hold: bool) {
        self.holding_reads.send_replace(hold);
    }

    fn fault(&self, kind: ErrorKind) -> Error {
        self.link().faults += 1;
        Error::new(kind, "the test broke the link")
    }

    fn reach(&self) -> Result<&Counters> {
        if self.link().down {
            return Err(self.fault(ErrorKind::NotApplied));
        }
        Ok(&self.store)
    }

    fn locked_among<'a>(&self, keys: impl Iterator<Item = &'a Key>) -> Vec<Key> {
        keys.filter(|key| self.link().locked.contains(key))
            .cloned()
            .collect()
    }

    async fn settle_unless_locked(&self, chunk: &Chunk) -> Result<Settlement> {
        let changed = chunk.deltas().iter().map(|(key, _)| key);
        let locked = self.locked_among(changed.chain(chunk.holds().iter().map(|it| it.key())));
        if !locked.is_empty() {
            let enquiry = Chunk::new(chunk.writer(), 0, Vec::new(), Vec::new())?;
            let answer = self.store.store().writers()?.settle(&enquiry).await?;
            if answer.disposition() == Disposition::Skipped && answer.mark() + 1 == chunk.number() {
                self.link().declined += 1;
                let declined =
                    Settlement::new(Disposition::Declined, answer.mark(), vec![], vec![]);
                return Ok(declined.with_locked(locked));
            }
        }
        self.store.store().writers()?.settle(chunk).await
    }

    async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let lag = self.link().lag;
        if let Some(lag) = lag {
            tokio::time::sleep(lag).await;
        }
        self.reach()?;
        let fate = self.link().fates.pop_front().unwrap_or(Fate::Delivered);
        match fate {
            Fate::Delivered => return call.await,
            Fate::Refused => return Err(self.fault(ErrorKind::NotApplied)),
            Fate::RequestLost => {}
            Fate::ReplyLost | Fate::ReplyLostForGood => drop(call.await?),
        }
        self.link().down |= fate == Fate::ReplyLostForGood;
        Err(self.fault(ErrorKind::OutcomeUnknown))
    }
}

#[async_trait]
impl Wrapper for Remote {
    fn inner(&self) -> &Counters {
        &self.store
    }

    async fn carry<T: Send>(&self, call: impl Future<Output = Result<T>> + Send) -> Result<T> {
        self.reach()?;
        call.await
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.store.apply(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let readings = self.reach()?.store().read(keys).await;
        self.link().reads.push(keys.to_vec());
        let mut holding = self.holding_reads.subscribe();
        drop(holding.wait_for(|holding| !holding).await);
        readings
    }

    /// The data outlives each process in front of it, even where it is in the test's memory.
    fn guarantee(&self) -> Guarantee {
        let durability = self.link().durability.unwrap_or(Durability::Durable);
        Guarantee::new(Freshness::Linearizable, durability)
    }

    fn store_id(&self) -> Result<StoreId> {
        let real = self.store.store().records()?.store_id()?;
        Ok(self.link().store_id.unwrap_or(real))
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        // Heartbeats and probes come at any time, so they must not use up a fate.
        if chunk.origin().is_some() || !chunk.probes().is_empty() {
            if self.link().down {
                return Err(Error::new(ErrorKind::NotApplied, "the link is down"));
            }
            let answer = self.store.store().writers()?.settle(chunk).await?;
            self.link().probes += usize::from(!chunk.probes().is_empty());
            let mut locked = self.locked_among(chunk.probes().iter());
            locked.extend_from_slice(answer.locked());
            return Ok(answer.with_locked(locked));
        }
        self.link().chunks.push(chunk.clone());
        self.write(self.settle_unless_locked(chunk)).await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.link().barrier_calls += 1;
        self.reach()?.writers().await
    }
}
