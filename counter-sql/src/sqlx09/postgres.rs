//! The caller's transactions on PostgreSQL.

use sqlx::{
    Arguments,
    error::{BoxDynError, DatabaseError},
    postgres::PgArguments,
};

use super::driver::{Driver, execute, query, wire_for_transactions};
use crate::wire::{Code, Database, Fault, Request, Value, Visit, Wire};

impl Driver for sqlx::Postgres {
    fn code(reported: &dyn DatabaseError) -> Code {
        Code {
            state: reported.code().unwrap_or_default().into(),
            ..Code::default()
        }
    }

    fn bind_array(arguments: &mut PgArguments, array: Value<'_>) -> Result<(), BoxDynError> {
        match array {
            Value::Ints(numbers) => arguments.add(numbers),
            Value::Texts(texts) => arguments.add(texts),
            Value::Int(_) | Value::Text(_) => Err("not an array".into()),
        }
    }
}

wire_for_transactions!(sqlx::Postgres, Database::Postgres);
