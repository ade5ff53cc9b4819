//! One of the pool's connections, while somebody uses it.
//!
//! sqlx's pool pings on every release, and takes back a MySQL connection whose BEGIN was cancelled.
//! Here a connection goes back only when it is idle and outside a transaction. Any other is closed,
//! which makes the server roll back, and counts against the limit until the server has done so.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind,
    commit::{Failure, Step},
};
use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::stock::{Connection, Stock};
use crate::{
    dialect::Dialect,
    link::Link,
    meter::Level,
    wire::{Fault, Health, OwnedWire, Request, Visit},
};

/// A firewall may have forgotten a connection that was idle for longer, and then no answer comes.
const LONG_IDLE: Duration = Duration::from_secs(1);
/// Where we cannot see that the server has hung up, a connection that was idle for longer is tried
/// before a write is risked on it.
const SHORT_IDLE: Duration = Duration::from_millis(5);

/// The right to one connection.
pub(super) type Permits = Arc<(OwnedSemaphorePermit, Option<OwnedSemaphorePermit>)>;

#[derive(Clone, Copy, PartialEq)]
enum State {
    Ready,
    /// A request is in flight, or was when its caller left.
    Busy,
    /// Not to be used again.
    Spoilt,
}

pub(crate) struct Lease {
    stock: Arc<Stock>,
    /// `None` only while the lease is dropped.
    connection: Option<Connection>,
    state: State,
    in_transaction: bool,
    permits: Permits,
    _counted: Level,
}

impl Lease {
    pub(super) fn new(stock: Arc<Stock>, connection: Connection, permits: Permits) -> Self {
        Self {
            _counted: stock.meter.busy_connections.raise(),
            stock,
            connection: Some(connection),
            state: State::Ready,
            in_transaction: false,
            permits,
        }
    }

    /// The lease, unless its connection has broken while it was idle.
    pub(super) async fn revive(mut self) -> Option<Self> {
        let connection = self.connection.as_ref()?;
        let is_remote = self.dialect().is_remote;
        let is_usable = match connection.wire.health() {
            Health::Broken => false,
            _ if is_remote && connection.last_used.elapsed() > LONG_IDLE => self.answers().await,
            _ => true,
        };
        if !is_usable {
            // Nothing is running on it, so it need not keep its permit while it closes.
            let broken = self.connection.take();
            // A connection to a file may have the only copy of the latest commits, which it then saves.
            if let Some(connection) = broken.filter(|_| !is_remote) {
                connection.wire.hang_up(false).await;
            }
            self.stock.forget_idle();
        }
        is_usable.then_some(self)
    }

    async fn answers(&mut self) -> bool {
        let probe = "/* counter-store */ SELECT 1".into();
        matches!(timeout(LONG_IDLE, self.execute(&probe)).await, Ok(Ok(_)))
    }

    pub(super) async fn before_long_read(&mut self, limit: Duration) -> Step<()> {
        self.start()?.before_long_read(limit).await;
        self.finish(Ok(()))
    }

    fn start(&mut self) -> Step<&mut dyn OwnedWire> {
        let lost = || Failure::Lost(Error::new(ErrorKind::NotApplied, "the connection was lost"));
        let is_ready = self.state == State::Ready;
        let connection = self
            .connection
            .as_mut()
            .filter(|_| is_ready)
            .ok_or_else(lost)?;
        self.state = State::Busy;
        Ok(connection.wire.as_mut())
    }

    fn finish<T>(&mut self, result: Result<T, Fault>) -> Step<T> {
        let result = result.map_err(|fault| self.dialect().failure(fault));
        self.state = State::Ready;
        if let Some(connection) = &mut self.connection {
            connection.last_used = Instant::now();
        }
        match &result {
            Err(Failure::Lost(_)) => self.give_up(),
            // After a failover the old primary refuses writes; a new connection may find the new one.
            Err(Failure::Rejected(_)) => self.state = State::Spoilt,
            Err(Failure::Blocked(cause) | Failure::Conflict(cause)) => {
                self.stock.meter.note_lock_wait(cause)
            }
            _ => {}
        }
        result
    }

    /// Closes the connection after this use. A busy one is closed anyway, once its request has ended.
    pub(super) fn spoil(&mut self) {
        if self.state == State::Ready {
            self.state = State::Spoilt;
        }
    }
}

#[async_trait]
impl Link for Lease {
    fn dialect(&self) -> &'static Dialect {
        self.stock.statements.layout.dialect
    }

    fn packet_bytes(&self) -> usize {
        self.stock.packet_bytes.load(Relaxed)
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<usize> {
        let result = self.start()?.execute(script).await;
        self.finish(result)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Step<()> {
        let begin = self
            .stock
            .statements
            .begin_alone
            .clone()
            .filter(|_| !self.in_transaction);
        let result = match (self.start()?, begin) {
            (wire, Some(begin)) => wire.query_in_transaction(&begin, request, visit).await,
            (wire, None) => wire.query(request, visit).await,
        };
        self.finish(result)
    }

    fn note_commit(&mut self) {
        self.stock.meter.note_write();
    }

    fn set_in_transaction(&mut self, open: bool) {
        self.in_transaction = open;
    }

    fn give_up(&mut self) {
        self.spoil();
        // What broke one connection has most likely broken the others.
        self.stock.forget_idle();
    }

    async fn before_writing(&mut self) -> Step<()> {
        let is_doubtful = |it: &Connection| {
            it.last_used.elapsed() > SHORT_IDLE && it.wire.health() != Health::Sound
        };
        if self.connection.as_ref().is_some_and(is_doubtful) && !self.answers().await {
            let error = Error::new(ErrorKind::NotApplied, "the connection broke while idle");
            return Err(Failure::Conflict(error));
        }
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(connection) = self.connection.take() else {
            return;
        };
        match (self.state, self.in_transaction) {
            (State::Ready, false) => self.stock.keep(connection),
            (state, _) => {
                self.stock
                    .hang_up(connection, state == State::Busy, self.permits.clone())
            }
        }
    }
}
