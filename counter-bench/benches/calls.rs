//! The latency of each call on each backend, for one hot key and for Zipf over many.
#![allow(missing_docs)]

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use counter_bench::{
    backend::Backend,
    bench::{Bench, Zipf},
};
use counter_store::{Counters, Key};
use criterion::{BenchmarkId, Criterion, SamplingMode};
use tokio::runtime::Runtime;

const CALLS: [&str; 6] = ["add", "record", "get", "get_many", "add_capped", "join"];

/// How long `count` calls take. `members` makes each join a new one.
async fn time(
    counters: &Counters,
    call: &str,
    keys: &mut Zipf,
    members: &mut u64,
    count: u64,
) -> Result<Duration> {
    let many: Vec<Key> = (0..20).map(|_| keys.draw().clone()).collect();
    let start = Instant::now();
    for _ in 0..count {
        let key = keys.draw();
        match call {
            "add" => drop(counters.add(key, 1).await?),
            "record" => counters.record(key, 1).await?,
            "get" => drop(counters.get(key).await?),
            "get_many" => drop(counters.get_many(&many).await?),
            "add_capped" => ensure!(counters.add_capped(key, 1, i64::MAX).await?.is_applied()),
            _ => {
                *members += 1;
                ensure!(counters.join(key, &members.to_string()).await?.is_applied());
            }
        }
    }
    Ok(start.elapsed())
}

fn main() -> Result<()> {
    let criterion = Criterion::default().sample_size(10);
    let criterion = criterion.warm_up_time(Duration::from_millis(200));
    let mut criterion = (criterion.measurement_time(Duration::from_secs(1))).configure_from_args();
    let (runtime, bench) = (Runtime::new()?, Bench::new(1, Duration::ZERO)?);
    let mut stores = Vec::new();
    for backend in Backend::ALL {
        match backend
            .servers()
            .into_iter()
            .find(|it| it.configured_url().is_none())
        {
            None => stores.push((backend, runtime.block_on(backend.open(&bench))?)),
            Some(server) => eprintln!(
                "left out {backend}: set {}, or run under `counter-check servers --`",
                server.variable()
            ),
        }
    }
    let mut members = 0;
    for call in CALLS {
        let mut group = criterion.benchmark_group(call);
        group.sampling_mode(SamplingMode::Flat);
        for (backend, counters) in &stores {
            for (shape, keys) in [("hot", 1), ("zipf", 10_000)] {
                let mut keys = Zipf::new(keys)?;
                group.bench_function(BenchmarkId::new(backend.to_string(), shape), |bencher| {
                    bencher.iter_custom(|count| {
                        let calls = time(counters, call, &mut keys, &mut members, count);
                        runtime.block_on(calls).expect("a call failed")
                    });
                });
            }
        }
    }
    criterion.final_summary();
    for (_, counters) in stores {
        runtime.block_on(counters.close())?;
    }
    Ok(())
}
