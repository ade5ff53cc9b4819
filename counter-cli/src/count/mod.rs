//! `counter count`. Lines are stored in runs, one after the other, so that what has been counted is
//! always the start of the input.

mod capped;
mod event;
mod joins;
mod lines;
mod plain;
mod progress;
mod record;
mod resume;
mod run;
mod signals;
mod splitter;
mod web_log;

use std::{iter, pin::pin};

use anyhow::Result;
use counter_store::limits::BATCH_OPERATIONS;

use crate::{arguments::Count, output::Report, store::Store};
use event::Rules;
use lines::Lines;
use progress::Progress;
use run::{RUN_KEYS, Run};

pub async fn run(store: &Store, count: Count) -> Result<Report> {
    if count.resume || count.follow {
        return resume::run(store, count).await;
    }
    let (cap, skips_bad) = (count.cap, count.skip_bad);
    // A capped run is one batch for each partition. A long plain one shares its commits, or the
    // journal's syncs.
    let most_keys = cap.map_or(RUN_KEYS, |_| BATCH_OPERATIONS);
    let mut stop_requested = pin!(signals::stop_requested()?);
    let mut progress = Progress::new(&count);
    let mut lines = Lines::read(count.file.clone(), Rules::new(count)?, skips_bad)?;
    loop {
        progress.show();
        let first = tokio::select! {
            biased;
            () = &mut stop_requested, if !lines.is_stopped() => {
                lines.stop();
                continue;
            }
            line = lines.next() => line,
        };
        let Some(first) = first else { break };
        // It takes what has arrived, and never waits for more.
        let arrived = iter::once(first).chain(iter::from_fn(|| lines.arrived()));
        let run = Run::gather(arrived, most_keys, skips_bad);
        let skipped = run.store(store, cap).await.map_err(|unstored| {
            progress.lines_in_doubt = if unstored.in_doubt { run.lines } else { 0 };
            let error = unstored.error;
            progress.failure(&error, error.kind()).handing_back(&error)
        })?;
        progress.pass(run, skipped)?;
    }
    match lines.is_stopped() {
        true => Err(progress.interrupted()),
        false => Ok(progress.report()),
    }
}
