//! The shell around the protocol: it connects, spawns the drivers and adds what is plain SQL.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Entry, Error, ErrorKind, Freshness, Guarantee, Key, Laggards,
    Maintenance, Outcome, Reading, Receipt, Result, Retirement, Scan, Selection, Stats, StoreId,
    TokenUse, Writer,
    protocol::{TokioClock, barrier, redact_url, timeout},
    settle::{Chunk, Settlement, Standing, WriterId},
};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::{
    Correction, Recount, SqlConfig, SqlStatus, Transaction, Verdict,
    protocol::{self, Database, Engine, Step, retrying},
    sql::{
        self, CallersLink, Dialect, Pool, SqlSession, Statements,
        dial::Dialer,
        opening, survey,
        wire::{OwnedWire, Wire},
    },
    upkeep,
};

const NAMED_IN_LOG: u64 = 20;
/// How long closing spends on the maintenance that a short-lived store never got round to.
const LAST_MAINTENANCE: Duration = Duration::from_secs(1);

/// Counters in SQLite, PostgreSQL, MySQL or MariaDB. Linearizable, and nothing acknowledged is lost.
///
/// Calls that arrive together share one transaction. A store keeps its own connections, two when
/// all is quiet, and its clones share them. Wrap it in [`Counters`](counter_core::Counters) to use it.
#[derive(Clone)]
pub struct SqlStore(Arc<Shared>);

struct Shared {
    config: SqlConfig,
    engine: Engine<TokioClock>,
    pool: Pool,
    maintenance: AbortHandle,
    was_created: bool,
    has_written: AtomicBool,
    has_maintained: Arc<AtomicBool>,
    /// An in-memory SQLite database lives only as long as some connection to it.
    _in_memory: Option<Mutex<Box<dyn OwnedWire>>>,
}

impl SqlStore {
    /// Opens the store at this URL with the default [`SqlConfig`].
    pub async fn connect(url: &str) -> Result<Self> {
        Self::open(SqlConfig::new(url)).await
    }

    /// Opens a store, creates its tables (and a SQLite file) if they are missing, and upgrades those
    /// of an earlier release. It needs a Tokio runtime with time and I/O, which must keep running
    /// for as long as the store is used. Calls may come from any runtime.
    ///
    /// # Errors
    /// If the configuration is wrong, the URL's feature is off, the database cannot be reached, one
    /// of its settings would make counts wrong, or the tables cannot be made or have a newer format.
    #[tracing::instrument(name = "open_sql", skip_all)]
    pub async fn open(config: SqlConfig) -> Result<Self> {
        config.validate()?;
        let dialer = Dialer::new(&config)?;
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::invalid("a SQL store must be opened inside a Tokio runtime"))?;
        let (clock, deadline) = (TokioClock::default(), dialer.deadline);
        let opened = retrying(&clock, dialer.patience(), || {
            opening::open(&dialer, &config, false)
        })
        .await?;

        let statements = Statements::new(&opened, &dialer, config.token_retention);
        let (server, limit) = (
            &opened.dialed.server,
            config.connection_limit(&dialer.address),
        );
        sql::pool::warn_of(server);
        let pool = Pool::new(dialer, server, statements, opened.id, limit);
        let mut in_memory = None;
        match (server.dialect, server.durability) {
            (Dialect::Sqlite, Durability::Volatile) => {
                in_memory = Some(Mutex::new(opened.dialed.wire))
            }
            _ => pool.adopt(opened.dialed.wire),
        }
        let (engine, driver) = protocol::engine(Arc::new(pool.clone()), opened.id, clock, deadline);
        runtime.spawn(driver);
        let has_maintained = Arc::new(AtomicBool::new(false));
        let maintenance = upkeep::run(
            pool.clone(),
            config.clone(),
            !server.is_read_only,
            has_maintained.clone(),
        );
        Ok(Self(Arc::new(Shared {
            config,
            engine,
            pool,
            maintenance: runtime.spawn(maintenance).abort_handle(),
            was_created: opened.was_created,
            has_written: AtomicBool::new(false),
            has_maintained,
            _in_memory: in_memory,
        })))
    }

    /// Whether opening found no store, and made this one.
    pub fn was_created(&self) -> bool {
        self.0.was_created
    }

    /// The database and the meta table, for messages. It holds no password.
    pub fn place(&self) -> String {
        format!(
            "{} ({})",
            redact_url(&self.0.config.url),
            self.0.pool.statements().tables.meta
        )
    }

    /// Applies a batch inside the caller's transaction on the same database, so that it commits or
    /// rolls back with the caller's own rows. Its keys stay locked until then.
    ///
    /// A refusal does not end the transaction: check the receipt before committing.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) leaves the counters and the transaction as they were. After
    /// [`TransactionAborted`](ErrorKind::TransactionAborted), or if this call is cancelled, roll
    /// the transaction back; it never retries by itself.
    #[tracing::instrument(level = "debug", skip_all)]
    pub async fn apply_in(
        &self,
        transaction: &mut impl Transaction,
        batch: Batch,
    ) -> Result<Receipt> {
        let mut session = self.session_in(transaction.wire())?;
        let applied = self.in_time(protocol::apply_in(&mut session, &batch));
        self.write(applied).await.map(Receipt::new)
    }

    /// The value as the caller's transaction has left it. The key stays locked until the
    /// transaction ends, so the value can be relied on until then.
    ///
    /// # Errors
    /// As [`apply_in`](Self::apply_in).
    pub async fn get_in(&self, transaction: &mut impl Transaction, key: &Key) -> Result<i64> {
        let mut session = self.session_in(transaction.wire())?;
        let reading = self.in_time(protocol::read_in(&mut session, key)).await;
        Ok(self.note(reading)?.value())
    }

    /// Sets counters right from the application's own query, and returns what it changed, by key.
    /// It logs a warning about the counters that it leaves alone; [`audit`](Self::audit) names each.
    ///
    /// It is exact while transactions go on that write their rows and [`apply_in`](Self::apply_in)
    /// together, and while other reconciles run. It first waits for write-behind writers to flush,
    /// and corrects a difference only after finding it again some seconds later. A cache sees the
    /// changes within its TTL.
    ///
    /// # Errors
    /// A query that fails or gives a wrong row changes nothing, nor does a writer that is dead or
    /// does not flush. After any other error some counters may have been corrected; call it again.
    pub async fn reconcile(&self, recount: &Recount) -> Result<Vec<Correction>> {
        let (mut corrections, mut left_alone, mut examples) = (Vec::new(), 0_u64, Vec::new());
        let sort = |verdict| match verdict {
            Verdict::Corrected(correction) => corrections.push(correction),
            other => {
                left_alone += 1;
                examples.extend((left_alone <= NAMED_IN_LOG).then_some(other));
            }
        };
        self.audit(recount, sort).await?;
        if left_alone > 0 {
            tracing::warn!(
                left_alone,
                ?examples,
                "the reconcile left some counters alone"
            );
        }
        corrections.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(corrections)
    }

    /// As [`reconcile`](Self::reconcile), in bounded memory, and with a verdict on each counter that
    /// differs from the query. Many differences are kept in a temporary file.
    ///
    /// # Errors
    /// As `reconcile`.
    #[tracing::instrument(name = "reconcile", skip_all)]
    pub async fn audit(
        &self,
        recount: &Recount,
        mut visit: impl FnMut(Verdict) + Send,
    ) -> Result<()> {
        self.note(sql::reconcile(self, &self.0.pool, recount, &mut visit).await)
    }

    /// One selection for each name and period that has counters, in order; only for `name`, if
    /// one is given.
    pub async fn selections(&self, name: Option<&str>) -> Result<Vec<Selection>> {
        if let Some(name) = name {
            Selection::new(name).validate()?;
        }
        let mut found = Vec::new();
        loop {
            let next = self.retry(|| survey::next_selection(&self.0.pool, name, found.last()));
            match next.await? {
                Some(selection) => found.push(selection),
                None => return Ok(found),
            }
        }
    }

    /// Whether any of the selected counters has a member.
    pub async fn has_members(&self, selection: &Selection) -> Result<bool> {
        selection.validate()?;
        self.retry(|| survey::has_members(&self.0.pool, selection))
            .await
    }

    /// The format, identity and sizes. It counts every row, within the store's deadline.
    pub async fn status(&self) -> Result<SqlStatus> {
        let id = self.store_id().await?;
        self.retry(|| survey::status(&self.0.pool, id)).await
    }

    /// The real port, for the contract suite. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn protocol_database(&self) -> Arc<dyn Database> {
        Arc::new(self.0.pool.clone())
    }

    fn session_in<'a>(&self, wire: &'a mut dyn Wire) -> Result<SqlSession<CallersLink<'a>>> {
        self.0.engine.check_open()?;
        let statements = self.0.pool.statements().clone();
        let (ours, theirs) = (statements.dialect.family(), wire.family());
        if ours != theirs {
            return Err(Error::invalid(format!(
                "the transaction is on {theirs:?}, but the store is on {ours:?}"
            )));
        }
        let link = CallersLink::new(wire, statements.is_pooled, self.0.pool.packet_bytes());
        Ok(SqlSession::in_callers_transaction(link, statements))
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    fn note<T>(&self, result: Result<T>) -> Result<T> {
        self.0.pool.meter().note(result)
    }

    async fn write(&self, batch: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        let meter = self.0.pool.meter();
        let _timer = meter.writes.start();
        let outcome = meter.note(batch.await)?;
        meter.note_outcome(&outcome);
        self.note_write();
        Ok(outcome)
    }

    fn note_write(&self) {
        // Reading first keeps callers on many threads from fighting over the flag.
        if !self.0.has_written.load(Relaxed) {
            self.0.has_written.store(true, Relaxed);
        }
    }

    async fn retry<T, F: Future<Output = Step<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        self.note(retrying(&TokioClock::default(), self.0.pool.deadline(), attempt).await)
    }

    async fn in_time<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.0.pool.deadline();
        let finished = timeout(&TokioClock::default(), deadline, steps).await;
        finished.unwrap_or_else(|| {
            let message = format!("the database gave no answer within {deadline:?}");
            Err(Error::new(ErrorKind::TransactionAborted, message))
        })
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.maintenance.abort();
    }
}

impl fmt::Debug for SqlStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlStore").field(&self.0.config).finish()
    }
}

#[async_trait]
impl CounterStore for SqlStore {
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.write(self.0.engine.apply(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let _timer = self.0.pool.meter().reads.start();
        self.note(self.0.engine.read(keys).await)
    }

    async fn flush(&self) -> Result<()> {
        self.0.engine.flush().await
    }

    async fn close(&self) -> Result<()> {
        let (shared, clock) = (&*self.0, TokioClock::default());
        shared.maintenance.abort();
        let drained = shared.engine.close().await;
        // If only short commands ever use the tables, nobody else clears their tokens.
        if shared.has_written.load(Relaxed) && !shared.has_maintained.swap(true, Relaxed) {
            timeout(&clock, LAST_MAINTENANCE, sql::maintain(&shared.pool)).await;
        }
        timeout(&clock, shared.pool.deadline(), shared.pool.close()).await;
        drained
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::new(Freshness::Linearizable, self.0.pool.durability())
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.sql = Some(self.0.pool.meter().stats());
        stats
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.retry(|| sql::scan(&self.0.pool, scan)).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        self.0.has_maintained.store(true, Relaxed);
        self.note(upkeep::round(&self.0.pool, &self.0.config).await)
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.0.engine.store_id().await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.note(self.0.engine.open_writer().await)
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.note(self.0.engine.settle(chunk).await)
            .inspect(|_| self.note_write())
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.note(self.0.engine.retire_writer(writer, how).await)
    }

    async fn standing(&self, writer: WriterId, keys: &[Key]) -> Result<Standing> {
        self.retry(|| sql::standing(&self.0.pool, writer, keys))
            .await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.retry(|| sql::ask_to_flush(&self.0.pool, writer)).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        barrier::pass(self, &TokioClock::default(), None, self.0.pool.deadline()).await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        self.note(self.0.engine.token_use(token).await)
    }

    async fn forget_tokens(&self, tokens: &[String]) -> Result<()> {
        self.retry(|| sql::forget_tokens(&self.0.pool, tokens))
            .await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.retry(|| sql::writers(&self.0.pool)).await
    }
}
