//! How many connections there are, and who gets them.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use counter_core::{
    Durability, Error, ErrorKind,
    commit::{Failure, Step},
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::JoinHandle,
    time::timeout,
};

use super::{
    lease::{Lease, Permits},
    stock::Stock,
};
use crate::{
    address::Address,
    dial::Dialer,
    link::Link,
    meter::Meter,
    server::{Server, accept},
    session::SqlSession,
    statements::Statements,
    tables::{Layout, meta},
    wire::OwnedWire,
};

/// One for commits and one for reads stay open when all is quiet.
const KEPT_IDLE: usize = 2;
/// How long a server that had no room for a connection is remembered as full.
const FULL_MEMORY: Duration = Duration::from_secs(30);
const POOLER_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_GOODBYE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    stock: Arc<Stock>,
    limit: usize,
    /// An account with few connections may share them with other processes, so we keep none idle.
    kept_idle: usize,
    /// Scans, recounts and maintenance need one of these too, so commits and reads always have room.
    background: Arc<Semaphore>,
    /// When the server last had no room for a connection.
    was_full: Mutex<Option<Instant>>,
    /// While it is full, callers take turns here.
    queue: tokio::sync::Mutex<()>,
    durability: Mutex<Durability>,
    /// Where a recount's query looks for the application's tables.
    search_path: Vec<String>,
}

fn background_share(limit: usize) -> usize {
    (limit / 6).max(1)
}

impl Pool {
    pub(crate) fn new(
        dialer: Dialer,
        server: &Server,
        layout: Layout,
        search_path: Vec<String>,
    ) -> Self {
        let (limit, deadline) = (dialer.setup.connections, dialer.setup.deadline);
        let allowed = server.account_connections.filter(|it| *it <= limit);
        let limit = allowed.unwrap_or(limit).max(1);
        let stock = Stock {
            statements: Arc::new(Statements::new(layout, deadline, dialer.statement_limit())),
            meter: Meter::new(deadline),
            runtime: Handle::current(),
            permits: Arc::new(Semaphore::new(limit)),
            idle: Mutex::default(),
            returned: Notify::new(),
            packet_bytes: server.packet_bytes.into(),
            longest_goodbye: dialer.statement_limit().min(LONGEST_GOODBYE),
        };
        Self(Arc::new(Shared {
            dialer,
            stock: Arc::new(stock),
            limit,
            kept_idle: allowed.map_or(KEPT_IDLE, |_| 0),
            background: Arc::new(Semaphore::new(background_share(limit))),
            was_full: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            durability: server.durability.into(),
            search_path,
        }))
    }

    pub(crate) fn statements(&self) -> &Arc<Statements> {
        &self.0.stock.statements
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.statements().layout
    }

    pub(crate) fn address(&self) -> &Address {
        &self.0.dialer.setup.address
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.0.stock.meter
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.0.dialer.setup.deadline
    }

    pub(crate) fn packet_bytes(&self) -> usize {
        self.0.stock.packet_bytes.load(Relaxed)
    }

    /// How many connections may wait long for a lock without leaving other calls short of one.
    pub(crate) fn spare(&self) -> usize {
        if self.is_server_full() {
            0
        } else {
            self.0.limit / 4
        }
    }

    /// As of the latest connection.
    pub(crate) fn latest_durability(&self) -> Durability {
        *self.0.durability.lock()
    }

    /// Takes in the connection that opened the store.
    pub(crate) fn adopt(&self, wire: Box<dyn OwnedWire>) {
        self.0.stock.keep(self.0.stock.count_in(wire));
    }

    /// A connection for a commit or a read.
    pub(crate) async fn lease(&self) -> Step<SqlSession<Lease>> {
        self.lease_with(None).await
    }

    /// A connection for work that may take long.
    pub(crate) async fn lease_in_background(&self) -> Step<SqlSession<Lease>> {
        let share = match self.is_server_full() {
            true => background_share(self.0.limit),
            false => 1,
        };
        let permit = self
            .0
            .background
            .clone()
            .acquire_many_owned(share as u32)
            .await;
        self.lease_with(Some(permit.map_err(closed)?)).await
    }

    /// Such a connection, in a transaction whose reads all see one moment and take no locks.
    pub(crate) async fn snapshot(&self) -> Step<SqlSession<Lease>> {
        let mut session = self.lease_in_background().await?;
        session.link.before_long_read(self.deadline() / 3).await?;
        session.begin_snapshot().await?;
        Ok(session)
    }

    /// A snapshot whose statements may take `limit` each. It is to be dropped, not rolled back: the
    /// session's timers have changed, and a query of the application's may leave more in it.
    pub(crate) async fn long_snapshot(&self, limit: Duration) -> Step<SqlSession<Lease>> {
        let mut session = self.snapshot().await?;
        if let Some(script) = self.layout().dialect.transactions.allow_long_reads {
            let script = script(
                limit.as_millis().clamp(1, i32::MAX as u128),
                &self.0.search_path,
            );
            session.link.execute(&script.into()).await?;
        }
        Ok(session)
    }

    /// Ends such a snapshot in which only our own statements have run. Where its timers last for the
    /// session, the connection goes too.
    pub(crate) async fn end_long_snapshot(&self, mut session: SqlSession<Lease>) -> Step<()> {
        match self.layout().dialect.scheme {
            counter_core::protocol::Scheme::Mysql => Ok(()),
            _ => counter_core::commit::Session::rollback(&mut session).await,
        }
    }

    async fn lease_with(
        &self,
        background: Option<OwnedSemaphorePermit>,
    ) -> Step<SqlSession<Lease>> {
        let stock = &self.0.stock;
        let permit = stock
            .permits
            .clone()
            .acquire_owned()
            .await
            .map_err(closed)?;
        let (permits, mut turn) = (Arc::new((permit, background)), None);
        let lease = loop {
            if turn.is_none() && self.is_server_full() {
                turn = Some(self.0.queue.lock().await);
            }
            let returned = stock.returned.notified();
            let idle = stock.idle.lock().pop();
            if let Some(connection) = idle {
                match Lease::new(stock.clone(), connection, permits.clone())
                    .revive()
                    .await
                {
                    Some(lease) => break lease,
                    None => continue,
                }
            }
            if let Some(rest) = self.rest_before_connecting() {
                let _ = timeout(rest, returned).await;
                continue;
            }
            // A task of its own, so that a caller who leaves does not leave it half made.
            let connecting = stock.runtime.spawn(self.clone().connect(permits.clone()));
            match self.unless_one_comes_back(connecting).await {
                Err(Failure::Blocked(error)) => self.note_full(&error),
                connected => break connected?,
            }
        };
        Ok(SqlSession::new(lease, self.statements().clone(), None))
    }

    /// A pooler in session mode that has no free session lets a client wait, perhaps for one of ours.
    async fn unless_one_comes_back(&self, mut connecting: JoinHandle<Step<Lease>>) -> Step<Lease> {
        loop {
            if let Ok(connected) = timeout(POOLER_PATIENCE, &mut connecting).await {
                return connected.map_err(closed)?;
            }
            if self.layout().dialect.pooler.is_some() && !self.0.stock.idle.lock().is_empty() {
                connecting.abort();
                let why =
                    "the pooler has no free session; raise its pool size, or lower max_connections";
                let full = Failure::Blocked(Error::new(ErrorKind::NotApplied, why));
                return connecting.await.unwrap_or(Err(full));
            }
        }
    }

    async fn connect(self, permits: Permits) -> Step<Lease> {
        let dialed = self.0.dialer.dial().await?;
        let mut lease = Lease::new(
            self.0.stock.clone(),
            self.0.stock.count_in(dialed.wire),
            permits,
        );
        let admitted = self.admit(&mut lease, &dialed.server);
        let silent = Error::new(ErrorKind::NotApplied, "a new connection gave no answer");
        let admitted = timeout(self.0.dialer.patience(), admitted).await;
        admitted
            .unwrap_or(Err(Failure::Lost(silent)))
            .inspect_err(|_| lease.spoil())?;
        Ok(lease)
    }

    /// After a failover or a change of DNS, a new connection may lead anywhere.
    async fn admit(&self, lease: &mut Lease, server: &Server) -> Step<()> {
        accept(&server.findings)?;
        let found = meta::load(lease, &self.layout().names, false).await;
        let found = found.map_err(|failure| match failure {
            // To a caller, `Blocked` would mean that the server is full.
            Failure::Blocked(error) => Failure::Conflict(error),
            other => other.map(|error| error.with_kind(ErrorKind::NotApplied)),
        })?;
        if found.map(|meta| meta.id) != Some(self.layout().id) {
            let message = format!(
                "{} now leads to another store than {}, which this process opened; restart it if that is meant",
                self.address().shown,
                self.layout().id
            );
            return Err(Failure::Rejected(Error::new(
                ErrorKind::NotApplied,
                message,
            )));
        }
        self.0
            .stock
            .packet_bytes
            .fetch_min(server.packet_bytes, Relaxed);
        let mut durability = self.0.durability.lock();
        if *durability != Durability::Volatile && *durability != server.durability {
            *durability = server.durability;
            server.log_warnings();
        }
        Ok(())
    }

    fn is_server_full(&self) -> bool {
        self.0
            .was_full
            .lock()
            .is_some_and(|at| at.elapsed() < FULL_MEMORY)
    }

    fn note_full(&self, error: &Error) {
        self.meter().note_setback(error);
        if !self.is_server_full() {
            tracing::warn!(%error, "the database has no room for another connection, so calls queue");
        }
        *self.0.was_full.lock() = Some(Instant::now());
    }

    /// With connections of our own, one will most likely come back before the server has room.
    fn rest_before_connecting(&self) -> Option<Duration> {
        let rest = match self.meter().connections.get() {
            0 => Duration::from_millis(50),
            _ => Duration::from_secs(1),
        };
        rest.checked_sub((*self.0.was_full.lock())?.elapsed())
    }

    pub(crate) fn close_unused(&self) {
        self.0.stock.close_unused(self.0.kept_idle);
    }

    pub(crate) async fn close(&self) {
        self.0.background.close();
        self.0.stock.close().await;
    }
}

fn closed(_: impl std::error::Error) -> Failure {
    Failure::Rejected(Error::closed())
}
