//! How the databases spell the same things.

use counter_core::{
    Error, Result,
    protocol::{missing_feature, redact_url, sql_scheme},
};

use super::wire::hex;

/// A driver, as a URL names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Sqlite,
    Postgres,
    Mysql,
}

impl Family {
    /// The empty text. In the mode `EMPTY_STRING_IS_NULL`, MariaDB reads `''` as NULL.
    pub(super) fn empty_text(self) -> &'static str {
        match self {
            Self::Mysql => "SPACE(0)",
            _ => "''",
        }
    }

    /// Text as an expression, for a statement that can take no parameters of ours. It is no template.
    pub(crate) fn literal(self, text: &str) -> String {
        match self {
            _ if text.is_empty() => self.empty_text().to_owned(),
            Self::Sqlite => format!("'{}'", text.replace('\'', "''")),
            Self::Postgres => format!(
                "(convert_from(decode('{}', 'hex'), 'UTF8') COLLATE \"C\")",
                hex(text)
            ),
            Self::Mysql => format!("x'{}'", hex(text)),
        }
    }

    /// A schema's name as an identifier, free of the characters that our templates act on.
    pub(super) fn quote(self, name: &str) -> Result<String> {
        let is_plain = |it: char| it.is_alphanumeric() || "_-$ ".contains(it);
        match self {
            Self::Postgres if name.is_empty() || name.len() > 63 || name.contains('\0') => None,
            Self::Postgres if name.chars().all(is_plain) => Some(format!("\"{name}\"")),
            Self::Postgres => {
                let escape = |it: char| match is_plain(it) || !it.is_ascii() {
                    true => it.to_string(),
                    false => format!("\\{:04x}", u32::from(it)),
                };
                Some(format!(
                    "U&\"{}\"",
                    String::from_iter(name.chars().map(escape))
                ))
            }
            Self::Mysql if name.is_empty() || name.contains(['<', '[', ']', '\0']) => None,
            Self::Mysql => Some(format!("`{}`", name.replace('`', "``"))),
            Self::Sqlite => {
                return Err(Error::invalid("SQLite has no schemas; use a table prefix"));
            }
        }
        .ok_or_else(|| Error::invalid(format!("{name:?} cannot be the name of the tables' schema")))
    }

    pub(crate) fn of_url(url: &str) -> Result<Self> {
        match sql_scheme(url).map(|(feature, _)| feature) {
            Some("sqlite") => Ok(Self::Sqlite),
            Some("postgres") => Ok(Self::Postgres),
            Some("mysql") => Ok(Self::Mysql),
            _ => Err(Error::invalid(format!(
                "the database URL {} does not start with sqlite://, postgres://, mysql:// or mariadb://",
                redact_url(url)
            ))),
        }
    }

    /// The error for a driver that this build lacks.
    pub(crate) fn missing_feature(self) -> Error {
        let feature = match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        };
        missing_feature("this URL", feature)
    }
}

/// A database, as it names itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
    Mariadb,
    /// Oracle's, which has no `RETURNING`.
    Mysql,
}

impl Dialect {
    pub(crate) fn family(self) -> Family {
        match self {
            Self::Sqlite => Family::Sqlite,
            Self::Postgres => Family::Postgres,
            Self::Mariadb | Self::Mysql => Family::Mysql,
        }
    }

    /// The database's clock, in milliseconds since 1970.
    pub(super) fn now(self) -> &'static str {
        match self.family() {
            Family::Sqlite => "(SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER))",
            Family::Postgres => {
                "(SELECT (date_part('epoch', statement_timestamp()) * 1000)::bigint)"
            }
            // UNIX_TIMESTAMP goes through the session's zone, and is ambiguous when clocks go back.
            Family::Mysql => {
                "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)"
            }
        }
    }

    /// An upsert of what `select` yields. In `updates`, `old.x` is the stored value of column `x`
    /// and `new.x` the one that was to be inserted.
    pub(super) fn upsert(
        self,
        table: &str,
        key: &str,
        columns: &str,
        select: &str,
        updates: &str,
    ) -> String {
        let insert = format!("INSERT INTO {table} ({key}, {columns}) {select}");
        let updates = updates.replace("old.", &format!("{table}."));
        if self.family() != Family::Mysql {
            let updates = updates.replace("new.", "excluded.");
            return format!("{insert} ON CONFLICT ({key}) DO UPDATE SET {updates}");
        }
        let updates = columns.split(", ").fold(updates, |text, column| {
            text.replace(&format!(" new.{column}"), &format!(" VALUES({column})"))
        });
        format!("{insert} ON DUPLICATE KEY UPDATE {updates}")
    }

    /// Joins the input rows to `table`, as `t`, by one look-up each. Left to itself MySQL may scan
    /// the table, and then a locking statement waits for rows that are not ours.
    pub(super) fn looked_up_in(self, table: &str, condition: &str) -> String {
        match self.family() {
            Family::Sqlite => format!("<rows> CROSS JOIN {table} t ON {condition}"),
            Family::Postgres => format!("<rows> JOIN {table} t ON {condition}"),
            Family::Mysql => {
                format!("<rows> STRAIGHT_JOIN {table} t FORCE INDEX (PRIMARY) ON {condition}")
            }
        }
    }

    /// Deletes the rows of `table` whose `key` columns equal an input row.
    pub(super) fn delete(self, table: &str, key: &str) -> String {
        if self.family() == Family::Mysql {
            return format!("DELETE t FROM {}", self.looked_up_in(table, &matches(key)));
        }
        let inputs = (0..key.split(", ").count()).map(|index| format!("<{index}>"));
        let inputs = inputs.collect::<Vec<_>>().join(", ");
        format!("DELETE FROM {table} WHERE ({key}) IN (SELECT {inputs} FROM <rows>)")
    }

    /// Locks the rows that [`looked_up_in`](Self::looked_up_in) finds. Oracle's MySQL refuses to lock
    /// the input rows too, and MariaDB has no `OF`. The limit overrides a caller's `sql_select_limit`.
    pub(super) fn for_update_of_table(self) -> &'static str {
        match self {
            Self::Mysql => "LIMIT 1000000000 FOR UPDATE OF t",
            Self::Mariadb => "LIMIT 1000000000 FOR UPDATE",
            Self::Postgres | Self::Sqlite => "FOR UPDATE",
        }
    }

    /// A locking clause. SQLite's one write lock is held from the start of the transaction.
    pub(super) fn locking(self, clause: &str) -> &str {
        if self == Self::Sqlite { "" } else { clause }
    }
}

/// The condition that the `key` columns of `t` equal the first cells of the input row.
pub(super) fn matches(key: &str) -> String {
    let equal = |(index, column)| format!("t.{column} = <{index}>");
    let columns = key.split(", ").enumerate().map(equal);
    columns.collect::<Vec<_>>().join(" AND ")
}
