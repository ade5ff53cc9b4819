//! Puts the parts together.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Error, ErrorKind, Freshness, Result,
    protocol::{AnyClock, Clock},
    settle::WriterId,
};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::{
    WriteBehind, WriteBehindConfig,
    abandon::{close_abandoned, report_leftovers},
    backing::Backing,
    direct::Direct,
    flusher::Flusher,
    heartbeat::Heartbeat,
    journal::{News, recover},
    ledger::{Ledger, Load},
    loads::Loads,
    locks::Locks,
    parts::Parts,
    ports::Ports,
    sending::Sender,
    shared::Shared,
    waiting::unless,
};

/// Redis serves nobody else while it takes its part of a chunk.
const PARTITION_CHUNK_KEYS: usize = 1_000;

/// A part of the driver. Each may run on a task of its own.
type Lane = BoxFuture<'static, ()>;

pub(crate) async fn start(
    ports: Ports<impl Clock>,
    mut config: WriteBehindConfig,
    has_stderr: bool,
) -> Result<(WriteBehind, Vec<Lane>)> {
    config.validate()?;
    if let Freshness::Buffered { .. } = ports.backing.guarantee().freshness() {
        let message = "write-behind cannot stand in front of another write-behind store";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let clock = AnyClock::new(ports.clock);
    let partitions = ports.backing.records().ok().and_then(|it| it.partitions());
    if partitions.is_some() && !config.escrow.is_empty() {
        return Err(Error::unsupported(
            "grant escrow; without it, capped adds go straight to the store",
        ));
    }
    if let Some(partitions) = partitions {
        let most = PARTITION_CHUNK_KEYS * usize::from(partitions.count());
        config.chunk_keys = config.chunk_keys.min(most);
    }
    let backing = Backing {
        partitions,
        store: ports.backing,
        clock: clock.clone(),
        deadline: config.deadline,
    };
    let (clean, seed) = (ports.clean, ports.seed);
    let load = Load::new(&config, ports.journal.is_some(), clock.clone());
    let new_ledger = |writer, confirmed| Ledger::new(&config, load, clean, seed, writer, confirmed);
    let standing = backing
        .standing(WriterId::new(0), &[], Duration::ZERO)
        .await?;
    let (ledger, journal, news) = match ports.journal {
        Some(file) => {
            let (ledger, journal, news) =
                recover(file, &backing, &standing, &config, new_ledger).await?;
            (ledger, Some(Arc::new(journal)), news)
        }
        None => (
            new_ledger(backing.open_writer().await?, 0),
            None,
            News::default(),
        ),
    };
    let shared = Arc::new(Shared {
        config,
        clock: clock.clone(),
        ledger: Arc::new(ledger),
        backing,
        health: Mutex::default(),
        stopped: SetOnce::new(),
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

    let flusher = Arc::new(Flusher::new(Sender {
        shared: Arc::clone(&shared),
        journal: journal.clone(),
        locks: Locks::new(Arc::clone(&shared)),
        opened: standing.now,
        recovered: partitions.map_or(0, |_| {
            shared.ledger.position().1 + shared.ledger.queued_chunks() as u64
        }),
    }));
    let (direct, jobs) = Direct::new(
        Arc::clone(&flusher),
        ports.token_prefix,
        standing.token_retention,
    );
    let (loads, loader) = Loads::new(Arc::clone(&shared));
    let abandoned = SetOnce::new();
    let parts = Arc::new(Parts {
        shared,
        loads,
        journal,
        flusher,
        direct,
        origin: ports.origin.clone(),
        abandoned,
    });
    let heartbeat = ports
        .origin
        .map(|origin| Heartbeat::new(Arc::clone(&parts), origin));
    if let Some(heartbeat) = &heartbeat {
        heartbeat.beat().await;
    }

    let mut lanes = vec![
        lane(&parts, async |parts| match &parts.journal {
            Some(journal) => journal.run(&parts.shared).await,
            None => std::future::pending().await,
        }),
        lane(&parts, async |parts| parts.flusher.run().await),
        lane(&parts, async |parts| parts.direct.run(jobs).await),
        lane(&parts, async |parts| parts.loads.run_refresher().await),
        lane(&parts, |_| loader),
        lane(&parts, async |parts| {
            parts.flusher.sender.locks.run_prober().await
        }),
    ];
    lanes.extend(heartbeat.map(|it| lane(&parts, async move |_| it.run().await)));
    // Unlike the other lanes, it has the journal to tidy up after the store has stopped.
    let guard = StopOnDrop(Arc::clone(&parts));
    lanes.push(Box::pin(async move {
        let guard = guard;
        let parts = &guard.0;
        if unless(parts.shared.stopped.wait(), parts.abandoned.wait())
            .await
            .is_some()
        {
            close_abandoned(parts).await;
        }
    }));
    Ok((WriteBehind::new(parts), lanes))
}

pub(crate) fn lane<F>(parts: &Arc<Parts>, work: impl FnOnce(Arc<Parts>) -> F) -> Lane
where
    F: Future<Output = ()> + Send + 'static,
{
    let work = work(Arc::clone(parts));
    let guard = StopOnDrop(Arc::clone(parts));
    Box::pin(async move {
        let guard = guard;
        unless(guard.0.shared.stopped.wait(), work).await;
    })
}

/// If a lane dies with its runtime, the store must not go on taking adds that nobody will flush.
struct StopOnDrop(Arc<Parts>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        if self.0.shared.stopped.get().is_none() {
            let message = "the store's background task has ended, perhaps with its runtime";
            self.0.shared.stop(Error::new(ErrorKind::Closed, message));
            report_leftovers(&self.0);
        }
    }
}
