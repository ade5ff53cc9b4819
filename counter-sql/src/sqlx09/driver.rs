//! The wire over any sqlx driver.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, protocol::Scheme};
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, ColumnIndex, Connection, Database, Decode, Encode, Executor,
    IntoArguments, Row, Type,
    error::{BoxDynError, DatabaseError},
};

use crate::{
    transaction::{Sealed, Transaction},
    wire::{Cell, Code, Fault, Parameter, RawRow, Request, Visit, Wire},
};

/// What differs between drivers.
pub trait Driver: Database + sqlx::database::HasStatementCache {
    const SCHEME: Scheme;

    fn code(reported: &dyn DatabaseError) -> Code;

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
    for<'a> &'a str: Type<DB> + Encode<'a, DB> + Decode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn scheme(&self) -> Scheme {
        DB::SCHEME
    }

    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault> {
        let rows = Executor::fetch_all(self, AssertSqlSafe(script.clone())).await;
        rows.map(|rows| rows.len()).map_err(fault::<DB>)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        let mut arguments = DB::Arguments::default();
        for parameter in request.parameters {
            let bound = match parameter {
                Parameter::One(Cell::Int(number)) => arguments.add(*number),
                Parameter::One(Cell::Text(text)) => arguments.add(*text),
                array => DB::bind_array(&mut arguments, array),
            };
            bound.map_err(|cause| fault::<DB>(sqlx::Error::Encode(cause)))?;
        }
        let query = sqlx::query_with(AssertSqlSafe(request.sql.clone()), arguments);
        let mut rows = query.persistent(request.stays_prepared).fetch(self);
        while let Some(row) = rows.try_next().await.map_err(fault::<DB>)?
            && visit(&SqlxRow::<DB>(row)).is_continue()
        {}
        Ok(())
    }
}

struct SqlxRow<DB: Database>(DB::Row);

/// It reads unchecked, because MySQL calls a VARBINARY no string.
impl<DB: Database> RawRow for SqlxRow<DB>
where
    for<'a> i64: Decode<'a, DB>,
    for<'a> &'a str: Decode<'a, DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn width(&self) -> usize {
        self.0.len()
    }

    fn int(&self, column: usize) -> Result<Option<i64>, String> {
        self.0
            .try_get_unchecked(column)
            .map_err(|it| it.to_string())
    }

    fn text(&self, column: usize) -> Result<Option<&str>, String> {
        self.0
            .try_get_unchecked(column)
            .map_err(|it| it.to_string())
    }
}

/// Whatever is not known to have changed nothing counts as lost.
pub(super) fn fault<DB: Driver>(cause: sqlx::Error) -> Fault {
    let message = match &cause {
        sqlx::Error::Database(reported) => reported.message().to_owned(),
        other => other.to_string(),
    };
    let cause = Arc::new(cause);
    let error = Error::new(ErrorKind::NotApplied, message).with_source(cause.clone());
    match &*cause {
        sqlx::Error::Database(reported) => Fault::Reported(DB::code(reported.as_ref()), error),
        sqlx::Error::Configuration(_) | sqlx::Error::Encode(_) => Fault::Unsent(error),
        _ => Fault::Lost(error),
    }
}
