//! Latency at a fixed arrival rate, timed from when each call was due, so that a stall counts
//! against every call that it holds up.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use counter_store::{Counters, Key};
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::{
    backend::{Backend, unhurried},
    bench::{Bench, Database, Zipf, total},
};

const RATE: u32 = 2_000;
const KEYS: usize = 10_000;
const LARGE_FLUSH: usize = 1_000_000;

#[derive(Serialize)]
pub struct Row {
    backend: String,
    call: &'static str,
    calls: u64,
    p50_us: u64,
    p99_us: u64,
    p99_9_us: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Record,
    Get,
    CappedAdd,
}

pub async fn run(bench: &Bench, time: Duration) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for backend in Backend::ALL {
        eprintln!("{backend}");
        let counters = backend.open(bench).await?;
        let is_escrow = backend == Backend::Escrow;
        let write = if is_escrow {
            Call::CappedAdd
        } else {
            Call::Record
        };
        // Escrow is for a few hot caps.
        let keys = if is_escrow { 10 } else { KEYS };
        for call in [write, Call::Get] {
            let end = Instant::now() + time;
            let arrivals = arrivals(&counters, call, keys, move || Instant::now() > end);
            let row = row(backend.to_string(), call, &arrivals.await?);
            let is_exact = call == Call::Get || total(&counters).await? as u64 == row.calls;
            ensure!(is_exact, "{backend} stored a wrong total");
            rows.push(row);
        }
        counters.close().await?;
    }
    rows.push(during_a_flush(bench).await?);
    Ok(rows)
}

async fn during_a_flush(bench: &Bench) -> Result<Row> {
    let config = bench.config(Database::Sqlite)?.write_behind(unhurried());
    let counters = config.open().await?;
    for id in 0..LARGE_FLUSH {
        counters.record(&Key::new("views", id)?, 1).await?;
    }
    let flusher = counters.clone();
    let flush = tokio::spawn(async move { flusher.flush().await });
    let handle = flush.abort_handle();
    let times = arrivals(&counters, Call::Record, KEYS, move || handle.is_finished()).await?;
    flush.await??;
    let expected = LARGE_FLUSH as u64 + times.len();
    ensure!(total(&counters).await? as u64 == expected, "a wrong total");
    Ok(row(
        "write-behind, flushing 1M keys".into(),
        Call::Record,
        &times,
    ))
}

/// A thread of its own keeps time, and starts a task for each call.
async fn arrivals(
    counters: &Counters,
    call: Call,
    keys: usize,
    is_over: impl Fn() -> bool + Send + 'static,
) -> Result<Histogram<u64>> {
    let (counters, mut keys) = (counters.clone(), Zipf::new(keys)?);
    let calls = tokio::task::spawn_blocking(move || {
        let (mut due, mut calls) = (Instant::now(), Vec::new());
        while !is_over() {
            due += Duration::from_secs(1) / RATE;
            let (counters, key) = (counters.clone(), keys.draw().clone());
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            calls.push(tokio::spawn(async move {
                match call {
                    Call::Record => counters.record(&key, 1).await?,
                    Call::Get => drop(counters.get(&key).await?),
                    Call::CappedAdd => drop(counters.add_capped(&key, 1, i64::MAX).await?),
                }
                anyhow::Ok(due.elapsed())
            }));
        }
        calls
    });
    let mut times = Histogram::new(3)?;
    for call in calls.await? {
        times.record(call.await??.as_micros() as u64)?;
    }
    Ok(times)
}

fn row(backend: String, call: Call, times: &Histogram<u64>) -> Row {
    Row {
        backend,
        call: match call {
            Call::Record => "record",
            Call::Get => "get",
            Call::CappedAdd => "capped add",
        },
        calls: times.len(),
        p50_us: times.value_at_quantile(0.5),
        p99_us: times.value_at_quantile(0.99),
        p99_9_us: times.value_at_quantile(0.999),
    }
}
