//! Capped adds that go to the backing store with the rest of their batch, and draw on a lent hold.

use std::sync::Arc;

use counter_core::Key;

use super::{
    account::Account,
    escrow::Spend,
    readings::{Claim, Role},
    shard::Watch,
    state::Ledger,
};

/// A writer's claim on one key, for which the hold is not given back.
pub(crate) struct Draw {
    claim: Claim,
    delta: i64,
    cap: i64,
    most: i64,
    /// Whether the adds that were buffered before it have been asked for.
    has_flushed: bool,
    /// Whether the account counts it as in flight.
    has_begun: bool,
}

/// How a capped add of a direct batch gets to the store.
pub(crate) enum Way {
    Draw(Draw),
    /// As an ordinary add, after the hold has been given back.
    Follow,
    /// Ask again after [`Ledger::progress`]. Following every follower, no batch would ever draw again.
    Wait,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Readiness {
    Ready,
    /// Flush the key, and ask again.
    NeedsChunk,
    /// The store had too few units to lend.
    Dry,
    /// The hold is being given back.
    Barred,
}

impl Ledger {
    /// A follower draws only while a leader does, as its key is then on its way back to memory.
    pub(crate) fn claim_to_draw(self: &Arc<Self>, spend: &Spend, role: Role) -> Way {
        let (_, mut shard) = self.lock(spend.key);
        let count = |count: fn(&Watch) -> usize| shard.watched.get(spend.key).map_or(0, count);
        let (is_leader, is_written) = (
            role == Role::Leader,
            count(|it| it.writers - it.drawers) > 0,
        );
        if count(|it| it.leaders - it.leading_drawers) > 0
            || (!is_leader && (is_written || count(|it| it.drawers) == 0))
        {
            return Way::Follow;
        }
        if is_written {
            return Way::Wait;
        }
        let is_first = count(|it| it.leaders) == 0;
        let others_can_follow = self.note_claim(&mut shard, spend.key, role) && is_first;
        let watch = self.watch(&mut shard, spend.key);
        watch.drawers += 1;
        watch.leading_drawers += usize::from(is_leader);
        drop(shard);
        Way::Draw(Draw {
            claim: self.noted_claim(vec![spend.key.clone()], role, others_can_follow),
            delta: spend.delta,
            cap: spend.cap,
            most: spend.most,
            has_flushed: false,
            has_begun: false,
        })
    }

    /// Whether the store has all that this process has added to the key, partly in a lent hold.
    pub(crate) fn is_lent_and_flushed(&self, key: &Key) -> bool {
        let (hash, mut shard) = self.lock(key);
        shard.account(key).is_some_and(|it| it.stays_lent()) && shard.find(hash, key).is_none()
    }

    /// Has the flusher end the loans of these keys' holds.
    pub(crate) fn reclaim(&self, keys: &[Key]) {
        for key in keys {
            let (_, mut shard) = self.lock(key);
            if shard
                .account(key)
                .is_some_and(|it| it.may_be_lent() && it.reclaim())
            {
                self.renew(key);
            }
        }
    }
}

impl Draw {
    pub(crate) fn key(&self) -> &Key {
        &self.claim.keys()[0]
    }

    pub(crate) fn role(&self) -> Role {
        self.claim.role()
    }

    /// `has_asked` tells that the key was flushed after the last answer.
    pub(crate) fn begin(&mut self, has_asked: bool) -> Readiness {
        if self.has_begun {
            return Readiness::Ready;
        }
        let (ledger, key) = (&self.claim.ledger, &self.claim.keys()[0]);
        let (hash, mut shard) = ledger.lock(key);
        let watch = ledger.watch(&mut shard, key);
        let lent = watch.account.as_ref().map(|it| it.stored.unwrap_or(0));
        if watch.writers > watch.drawers || shard.shut || (lent.is_none() && ledger.load.is_full())
        {
            return Readiness::Barred;
        }
        if has_asked && lent.unwrap_or(0) < self.delta {
            return Readiness::Dry;
        }
        let has_earlier_adds =
            !std::mem::replace(&mut self.has_flushed, true) && shard.find(hash, key).is_some();
        let account = ledger.open_account(&mut shard, key, Account::empty);
        account.lend(self.delta, self.cap, self.most);
        let Some(is_low) = (!has_earlier_adds)
            .then(|| account.begin_draw(self.delta))
            .flatten()
        else {
            return Readiness::NeedsChunk;
        };
        if is_low {
            ledger.renew(key);
        }
        self.has_begun = true;
        Readiness::Ready
    }

    pub(crate) fn end(&mut self, was_overdrawn: bool) {
        if std::mem::take(&mut self.has_begun)
            && let Some(account) = self.claim.ledger.lock(self.key()).1.account(self.key())
        {
            account.end_draw(self.delta, was_overdrawn);
        }
    }
}

impl Drop for Draw {
    fn drop(&mut self) {
        self.end(false);
        let (ledger, key) = (Arc::clone(&self.claim.ledger), self.key().clone());
        let (_, mut shard) = ledger.lock(&key);
        let watch = ledger.watch(&mut shard, &key);
        watch.drawers -= 1;
        watch.leading_drawers -= usize::from(self.claim.role() == Role::Leader);
        // Under the same lock, or a chunk cut in between would take the claim for one that cannot draw.
        let others_can_go_on = self.claim.release_locked(&mut shard);
        drop(shard);
        if others_can_go_on {
            ledger.progress.notify_waiters();
        }
    }
}
