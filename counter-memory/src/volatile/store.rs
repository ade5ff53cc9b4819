use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;
use counter_core::{
    Batch, Consumer, ConsumerStatus, CounterStore, Durability, Entry, Freshness, Guarantee, Key,
    Maintenance, OpenReservation, Outcome, Reading, Records, ReservationStats, Result, Scan,
    Scanner, Selection, Span, Stats, StoreId, VisitTotals, Writer, Writers,
    commit::{Database, Failure, Session, Step, Transactions, Wait, apply_in},
    feed::{Stretch, Window},
    limits::TOKEN_RETENTION,
    protocol::{AnyClock, Clock, Settings, TokioClock},
    rules::{Effects, Loaded, Member, Wanted},
    settle::{Standing, WriterId},
};
use futures_util::lock::{Mutex, OwnedMutexGuard};

use super::tables::Tables;

/// How long a barrier waits for write-behind writers.
const DEADLINE: Duration = Duration::from_secs(10);

/// A linearizable store that lives and dies with the process: `memory://`, for unit tests.
///
/// It follows the same rules and limits as the others, and by default remembers a token for seven days.
pub struct VolatileStore {
    memory: Arc<Memory>,
    transactions: Transactions,
}

struct Memory {
    id: StoreId,
    clock: TokioClock,
    /// When the clock was at zero.
    started: SystemTime,
    token_retention: Duration,
    tables: Arc<Mutex<Tables>>,
}

/// Has the tables to itself. None of its steps waits or fails, so it never has anything to roll back.
struct Turn {
    tables: OwnedMutexGuard<Tables>,
    now: Duration,
    token_retention: Duration,
}

impl VolatileStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::with_token_retention(TOKEN_RETENTION)
    }

    /// An empty store that remembers a token for this long.
    pub fn with_token_retention(token_retention: Duration) -> Self {
        let (id, clock) = (
            StoreId::new(uuid::Uuid::new_v4().as_u128()),
            TokioClock::default(),
        );
        let memory = Arc::new(Memory {
            id,
            clock,
            started: SystemTime::now() - clock.now(),
            token_retention,
            tables: Arc::default(),
        });
        Self {
            transactions: Transactions::new(memory.clone(), AnyClock::new(clock), DEADLINE, None),
            memory,
        }
    }

    async fn turn(&self) -> Result<Turn> {
        let turn = self.memory.turn().await;
        self.transactions.check_open().map(|()| turn)
    }
}

#[doc(hidden)]
impl From<&Settings> for VolatileStore {
    fn from(settings: &Settings) -> Self {
        let store = Self::with_token_retention(settings.token_retention.unwrap_or(TOKEN_RETENTION));
        let transactions = store.transactions.with_retention(&settings.retention);
        Self {
            transactions,
            ..store
        }
    }
}

impl Default for VolatileStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for VolatileStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("VolatileStore")
            .field(&self.memory.id)
            .finish()
    }
}

#[async_trait]
impl CounterStore for VolatileStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        apply_in(&mut self.turn().await?, &batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        Ok(self.turn().await?.tables.read(keys))
    }

    async fn flush(&self) -> Result<()> {
        self.transactions.check_open()
    }

    async fn close(&self) -> Result<()> {
        self.transactions.close();
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, Durability::Volatile)
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        // While a call has the tables, the count of the last maintenance stands in.
        let counted = self
            .memory
            .tables
            .try_lock()
            .map(|it| it.reservations.stats());
        stats.reservations = counted.or(self.transactions.stats().reservations);
        stats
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

impl Memory {
    async fn turn(&self) -> Turn {
        Turn {
            tables: self.tables.clone().lock_owned().await,
            now: self.clock.now(),
            token_retention: self.token_retention,
        }
    }
}

#[async_trait]
impl Database for Memory {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.turn().await))
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    fn store_id(&self) -> Option<StoreId> {
        Some(self.id)
    }

    async fn scan(&self, scan: &Scan) -> Step<Vec<Entry>> {
        self.tables
            .lock()
            .await
            .scan(scan)
            .map_err(Failure::Rejected)
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Step<Vec<String>> {
        Ok(self.tables.lock().await.list_members(key, after, limit))
    }

    async fn find_member(
        &self,
        member: &str,
        name: Option<&str>,
        limit: usize,
    ) -> Step<Vec<Member>> {
        Ok(self.tables.lock().await.find_member(member, name, limit))
    }

    async fn selections(
        &self,
        name: Option<&str>,
        after: Option<&Selection>,
        limit: usize,
    ) -> Step<Vec<Selection>> {
        let found = self.tables.lock().await.selections(name, after, limit);
        found.map_err(Failure::Rejected)
    }

    async fn next_name(&self, after: &str) -> Step<Option<String>> {
        self.tables
            .lock()
            .await
            .next_name(after)
            .map_err(Failure::Rejected)
    }

    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Step<()> {
        let totals = self.tables.lock().await.totals(span, top);
        let visited = totals.and_then(|mut all| all.try_for_each(|total| visit(total?)));
        visited.map_err(Failure::Rejected)
    }

    async fn distinct(&self, span: &Span, id: &str) -> Step<u64> {
        self.tables
            .lock()
            .await
            .distinct(span, id)
            .map_err(Failure::Rejected)
    }

    async fn members_in(&self, selection: &Selection, limit: usize) -> Step<Vec<Member>> {
        self.tables
            .lock()
            .await
            .members_in(selection, limit)
            .map_err(Failure::Rejected)
    }

    async fn feed_window(
        &self,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Window> {
        self.tables
            .lock()
            .await
            .feed_window(consumer, stretch, limit)
            .map_err(Failure::Rejected)
    }

    async fn list_consumers(&self) -> Step<Vec<ConsumerStatus>> {
        Ok(self.tables.lock().await.list_consumers(self.clock.now()))
    }

    async fn now(&self) -> Step<SystemTime> {
        Ok(self.started + self.clock.now())
    }

    async fn entries(&self, keys: &[Key]) -> Step<Vec<Entry>> {
        Ok(self.tables.lock().await.entries(keys))
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Step<Vec<OpenReservation>> {
        let reservations = &self.tables.lock().await.reservations;
        Ok(reservations.list(name, after, limit, self.clock.now()))
    }

    async fn keys_with_due(&self, limit: usize) -> Step<Vec<Key>> {
        let reservations = &self.tables.lock().await.reservations;
        Ok(reservations.keys_with_due(self.clock.now(), limit))
    }

    async fn count_reservations(&self) -> Step<Option<ReservationStats>> {
        Ok(Some(self.tables.lock().await.reservations.stats()))
    }

    async fn list_writers(&self) -> Step<Vec<Writer>> {
        Ok(self.tables.lock().await.list_writers(self.clock.now()))
    }

    async fn standing(
        &self,
        _writer: WriterId,
        _keys: &[Key],
        _opened: Duration,
    ) -> Step<Standing> {
        let mut standing = Standing::default();
        standing.token_retention = Some(self.token_retention);
        Ok(standing)
    }

    async fn maintain(&self) -> Step<Maintenance> {
        let mut cleared = Maintenance::default();
        let (mut tables, now) = (self.tables.lock().await, self.clock.now());
        cleared.tokens = tables.expire_tokens(now);
        tables.reservations.forget(now);
        Ok(cleared)
    }
}

#[async_trait]
impl Session for Turn {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        Ok(self.tables.read(keys))
    }

    async fn begin(&mut self, _wait: Wait) -> Step<()> {
        Ok(())
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        match wanted {
            Wanted::Tokens(_) => drop(self.tables.expire_tokens(self.now)),
            Wanted::Reservations(_) => self.tables.reservations.forget(self.now),
            _ => {}
        }
        Ok(self.tables.load(wanted, self.now))
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        self.tables.store(effects, self.now, self.token_retention);
        effects.sweep.iter().for_each(|key| self.tables.sweep(key));
        Ok(())
    }

    async fn commit(&mut self) -> Step<()> {
        Ok(())
    }

    async fn rollback(&mut self) -> Step<()> {
        Ok(())
    }
}
