//! The caller's transactions on PostgreSQL.

use counter_core::Error;
use sqlx::{
    Arguments,
    error::{BoxDynError, DatabaseError},
    postgres::PgArguments,
};

use super::driver::Driver;
use crate::{
    protocol::Failure,
    sql::{
        Family,
        wire::{Parameter, Wire},
    },
};

impl Driver for sqlx::Postgres {
    const FAMILY: Family = Family::Postgres;

    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure {
        crate::postgres::classify(&reported.code().unwrap_or_default(), error)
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
