//! The lane that sends chunks, and the calls that wait for it.

use std::{collections::BTreeSet, mem, time::Duration};

use counter_core::{
    ErrorKind, Key, Result, Selection,
    protocol::{Clock, timeout},
    settle::WriterId,
};

use crate::{ledger::SHARDS, shared::Shared};

/// Keys are sorted about this many at a time: ten million at once would hold up a thread for seconds.
const RUN_KEYS: usize = 50_000;

/// What callers have asked of the flusher.
#[derive(Default)]
pub(crate) struct Schedule {
    /// Flushes of every key.
    rounds: Turns,
    /// Flushes of only the keys that calls are held up by. They get in between a round's chunks.
    errands: Turns,
    errand_keys: BTreeSet<Key>,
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

impl Shared {
    /// Returns once every delta buffered so far is stored. The deadline starts again with each
    /// confirmed chunk, so that a big flush is not taken for a stuck one.
    pub(crate) async fn flush_all(&self) -> Result<()> {
        let mut locked_since = None;
        loop {
            let releases = self.ledger.releases();
            self.await_round().await?;
            if self.ledger.is_past_locks(None, releases) {
                return Ok(());
            }
            let start = *locked_since.get_or_insert(self.clock.now());
            if !self.await_release(releases, start).await {
                return Err(self.stuck(ErrorKind::NotApplied, "the flush did not finish"));
            }
        }
    }

    async fn await_round(&self) -> Result<()> {
        if self.ledger.is_empty() {
            return Ok(());
        }
        let turn = self.schedule.lock().rounds.ask();
        self.ledger.flusher.notify_one();
        let is_done = || self.schedule.lock().rounds.finished >= turn;
        while !is_done() {
            if let Some(reason) = self.stopped.get() {
                return Err(reason.clone());
            }
            let position = self.ledger.position();
            let has_moved = || self.ledger.position() != position;
            let moved = self.until(|| is_done() || has_moved() || self.stopped.get().is_some());
            if self.in_time(self.clock.now(), moved).await.is_none() {
                return Err(self.stuck(ErrorKind::NotApplied, "the flush made no progress"));
            }
        }
        Ok(())
    }

    /// Returns once the deltas buffered so far for these keys are stored.
    pub(crate) async fn flush_keys(&self, keys: &[Key], start: Duration) -> Result<()> {
        loop {
            let releases = self.ledger.releases();
            if !self.await_errand(keys, start).await {
                break;
            }
            if self.ledger.is_past_locks(Some(keys), releases) {
                return Ok(());
            }
            if !self.await_release(releases, start).await {
                break;
            }
        }
        self.ledger.check_open()?;
        let what = "the adds that were buffered before this call could not be flushed";
        Err(self.stuck(ErrorKind::NotApplied, what))
    }

    /// False if the deadline or the store's end came first.
    async fn await_errand(&self, keys: &[Key], start: Duration) -> bool {
        let pending = keys.iter().filter(|key| self.ledger.is_pending(key));
        let pending: Vec<Key> = pending.cloned().collect();
        if pending.is_empty() {
            return true;
        }
        let turn = {
            let mut schedule = self.schedule.lock();
            schedule.errand_keys.extend(pending);
            schedule.errands.ask()
        };
        self.ledger.flusher.notify_one();
        let is_done = || self.schedule.lock().errands.finished >= turn;
        let ended = self.until(|| is_done() || self.stopped.get().is_some());
        self.in_time(start, ended).await;
        is_done()
    }

    /// Has the flusher send a chunk even if nothing is pending. Only the answer to one moves a writer
    /// to a new id, and until then no barrier would know of this process.
    pub(crate) fn rejoin(&self, writer: WriterId) {
        self.ledger.queue_any_chunk(writer);
        self.schedule.lock().errands.ask();
        self.ledger.flusher.notify_one();
    }

    /// As [`flush_keys`](Self::flush_keys), for the keys that a scan is about to read.
    pub(crate) async fn flush_selection(&self, selection: &Selection) -> Result<()> {
        let keys = self
            .ledger
            .pending_in(selection, self.config.chunk_keys + 1);
        match keys.len() > self.config.chunk_keys {
            true => self.flush_all().await,
            false => self.flush_keys(&keys, self.clock.now()).await,
        }
    }

    /// The lane. It ends only if another process turns out to be flushing as this writer.
    pub(crate) async fn run_flusher(&self) {
        let Err(error) = self.flush_for_ever().await;
        tracing::error!(%error, "write-behind has stopped");
        self.health.lock().last_error = Some(error.clone());
        self.ledger.shut(error.clone());
        self.ledger.note_usurper();
        if let Some(journal) = &self.journal {
            // The journal's lane reports a failure, and nothing more can be done about it.
            let _ = journal.sync(&self.ledger).await;
        }
        self.stop(error);
    }

    async fn flush_for_ever(&self) -> Result<std::convert::Infallible> {
        // What a journal recovered has waited long enough.
        let mut is_overdue = self.health.lock().pending_since.is_some();
        // A ledger that is big with keys that wait for locks must not start round after round.
        let mut was_in_vain = false;
        loop {
            self.run_errand().await?;
            let now = self.clock.now();
            let since = {
                let since = &mut self.health.lock().pending_since;
                *since = (!self.ledger.is_empty()).then(|| since.unwrap_or(now));
                *since
            };
            let wait = since.map(|since| (since + self.config.flush_interval).saturating_sub(now));
            let is_asked = self.schedule.lock().rounds.is_wanted();
            if mem::take(&mut is_overdue)
                || is_asked
                || (!mem::take(&mut was_in_vain) && self.ledger.load.is_big_enough_to_flush())
                || wait == Some(Duration::ZERO)
            {
                let position = self.ledger.position();
                self.run_round().await?;
                was_in_vain = self.ledger.position() == position && self.ledger.locked_count() > 0;
            } else if let Some(wait) = wait {
                let woken = timeout(&self.clock, wait, self.ledger.flusher.notified()).await;
                is_overdue = woken.is_none();
            } else {
                self.ledger.flusher.notified().await;
            }
        }
    }

    #[tracing::instrument(name = "flush", level = "debug", skip_all)]
    async fn run_round(&self) -> Result<()> {
        self.schedule.lock().rounds.started += 1;
        let (start, releases) = (self.clock.now(), self.ledger.releases());
        self.send_queued().await?;
        let (mut keys, mut is_first) = (self.begin_round().await.peekable(), true);
        while keys.peek().is_some() {
            if !mem::take(&mut is_first) {
                self.pace().await?;
            }
            let part = keys.by_ref().take(self.config.chunk_keys);
            self.ledger.cut(&Vec::from_iter(part));
            self.send_queued().await?;
        }
        drop(keys);
        // A batch or an errand may have frozen keys before their shard was listed.
        self.send_queued().await?;
        self.ledger.shrink();
        self.health.lock().pending_since = Some(start);
        if self.ledger.is_past_locks(None, releases) {
            self.health.lock().stored_until = start;
        }
        self.schedule.lock().rounds.finished += 1;
        self.ledger.progress.notify_waiters();
        // A backing store that answers at once would let this lane keep its thread for ever.
        self.clock.yield_now().await;
        Ok(())
    }

    /// Puts every live delta into a chunk.
    pub(crate) async fn freeze_all(&self) {
        let mut keys = self.begin_round().await.peekable();
        while keys.peek().is_some() {
            let part = keys.by_ref().take(self.config.chunk_keys);
            self.ledger.cut(&Vec::from_iter(part));
            self.clock.yield_now().await;
        }
    }

    /// The keys to flush, in order: a chunk of neighbours touches few pages of the database.
    async fn begin_round(&self) -> impl Iterator<Item = Key> + use<> {
        let (mut runs, mut keys) = (Vec::new(), Vec::new());
        for shard in 0..SHARDS {
            self.ledger.begin_round(shard, &mut keys);
            let is_long = keys.len() >= RUN_KEYS;
            if is_long || shard + 1 == SHARDS {
                keys.sort_unstable();
                keys.dedup();
                keys.shrink_to_fit();
                runs.push(mem::take(&mut keys));
            }
            if is_long {
                self.clock.yield_now().await;
            }
        }
        itertools::kmerge(runs)
    }

    async fn pace(&self) -> Result<()> {
        let is_asked = self.schedule.lock().rounds.is_wanted();
        if is_asked || self.ledger.load.is_half_full() || self.config.chunk_pause.is_zero() {
            self.clock.yield_now().await;
        } else {
            let woken = self.ledger.flusher.notified();
            timeout(&self.clock, self.config.chunk_pause, woken).await;
        }
        self.run_errand().await
    }

    async fn run_errand(&self) -> Result<()> {
        let renewals = self.ledger.take_renewals();
        let keys = {
            let mut schedule = self.schedule.lock();
            schedule.errand_keys.extend(renewals);
            if !schedule.errands.is_wanted() && schedule.errand_keys.is_empty() {
                return Ok(());
            }
            schedule.errands.started += 1;
            Vec::from_iter(mem::take(&mut schedule.errand_keys))
        };
        for part in keys.chunks(self.config.chunk_keys) {
            self.ledger.cut(part);
        }
        self.send_queued().await?;
        self.schedule.lock().errands.finished += 1;
        self.ledger.progress.notify_waiters();
        Ok(())
    }
}
