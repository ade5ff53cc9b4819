//! What every part of a store shares: its ledger, its backing store and its health.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use counter_core::{
    Error, ErrorKind, Key, WriteBehindStats,
    protocol::{AnyClock, Clock, timeout},
};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use crate::{
    WriteBehindConfig,
    backing::{Backing, TakenBack},
    ledger::Ledger,
};

/// However short the flush interval, one lost reply is no outage.
const LEAST_OUTAGE: Duration = Duration::from_secs(1);
/// How many keys a message names.
const NAMED_KEYS: usize = 3;

pub(crate) struct Shared {
    pub(crate) config: WriteBehindConfig,
    pub(crate) clock: AnyClock,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) backing: Backing,
    pub(crate) health: Mutex<Health>,
    /// Set, with the reason, when the lanes are to end.
    pub(crate) stopped: SetOnce<Error>,
}

#[derive(Default)]
pub(crate) struct Health {
    /// When the wait for the next round began.
    pub(crate) pending_since: Option<Duration>,
    /// Every earlier delta is stored.
    pub(crate) stored_until: Duration,
    pub(crate) last_flush: Option<Duration>,
    pub(crate) last_error: Option<Error>,
    /// When the first error since a chunk last got through was reported.
    pub(crate) failing_since: Option<Duration>,
    pub(crate) escrow_waits: u64,
    pub(crate) withheld_journals: u64,
    /// Whether a loss goes to standard error if no log takes it. A simulated process has none.
    pub(crate) has_stderr: bool,
    pub(crate) has_told_of_leftovers: bool,
    lost_flushes: u64,
    dropped: u64,
    /// The drops that no `flush` or `close` has told of yet: how many, and the first.
    untold: Option<(usize, (Key, i64))>,
}

impl Shared {
    /// Notes a failure of a flush or of the journal, which will be tried again.
    pub(crate) fn report(&self, error: &Error) {
        let mut health = self.health.lock();
        health.last_error = Some(error.clone());
        let is_first = health.failing_since.is_none();
        health.failing_since.get_or_insert(self.clock.now());
        drop(health);
        if is_first {
            tracing::warn!(%error, "write-behind keeps its counts and will try again");
        }
        self.ledger.progress.notify_waiters();
    }

    /// Notes that a chunk has got through to the backing store.
    pub(crate) fn note_answer(&self) {
        let failing_since = self.health.lock().failing_since.take();
        if let Some(since) = failing_since {
            let after = self.clock.now().saturating_sub(since);
            tracing::info!(?after, "write-behind flushes again");
        }
    }

    pub(crate) fn report_dropped(&self, dropped: &[(Key, i64)]) {
        let Some(first) = dropped.first() else {
            return;
        };
        for (key, delta) in dropped {
            tracing::error!(%key, delta, "dropped a buffered delta that would overflow");
        }
        let mut health = self.health.lock();
        health.dropped += dropped.len() as u64;
        health.last_error = Some(overflowed(dropped.len(), first));
        health.untold.get_or_insert((0, first.clone())).0 += dropped.len();
    }

    pub(crate) fn report_taken_back(&self, taken_back: TakenBack) {
        self.health.lock().lost_flushes += taken_back.flushes();
        self.report_loss(Error::new(ErrorKind::Fenced, taken_back.to_string()));
    }

    /// Tells of counts that will not be stored, even in a program that keeps no log.
    pub(crate) fn report_loss(&self, error: Error) {
        let has_stderr = self.health.lock().has_stderr;
        tell(&error, has_stderr);
        self.health.lock().last_error = Some(error);
    }

    /// Fails once for the deltas dropped since it last did.
    pub(crate) fn tell_dropped(&self) -> Result<(), Error> {
        let untold = self.health.lock().untold.take();
        untold.map_or(Ok(()), |(count, first)| Err(overflowed(count, &first)))
    }

    /// Ends the lanes, and fails every call that waits for one.
    pub(crate) fn stop(&self, reason: Error) {
        // The first reason stays.
        let _ = self.stopped.set(reason.clone());
        self.ledger.shut(reason.clone());
        self.ledger.with_journal(|tail| tail.stall(&reason));
    }

    /// Waits until `is_done`, which is asked after each change in the ledger.
    pub(crate) async fn until(&self, mut is_done: impl FnMut() -> bool) {
        loop {
            let progress = self.ledger.progress.notified();
            if is_done() {
                return;
            }
            progress.await;
        }
    }

    /// The future's output, or `None` once the deadline of a call that began at `start` is past.
    pub(crate) async fn in_time<T>(
        &self,
        start: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let left = (start + self.config.deadline).saturating_sub(self.clock.now());
        timeout(&self.clock, left, future).await
    }

    /// The error of a call that waited in vain for a flush, with the reason if one is known.
    pub(crate) fn stuck(&self, kind: ErrorKind, what: &str) -> Error {
        let message = format!("{what} within {:?}", self.config.deadline);
        let health = self.health.lock();
        let failure = health.failing_since.and(health.last_error.clone());
        drop(health);
        match self.locked_error().into_iter().chain(failure).reduce(both) {
            Some(cause) => {
                Error::new(kind, format!("{message}: {}", cause.message())).with_source(cause)
            }
            None => Error::new(kind, message),
        }
    }

    /// Names the locked keys, if there are any.
    pub(crate) fn locked_error(&self) -> Option<Error> {
        let keys = self.ledger.locked_keys(None, NAMED_KEYS);
        let names = listed(&keys, self.ledger.locked_count());
        let message = format!("another transaction keeps {names} locked");
        (!keys.is_empty()).then(|| Error::new(ErrorKind::NotApplied, message))
    }

    /// Once flushes have failed for a whole interval, a call that needs one does not wait for it.
    pub(crate) fn lasting_failure(&self, what: &str) -> Option<Error> {
        let health = self.health.lock();
        let has_lasted = self.clock.now()
            >= health.failing_since? + self.config.flush_interval.max(LEAST_OUTAGE);
        let cause = health.last_error.clone().filter(|_| has_lasted)?;
        let message = format!("{what}: {}", cause.message());
        Some(Error::new(ErrorKind::NotApplied, message).with_source(cause))
    }

    pub(crate) fn stats(&self) -> WriteBehindStats {
        let mut stats = WriteBehindStats::default();
        stats.pending_keys = self.ledger.pending_keys() as u64;
        stats.pending_bytes = self.ledger.load.bytes() as u64;
        stats.locked_keys = self.ledger.locked_count() as u64;
        stats.held_units = self.ledger.held_units();
        stats.journal_bytes = self.ledger.with_journal(|tail| tail.length()).unwrap_or(0);
        let (health, now) = (self.health.lock(), self.clock.now());
        let age = |time: Duration| now.saturating_sub(time);
        let oldest = health.stored_until.max(self.ledger.load.since());
        stats.oldest_pending = (stats.pending_keys > 0).then(|| age(oldest));
        stats.since_last_flush = health.last_flush.map(age);
        stats.last_error.clone_from(&health.last_error);
        stats.escrow_waits = health.escrow_waits;
        stats.dropped_deltas = health.dropped;
        stats.lost_flushes = health.lost_flushes;
        stats.withheld_journals = health.withheld_journals;
        stats
    }
}

/// Logs the error, or else writes it to standard error if there is one.
pub(crate) fn tell(error: &Error, has_stderr: bool) {
    tracing::error!("{}", error.message());
    if has_stderr && !tracing::enabled!(tracing::Level::ERROR) {
        let _ = writeln!(io::stderr(), "counter-store: {}", error.message());
    }
}

pub(crate) fn listed(keys: &[Key], count: usize) -> String {
    let named = keys.iter().take(NAMED_KEYS).join(", ");
    match count.saturating_sub(NAMED_KEYS) {
        0 => named,
        others => format!("{named} and {others} more keys"),
    }
}

fn both(first: Error, second: Error) -> Error {
    let message = format!("{}; {}", first.message(), second.message());
    Error::new(second.kind(), message).with_source(second)
}

fn overflowed(count: usize, (key, delta): &(Key, i64)) -> Error {
    let others = match count - 1 {
        0 => String::new(),
        others => format!(", as were those of {others} more keys"),
    };
    Error::invalid(format!(
        "{key} would overflow a 64-bit integer, so its buffered {delta} was dropped{others}"
    ))
}
