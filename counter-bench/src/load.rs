//! Closed-loop load: each task makes its next call when the last one returns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::task::JoinSet;

/// What one side did in one round.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    pub operations: u64,
    pub elapsed: Duration,
}

impl Tally {
    pub fn rate(&self) -> f64 {
        self.operations as f64 / self.elapsed.as_secs_f64()
    }
}

/// One call of a workload. Each task has its own clone.
pub trait Operation: Clone + Send + Sync + 'static {
    /// `choice` is random, from a seed that every side shares.
    fn run(&self, choice: usize) -> impl Future<Output = Result<()>> + Send;
}

/// Runs `tasks` loops of the operation for `time`, and then lets the calls in flight finish.
pub async fn drive(tasks: usize, time: Duration, operation: &impl Operation) -> Result<Tally> {
    let stop = Arc::new(AtomicBool::new(false));
    let started = Instant::now();
    let mut loops = JoinSet::new();
    for task in 0..tasks {
        let (stop, operation) = (stop.clone(), operation.clone());
        loops.spawn(async move {
            let (mut random, mut done) = (fastrand::Rng::with_seed(task as u64), 0);
            while !stop.load(Relaxed) {
                operation.run(random.usize(..)).await?;
                done += 1;
            }
            anyhow::Ok(done)
        });
    }
    // A thread, because loops that never wait would keep the runtime's timers from firing.
    tokio::task::spawn_blocking(move || {
        std::thread::sleep(time);
        stop.store(true, Relaxed);
    });
    let operations = loops.join_all().await.into_iter().sum::<Result<u64>>()?;
    let elapsed = started.elapsed();
    Ok(Tally {
        operations,
        elapsed,
    })
}

/// As [`drive`], for calls that rarely wait: each loop has a thread, and leaves the runtime free.
pub async fn spin(threads: usize, time: Duration, operation: &impl Operation) -> Result<Tally> {
    let started = Instant::now();
    let mut loops = JoinSet::new();
    for thread in 0..threads {
        let operation = operation.clone();
        let work = async move {
            let (mut random, mut done) = (fastrand::Rng::with_seed(thread as u64), 0);
            while started.elapsed() < time {
                for _ in 0..1_000 {
                    operation.run(random.usize(..)).await?;
                }
                done += 1_000;
            }
            anyhow::Ok(done)
        };
        loops.spawn_blocking(|| tokio::runtime::Handle::current().block_on(work));
    }
    Ok(Tally {
        operations: loops.join_all().await.into_iter().sum::<Result<u64>>()?,
        elapsed: started.elapsed(),
    })
}
