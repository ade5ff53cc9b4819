//! Builds the stack that a [`Config`] describes, from the bottom up.

use counter_core::protocol::{missing_feature, redact_url};

use crate::{Config, Counters, Error, Result};

const MEMORY_URL: &str = "memory://";

impl Config {
    /// Opens the stack. It creates missing tables and recovers a journal, and needs a Tokio
    /// runtime for as long as the handle is used.
    ///
    /// # Errors
    /// If a setting is wrong, a feature that it needs is off (the error names it), the database
    /// cannot be reached, or a journal cannot be recovered. An absent Redis is no error.
    pub async fn open(&self) -> Result<Counters> {
        self.check_features()?;
        let bottom = match self.url.split_once(':').map(|(scheme, _)| scheme) {
            Some("memory") => self.open_volatile()?,
            Some("sqlite" | "postgres" | "postgresql" | "mysql" | "mariadb") => {
                self.open_sql().await?
            }
            scheme => return Err(self.unknown_scheme(scheme.unwrap_or_default())),
        };
        self.stack_on(bottom).await
    }

    /// As [`open`](Self::open), and also gives the SQL store at the bottom, whose
    /// [`apply_in`](crate::SqlStore::apply_in) counts inside the application's own transaction.
    ///
    /// # Errors
    /// As `open`; also if the URL names no SQL database.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub async fn open_with_sql(&self) -> Result<(Counters, crate::SqlStore)> {
        self.check_features()?;
        let sql = crate::SqlStore::open(self.sql()).await?;
        Ok((self.stack_on(Counters::new(sql.clone())).await?, sql))
    }

    /// The settings of the SQL store at the bottom.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub fn sql(&self) -> crate::SqlConfig {
        let mut sql = crate::SqlConfig::new(&self.url);
        if let Some(prefix) = &self.table_prefix {
            sql = sql.table_prefix(prefix);
        }
        if let Some(deadline) = self.deadline {
            sql = sql.deadline(deadline);
        }
        if let Some(retention) = self.token_retention {
            sql = sql.token_retention(retention);
        }
        if let Some(interval) = self.maintenance_interval {
            sql = sql.maintenance_interval(interval);
        }
        if let Some(silence) = self.retire_after {
            sql = sql.retire_after(silence);
        }
        sql
    }

    fn check_features(&self) -> Result<()> {
        if self.cache.is_some() && !cfg!(feature = "redis") {
            return Err(missing_feature("a cache", "redis"));
        }
        if self.write_behind.is_some() && !cfg!(feature = "memory") {
            return Err(missing_feature("write-behind", "memory"));
        }
        Ok(())
    }

    fn unknown_scheme(&self, scheme: &str) -> Error {
        let hint = match scheme.starts_with("redis") {
            true => "; Redis is a cache in front of one of those",
            false => "",
        };
        Error::invalid(format!(
            "the database URL {} does not start with sqlite://, postgres://, mysql://, mariadb:// or memory://{hint}",
            redact_url(&self.url)
        ))
    }

    fn open_volatile(&self) -> Result<Counters> {
        if self.url != MEMORY_URL {
            let message =
                format!("nothing may follow {MEMORY_URL}: each one is a new, empty store");
            return Err(Error::invalid(message));
        }
        #[cfg(not(feature = "memory"))]
        return Err(missing_feature(MEMORY_URL, "memory"));
        #[cfg(feature = "memory")]
        Ok(Counters::new(match self.token_retention {
            Some(retention) => crate::VolatileStore::with_token_retention(retention),
            None => crate::VolatileStore::new(),
        }))
    }

    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    async fn open_sql(&self) -> Result<Counters> {
        crate::SqlStore::open(self.sql()).await.map(Counters::new)
    }

    #[cfg(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")))]
    async fn open_sql(&self) -> Result<Counters> {
        let needed = |feature: &&str| self.url.starts_with(feature);
        let feature = ["sqlite", "postgres"].into_iter().find(needed);
        Err(missing_feature("this URL", feature.unwrap_or("mysql")))
    }

    async fn stack_on(&self, bottom: Counters) -> Result<Counters> {
        let counters = bottom;
        #[cfg(feature = "redis")]
        let counters = match self.cache.clone() {
            Some(cache) => Counters::new(crate::RedisCache::open(counters, cache).await?),
            None => counters,
        };
        #[cfg(feature = "memory")]
        let counters = match self.write_behind.clone() {
            Some(buffer) => Counters::new(crate::WriteBehind::open(counters, buffer).await?),
            None => counters,
        };
        Ok(counters)
    }
}
