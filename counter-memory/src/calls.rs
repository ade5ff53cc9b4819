//! Adds and reads: each asks the ledger, and clears whatever is in the way.

use std::{slice, time::Duration};

use counter_core::{Batch, ErrorKind, Key, Outcome, Reading, Result, protocol::Clock};
use tokio::sync::futures::Notified;

use crate::{
    backing::late,
    ledger::{Claim, Obstacle, Role, Tolerance},
    parts::Parts,
    shared::Shared,
    spends,
    waiting::before,
};

/// A call that has waited through this many chunks for units lets the backing store decide: more
/// callers are waiting than a hold can serve.
const CHUNKS_FOR_UNITS: u64 = 6;

/// One call's way past the ledger's obstacles.
pub(crate) struct Call<'a> {
    shared: &'a Shared,
    parts: &'a Parts,
    start: Duration,
    tolerance: Tolerance,
    /// Keeps loaded values from eviction until they are used.
    claim: Option<Claim>,
}

impl<'a> Call<'a> {
    pub(crate) fn new(parts: &'a Parts) -> Self {
        let (shared, start) = (&*parts.shared, parts.shared.clock.now());
        Self {
            shared,
            parts,
            start,
            tolerance: parts.loads.tolerance(start),
            claim: None,
        }
    }

    pub(crate) async fn apply(mut self, batch: Batch) -> Result<Outcome> {
        let shared = self.shared;
        let Some(spends) = spends::of(&batch, &shared.config) else {
            return self
                .parts
                .direct
                .apply(batch, Role::Leader, self.start)
                .await;
        };
        if batch.operations().is_empty() {
            shared.ledger.check_open()?;
            return Ok(Outcome::applied(Vec::new()));
        }
        let mut first_chunk = None;
        loop {
            let progress = shared.ledger.progress.notified();
            let added = match shared.ledger.add(&batch, &spends, &self.tolerance) {
                Err(Obstacle::NoUnits) => Err(self.go_without_units(&mut first_chunk)),
                added => added,
            };
            match added {
                Ok(buffered) => {
                    self.refresh_ahead(&buffered.aging);
                    self.parts.acknowledge(buffered.commit).await?;
                    return Ok(buffered.outcome);
                }
                Err(Obstacle::Direct) => {
                    self.claim = None;
                    return self
                        .parts
                        .direct
                        .apply(batch, Role::Follower, self.start)
                        .await;
                }
                Err(obstacle) => self.clear(obstacle, &batch.keys(), progress).await?,
            }
        }
    }

    /// What stands in the way of a call that has found no units, once more.
    fn go_without_units(&self, first_chunk: &mut Option<u64>) -> Obstacle {
        let shared = self.shared;
        let (_, chunk) = shared.ledger.position();
        shared.health.lock().escrow_waits += u64::from(first_chunk.is_none());
        if let Some(error) = shared.lasting_failure("no units of the cap are held") {
            return Obstacle::Refused(error);
        }
        match chunk.abs_diff(*first_chunk.get_or_insert(chunk)) {
            CHUNKS_FOR_UNITS.. => Obstacle::Direct,
            _ => Obstacle::NoUnits,
        }
    }

    /// For a `record` that met an obstacle at its first try.
    pub(crate) async fn record(mut self, key: &Key, delta: i64) -> Result<()> {
        let shared = self.shared;
        loop {
            let progress = shared.ledger.progress.notified();
            match shared.ledger.record(key, delta) {
                Ok(commit) => return self.parts.acknowledge(commit).await,
                Err(Obstacle::Direct) => {
                    let batch = Batch::new().add(key, delta);
                    let applied = self.parts.direct.apply(batch, Role::Follower, self.start);
                    return applied.await.map(drop);
                }
                Err(obstacle) => self.clear(obstacle, slice::from_ref(key), progress).await?,
            }
        }
    }

    /// `false` if memory cannot take it.
    pub(crate) async fn record_batch(mut self, batch: &Batch) -> Result<bool> {
        let shared = self.shared;
        loop {
            let progress = shared.ledger.progress.notified();
            match shared.ledger.record_batch(batch) {
                Ok(commit) => return self.parts.acknowledge(commit).await.map(|()| true),
                Err(Obstacle::Direct) => return Ok(false),
                Err(obstacle) => self.clear(obstacle, &batch.keys(), progress).await?,
            }
        }
    }

    /// `readings` has a place for each key.
    pub(crate) async fn read(mut self, keys: &[Key], readings: &mut [Reading]) -> Result<()> {
        let shared = self.shared;
        let (mut aging, mut direct, mut saw_pending) = (Vec::new(), Vec::new(), false);
        let mut left: Vec<usize> = (0..keys.len()).collect();
        let pick = |places: &[usize]| Vec::from_iter(places.iter().map(|&at| keys[at].clone()));
        loop {
            let progress = shared.ledger.progress.notified();
            let mut worst = None;
            left.retain(|&at| match shared.ledger.read(&keys[at], &self.tolerance) {
                Ok(known) => {
                    readings[at] = known.reading;
                    aging.extend(known.aging.then(|| keys[at].clone()));
                    saw_pending |= known.pending;
                    false
                }
                Err(Obstacle::Direct) => {
                    direct.push(at);
                    false
                }
                Err(obstacle) => {
                    if worst.is_none() || !matches!(obstacle, Obstacle::Busy) {
                        worst = Some(obstacle);
                    }
                    true
                }
            });
            match worst {
                Some(obstacle) => self.clear(obstacle, &pick(&left), progress).await?,
                None => break,
            }
        }
        self.refresh_ahead(&aging);
        if !direct.is_empty() {
            let stored = self.parts.direct.read(&pick(&direct), self.start).await?;
            for (at, reading) in direct.into_iter().zip(stored) {
                readings[at] = reading;
            }
        }
        // Nobody is shown an add that a crash could still take back. A journal in trouble has told
        // the adders so, and must not stop reads too.
        if saw_pending
            && let Some(Ok(commit)) = shared.ledger.with_journal(|tail| tail.outstanding())
        {
            let _ = self.parts.acknowledge(commit).await;
        }
        Ok(())
    }

    fn refresh_ahead(&mut self, aging: &[Key]) {
        // A call that had to wait has just loaded, or failed to.
        if self.claim.take().is_none() {
            self.parts.loads.refresh_soon(aging);
        }
    }

    /// Returns when it is worth asking the ledger again.
    async fn clear(
        &mut self,
        obstacle: Obstacle,
        keys: &[Key],
        progress: Notified<'_>,
    ) -> Result<()> {
        let shared = self.shared;
        if let Obstacle::Refused(error) = obstacle {
            return Err(error);
        }
        if let Obstacle::Full = obstacle {
            if self.wait(progress).await.is_none() {
                let what = format!("{}, and no flush made room", shared.ledger.load.fullness());
                return Err(shared.stuck(ErrorKind::Overloaded, &what));
            }
            return Ok(());
        }
        if self.claim.is_none() {
            // What changed before the claim was made would wake nobody, so look again first.
            self.claim = Some(shared.ledger.claim(keys.to_vec(), Role::Reader));
            return Ok(());
        }
        if let Obstacle::Lent = obstacle {
            shared.ledger.reclaim(keys);
        }
        if let Obstacle::NoUnits = obstacle {
            if self.wait(progress).await.is_none() {
                let what = "the backing store granted no units of the cap";
                return Err(shared.stuck(ErrorKind::NotApplied, what));
            }
        } else if let Obstacle::Unloaded = obstacle {
            self.load(keys).await?;
        } else if let Some(error) = shared.lasting_failure("the key's value is out of date") {
            return Err(error);
        } else if self.wait(progress).await.is_none() {
            let what = "an earlier write of the key was not confirmed";
            return Err(shared.stuck(ErrorKind::NotApplied, what));
        }
        Ok(())
    }

    async fn load(&self, keys: &[Key]) -> Result<()> {
        let late = || late(ErrorKind::NotApplied, self.shared.config.deadline);
        let loaded = self.wait(self.parts.loads.reads.read(keys)).await;
        loaded.ok_or_else(late)?.map(drop)
    }

    async fn wait<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let end = self.start + self.shared.config.deadline;
        before(&self.shared.clock, end, future).await
    }
}
