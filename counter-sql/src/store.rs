//! The shell around the committer: it connects, spawns the tasks and adds what is plain SQL.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Error, ErrorKind, Guarantee, Key, Outcome, Purged, Purger,
    Reading, Receipt, Records, Result, Scanner, Selection, Stats, Writers,
    commit::{self, Database, GroupCommit, Step, Transactions, Wait, retrying},
    protocol::{AnyClock, TokioClock, timeout},
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tracing::Instrument;

use crate::{
    Correction, Recount, SqlConfig, SqlStatus, Transaction, Verdict,
    dial::Dialer,
    link::Borrowed,
    maintain::maintain,
    opening::{self, Opened},
    pool::Pool,
    purge::purge_some,
    reconcile::reconcile,
    session::SqlSession,
    survey,
    tables::Layout,
    upkeep,
    wire::{OwnedWire, Wire},
};

const NAMED_IN_LOG: u64 = 20;
/// How long closing spends on the maintenance that a short-lived store never got round to.
const LAST_MAINTENANCE: Duration = Duration::from_secs(1);

/// Counters in SQLite, PostgreSQL, MySQL or MariaDB. It is linearizable, and as durable as its server.
///
/// Calls that arrive together share one transaction. A store keeps its own connections, two when
/// all is quiet, and its clones share them. Wrap it in [`Counters`](counter_core::Counters) to use it.
#[derive(Clone)]
pub struct SqlStore(Arc<Shared>);

struct Shared {
    config: SqlConfig,
    committer: Arc<GroupCommit>,
    pool: Pool,
    upkeep: AbortHandle,
    was_created: bool,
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
    pub async fn open(config: SqlConfig) -> Result<Self> {
        Self::open_here(config).await
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn open_here(config: SqlConfig) -> BoxFuture<'static, Result<Self>> {
        let open = async {
            let dialer = Dialer::new(config.settings.clone())?;
            tokio::runtime::Handle::try_current()
                .map_err(|_| Error::invalid("a SQL store must be opened inside a Tokio runtime"))?;
            let open = || opening::open(&dialer, false);
            let opened = retrying(&TokioClock::default(), dialer.patience(), open).await?;
            Ok(Self::start(config, dialer, opened))
        };
        Box::pin(open.instrument(tracing::info_span!("open_sql")))
    }

    fn start(config: SqlConfig, dialer: Dialer, opened: Opened) -> Self {
        let Opened {
            dialed,
            located,
            id,
            program,
            was_created,
        } = opened;
        let (server, setup) = (&dialed.server, &dialer.setup);
        server.log_warnings();
        let interval = (!server.is_read_only).then_some(setup.maintenance_interval);
        let layout = Layout {
            dialect: server.dialect,
            names: located.names,
            id,
            token_retention: setup.token_retention,
            program,
        };
        let pool = Pool::new(dialer, server, layout, located.search_path);
        let mut in_memory = None;
        match !server.dialect.is_remote && server.durability == Durability::Volatile {
            true => in_memory = Some(Mutex::new(dialed.wire)),
            false => pool.adopt(dialed.wire),
        }
        let (database, clock) = (Arc::new(pool.clone()), AnyClock::new(TokioClock::default()));
        let transactions = Transactions::new(
            database,
            clock,
            pool.deadline(),
            config.settings.retire_after,
        );
        let (committer, driver) = GroupCommit::with_driver(transactions);
        let committer = Arc::new(committer);
        tokio::spawn(driver);
        Self(Arc::new(Shared {
            config,
            upkeep: tokio::spawn(upkeep::run(pool.clone(), committer.clone(), interval))
                .abort_handle(),
            committer,
            pool,
            was_created,
            _in_memory: in_memory,
        }))
    }

    /// Whether opening found no store, and made this one.
    pub fn was_created(&self) -> bool {
        self.0.was_created
    }

    /// The database and the meta table, for messages. It holds no password.
    pub fn place(&self) -> String {
        format!(
            "{} ({})",
            self.pool().address().shown,
            self.pool().layout().names.of("meta")
        )
    }

    /// Applies a batch inside the caller's transaction on the same database, so that it commits or
    /// rolls back with the caller's own rows. Its keys stay locked until then.
    ///
    /// A refusal does not end the transaction: check the receipt before committing.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) leaves the counters and the transaction as they were. It is
    /// also the error for a transaction on a database with another store's tables. After
    /// [`TransactionAborted`](ErrorKind::TransactionAborted), or if this call is cancelled, roll
    /// the transaction back; it never retries by itself.
    pub async fn apply_in(
        &self,
        transaction: &mut impl Transaction,
        batch: Batch,
    ) -> Result<Receipt> {
        self.apply_on(transaction.wire(), &batch)
            .await
            .map(Receipt::new)
    }

    /// Boxed, like [`open_here`](Self::open_here).
    fn apply_on<'a>(
        &'a self,
        wire: &'a mut dyn Wire,
        batch: &'a Batch,
    ) -> BoxFuture<'a, Result<Outcome>> {
        let apply = async {
            let mut session = self.session_in(wire)?;
            let apply = async {
                let outcome = commit::apply_in(&mut session, batch).await;
                outcome.map_err(|error| self.explain(&session, error))
            };
            self.write(self.in_time(apply)).await
        };
        Box::pin(apply.instrument(tracing::debug_span!("apply_in")))
    }

    /// The value as the caller's transaction has left it. The key stays locked until the
    /// transaction ends, so the value can be relied on until then.
    ///
    /// # Errors
    /// As [`apply_in`](Self::apply_in).
    pub async fn get_in(&self, transaction: &mut impl Transaction, key: &Key) -> Result<i64> {
        Ok(self.read_on(transaction.wire(), key).await?.value())
    }

    fn read_on<'a>(
        &'a self,
        wire: &'a mut dyn Wire,
        key: &'a Key,
    ) -> BoxFuture<'a, Result<Reading>> {
        Box::pin(self.in_time(async {
            let mut session = self.session_in(wire)?;
            let reading = commit::read_in(&mut session, key).await;
            reading.map_err(|error| self.explain(&session, error))
        }))
    }

    fn explain(&self, session: &SqlSession<Borrowed<'_>>, error: Error) -> Error {
        match session.is_elsewhere() {
            true => Error::invalid(format!(
                "the transaction is on another database than the store, which is at {}; nothing was counted",
                self.place()
            )),
            false => error,
        }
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
        self.note(reconcile(self.writers()?, &self.0.pool, recount, &mut visit).await)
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
        self.retry(|| survey::status(&self.0.pool)).await
    }

    /// The real port, for the contract suite. Exempt from the compatibility promise.
    #[doc(hidden)]
    pub fn protocol_database(&self) -> Arc<dyn Database> {
        Arc::new(self.0.pool.clone())
    }

    fn session_in<'a>(&self, wire: &'a mut dyn Wire) -> Result<SqlSession<Borrowed<'a>>> {
        self.0.committer.check_open()?;
        let (pool, dialect) = (self.pool(), self.pool().layout().dialect);
        let (ours, theirs) = (dialect.scheme, wire.scheme());
        if ours != theirs {
            return Err(Error::invalid(format!(
                "the transaction is on {theirs:?}, but the store is on {ours:?}"
            )));
        }
        let link = Borrowed::new(wire, dialect).with_packet_bytes(pool.packet_bytes());
        Ok(SqlSession::new(
            link,
            pool.statements().clone(),
            Some(Wait::Callers),
        ))
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.0.pool.meter().note_error(error))
    }

    async fn write(&self, batch: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        let meter = self.0.pool.meter();
        let _timer = meter.writes.start();
        let outcome = batch.await?;
        meter.note_outcome(&outcome);
        meter.note_write();
        Ok(outcome)
    }

    async fn retry<T, F: Future<Output = Step<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        self.note(retrying(&TokioClock::default(), self.0.pool.deadline(), attempt).await)
    }

    async fn in_time<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.0.pool.deadline();
        let finished = timeout(&TokioClock::default(), deadline, steps).await;
        self.note(finished.unwrap_or_else(|| {
            let message = format!("the database gave no answer within {deadline:?}");
            Err(Error::new(ErrorKind::TransactionAborted, message))
        }))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.upkeep.abort();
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
        self.write(self.0.committer.apply(batch)).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let _timer = self.0.pool.meter().reads.start();
        self.0.committer.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.0.committer.flush().await
    }

    async fn close(&self) -> Result<()> {
        let (pool, clock) = (&self.0.pool, TokioClock::default());
        self.0.upkeep.abort();
        let drained = self.0.committer.close().await;
        // If only short commands ever use the tables, nobody else clears their tokens.
        if pool.meter().owes_maintenance() {
            timeout(&clock, LAST_MAINTENANCE, maintain(pool)).await;
        }
        timeout(&clock, pool.deadline(), pool.close()).await;
        drained
    }

    fn guarantee(&self) -> Guarantee {
        self.0.committer.guarantee()
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats::default();
        stats.sql = Some(self.0.pool.meter().stats());
        stats
    }

    fn scanner(&self) -> Result<&dyn Scanner> {
        self.0.committer.scanner()
    }

    fn purger(&self) -> Option<&dyn Purger> {
        Some(self)
    }

    fn records(&self) -> Result<&dyn Records> {
        self.0.committer.records()
    }

    fn writers(&self) -> Result<&dyn Writers> {
        self.0.committer.writers()
    }
}

#[async_trait]
impl Purger for SqlStore {
    async fn purge_some(&self, selection: &Selection, after: &str) -> Result<Option<Purged>> {
        let (pool, clock) = (&self.0.pool, TokioClock::default());
        self.0.committer.check_open()?;
        selection.validate_for_change()?;
        let purged = purge_some(pool, &clock, selection, after).await;
        purged.map_err(|error| pool.meter().note_error(error))
    }
}
