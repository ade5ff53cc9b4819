//! The least that the engine needs of a driver.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Key};

use super::Family;
use crate::{
    address::Address,
    protocol::{Failure, Step},
};

/// A value on its way to the database.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(untagged)]
pub enum Cell<'a> {
    Int(i64),
    Text(&'a str),
}

/// A statement's parameter. Only PostgreSQL gets arrays.
pub enum Parameter<'a> {
    One(Cell<'a>),
    Ints(Vec<i64>),
    Texts(Vec<&'a str>),
}

/// The columns of a result: texts, and then integers. None is ever NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub texts: usize,
    pub ints: usize,
}

/// One row of a result.
#[derive(Debug)]
pub struct Record {
    pub texts: Vec<String>,
    pub ints: [i64; 6],
}

impl Record {
    /// A row of this shape, from a driver's ways to read a column by its index.
    pub fn decode<E>(
        shape: Shape,
        text: impl Fn(usize) -> Result<String, E>,
        int: impl Fn(usize) -> Result<i64, E>,
    ) -> Result<Self, E> {
        let texts = (0..shape.texts).map(text).collect::<Result<_, _>>()?;
        let mut ints = [0; 6];
        for (at, number) in ints.iter_mut().enumerate().take(shape.ints) {
            *number = int(shape.texts + at)?;
        }
        Ok(Self { texts, ints })
    }

    /// The key in the first three texts.
    pub fn key(&self) -> Step<Key> {
        Key::from_parts(&self.texts[0], &self.texts[1], &self.texts[2])
            .map_err(|error| malformed(format!("key ({})", error.message())))
    }
}

/// Puts records in the order of the sorted input that they answer, one each.
pub(super) fn in_order(mut records: Vec<Record>, count: usize) -> Step<Vec<Record>> {
    if records.len() != count {
        return Err(malformed("set of rows"));
    }
    records.sort_unstable_by(|a, b| a.texts.cmp(&b.texts));
    Ok(records)
}

/// What a part of a long input may weigh, unless the server takes less.
pub(crate) const USUAL_PACKET_BYTES: usize = 2 << 20;

pub type Visit<'a> = &'a mut (dyn FnMut(Record) -> Step<()> + Send);

/// A connection.
#[async_trait]
pub trait Wire: Send {
    fn family(&self) -> Family;

    /// The most that one request may weigh.
    fn packet_bytes(&self) -> usize {
        USUAL_PACKET_BYTES
    }

    /// Runs statements that have no parameters, unprepared, and counts the rows that they give.
    async fn execute(&mut self, script: &Arc<str>) -> Step<usize>;

    /// Runs a prepared statement to its end: SQLite commits, or fails to, only after the last row.
    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>>;

    /// As [`query`](Self::query), for more rows than memory should hold.
    async fn for_each(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
        visit: Visit<'_>,
    ) -> Step<()> {
        self.query(sql, parameters, shape)
            .await?
            .into_iter()
            .try_for_each(visit)
    }

    /// As [`query`](Self::query), and leaves no statement on the server.
    async fn query_once(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        self.query(sql, parameters, shape).await
    }
}

/// The rows of a statement without parameters.
pub(crate) async fn rows(
    wire: &mut dyn Wire,
    sql: &str,
    texts: usize,
    ints: usize,
) -> Step<Vec<Record>> {
    wire.query_once(&sql.into(), &[], Shape { texts, ints })
        .await
}

/// The row of a statement that always gives one.
pub(crate) async fn row(wire: &mut dyn Wire, sql: &str, texts: usize, ints: usize) -> Step<Record> {
    let row = rows(wire, sql, texts, ints).await?.pop();
    row.ok_or_else(|| malformed("set of rows"))
}

/// What is known of an idle connection without asking the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    /// The other side has not hung up.
    Sound,
    Broken,
    Unknown,
}

/// A connection of our own.
#[async_trait]
pub trait OwnedWire: Wire {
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
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        self.query(sql, parameters, shape).await
    }

    /// Waits, for at most `limit`, until a long read would do no harm.
    async fn before_long_read(&mut self, _limit: Duration) {}

    /// Returns once the server has ended the session, and any statement that it `is_busy` with.
    async fn hang_up(self: Box<Self>, is_busy: bool);
}

/// Makes connections to one database.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    /// Connects to one of the URL's hosts. A server that has no room is [`Failure::Blocked`].
    async fn connect(&self, host: usize) -> Step<Box<dyn OwnedWire>>;
}

/// How the server's list of sessions shows ours.
pub(crate) fn connection_name(address: &Address) -> &str {
    address
        .application_name
        .as_deref()
        .unwrap_or("counter-store")
}

/// Text as hexadecimal digits, which neither SQL nor our templates act on.
pub(crate) fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// The failure for stored data that we did not write.
pub fn malformed(what: impl std::fmt::Display) -> Failure {
    let message = format!("the counter tables hold a malformed {what}");
    Failure::Rejected(Error::new(ErrorKind::Invalid, message))
}
