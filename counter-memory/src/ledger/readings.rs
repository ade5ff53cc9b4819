//! Loaded values: when one may be kept, and what this process sees on top of it.

use std::{sync::Arc, time::Duration};

use counter_core::{Key, Outcome, Reading};

use super::{
    shard::{Shard, Watch},
    state::{Ledger, Obstacle},
};
use crate::clean::Loaded;

/// How old a loaded value a call accepts, as the earliest `as_of`.
#[derive(Clone, Copy)]
pub(crate) struct Tolerance {
    pub(crate) earliest: Duration,
    /// An earlier value is used, but due for a refresh.
    pub(crate) aging: Duration,
    /// For a refusal as "held elsewhere", since units come back far sooner than values go stale.
    pub(crate) earliest_if_held: Duration,
}

/// A key's value as this process sees it.
pub(crate) struct Known {
    pub(crate) reading: Reading,
    pub(crate) aging: bool,
    pub(crate) pending: bool,
    /// Whether the units held elsewhere may have come back since, or would if the store were asked.
    pub(super) holds_may_end: bool,
}

impl Known {
    pub(super) fn covered(reading: Reading) -> Self {
        Self {
            reading,
            aging: false,
            pending: true,
            holds_may_end: false,
        }
    }
}

/// Taken before a request goes to the backing store. The reply's reading is kept only if no other
/// write of the key was in flight then and none has started since: it might or might not hold one.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    epoch: u64,
    as_of: Duration,
}

/// What a call does with the keys that it claims.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Waits for their values.
    Reader,
    /// Writes straight to the backing store, because it has a token, a member, a bound or a `set`.
    /// Plain adds follow it there, as waiting for a stream of leaders could take for ever.
    Leader,
    /// Writes plain adds straight to the backing store. Later ones wait instead of following, or a
    /// hot key would never return to memory.
    Follower,
}

/// A call's interest in some keys. A writer's claim stops memory from answering for them.
pub(crate) struct Claim {
    pub(super) ledger: Arc<Ledger>,
    keys: Vec<Key>,
    role: Role,
}

impl Ledger {
    pub(crate) fn read(&self, key: &Key, tolerance: &Tolerance) -> Result<Known, Obstacle> {
        let (hash, mut shard) = self.lock(key);
        let is_with_the_store = |watch: &Watch| watch.writers > 0 || watch.may_be_lent();
        if shard.watched.get(key).is_some_and(is_with_the_store) {
            return Err(Obstacle::Direct);
        }
        self.look(&mut shard, hash, key, tolerance)
    }

    pub(super) fn look(
        &self,
        shard: &mut Shard,
        hash: u64,
        key: &Key,
        tolerance: &Tolerance,
    ) -> Result<Known, Obstacle> {
        self.check_shard(shard)?;
        match shard.watched.get(key) {
            Some(watch) if watch.leaders > 0 => return Err(Obstacle::Direct),
            Some(watch) if watch.writers > 0 => return Err(Obstacle::Busy),
            Some(watch) if watch.may_be_lent() => return Err(Obstacle::Lent),
            _ => {}
        }
        let pending = shard.find(hash, key).copied();
        // A key whose chunk is in flight cannot be loaded until that is confirmed.
        let otherwise = match shard.is_sent(hash, key) {
            true => Obstacle::Busy,
            false => Obstacle::Unloaded,
        };
        let loaded = self.loaded(shard, key);
        let loaded @ Loaded { reading, as_of, .. } = loaded
            .filter(|it| it.as_of >= tolerance.earliest)
            .ok_or(otherwise)?;
        let value = pending.map(|pending| pending.on_top_of(reading.value()));
        Ok(Known {
            reading: match value {
                Some(value) => with_value(reading, value.ok_or(Obstacle::Direct)?),
                None => reading,
            },
            aging: as_of < tolerance.aging,
            pending: pending.is_some(),
            holds_may_end: !loaded.has_no_room || as_of < tolerance.earliest_if_held,
        })
    }

    fn loaded(&self, shard: &Shard, key: &Key) -> Option<Loaded> {
        match shard.watched.get(key) {
            Some(watch) => watch.loaded,
            None if shard.ever_loaded => self.clean.get(key).filter(|it| it.era == shard.era),
            None => None,
        }
    }

    pub(super) fn keep(&self, shard: &mut Shard, key: &Key, loaded: Option<Loaded>) {
        if let Some(watch) = shard.watched.get_mut(key) {
            watch.loaded = loaded;
        }
        shard.ever_loaded |= loaded.is_some();
        match loaded {
            Some(loaded) => self.clean.insert(key, loaded),
            None => self.clean.remove(key),
        }
    }

    /// Moves a confirmed delta into the key's loaded value.
    pub(super) fn absorb(&self, shard: &mut Shard, key: &Key, delta: Option<i64>) {
        if let Some(loaded @ Loaded { reading, .. }) = self.loaded(shard, key) {
            let value = delta.and_then(|delta| reading.value().checked_add(delta));
            let reading = value.map(|value| with_value(reading, value));
            self.keep(
                shard,
                key,
                reading.map(|reading| Loaded { reading, ..loaded }),
            );
        }
    }

    /// Forgets the loaded value, as somebody has written round this store.
    pub(crate) fn invalidate(&self, key: &Key) {
        let (_, mut shard) = self.lock(key);
        shard.disturb(key);
        self.keep(&mut shard, key, None);
    }

    /// The same for every key.
    pub(crate) fn invalidate_all(&self) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.era = shard.era.wrapping_add(u32::from(shard.ever_loaded));
            let mut watched = Vec::from_iter(shard.watched.keys().cloned());
            watched.sort_unstable();
            for key in &watched {
                shard.disturb(key);
                self.keep(&mut shard, key, None);
            }
        }
    }

    /// The stored reading, if it was loaded after `time`; `None` is before all time.
    pub(crate) fn loaded_after(&self, key: &Key, time: Option<Duration>) -> Option<Reading> {
        let loaded = self.loaded(&self.lock(key).1, key)?;
        (Some(loaded.as_of) > time).then_some(loaded.reading)
    }

    pub(crate) fn ticket_to_load(&self, key: &Key, now: Duration) -> Option<Ticket> {
        self.ticket_if_unsent(key, 0, now)
    }

    fn ticket_if_unsent(&self, key: &Key, own_writers: usize, now: Duration) -> Option<Ticket> {
        let (hash, mut shard) = self.lock(key);
        let is_sent = shard.is_sent(hash, key);
        Ticket::new(&shard, key, own_writers, now).filter(|_| !is_sent)
    }

    pub(crate) fn install(&self, key: &Key, ticket: Ticket, reading: Reading) {
        self.install_locked(&mut self.lock(key).1, key, ticket, reading, false);
    }

    pub(super) fn install_locked(
        &self,
        shard: &mut Shard,
        key: &Key,
        Ticket { epoch, as_of }: Ticket,
        reading: Reading,
        has_no_room: bool,
    ) -> bool {
        let is_valid = |it: &&mut Watch| it.epoch == epoch && !it.may_be_lent();
        let Some(watch) = shard.watched.get_mut(key).filter(is_valid) else {
            return false;
        };
        let own = watch.account.as_ref().map_or(Some(0), |it| it.stored);
        // The hold is gone, so this writer was retired, and the value may count its spends already.
        // Only the answer to a chunk can tell, so calls wait for one.
        if let Some(account) = &mut watch.account
            && reading.held() < account.least_hold()
        {
            account.in_doubt = true;
            self.renew(key);
            return false;
        }
        let others = reading.held().saturating_sub(own.unwrap_or(i64::MAX));
        let reading = reading.with_held(others.max(0));
        let era = shard.era;
        self.keep(
            shard,
            key,
            Some(Loaded {
                reading,
                as_of,
                era,
                has_no_room,
            }),
        );
        true
    }

    pub(super) fn watch<'a>(&self, shard: &'a mut Shard, key: &Key) -> &'a mut Watch {
        let (loaded, epoch) = (self.loaded(shard, key), shard.next_epoch());
        shard.watched.entry(key.clone()).or_insert(Watch {
            calls: 0,
            writers: 0,
            leaders: 0,
            drawers: 0,
            leading_drawers: 0,
            epoch,
            loaded,
            account: None,
        })
    }

    pub(crate) fn claim(self: &Arc<Self>, keys: Vec<Key>, role: Role) -> Claim {
        let mut others_can_follow = false;
        for key in &keys {
            others_can_follow |= self.note_claim(&mut self.lock(key).1, key, role);
        }
        self.noted_claim(keys, role, others_can_follow)
    }

    /// Tells whether calls that were waiting for the key can now follow this one.
    pub(super) fn note_claim(&self, shard: &mut Shard, key: &Key, role: Role) -> bool {
        let epoch = shard.next_epoch();
        let watch = self.watch(shard, key);
        watch.calls += 1;
        if role == Role::Reader {
            return false;
        }
        watch.writers += 1;
        watch.leaders += usize::from(role == Role::Leader);
        watch.epoch = epoch;
        let is_first_leader = role == Role::Leader && watch.leaders - watch.leading_drawers == 1;
        let others_can_follow = is_first_leader && watch.calls > watch.writers;
        self.keep(shard, key, None);
        others_can_follow
    }

    pub(super) fn noted_claim(
        self: &Arc<Self>,
        keys: Vec<Key>,
        role: Role,
        others_can_follow: bool,
    ) -> Claim {
        if others_can_follow {
            self.progress.notify_waiters();
        }
        Claim {
            ledger: Arc::clone(self),
            keys,
            role,
        }
    }
}

pub(super) fn with_value(reading: Reading, value: i64) -> Reading {
    Reading::new(value, reading.version()).with_held(reading.held())
}

impl Ticket {
    pub(super) fn new(shard: &Shard, key: &Key, own_writers: usize, now: Duration) -> Option<Self> {
        let watch = shard.watched.get(key)?;
        (watch.writers == own_writers).then_some(Self {
            epoch: watch.epoch,
            as_of: now,
        })
    }
}

impl Claim {
    pub(crate) fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// For the reply to a writer's request, in the order of the keys.
    pub(crate) fn tickets(&self, now: Duration) -> Vec<Option<Ticket>> {
        let ticket = |key| self.ledger.ticket_if_unsent(key, 1, now);
        self.keys.iter().map(ticket).collect()
    }

    /// Keeps the readings of a writer's reply. The claim's keys must be sorted.
    pub(crate) fn install(&self, tickets: &[Option<Ticket>], outcome: &Outcome) {
        // A replay repeats the readings of the first time, however long ago that was.
        if outcome.is_replay() {
            return;
        }
        for (key, reading) in outcome.readings() {
            if let Some(ticket) = self.keys.binary_search(key).ok().and_then(|at| tickets[at]) {
                self.ledger.install(key, ticket, *reading);
            }
        }
    }
}

impl Claim {
    /// Ends a claim whose keys are all in this shard, and tells whether waiting calls can go on.
    pub(super) fn release_locked(&mut self, shard: &mut Shard) -> bool {
        let keys = std::mem::take(&mut self.keys);
        keys.iter()
            .fold(false, |any, key| any | release(shard, key, self.role))
    }
}

fn release(shard: &mut Shard, key: &Key, role: Role) -> bool {
    let Some(watch) = shard.watched.get_mut(key) else {
        return false;
    };
    watch.calls -= 1;
    let mut others_can_go_on = false;
    if role != Role::Reader {
        watch.writers -= 1;
        watch.leaders -= usize::from(role == Role::Leader);
        others_can_go_on = watch.writers == watch.drawers && watch.calls > watch.writers;
    }
    shard.unwatch_if_unused(key);
    others_can_go_on
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut others_can_go_on = false;
        for key in &self.keys {
            others_can_go_on |= release(&mut self.ledger.lock(key).1, key, self.role);
        }
        if others_can_go_on {
            self.ledger.progress.notify_waiters();
        }
    }
}
