use std::{fmt, time::Duration};

use counter_core::protocol::redact_url;
use jiff::fmt::serde::unsigned_duration::optional as duration_text;
use serde::Deserialize;

// Settings of a layer that the build lacks are still read, so that opening can name the feature.
#[cfg(feature = "redis")]
pub(crate) type CacheSettings = crate::CacheConfig;
#[cfg(not(feature = "redis"))]
pub(crate) type CacheSettings = serde::de::IgnoredAny;
#[cfg(feature = "memory")]
pub(crate) type WriteBehindSettings = crate::WriteBehindConfig;
#[cfg(not(feature = "memory"))]
pub(crate) type WriteBehindSettings = serde::de::IgnoredAny;
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub(crate) type Password = crate::PasswordSource;
#[cfg(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")))]
pub(crate) type Password = std::path::PathBuf;

/// A whole stack: a database, an optional cache in front of it, and optional write-behind on top.
///
/// It comes from code, from [the environment](Self::from_env), or through serde, where the fields
/// are `url` and the names of the methods below, and durations are text such as `"250ms"`. Values
/// are checked when the stack is [opened](Self::open).
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Config {
    pub(crate) url: String,
    pub(crate) table_prefix: Option<String>,
    #[serde(default, with = "duration_text")]
    pub(crate) deadline: Option<Duration>,
    #[serde(default, with = "duration_text")]
    pub(crate) token_retention: Option<Duration>,
    #[serde(default, with = "duration_text")]
    pub(crate) maintenance_interval: Option<Duration>,
    #[serde(default, with = "duration_text")]
    pub(crate) retire_after: Option<Duration>,
    pub(crate) table_schema: Option<String>,
    pub(crate) max_connections: Option<usize>,
    #[serde(rename = "password_file")]
    pub(crate) password: Option<Password>,
    pub(crate) create_missing: Option<bool>,
    pub(crate) migrate: Option<bool>,
    pub(crate) cache: Option<CacheSettings>,
    pub(crate) write_behind: Option<WriteBehindSettings>,
}

impl Config {
    /// The store at this URL, alone. See [`connect`](crate::connect) for the URLs.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            table_prefix: None,
            deadline: None,
            token_retention: None,
            maintenance_interval: None,
            retire_after: None,
            table_schema: None,
            max_connections: None,
            password: None,
            create_missing: None,
            migrate: None,
            cache: None,
            write_behind: None,
        }
    }

    /// What the SQL tables' names start with: up to 40 of `a-z`, `0-9` and `_`. Default `counter_`.
    pub fn table_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.table_prefix = Some(prefix.into());
        self
    }

    /// How long a call to the database may take. Default 10 s.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// How long, at least, a token is remembered. Default seven days.
    pub fn token_retention(mut self, retention: Duration) -> Self {
        self.token_retention = Some(retention);
        self
    }

    /// How often an open SQL store clears up by itself. Default a minute.
    pub fn maintenance_interval(mut self, interval: Duration) -> Self {
        self.maintenance_interval = Some(interval);
        self
    }

    /// Lets a SQL store retire the write-behind writers that have been silent for this long, and
    /// charge their holds. By default none is.
    pub fn retire_after(mut self, silence: Duration) -> Self {
        self.retire_after = Some(silence);
        self
    }

    /// The schema that holds the SQL tables, which on MySQL is a database. By default it is the
    /// URL's, or on PostgreSQL the first in the role's `search_path` that has a store.
    pub fn table_schema(mut self, schema: impl Into<String>) -> Self {
        self.table_schema = Some(schema.into());
        self
    }

    /// The most connections to the database that are open at once. Default 12.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = Some(connections);
        self
    }

    /// Where each new connection to the database gets its password, in place of the URL's. Through
    /// serde this is `password_file`.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub fn password(mut self, source: crate::PasswordSource) -> Self {
        self.password = Some(source);
        self
    }

    /// Whether opening makes a SQL store where there is none. Default `true`.
    pub fn create_missing(mut self, create: bool) -> Self {
        self.create_missing = Some(create);
        self
    }

    /// Whether opening upgrades SQL tables of an earlier format. Default `true`.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.migrate = Some(migrate);
        self
    }

    /// Puts a Redis cache in front of the database.
    #[cfg(feature = "redis")]
    pub fn cache(mut self, cache: crate::CacheConfig) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Buffers plain adds in memory, above the database and any cache. By default each is first synced
    /// to a [journal](crate::WriteBehindConfig::journal) in the user's state folder.
    #[cfg(feature = "memory")]
    pub fn write_behind(mut self, write_behind: crate::WriteBehindConfig) -> Self {
        self.write_behind = Some(write_behind);
        self
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("url", &redact_url(&self.url))
            .field("table_prefix", &self.table_prefix)
            .field("deadline", &self.deadline)
            .field("token_retention", &self.token_retention)
            .field("maintenance_interval", &self.maintenance_interval)
            .field("retire_after", &self.retire_after)
            .field("table_schema", &self.table_schema)
            .field("max_connections", &self.max_connections)
            .field("password", &self.password)
            .field("create_missing", &self.create_missing)
            .field("migrate", &self.migrate)
            .field("cache", &self.cache)
            .field("write_behind", &self.write_behind)
            .finish()
    }
}
