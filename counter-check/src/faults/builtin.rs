//! The shipped stores and the recipes.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Counters,
    Durability::{self, Durable},
    Error,
    Freshness::{self, Cached, Linearizable},
    Guarantee, Result,
    protocol::TokioClock,
};
use counter_memory::{JournalMode, WriteBehind, WriteBehindConfig};
use counter_redis::{CacheConfig, RedisCache, RedisConfig, RedisStore};
use counter_sql::{SqlConfig, SqlStore};

use super::{
    fault::Fault,
    load::banners::BANNERS,
    plain_redis::PlainRedis,
    subject::{Database, Opened, Place, Subject},
    times::{DEADLINE, FLUSH_INTERVAL, REDIS_TIMEOUT, SHARED_ESCROW_INTERVAL, TTL},
    workload::Workload,
};
use crate::recipes::{BlindRetry, Buffer, CountedCache, Flush};

pub(super) const LARGEST_HOLD: i64 = 8;

/// The shipped stores, and then the recipes.
pub fn subjects() -> Vec<Subject> {
    let with_draw = |subject| Subject {
        workloads: vec![
            Workload::Hits,
            Workload::Capped,
            Workload::Draw,
            Workload::Likes,
        ],
        ..without_files(subject)
    };
    let mut stores = vec![
        with_draw(Subject::with_sql("sql", open_sql)).declaring(Linearizable, Durable),
        with_draw(Subject::with_sql("cache", open_cache).with_redis())
            .declaring(Cached { ttl: TTL }, Durable),
    ];
    for (name, journal, durability, has_escrow) in [
        ("write-behind", None, Durability::Flushed, false),
        (
            "written",
            Some(JournalMode::Written),
            Durability::Written,
            false,
        ),
        ("synced", Some(JournalMode::Synced), Durable, false),
        ("escrow", None, Durability::Flushed, true),
    ] {
        let subject = |name: &str, interval| {
            let subject = Subject::new(name, move |place| async move {
                let backing = Counters::new(sql(&place).await?);
                write_behind(backing, &place, journal, has_escrow, interval).await
            });
            Subject {
                has_escrow,
                keeps_files: journal.is_some(),
                ..subject.buffering(interval, durability)
            }
        };
        let interval = match has_escrow {
            true => SHARED_ESCROW_INTERVAL,
            false => FLUSH_INTERVAL,
        };
        stores.push(subject(name, interval));
        stores.push(subject(&format!("{name}-alone"), FLUSH_INTERVAL).alone());
    }
    let defaults = Subject::new("defaults", with_defaults);
    stores.push(defaults.buffering(Duration::from_secs(1), Durable));
    let stores = stores.into_iter().map(|it| Subject {
        has_our_tables: true,
        ..shipped(it).databases(&Database::SQL)
    });
    stores.chain(on_redis()).chain(recipes()).collect()
}

impl Subject {
    fn declaring(self, freshness: Freshness, durability: Durability) -> Self {
        let documented = Some(Guarantee::new(freshness, durability));
        Self { documented, ..self }
    }

    /// It is write-behind that flushes and refreshes at this interval.
    fn buffering(self, interval: Duration, durability: Durability) -> Self {
        let (flush, refresh) = (2 * interval, interval);
        let staleness = flush + refresh;
        Self {
            longest_loss: Some(flush),
            ..self.declaring(Freshness::Buffered { staleness }, durability)
        }
    }
}

fn without_files(subject: Subject) -> Subject {
    let keeps_files = false;
    Subject {
        keeps_files,
        ..subject
    }
}

/// It runs every workload that it can, under every fault.
fn shipped(mut subject: Subject) -> Subject {
    subject.workloads.push(Workload::Rivals);
    subject.usual_faults.extend(Fault::OF_THE_MACHINE);
    subject.with_reservations()
}

/// The Redis store, alone and under write-behind. Waiting for replicas matters only in a failover.
fn on_redis() -> Vec<Subject> {
    let mut subjects = Vec::new();
    for (suffix, options) in [("", ""), ("-no-wait", "?replicas=0")] {
        let alone = move |place| async move { redis(&place, options).await };
        let behind = move |place: Place| async move {
            let backing = redis(&place, options).await?;
            let journal = Some(JournalMode::Synced);
            write_behind(backing, &place, journal, false, FLUSH_INTERVAL).await
        };
        for subject in [
            without_files(Subject::new(&format!("redis{suffix}"), alone))
                .declaring(Linearizable, Durable),
            Subject::new(&format!("redis-synced{suffix}"), behind)
                .buffering(FLUSH_INTERVAL, Durable),
        ] {
            let mut subject = shipped(subject);
            subject.workloads.push(Workload::Once);
            if !options.is_empty() {
                subject.usual_faults = Fault::FAILOVERS.into();
            }
            subjects.push(subject.databases(&Database::REDIS));
        }
    }
    subjects
}

fn recipes() -> Vec<Subject> {
    use {Fault::*, Workload::*};
    let recipe = |subject: Subject, workloads: &[Workload], faults: &[Fault]| Subject {
        workloads: workloads.into(),
        usual_faults: faults.into(),
        ..subject.expected_to_fail()
    };
    let buffer = |name, flush, workload| {
        let subject = Subject::new(name, move |place| buffer(place, flush));
        recipe(subject, &[workload], &[Calm, KillClient])
    };
    let servers = [Database::Postgres, Database::Mariadb];
    let counted = Subject::new("recipe-a", counted_cache).databases(&servers);
    let blind = Subject::new("recipe-f", blind_retry).databases(&servers);
    let blind_on_redis = Subject::new("recipe-f-redis", |place| async move {
        let store = redis(&place, "").await?;
        Ok(Counters::new(BlindRetry::new(store.store().clone())))
    });
    vec![
        recipe(
            counted.with_redis(),
            &[Hits],
            &[KillClient, DropReply, RedisEvict],
        ),
        buffer("recipe-b", Flush::ThenReload, Hits),
        buffer("recipe-c", Flush::ReloadAndRotate, Capped),
        buffer("recipe-d", Flush::AbsoluteTotals, Hits),
        buffer("recipe-e", Flush::AtThreshold(100), Hits),
        recipe(blind, &[Hits, Capped], &[DropReply]),
        recipe(
            blind_on_redis.databases(&Database::REDIS),
            &[Hits, Once],
            &[DropReply],
        ),
    ]
}

pub(super) async fn sql(place: &Place) -> Result<SqlStore> {
    let config = SqlConfig::new(place.database_url()).table_prefix(place.prefix());
    SqlStore::open(config.deadline(DEADLINE)).await
}

async fn redis(place: &Place, options: &str) -> Result<Counters> {
    let config = RedisConfig::new(format!("{}{options}", place.database_url()));
    let store = RedisStore::open(config.table_prefix(place.prefix()).deadline(DEADLINE));
    store.await.map(Counters::new)
}

fn redis_url(place: &Place) -> Result<&str> {
    (place.redis_url()).ok_or_else(|| Error::invalid("this subject needs Redis"))
}

async fn open_sql(place: Place) -> Result<Opened> {
    let sql = sql(&place).await?;
    Ok((Counters::new(sql.clone()), Some(sql)))
}

async fn open_cache(place: Place) -> Result<Opened> {
    let sql = sql(&place).await?;
    let config = CacheConfig::new(redis_url(&place)?).ttl(TTL);
    let cache = RedisCache::open(Counters::new(sql.clone()), config.timeout(REDIS_TIMEOUT));
    Ok((Counters::new(cache.await?), Some(sql)))
}

async fn write_behind(
    backing: Counters,
    place: &Place,
    journal: Option<JournalMode>,
    escrow: bool,
    interval: Duration,
) -> Result<Counters> {
    let mut config = WriteBehindConfig::new()
        .flush_interval(interval)
        .refresh_interval(interval)
        .deadline(DEADLINE)
        // Small, so that kills land in flushes of several chunks, and in rewrites.
        .chunk_keys(40)
        .chunk_pause(Duration::from_millis(1))
        .journal_rewrite_bytes(32 << 10);
    config = config.journal_mode(journal.unwrap_or(JournalMode::None));
    if journal.is_some() {
        config = config.journal(place.own_folder());
    }
    if escrow {
        // A renewal of holds goes between any two chunks, so a flush of several would outlast its interval.
        config = config.escrow(BANNERS, LARGEST_HOLD).chunk_keys(400);
    }
    WriteBehind::open(backing, config).await.map(Counters::new)
}

/// Write-behind as it comes. Its processes share one state folder.
async fn with_defaults(place: Place) -> Result<Counters> {
    let config = SqlConfig::new(place.database_url()).table_prefix(place.prefix());
    let backing = Counters::new(SqlStore::open(config).await?);
    let buffer = WriteBehind::open(backing, WriteBehindConfig::new()).await?;
    Ok(Counters::new(buffer))
}

async fn counted_cache(place: Place) -> Result<Counters> {
    let cache = Arc::new(PlainRedis::new(redis_url(&place)?, place.prefix())?);
    let (database, clock) = (
        sql(&place).await?.protocol_database(),
        TokioClock::default(),
    );
    Ok(Counters::new(CountedCache::new(
        database, cache, clock, TTL,
    )))
}

async fn buffer(place: Place, flush: Flush) -> Result<Counters> {
    let database = Arc::new(sql(&place).await?);
    let (buffer, driver) = Buffer::new(database, flush, TokioClock::default(), FLUSH_INTERVAL);
    tokio::spawn(driver);
    Ok(Counters::new(buffer))
}

async fn blind_retry(place: Place) -> Result<Counters> {
    Ok(Counters::new(BlindRetry::new(Arc::new(sql(&place).await?))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_shipped_store_can_lower_its_own_standard() {
        let staleness = Duration::from_secs(3_600);
        for subject in subjects().iter().filter(|it| !it.is_recipe) {
            let documented = subject.documented.unwrap();
            let check = |it| subject.check_declared(it, subject.databases[0]);
            assert_eq!(check(documented), Ok(()));
            for lowered in [
                Guarantee::new(Freshness::Buffered { staleness }, documented.durability()),
                Guarantee::new(documented.freshness(), Durability::Volatile),
            ] {
                assert!(check(lowered).is_err(), "{subject:?}");
            }
        }
    }
}
