//! Capped adds that are served from held units, and what becomes of those units.

use std::mem;

use counter_core::{Key, Peek, Reading};

use super::{
    account::Account,
    readings::{Known, Tolerance, with_value},
    shard::{Pending, Shard},
    state::{Book, Ledger, Obstacle},
};

/// A capped add on a name that has escrow.
#[derive(Clone, Copy)]
pub(crate) struct Spend<'a> {
    pub(crate) key: &'a Key,
    pub(crate) delta: i64,
    pub(crate) cap: i64,
    /// The largest hold allowed.
    pub(crate) most: i64,
}

impl Ledger {
    /// The hot path: a capped add that held units cover, where there is nothing to wait for.
    #[inline]
    pub(crate) fn try_spend(&self, key: &Key, delta: i64, cap: i64) -> Option<Reading> {
        if self.journaled {
            return None;
        }
        let (hash, mut shard) = self.lock(key);
        let Cover {
            seen,
            account,
            pending,
        } = cover(&mut shard, hash, key, delta, cap)?;
        let live = pending
            .as_ref()
            .map_or(0, |it| it.live)
            .checked_add(delta)?;
        if account.spend(delta) {
            self.renew(key);
        }
        let pending = match pending {
            Some(pending) => pending,
            None => self.entry(&mut shard, hash, key),
        };
        (pending.live, pending.dirty) = (live, true);
        Some(with_value(seen, seen.value() + delta))
    }

    #[inline]
    pub(super) fn spend(&self, shard: &mut Shard, key: &Key, delta: i64) {
        if shard.account(key).is_some_and(|it| it.spend(delta)) {
            self.renew(key);
        }
    }

    /// The value that a spend is judged by, and whether held units cover it.
    pub(super) fn look_to_spend(
        &self,
        shard: &mut Shard,
        hash: u64,
        spend: &Spend,
        tolerance: &Tolerance,
    ) -> Result<(Known, bool), Obstacle> {
        // Held units are good however old the value is, so that they outlast an outage.
        match cover(shard, hash, spend.key, spend.delta, spend.cap) {
            Some(cover) => Ok((Known::covered(cover.seen), true)),
            None => Ok((self.look(shard, hash, spend.key, tolerance)?, false)),
        }
    }

    /// Also tells whether the key's value should be loaded.
    pub(crate) fn peek(&self, spend: &Spend, tolerance: &Tolerance) -> (Peek, bool) {
        let (hash, mut shard) = self.lock(spend.key);
        match self.look_to_spend(&mut shard, hash, spend, tolerance) {
            Ok((_, true)) => (Peek::Held, false),
            Ok((known @ Known { reading, aging, .. }, false)) => {
                let room = i128::from(spend.cap) - i128::from(reading.value());
                let peek = match room - i128::from(spend.delta) {
                    ..0 => Peek::Spent,
                    left if left < reading.held().into() && !known.holds_may_end => {
                        Peek::HeldElsewhere
                    }
                    _ => Peek::Unknown,
                };
                (peek, aging)
            }
            Err(obstacle) => (Peek::Unknown, matches!(obstacle, Obstacle::Unloaded)),
        }
    }

    /// Has the flusher ask for units, and returns what the call is to wait for.
    pub(super) fn wish(&self, shard: &mut Shard, spend: &Spend) -> Obstacle {
        if self.load.is_full() && shard.account(spend.key).is_none() {
            return Obstacle::Full;
        }
        let account = self.open_account(shard, spend.key, Account::empty);
        if account.wish(spend.delta, spend.cap, spend.most) {
            self.renew(spend.key);
        }
        Obstacle::NoUnits
    }

    #[inline(never)]
    pub(super) fn renew(&self, key: &Key) {
        self.renewals.lock().insert(key.clone());
        self.flusher.notify_one();
    }

    /// The keys whose holds cannot wait for the next round.
    pub(crate) fn take_renewals(&self) -> impl Iterator<Item = Key> + use<> {
        mem::take(&mut *self.renewals.lock()).into_iter()
    }

    pub(super) fn open_account<'a>(
        &self,
        shard: &'a mut Shard,
        key: &Key,
        new: fn() -> Account,
    ) -> &'a mut Account {
        self.watch(shard, key).account.get_or_insert_with(|| {
            self.grow(self.load.of_account(key));
            Box::new(new())
        })
    }

    pub(super) fn close_account_if_finished(&self, shard: &mut Shard, key: &Key) {
        if shard.account(key).is_some_and(|it| it.is_finished()) {
            self.close_account(shard, key);
        }
    }

    fn close_account(&self, shard: &mut Shard, key: &Key) {
        let watch = shard.watched.get_mut(key);
        if watch.and_then(|watch| watch.account.take()).is_some() {
            self.load.remove(self.load.of_account(key));
            shard.unwatch_if_unused(key);
        }
    }

    /// The keys that this process may have a hold on, sorted.
    pub(crate) fn account_keys(&self) -> Vec<Key> {
        let mut keys = Vec::new();
        for shard in &self.shards {
            keys.extend(shard.lock().accounts().map(|(key, _)| key.clone()));
        }
        keys.sort_unstable();
        keys
    }

    pub(crate) fn held_units(&self) -> u64 {
        let mut units = 0_u64;
        for shard in &self.shards {
            for (_, account) in shard.lock().accounts() {
                units = units.saturating_add(account.units.unsigned_abs());
            }
        }
        units
    }

    /// Forgets the holds of a writer that can send nothing more. If they were `charged`, the units
    /// spent from them are counted already, and leave the deltas.
    pub(crate) fn end_holds(&self, charged: bool) {
        let mut book = self.book();
        self.end_holds_locked(&mut book, charged, 0);
        if let Some(journal) = &mut book.journal {
            journal.demand_rewrite();
        }
        drop(book);
        self.progress.notify_waiters();
    }

    /// Leaves the first `untouched` chunks as they are.
    pub(super) fn end_holds_locked(&self, book: &mut Book, charged: bool, untouched: usize) {
        // Other threads must wait until both the chunks and the live deltas have been lowered.
        let keys = self.account_keys();
        for key in &keys {
            let (_, mut shard) = self.lock(key);
            if let Some(account) = shard.account(key) {
                account.in_doubt = true;
            }
            shard.disturb(key);
            self.keep(&mut shard, key, None);
        }
        // A chunk can outlive its keys' accounts, which a failed close ends.
        let queued = book.queue.iter_mut().skip(untouched);
        for frozen in queued.chain(&mut book.aside.chunks) {
            for hold in mem::take(&mut frozen.holds).iter().filter(|_| charged) {
                let key = hold.request.key();
                let (hash, mut shard) = self.lock(key);
                if let Some(pending) = shard.find(hash, key) {
                    pending.frozen = pending.frozen.wrapping_sub(frozen.lower(key, hold.spent));
                }
            }
        }
        for key in &keys {
            let (hash, mut shard) = self.lock(key);
            let spent = shard.account(key).map_or(0, |account| account.spent);
            if let Some(pending) = shard.find(hash, key).filter(|_| charged) {
                pending.live = pending.live.saturating_sub(spent);
            }
            self.close_account(&mut shard, key);
        }
    }
}

/// A key's state, looked up once.
struct Cover<'a> {
    /// The value that this process sees.
    seen: Reading,
    account: &'a mut Account,
    pending: Option<&'a mut Pending>,
}

/// `None` unless held units cover the add, and the value stays within the cap.
#[inline]
fn cover<'a>(
    shard: &'a mut Shard,
    hash: u64,
    key: &Key,
    delta: i64,
    cap: i64,
) -> Option<Cover<'a>> {
    let watch = shard.watched.get_mut(key)?;
    let is_free = !shard.shut && watch.writers == 0;
    let account = watch
        .account
        .as_deref_mut()
        .filter(|it| is_free && it.covers(delta, cap))?;
    let stored = watch.loaded?.reading;
    let pending = shard.pending.find_mut(hash, |(other, _)| other == key);
    let pending = pending.map(|(_, pending)| pending);
    let value = match &pending {
        Some(pending) => pending.on_top_of(stored.value())?,
        None => stored.value(),
    };
    let seen = Reading::new(value, stored.version());
    (value.checked_add(delta)? <= cap).then_some(Cover {
        seen,
        account,
        pending,
    })
}
