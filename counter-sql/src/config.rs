use std::{fmt, ops::RangeInclusive, time::Duration};

use counter_core::{Error, Result, protocol::redact_url};
use jiff::fmt::serde::unsigned_duration::{optional as optional_text, required as duration_text};
use serde::Deserialize;

use crate::sql::{Family, schema::Tables};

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
}

fn default_prefix() -> String {
    "counter_".to_owned()
}

fn default_deadline() -> Duration {
    Duration::from_secs(10)
}

fn default_retention() -> Duration {
    DAY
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

    /// How long, at least, a token is remembered, from 1 ms to 100 years. Default a day.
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

    /// The SQL that creates the tables, for an account that may not do so itself. It connects to
    /// nothing: only the URL's scheme matters.
    ///
    /// # Errors
    /// If the scheme or the table prefix is wrong.
    pub fn schema(&self) -> Result<String> {
        Ok(self.tables()?.definition(Family::of_url(&self.url)?))
    }

    pub(crate) fn tables(&self) -> Result<Tables> {
        Tables::new(&self.table_prefix)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let up_to = |days: u32| Duration::from_millis(1)..=DAY * days;
        check("deadline", self.deadline, up_to(1))?;
        if let Some(silence) = self.retire_after {
            check("retire_after", silence, up_to(366))?;
        }
        check("token_retention", self.token_retention, up_to(36_525))?;
        check(
            "maintenance_interval",
            self.maintenance_interval,
            up_to(366),
        )
    }
}

fn check(name: &str, value: Duration, allowed: RangeInclusive<Duration>) -> Result<()> {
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
            .finish()
    }
}
