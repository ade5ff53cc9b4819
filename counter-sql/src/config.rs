use std::{fmt, ops::RangeInclusive, time::Duration};

use counter_core::{Error, Result, protocol::redact_url};
use jiff::fmt::serde::unsigned_duration::{optional as optional_text, required as duration_text};
use serde::Deserialize;

use crate::{
    PasswordSource,
    address::Address,
    sql::{Family, schema::Tables},
};

/// One each for commits, reads and flushes, three for waiting on locks and two for scans, with room
/// for those that are being closed.
const USUAL_CONNECTIONS: usize = 12;
const MOST_CONNECTIONS: usize = 1_000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// How to open a [`SqlStore`](crate::SqlStore).
///
/// With serde the fields are `url`, which is required, and the names of the methods below.
/// Durations are text, such as `"250ms"` or `"48h"`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SqlConfig {
    pub(crate) url: String,
    #[serde(default = "default_prefix")]
    table_prefix: String,
    #[serde(default = "default_deadline", with = "duration_text")]
    pub(crate) deadline: Duration,
    #[serde(default = "default_retention", with = "duration_text")]
    pub(crate) token_retention: Duration,
    #[serde(default = "default_maintenance", with = "duration_text")]
    pub(crate) maintenance_interval: Duration,
    #[serde(default, with = "optional_text")]
    pub(crate) retire_after: Option<Duration>,
    pub(crate) table_schema: Option<String>,
    max_connections: Option<usize>,
    #[serde(rename = "password_file")]
    pub(crate) password: Option<PasswordSource>,
    #[serde(default = "yes")]
    pub(crate) create_missing: bool,
    #[serde(default = "yes")]
    pub(crate) migrate: bool,
}

fn yes() -> bool {
    true
}

fn default_prefix() -> String {
    "counter_".to_owned()
}

fn default_deadline() -> Duration {
    Duration::from_secs(10)
}

fn default_retention() -> Duration {
    counter_core::limits::TOKEN_RETENTION
}

fn default_maintenance() -> Duration {
    Duration::from_secs(60)
}

impl SqlConfig {
    /// The defaults, for a `sqlite://`, `postgres://`, `mysql://` or `mariadb://` URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            table_prefix: default_prefix(),
            deadline: default_deadline(),
            token_retention: default_retention(),
            maintenance_interval: default_maintenance(),
            retire_after: None,
            table_schema: None,
            max_connections: None,
            password: None,
            create_missing: true,
            migrate: true,
        }
    }

    /// What the tables' names start with: up to 40 of `a-z`, `0-9` and `_`. Default `counter_`.
    #[must_use]
    pub fn table_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.table_prefix = prefix.into();
        self
    }

    /// How long a call may take, from 1 ms to a day. Default 10 s.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// How long, at least, a token is remembered, from 1 ms to 100 years. Default seven days.
    #[must_use]
    pub fn token_retention(mut self, retention: Duration) -> Self {
        self.token_retention = retention;
        self
    }

    /// How often an open store clears up by itself, from 1 ms to a year. Default a minute.
    #[must_use]
    pub fn maintenance_interval(mut self, interval: Duration) -> Self {
        self.maintenance_interval = interval;
        self
    }

    /// Lets maintenance retire the write-behind writers that have been silent for this long, from
    /// 1 ms to a year, and charge their holds. By default none is.
    #[must_use]
    pub fn retire_after(mut self, silence: Duration) -> Self {
        self.retire_after = Some(silence);
        self
    }

    /// The schema that holds the tables, which on MySQL is a database. By default it is the URL's,
    /// or on PostgreSQL the first in the role's `search_path` that has a store.
    #[must_use]
    pub fn table_schema(mut self, schema: impl Into<String>) -> Self {
        self.table_schema = Some(schema.into());
        self
    }

    /// The most connections that the store has open at once, from 1 to 1,000. Default 12, or the
    /// URL's `connection_limit`. Calls queue for them.
    #[must_use]
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = Some(connections);
        self
    }

    /// Where each new connection gets its password, in place of the URL's. Through serde this is
    /// `password_file`.
    #[must_use]
    pub fn password(mut self, source: PasswordSource) -> Self {
        self.password = Some(source);
        self
    }

    /// Whether opening makes a store where there is none. Default `true`. With `false`, a mistyped
    /// path or prefix is an error instead of an empty store.
    #[must_use]
    pub fn create_missing(mut self, create: bool) -> Self {
        self.create_missing = create;
        self
    }

    /// Whether opening upgrades tables of an earlier format. Default `true`. With `false`, opening
    /// fails until the [`migration`](Self::migration) has been run.
    #[must_use]
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.migrate = migrate;
        self
    }

    /// The SQL that creates the tables, for an account that may not do so itself. It connects to
    /// nothing: only the URL's scheme and schema matter.
    ///
    /// # Errors
    /// If the URL or the table prefix is wrong.
    pub fn schema(&self) -> Result<String> {
        let (family, address) = (Family::of_url(&self.url)?, self.address()?);
        let mut asked = address.postgres.search_path.iter().flatten();
        let first = asked.find(|name| *name != "$user");
        let schema = self
            .table_schema
            .as_ref()
            .or(address.schema.as_ref())
            .or(first);
        Ok(self.tables(family, schema)?.definition(family, true))
    }

    pub(crate) fn address(&self) -> Result<Address> {
        match Family::of_url(&self.url)? {
            Family::Sqlite => Ok(Address {
                shown: redact_url(&self.url),
                ..Address::default()
            }),
            family => {
                let mut address = Address::parse(family, &self.url)?;
                if family == Family::Mysql && address.database.is_none() {
                    address.database = self.table_schema.clone().or(address.schema.clone());
                }
                Ok(address)
            }
        }
    }

    /// The tables, in the schema that the settings name, if they name one.
    pub(crate) fn tables_in(&self, address: &Address) -> Result<Tables> {
        let family = Family::of_url(&self.url)?;
        let database = address
            .database
            .as_ref()
            .filter(|_| family == Family::Mysql);
        if family == Family::Mysql && database.is_none() {
            let message = format!("the database URL {} names no database", address.shown);
            return Err(Error::invalid(message));
        }
        self.tables(
            family,
            self.table_schema
                .as_ref()
                .or(address.schema.as_ref())
                .or(database),
        )
    }

    fn tables(&self, family: Family, schema: Option<&String>) -> Result<Tables> {
        let tables = Tables::new(&self.table_prefix)?;
        match schema {
            Some(schema) => tables.in_schema(family, schema),
            None => Ok(tables),
        }
    }

    pub(crate) fn connection_limit(&self, address: &Address) -> usize {
        self.max_connections
            .or(address.max_connections)
            .unwrap_or(USUAL_CONNECTIONS)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let address = self.address()?;
        self.tables_in(&address)?;
        check(
            "max_connections",
            self.connection_limit(&address),
            1..=MOST_CONNECTIONS,
        )?;
        let up_to = |days: u32| Duration::from_millis(1)..=DAY * days;
        check("deadline", self.deadline, up_to(1))?;
        if let Some(silence) = self.retire_after {
            check("retire_after", silence, up_to(366))?;
        }
        check(
            "token_retention",
            self.token_retention,
            Duration::from_millis(1)..=counter_core::limits::LONGEST_TOKEN_LIFE,
        )?;
        check(
            "maintenance_interval",
            self.maintenance_interval,
            up_to(366),
        )
    }
}

fn check<T: PartialOrd + fmt::Debug>(
    name: &str,
    value: T,
    allowed: RangeInclusive<T>,
) -> Result<()> {
    if allowed.contains(&value) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    Err(Error::invalid(format!(
        "{name} is {value:?}; it must be from {least:?} to {most:?}"
    )))
}

impl fmt::Debug for SqlConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlConfig")
            .field("url", &redact_url(&self.url))
            .field("table_prefix", &self.table_prefix)
            .field("deadline", &self.deadline)
            .field("token_retention", &self.token_retention)
            .field("maintenance_interval", &self.maintenance_interval)
            .field("retire_after", &self.retire_after)
            .field("table_schema", &self.table_schema)
            .field("max_connections", &self.max_connections)
            .finish_non_exhaustive()
    }
}
