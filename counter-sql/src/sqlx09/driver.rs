//! The wire over any sqlx driver.

use std::{borrow::Cow, sync::Arc};

use counter_core::{Error, ErrorKind};
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, ColumnIndex, Database, Decode, Encode, Executor, IntoArguments, Row,
    Type,
    error::{BoxDynError, DatabaseError},
};

use crate::wire::{Code, Column, Fault, RawRow, Request, Value, Visit};

/// What differs between drivers.
pub(crate) trait Driver: Database + sqlx::database::HasStatementCache {
    fn code(reported: &dyn DatabaseError) -> Code;

    fn bind_array(_: &mut Self::Arguments, _: Value<'_>) -> Result<(), BoxDynError> {
        Err("this database has no arrays".into())
    }
}

/// Makes one database's transactions a wire. A generic impl would be compiled in each application.
macro_rules! wire_for_transactions {
    ($driver:ty, $database:expr) => {
        #[async_trait::async_trait]
        impl Wire for sqlx::Transaction<'_, $driver> {
            fn database(&self) -> Database {
                $database
            }

            fn is_surely_in_transaction(&mut self) -> bool {
                true
            }

            async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
                execute::<$driver>(self, script.into()).await.map(drop)
            }

            async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
                query::<$driver>(self, request, visit).await
            }
        }
    };
}
pub(super) use wire_for_transactions;

pub(super) async fn execute<DB: Driver>(
    connection: &mut DB::Connection,
    script: Arc<str>,
) -> Result<usize, Fault>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let rows = connection.fetch_all(AssertSqlSafe(script)).await;
    rows.map(|rows| rows.len()).map_err(fault::<DB>)
}

/// It reads to the end, because SQLite commits, or fails to, only after the last row.
pub(super) async fn query<DB: Driver>(
    connection: &mut DB::Connection,
    request: Request<'_>,
    visit: Visit<'_>,
) -> Result<(), Fault>
where
    DB::Arguments: IntoArguments<DB>,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'a> i64: Type<DB> + Encode<'a, DB> + Decode<'a, DB>,
    for<'a> &'a str: Type<DB> + Encode<'a, DB> + Decode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    let mut arguments = DB::Arguments::default();
    for value in request.values() {
        let bound = match value {
            Value::Int(number) => arguments.add(number),
            Value::Text(text) => arguments.add(text),
            array => DB::bind_array(&mut arguments, array),
        };
        bound.map_err(|cause| fault::<DB>(sqlx::Error::Encode(cause)))?;
    }
    let query = sqlx::query_with(AssertSqlSafe(request.sql.clone()), arguments);
    let mut rows = query.persistent(request.stays_prepared).fetch(connection);
    while let Some(row) = rows.try_next().await.map_err(fault::<DB>)?
        && visit(&SqlxRow(&row)).is_continue()
    {}
    Ok(())
}

pub(crate) struct SqlxRow<'r, R>(pub(crate) &'r R);

/// It reads unchecked, because MySQL calls a VARBINARY no string.
impl<R: Row> RawRow for SqlxRow<'_, R>
where
    for<'a> i64: Decode<'a, R::Database>,
    for<'a> &'a str: Decode<'a, R::Database>,
    usize: ColumnIndex<R>,
{
    fn width(&self) -> usize {
        self.0.len()
    }

    fn int(&self, column: usize) -> Column<i64> {
        Ok(self.0.try_get_unchecked(column)?)
    }

    fn text(&self, column: usize) -> Column<Cow<'_, str>> {
        let text: Option<&str> = self.0.try_get_unchecked(column)?;
        Ok(text.map(Cow::Borrowed))
    }
}

/// Whatever is not known to have changed nothing counts as lost.
pub(crate) fn fault<DB: Driver>(cause: impl Into<Arc<sqlx::Error>>) -> Fault {
    let cause = cause.into();
    let message = match &*cause {
        sqlx::Error::Database(reported) => reported.message().to_owned(),
        other => other.to_string(),
    };
    let error = Error::new(ErrorKind::NotApplied, message).with_source(cause.clone());
    match &*cause {
        sqlx::Error::Database(reported) => Fault::Reported(DB::code(reported.as_ref()), error),
        sqlx::Error::Configuration(_) | sqlx::Error::Encode(_) => Fault::Unsent(error),
        _ => Fault::Lost(error),
    }
}
