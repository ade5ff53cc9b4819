//! A flush of many changed keys, against statements written by hand.

use std::time::Instant;

use anyhow::Result;
use counter_store::Key;
use sqlx::{AssertSqlSafe, QueryBuilder};

use crate::{
    backend::unhurried,
    bench::{Bench, Database, keys, total},
    comparison::{Case, Rounds, alternate},
    hand_written::{HandWritten, Pool},
    load::Tally,
    on_pool,
};

const ROWS_A_STATEMENT: usize = 10_000;

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (name, keys, in_bulk, target) in [
        ("flush", 100_000, false, None),
        ("flush-50k", 50_000, false, None),
        ("flush-10k", 10_000, false, None),
        ("flush-bulk", 100_000, true, Some(0.7)),
    ] {
        let baseline = match in_bulk {
            true => "bare multi-row upsert",
            false => "row by row in one transaction",
        };
        cases.extend(Database::ALL.map(|db| {
            let run = async move |bench: &Bench| flushes(bench, db, keys, in_bulk).await;
            Case::new(format!("{name}/{db}"), baseline, target, run)
        }));
    }
    cases
}

async fn row_by_row(table: &HandWritten, keys: &[Key]) -> Result<()> {
    let add: std::sync::Arc<str> = table.add.trim_end_matches(" RETURNING value").into();
    on_pool!(&table.pool, pool => {
        let mut transaction = pool.begin().await?;
        for key in keys {
            let add = sqlx::query(AssertSqlSafe(add.clone())).bind(key.id()).bind(1_i64);
            add.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    })
}

async fn in_bulk(table: &HandWritten, keys: &[Key]) -> Result<()> {
    let insert = format!("INSERT INTO {} (id, value) ", table.table);
    for part in keys.chunks(ROWS_A_STATEMENT) {
        if let Pool::Postgres(pool) = &table.pool {
            let rows = "SELECT * FROM unnest($1::text[], $2::bigint[])";
            let upsert = sqlx::query(AssertSqlSafe(format!(
                "{insert}{rows} {}",
                table.on_conflict
            )));
            let ids = Vec::from_iter(part.iter().map(Key::id));
            upsert
                .bind(ids)
                .bind(vec![1_i64; part.len()])
                .execute(pool)
                .await?;
            continue;
        }
        on_pool!(&table.pool, pool => {
            let mut upsert = QueryBuilder::new(&insert);
            upsert.push_values(part, |mut row, key| {
                row.push_bind(key.id()).push_bind(1_i64);
            });
            upsert.push(" ").push(&table.on_conflict).build().execute(pool).await?;
        });
    }
    Ok(())
}

/// The warm-up makes the rows. The baseline gets its keys sorted; we sort ours on the clock.
async fn flushes(bench: &Bench, db: Database, count: usize, is_bulk: bool) -> Result<Rounds> {
    let ours = bench.config(db)?.write_behind(unhurried()).open().await?;
    let theirs = HandWritten::create(db, &bench.database(db)?).await?;
    let mut keys = keys(count)?;
    keys.sort();
    let tally = |start: Instant| Tally {
        operations: count as u64,
        elapsed: start.elapsed(),
    };
    let rounds = alternate(
        bench,
        async |_| {
            for key in &keys {
                ours.record(key, 1).await?;
            }
            let start = Instant::now();
            ours.flush().await?;
            Ok(tally(start))
        },
        async |_| {
            let start = Instant::now();
            match is_bulk {
                true => in_bulk(&theirs, &keys).await?,
                false => row_by_row(&theirs, &keys).await?,
            }
            Ok(tally(start))
        },
    );
    (rounds.await?).check_totals(total(&ours).await?, theirs.total().await?)
}
