//! Transactions that count on one key and then stay open, against the same ones with no counter.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use counter_check::servers::unique_prefix;
use counter_store::{Config, Key, SqlStore};
use sqlx::AssertSqlSafe;

use super::place::Place;
use crate::{
    bench::{Bench, Database},
    comparison::{Case, Rounds, alternate},
    hand_written::Pool,
    load::{Operation, drive},
    on_pool,
};

const TASKS: usize = 32;
const STAYS_OPEN: Duration = Duration::from_millis(5);
/// Out of step with the store's folding, so that some samples come just before a fold.
const SAMPLE_EVERY: Duration = Duration::from_millis(37);

pub fn cases() -> Vec<Case> {
    let case = |place: Place| {
        let run = async move |bench: &Bench| compare(bench, place).await;
        let baseline = "the same transactions with no counter";
        Case::new(format!("in-tx-record/{place}"), baseline, 0.8, run)
    };
    Place::all().map(case).collect()
}

/// Inserts the application's own row, and counts it if it has a counter.
#[derive(Clone)]
struct Like {
    pool: Pool,
    table: Arc<str>,
    insert: Arc<str>,
    counter: Option<(SqlStore, Key)>,
}

impl Like {
    async fn create(db: Database, pool: &Pool, counter: Option<(SqlStore, Key)>) -> Result<Self> {
        let table = unique_prefix() + "likes";
        let id = match db {
            Database::Postgres => "BIGSERIAL",
            _ => "BIGINT AUTO_INCREMENT",
        };
        let columns = format!("id {id} PRIMARY KEY, value BIGINT NOT NULL");
        (pool.execute(format!("CREATE TABLE {table} ({columns})"))).await?;
        Ok(Self {
            pool: pool.clone(),
            insert: format!("INSERT INTO {table} (value) VALUES ({})", pool.parameter(1)).into(),
            table: table.into(),
            counter,
        })
    }
}

impl Operation for Like {
    async fn run(&self, _: usize) -> Result<()> {
        on_pool!(&self.pool, pool => {
            let mut transaction = pool.begin().await?;
            let insert = sqlx::query(AssertSqlSafe(self.insert.clone())).bind(1_i64);
            insert.execute(&mut *transaction).await?;
            if let Some((store, key)) = &self.counter {
                store.record_in(&mut transaction, key, 1).await?;
            }
            tokio::time::sleep(STAYS_OPEN).await;
            Ok(transaction.commit().await?)
        })
    }
}

async fn compare(bench: &Bench, place: Place) -> Result<Rounds> {
    let (route, prefix, key) = (place.route(bench)?, unique_prefix(), Key::new("likes", 7)?);
    let config = Config::new(&route.url).table_prefix(&prefix);
    let (counters, store) = config.open_with_sql().await?;
    let pool = Pool::of_size(TASKS as u32, place.db, &route.url).await?;
    let observer = Pool::of_size(1, place.db, &bench.database(place.db)?).await?;
    let ours = Like::create(place.db, &pool, Some((store, key.clone()))).await?;
    let theirs = Like::create(place.db, &pool, None).await?;
    // Both sides share the pool, and neither should pay for opening it.
    on_pool!(&pool, pool => {
        futures_util::future::try_join_all((0..TASKS).map(|_| pool.acquire())).await?;
    });
    route.start_delay();

    let backlog = async || (observer.number(format!("SELECT COUNT(*) FROM {prefix}pending"))).await;
    let mut largest = 0;
    let our_turn = async |time| {
        let mut load = std::pin::pin!(drive(TASKS, time, &ours));
        loop {
            let sampled = async {
                tokio::time::sleep(SAMPLE_EVERY).await;
                backlog().await
            };
            tokio::select! {
                rows = sampled => largest = largest.max(rows?),
                tally = &mut load => {
                    largest = largest.max(backlog().await?);
                    // What is left would be folded in the baseline's time.
                    counters.flush().await?;
                    return tally;
                }
            }
        }
    };
    let rounds = alternate(bench, our_turn, async |time| {
        drive(TASKS, time, &theirs).await
    })
    .await?;
    eprintln!("  the largest backlog was {largest} adds");

    let (counted, rows) = (
        counters.get(&key).await?,
        pool.sum_of_values(&ours.table).await?,
    );
    ensure!(counted == rows, "we counted {counted} for {rows} rows");
    ensure!(backlog().await? == 0, "a flush left adds pending");
    let rounds = rounds.check_totals(counted, pool.sum_of_values(&theirs.table).await?);
    counters.close().await?;
    for pool in [&pool, &observer] {
        on_pool!(pool, pool => pool.close().await);
    }
    rounds
}
