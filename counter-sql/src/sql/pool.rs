//! The store's own connections: how many there are, who gets them, and when they close.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use async_trait::async_trait;
use counter_core::{Durability, Error, ErrorKind, Severity, StoreId};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, Semaphore},
    task::JoinHandle,
    time::timeout,
};

use super::{
    SqlSession, Statements,
    dial::Dialer,
    inspect::{Server, accept},
    lease::{Connection, Lease, Permits},
    opening::read_meta,
    wire::{OwnedWire, Wire},
};
use crate::{
    meter::Meter,
    protocol::{Database, Failure, Session, Step},
};

/// One for commits and one for reads stay open when all is quiet.
const KEPT_IDLE: usize = 2;
pub(crate) const IDLE_LIFE: Duration = Duration::from_secs(2);
/// How long a server that had no room for a connection is remembered as full.
const FULL_MEMORY: Duration = Duration::from_secs(30);
const POOLER_PATIENCE: Duration = Duration::from_secs(1);
/// How long a server that does not answer gets to end a statement that we have abandoned.
const LONGEST_GOODBYE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    dialer: Dialer,
    statements: Arc<Statements>,
    id: StoreId,
    /// A socket works only while the runtime that made it runs, and a caller's may end.
    runtime: Handle,
    meter: Meter,
    limit: usize,
    /// An account with few connections may share them with other processes, so we keep none idle.
    kept_idle: usize,
    permits: Arc<Semaphore>,
    /// Scans, recounts and maintenance need one of these too, so commits and reads always have room.
    background: Arc<Semaphore>,
    idle: Mutex<Vec<Connection>>,
    returned: Notify,
    /// When the server last had no room for a connection.
    was_full: Mutex<Option<Instant>>,
    /// While it is full, callers take turns here.
    queue: tokio::sync::Mutex<()>,
    packet_bytes: AtomicUsize,
    durability: Mutex<Durability>,
}

fn background_share(limit: usize) -> usize {
    (limit / 6).max(1)
}

impl Pool {
    pub(crate) fn new(
        dialer: Dialer,
        server: &Server,
        statements: Statements,
        id: StoreId,
        limit: usize,
    ) -> Self {
        let allowed = server.account_connections.filter(|it| *it <= limit);
        let limit = allowed.unwrap_or(limit).max(1);
        Self(Arc::new(Shared {
            meter: Meter::new(dialer.deadline),
            dialer,
            statements: Arc::new(statements),
            id,
            runtime: Handle::current(),
            limit,
            kept_idle: allowed.map_or(KEPT_IDLE, |_| 0),
            permits: Arc::new(Semaphore::new(limit)),
            background: Arc::new(Semaphore::new(background_share(limit))),
            idle: Mutex::default(),
            returned: Notify::new(),
            was_full: Mutex::default(),
            queue: tokio::sync::Mutex::default(),
            packet_bytes: server.packet_bytes.into(),
            durability: server.durability.into(),
        }))
    }

    pub(crate) fn statements(&self) -> &Arc<Statements> {
        &self.0.statements
    }

    pub(super) fn address(&self) -> &crate::address::Address {
        &self.0.dialer.address
    }

    pub(crate) fn meter(&self) -> &Meter {
        &self.0.meter
    }

    pub(crate) fn deadline(&self) -> Duration {
        self.0.dialer.deadline
    }

    pub(crate) fn packet_bytes(&self) -> usize {
        self.0.packet_bytes.load(Relaxed)
    }

    /// As of the latest connection.
    pub(crate) fn durability(&self) -> Durability {
        *self.0.durability.lock()
    }

    /// Takes in the connection that opened the store.
    pub(crate) fn adopt(&self, wire: Box<dyn OwnedWire>) {
        self.keep(self.count_in(wire));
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
        if let Some(script) = self.statements().allow_long_reads(limit) {
            session.link.execute(&script.into()).await?;
        }
        Ok(session)
    }

    async fn lease_with(
        &self,
        background: Option<tokio::sync::OwnedSemaphorePermit>,
    ) -> Step<SqlSession<Lease>> {
        let permit = self
            .0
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
            let returned = self.0.returned.notified();
            let idle = self.0.idle.lock().pop();
            if let Some(connection) = idle {
                match Lease::new(self.clone(), connection, permits.clone())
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
            let connecting = self.0.runtime.spawn(self.clone().connect(permits.clone()));
            match self.unless_one_comes_back(connecting).await {
                Err(Failure::Blocked(error)) => self.note_full(&error),
                connected => break connected?,
            }
        };
        Ok(SqlSession::new(lease, self.0.statements.clone()))
    }

    /// A pooler in session mode that has no free session lets a client wait, perhaps for one of ours.
    async fn unless_one_comes_back(&self, mut connecting: JoinHandle<Step<Lease>>) -> Step<Lease> {
        loop {
            if let Ok(connected) = timeout(POOLER_PATIENCE, &mut connecting).await {
                return connected.map_err(closed)?;
            }
            if self.0.statements.is_pooled && !self.0.idle.lock().is_empty() {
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
        let mut lease = Lease::new(self.clone(), self.count_in(dialed.wire), permits);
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
        let found = read_meta(lease, &self.0.statements.tables, false).await;
        let found = found.map_err(|failure| match failure {
            // To a caller, `Blocked` would mean that the server is full.
            Failure::Blocked(error) => Failure::Conflict(error),
            other => other.map(|error| error.with_kind(ErrorKind::NotApplied)),
        })?;
        if found.map(|meta| meta.id) != Some(self.0.id) {
            let message = format!(
                "{} now leads to another store than {}, which this process opened; restart it if that is meant",
                self.0.dialer.address.shown, self.0.id
            );
            return Err(Failure::Rejected(Error::new(
                ErrorKind::NotApplied,
                message,
            )));
        }
        self.0.packet_bytes.fetch_min(server.packet_bytes, Relaxed);
        let mut durability = self.0.durability.lock();
        if *durability != Durability::Volatile && *durability != server.durability {
            *durability = server.durability;
            warn_of(server);
        }
        Ok(())
    }

    fn count_in(&self, wire: Box<dyn OwnedWire>) -> Connection {
        Connection {
            wire,
            last_used: Instant::now(),
            _counted: self.meter().note_connect(),
        }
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

    pub(super) fn keep(&self, connection: Connection) {
        if !self.0.permits.is_closed() {
            self.0.idle.lock().push(connection);
            self.0.returned.notify_waiters();
        }
    }

    /// The connection keeps `permit` until the server has let go of it.
    pub(super) fn hang_up(
        &self,
        connection: Connection,
        is_busy: bool,
        permit: impl Send + 'static,
    ) {
        let limit = self.0.dialer.statement_limit().min(LONGEST_GOODBYE);
        self.0.runtime.spawn(async move {
            let Connection { wire, _counted, .. } = connection;
            let _ = timeout(limit, wire.hang_up(is_busy)).await;
            drop((_counted, permit));
        });
    }

    pub(super) fn forget_idle(&self) {
        self.0.idle.lock().clear();
    }

    /// Closes the connections that have not been needed for a while.
    pub(crate) fn close_unused(&self) {
        let mut idle = self.0.idle.lock();
        while idle.len() > self.0.kept_idle
            && idle[0].last_used.elapsed() > IDLE_LIFE
            && let Ok(permit) = self.0.permits.clone().try_acquire_owned()
        {
            self.hang_up(idle.remove(0), false, permit);
        }
    }

    pub(crate) async fn close(&self) {
        self.0.permits.close();
        self.0.background.close();
        let idle = std::mem::take(&mut *self.0.idle.lock());
        // Two connections that close a SQLite file at once may each leave the log to the other.
        for connection in idle {
            let _ = timeout(Duration::from_secs(1), connection.wire.hang_up(false)).await;
        }
    }
}

pub(crate) fn warn_of(server: &Server) {
    for finding in server
        .findings
        .iter()
        .filter(|it| it.severity() == Severity::Warning)
    {
        tracing::warn!("{finding}");
    }
}

fn closed(_: impl std::error::Error) -> Failure {
    Failure::Rejected(Error::closed())
}

#[async_trait]
impl Database for Pool {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.lease().await?))
    }

    fn spare_sessions(&self) -> usize {
        if self.is_server_full() {
            0
        } else {
            self.0.limit / 4
        }
    }
}
