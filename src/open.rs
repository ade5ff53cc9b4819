//! Builds the stack that a [`Config`] describes, from the bottom up.

use counter_core::protocol::{Scheme, missing_feature};
use futures_util::future::BoxFuture;

use crate::{Config, Counters, Error, Finding, Result};

const MEMORY_URL: &str = "memory://";

impl Config {
    /// Opens the stack. It creates missing tables and recovers a journal, and needs a Tokio
    /// runtime for as long as the handle is used.
    ///
    /// # Errors
    /// If a setting is wrong, a feature that it needs is off (the error names it), the database
    /// cannot be reached, or a journal cannot be recovered. An absent cache is no error.
    pub async fn open(&self) -> Result<Counters> {
        self.open_here().await
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn open_here(&self) -> BoxFuture<'_, Result<Counters>> {
        Box::pin(async {
            self.check_layers()?;
            let bottom = match Scheme::split(&self.settings.url)?.0 {
                Scheme::Memory => self.open_volatile()?,
                #[cfg(feature = "redis")]
                Scheme::Redis => Counters::new(crate::RedisStore::open(self.redis()).await?),
                #[cfg(not(feature = "redis"))]
                Scheme::Redis => return Err(Scheme::Redis.missing_feature()),
                #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
                _ => Counters::new(crate::SqlStore::open(self.sql()).await?),
                #[cfg(not(any(feature = "mysql", feature = "postgres", feature = "sqlite")))]
                scheme => return Err(scheme.missing_feature()),
            };
            self.stack_on(bottom).await
        })
    }

    /// As [`open`](Self::open), and also gives the SQL store at the bottom, whose
    /// [`apply_in`](crate::SqlStore::apply_in) counts inside the application's own transaction.
    ///
    /// # Errors
    /// As `open`; also if the URL names no SQL database.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub async fn open_with_sql(&self) -> Result<(Counters, crate::SqlStore)> {
        self.check_layers()?;
        let sql = crate::SqlStore::open(self.sql()).await?;
        Ok((self.stack_on(Counters::new(sql.clone())).await?, sql))
    }

    /// As [`open`](Self::open), and also gives the Redis store at the bottom, which can
    /// [`dump`](crate::RedisStore::dump) itself and tell its [`status`](crate::RedisStore::status).
    ///
    /// # Errors
    /// As `open`; also if the URL is not one of Redis.
    #[cfg(feature = "redis")]
    pub async fn open_with_redis(&self) -> Result<(Counters, crate::RedisStore)> {
        self.check_layers()?;
        let redis = crate::RedisStore::open(self.redis()).await?;
        Ok((self.stack_on(Counters::new(redis.clone())).await?, redis))
    }

    /// The settings of the SQL store at the bottom.
    #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
    pub fn sql(&self) -> crate::SqlConfig {
        self.settings.clone().into()
    }

    /// The settings of the Redis store at the bottom.
    #[cfg(feature = "redis")]
    pub fn redis(&self) -> crate::RedisConfig {
        self.settings.clone().into()
    }

    /// Whether the URL is `memory://`, so that the stack keeps nothing and has no SQL store.
    pub fn is_volatile(&self) -> bool {
        matches!(Scheme::split(&self.settings.url), Ok((Scheme::Memory, _)))
    }

    /// Whether the URL makes Redis or Valkey the store, so that the stack has no SQL store.
    pub fn is_redis(&self) -> bool {
        matches!(Scheme::split(&self.settings.url), Ok((Scheme::Redis, _)))
    }

    /// Checks the deployment: the database's version, durability and role, any pooler, the tables,
    /// the account's rights, and the cache. Where Redis is the store, it checks each primary's eviction,
    /// persistence and replicas, and the partitions. It changes nothing and creates no store.
    pub async fn examine(&self) -> Vec<Finding> {
        let wrong =
            |error: Error| Finding::problem("settings", error.message(), "correct the setting");
        let mut findings = Vec::from_iter(self.check_layers().err().map(wrong));
        match Scheme::split(&self.settings.url) {
            #[cfg(feature = "redis")]
            Ok((Scheme::Redis, _)) => findings.extend(self.redis().examine().await),
            #[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
            Ok(_) if !self.is_volatile() && !self.is_redis() => {
                findings.extend(self.sql().examine().await)
            }
            // Without a database, opening touches nothing.
            _ => findings.push(
                Self::new(&self.settings.url)
                    .open()
                    .await
                    .map_or_else(wrong, |_| {
                        Finding::warning("durability", "memory:// keeps nothing", "use a database")
                    }),
            ),
        }
        #[cfg(feature = "redis")]
        if let Some(cache) = &self.cache {
            findings.extend(cache.examine().await);
        }
        findings
    }

    fn check_layers(&self) -> Result<()> {
        if self.cache.is_some() && !cfg!(feature = "redis") {
            return Err(missing_feature("a cache", "redis"));
        }
        // The cache would refuse too, but only once the store had been made.
        if self.cache.is_some() && self.is_redis() {
            let message = "a cache cannot stand in front of Redis as the store; take the cache out";
            return Err(Error::invalid(message));
        }
        if self.write_behind.is_some() && !cfg!(feature = "memory") {
            return Err(missing_feature("write-behind", "memory"));
        }
        Ok(())
    }

    fn open_volatile(&self) -> Result<Counters> {
        if self.settings.url != MEMORY_URL {
            let message =
                format!("nothing may follow {MEMORY_URL}: each one is a new, empty store");
            return Err(Error::invalid(message));
        }
        #[cfg(not(feature = "memory"))]
        return Err(missing_feature(MEMORY_URL, "memory"));
        #[cfg(feature = "memory")]
        Ok(Counters::new(crate::VolatileStore::from(&self.settings)))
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
