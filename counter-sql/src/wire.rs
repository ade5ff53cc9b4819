//! The least that a store needs of a driver: run a statement, and return rows or a raw error code.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{Error, commit::Step, protocol::Scheme};

/// A value on its way to the database.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Int(i64),
    Text(&'a str),
}

/// A statement's parameter. Only a dialect that asks for arrays gets them.
pub enum Parameter<'a> {
    One(Cell<'a>),
    Ints(Vec<i64>),
    Texts(Vec<&'a str>),
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub sql: &'a Arc<str>,
    pub parameters: &'a [Parameter<'a>],
    /// Whether the statement may stay on the server for its next use.
    pub stays_prepared: bool,
}

/// One row of a result. `None` is NULL, and an error says why the column has another type.
pub trait RawRow {
    fn width(&self) -> usize;

    fn int(&self, column: usize) -> Result<Option<i64>, String>;

    fn text(&self, column: usize) -> Result<Option<&str>, String>;
}

/// Sees each row. After a break the statement may still be running.
pub type Visit<'a> = &'a mut (dyn FnMut(&dyn RawRow) -> ControlFlow<()> + Send);

/// How a database names an error. Each fills in the parts that it has.
#[derive(Default)]
pub struct Code {
    /// The SQLSTATE.
    pub state: String,
    pub number: i64,
}

/// Why a request failed, as far as a driver can tell.
pub enum Fault {
    /// The database said so. The dialect knows what that means.
    Reported(Code, Error),
    /// The same, once the statement's commit had begun.
    ReportedInCommit(Code, Error),
    /// The driver could not make the request.
    Unsent(Error),
    Lost(Error),
}

impl Fault {
    pub(crate) fn into_error(self) -> Error {
        let (Self::Reported(_, error)
        | Self::ReportedInCommit(_, error)
        | Self::Unsent(error)
        | Self::Lost(error)) = self;
        error
    }
}

/// A connection.
#[async_trait]
pub trait Wire: Send {
    fn scheme(&self) -> Scheme;

    /// Runs statements that have no parameters, unprepared, and counts the rows that they give.
    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault>;

    /// Runs a statement to its end: SQLite commits, or fails to, only after the last row.
    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault>;
}

/// What is known of an idle connection without asking the server.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    /// The other side has not hung up.
    Sound,
    Broken,
    Unknown,
}

/// A connection of our own.
#[async_trait]
pub(crate) trait OwnedWire: Wire {
    /// Whether the server's session is shared with other clients between transactions.
    fn is_pooled(&self) -> bool {
        false
    }

    fn health(&self) -> Health {
        Health::Unknown
    }

    /// As [`query`](Wire::query), in a transaction of its own that the script `begin` starts, and
    /// still in one round trip. Only a connection behind a pooler needs that.
    async fn query_in_transaction(
        &mut self,
        _begin: &Arc<str>,
        request: Request<'_>,
        visit: Visit<'_>,
    ) -> Result<(), Fault> {
        self.query(request, visit).await
    }

    /// Waits, for at most `limit`, until a long read would do no harm.
    async fn before_long_read(&mut self, _limit: Duration) {}

    /// Returns once the server has ended the session, and any statement that it `is_busy` with.
    async fn hang_up(self: Box<Self>, is_busy: bool);
}

/// Makes connections to one database.
#[async_trait]
pub(crate) trait Connector: Send + Sync + 'static {
    /// Connects to one of the URL's hosts. A server that has no room is `Failure::Blocked`.
    async fn connect(&self, host: usize) -> Step<Box<dyn OwnedWire>>;
}
