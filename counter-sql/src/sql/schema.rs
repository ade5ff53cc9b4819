//! The tables: their definition, and making or checking them on open.

use counter_core::{
    Error, ErrorKind, Result, StoreId,
    limits::{ID_BYTES, MEMBER_BYTES, NAME_BYTES, PERIOD_BYTES, TOKEN_BYTES},
};

use super::{
    Dialect, Family,
    wire::{Parameter, Record, Shape, Wire, malformed},
};
use crate::protocol::{Failure, Step};

/// The format that this release writes.
const FORMAT: i64 = 1;
/// Leaves room for our longest suffix within PostgreSQL's 63 bytes.
const PREFIX_BYTES: usize = 40;

/// The names of a store's tables. They hold only `a-z`, `0-9` and `_`, so they are safe in SQL.
pub(crate) struct Tables {
    pub(super) meta: String,
    pub(super) values: String,
    pub(super) members: String,
    pub(super) tokens: String,
    pub(super) writers: String,
    pub(super) holds: String,
    pub(super) sweep: String,
}

impl Tables {
    pub(crate) fn new(prefix: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let starts_well = prefix.starts_with(|c: char| !c.is_ascii_digit());
        if !starts_well || !prefix.chars().all(allowed) || prefix.len() > PREFIX_BYTES {
            return Err(Error::invalid(format!(
                "the table prefix {prefix:?} must be 1 to {PREFIX_BYTES} of a-z, 0-9 and _, and not start with a digit"
            )));
        }
        let table = |suffix| format!("{prefix}{suffix}");
        Ok(Self {
            meta: table("meta"),
            values: table("values"),
            members: table("members"),
            tokens: table("tokens"),
            writers: table("writers"),
            holds: table("holds"),
            sweep: table("sweep"),
        })
    }

    /// The script that makes the tables. It can be run again, and the meta row comes last, so that
    /// a store that has one is whole.
    pub(crate) fn definition(&self, family: Family) -> String {
        let Self {
            meta,
            values,
            members,
            tokens,
            writers,
            holds,
            sweep,
        } = self;
        // Text compares as bytes. Even MySQL's binary collations ignore trailing spaces.
        let text = |bytes: usize| match family {
            Family::Sqlite => "TEXT NOT NULL".to_owned(),
            Family::Postgres => "text COLLATE \"C\" NOT NULL".to_owned(),
            Family::Mysql => format!("VARBINARY({bytes}) NOT NULL"),
        };
        let (int, long_text, serial, options, random) = match family {
            Family::Sqlite => (
                "INTEGER",
                "TEXT",
                "INTEGER PRIMARY KEY AUTOINCREMENT",
                " STRICT, WITHOUT ROWID",
                "lower(hex(randomblob(16)))",
            ),
            Family::Postgres => (
                "bigint",
                "text",
                "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                "",
                "replace(gen_random_uuid()::text, '-', '')",
            ),
            Family::Mysql => (
                "BIGINT",
                "MEDIUMBLOB",
                "BIGINT AUTO_INCREMENT PRIMARY KEY",
                " ENGINE = InnoDB ROW_FORMAT = DYNAMIC",
                "REPLACE(UUID(), '-', SPACE(0))",
            ),
        };
        let serial_options = options.trim_end_matches(", WITHOUT ROWID");
        // With room on its page for each row's next version, an add leaves the index alone.
        let values_options = match family {
            Family::Postgres => " WITH (fillfactor = 50)",
            _ => options,
        };
        let (name, period, id) = (text(NAME_BYTES), text(PERIOD_BYTES), text(ID_BYTES));
        let key = format!("name {name},\n    period {period},\n    id {id}");
        let (member, token, hex) = (text(MEMBER_BYTES), text(TOKEN_BYTES), text(32));
        let (inline_index, index, if_absent) = match family {
            Family::Mysql => (
                ",\n    INDEX by_expiry (expires_ms)",
                String::new(),
                "ON DUPLICATE KEY UPDATE id = id",
            ),
            _ => (
                "",
                format!(
                    "CREATE INDEX IF NOT EXISTS {tokens}_by_expiry ON {tokens} (expires_ms);\n"
                ),
                "ON CONFLICT DO NOTHING",
            ),
        };
        format!(
            "CREATE TABLE IF NOT EXISTS {values} (
    {key},
    value {int} NOT NULL,
    held {int} NOT NULL DEFAULT 0,
    version {int} NOT NULL,
    generation {int} NOT NULL,
    set_version {int} NOT NULL DEFAULT 0,
    created_ms {int},
    updated_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id)
){values_options};
CREATE TABLE IF NOT EXISTS {members} (
    {key},
    generation {int} NOT NULL,
    member_id {member},
    joined_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id, generation, member_id)
){options};
CREATE TABLE IF NOT EXISTS {tokens} (
    token {token} PRIMARY KEY,
    fingerprint {hex},
    outcome {long_text} NOT NULL,
    expires_ms {int} NOT NULL{inline_index}
){options};
{index}CREATE TABLE IF NOT EXISTS {writers} (
    id {serial},
    mark {int} NOT NULL,
    dropped {long_text} NOT NULL,
    retired {int} NOT NULL,
    seen_ms {int} NOT NULL
){serial_options};
CREATE TABLE IF NOT EXISTS {holds} (
    writer {int} NOT NULL,
    {key},
    units {int} NOT NULL,
    PRIMARY KEY (writer, name, period, id)
){options};
CREATE TABLE IF NOT EXISTS {sweep} (
    {key},
    queued_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id)
){options};
CREATE TABLE IF NOT EXISTS {meta} (
    id {int} PRIMARY KEY,
    store_id {hex},
    format {int} NOT NULL,
    oldest_client {int} NOT NULL,
    version_floor {int} NOT NULL
){options};
INSERT INTO {meta} (id, store_id, format, oldest_client, version_floor)
VALUES (1, {random}, {FORMAT}, {FORMAT}, 0) {if_absent};
"
        )
    }
}

/// What a store learns when it opens.
pub(crate) struct Opened {
    pub(crate) dialect: Dialect,
    pub(crate) id: StoreId,
    pub(crate) in_memory: bool,
}

/// Checks the database, and makes the tables if they are missing.
pub(crate) async fn open(wire: &mut dyn Wire, tables: &Tables) -> Step<Opened> {
    let mut in_memory = false;
    let dialect = match wire.family() {
        Family::Sqlite => {
            let version = text_of(wire, "SELECT sqlite_version()").await?;
            if has_wal_reset_bug(&version) {
                tracing::warn!(
                    version,
                    "SQLite before 3.51.3 can corrupt a busy file; update libsqlite3-sys"
                );
            }
            in_memory = text_of(wire, "PRAGMA journal_mode = WAL").await? == "memory";
            Dialect::Sqlite
        }
        Family::Postgres => match &*text_of(wire, "SHOW server_encoding").await? {
            "UTF8" | "SQL_ASCII" => Dialect::Postgres,
            other => {
                return Err(unsupported(format!(
                    "the database's encoding is {other}; counters need UTF8"
                )));
            }
        },
        Family::Mysql => match text_of(wire, "SELECT VERSION()").await?.contains("MariaDB") {
            true => Dialect::Mariadb,
            false => Dialect::Mysql,
        },
    };
    let meta = match read_meta(wire, tables).await {
        Ok(Some(meta)) => meta,
        Ok(None) | Err(Failure::Rejected(_)) => {
            create(wire, tables).await?;
            read_meta(wire, tables)
                .await?
                .ok_or_else(|| malformed("meta table"))?
        }
        Err(failure) => return Err(failure),
    };
    let [format, oldest_client, ..] = meta.ints;
    if oldest_client > FORMAT {
        return Err(unsupported(format!(
            "the counter tables have format {format}, which is newer than this release's format {FORMAT}; upgrade counter-store"
        )));
    }
    let id = u128::from_str_radix(&meta.texts[0], 16).map_err(|_| malformed("store id"))?;
    Ok(Opened {
        dialect,
        id: StoreId::new(id),
        in_memory,
    })
}

/// The application's lock file decides which SQLite is linked.
fn has_wal_reset_bug(version: &str) -> bool {
    version
        .split('.')
        .flat_map(str::parse::<u32>)
        .lt([3, 51, 3])
}

async fn create(wire: &mut dyn Wire, tables: &Tables) -> Step<()> {
    let definition = tables.definition(wire.family());
    let script = match wire.family() {
        Family::Sqlite => format!("BEGIN IMMEDIATE; {definition} COMMIT"),
        // IF NOT EXISTS alone fails when two transactions make the same table.
        Family::Postgres => format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('{}')); {definition} COMMIT",
            tables.meta
        ),
        Family::Mysql => definition,
    };
    wire.execute(&script.into()).await.map_err(|failure| match failure {
        Failure::Rejected(error) => Failure::Rejected(Error::invalid(format!(
            "cannot read {} or create the counter tables: {}. If this account may not create tables, \
             have them made from `SqlConfig::schema` or `counter schema`",
            tables.meta,
            error.message()
        ))),
        other => other,
    })
}

async fn read_meta(wire: &mut dyn Wire, tables: &Tables) -> Step<Option<Record>> {
    let sql = format!(
        "SELECT store_id, format, oldest_client FROM {} WHERE id = 1",
        tables.meta
    );
    first_record(wire, &sql, Shape { texts: 1, ints: 2 }).await
}

async fn text_of(wire: &mut dyn Wire, sql: &str) -> Step<String> {
    let record = first_record(wire, sql, Shape { texts: 1, ints: 0 }).await?;
    Ok(record
        .and_then(|mut record| record.texts.pop())
        .unwrap_or_default())
}

async fn first_record(wire: &mut dyn Wire, sql: &str, shape: Shape) -> Step<Option<Record>> {
    let none: [Parameter; 0] = [];
    Ok(wire.query(&sql.into(), &none, shape).await?.pop())
}

fn unsupported(message: String) -> Failure {
    Failure::Rejected(Error::new(ErrorKind::Unsupported, message))
}

#[test]
fn sqlite_versions_compare_as_numbers() {
    let versions = ["3.9.0", "3.51.2", "3.51.3", "3.100.0"];
    assert_eq!(versions.map(has_wal_reset_bug), [true, true, false, false]);
}
