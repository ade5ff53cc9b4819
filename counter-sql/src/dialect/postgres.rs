//! PostgreSQL, reached directly or through a pooler.

use std::time::Duration;

use counter_core::{
    Error, Result,
    commit::{Failure, Wait},
    protocol::Scheme,
};

use super::description::{
    Adds, BRIEF_MS, Bounded, Definitions, Dialect, FloorOfNewRows, Inputs, Inserts, Joins, Locks,
    Pooler, Program, Recounts, Transactions, WaitLimit, bad_schema, each, hex,
};
use crate::wire::Code;

pub(crate) const POSTGRES: Dialect = Dialect {
    scheme: Scheme::Postgres,
    classify,
    is_remote: true,
    is_primary: None,
    pooler: None,
    label: "",
    now: "(SELECT (date_part('epoch', statement_timestamp()) * 1000)::bigint)",
    empty_text: "''",
    text,
    schema,
    file: "NULL::text",
    inputs: Inputs {
        parameter: |number, _| format!("${number}"),
        table: |inputs| {
            let arrays = each(inputs, |index, _| format!("${}", index + 1));
            format!(
                "unnest({arrays}) r ({})",
                each(inputs, |index, _| format!("c{index}"))
            )
        },
        column: |index| format!("r.c{index}"),
        are_arrays: true,
    },
    joins: Joins {
        // A plain join may be planned as a scan of the whole table. The offset and the limits keep
        // the planner from making one of these.
        inner: |table, on| {
            format!("JOIN LATERAL (SELECT * FROM {table} t WHERE {on} OFFSET 0) t ON true")
        },
        left: |table, t, on| {
            format!("LEFT JOIN LATERAL (SELECT * FROM {table} {t} WHERE {on} LIMIT 1) {t} ON true")
        },
        deletes: false,
        plans_each_delete: true,
        by_range: Some(|it| {
            let (table, condition, column, limit) = (it.table, it.condition, it.column, it.limit);
            format!(
                "CROSS JOIN LATERAL (SELECT * FROM {table} t WHERE {condition} ORDER BY t.{column} LIMIT {limit}) t WHERE true"
            )
        }),
    },
    inserts: Inserts {
        on_conflict: |key| format!("ON CONFLICT ({key}) DO UPDATE SET"),
        inserted: |column| format!("excluded.{column}"),
        if_absent: |_| "ON CONFLICT DO NOTHING".into(),
        own_id: "OVERRIDING SYSTEM VALUE",
        can_return: true,
        change_something: None,
    },
    adds: Adds {
        without_waiting: "",
        is_in_transaction: None,
        unless_overflow: Some(|table| {
            let (least, most) = (i64::MIN, i64::MAX);
            format!("WHERE {table}.value::numeric + excluded.value BETWEEN {least} AND {most}")
        }),
        within: Some(within),
        names_earlier_columns: false,
        pairs: None,
        floor_if_missing: Some(floor_if_missing),
    },
    program: Some(Program::Function),
    locks: Locks {
        for_share: "FOR SHARE",
        for_update: "FOR UPDATE",
        for_update_of_table: "FOR UPDATE",
        skip_locked: "SKIP LOCKED",
        limit_wait: |_| WaitLimit::default(),
        needs_placeholders: false,
    },
    transactions: Transactions {
        // The idle timeout frees the locks of a client that is paused or cut off.
        begin: |wait, deadline| {
            let (wait, idle) = (lock_timeout(wait), deadline.as_millis().max(1000));
            format!("{BEGIN}; {wait}; SET LOCAL idle_in_transaction_session_timeout = {idle}")
        },
        begins_at_once: false,
        set_wait: Some(lock_timeout),
        begin_snapshot: || {
            format!(
                "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}; \
                 SET LOCAL idle_in_transaction_session_timeout = 0",
                lock_timeout(Wait::Long)
            )
        },
        allow_long_reads: Some(allow_long_reads),
        probe: None,
        find_row: |table, condition| format!("SELECT 1 FROM {table} WHERE {condition}"),
    },
    definitions: Definitions {
        int: "bigint",
        text: |_| "text COLLATE \"C\" NOT NULL".into(),
        long_text: "text",
        serial: "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        options: "",
        options_with_serial: "",
        // With room on its page for each row's next version, an add leaves the index alone.
        options_when_busy: " WITH (fillfactor = 50)",
        has_inline_indexes: false,
        can_create_schema: true,
        random_id: "replace(gen_random_uuid()::text, '-', '')",
        // IF NOT EXISTS alone fails when two transactions make the same table, or the same schema.
        exclusively: |script, lock| {
            format!(
                "{BEGIN}; SET LOCAL lock_timeout = 0; SET LOCAL role TO DEFAULT; \
                 SET LOCAL statement_timeout = 10000; SELECT pg_advisory_xact_lock(hashtext('{lock}')); \
                 {script} COMMIT"
            )
        },
        // The statements of one request are one transaction.
        briefly: "SET LOCAL lock_timeout = 200; ",
        copy_rights: Some(copy_rights),
    },
    recounts: Recounts {
        text: "TEXT",
        id_as_text: || "CAST(counter_id AS TEXT) COLLATE \"C\"".into(),
        id_is_text: "pg_typeof(counter_id)::text NOT IN ('numeric', 'real', 'double precision')",
        id_is_bytes: "pg_typeof(counter_id) = 'bytea'::regtype",
        as_bytes: "",
    },
};

/// A pooler can lead a connection to another server at any time.
pub(crate) const POOLED_POSTGRES: Dialect = Dialect {
    is_primary: Some("NOT pg_is_in_recovery()"),
    pooler: Some(Pooler {
        begin_alone: || format!("{BEGIN}; {}", lock_timeout(Wait::Brief)),
        settings: |limit| session_settings("LOCAL", limit),
        restore_durability: "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') \
             THEN set_config('synchronous_commit', NULL, true) ELSE 'on' END",
    }),
    ..POSTGRES
};

const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

fn classify(code: &Code, error: Error) -> Failure {
    match (&*code.state, code.state.get(..2).unwrap_or_default()) {
        ("22003", _) => Failure::Overflow,
        // A lock timeout that fires just as the lock is granted is reported as a cancellation.
        ("55P03" | "57014", _) => Failure::Blocked(error),
        ("40001" | "40P01", _) => Failure::Conflict(error),
        // Another process has made the same table meanwhile.
        ("23505", _) if error.message().contains("pg_type_typname_nsp_index") => {
            Failure::Conflict(error)
        }
        // Data, constraints, read-only, login, names, rights, resources and limits.
        (_, "0A" | "22" | "23" | "28" | "3D" | "3F" | "42" | "53" | "54") | ("25006", _) => {
            Failure::Rejected(error)
        }
        _ => Failure::Lost(error),
    }
}

/// What our statements need of a session. `scope` is `SESSION`, or behind a pooler `LOCAL`.
///
/// Without row security, a table that would hide rows gives an error. The warning that we must not
/// miss is that of a cancelled wait for a standby. Our own deadlines stand in for the server's.
pub(crate) fn session_settings(scope: &str, statement_limit: Duration) -> String {
    format!(
        "SET {scope} statement_timeout = {}; SET {scope} row_security = off; \
         SET {scope} client_min_messages = warning; SET {scope} role TO DEFAULT",
        statement_limit.as_millis().min(i32::MAX as u128)
    )
}

fn lock_timeout(wait: Wait) -> String {
    let milliseconds = match wait {
        Wait::Never => 1,
        Wait::Brief => BRIEF_MS,
        Wait::Long | Wait::Callers => 1000,
    };
    format!("SET LOCAL lock_timeout = {milliseconds}")
}

fn allow_long_reads(milliseconds: u128, schemas: &[String]) -> String {
    let path = text(&Vec::from_iter(schemas.iter().map(|it| identifier(it))).join(", "));
    format!(
        "SET LOCAL statement_timeout = {milliseconds}; SELECT set_config('search_path', {path}, true)"
    )
}

fn copy_rights(from: &str, to: &str) -> String {
    let (from, to) = (text(from), text(to));
    format!(
        "DO $$ DECLARE r record; BEGIN FOR r IN SELECT a.privilege_type, a.grantee FROM pg_class c, \
         aclexplode(COALESCE(c.relacl, acldefault('r', c.relowner))) a WHERE c.oid = {from}::regclass \
         LOOP EXECUTE format('GRANT %s ON %s TO %s', r.privilege_type, {to}, \
         CASE r.grantee WHEN 0 THEN 'PUBLIC' ELSE r.grantee::regrole::text END); END LOOP; END $$"
    )
}

fn within(parts: &Bounded<'_>) -> String {
    let (table, assignments, [least, most, most_with_held]) =
        (parts.table, parts.assignments, parts.bounds);
    let (value, and) = (
        format!("{table}.value::numeric + {}", parts.delta),
        parts.and,
    );
    format!(
        "{assignments} WHERE {value} BETWEEN {least} AND {most} AND {value} + {table}.held <= {most_with_held}{and}"
    )
}

/// PostgreSQL writes shared locks to disk. A row that is found is locked, so it stays, and then any
/// floor will do.
fn floor_if_missing(parts: &FloorOfNewRows<'_>) -> String {
    let FloorOfNewRows {
        counter,
        floor,
        condition,
        ..
    } = parts;
    let rows = parts.rows.map(|it| format!("{it},")).unwrap_or_default();
    format!(
        "FROM {rows} LATERAL (SELECT COALESCE((SELECT 0::bigint {counter} FOR NO KEY UPDATE), \
         ({floor} FOR SHARE)) AS start OFFSET 0) f WHERE {condition}"
    )
}

fn text(text: &str) -> String {
    format!(
        "(convert_from(decode('{}', 'hex'), 'UTF8') COLLATE \"C\")",
        hex(text)
    )
}

fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

fn schema(name: &str) -> Result<String> {
    match name.is_empty() || name.len() > 63 || name.contains('\0') {
        true => Err(bad_schema(name)),
        false => Ok(identifier(name)),
    }
}
