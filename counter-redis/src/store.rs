use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use counter_core::{
    Batch, CounterStore, Counters, Entry, Error, ErrorKind, Freshness, Guarantee, Key, Laggards,
    Maintenance, Outcome, Peek, Reading, Result, Retirement, Scan, Selection, Stats, StoreId,
    TokenUse, Writer, async_trait,
    protocol::{TokioClock, purge_by_batches},
    settle::{Chunk, Settlement, Standing, WriterId},
};
use tokio::sync::{RwLock, RwLockReadGuard};

use crate::{
    CacheConfig,
    chunk::{also_reading_deltas, changed_keys},
    protocol::{self, Era, GROUP_KEYS, Lanes, RedisConnector, Update},
    stall::Watched,
};

/// A Redis cache in front of a linearizable store, which still decides every write.
///
/// It is linearizable for each key while every publish reaches Redis, and otherwise at most one TTL
/// stale. When Redis fails, calls carry on from the backing store. Cheap to clone.
///
/// Entries are tied to their database by a short-lived token, which one client writes each TTL while
/// the cache is in use. So a copy of the database may share the Redis, and a client that is opened
/// after a restore sees no earlier value. One that runs through a restore sees none after two TTLs.
/// A client that may not write to the database reads from the database. Processes share entries
/// only over a store that has [`token_use`](CounterStore::token_use).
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
    /// Puts a cache in front of `backing`. It opens even if Redis cannot be reached, and connects
    /// when it can. It must be called inside a Tokio runtime, which then runs its connections.
    ///
    /// # Errors
    /// If the configuration is invalid or needs a TLS feature that is off, if Redis answers and its
    /// set-up cannot work, or if `backing` is write-behind or another cache.
    #[tracing::instrument(name = "open_cache", skip_all)]
    pub async fn open(backing: Counters, config: CacheConfig) -> Result<Self> {
        let backing = backing.store().clone();
        protocol::check_backing(&*backing)?;
        let connector = RedisConnector::new(&config, backing.store_id().await?)?;
        let timing = connector.timing();
        let attempts = || {
            // Each half of a random UUID has a few fixed bits, at different places.
            let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
            high ^ low
        };
        let clock = TokioClock::default();
        let (lanes, driver) = protocol::lanes(backing.clone(), connector, clock, attempts, timing);
        let lanes = Watched::spawn(lanes, driver, backing.clone(), timing);
        let cache = Self::assemble(backing, lanes, timing.ttl);
        match cache.0.lanes.connect_error().await {
            Some(error) if error.kind() == ErrorKind::Invalid => Err(error),
            _ => Ok(cache),
        }
    }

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
#[deny(clippy::missing_trait_methods)]
impl CounterStore for RedisCache {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        batch.validate()?;
        let _publishing = self.begin()?;
        let (keys, era) = (batch.keys(), self.0.lanes.era());
        let result = self.0.backing.apply(batch).await;
        match &result {
            // Refusals and replays too: whoever wrote what they show may have died unpublished.
            // A replay's readings may be old, which is harmless as they fill nothing.
            Ok(outcome) => {
                let raise =
                    |(key, reading): &(Key, Reading)| (key.clone(), Update::raise(*reading));
                let updates = outcome.readings().iter().map(raise).collect();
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
        self.0.backing.flush().await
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

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.apply(Batch::new().add(key, delta)).await.map(drop)
    }

    fn try_record(&self, _key: &Key, _delta: i64) -> bool {
        false
    }

    fn try_add_capped(&self, _key: &Key, _delta: i64, _cap: i64) -> Option<Reading> {
        None
    }

    fn peek(&self, _key: &Key, _delta: i64, _cap: i64) -> Peek {
        Peek::Unknown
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

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.0.backing.scan(scan).await
    }

    async fn purge(&self, selection: &Selection) -> Result<u64> {
        // Through our own `apply`, which publishes each removal.
        purge_by_batches(self, selection).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.0.backing.maintain().await
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.0.backing.store_id().await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.0.backing.open_writer().await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        let _publishing = self.begin()?;
        let (wider, unread) = also_reading_deltas(chunk)?;
        let era = self.0.lanes.era();
        let settled = match self.0.backing.settle(&wider).await {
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
        let holds = self.0.backing.retire_writer(writer, how).await?;
        let keys = Vec::from_iter(holds.iter().map(|(key, _)| key));
        self.evict(keys).await;
        Ok(holds)
    }

    async fn standing(&self, writer: WriterId, keys: &[Key]) -> Result<Standing> {
        self.0.backing.standing(writer, keys).await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.0.backing.ask_to_flush(writer).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.0.backing.wait_for_writers().await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.0.backing.token_use(token).await
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.0.backing.forget_tokens(tokens).await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.0.backing.writers().await
    }

    fn stats(&self) -> Stats {
        let mut stats = self.0.backing.stats();
        stats.cache = Some(self.0.lanes.stats());
        stats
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
