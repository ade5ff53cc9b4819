//! Puts the parts together.

use std::sync::Arc;

use counter_core::{
    Error, ErrorKind, Freshness, Result,
    protocol::{Clock, gathered_reads},
    settle::WriterId,
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    WriteBehind, WriteBehindConfig,
    backing::Backing,
    direct::Direct,
    journal::{News, recover},
    ledger::{Ledger, Load},
    loads::Refresher,
    protocol::Ports,
    shared::Shared,
    waiting::{AnyClock, Latch, unless},
};

/// A part of the driver. Each may run on a task of its own.
type Lane = BoxFuture<'static, ()>;

pub(crate) async fn start(
    ports: Ports<impl Clock>,
    config: WriteBehindConfig,
    has_stderr: bool,
) -> Result<(WriteBehind, Vec<Lane>)> {
    config.validate()?;
    if let Freshness::Buffered { .. } = ports.backing.guarantee().freshness() {
        let message = "write-behind cannot stand in front of another write-behind store";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let clock = AnyClock::new(ports.clock);
    let backing = Backing {
        store: ports.backing,
        clock: clock.clone(),
        deadline: config.deadline,
    };
    let (clean, seed) = (ports.clean, ports.seed);
    let load = Load::new(&config, ports.journal.is_some(), clock.clone());
    let new_ledger = |writer, confirmed| Ledger::new(&config, load, clean, seed, writer, confirmed);
    let standing = backing.standing(WriterId::new(0), &[]).await?;
    let (ledger, journal, news) = match ports.journal {
        Some(file) => {
            let (ledger, journal, news) =
                recover(file, &backing, &standing, &config, new_ledger).await?;
            (ledger, Some(journal), news)
        }
        None => (
            new_ledger(backing.open_writer().await?, 0),
            None,
            News::default(),
        ),
    };
    let (direct, jobs) = Direct::new(ports.token_prefix, standing.token_retention);
    let shared = Arc::new(Shared {
        config,
        clock: clock.clone(),
        ledger: Arc::new(ledger),
        backing,
        journal,
        schedule: Mutex::default(),
        refresher: Refresher::default(),
        direct,
        lock_found: Notify::new(),
        health: Mutex::default(),
        stopped: Latch::default(),
        abandoned: Latch::default(),
    });
    shared.health.lock().has_stderr = has_stderr;
    shared.report_dropped(&news.dropped);
    if let Some(taken_back) = news.taken_back {
        shared.report_taken_back(taken_back);
    }
    if let Some(damage) = news.damage {
        shared.report_loss(damage);
    }
    shared.health.lock().pending_since = (!shared.ledger.is_empty()).then(|| clock.now());

    if let Some(origin) = &ports.origin {
        shared.beat(origin).await;
    }

    let fetcher = Arc::clone(&shared);
    let (loads, loader) = gathered_reads(clock, shared.config.deadline, move |keys| {
        let shared = Arc::clone(&fetcher);
        async move { shared.fetch(keys).await }
    });
    let refreshes = loads.clone();
    let mut lanes = vec![
        lane(&shared, |shared| async move {
            match &shared.journal {
                Some(journal) => journal.run(&shared).await,
                None => std::future::pending().await,
            }
        }),
        lane(&shared, |shared| async move { shared.run_flusher().await }),
        lane(
            &shared,
            |shared| async move { shared.run_direct(jobs).await },
        ),
        lane(&shared, |shared| async move {
            shared.run_refresher(&refreshes).await
        }),
        lane(&shared, |_| loader),
        lane(&shared, |shared| async move { shared.run_prober().await }),
    ];
    if let Some(origin) = ports.origin {
        lanes.push(lane(&shared, |shared| async move {
            shared.run_heartbeats(origin).await
        }));
    }
    // Unlike the other lanes, it has the journal to tidy up after the store has stopped.
    let guard = StopOnDrop(Arc::clone(&shared));
    lanes.push(Box::pin(async move {
        let guard = guard;
        let shared = &guard.0;
        if unless(shared.stopped.wait(), shared.abandoned.wait())
            .await
            .is_some()
        {
            shared.close_abandoned().await;
        }
    }));
    Ok((WriteBehind::new(shared, loads), lanes))
}

pub(crate) fn lane<F>(shared: &Arc<Shared>, work: impl FnOnce(Arc<Shared>) -> F) -> Lane
where
    F: Future<Output = ()> + Send + 'static,
{
    let work = work(Arc::clone(shared));
    let guard = StopOnDrop(Arc::clone(shared));
    Box::pin(async move {
        let guard = guard;
        unless(guard.0.stopped.wait(), work).await;
    })
}

/// If a lane dies with its runtime, the store must not go on taking adds that nobody will flush.
struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if self.0.stopped.get().is_none() {
            let message = "the store's background task has ended, perhaps with its runtime";
            self.0.stop(Error::new(ErrorKind::Closed, message));
            self.0.report_leftovers();
        }
    }
}
