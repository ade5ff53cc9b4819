//! The store: a committer for each partition, and one set of queries for all.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::{
    Batch, CounterStore, Entry, Freshness, Guarantee, Key, Outcome, Reading, Records, Result, Scan,
    Scanner, Stats, Writers, async_trait,
    commit::{Database, GroupCommit, Transactions},
    protocol::{Clock, Settings, timeout},
};
use futures_util::{
    FutureExt,
    future::{AbortHandle, Abortable, BoxFuture, join, join_all, try_join_all},
};
use tokio::sync::Notify;

use super::{database::Partitioned, link::Link, port::Server, settle::Settler};

/// How long closing spends on the maintenance that a short-lived store never got round to.
const LAST_MAINTENANCE: Duration = Duration::from_secs(1);

/// Counters in Redis or Valkey: one server, a Sentinel set-up or a Cluster. It is linearizable while
/// no primary fails, and as durable as the servers are set up to be.
///
/// Calls that arrive together share one script for each [partition](counter_core::Partitions). Its
/// clones share its connections. Wrap it in [`Counters`](counter_core::Counters) to use it.
#[derive(Clone)]
pub struct RedisStore(Arc<Shared>);

struct Shared {
    link: Arc<Link>,
    committers: Vec<GroupCommit>,
    whole: Arc<Transactions>,
    settler: Settler,
    upkeep: Option<AbortHandle>,
    has_reserved: Arc<Notify>,
    has_written: AtomicBool,
    opened: Duration,
    was_created: bool,
}

impl RedisStore {
    /// A store and its tasks, which end when it is dropped. Without settings for its upkeep, it clears
    /// nothing up by itself. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn assemble(
        link: Link,
        upkeep: Option<&Settings>,
        was_created: bool,
    ) -> (Self, Vec<BoxFuture<'static, ()>>) {
        let link = Arc::new(link);
        let transactions = |home| {
            let (clock, link) = (link.ports.clock.clone(), link.clone());
            let (deadline, retire_after) = (link.times.deadline, link.times.retire_after);
            Transactions::new(
                Arc::new(Partitioned { link, home }),
                clock,
                deadline,
                retire_after,
            )
        };
        let (committers, mut tasks): (_, Vec<_>) = (0..link.identity.partitions.count())
            .map(|partition| GroupCommit::with_driver(transactions(Some(partition))))
            .unzip();
        let retention = upkeep.map_or(&[][..], |it| &it.retention);
        let whole = Arc::new(transactions(None).with_retention(retention));
        let has_reserved = Arc::<Notify>::default();
        let upkeep = upkeep.map(|_| {
            let (whole, has_reserved) = (whole.clone(), has_reserved.clone());
            let interval = link.times.maintenance_interval;
            let upkeep = async move {
                let count = whole.count_reservations_whenever(&has_reserved);
                join(whole.maintain_every(interval), count).await
            };
            let (handle, registration) = AbortHandle::new_pair();
            tasks.push(Abortable::new(upkeep, registration).map(drop).boxed());
            handle
        });
        let shared = Shared {
            settler: Settler::new(link.clone(), whole.clone()),
            opened: link.ports.clock.now(),
            has_written: AtomicBool::new(false),
            link,
            committers,
            whole,
            upkeep,
            has_reserved,
            was_created,
        };
        (Self(Arc::new(shared)), tasks)
    }

    /// Whether opening found no store, and made this one.
    pub fn was_created(&self) -> bool {
        self.0.was_created
    }

    /// The servers and the prefix, for messages. It holds no password.
    pub fn place(&self) -> String {
        self.0.link.place.clone()
    }

    /// The real port, for the contract suite. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn protocol_server(&self) -> Arc<dyn Server> {
        self.0.link.ports.server.clone()
    }

    pub(super) fn link(&self) -> &Link {
        &self.0.link
    }

    fn committer(&self, partition: u16) -> &GroupCommit {
        &self.0.committers[usize::from(partition)]
    }

    /// If only short commands ever use the store, nobody else clears up after them.
    async fn maintain_if_short_lived(&self) {
        let Shared { link, whole, .. } = &*self.0;
        let age = link.ports.clock.now().saturating_sub(self.0.opened);
        if self.0.has_written.swap(false, Relaxed) && age < link.times.maintenance_interval {
            let rounds = async { while whole.maintain().await.is_ok_and(|it| it.unfinished) {} };
            timeout(&link.ports.clock, LAST_MAINTENANCE, rounds).await;
        }
    }
}

#[async_trait]
impl CounterStore for RedisStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let partition = match self.0.link.identity.partitions.of_batch(&batch) {
            Ok(partition) => partition,
            Err(error) => {
                return self
                    .0
                    .whole
                    .check_open()
                    .and(batch.validate())
                    .and(Err(error));
            }
        };
        if batch.has_reservation() {
            self.0.has_reserved.notify_one();
        }
        if !self.0.has_written.load(Relaxed) {
            self.0.has_written.store(true, Relaxed);
        }
        self.committer(partition).apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let partitions = self.0.link.identity.partitions;
        let first = keys.first().map_or(0, |key| partitions.of(key));
        if keys.iter().skip(1).all(|key| partitions.of(key) == first) {
            return self.committer(first).read(keys).await;
        }
        let read = |(partition, asked): (u16, Vec<(usize, Key)>)| async move {
            let (places, keys): (Vec<_>, Vec<_>) = asked.into_iter().unzip();
            let readings = self.committer(partition).read(&keys).await;
            readings.map(|it| places.into_iter().zip(it))
        };
        let parts = partitions.split(keys.iter().cloned().enumerate(), |it| &it.1);
        let found = try_join_all(parts.into_iter().map(read)).await?;
        let mut readings = vec![Reading::absent(0); keys.len()];
        (found.into_iter().flatten()).for_each(|(at, reading)| readings[at] = reading);
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        self.0.whole.check_open()
    }

    async fn close(&self) -> Result<()> {
        if let Some(upkeep) = &self.0.upkeep {
            upkeep.abort();
            self.maintain_if_short_lived().await;
        }
        self.0.whole.close();
        let drained = join_all(self.0.committers.iter().map(GroupCommit::close)).await;
        self.0.link.ports.server.close();
        drained.into_iter().collect()
    }

    fn guarantee(&self) -> Guarantee {
        let durability = self.0.link.ports.server.durability();
        Guarantee::new(Freshness::Linearizable, durability)
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.reservations = self.0.whole.stats().reservations;
        stats.redis = Some(self.0.link.stats());
        stats
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        Ok(self)
    }

    fn records(&self) -> Result<&dyn Records> {
        Ok(&*self.0.whole)
    }

    fn writers(&self) -> Result<&dyn Writers> {
        Ok(&self.0.settler)
    }
}

#[async_trait]
impl Scanner for RedisStore {
    /// `top` reads its whole selection, so the store's deadline is for each of its requests.
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let (link, home) = (self.0.link.clone(), None);
        (self
            .0
            .whole
            .long_query(Partitioned { link, home }.scan(scan)))
        .await
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.upkeep.iter().for_each(AbortHandle::abort);
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RedisStore")
            .field(&self.0.link.place)
            .finish()
    }
}
