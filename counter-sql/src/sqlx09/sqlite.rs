use std::time::Duration;

use counter_core::Error;
use sqlx::{
    error::DatabaseError,
    sqlite::{SqliteConnectOptions, SqliteSynchronous},
};

use super::driver::Driver;
use crate::{
    protocol::Failure,
    sql::{
        Family,
        wire::{OwnedWire, Wire},
    },
};

impl Driver for sqlx::Sqlite {
    const FAMILY: Family = Family::Sqlite;

    fn tune(options: SqliteConnectOptions) -> SqliteConnectOptions {
        options
            .create_if_missing(true)
            .synchronous(SqliteSynchronous::Full)
            // SQLite polls for its lock ever more slowly, so a long wait loses to a busy writer.
            .busy_timeout(Duration::from_millis(20))
    }

    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure {
        const CONSTRAINT_DATATYPE: i32 = 3091;
        let code = reported.code().and_then(|code| code.parse().ok());
        match code.map(|extended: i32| (extended, extended & 0xff)) {
            // An overflowing sum is a REAL, which a STRICT table does not take.
            Some((CONSTRAINT_DATATYPE, _)) => Failure::Overflow,
            // Busy, locked, protocol.
            Some((_, 5 | 6 | 15)) => Failure::Conflict(error),
            // Error, permission, read-only, full, cannot open, constraint, not a database.
            Some((_, 1 | 3 | 8 | 13 | 14 | 19 | 26)) => Failure::Rejected(error),
            _ => Failure::Lost(error),
        }
    }

    fn wire(connection: &mut Self::Connection) -> &mut dyn Wire {
        connection
    }

    fn own(connection: Self::Connection) -> Box<dyn OwnedWire> {
        Box::new(connection)
    }
}
