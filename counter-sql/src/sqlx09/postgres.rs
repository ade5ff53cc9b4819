//! The caller's transactions on PostgreSQL.

use counter_core::protocol::Scheme;
use sqlx::{
    Arguments,
    error::{BoxDynError, DatabaseError},
    postgres::PgArguments,
};

use super::driver::Driver;
use crate::wire::{Code, Parameter, Wire};

impl Driver for sqlx::Postgres {
    const SCHEME: Scheme = Scheme::Postgres;

    fn code(reported: &dyn DatabaseError) -> Code {
        Code {
            state: reported.code().unwrap_or_default().into(),
            ..Code::default()
        }
    }

    fn bind_array(arguments: &mut PgArguments, array: &Parameter<'_>) -> Result<(), BoxDynError> {
        match array {
            Parameter::Ints(numbers) => arguments.add(numbers),
            Parameter::Texts(texts) => arguments.add(texts),
            Parameter::One(_) => Err("not an array".into()),
        }
    }

    fn wire(connection: &mut Self::Connection) -> &mut dyn Wire {
        connection
    }
}
