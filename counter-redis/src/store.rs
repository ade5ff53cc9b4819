use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use counter_core::{
    Batch, CounterStore, Counters, Error, ErrorKind, Freshness, Guarantee, Key, Laggards, Outcome,
    Reading, Records, Result, Retirement, Scanner, Stats, Writer, Writers, async_trait,
    settle::{Chunk, Settlement, Standing, WriterId},
};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{
    chunk::{also_reading_deltas, changed_keys},
    protocol::{Era, GROUP_KEYS, Lanes, Update},
};

/// A Redis cache in front of a linearizable store, which still decides every write.
///
/// It is linearizable for each key while every publish reaches Redis, and otherwise at most one TTL
/// stale. When Redis fails, calls carry on from the backing store. Cheap to clone.
///
/// Entries are tied to their database by a token, which one client writes each TTL while
/// the cache is in use. So a copy of the database may share the Redis, and a client that is opened
/// after a restore sees no earlier value. One that runs through a restore sees none after two TTLs.
/// A client that may not write to the database reads from the database. Processes share entries
/// only over a store that has [`token_use`](Records::token_use).
#[derive(Clone)]
pub struct RedisCache(Arc<Shared>);

struct Shared {
    backing: Arc<dyn CounterStore>,
    lanes: Box<dyn Lanes>,
    ttl: Duration,
    closed: AtomicBool,
    /// Shared by every call that may yet publish, so that `close` can wait for them.
    publishing: RwLock<()>,
}

impl RedisCache {
    pub(crate) fn assemble(
        backing: Arc<dyn CounterStore>,
        lanes: impl Lanes + 'static,
        ttl: Duration,
    ) -> Self {
        Self(Arc::new(Shared {
            backing,
            lanes: Box::new(lanes),
            ttl,
            closed: AtomicBool::new(false),
            publishing: RwLock::new(()),
        }))
    }

    /// Waits for a witness as a first read would, for tests. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub async fn protocol_witness(&self) {
        self.0.lanes.look_up(&[]).await;
    }

    fn check_open(&self) -> Result<()> {
        if self.0.closed.load(Ordering::Acquire) {
            return Err(Error::closed());
        }
        Ok(())
    }

    fn begin(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let guard = self.0.publishing.try_read().map_err(|_| Error::closed())?;
        self.check_open().map(|()| guard)
    }

    async fn read_part(&self, keys: &[Key], readings: &mut Vec<Reading>) -> Result<()> {
        let found = self.0.lanes.look_up(keys).await;
        let missed: Vec<Key> = (keys.iter().zip(&found))
            .filter(|(_, hit)| hit.is_none())
            .map(|(key, _)| key.clone())
            .collect();
        let mut loaded = Vec::new().into_iter();
        if !missed.is_empty() {
            let _publishing = self.begin()?;
            loaded = self.0.lanes.load(&missed).await?.into_iter();
        }
        readings.extend(found.iter().filter_map(|hit| hit.or_else(|| loaded.next())));
        Ok(())
    }

    async fn publish<'a>(&self, readings: impl Iterator<Item = (&'a Key, &'a Reading)>, era: Era) {
        let raise = |(key, reading): (&Key, &Reading)| (key.clone(), Update::raise(*reading));
        self.0
            .lanes
            .publish(readings.map(raise).collect(), era)
            .await;
    }

    async fn evict(&self, keys: impl IntoIterator<Item = &Key>) {
        let evictions = keys.into_iter().map(|key| (key.clone(), Update::Evict));
        let era = self.0.lanes.era();
        self.0.lanes.publish(evictions.collect(), era).await;
    }
}

/// Whether the entries may be behind what this error tells of a write. An overflow or a reused
/// token shows another caller's write, which may not be published yet.
fn outdates_entries(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::OutcomeUnknown | ErrorKind::Invalid)
}

#[async_trait]
impl CounterStore for RedisCache {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let _publishing = self.begin()?;
        let (keys, era) = (batch.keys(), self.0.lanes.era());
        // A draw leaves its counter's row as it is, and its reading is not that row's.
        let drawn = Vec::from_iter(keys.iter().filter(|key| batch.draws_on(key).is_some()));
        let result = self.0.backing.apply(batch).await;
        match &result {
            // Whoever wrote what it shows may have died unpublished. And it may have been a draw.
            Ok(outcome) if outcome.is_replay() => self.evict(&keys).await,
            // Refusals too, for the first of those reasons.
            Ok(outcome) => {
                let raise =
                    |(key, reading): &(Key, Reading)| (key.clone(), Update::raise(*reading));
                let stored = outcome
                    .readings()
                    .iter()
                    .filter(|(key, _)| !drawn.contains(&key));
                let updates = stored.map(raise).collect();
                self.0.lanes.publish(updates, era).await;
            }
            Err(error) if outdates_entries(error) => self.evict(&keys).await,
            Err(_) => {}
        }
        result
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.check_open()?;
        let mut readings = Vec::with_capacity(keys.len());
        for part in keys.chunks(GROUP_KEYS) {
            self.read_part(part, &mut readings).await?;
        }
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        let flushed = self.0.backing.flush().await;
        if self.0.backing.stats().has_pending_adds() {
            self.0.lanes.distrust();
        }
        flushed
    }

    async fn close(&self) -> Result<()> {
        self.0.closed.store(true, Ordering::Release);
        let _no_call_is_publishing = self.0.publishing.write().await;
        self.0.lanes.disconnect();
        self.0.backing.close().await
    }

    fn guarantee(&self) -> Guarantee {
        let freshness = Freshness::Cached { ttl: self.0.ttl };
        Guarantee::new(freshness, self.0.backing.guarantee().durability())
    }

    async fn refresh(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let _publishing = self.begin()?;
        let era = self.0.lanes.era();
        let result = self.0.backing.read(keys).await;
        match &result {
            Ok(readings) => self.publish(keys.iter().zip(readings), era).await,
            Err(_) => self.evict(keys).await,
        }
        result
    }

    fn stats(&self) -> Stats {
        let mut stats = self.0.backing.stats();
        stats.cache = Some(self.0.lanes.stats());
        stats
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        self.0.backing.scanner()
    }

    fn records(&self) -> Result<&dyn Records> {
        self.0.backing.records()
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.0.backing.writers().map(|_| self as &dyn Writers)
    }
}

/// A flush and a retirement change counters, so the cache has to see them.
#[async_trait]
impl Writers for RedisCache {
    async fn open_writer(&self) -> Result<WriterId> {
        self.0.backing.writers()?.open_writer().await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let _publishing = self.begin()?;
        let (wider, unread) = also_reading_deltas(chunk)?;
        let era = self.0.lanes.era();
        let settled = match self.0.backing.writers()?.settle(&wider).await {
            Ok(settled) => settled,
            Err(error) => {
                if outdates_entries(&error) {
                    self.evict(changed_keys(chunk)).await;
                }
                return Err(error);
            }
        };
        // Whatever the disposition: a skipped chunk's first sending may not have been published.
        self.publish(wider.reads().iter().zip(settled.readings()), era)
            .await;
        self.evict(&unread).await;
        let asked_for = settled.readings().iter().take(chunk.reads().len());
        let asked_for = asked_for.copied().collect();
        Ok(settled.with_readings(asked_for))
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        let _publishing = self.begin()?;
        let holds = self.0.backing.writers()?.retire_writer(writer, how).await?;
        let keys = Vec::from_iter(holds.iter().map(|(key, _)| key));
        self.evict(keys).await;
        Ok(holds)
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Result<Standing> {
        self.0
            .backing
            .writers()?
            .standing(writer, keys, opened)
            .await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.0.backing.writers()?.ask_to_flush(writer).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.0.backing.writers()?.wait_for_writers().await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.0.backing.writers()?.list_writers().await
    }
}

impl From<RedisCache> for Counters {
    fn from(cache: RedisCache) -> Self {
        Self::new(cache)
    }
}

impl fmt::Debug for RedisCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RedisCache");
        fields.field("ttl", &self.0.ttl).finish_non_exhaustive()
    }
}
