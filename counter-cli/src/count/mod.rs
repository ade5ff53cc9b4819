//! `counter count`. Lines are stored in runs, one after the other, so that what has been counted is
//! always the start of the input.

mod capped;
mod lines;

use std::{collections::HashMap, fmt, pin::pin, time::Duration};

use anyhow::{Result, anyhow};
use counter_store::{Batch, Counters, ErrorKind, Key, limits::BATCH_OPERATIONS};
use futures_util::future::join_all;
use indicatif::{HumanCount, ProgressBar};
use serde_json::json;
use tokio::sync::mpsc::Receiver;

use crate::{arguments::Count, output::Report, store::Store};
use lines::Line;

/// A steady stream of few ids is stored at least this often.
const RUN_LINES: u64 = 100_000;

/// How far the input is stored.
#[derive(Default)]
struct Progress {
    lines: u64,
    counted: u64,
    skipped: u64,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lines {
            0 => write!(f, "0 lines were counted"),
            lines => write!(
                f,
                "{} lines were counted, those up to line {lines}",
                self.counted
            ),
        }
    }
}

/// Consecutive lines, and what ended them if the next one is bad.
#[derive(Default)]
struct Run {
    lines: u64,
    deltas: HashMap<Key, i64>,
    bad_line: Option<anyhow::Error>,
}

impl Run {
    /// Takes what has arrived, and never waits for more.
    fn gather(first: Line, rest: &mut Receiver<Line>) -> Self {
        let mut run = Self::default();
        for line in std::iter::once(first).chain(std::iter::from_fn(|| rest.try_recv().ok())) {
            match line {
                Ok(Some(key)) => *run.deltas.entry(key).or_default() += 1,
                Ok(None) => {}
                Err(error) => {
                    run.bad_line = Some(error);
                    break;
                }
            }
            run.lines += 1;
            if run.deltas.len() == BATCH_OPERATIONS || run.lines == RUN_LINES {
                break;
            }
        }
        run
    }

    /// Tells how many lines the cap had no room for.
    async fn store_within(
        &self,
        store: &Store,
        cap: i64,
    ) -> Result<u64, (counter_store::Error, bool)> {
        let add = async |(key, &lines)| Ok(lines - capped::add(store, key, lines, cap).await?);
        let skipped = join_all(self.deltas.iter().map(add)).await.into_iter();
        let skipped: Result<i64, _> = skipped.sum();
        skipped
            .map(i64::unsigned_abs)
            .map_err(|error| (error, true))
    }

    /// On failure, also tells whether some of the run may be stored.
    async fn store(&self, counters: &Counters) -> Result<(), (counter_store::Error, bool)> {
        let in_doubt = |error: &counter_store::Error| error.kind() == ErrorKind::OutcomeUnknown;
        if counters.stats().write_behind.is_none() {
            let add = |batch: Batch, (key, delta): (&Key, &i64)| batch.add(key, *delta);
            let applied = counters.apply(self.deltas.iter().fold(Batch::new(), add));
            return (applied.await.map(drop)).map_err(|error| (error.clone(), in_doubt(&error)));
        }
        // A batch would load each key's value.
        let records = self.deltas.iter().map(|(key, n)| counters.record(key, *n));
        let results = join_all(records).await;
        let some = (results.iter()).any(|result| result.as_ref().err().is_none_or(in_doubt));
        (results.into_iter().collect::<Result<(), _>>()).map_err(|error| (error, some))
    }
}

pub async fn run(store: &Store, count: Count) -> Result<Report> {
    let cap = count.cap;
    let mut interrupted = pin!(interruption()?);
    let mut lines = lines::read(count)?;
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(200));
    let mut progress = Progress::default();
    loop {
        spinner.set_message(format!("{} lines counted", HumanCount(progress.counted)));
        let first = tokio::select! {
            biased;
            () = &mut interrupted => return Err(anyhow!("interrupted; {progress}")),
            line = lines.recv() => line,
        };
        let Some(first) = first else { break };
        let run = Run::gather(first, &mut lines);
        let stored = match cap {
            Some(cap) => run.store_within(store, cap).await,
            None => run.store(&store.counters).await.map(|()| 0),
        };
        let skipped = stored.map_err(|(error, partly)| {
            let (from, to) = (progress.lines + 1, progress.lines + run.lines);
            match partly {
                true => anyhow!("{error}; {progress}, and perhaps lines {from} to {to}"),
                false => anyhow!("{error}; {progress}"),
            }
        })?;
        progress.skipped += skipped;
        progress.lines += run.lines;
        progress.counted += run.deltas.values().sum::<i64>().unsigned_abs() - skipped;
        if let Some(error) = run.bad_line {
            return Err(anyhow!("line {}: {error}; {progress}", progress.lines + 1));
        }
    }
    spinner.finish_and_clear();
    let mut json = json!({"counted": progress.counted, "lines": progress.lines});
    if cap.is_some() {
        json["skipped"] = progress.skipped.into();
    }
    if progress.skipped > 0 {
        eprintln!(
            "counter: skipped {} lines, as their caps are spent",
            progress.skipped
        );
    }
    Ok(Report::new(progress.counted, json))
}

/// Completes on Ctrl-C or SIGTERM, which then no longer end the process before it has flushed.
#[cfg(unix)]
fn interruption() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn interruption() -> Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move { drop(interrupt.recv().await) })
}
