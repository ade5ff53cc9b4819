//! Oracle's MySQL.

use counter_core::{
    Error, ErrorKind, Result,
    commit::{Failure, Wait},
    limits::ID_BYTES,
    protocol::Scheme,
};

use super::description::{
    Adds, BRIEF_MS, Definitions, Dialect, Input, Inputs, Inserts, Joins, Locks, Pairs, Probe,
    Recounts, Transactions, WaitLimit, bad_schema, each, hex,
};
use crate::{failures::astray, wire::Code};

const INNODB: &str = " ENGINE = InnoDB ROW_FORMAT = DYNAMIC";

pub(crate) const MYSQL: Dialect = Dialect {
    scheme: Scheme::Mysql,
    classify,
    is_remote: true,
    // A primary is demoted without closing its connections. The setting is a number on some servers,
    // and a word on others.
    is_primary: Some("CONCAT(@@read_only) IN ('0', 'OFF')"),
    pooler: None,
    label: "/* counter-store */ ",
    // UNIX_TIMESTAMP goes through the session's zone, and is ambiguous when clocks go back.
    now: "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)",
    // In the mode `EMPTY_STRING_IS_NULL`, MariaDB reads `''` as NULL.
    empty_text: "SPACE(0)",
    text: |text| format!("x'{}'", hex(text)),
    schema,
    file: "NULL",
    inputs: Inputs {
        parameter: |_, _| "?".into(),
        table: |inputs| json_table("?", inputs),
        column: |index| format!("r.c{index}"),
        are_arrays: false,
    },
    joins: Joins {
        // Left to itself MySQL may scan the table, and then wait for rows that are not ours.
        inner: |table, on| format!("STRAIGHT_JOIN {table} t FORCE INDEX (PRIMARY) ON {on}"),
        left: |table, t, on| format!("LEFT JOIN {table} {t} ON {on}"),
        deletes: true,
        plans_each_delete: false,
        by_range: None,
    },
    inserts: Inserts {
        on_conflict: |_| "ON DUPLICATE KEY UPDATE".into(),
        inserted: |column| format!("VALUES({column})"),
        if_absent: |column| format!("ON DUPLICATE KEY UPDATE {column} = {column}"),
        own_id: "",
        can_return: false,
        // A token that no caller can give, one for each connection, which has expired already.
        change_something: Some(|tokens| {
            format!(
                "INSERT INTO {tokens} (token, fingerprint, outcome, expires_ms) \
                 VALUES (CONCAT(UNHEX('00'), CONNECTION_ID()), SPACE(0), SPACE(0), 0) \
                 ON DUPLICATE KEY UPDATE expires_ms = expires_ms + 1"
            )
        }),
    },
    adds: Adds {
        without_waiting: "",
        is_in_transaction: None,
        unless_overflow: None,
        within: None,
        names_earlier_columns: true,
        pairs: Some(Pairs {
            is_object: false,
            table: |array| json_table(array, &[Input::Text(ID_BYTES), Input::Int]),
            columns: ["r.c0", "r.c1"],
        }),
        floor_if_missing: None,
    },
    program: None,
    locks: Locks {
        for_share: "LOCK IN SHARE MODE",
        for_update: "FOR UPDATE",
        // It refuses to lock the input rows too. The limit overrides a caller's `sql_select_limit`.
        for_update_of_table: "LIMIT 1000000000 FOR UPDATE OF t",
        skip_locked: "SKIP LOCKED",
        limit_wait,
        needs_placeholders: true,
    },
    transactions: Transactions {
        // The connection is set to READ COMMITTED and a long wait.
        begin: |_, _| "START TRANSACTION".into(),
        begins_at_once: false,
        set_wait: None,
        begin_snapshot: || {
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION READ ONLY".into()
        },
        allow_long_reads: Some(|milliseconds, _| {
            format!(
                "SET SESSION {}, net_write_timeout = 3600",
                statement_timer(milliseconds)
            )
        }),
        probe: Some(Probe {
            script: "SAVEPOINT counter_store; RELEASE SAVEPOINT counter_store",
            succeeds_inside: true,
        }),
        find_row: |table, condition| {
            format!("SELECT 1 FROM {table} WHERE {condition} LIMIT 1 LOCK IN SHARE MODE")
        },
    },
    definitions: Definitions {
        int: "BIGINT",
        // Even the binary collations ignore trailing spaces.
        text: |bytes| format!("VARBINARY({bytes}) NOT NULL"),
        long_text: "MEDIUMBLOB",
        serial: "BIGINT AUTO_INCREMENT PRIMARY KEY",
        options: INNODB,
        options_with_serial: INNODB,
        options_when_busy: INNODB,
        has_inline_indexes: true,
        can_create_schema: false,
        random_id: "REPLACE(UUID(), '-', SPACE(0))",
        exclusively: |script, _| script.into(),
        briefly: "",
        copy_rights: None,
    },
    // Numbers have the character set `binary`, as bytes do, and neither may be converted.
    recounts: Recounts {
        text: "CHAR",
        id_as_text: || {
            format!(
                "LEFT(IF(CHARSET(counter_id) = 'binary', CAST(counter_id AS BINARY), \
                 CAST(CONVERT(counter_id USING utf8mb4) AS BINARY)), {ID_BYTES} + 4)"
            )
        },
        id_is_text: "CHARSET(counter_id) != 'binary'",
        id_is_bytes: "false",
        as_bytes: "",
    },
};

fn classify(code: &Code, error: Error) -> Failure {
    match (code.number, code.state.get(..2)) {
        (1690, _) => Failure::Overflow,
        // Lock wait, the statement timers of MariaDB and MySQL, and NOWAIT.
        (1205 | 1969 | 3024 | 3572, _) => Failure::Blocked(error),
        // Too many connections: to the server, or by this account.
        (1040 | 1203 | 1226, _) => Failure::Blocked(error),
        // Deadlock, and a row that changed since the snapshot.
        (1213 | 1020, _) => Failure::Conflict(error),
        // A guard that does not hold leaves a column NULL.
        (1048, _) => astray(),
        // The statement could not be parsed, so none of it has run.
        (1064, _) => Failure::Rejected(error.with_kind(ErrorKind::Unsupported)),
        // A full table, read-only, a wrong number of columns; then the classes for cardinality,
        // data, constraints, a read-only transaction, login, names and rights.
        (1114 | 1290 | 1836 | 1353 | 4002, _)
        | (_, Some("21" | "22" | "23" | "25" | "28" | "3D" | "42")) => Failure::Rejected(error),
        _ => Failure::Lost(error),
    }
}

/// The setting of the server's own timer for statements.
pub(crate) fn statement_timer(milliseconds: u128) -> String {
    format!("max_execution_time = {milliseconds}")
}

/// InnoDB's own lock timeout counts whole seconds, and only a SELECT can wait for less.
fn limit_wait(wait: Wait) -> WaitLimit {
    let mut limit = WaitLimit::default();
    match wait {
        Wait::Never => limit.after = "NOWAIT",
        Wait::Brief => limit.after_select = format!("/*+ MAX_EXECUTION_TIME({BRIEF_MS}) */"),
        Wait::Long | Wait::Callers => {}
    }
    limit
}

/// The rows of a JSON document, as the table `r`.
pub(crate) fn json_table(document: &str, inputs: &[Input]) -> String {
    let columns = each(inputs, json_column);
    format!("JSON_TABLE({document}, '$[*]' COLUMNS ({columns})) r")
}

fn json_column(index: usize, input: Input) -> String {
    let kind = match input {
        Input::Int => "BIGINT".to_owned(),
        Input::Text(bytes) => format!("VARBINARY({bytes})"),
        Input::LongText => "MEDIUMTEXT CHARSET ascii".to_owned(),
    };
    format!("c{index} {kind} PATH '$[{index}]'")
}

fn schema(name: &str) -> Result<String> {
    match name.is_empty() || name.contains('\0') {
        true => Err(bad_schema(name)),
        false => Ok(format!("`{}`", name.replace('`', "``"))),
    }
}
