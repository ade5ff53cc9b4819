use std::borrow::Cow;

use counter_core::async_trait;
use counter_sql::driver::{Column, Database, Fault, RawRow, Request, Value, Visit, Wire};
use tokio_postgres::types::{ToSql, Type};

/// A client on which the application sends `BEGIN` and `COMMIT` itself.
pub struct MyWire<'a>(pub &'a tokio_postgres::Client);

#[async_trait]
impl Wire for MyWire<'_> {
    fn database(&self) -> Database {
        Database::Postgres
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        self.0.batch_execute(script).await.map_err(fault)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        let values = Vec::from_iter(request.values());
        let mut parameters = Vec::<(&(dyn ToSql + Sync), Type)>::new();
        for value in &values {
            parameters.push(match value {
                Value::Int(number) => (number, Type::INT8),
                Value::Text(text) => (text, Type::TEXT),
                Value::Ints(numbers) => (numbers, Type::INT8_ARRAY),
                Value::Texts(texts) => (texts, Type::TEXT_ARRAY),
                _ => return Err(Fault::other("a parameter has an unknown type")),
            });
        }
        let rows = self.0.query_typed(request.sql(), &parameters).await;
        for row in rows.map_err(fault)? {
            if visit(&MyRow(row)).is_break() {
                break;
            }
        }
        Ok(())
    }
}

struct MyRow(tokio_postgres::Row);

impl RawRow for MyRow {
    fn width(&self) -> usize {
        self.0.len()
    }

    fn int(&self, column: usize) -> Column<i64> {
        match self.0.try_get::<_, Option<i32>>(column) {
            Ok(narrow) => Ok(narrow.map(i64::from)),
            Err(_) => Ok(self.0.try_get(column)?),
        }
    }

    fn text(&self, column: usize) -> Column<Cow<'_, str>> {
        let text: Option<&str> = self.0.try_get(column)?;
        Ok(text.map(Cow::Borrowed))
    }
}

fn fault(cause: tokio_postgres::Error) -> Fault {
    match cause.as_db_error() {
        Some(reported) => Fault::reported(reported.code().code(), 0, reported.clone()),
        None => Fault::other(cause),
    }
}
