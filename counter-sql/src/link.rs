//! A connection together with its dialect, which turns the driver's faults into failures.

use std::{ops::ControlFlow, sync::Arc};

use async_trait::async_trait;
use counter_core::commit::{Failure, Step};

use crate::{
    columns::{Columns, decode},
    dialect::Dialect,
    failures::{malformed, transaction_ended},
    wire::{Parameter, RawRow, Request, Visit, Wire},
};

/// What a part of a long input may weigh, unless the server takes less.
pub(crate) const USUAL_PACKET_BYTES: usize = 2 << 20;

/// A connection, ours or the caller's.
#[async_trait]
pub(crate) trait Link: Send {
    fn dialect(&self) -> &'static Dialect;

    /// The most that one request may weigh.
    fn packet_bytes(&self) -> usize;

    /// See [`Wire::execute`].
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

/// A connection outside the pool: the caller's, or one that is being opened.
pub(crate) struct Borrowed<'a> {
    wire: &'a mut dyn Wire,
    dialect: &'static Dialect,
    packet_bytes: usize,
    is_known_open: bool,
}

impl<'a> Borrowed<'a> {
    pub(crate) fn new(wire: &'a mut dyn Wire, dialect: &'static Dialect) -> Self {
        Self {
            wire,
            dialect,
            packet_bytes: USUAL_PACKET_BYTES,
            is_known_open: false,
        }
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
        let rows = self.wire.execute(script).await;
        rows.map_err(|fault| self.dialect.failure(fault))
    }

    async fn query(&mut self, mut request: Request<'_>, visit: Visit<'_>) -> Step<()> {
        // Behind a pooler, a statement that stays prepared would be run by other clients.
        request.stays_prepared &= self.dialect.pooler.is_none();
        let done = self.wire.query(request, visit).await;
        done.map_err(|fault| self.dialect.failure(fault))
    }

    async fn before_writing(&mut self) -> Step<()> {
        let was_known_open = std::mem::replace(&mut self.is_known_open, true);
        let Some(probe) = self.dialect.transactions.probe.filter(|_| !was_known_open) else {
            return Ok(());
        };
        match (
            self.execute(&probe.script.into()).await,
            probe.succeeds_inside,
        ) {
            (Ok(_), true) | (Err(Failure::Rejected(_)), false) => Ok(()),
            (Ok(_) | Err(Failure::Rejected(_)), _) => Err(transaction_ended()),
            (Err(failure), _) => Err(failure),
        }
    }
}
