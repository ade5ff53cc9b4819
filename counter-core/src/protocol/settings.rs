//! The settings of the database at the bottom of a stack, which `Config` and `SqlConfig` both hold.

use std::{fmt, time::Duration};

use serde::Deserialize;

use super::{duration::optional, redact_url};
use crate::{PasswordSource, Retention};

/// A database's URL, and the settings that the user has given. `setters_of_settings` describes each.
#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Settings {
    pub url: String,
    pub table_prefix: Option<String>,
    pub table_schema: Option<String>,
    #[serde(default, deserialize_with = "optional")]
    pub deadline: Option<Duration>,
    #[serde(default, deserialize_with = "optional")]
    pub token_retention: Option<Duration>,
    #[serde(default, deserialize_with = "optional")]
    pub reservation_retention: Option<Duration>,
    #[serde(default, deserialize_with = "optional")]
    pub maintenance_interval: Option<Duration>,
    #[serde(default, deserialize_with = "optional")]
    pub retire_after: Option<Duration>,
    #[serde(default)]
    pub retention: Vec<Retention>,
    pub max_connections: Option<usize>,
    #[serde(rename = "password_file")]
    pub password: Option<PasswordSource>,
    pub create_missing: Option<bool>,
    pub migrate: Option<bool>,
}

/// A setter for each of the [`Settings`], in the `impl` of a type that has them as `settings`.
#[doc(hidden)]
#[macro_export]
macro_rules! setters_of_settings {
    () => {
        /// Adds a rule by which maintenance removes old periods, or their members. Through serde this
        /// is a list. By default everything is kept.
        pub fn retention(mut self, rule: $crate::Retention) -> Self {
            self.settings.retention.push(rule);
            self
        }

        $crate::setters_of_settings! {
            /// What the tables' names start with: up to 40 of `a-z`, `0-9` and `_`. The default is
            /// `counter_`. On Redis it is what the keys start with, by default `counters:`.
            table_prefix: impl Into<String> => Into::into;
            /// The schema that holds the tables, which on MySQL is a database. By default it is the
            /// URL's, or on PostgreSQL the first in the role's `search_path` that has a store.
            table_schema: impl Into<String> => Into::into;
            /// How long a call to the database may take, from 1 ms to a day. The default is 10 s.
            deadline: std::time::Duration;
            /// How long, at least, a token is remembered, from 1 ms to 100 years. The default is
            /// seven days.
            token_retention: std::time::Duration;
            /// How long, at least, the store remembers how a reservation ended, from 1 ms to a year.
            /// A late or repeated commit must come within that time. The default is a day.
            reservation_retention: std::time::Duration;
            /// How often an open store clears up by itself, from 1 ms to a year. The default is
            /// a minute.
            maintenance_interval: std::time::Duration;
            /// Lets the store retire the write-behind writers that have been silent for this long,
            /// from 1 ms to a year, and charge their holds. By default it retires none.
            retire_after: std::time::Duration;
            /// The most connections that the store has open at once, from 1 to 1,000. Calls queue for
            /// them. The default is the URL's `connection_limit`, or else 12. Redis ignores it, as two
            /// connections to each primary serve all calls.
            max_connections: usize;
            /// Where each new connection gets its password, in place of the URL's. Through serde this
            /// is `password_file`.
            password: $crate::PasswordSource;
            /// Whether opening makes a store where there is none, as it does by default. With `false`,
            /// a mistyped path or prefix is an error instead of an empty store.
            create_missing: bool;
            /// Whether opening upgrades tables of an earlier format, as it does by default. With
            /// `false`, opening fails until `counter migrate` or its SQL has been run.
            migrate: bool;
        }
    };
    ($($(#[$doc:meta])+ $name:ident: $given:ty $(=> $convert:path)?;)+) => {$(
        $(#[$doc])+
        pub fn $name(mut self, $name: $given) -> Self {
            self.settings.$name = Some($name)$(.map($convert))?;
            self
        }
    )+};
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("url", &redact_url(&self.url))
            .field("table_prefix", &self.table_prefix)
            .field("table_schema", &self.table_schema)
            .field("deadline", &self.deadline)
            .field("token_retention", &self.token_retention)
            .field("reservation_retention", &self.reservation_retention)
            .field("maintenance_interval", &self.maintenance_interval)
            .field("retire_after", &self.retire_after)
            .field("retention", &self.retention)
            .field("max_connections", &self.max_connections)
            .field("password", &self.password)
            .field("create_missing", &self.create_missing)
            .field("migrate", &self.migrate)
            .finish_non_exhaustive()
    }
}
