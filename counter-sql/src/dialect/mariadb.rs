//! MariaDB, where it differs from MySQL.

use counter_core::commit::Wait;

use super::{
    description::{
        Adds, BRIEF_MS, Bounded, Dialect, Input, Inputs, Inserts, Locks, Program, Transactions,
        WaitLimit,
    },
    mysql::MYSQL,
};

pub(crate) const MARIADB: Dialect = Dialect {
    inputs: Inputs {
        // The mode `EMPTY_STRING_IS_NULL` applies to parameters too.
        parameter: |_, input| match input {
            Input::Int => "?".into(),
            Input::Text(_) | Input::LongText => format!("IFNULL(?, {})", MYSQL.empty_text),
        },
        ..MYSQL.inputs
    },
    inserts: Inserts {
        can_return: true,
        ..MYSQL.inserts
    },
    adds: Adds {
        // No statement timer here: one that fires during the commit reports a failure although the
        // rows are stored.
        without_waiting: "SET STATEMENT innodb_lock_wait_timeout = 0, lock_wait_timeout = 0, max_statement_time = 0 FOR",
        is_in_transaction: Some("@@in_transaction"),
        within: Some(within),
        ..MYSQL.adds
    },
    program: Some(Program::Compound),
    locks: Locks {
        for_update_of_table: "LIMIT 1000000000 FOR UPDATE",
        limit_wait,
        ..MYSQL.locks
    },
    transactions: Transactions {
        allow_long_reads: Some(|milliseconds, _| {
            let timer = statement_timer(milliseconds);
            format!("SET SESSION {timer}, net_write_timeout = 3600, idle_transaction_timeout = 0")
        }),
        ..MYSQL.transactions
    },
    ..MYSQL
};

/// An upsert has no `WHERE`, and an overflow is the one error that no SQL mode turns into a warning.
/// This assignment comes first, so that it sees the old value.
fn within(parts: &Bounded<'_>) -> String {
    let (table, assignments, [least, most, most_with_held]) =
        (parts.table, parts.assignments, parts.bounds);
    let (value, largest) = (format!("{table}.value + {}", parts.delta), i64::MAX);
    let fits = format!(
        "{value} BETWEEN {least} AND {most} AND {value} + {table}.held <= {most_with_held}{}",
        parts.and
    );
    format!("held = {table}.held + 0 * (IF({fits}, 0, 1) + {largest}), {assignments}")
}

/// The setting of the server's own timer for statements.
pub(crate) fn statement_timer(milliseconds: u128) -> String {
    format!("max_statement_time = {milliseconds}e-3")
}

/// InnoDB's own lock timeout counts whole seconds, so a shorter wait uses the statement's timer.
fn limit_wait(wait: Wait) -> WaitLimit {
    let settings = match wait {
        Wait::Never => "innodb_lock_wait_timeout = 0, lock_wait_timeout = 0".to_owned(),
        Wait::Brief => statement_timer(BRIEF_MS.into()),
        Wait::Long | Wait::Callers => return WaitLimit::default(),
    };
    WaitLimit {
        before: format!("SET STATEMENT {settings} FOR"),
        ..WaitLimit::default()
    }
}
