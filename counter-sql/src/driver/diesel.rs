//! The caller's connections of diesel-async, which has no type for a transaction.

use std::{borrow::Cow, marker::PhantomData};

use diesel::{
    QueryResult,
    backend::Backend,
    deserialize::{self, FromSql},
    query_builder::{AstPass, Query, QueryFragment, QueryId},
    result::{DatabaseErrorInformation, DatabaseErrorKind, Error, UnexpectedEndOfRow},
    row::{Field, Row},
    sql_types::{Text, Untyped},
};
use diesel_async::{AsyncConnection, TransactionManager};

use crate::wire::{Column, Fault, Parameter, RawRow, Request};

/// What differs between Diesel's databases.
pub(super) trait Dialect: Backend {
    fn bind<'b>(parameter: &'b Parameter<'_>, pass: &mut AstPass<'_, 'b, Self>) -> QueryResult<()>;

    fn int(value: Self::RawValue<'_>) -> deserialize::Result<i64>;

    /// The error's number, where the database has such a thing.
    fn number(_: DatabaseErrorKind, _sqlstate: &str, _: &dyn DatabaseErrorInformation) -> i64 {
        0
    }
}

/// Makes a connection a wire. Its bounds cannot be met generically for every lifetime of a row.
macro_rules! wire_for_connections {
    ($connection:ty, $backend:ty, $database:expr) => {
        const _: () = {
            use diesel_async::{AsyncConnectionCore, SimpleAsyncConnection};
            use futures_util::TryStreamExt;

            use crate::{
                driver::diesel::{DieselRow, Statement, fault, is_in_transaction},
                wire::{Fault, Request, Visit, Wire},
            };

            #[async_trait::async_trait]
            impl Wire for $connection {
                fn database(&self) -> Database {
                    $database
                }

                fn is_surely_in_transaction(&mut self) -> bool {
                    is_in_transaction(self)
                }

                async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
                    self.batch_execute(script).await.map_err(fault::<$backend>)
                }

                async fn query(
                    &mut self,
                    request: Request<'_>,
                    visit: Visit<'_>,
                ) -> Result<(), Fault> {
                    let rows = AsyncConnectionCore::load(self, Statement(request)).await;
                    let mut rows = rows.map_err(fault::<$backend>)?;
                    while let Some(row) = rows.try_next().await.map_err(fault::<$backend>)?
                        && visit(&DieselRow::<_, $backend>::new(row)).is_continue()
                    {}
                    Ok(())
                }
            }
        };
    };
}
pub(super) use wire_for_connections;

pub(super) fn is_in_transaction<C: AsyncConnection>(connection: &mut C) -> bool {
    let status = C::TransactionManager::transaction_manager_status_mut(connection);
    matches!(status.transaction_depth(), Ok(Some(_)))
}

/// Unlike `sql_query`, it can stay prepared, which saves a round trip each time.
pub(super) struct Statement<'a>(pub(super) Request<'a>);

impl Query for Statement<'_> {
    type SqlType = Untyped;
}

impl QueryId for Statement<'_> {
    type QueryId = ();
    const HAS_STATIC_QUERY_ID: bool = false;
}

impl<DB: Dialect> QueryFragment<DB> for Statement<'_> {
    fn walk_ast<'b>(&'b self, mut pass: AstPass<'_, 'b, DB>) -> QueryResult<()> {
        if !self.0.stays_prepared {
            pass.unsafe_to_cache_prepared();
        }
        pass.push_sql(self.0.sql);
        (self.0.parameters.iter()).try_for_each(|parameter| DB::bind(parameter, &mut pass))
    }
}

pub(super) struct DieselRow<'r, R, DB>(R, PhantomData<&'r DB>);

impl<'r, R: Row<'r, DB>, DB: Backend> DieselRow<'r, R, DB> {
    pub(super) fn new(row: R) -> Self {
        Self(row, PhantomData)
    }

    fn read<T>(
        &self,
        column: usize,
        read: impl Fn(DB::RawValue<'_>) -> deserialize::Result<T>,
    ) -> Column<T> {
        let field = self.0.get(column).ok_or(UnexpectedEndOfRow)?;
        field.value().map(read).transpose()
    }
}

impl<'r, R: Row<'r, DB>, DB: Dialect> RawRow for DieselRow<'r, R, DB>
where
    String: FromSql<Text, DB>,
{
    fn width(&self) -> usize {
        self.0.field_count()
    }

    fn int(&self, column: usize) -> Column<i64> {
        self.read(column, |value| DB::int(value))
    }

    fn text(&self, column: usize) -> Column<Cow<'_, str>> {
        self.read(column, |value| String::from_sql(value).map(Cow::Owned))
    }
}

pub(super) fn fault<DB: Dialect>(cause: Error) -> Fault {
    if let Error::DatabaseError(kind, details) = &cause
        && let Some(state) = details.sqlstate()
    {
        let number = DB::number(*kind, state.as_str(), &**details);
        return Fault::reported(state.as_str(), number, cause);
    }
    Fault::other(cause)
}
