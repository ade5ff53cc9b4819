//! Adds enter the ledger.

use std::{collections::BTreeMap, ops::DerefMut};

use counter_core::{Action, Batch, Key, Outcome, Reason, rules};

use super::{
    escrow::Spend,
    lock::Guard,
    readings::Tolerance,
    shard::Shard,
    state::{Book, Ledger, Obstacle},
};
use crate::{
    frozen::Deltas,
    records::{Commit, Record},
};

/// A batch that memory has answered.
pub(crate) struct Buffered {
    pub(crate) outcome: Outcome,
    /// What the caller waits for before it answers.
    pub(crate) commit: Option<Commit>,
    /// Keys whose loaded values are due for a refresh.
    pub(crate) aging: Vec<Key>,
}

impl Ledger {
    /// The hot path: [`record`](Self::record) where there is nothing to wait for.
    #[inline]
    pub(crate) fn try_record(&self, key: &Key, delta: i64) -> bool {
        !self.journaled && self.add_live(key, delta).is_ok()
    }

    /// Adds without looking at the value.
    ///
    /// A direct write of the key does not hold this up. The two overlap, so either order is right,
    /// and whoever looks at the key meanwhile flushes it and asks the backing store.
    pub(crate) fn record(&self, key: &Key, delta: i64) -> Result<Option<Commit>, Obstacle> {
        let mut book = self.journaled.then(|| self.book());
        let Some(journal) = book.as_mut().and_then(|book| book.journal.as_mut()) else {
            return self.add_live(key, delta).map(|()| None);
        };
        self.check_open().map_err(Obstacle::Refused)?;
        journal.check().map_err(Obstacle::Refused)?;
        self.add_live(key, delta)?;
        Ok(Some(journal.push_add(key, delta)))
    }

    #[inline]
    fn add_live(&self, key: &Key, delta: i64) -> Result<(), Obstacle> {
        let (hash, mut shard) = self.lock(key);
        if !shard.shut
            && let Some(pending) = shard.find(hash, key)
        {
            pending.live = pending.live.checked_add(delta).ok_or(Obstacle::Direct)?;
            pending.dirty = true;
            return Ok(());
        }
        self.add_first(&mut shard, hash, key, delta)
    }

    #[inline(never)]
    fn add_first(
        &self,
        shard: &mut Shard,
        hash: u64,
        key: &Key,
        delta: i64,
    ) -> Result<(), Obstacle> {
        self.check_shard(shard)?;
        if self.load.is_full() {
            return Err(Obstacle::Full);
        }
        let pending = self.entry(shard, hash, key);
        (pending.live, pending.dirty) = (delta, true);
        Ok(())
    }

    /// Applies a batch of adds to the values that this process sees. `spends` are its capped ones,
    /// in key order.
    pub(crate) fn add(
        &self,
        batch: &Batch,
        spends: &[Spend],
        tolerance: &Tolerance,
    ) -> Result<Buffered, Obstacle> {
        let deltas = sum_by_key(batch).ok_or(Obstacle::Direct)?;
        let mut book = self.book_for(&deltas)?;
        let mut shards = self.lock_all(&deltas);
        let (mut seen, mut aging) = (Vec::with_capacity(deltas.len()), Vec::new());
        let mut uncovered = Vec::new();
        for (key, delta) in &deltas {
            let (hash, shard) = shards.of(key);
            let known = match spends.binary_search_by(|spend| spend.key.cmp(key)) {
                Ok(at) => {
                    let spend = &spends[at];
                    let (known, is_covered) = self.look_to_spend(shard, hash, spend, tolerance)?;
                    uncovered.extend((!is_covered).then_some((spend, known.holds_may_end)));
                    known
                }
                Err(_) => self.look(shard, hash, key, tolerance)?,
            };
            self.check_room(shard, hash, key, *delta)?;
            aging.extend(known.aging.then(|| key.clone()));
            seen.push(known.reading);
        }
        let reading = |key: &Key| seen[deltas.partition_point(|(other, _)| other < key)];
        let decision = rules::decide(batch, reading, |_, _| false).map_err(Obstacle::Refused)?;
        if let Some(refusal) = decision.outcome.refusal() {
            let key = batch.operations()[refusal.operation()].key();
            let is_held = refusal.reason() == Reason::HeldElsewhere;
            uncovered.retain(|(spend, may_end)| is_held && *may_end && spend.key == key);
        }
        let wishes = uncovered
            .iter()
            .map(|(it, _)| self.wish(shards.of(it.key).1, it));
        if let Some(obstacle) = wishes.reduce(|first, _| first) {
            return Err(obstacle);
        }
        if !decision.outcome.is_applied() {
            // The refusal shows adds, which a crash must not take back.
            let journal = book.as_ref().and_then(|book| book.journal.as_ref());
            return Ok(Buffered {
                outcome: decision.outcome,
                commit: journal.and_then(|journal| journal.outstanding().ok()?),
                aging,
            });
        }

        self.enter(&mut shards, book.as_deref_mut(), &deltas);
        let mut journal = book.as_mut().and_then(|book| book.journal.as_mut());
        for Spend { key, delta, .. } in spends {
            self.spend(shards.of(key).1, key, *delta);
            if let Some(journal) = &mut journal {
                journal.push(&Record::Spent(((*key).clone(), *delta)));
            }
        }
        Ok(Buffered {
            outcome: decision.outcome,
            commit: journal.map(|journal| journal.push(&Record::Batch(deltas.into()))),
            aging,
        })
    }

    /// Adds a batch of plain adds without looking at the values, as [`record`](Self::record) does.
    pub(crate) fn record_batch(&self, batch: &Batch) -> Result<Option<Commit>, Obstacle> {
        let deltas = sum_by_key(batch).ok_or(Obstacle::Direct)?;
        let mut book = self.book_for(&deltas)?;
        let mut shards = self.lock_all(&deltas);
        for (key, delta) in &deltas {
            let (hash, shard) = shards.of(key);
            self.check_shard(shard)?;
            self.check_room(shard, hash, key, *delta)?;
        }
        self.enter(&mut shards, book.as_deref_mut(), &deltas);
        let journal = book.as_mut().and_then(|book| book.journal.as_mut());
        Ok(journal.map(|journal| journal.push(&Record::Batch(deltas.into()))))
    }

    /// The book, if these deltas go into the journal or have to be tied together.
    fn book_for(
        &self,
        deltas: &Deltas,
    ) -> Result<Option<impl DerefMut<Target = Book> + use<'_>>, Obstacle> {
        let is_tied = deltas.len() > 1;
        let mut book = (self.journaled || is_tied).then(|| self.book());
        if let Some(book) = &mut book {
            self.check_open().map_err(Obstacle::Refused)?;
            if let Some(journal) = &book.journal {
                journal.check().map_err(Obstacle::Refused)?;
            }
            if is_tied {
                self.make_room_to_tie(book, deltas)?;
            }
        }
        Ok(book)
    }

    fn check_room(
        &self,
        shard: &mut Shard,
        hash: u64,
        key: &Key,
        delta: i64,
    ) -> Result<(), Obstacle> {
        match shard.find(hash, key) {
            Some(pending) => pending
                .live
                .checked_add(delta)
                .map(drop)
                .ok_or(Obstacle::Direct),
            None if self.load.is_full() => Err(Obstacle::Full),
            None => Ok(()),
        }
    }

    fn enter(&self, shards: &mut Locked<'_>, book: Option<&mut Book>, deltas: &Deltas) {
        let is_tied = deltas.len() > 1;
        for (key, delta) in deltas {
            let (hash, shard) = shards.of(key);
            let pending = self.entry(shard, hash, key);
            pending.live += delta;
            pending.dirty = true;
            pending.tied |= is_tied;
        }
        if let Some(book) = book.filter(|_| is_tied) {
            book.ties.tie(deltas);
        }
    }

    /// Freezes the tied keys if this batch would make them too many for a chunk.
    fn make_room_to_tie(&self, book: &mut Book, deltas: &Deltas) -> Result<(), Obstacle> {
        if book.ties.len() == 0 || book.ties.len() + deltas.len() <= self.chunk_keys {
            return Ok(());
        }
        let is_tied = |(key, _): &(Key, i64)| {
            let (hash, mut shard) = self.lock(key);
            shard.find(hash, key).is_some_and(|pending| pending.tied)
        };
        if deltas.iter().all(is_tied) {
            return Ok(());
        }
        if self.load.is_full() {
            return Err(Obstacle::Full);
        }
        let tied = Vec::from_iter(book.ties.groups().flatten().cloned());
        self.cut_locked(book, &tied);
        Ok(())
    }

    fn lock_all(&self, deltas: &Deltas) -> Locked<'_> {
        let index = |(key, _): &(Key, i64)| Self::shard_index(self.hash(key));
        let wanted = deltas.iter().fold(0_u64, |set, add| set | 1 << index(add));
        let mut guards = Vec::with_capacity(wanted.count_ones() as usize);
        let mut rest = wanted;
        while rest != 0 {
            guards.push(self.shards[rest.trailing_zeros() as usize].lock());
            rest &= rest - 1;
        }
        Locked {
            ledger: self,
            wanted,
            guards,
        }
    }
}

/// The shards of a batch's keys.
struct Locked<'a> {
    ledger: &'a Ledger,
    /// A bit for each shard.
    wanted: u64,
    guards: Vec<Guard<'a, Shard>>,
}

const _: () = assert!(super::SHARDS <= u64::BITS as usize);

impl Locked<'_> {
    fn of(&mut self, key: &Key) -> (u64, &mut Shard) {
        let hash = self.ledger.hash(key);
        let below = self.wanted & ((1 << Ledger::shard_index(hash)) - 1);
        (hash, &mut self.guards[below.count_ones() as usize])
    }
}

/// In key order; `None` if a sum overflows.
fn sum_by_key(batch: &Batch) -> Option<Deltas> {
    let delta = |action: &Action| match action {
        Action::Add { delta, .. } => Some(*delta),
        _ => None,
    };
    if let [only] = batch.operations() {
        return Some(vec![(only.key().clone(), delta(only.action())?)]);
    }
    let mut sums: BTreeMap<Key, i64> = BTreeMap::new();
    for operation in batch.operations() {
        let sum = sums.entry(operation.key().clone()).or_default();
        *sum = sum.checked_add(delta(operation.action())?)?;
    }
    Some(sums.into_iter().collect())
}
