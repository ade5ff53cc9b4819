//! The store under a stack, for what only it can do.

use std::io::{BufRead, Write};

use anyhow::{Context, Result};
#[cfg(feature = "redis")]
use counter_store::RedisStore;
use counter_store::{Config, Counters, Dumped, Entry, Key, Period, SqlStore};

use crate::output::Report;

pub enum Bottom {
    Memory,
    Sql(SqlStore),
    #[cfg(feature = "redis")]
    Redis(RedisStore),
}

/// `anyway` goes on through changes. A SQL database has snapshots, and so has no use for it.
#[cfg_attr(not(feature = "redis"), allow(unused_variables))]
impl Bottom {
    pub async fn open(config: &Config) -> counter_store::Result<(Counters, Self)> {
        #[cfg(feature = "redis")]
        if config.is_redis() {
            let (counters, redis) = config.open_with_redis().await?;
            return Ok((counters, Self::Redis(redis)));
        }
        // In a build without Redis, this names the feature.
        if config.is_volatile() || config.is_redis() {
            return Ok((config.open().await?, Self::Memory));
        }
        let (counters, sql) = config.open_with_sql().await?;
        Ok((counters, Self::Sql(sql)))
    }

    pub async fn restore(config: &Config, input: impl BufRead + Send) -> Result<Dumped> {
        #[cfg(feature = "redis")]
        if config.is_redis() {
            return Ok(RedisStore::restore(config.redis(), input).await?);
        }
        Ok(SqlStore::restore(config.sql(), input).await?)
    }

    /// Where it is, if opening has just made it.
    pub fn created_in(&self) -> Option<String> {
        match self {
            Self::Memory => None,
            Self::Sql(sql) => sql.was_created().then(|| sql.place()),
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.was_created().then(|| redis.place()),
        }
    }

    pub fn sql(&self) -> Result<&SqlStore> {
        let sql = match self {
            Self::Sql(sql) => Some(sql),
            _ => None,
        };
        sql.context("this command needs a SQL database")
    }

    pub async fn dump(&self, output: impl Write + Send, anyway: bool) -> Result<Dumped> {
        Ok(match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) if anyway => redis.dump_anyway(output).await?,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.dump(output).await?,
            _ => self.sql()?.dump(output).await?,
        })
    }

    pub async fn export(
        &self,
        (name, period): (Option<&str>, Option<&Period>),
        anyway: bool,
        visit: impl FnMut(Entry) -> counter_store::Result<()> + Send,
    ) -> Result<()> {
        let exported = match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) if anyway => redis.export_anyway(name, period, visit).await,
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.export(name, period, visit).await,
            _ => self.sql()?.export(name, period, visit).await,
        };
        Ok(exported?)
    }

    pub async fn find_members(
        &self,
        name: Option<&str>,
        period: Option<&Period>,
    ) -> Result<Option<Key>> {
        Ok(match self {
            #[cfg(feature = "redis")]
            Self::Redis(redis) => redis.find_members(name, period).await?,
            _ => self.sql()?.find_members(name, period).await?,
        })
    }

    pub async fn status(&self) -> Result<Report> {
        #[cfg(feature = "redis")]
        if let Self::Redis(redis) = self {
            return Ok(crate::redis::describe(&redis.status().await?));
        }
        let status = self.sql()?.status().await?;
        Ok(Report::of_fields([
            ("format", status.format.into()),
            ("store_id", status.store_id.to_string().into()),
            ("counters", status.counters.into()),
            ("tombstones", status.tombstones.into()),
            ("members", status.members.into()),
            ("tokens", status.tokens.into()),
            ("writers", status.writers.into()),
            ("silent_writers", status.silent_writers.into()),
            ("open_reservations", status.reservations.open.into()),
            ("expired_reservations", status.reservations.expired.into()),
            ("late_reservations", status.reservations.late.into()),
            ("pending_adds", status.pending.into()),
        ]))
    }
}
