//! Builds the stack that a [`Config`] describes, from the bottom up.

use counter_core::protocol::{missing_feature, redact_url, sql_scheme};

use crate::{Config, Counters, Error, Finding, Result};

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
        let bottom = match (self.url.split_once(':'), sql_scheme(&self.url)) {
            (Some(("memory", _)), _) => self.open_volatile()?,
            (_, Some((feature, _))) => self.open_sql(feature).await?,
            (parts, None) => return Err(self.unknown_scheme(parts.unwrap_or_default().0)),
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
        if let Some(schema) = &self.table_schema {
            sql = sql.table_schema(schema);
        }
        if let Some(connections) = self.max_connections {
            sql = sql.max_connections(connections);
        }
        if let Some(source) = &self.password {
            sql = sql.password(source.clone());
        }
        sql.create_missing(self.create_missing.unwrap_or(true))
            .migrate(self.migrate.unwrap_or(true))
    }

    /// Checks the deployment: the database's version, durability and role, any pooler, the tables,
    /// the account's rights, and the cache. It changes nothing and creates no store.
    pub async fn examine(&self) -> Vec<Finding> {
        let wrong =
            |error: Error| Finding::problem("settings", error.message(), "correct the setting");
        let mut findings = Vec::from_iter(self.check_features().err().map(wrong));
        match sql_scheme(&self.url) {
            #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
            Some(_) => findings.extend(self.sql().examine().await),
            // Without a database, opening touches nothing.
            _ => findings.push(Self::new(&self.url).open().await.map_or_else(wrong, |_| {
                Finding::warning("durability", "memory:// keeps nothing", "use a database")
            })),
        }
        #[cfg(feature = "redis")]
        if let Some(cache) = &self.cache {
            findings.extend(cache.examine().await);
        }
        findings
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
    async fn open_sql(&self, _feature: &str) -> Result<Counters> {
        crate::SqlStore::open(self.sql()).await.map(Counters::new)
    }

    #[cfg(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")))]
    async fn open_sql(&self, feature: &str) -> Result<Counters> {
        Err(missing_feature("this URL", feature))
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
