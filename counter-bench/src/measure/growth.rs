//! What grows with the number of keys. Each size runs in a process of its own, for its memory.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use counter_store::{Counters, JournalMode, Key, Selection};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::{
    backend::unhurried,
    bench::{Bench, Database},
};

const GETS: u32 = 2_000;
/// The median of these is told.
const TOPS: usize = 5;

#[derive(Serialize, Deserialize)]
pub struct Row {
    keys: usize,
    /// Resident memory while they are pending, and after the flush. Noise below 100,000 keys.
    bytes_a_key: u64,
    bytes_a_key_after_flush: u64,
    flush_ms: f64,
    get_us: f64,
    top_ms: f64,
    purge_ms: f64,
    recovery_ms: f64,
}

pub async fn run(database: Database, most_keys: usize) -> Result<Vec<Row>> {
    let name = database.to_possible_value().context("no name")?;
    let sizes = std::iter::successors(Some(1_usize), |keys| keys.checked_mul(10));
    let mut rows = Vec::new();
    for keys in sizes.take_while(|keys| *keys <= most_keys) {
        eprintln!("{keys} keys");
        let command = super::again(&["one-size", name.get_name(), &keys.to_string()])?;
        rows.push(super::answer(command).await?);
    }
    Ok(rows)
}

fn resident_bytes() -> Result<usize> {
    Ok(memory_stats::memory_stats()
        .context("no memory statistics")?
        .physical_mem)
}

async fn timed<T>(work: impl Future<Output = counter_store::Result<T>>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((
        work.await?,
        (start.elapsed().as_secs_f64() * 1e5).round() / 100.0,
    ))
}

async fn fill(counters: &Counters, keys: usize) -> Result<()> {
    for first in (0..keys).step_by(1_000) {
        let record = async |id| counters.record(&Key::new("views", id)?, 1).await;
        try_join_all((first..keys.min(first + 1_000)).map(record)).await?;
    }
    Ok(())
}

pub async fn one_size(bench: &Bench, database: Database, keys: usize) -> Result<Row> {
    let config = bench.config(database)?;
    let buffer = config.clone().write_behind(unhurried()).open().await?;
    let empty = resident_bytes()?;
    let a_key = || anyhow::Ok((resident_bytes()?.saturating_sub(empty) / keys) as u64);
    fill(&buffer, keys).await?;
    let bytes_a_key = a_key()?;
    let ((), flush_ms) = timed(buffer.flush()).await?;
    let bytes_a_key_after_flush = a_key()?;
    buffer.close().await?;

    let (stored, views) = (config.open().await?, Selection::new("views"));
    let (mut random, start) = (fastrand::Rng::with_seed(1), Instant::now());
    for _ in 0..GETS {
        let key = Key::new("views", random.usize(..keys))?;
        ensure!(stored.get(&key).await? == 1, "{key} is wrong");
    }
    let get_us = (start.elapsed() / GETS).as_micros() as f64;
    let mut tops = Vec::new();
    for _ in 0..TOPS {
        tops.push(timed(stored.top(&views, 10)).await?);
    }
    tops.sort_by(|a, b| a.1.total_cmp(&b.1));
    let (top, top_ms) = tops.swap_remove(TOPS / 2);
    let (purged, purge_ms) = timed(stored.purge(&views)).await?;
    ensure!(
        (top.len(), purged) == (keys.min(10), keys as u64),
        "a wrong count"
    );
    stored.close().await?;

    let journaled = unhurried()
        .journal(bench.fresh_path())
        .journal_mode(JournalMode::Written);
    let config = bench.config(database)?.write_behind(journaled);
    // Its runtime ends first, as a store that is merely dropped would flush.
    let doomed = config.clone();
    let crash = move || {
        let runtime = tokio::runtime::Runtime::new()?;
        let abandoned = runtime.block_on(doomed.open())?;
        let filled = runtime.block_on(fill(&abandoned, keys));
        drop(runtime);
        filled
    };
    tokio::task::spawn_blocking(crash).await??;
    let (recovered, recovery_ms) = timed(config.open()).await?;
    ensure!(
        recovered.get(&Key::new("views", keys - 1)?).await? == 1,
        "a lost add"
    );
    recovered.close().await?;
    Ok(Row {
        keys,
        bytes_a_key,
        bytes_a_key_after_flush,
        flush_ms,
        get_us,
        top_ms,
        purge_ms,
        recovery_ms,
    })
}
