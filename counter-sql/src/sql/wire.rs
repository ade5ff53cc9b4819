//! The least that the engine needs of a driver.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Key};

use super::Family;
use crate::protocol::{Failure, Step};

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

/// A connection.
#[async_trait]
pub trait Wire: Send {
    fn family(&self) -> Family;

    /// Runs statements that have no parameters, unprepared.
    async fn execute(&mut self, script: &Arc<str>) -> Step<()>;

    /// Runs a prepared statement to its end: SQLite commits, or fails to, only after the last row.
    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>>;
}

/// A connection of our own.
#[async_trait]
pub trait OwnedWire: Wire {
    async fn hang_up(self: Box<Self>);
}

/// Makes connections to one database.
#[async_trait]
pub trait Connector: Send + Sync + 'static {
    async fn connect(&self) -> Step<Box<dyn OwnedWire>>;
}

/// The failure for stored data that we did not write.
pub fn malformed(what: impl std::fmt::Display) -> Failure {
    let message = format!("the counter tables hold a malformed {what}");
    Failure::Rejected(Error::new(ErrorKind::Invalid, message))
}
