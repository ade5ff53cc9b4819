//! The caller's transactions of SeaORM 2, whose rows and errors are those of sqlx 0.9.

use std::{ops::ControlFlow, sync::Arc};

use async_trait::async_trait;
use sea_orm::{
    ConnectionTrait, DatabaseTransaction, DbBackend, DbErr, QueryResult, RuntimeErr, Statement,
};

use crate::{
    sqlx09::driver::{SqlxRow, fault},
    wire::{Database, Fault, Request, Value, Visit, Wire},
};

#[async_trait]
impl Wire for DatabaseTransaction {
    fn database(&self) -> Database {
        Wire::database(&self)
    }

    fn is_surely_in_transaction(&mut self) -> bool {
        true
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        Wire::run_script(&mut &*self, script).await
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        Wire::query(&mut &*self, request, visit).await
    }
}

/// SeaORM's `transaction` gives its closure only a reference.
#[async_trait]
impl Wire for &DatabaseTransaction {
    fn database(&self) -> Database {
        match self.get_database_backend() {
            DbBackend::Postgres => Database::Postgres,
            DbBackend::MySql => Database::Mysql,
            // `Backend::of` refuses any that a later SeaORM adds.
            _ => Database::Sqlite,
        }
    }

    fn is_surely_in_transaction(&mut self) -> bool {
        true
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        let backend = Backend::of(self)?;
        let ran = self.execute_unprepared(script).await;
        ran.map(drop).map_err(|cause| backend.fault(cause))
    }

    /// SeaORM keeps every statement prepared, and has no way to ask for anything else.
    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        let backend = Backend::of(self)?;
        let values = Result::<Vec<_>, _>::from_iter(request.values().map(value))?;
        let statement =
            Statement::from_sql_and_values(self.get_database_backend(), request.sql(), values);
        let rows = self.query_all_raw(statement).await;
        for row in rows.map_err(|cause| backend.fault(cause))? {
            match (backend.show)(&row, visit) {
                Some(ControlFlow::Continue(())) => {}
                Some(ControlFlow::Break(())) => break,
                None => return Err(Fault::other("SeaORM gave a row of a mock or a proxy")),
            }
        }
        Ok(())
    }
}

/// How to read the rows and errors of one database.
struct Backend {
    show: fn(&QueryResult, Visit<'_>) -> Option<ControlFlow<()>>,
    fault: fn(Arc<sqlx::Error>) -> Fault,
}

impl Backend {
    fn of(transaction: &DatabaseTransaction) -> Result<Self, Fault> {
        match transaction.get_database_backend() {
            #[cfg(feature = "sea-orm-sqlite")]
            DbBackend::Sqlite => Ok(Self {
                show: |row, visit| Some(visit(&SqlxRow(row.try_as_sqlite_row()?))),
                fault: fault::<sqlx::Sqlite>,
            }),
            #[cfg(feature = "sea-orm-postgres")]
            DbBackend::Postgres => Ok(Self {
                show: |row, visit| Some(visit(&SqlxRow(row.try_as_pg_row()?))),
                fault: fault::<sqlx::Postgres>,
            }),
            #[cfg(feature = "sea-orm-mysql")]
            DbBackend::MySql => Ok(Self {
                show: |row, visit| Some(visit(&SqlxRow(row.try_as_mysql_row()?))),
                fault: fault::<sqlx::MySql>,
            }),
            other => Err(Fault::other(format!(
                "counting in this transaction of SeaORM needs the feature `sea-orm-{}`",
                format!("{other:?}").to_lowercase()
            ))),
        }
    }

    fn fault(&self, cause: DbErr) -> Fault {
        match cause {
            DbErr::Exec(RuntimeErr::SqlxError(cause))
            | DbErr::Query(RuntimeErr::SqlxError(cause)) => (self.fault)(cause),
            other => Fault::other(other),
        }
    }
}

fn value(value: Value<'_>) -> Result<sea_orm::Value, Fault> {
    match value {
        Value::Int(number) => Ok(number.into()),
        Value::Text(text) => Ok(text.into()),
        #[cfg(feature = "sea-orm-postgres")]
        Value::Ints(numbers) => Ok(numbers.to_vec().into()),
        #[cfg(feature = "sea-orm-postgres")]
        Value::Texts(texts) => Ok(Vec::from_iter(texts.iter().map(ToString::to_string)).into()),
        #[cfg(not(feature = "sea-orm-postgres"))]
        Value::Ints(_) | Value::Texts(_) => Err(Fault::other("this database has no arrays")),
    }
}
