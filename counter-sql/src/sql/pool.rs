//! The store's own connections.
//!
//! sqlx's pool pings on every release, and takes back a MySQL connection whose BEGIN was cancelled.
//! Here a connection comes back only when it is idle and outside a transaction; any other is
//! dropped, which makes the server roll back.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Family, SqlSession, Statements,
    session::Link,
    wire::{Connector, OwnedWire, Parameter, Record, Shape, Wire},
};
use crate::protocol::{Database, Failure, Session, Step};

/// A main lane, four slow lanes and a read lane, with room for scans, chunks and maintenance.
const MOST_CONNECTIONS: usize = 12;

/// A connection idle for longer is tried first. An add sent to one that the server has closed
/// would have an unknown outcome.
const TRUSTED_IDLE_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Pool(Arc<Shared>);

struct Shared {
    connector: Box<dyn Connector>,
    statements: Arc<Statements>,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<(Box<dyn OwnedWire>, Instant)>>,
}

pub(crate) struct Lease {
    pool: Pool,
    /// `None` while a call is in flight, and for good if that call is cancelled or lost.
    wire: Option<Box<dyn OwnedWire>>,
    in_transaction: bool,
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    pub(crate) fn new(connector: Box<dyn Connector>, statements: Statements) -> Self {
        Self(Arc::new(Shared {
            connector,
            statements: Arc::new(statements),
            permits: Arc::new(Semaphore::new(MOST_CONNECTIONS)),
            idle: Mutex::default(),
        }))
    }

    pub(crate) fn statements(&self) -> &Arc<Statements> {
        &self.0.statements
    }

    /// Takes in a connection that is outside a transaction.
    pub(crate) fn keep(&self, wire: Box<dyn OwnedWire>) {
        if !self.0.permits.is_closed() {
            self.0.idle.lock().push((wire, Instant::now()));
        }
    }

    pub(crate) async fn lease(&self) -> Step<SqlSession<Lease>> {
        let permit = self.0.permits.clone().acquire_owned().await;
        let permit = permit.map_err(|_| Failure::Rejected(Error::closed()))?;
        let wire = match self.idle_wire().await {
            Some(wire) => wire,
            None => self.0.connector.connect().await?,
        };
        let lease = Lease {
            pool: self.clone(),
            wire: Some(wire),
            in_transaction: false,
            _permit: permit,
        };
        Ok(SqlSession::new(lease, self.0.statements.clone()))
    }

    async fn idle_wire(&self) -> Option<Box<dyn OwnedWire>> {
        let (mut wire, since) = self.0.idle.lock().pop()?;
        let trusted = wire.family() == Family::Sqlite || since.elapsed() < TRUSTED_IDLE_TIME;
        if trusted {
            return Some(wire);
        }
        // A firewall may have forgotten the connection, and then no answer ever comes.
        let probe = "SELECT 1".into();
        let answer = tokio::time::timeout(TRUSTED_IDLE_TIME, wire.execute(&probe)).await;
        if matches!(answer, Ok(Ok(()))) {
            return Some(wire);
        }
        self.forget_idle();
        None
    }

    /// What broke one connection has most likely broken the others.
    fn forget_idle(&self) {
        self.0.idle.lock().clear();
    }

    pub(crate) async fn close(&self) {
        self.0.permits.close();
        let idle = std::mem::take(&mut *self.0.idle.lock());
        for (wire, _) in idle {
            wire.hang_up().await;
        }
    }
}

#[async_trait]
impl Database for Pool {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.lease().await?))
    }
}

impl Lease {
    fn take_wire(&mut self) -> Step<Box<dyn OwnedWire>> {
        let lost = || Error::new(ErrorKind::NotApplied, "the connection was lost");
        self.wire.take().ok_or_else(|| Failure::Lost(lost()))
    }

    fn finish<T>(&mut self, wire: Box<dyn OwnedWire>, result: Step<T>) -> Step<T> {
        match result {
            Err(Failure::Lost(_)) => self.pool.forget_idle(),
            // After a failover the old primary refuses writes; a new connection may find the new one.
            Err(Failure::Rejected(_)) => {}
            _ => self.wire = Some(wire),
        }
        result
    }
}

#[async_trait]
impl Wire for Lease {
    fn family(&self) -> Family {
        self.pool.0.statements.dialect.family()
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<()> {
        let mut wire = self.take_wire()?;
        let result = wire.execute(script).await;
        self.finish(wire, result)
    }

    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let mut wire = self.take_wire()?;
        let result = wire.query(sql, parameters, shape).await;
        self.finish(wire, result)
    }
}

impl Link for Lease {
    fn wire(&mut self) -> &mut dyn Wire {
        self
    }

    fn set_in_transaction(&mut self, open: bool) {
        self.in_transaction = open;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(wire) = self.wire.take().filter(|_| !self.in_transaction) {
            self.pool.keep(wire);
        }
    }
}
