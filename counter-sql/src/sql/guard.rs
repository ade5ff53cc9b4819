//! Checks, inside a request, that it has reached the right database.
//!
//! A connection is checked when it is made. But a pooler can lead it to another server afterwards,
//! and a MySQL primary is demoted without closing its connections.

use counter_core::{Error, ErrorKind, StoreId};

use super::Dialect;
use crate::protocol::Failure;

/// A condition on the row of the meta table, or `None` where a connection cannot go astray.
pub(super) fn condition(dialect: Dialect, is_pooled: bool, id: StoreId) -> Option<String> {
    let in_role = match dialect {
        Dialect::Postgres if is_pooled => "NOT pg_is_in_recovery()",
        // Its value is a number on some servers, and a word on others.
        Dialect::Mariadb | Dialect::Mysql => "CONCAT(@@read_only) IN ('0', 'OFF')",
        Dialect::Postgres | Dialect::Sqlite => return None,
    };
    Some(format!("store_id = '{id}' AND {in_role}"))
}

const ASTRAY: &str = "the connection leads to a standby, or to another database";

/// The request has changed nothing. A new connection will tell what is wrong, or find the primary.
pub(crate) fn failed() -> Failure {
    Failure::Conflict(Error::new(ErrorKind::NotApplied, ASTRAY))
}

pub(super) fn is_failed(failure: &Failure) -> bool {
    matches!(failure, Failure::Conflict(error) if error.message() == ASTRAY)
}
