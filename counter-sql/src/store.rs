//! The shell around the protocol: it connects, spawns the drivers and adds what is plain SQL.

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Durability, Entry, Error, ErrorKind, Freshness, Guarantee, Key,
    Maintenance, Outcome, Reading, Receipt, Result, Retirement, Scan, Selection, StoreId, Writer,
    protocol::{TokioClock, timeout},
    settle::{Chunk, Settlement, WriterId},
};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::{
    Correction, Recount, SqlConfig, SqlStatus, Transaction,
    protocol::{self, Database, Engine, Step, retrying},
    sql::{
        self, Pool, SqlSession, Statements, schema, survey,
        wire::{OwnedWire, Wire},
    },
    sqlx09, upkeep,
};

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
    /// An in-memory SQLite database lives only as long as some connection to it.
    in_memory: Option<Mutex<Box<dyn OwnedWire>>>,
}

impl SqlStore {
    /// Opens the store at this URL with the default [`SqlConfig`].
    pub async fn connect(url: &str) -> Result<Self> {
        Self::open(SqlConfig::new(url)).await
    }

    /// Opens a store, and creates its tables (and a SQLite file) if they are missing. It needs a
    /// Tokio runtime with time and I/O, for as long as the store is used.
    ///
    /// # Errors
    /// If the configuration is wrong, the URL's feature is off, the database cannot be reached, or
    /// the tables cannot be made or have a newer format.
    #[tracing::instrument(name = "open_sql", skip_all)]
    pub async fn open(config: SqlConfig) -> Result<Self> {
        config.validate()?;
        let tables = config.tables()?;
        let connector = sqlx09::connector(&config.url)?;
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::invalid("a SQL store must be opened inside a Tokio runtime"))?;
        let (clock, deadline) = (TokioClock::default(), config.deadline);
        // Making the tables takes longer than a tight deadline for calls allows.
        let (wire, opened) = retrying(&clock, deadline.max(LEAST_TIME_TO_OPEN), || async {
            let mut wire = connector.connect().await?;
            let opened = schema::open(wire.as_mut(), &tables).await?;
            Ok((wire, opened))
        })
        .await?;

        let statements = Statements::new(opened.dialect, &tables, config.token_retention, deadline);
        let pool = Pool::new(connector, statements);
        let mut in_memory = None;
        match opened.in_memory {
            true => in_memory = Some(Mutex::new(wire)),
            false => pool.keep(wire),
        }
        let (engine, driver) = protocol::engine(Arc::new(pool.clone()), opened.id, clock, deadline);
        runtime.spawn(driver);
        let maintenance = upkeep::run(pool.clone(), config.clone());
        Ok(Self(Arc::new(Shared {
            config,
            engine,
            pool,
            maintenance: runtime.spawn(maintenance).abort_handle(),
            in_memory,
        })))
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
        applied.await.map(Receipt::new)
    }

    /// The value as the caller's transaction has left it. The key stays locked until the
    /// transaction ends, so the value can be relied on until then.
    ///
    /// # Errors
    /// As [`apply_in`](Self::apply_in).
    pub async fn get_in(&self, transaction: &mut impl Transaction, key: &Key) -> Result<i64> {
        let mut session = self.session_in(transaction.wire())?;
        let reading = self.in_time(protocol::read_in(&mut session, key)).await?;
        Ok(reading.value())
    }

    /// Sets counters right from the application's own query, and returns what it changed, by key.
    ///
    /// The query and the counters are read in one snapshot, which locks nothing, and then each
    /// difference is added. So the result is exact while transactions go on that write their rows
    /// and [`apply_in`](Self::apply_in) together, and while other reconciles run. Stop any other
    /// kind of writer of these counters first. A cache sees the changes within its TTL.
    ///
    /// # Errors
    /// A query that fails or gives a wrong row changes nothing. After any other error some
    /// counters may have been corrected; call it again.
    #[tracing::instrument(skip_all)]
    pub async fn reconcile(&self, recount: &Recount) -> Result<Vec<Correction>> {
        sql::reconcile(&self.0.pool, recount).await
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

    fn session_in<'a>(&self, wire: &'a mut dyn Wire) -> Result<SqlSession<&'a mut dyn Wire>> {
        self.0.engine.check_open()?;
        let statements = self.0.pool.statements().clone();
        let (ours, theirs) = (statements.dialect.family(), wire.family());
        if ours != theirs {
            return Err(Error::invalid(format!(
                "the transaction is on {theirs:?}, but the store is on {ours:?}"
            )));
        }
        Ok(SqlSession::in_callers_transaction(wire, statements))
    }

    async fn retry<T, F: Future<Output = Step<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        retrying(&TokioClock::default(), self.0.config.deadline, attempt).await
    }

    async fn in_time<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.0.config.deadline;
        let finished = timeout(&TokioClock::default(), deadline, steps).await;
        finished.unwrap_or_else(|| {
            let message = format!("the database gave no answer within {deadline:?}");
            Err(Error::new(ErrorKind::TransactionAborted, message))
        })
    }
}

const LEAST_TIME_TO_OPEN: Duration = Duration::from_secs(10);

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
        self.0.engine.apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.0.engine.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.0.engine.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.0.maintenance.abort();
        let drained = self.0.engine.close().await;
        timeout(
            &TokioClock::default(),
            self.0.config.deadline,
            self.0.pool.close(),
        )
        .await;
        drained
    }

    fn guarantee(&self) -> Guarantee {
        match self.0.in_memory {
            Some(_) => Guarantee::new(Freshness::Linearizable, Durability::Volatile),
            None => self.0.engine.guarantee(),
        }
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.retry(|| sql::scan(&self.0.pool, scan)).await
    }

    async fn maintain(&self) -> Result<Maintenance> {
        upkeep::round(&self.0.pool, &self.0.config).await
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.0.engine.store_id().await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.0.engine.open_writer().await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.0.engine.settle(chunk).await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.0.engine.retire_writer(writer, how).await
    }

    async fn writers(&self) -> Result<Vec<Writer>> {
        self.retry(|| sql::writers(&self.0.pool)).await
    }
}
