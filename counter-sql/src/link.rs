//! A connection together with its dialect, which turns the driver's faults into failures.

use std::{ops::ControlFlow, sync::Arc};

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind,
    commit::{Failure, Step},
};

use crate::{
    columns::{Columns, decode},
    dialect::Dialect,
    failures::{malformed, transaction_ended},
    wire::{Database, Fault, OwnedWire, Parameter, RawRow, Request, Visit, Wire},
};

/// What a part of a long input may weigh, unless the server takes less.
pub(crate) const USUAL_PACKET_BYTES: usize = 2 << 20;

/// A connection, ours or the caller's.
#[async_trait]
pub(crate) trait Link: Send {
    fn dialect(&self) -> &'static Dialect;

    /// The most that one request may weigh.
    fn packet_bytes(&self) -> usize;

    /// See [`OwnedWire::execute`]. On the caller's connection the script must be one statement.
    async fn execute(&mut self, script: &Arc<str>) -> Step<usize>;

    /// See [`Wire::query`].
    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Step<()>;

    /// Makes sure that a write would not be sent in vain, or outside its transaction.
    async fn before_writing(&mut self) -> Step<()>;

    /// Notes that a transaction of ours is starting, or has ended.
    fn set_in_transaction(&mut self, _open: bool) {}

    /// Notes that such a transaction is to be committed.
    fn note_commit(&mut self) {}

    /// Notes that the connection does not lead where it should.
    fn give_up(&mut self) {}
}

/// Takes all the rows of a request. It runs to its end even if one of them is malformed.
pub(crate) async fn collect<R: Columns>(
    link: &mut dyn Link,
    request: Request<'_>,
    rows: &mut Vec<Step<R>>,
) -> Step<()> {
    let mut keep = |row: &dyn RawRow| {
        rows.push(decode(row));
        ControlFlow::Continue(())
    };
    link.query(request, &mut keep).await
}

/// Visits more rows than memory should hold. After a failure the connection is to be closed.
pub(crate) async fn for_each<R: Columns>(
    link: &mut dyn Link,
    sql: &str,
    parameters: &[Parameter<'_>],
    mut visit: impl FnMut(R) -> Step<()> + Send,
) -> Step<()> {
    let mut visited = Ok(());
    let mut take = |row: &dyn RawRow| {
        visited = decode(row).and_then(&mut visit);
        match visited {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    };
    let sql = &sql.into();
    link.query(once(sql, parameters), &mut take)
        .await
        .and(visited)
}

/// The rows of a statement that is run rarely.
pub(crate) async fn rows<R: Columns>(
    link: &mut dyn Link,
    sql: &str,
    parameters: &[Parameter<'_>],
) -> Step<Vec<R>> {
    let mut rows = Vec::new();
    collect(link, once(&sql.into(), parameters), &mut rows).await?;
    rows.into_iter().collect()
}

/// The row of such a statement, which has no parameters and always gives one.
pub(crate) async fn row<R: Columns>(link: &mut dyn Link, sql: &str) -> Step<R> {
    let row = rows(link, sql, &[]).await?.pop();
    row.ok_or_else(|| malformed("set of rows"))
}

fn once<'a>(sql: &'a Arc<str>, parameters: &'a [Parameter<'a>]) -> Request<'a> {
    Request {
        sql,
        parameters,
        stays_prepared: false,
    }
}

/// Whose connection a link has borrowed.
enum Lent<'a> {
    Ours(&'a mut dyn OwnedWire),
    Callers(&'a mut dyn Wire),
}

/// A connection outside the pool: the caller's, or one that is being opened.
pub(crate) struct Borrowed<'a> {
    lent: Lent<'a>,
    dialect: &'static Dialect,
    packet_bytes: usize,
    is_known_open: bool,
}

impl<'a> Borrowed<'a> {
    pub(crate) fn new(wire: &'a mut dyn OwnedWire, dialect: &'static Dialect) -> Self {
        Self::of(Lent::Ours(wire), dialect)
    }

    pub(crate) fn from_caller(wire: &'a mut dyn Wire, dialect: &'static Dialect) -> Self {
        Self::of(Lent::Callers(wire), dialect)
    }

    fn of(lent: Lent<'a>, dialect: &'static Dialect) -> Self {
        Self {
            lent,
            dialect,
            packet_bytes: USUAL_PACKET_BYTES,
            is_known_open: false,
        }
    }

    fn wire(&mut self) -> &mut dyn Wire {
        match &mut self.lent {
            Lent::Ours(wire) => &mut **wire,
            Lent::Callers(wire) => &mut **wire,
        }
    }

    /// The other databases are always asked, as they can end a transaction unknown to the driver.
    async fn check_postgres_has_begun(&mut self) -> Step<()> {
        const NO_ACTIVE_TRANSACTION: &str = "25P01";
        let Lent::Callers(wire) = &mut self.lent else {
            return Ok(());
        };
        if wire.database() != Database::Postgres
            || self.is_known_open
            || wire.is_surely_in_transaction()
        {
            return Ok(());
        }
        let probe = "SAVEPOINT counter_store; RELEASE counter_store";
        wire.run_script(probe).await.map_err(|fault| match fault {
            Fault::Reported(code, _) if code.state == NO_ACTIVE_TRANSACTION => not_begun(),
            other => self.dialect.failure(other),
        })?;
        self.is_known_open = true;
        Ok(())
    }

    pub(crate) fn with_packet_bytes(self, packet_bytes: usize) -> Self {
        Self {
            packet_bytes,
            ..self
        }
    }
}

#[async_trait]
impl Link for Borrowed<'_> {
    fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    fn packet_bytes(&self) -> usize {
        self.packet_bytes
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<usize> {
        if let Lent::Ours(wire) = &mut self.lent {
            let rows = wire.execute(script).await;
            return rows.map_err(|fault| self.dialect.failure(fault));
        }
        let mut rows = 0;
        let mut count = |_: &dyn RawRow| {
            rows += 1;
            ControlFlow::Continue(())
        };
        let request = Request {
            stays_prepared: true,
            ..once(script, &[])
        };
        self.query(request, &mut count).await.map(|()| rows)
    }

    async fn query(&mut self, mut request: Request<'_>, visit: Visit<'_>) -> Step<()> {
        self.check_postgres_has_begun().await?;
        // Behind a pooler, a statement that stays prepared would be run by other clients.
        request.stays_prepared &= self.dialect.pooler.is_none();
        let done = self.wire().query(request, visit).await;
        done.map_err(|fault| self.dialect.failure(fault))
    }

    async fn before_writing(&mut self) -> Step<()> {
        let Some(probe) = self.dialect.transactions.probe else {
            return Ok(());
        };
        if std::mem::replace(&mut self.is_known_open, true) {
            return Ok(());
        }
        let probed = self.wire().run_script(probe.script).await;
        let is_open = match probed.map_err(|fault| self.dialect.failure(fault)) {
            Ok(()) => probe.succeeds_inside,
            Err(Failure::Rejected(_)) => !probe.succeeds_inside,
            Err(failure) => return Err(failure),
        };
        match is_open {
            true => Ok(()),
            false if self.wire().is_surely_in_transaction() => Err(transaction_ended()),
            false => Err(not_begun()),
        }
    }
}

fn not_begun() -> Failure {
    let message = "the connection has no open transaction: none was begun, or it has already ended; nothing was counted";
    Failure::Rejected(Error::new(ErrorKind::TransactionAborted, message))
}
