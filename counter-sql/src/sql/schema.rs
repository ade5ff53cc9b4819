//! The tables: their names and their definition.

use counter_core::{
    Error, Result,
    limits::{ID_BYTES, MEMBER_BYTES, NAME_BYTES, PERIOD_BYTES, TOKEN_BYTES},
};

use super::Family;

/// The format that this release writes.
pub(crate) const FORMAT: i64 = 2;
/// The format of the oldest release that counts rightly in these tables.
pub(crate) const OLDEST_CLIENT: i64 = 1;
/// Stands in its place during a restore, so that no release opens the store.
pub(crate) const RESTORING: i64 = 1_000_000;
/// Leaves room for our longest suffix within PostgreSQL's 63 bytes.
const PREFIX_BYTES: usize = 40;

/// The names of a store's tables, with their schema, as they go into SQL.
#[derive(Clone)]
pub(crate) struct Tables {
    prefix: String,
    /// Its name, and that as an identifier.
    schema: Option<(String, String)>,
    pub(crate) meta: String,
    pub(crate) values: String,
    pub(crate) members: String,
    pub(crate) tokens: String,
    pub(crate) writers: String,
    pub(super) holds: String,
    pub(super) sweep: String,
}

/// How a database spells the types of our columns.
pub(super) struct Types {
    pub(super) int: &'static str,
    pub(super) long_text: &'static str,
}

impl Types {
    pub(super) fn of(family: Family) -> Self {
        let (int, long_text) = match family {
            Family::Sqlite => ("INTEGER", "TEXT"),
            Family::Postgres => ("bigint", "text"),
            Family::Mysql => ("BIGINT", "MEDIUMBLOB"),
        };
        Self { int, long_text }
    }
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
        Ok(Self::named(prefix, None))
    }

    pub(crate) fn in_schema(&self, family: Family, schema: &str) -> Result<Self> {
        Ok(Self::named(
            &self.prefix,
            Some((schema.to_owned(), family.quote(schema)?)),
        ))
    }

    fn named(prefix: &str, schema: Option<(String, String)>) -> Self {
        let table = |suffix| match &schema {
            Some((_, quoted)) => format!("{quoted}.{prefix}{suffix}"),
            None => format!("{prefix}{suffix}"),
        };
        Self {
            meta: table("meta"),
            values: table("values"),
            members: table("members"),
            tokens: table("tokens"),
            writers: table("writers"),
            holds: table("holds"),
            sweep: table("sweep"),
            prefix: prefix.to_owned(),
            schema,
        }
    }

    pub(super) fn schema(&self) -> Option<&str> {
        self.schema.as_ref().map(|(name, _)| &**name)
    }

    /// A table's name without its schema.
    pub(super) fn bare(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.prefix)
    }

    /// Each table's bare name, its full name, and one of its integer columns.
    pub(crate) fn all(&self) -> Vec<(String, &String, &'static str)> {
        let all = [
            ("meta", &self.meta, "version_floor"),
            ("values", &self.values, "value"),
            ("members", &self.members, "joined_ms"),
            ("tokens", &self.tokens, "expires_ms"),
            ("writers", &self.writers, "mark"),
            ("holds", &self.holds, "units"),
            ("sweep", &self.sweep, "queued_ms"),
        ];
        Vec::from(all.map(|(suffix, table, column)| (self.bare(suffix), table, column)))
    }

    pub(super) fn bare_names(&self) -> Vec<String> {
        self.all().into_iter().map(|(name, ..)| name).collect()
    }

    /// The script that makes the tables, and on PostgreSQL their schema if it `lacks_schema`. It can
    /// be run again, and the meta row comes last, so that a store that has one is whole.
    pub(crate) fn definition(&self, family: Family, lacks_schema: bool) -> String {
        let Self {
            meta,
            values,
            members,
            tokens,
            writers,
            holds,
            sweep,
            ..
        } = self;
        let create_schema = match &self.schema {
            Some((_, schema)) if lacks_schema && family == Family::Postgres => {
                format!("CREATE SCHEMA IF NOT EXISTS {schema};\n")
            }
            _ => String::new(),
        };
        let Types { int, long_text } = Types::of(family);
        // Text compares as bytes. Even MySQL's binary collations ignore trailing spaces.
        let text = |bytes: usize| match family {
            Family::Sqlite => "TEXT NOT NULL".to_owned(),
            Family::Postgres => "text COLLATE \"C\" NOT NULL".to_owned(),
            Family::Mysql => format!("VARBINARY({bytes}) NOT NULL"),
        };
        let (serial, options, random) = match family {
            Family::Sqlite => (
                "INTEGER PRIMARY KEY AUTOINCREMENT",
                " STRICT, WITHOUT ROWID",
                "lower(hex(randomblob(16)))",
            ),
            Family::Postgres => (
                "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                "",
                "replace(gen_random_uuid()::text, '-', '')",
            ),
            Family::Mysql => (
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
                    "CREATE INDEX IF NOT EXISTS {} ON {tokens} (expires_ms);\n",
                    self.bare("tokens_by_expiry")
                ),
                "ON CONFLICT DO NOTHING",
            ),
        };
        format!(
            "{create_schema}CREATE TABLE IF NOT EXISTS {values} (
    {key},
    value {int} NOT NULL,
    held {int} NOT NULL DEFAULT 0,
    version {int} NOT NULL,
    generation {int} NOT NULL,
    set_version {int} NOT NULL DEFAULT 0,
    created_ms {int},
    updated_ms {int} NOT NULL,
    joint_writes {int},
    set_ms {int},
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
    seen_ms {int} NOT NULL,
    origin {long_text},
    flushes_asked {int},
    flushes_done {int},
    tag {int}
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
    version_floor {int} NOT NULL,
    writers_forgotten_ms {int}
){options};
INSERT INTO {meta} (id, store_id, format, oldest_client, version_floor)
VALUES (1, {random}, {FORMAT}, {OLDEST_CLIENT}, 0) {if_absent};
"
        )
    }
}
