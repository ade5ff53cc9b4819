//! What an open store does by itself from time to time.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use counter_core::{Maintenance, Result, Retirement, protocol::TokioClock};
use futures_util::future::join;
use tokio::time::{Instant, sleep};

use crate::{
    SqlConfig,
    protocol::{Retiring, retire, retrying},
    sql::{self, Pool, pool::IDLE_LIFE},
};

/// The most silent writers that one round retires.
const ROUND_WRITERS: usize = 100;

#[tracing::instrument(name = "maintain", level = "debug", skip_all)]
pub(crate) async fn round(pool: &Pool, config: &SqlConfig) -> Result<Maintenance> {
    let (clock, deadline) = (TokioClock::default(), pool.deadline());
    let mut cleared = retrying(&clock, deadline, || sql::maintain(pool)).await?;
    let Some(longest_silence) = config.retire_after else {
        return Ok(cleared);
    };
    let mut silent = retrying(&clock, deadline, || sql::writers(pool)).await?;
    silent.retain(|writer| writer.silence() > longest_silence);
    cleared.unfinished |= silent.len() > ROUND_WRITERS;
    for writer in silent.iter().take(ROUND_WRITERS).map(|it| it.id()) {
        let call = Retiring::new(writer, Retirement::Charge);
        let charge = || async { retire(&mut pool.lease_in_background().await?, &call).await };
        for (key, units) in retrying(&clock, deadline, charge).await? {
            tracing::warn!(%writer, %key, units, "charged the hold of a silent writer");
        }
        cleared.writers += 1;
    }
    Ok(cleared)
}

/// Runs until it is aborted. `has_run` tells `close` that a round has been made.
pub(crate) async fn run(pool: Pool, config: SqlConfig, may_write: bool, has_run: Arc<AtomicBool>) {
    let close_unused = async {
        loop {
            sleep(IDLE_LIFE / 2).await;
            pool.close_unused();
        }
    };
    let maintain = async {
        if !may_write {
            return;
        }
        let mut pause = config.maintenance_interval;
        loop {
            sleep(pause).await;
            let started = Instant::now();
            has_run.store(true, Relaxed);
            pause = match round(&pool, &config).await {
                // A backlog gets half of the time, and callers the rest.
                Ok(round) if round.unfinished => started.elapsed(),
                Ok(_) => config.maintenance_interval,
                Err(error) => {
                    tracing::warn!(%error, "maintenance of the counter tables failed");
                    config.maintenance_interval
                }
            };
        }
    };
    join(close_unused, maintain).await;
}
