use counter_core::Error;
use sqlx::{error::DatabaseError, mysql::MySqlDatabaseError};

use super::driver::Driver;
use crate::{
    protocol::Failure,
    sql::{
        Family,
        wire::{OwnedWire, Wire},
    },
};

impl Driver for sqlx::MySql {
    const FAMILY: Family = Family::Mysql;
    // READ COMMITTED takes no gap locks. Ids that differ only after byte 1,024 would sort as equal.
    // The comment is for MariaDB alone: it frees the locks of a client that is paused or cut off.
    const SET_UP: Option<&str> = Some(
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
         SET SESSION autocommit = 1, completion_type = 0, innodb_lock_wait_timeout = 1, \
         max_sort_length = 4096 /*M! , idle_transaction_timeout = 10 */",
    );

    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure {
        let number = reported.try_downcast_ref::<MySqlDatabaseError>();
        let state = reported.code().unwrap_or_default();
        match (number.map_or(0, MySqlDatabaseError::number), state.get(..2)) {
            (1690, _) => Failure::Overflow,
            // Lock wait, the statement timers of MariaDB and MySQL, and NOWAIT.
            (1205 | 1969 | 3024 | 3572, _) => Failure::Blocked(error),
            // Deadlock, and a row that changed since the snapshot.
            (1213 | 1020, _) => Failure::Conflict(error),
            // Too many connections, a full table, read-only, a wrong number of columns; then the
            // classes for cardinality, data, constraints, login, names and rights.
            (1040 | 1114 | 1290 | 1836 | 1353 | 4002, _)
            | (_, Some("21" | "22" | "23" | "28" | "3D" | "42")) => Failure::Rejected(error),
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
