//! The shell around the committer: it connects, spawns the tasks and adds what is plain SQL.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Error, Guarantee, Key, Outcome, Purged, Purger, Reading,
    Records, Result, Scanner, Selection, Stats, Writers,
    commit::{Database, GroupCommit, Step, Transactions, retrying},
    protocol::{AnyClock, TokioClock, timeout},
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tracing::Instrument;

use crate::{
    Correction, Recount, SqlConfig, SqlStatus, Verdict,
    dial::Dialer,
    opening::{self, Opened},
    pool::Pool,
    purge::purge_some,
    reconcile::reconcile,
    survey,
    tables::Layout,
    upkeep::{self, Needs},
    wire::OwnedWire,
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
    needs: Arc<Needs>,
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
            is_migrated,
        } = opened;
        let (server, setup) = (&dialed.server, &dialer.setup);
        server.log_warnings();
        let interval = (!server.is_read_only).then_some(setup.maintenance_interval);
        let layout = Layout {
            dialect: server.dialect,
            names: located.names,
            id,
            token_retention: setup.token_retention,
            reservation_retention: setup.reservation_retention,
            is_migrated,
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
        )
        .with_retention(&config.settings.retention);
        let (committer, driver) = GroupCommit::with_driver(transactions);
        let (committer, needs) = (Arc::new(committer), Arc::<Needs>::default());
        tokio::spawn(driver);
        let upkeep = upkeep::run(pool.clone(), committer.clone(), needs.clone(), interval);
        Self(Arc::new(Shared {
            config,
            upkeep: tokio::spawn(upkeep).abort_handle(),
            needs,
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
        self.records()?.selections(name).await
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

    pub(crate) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    pub(crate) fn needs(&self) -> &Needs {
        &self.0.needs
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        self.0.committer.check_open()
    }

    pub(crate) fn note<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| self.0.pool.meter().note_error(error))
    }

    pub(crate) async fn write(
        &self,
        has_reservation: bool,
        batch: impl Future<Output = Result<Outcome>>,
    ) -> Result<Outcome> {
        let meter = self.0.pool.meter();
        let _timer = meter.writes.start();
        let outcome = batch.await?;
        meter.note_outcome(&outcome);
        meter.note_write();
        if has_reservation {
            self.0.needs.note_reservation();
        }
        Ok(outcome)
    }

    async fn retry<T, F: Future<Output = Step<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        self.note(retrying(&TokioClock::default(), self.0.pool.deadline(), attempt).await)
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
        self.write(batch.has_reservation(), self.0.committer.apply(batch))
            .await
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
        let (transactions, has_recorded) =
            (self.0.committer.transactions(), self.0.needs.records() > 0);
        // Adds that are not folded now stay in their table for the next store.
        if has_recorded {
            timeout(&clock, pool.deadline(), transactions.fold()).await;
        }
        // If only short commands ever use the tables, nobody else clears up after them.
        if pool.meter().owes_maintenance() {
            timeout(&clock, LAST_MAINTENANCE, transactions.maintain()).await;
        }
        let drained = self.0.committer.close().await;
        timeout(&clock, pool.deadline(), pool.close()).await;
        drained
    }

    fn guarantee(&self) -> Guarantee {
        self.0.committer.guarantee()
    }

    fn stats(&self) -> Stats {
        let mut stats = self.0.committer.stats();
        stats.pending.get_or_insert_default().recorded = self.0.needs.records();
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
