//! The wire over any sqlx driver.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Result};
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Encode, Executor,
    IntoArguments, Row, Type,
    error::{BoxDynError, DatabaseError},
    query::Query,
};

use crate::{
    protocol::{Failure, Step},
    sql::{
        Family,
        wire::{Cell, Parameter, Record, Shape, Visit, Wire},
    },
    transaction::{Sealed, Transaction},
};

/// What differs between drivers.
pub trait Driver: Database + sqlx::database::HasStatementCache {
    const FAMILY: Family;

    /// Sorts an error that the database reported; `error` describes it.
    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure;

    fn bind_array(_: &mut Self::Arguments, _: &Parameter<'_>) -> Result<(), BoxDynError> {
        Err("this database has no arrays".into())
    }

    /// The connection as a wire; only a concrete driver can show that it meets the bounds.
    fn wire(connection: &mut Self::Connection) -> &mut dyn Wire;
}

impl<DB: Driver> Sealed for sqlx::Transaction<'_, DB> {
    fn wire(&mut self) -> &mut dyn Wire {
        DB::wire(self)
    }
}

impl<DB: Driver> Transaction for sqlx::Transaction<'_, DB> {}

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

    async fn execute(&mut self, script: &Arc<str>) -> Step<usize> {
        let rows = Executor::fetch_all(self, AssertSqlSafe(script.clone())).await;
        rows.map(|rows| rows.len()).map_err(failed::<DB>)
    }

    async fn query(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let rows = bind::<DB>(sql, parameters)?.fetch_all(self).await;
        rows.map_err(failed::<DB>)?
            .iter()
            .map(|row| decode::<DB>(row, shape))
            .collect()
    }

    async fn for_each(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
        visit: Visit<'_>,
    ) -> Step<()> {
        let mut rows = bind::<DB>(sql, parameters)?.persistent(false).fetch(self);
        while let Some(row) = rows.try_next().await.map_err(failed::<DB>)? {
            visit(decode::<DB>(&row, shape)?)?;
        }
        Ok(())
    }

    async fn query_once(
        &mut self,
        sql: &Arc<str>,
        parameters: &[Parameter<'_>],
        shape: Shape,
    ) -> Step<Vec<Record>> {
        let query = bind::<DB>(sql, parameters)?.persistent(false);
        let rows = query.fetch_all(self).await.map_err(failed::<DB>)?;
        rows.iter().map(|row| decode::<DB>(row, shape)).collect()
    }
}

fn bind<DB>(sql: &Arc<str>, parameters: &[Parameter<'_>]) -> Step<Query<'static, DB, DB::Arguments>>
where
    DB: Driver<Arguments: IntoArguments<DB>>,
    for<'a> i64: Type<DB> + Encode<'a, DB>,
    for<'a> &'a str: Type<DB> + Encode<'a, DB>,
{
    let mut arguments = DB::Arguments::default();
    for parameter in parameters {
        let bound = match parameter {
            Parameter::One(Cell::Int(number)) => arguments.add(*number),
            Parameter::One(Cell::Text(text)) => arguments.add(*text),
            array => DB::bind_array(&mut arguments, array),
        };
        bound.map_err(|cause| failed::<DB>(sqlx::Error::Encode(cause)))?;
    }
    Ok(sqlx::query_with(AssertSqlSafe(sql.clone()), arguments))
}

fn decode<DB: Driver>(row: &DB::Row, shape: Shape) -> Step<Record>
where
    for<'a> i64: Decode<'a, DB>,
    for<'a> String: Decode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    // Unchecked, because MySQL calls a VARBINARY no string.
    let text = |at: usize| row.try_get_unchecked::<String, _>(at);
    let record = Record::decode(shape, text, |at| row.try_get_unchecked::<i64, _>(at));
    record.map_err(failed::<DB>)
}

/// Whatever is not known to have changed nothing counts as lost.
pub(super) fn failed<DB: Driver>(cause: sqlx::Error) -> Failure {
    let message = match &cause {
        sqlx::Error::Database(reported) => reported.message().to_owned(),
        other => other.to_string(),
    };
    let cause = Arc::new(cause);
    let error = Error::new(ErrorKind::NotApplied, message).with_source(cause.clone());
    match &*cause {
        sqlx::Error::Database(reported) => DB::classify(reported.as_ref(), error),
        sqlx::Error::Configuration(_)
        | sqlx::Error::Encode(_)
        | sqlx::Error::ColumnDecode { .. } => Failure::Rejected(error),
        _ => Failure::Lost(error),
    }
}
