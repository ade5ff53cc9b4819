//! The lane that sends chunks, and the calls that wait for it.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use counter_core::{
    ErrorKind, Key, Result, Selection,
    protocol::{Clock, timeout},
    settle::WriterId,
};
use parking_lot::Mutex;

use crate::{rounds::begin_round, sending::Sender, shared::Shared};

/// What callers have asked of the flusher.
#[derive(Default)]
struct Schedule {
    /// Flushes of every key.
    rounds: Turns,
    /// Flushes of only the keys that calls are held up by. They get in between a round's chunks.
    errands: Turns,
    errand_keys: BTreeSet<Key>,
    /// How long the last chunk took to store, as a guess at the next.
    trip: Duration,
}

/// Numbers the runs of a job. A caller waits for one that starts after it asked.
#[derive(Default)]
struct Turns {
    wanted: u64,
    started: u64,
    finished: u64,
}

impl Turns {
    fn ask(&mut self) -> u64 {
        self.wanted = self.started + 1;
        self.wanted
    }

    fn is_wanted(&self) -> bool {
        self.wanted > self.finished
    }
}

pub(crate) struct Flusher {
    shared: Arc<Shared>,
    pub(crate) sender: Sender,
    schedule: Mutex<Schedule>,
}

impl Flusher {
    pub(crate) fn new(sender: Sender) -> Self {
        Self {
            shared: Arc::clone(&sender.shared),
            sender,
            schedule: Mutex::default(),
        }
    }

    /// Returns once every delta buffered so far is stored. The deadline starts again with each
    /// confirmed chunk, so that a big flush is not taken for a stuck one.
    pub(crate) async fn flush_all(&self) -> Result<()> {
        let mut locked_since = None;
        loop {
            let releases = self.shared.ledger.releases();
            self.await_round().await?;
            if self.shared.ledger.is_past_locks(None, releases) {
                return Ok(());
            }
            let start = *locked_since.get_or_insert(self.shared.clock.now());
            if !self.sender.locks.await_release(releases, start).await {
                return Err(self
                    .shared
                    .stuck(ErrorKind::NotApplied, "the flush did not finish"));
            }
        }
    }

    /// As [`flush_all`](Self::flush_all), but it fails at once if keys are left that wait for a lock.
    pub(crate) async fn flush_unlocked(&self) -> Result<()> {
        loop {
            let releases = self.shared.ledger.releases();
            self.await_round().await?;
            if self.shared.ledger.is_past_locks(None, releases) {
                return Ok(());
            }
            self.shared.locked_error().map_or(Ok(()), Err)?;
        }
    }

    async fn await_round(&self) -> Result<()> {
        if self.shared.ledger.is_empty() {
            return Ok(());
        }
        let turn = self.schedule.lock().rounds.ask();
        self.shared.ledger.flusher.notify_one();
        let is_done = || self.schedule.lock().rounds.finished >= turn;
        while !is_done() {
            if let Some(reason) = self.shared.stopped.get() {
                return Err(reason.clone());
            }
            let position = self.shared.ledger.position();
            let has_moved = || self.shared.ledger.position() != position;
            let moved = self
                .shared
                .until(|| is_done() || has_moved() || self.shared.stopped.get().is_some());
            if self
                .shared
                .in_time(self.shared.clock.now(), moved)
                .await
                .is_none()
            {
                return Err(self
                    .shared
                    .stuck(ErrorKind::NotApplied, "the flush made no progress"));
            }
        }
        Ok(())
    }

    /// Returns once the deltas buffered so far for these keys are stored.
    pub(crate) async fn flush_keys(&self, keys: &[Key], start: Duration) -> Result<()> {
        loop {
            let releases = self.shared.ledger.releases();
            if !self.await_errand(keys, start).await {
                break;
            }
            if self.shared.ledger.is_past_locks(Some(keys), releases) {
                return Ok(());
            }
            if !self.sender.locks.await_release(releases, start).await {
                break;
            }
        }
        self.shared.ledger.check_open()?;
        let what = "the adds that were buffered before this call could not be flushed";
        Err(self.shared.stuck(ErrorKind::NotApplied, what))
    }

    /// False if the deadline or the store's end came first.
    async fn await_errand(&self, keys: &[Key], start: Duration) -> bool {
        let pending = keys.iter().filter(|key| self.shared.ledger.is_pending(key));
        let pending: Vec<Key> = pending.cloned().collect();
        if pending.is_empty() {
            return true;
        }
        let turn = {
            let mut schedule = self.schedule.lock();
            schedule.errand_keys.extend(pending);
            schedule.errands.ask()
        };
        self.shared.ledger.flusher.notify_one();
        let is_done = || self.schedule.lock().errands.finished >= turn;
        let ended = self
            .shared
            .until(|| is_done() || self.shared.stopped.get().is_some());
        self.shared.in_time(start, ended).await;
        is_done()
    }

    /// Has the flusher send a chunk even if nothing is pending. Only the answer to one moves a writer
    /// to a new id, and until then no barrier would know of this process.
    pub(crate) fn rejoin(&self, writer: WriterId) {
        self.shared.ledger.queue_any_chunk(writer);
        self.schedule.lock().errands.ask();
        self.shared.ledger.flusher.notify_one();
    }

    /// As [`flush_keys`](Self::flush_keys), for the keys that a scan is about to read.
    pub(crate) async fn flush_selection(&self, selection: &Selection) -> Result<()> {
        let keys = self
            .shared
            .ledger
            .pending_in(selection, self.shared.config.chunk_keys + 1);
        match keys.len() > self.shared.config.chunk_keys {
            true => self.flush_all().await,
            false => self.flush_keys(&keys, self.shared.clock.now()).await,
        }
    }

    /// The lane. It ends only if another process turns out to be flushing as this writer.
    pub(crate) async fn run(&self) {
        let Err(error) = self.flush_for_ever().await;
        tracing::error!(%error, "write-behind has stopped");
        self.shared.health.lock().last_error = Some(error.clone());
        self.shared.ledger.shut(error.clone());
        self.shared.ledger.note_usurper();
        if let Some(journal) = &self.sender.journal {
            // The journal's lane reports a failure, and nothing more can be done about it.
            let _ = journal.sync(&self.shared.ledger).await;
        }
        self.shared.stop(error);
    }

    async fn flush_for_ever(&self) -> Result<std::convert::Infallible> {
        // What a journal recovered has waited long enough.
        let mut is_overdue = self.shared.health.lock().pending_since.is_some();
        // A ledger that is big with keys that wait for locks must not start round after round.
        let mut was_in_vain = false;
        loop {
            let now = self.shared.clock.now();
            let since = {
                let since = &mut self.shared.health.lock().pending_since;
                *since = (!self.shared.ledger.is_empty()).then(|| since.unwrap_or(now));
                *since
            };
            let wait =
                since.map(|since| (since + self.shared.config.flush_interval).saturating_sub(now));
            let errand = self.begin_errand();
            let (is_asked, trip) = {
                let schedule = self.schedule.lock();
                (schedule.rounds.is_wanted(), schedule.trip)
            };
            // An errand that is still out when a round is due would make every other add late.
            let head_start = errand.as_ref().map_or(Duration::ZERO, |_| trip);
            if mem::take(&mut is_overdue)
                || is_asked
                || (!mem::take(&mut was_in_vain)
                    && self.shared.ledger.load.is_big_enough_to_flush())
                || wait.is_some_and(|wait| wait <= head_start)
            {
                let position = self.shared.ledger.position();
                self.run_round(errand).await?;
                was_in_vain = self.shared.ledger.position() == position
                    && self.shared.ledger.locked_count() > 0;
            } else if let Some(keys) = errand {
                self.run_errand(keys).await?;
            } else if let Some(wait) = wait {
                let woken = timeout(
                    &self.shared.clock,
                    wait,
                    self.shared.ledger.flusher.notified(),
                )
                .await;
                is_overdue = woken.is_none();
            } else {
                self.shared.ledger.flusher.notified().await;
            }
        }
    }

    #[tracing::instrument(name = "flush", level = "debug", skip_all)]
    async fn run_round(&self, errand: Option<BTreeSet<Key>>) -> Result<()> {
        self.schedule.lock().rounds.started += 1;
        let (start, releases) = (self.shared.clock.now(), self.shared.ledger.releases());
        self.sender.send_queued().await?;
        let keys = begin_round(&self.shared, errand.as_ref()).await;
        let (mut keys, mut is_first) = (keys.peekable(), errand.is_none());
        if let Some(mut errand) = errand {
            // The round's first keys fill up the errand's chunk, which saves a trip.
            while errand.len() < self.shared.config.chunk_keys
                && let Some(key) = keys.next()
            {
                errand.insert(key);
            }
            self.run_errand(errand).await?;
        }
        while keys.peek().is_some() {
            if !mem::take(&mut is_first) {
                self.pace().await?;
            }
            let part = keys.by_ref().take(self.shared.config.chunk_keys);
            self.send(&Vec::from_iter(part)).await?;
        }
        drop(keys);
        // A batch or an errand may have frozen keys before their shard was listed.
        self.sender.send_queued().await?;
        self.shared.ledger.shrink();
        self.shared.health.lock().pending_since = Some(start);
        if self.shared.ledger.is_past_locks(None, releases) {
            self.shared.health.lock().stored_until = start;
        }
        self.schedule.lock().rounds.finished += 1;
        self.shared.ledger.progress.notify_waiters();
        // A backing store that answers at once would let this lane keep its thread for ever.
        self.shared.clock.yield_now().await;
        Ok(())
    }

    async fn pace(&self) -> Result<()> {
        let is_asked = self.schedule.lock().rounds.is_wanted();
        if is_asked
            || self.shared.ledger.load.is_half_full()
            || self.shared.config.chunk_pause.is_zero()
        {
            self.shared.clock.yield_now().await;
        } else {
            let woken = self.shared.ledger.flusher.notified();
            timeout(&self.shared.clock, self.shared.config.chunk_pause, woken).await;
        }
        if let Some(keys) = self.begin_errand() {
            self.run_errand(keys).await?;
        }
        Ok(())
    }

    /// The keys of the next errand, if one is wanted. It must then be run.
    fn begin_errand(&self) -> Option<BTreeSet<Key>> {
        let renewals = self.shared.ledger.take_renewals();
        let mut schedule = self.schedule.lock();
        schedule.errand_keys.extend(renewals);
        (schedule.errands.is_wanted() || !schedule.errand_keys.is_empty()).then(|| {
            schedule.errands.started += 1;
            mem::take(&mut schedule.errand_keys)
        })
    }

    async fn run_errand(&self, keys: BTreeSet<Key>) -> Result<()> {
        self.send(&Vec::from_iter(keys)).await?;
        self.schedule.lock().errands.finished += 1;
        self.shared.ledger.progress.notify_waiters();
        Ok(())
    }

    async fn send(&self, keys: &[Key]) -> Result<()> {
        let (start, position) = (self.shared.clock.now(), self.shared.ledger.position());
        for part in keys.chunks(self.shared.config.chunk_keys) {
            self.shared.ledger.cut(part);
        }
        self.sender.send_queued().await?;
        if self.shared.ledger.position() != position {
            self.schedule.lock().trip = self.shared.clock.now().saturating_sub(start);
        }
        Ok(())
    }
}
