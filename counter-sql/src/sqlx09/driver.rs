//! The wire over any sqlx driver.

use std::{fmt::Display, sync::Arc};

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Result, protocol::redact_url};
use sqlx::{
    Arguments, AssertSqlSafe, ColumnIndex, ConnectOptions, Connection, Database, Decode, Encode,
    Executor, IntoArguments, Row, Type,
    error::{BoxDynError, DatabaseError},
};

use crate::{
    protocol::{Failure, Step},
    sql::{
        Family,
        wire::{Cell, Connector, OwnedWire, Parameter, Record, Shape, Wire},
    },
    transaction::{Sealed, Transaction},
};

pub(super) type Options<DB> = <<DB as Database>::Connection as Connection>::Options;

/// What differs between drivers.
pub trait Driver: Database {
    const FAMILY: Family;
    /// Run on each of our own connections.
    const SET_UP: Option<&str> = None;

    fn tune(options: Options<Self>) -> Options<Self> {
        options
    }

    /// Sorts an error that the database reported; `error` describes it.
    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure;

    fn bind_array(_: &mut Self::Arguments, _: &Parameter<'_>) -> Result<(), BoxDynError> {
        Err("this database has no arrays".into())
    }

    /// The connection as a wire; only a concrete driver can show that it meets the bounds.
    fn wire(connection: &mut Self::Connection) -> &mut dyn Wire;

    fn own(connection: Self::Connection) -> Box<dyn OwnedWire>;
}

impl<DB: Driver> Sealed for sqlx::Transaction<'_, DB> {
    fn wire(&mut self) -> &mut dyn Wire {
        DB::wire(self)
    }
}

impl<DB: Driver> Transaction for sqlx::Transaction<'_, DB> {}

struct Dialer<DB: Driver> {
    options: Options<DB>,
    place: String,
}

pub(super) fn connector<DB: Driver>(url: &str) -> Result<Box<dyn Connector>> {
    let place = redact_url(url);
    let malformed =
        |why: &dyn Display| Error::invalid(format!("the database URL {place} is malformed: {why}"));
    if DB::FAMILY != Family::Sqlite && has_stray_password(url) {
        return Err(malformed(
            &"write a password as user:password@host, and options after a `?`",
        ));
    }
    let options = url
        .parse::<Options<DB>>()
        .map_err(|error| malformed(&error))?;
    let options = DB::tune(options).disable_statement_logging();
    Ok(Box::new(Dialer::<DB> { options, place }))
}

/// A server repeats a wrong database name in its error, and sqlx logs the options that it ignores.
fn has_stray_password(url: &str) -> bool {
    let is_stray = |name: &str| {
        let lower = name.to_lowercase();
        name != "password" && (lower.contains("pass") || lower.contains("pwd"))
    };
    url::Url::parse(url).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default();
        host.contains('=')
            || url.path().contains('=')
            || url.query_pairs().any(|(name, _)| is_stray(&name))
    })
}

#[async_trait]
impl<DB: Driver> Connector for Dialer<DB> {
    async fn connect(&self) -> Step<Box<dyn OwnedWire>> {
        let connection = self.options.connect().await.map_err(|cause| {
            let message = format!("cannot connect to {}: {}", self.place, describe(&cause));
            failure::<DB>(message, cause)
        })?;
        let mut wire = DB::own(connection);
        if let Some(script) = DB::SET_UP {
            wire.execute(&script.into()).await?;
        }
        Ok(wire)
    }
}

#[async_trait]
impl<C, DB> Wire for C
where
    C: Connection<Database = DB>,
    DB: Driver<Connection = C>,
    DB::Arguments: IntoArguments<DB>,
    for<'c> &'c mut C: Executor<'c, Database = DB>,
    for<'a> i64: Type<DB> + Encode<'a, DB> + Decode<'a, DB>,
    for<'a> &'a str: Type<DB> + Encode<'a, DB>,
    for<'a> String: Decode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn family(&self) -> Family {
        DB::FAMILY
    }

    async fn execute(&mut self, script: &Arc<str>) -> Step<()> {
        let done = Executor::execute(self, AssertSqlSafe(script.clone())).await;
        done.map(drop).map_err(failed::<DB>)
    }

    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let mut arguments = DB::Arguments::default();
        for parameter in parameters {
            let bound = match parameter {
                Parameter::One(Cell::Int(number)) => arguments.add(*number),
                Parameter::One(Cell::Text(text)) => arguments.add(*text),
                array => DB::bind_array(&mut arguments, array),
            };
            bound.map_err(|cause| failed::<DB>(sqlx::Error::Encode(cause)))?;
        }
        let query = sqlx::query_with(AssertSqlSafe(sql.clone()), arguments);
        let rows = query.fetch_all(self).await.map_err(failed::<DB>)?;
        // Unchecked, because MySQL calls a VARBINARY no string.
        let decode = |row: &DB::Row| {
            let texts = (0..shape.texts).map(|at| row.try_get_unchecked::<String, _>(at));
            let mut record = Record {
                texts: texts.collect::<Result<_, _>>()?,
                ints: Default::default(),
            };
            for (at, number) in record.ints.iter_mut().enumerate().take(shape.ints) {
                *number = row.try_get_unchecked::<i64, _>(shape.texts + at)?;
            }
            Ok(record)
        };
        let records: Result<_, sqlx::Error> = rows.iter().map(decode).collect();
        records.map_err(failed::<DB>)
    }
}

#[async_trait]
impl<C: Connection + Wire + 'static> OwnedWire for C {
    async fn hang_up(self: Box<Self>) {
        // It has no transaction, so a failure to say goodbye loses nothing.
        let _ = self.close().await;
    }
}

fn describe(cause: &sqlx::Error) -> String {
    match cause {
        sqlx::Error::Database(reported) => reported.message().to_owned(),
        other => other.to_string(),
    }
}

fn failed<DB: Driver>(cause: sqlx::Error) -> Failure {
    failure::<DB>(describe(&cause), cause)
}

/// Whatever is not known to have changed nothing counts as lost.
fn failure<DB: Driver>(message: String, cause: sqlx::Error) -> Failure {
    let cause = Arc::new(cause);
    let error = Error::new(ErrorKind::NotApplied, message).with_source(cause.clone());
    match &*cause {
        sqlx::Error::Database(reported) => DB::classify(reported.as_ref(), error),
        sqlx::Error::Configuration(_) | sqlx::Error::Encode(_) => Failure::Rejected(error),
        _ => Failure::Lost(error),
    }
}
