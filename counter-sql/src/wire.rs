//! The least that a store needs of a driver: run a statement, and return rows or a raw error code.

use std::{borrow::Cow, error::Error as StdError, ops::ControlFlow, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, commit::Step};

/// A connection that runs the store's statements. Whatever implements it can be passed to
/// [`apply_in`](crate::SqlStore::apply_in) as the caller's transaction.
///
/// Every call must go to the same session of the database, and none may be retried.
#[async_trait]
pub trait Wire: Send {
    /// The kind of database at the other end.
    fn database(&self) -> Database;

    /// Whether the driver knows that it has begun a transaction, and has not ended it. Otherwise
    /// the store asks the server before it counts, which costs PostgreSQL one more round trip.
    fn is_surely_in_transaction(&mut self) -> bool {
        false
    }

    /// Runs statements that semicolons separate, without preparing them. They have no parameters.
    async fn run_script(&mut self, script: &str) -> Result<(), Fault>;

    /// Runs one statement to its end, and shows each of its rows to `visit`. It may have none.
    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault>;
}

/// A kind of database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Database {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    Mysql,
}

/// A value on its way to the database.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Cell<'a> {
    Int(i64),
    Text(&'a str),
}

/// A statement's parameter. Only a dialect that asks for arrays gets them.
#[derive(Debug)]
pub(crate) enum Parameter<'a> {
    One(Cell<'a>),
    Ints(Vec<i64>),
    Texts(Vec<&'a str>),
}

/// The value of a parameter. It is never NULL, and only PostgreSQL gets arrays.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A `bigint`.
    Int(i64),
    /// A `text`.
    Text(&'a str),
    /// A `bigint[]`.
    Ints(&'a [i64]),
    /// A `text[]`.
    Texts(&'a [&'a str]),
}

/// A statement with its parameters.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub(crate) sql: &'a Arc<str>,
    pub(crate) parameters: &'a [Parameter<'a>],
    pub(crate) stays_prepared: bool,
}

impl<'a> Request<'a> {
    /// The statement's text. Its parameters are `$1`, `$2` and so on for PostgreSQL, and else `?`.
    pub fn sql(self) -> &'a str {
        self.sql
    }

    /// The values of the parameters, in order. PostgreSQL must be told their types.
    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.parameters.iter().map(|parameter| match parameter {
            Parameter::One(Cell::Int(number)) => Value::Int(*number),
            Parameter::One(Cell::Text(text)) => Value::Text(text),
            Parameter::Ints(numbers) => Value::Ints(numbers),
            Parameter::Texts(texts) => Value::Texts(texts),
        })
    }

    /// Whether the statement may stay on the server for its next use. Behind a pooler it may not,
    /// because other clients would find it there.
    pub fn may_stay_prepared(self) -> bool {
        self.stays_prepared
    }
}

/// A column's value, which is `None` for NULL, or else why it cannot be read as that type.
pub type Column<T> = Result<Option<T>, Box<dyn StdError + Send + Sync>>;

/// One row of a result. Its columns are numbered from 0.
pub trait RawRow {
    /// The number of columns.
    fn width(&self) -> usize;

    /// Reads an integer, of any width.
    fn int(&self, column: usize) -> Column<i64>;

    /// Reads a text. MySQL sends it as bytes, which are UTF-8.
    fn text(&self, column: usize) -> Column<Cow<'_, str>>;
}

/// Sees each row. After a break it wants no more, and the statement may be left running.
pub type Visit<'a> = &'a mut (dyn FnMut(&dyn RawRow) -> ControlFlow<()> + Send);

/// How a database names an error. Each fills in the parts that it has.
#[derive(Debug, Default)]
pub struct Code {
    /// The SQLSTATE.
    pub(crate) state: String,
    pub(crate) number: i64,
}

/// Why a request failed, as far as a driver can tell.
#[derive(Debug)]
#[non_exhaustive]
pub enum Fault {
    /// The database said so. The dialect knows what that means.
    #[doc(hidden)]
    #[non_exhaustive]
    Reported(Code, Error),
    /// The same, once the statement's commit had begun.
    #[doc(hidden)]
    #[non_exhaustive]
    ReportedInCommit(Code, Error),
    /// The driver could not make the request.
    #[doc(hidden)]
    #[non_exhaustive]
    Unsent(Error),
    #[doc(hidden)]
    #[non_exhaustive]
    Lost(Error),
}

impl Fault {
    /// An error that the database has reported, with its raw code.
    ///
    /// `sqlstate` has five characters, and is empty for SQLite. `number` is MySQL's error number or
    /// SQLite's extended result code, and 0 for PostgreSQL.
    pub fn reported(
        sqlstate: &str,
        number: i64,
        cause: impl StdError + Send + Sync + 'static,
    ) -> Self {
        let state = sqlstate.to_owned();
        Self::Reported(Code { state, number }, error_of(cause))
    }

    /// Any other failure, such as a broken connection.
    pub fn other(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::Lost(error_of(Arc::<dyn StdError + Send + Sync>::from(
            cause.into(),
        )))
    }

    pub(crate) fn into_error(self) -> Error {
        let (Self::Reported(_, error)
        | Self::ReportedInCommit(_, error)
        | Self::Unsent(error)
        | Self::Lost(error)) = self;
        error
    }
}

fn error_of(cause: impl StdError + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::NotApplied, cause.to_string()).with_source(cause)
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
    /// As [`run_script`](Wire::run_script), and counts the rows, which not every driver can.
    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault>;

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
