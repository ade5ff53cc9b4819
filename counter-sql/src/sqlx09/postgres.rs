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
        wire::{OwnedWire, Parameter, Wire},
    },
};

impl Driver for sqlx::Postgres {
    const FAMILY: Family = Family::Postgres;

    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure {
        let state = reported.code().unwrap_or_default();
        match (&*state, state.get(..2).unwrap_or_default()) {
            ("22003", _) => Failure::Overflow,
            // A lock timeout that fires just as the lock is granted is reported as a cancellation.
            ("55P03" | "57014", _) => Failure::Blocked(error),
            ("40001" | "40P01", _) => Failure::Conflict(error),
            // Data, constraints, read-only, login, names, rights, resources and limits.
            (_, "0A" | "22" | "23" | "28" | "3D" | "3F" | "42" | "53" | "54") | ("25006", _) => {
                Failure::Rejected(error)
            }
            _ => Failure::Lost(error),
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

    fn own(connection: Self::Connection) -> Box<dyn OwnedWire> {
        Box::new(connection)
    }
}
