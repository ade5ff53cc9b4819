//! SQLite has one write lock, which a transaction holds from its start, and so no clauses that lock.

use counter_core::{Error, commit::Failure, protocol::Scheme};

use super::description::{
    Adds, Definitions, Dialect, Inputs, Inserts, Joins, Locks, Pairs, Probe, Recounts,
    Transactions, WaitLimit,
};
use crate::{failures::astray, wire::Code};

pub(crate) const SQLITE: Dialect = Dialect {
    scheme: Scheme::Sqlite,
    classify,
    is_remote: false,
    is_primary: None,
    pooler: None,
    label: "",
    now: "(SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER))",
    empty_text: "''",
    text: |text| format!("'{}'", text.replace('\'', "''")),
    schema: |_| Err(Error::invalid("SQLite has no schemas; use a table prefix")),
    // The path is whole, however the URL has spelt it.
    file: "(SELECT file FROM pragma_database_list WHERE name = 'main')",
    inputs: Inputs {
        parameter: |_, _| "?".into(),
        table: |_| "json_each(?) r".into(),
        column: |index| format!("(r.value ->> {index})"),
        are_arrays: false,
    },
    joins: Joins {
        inner: |table, on| format!("CROSS JOIN {table} t ON {on}"),
        left: |table, t, on| format!("LEFT JOIN {table} {t} ON {on}"),
        deletes: false,
        plans_each_delete: false,
        by_range: Some(|it| format!("CROSS JOIN {} t WHERE {}", it.table, it.condition)),
    },
    inserts: Inserts {
        on_conflict: |key| format!("ON CONFLICT ({key}) DO UPDATE SET"),
        inserted: |column| format!("excluded.{column}"),
        if_absent: |_| "ON CONFLICT DO NOTHING".into(),
        own_id: "",
        can_return: true,
        change_something: None,
    },
    adds: Adds {
        without_waiting: "",
        is_in_transaction: None,
        unless_overflow: None,
        within: None,
        names_earlier_columns: false,
        pairs: Some(Pairs {
            is_object: true,
            table: |object| format!("json_each({object}) r"),
            columns: ["r.key", "r.value"],
        }),
        floor_if_missing: None,
    },
    program: None,
    locks: Locks {
        for_share: "",
        for_update: "",
        for_update_of_table: "",
        skip_locked: "",
        limit_wait: |_| WaitLimit::default(),
        needs_placeholders: false,
    },
    transactions: Transactions {
        begin: |_, _| "BEGIN IMMEDIATE".into(),
        begins_at_once: true,
        set_wait: None,
        begin_snapshot: || "BEGIN".into(),
        allow_long_reads: None,
        probe: Some(Probe {
            script: "BEGIN; ROLLBACK",
            succeeds_inside: false,
        }),
        // After a read, a write that has to wait fails at once.
        find_row: |table, condition| {
            format!("UPDATE {table} SET format = format WHERE {condition} RETURNING 1")
        },
    },
    definitions: Definitions {
        int: "INTEGER",
        text: |_| "TEXT NOT NULL".into(),
        long_text: "TEXT",
        serial: "INTEGER PRIMARY KEY AUTOINCREMENT",
        options: " STRICT, WITHOUT ROWID",
        options_with_serial: " STRICT",
        options_when_busy: " STRICT, WITHOUT ROWID",
        has_inline_indexes: false,
        can_create_schema: false,
        random_id: "lower(hex(randomblob(16)))",
        exclusively: |script, _| format!("BEGIN IMMEDIATE; {script} COMMIT"),
        briefly: "",
        copy_rights: None,
    },
    recounts: Recounts {
        text: "TEXT",
        id_as_text: || "CAST(counter_id AS TEXT)".into(),
        id_is_text: "typeof(counter_id) = 'text'",
        id_is_bytes: "false",
        as_bytes: "COLLATE BINARY",
    },
};

fn classify(code: &Code, error: Error) -> Failure {
    const CONSTRAINT_DATATYPE: i64 = 3091;
    const CONSTRAINT_NOT_NULL: i64 = 1299;
    match (code.number, code.number & 0xff) {
        // An overflowing sum is a REAL, which a STRICT table does not take.
        (CONSTRAINT_DATATYPE, _) => Failure::Overflow,
        // A guard that does not hold leaves a column NULL.
        (CONSTRAINT_NOT_NULL, _) => astray(),
        // Busy, locked, protocol.
        (_, 5 | 6 | 15) => Failure::Conflict(error),
        // Error, permission, read-only, full, cannot open, constraint, not a database.
        (_, 1 | 3 | 8 | 13 | 14 | 19 | 26) => Failure::Rejected(error),
        _ => Failure::Lost(error),
    }
}
