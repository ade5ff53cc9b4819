//! Gets the keys of a direct batch ready for the backing store.
//!
//! Memory stops answering for them, and their buffered adds are flushed. A capped add under escrow
//! draws on a hold that is lent to the store. If it cannot, the hold is given back first.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use counter_core::{
    Batch, Key, Operation, Outcome, Result,
    protocol::{Clock, timeout},
};
use parking_lot::Mutex;

use crate::{
    WriteBehindConfig,
    flusher::Flusher,
    ledger::{Claim, Draw, Readiness, Role, Spend, Ticket, Way},
    shared::Shared,
    spends,
};

/// After this many chunks or misses a batch stops drawing: more are waiting than a hold can serve.
const MOST_SETBACKS: u32 = 6;
const MOST_DRY_KEYS: usize = 4096;
/// For this long after a key could not be drawn on, no batch tries.
const DRY_TIME: Duration = Duration::from_secs(1);
/// A write that keeps a key from being lent for longer is most likely waiting for another row's lock.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

pub(crate) struct Claimer {
    shared: Arc<Shared>,
    flusher: Arc<Flusher>,
    /// The keys that could not be drawn on, with the time until which no batch tries again.
    dry: Mutex<BTreeMap<Key, Duration>>,
}

/// All that one batch has claimed.
#[derive(Default)]
pub(crate) struct Claims {
    ordinary: Vec<Claim>,
    /// How many of those have been flushed.
    flushed: usize,
    draws: Vec<Draw>,
    setbacks: u32,
}

impl Claimer {
    pub(crate) fn new(flusher: Arc<Flusher>) -> Self {
        Self {
            shared: Arc::clone(&flusher.sender.shared),
            flusher,
            dry: Mutex::default(),
        }
    }

    /// Keys that may be waited for are claimed first and in order, so no two batches wait for each other.
    pub(crate) async fn claim(&self, batch: &Batch, role: Role, start: Duration) -> Result<Claims> {
        let (mut claims, mut rest) = (Claims::default(), batch.keys());
        for spend in spends::drawable(batch, &self.shared.config) {
            let until = self.dry.lock().get(spend.key).copied();
            if until.is_none_or(|until| until <= self.shared.clock.now()) {
                self.claim_spend(&mut claims, &spend, role, start).await?;
                rest.retain(|key| key != spend.key);
            }
        }
        claims.ordinary.push(self.shared.ledger.claim(rest, role));
        self.prepare(&mut claims, start).await.map(|()| claims)
    }

    async fn claim_spend(
        &self,
        claims: &mut Claims,
        spend: &Spend<'_>,
        role: Role,
        start: Duration,
    ) -> Result<()> {
        let (ledger, mut interest) = (&self.shared.ledger, None);
        loop {
            let (progress, key) = (ledger.progress.notified(), || vec![spend.key.clone()]);
            ledger.check_open()?;
            match ledger.claim_to_draw(spend, role) {
                Way::Draw(draw) => claims.draws.push(draw),
                Way::Follow => claims.ordinary.push(ledger.claim(key(), Role::Follower)),
                // What changed before this claim was made would wake nobody, so look again first.
                Way::Wait if interest.is_none() => {
                    interest = Some(ledger.claim(key(), Role::Reader));
                    continue;
                }
                Way::Wait => {
                    let left = (start + LONGEST_WAIT).saturating_sub(self.shared.clock.now());
                    if !left.is_zero()
                        && timeout(&self.shared.clock, left, progress).await.is_some()
                    {
                        continue;
                    }
                    self.note_dry(spend.key);
                    claims.ordinary.push(ledger.claim(key(), role));
                }
            }
            return Ok(());
        }
    }

    /// Returns once the batch can be sent.
    pub(crate) async fn prepare(&self, claims: &mut Claims, start: Duration) -> Result<()> {
        let mut has_asked = false;
        loop {
            let mut keys = Vec::new();
            for mut draw in std::mem::take(&mut claims.draws) {
                let readiness = draw.begin(has_asked);
                let role = match readiness {
                    Readiness::Dry => {
                        self.note_dry(draw.key());
                        draw.role()
                    }
                    Readiness::Barred => Role::Follower,
                    _ if claims.setbacks >= MOST_SETBACKS => Role::Follower,
                    Readiness::Ready | Readiness::NeedsChunk => {
                        keys.extend((readiness != Readiness::Ready).then(|| draw.key().clone()));
                        claims.draws.push(draw);
                        continue;
                    }
                };
                (claims.ordinary).push(self.shared.ledger.claim(vec![draw.key().clone()], role));
            }
            has_asked = !keys.is_empty();
            claims.setbacks += u32::from(has_asked);
            let unflushed = claims.ordinary[claims.flushed..].iter();
            keys.extend(unflushed.flat_map(Claim::keys).cloned());
            if !keys.is_empty() {
                self.flusher.flush_keys(&keys, start).await?;
            }
            claims.flushed = claims.ordinary.len();
            if !has_asked {
                return Ok(());
            }
        }
    }

    fn note_dry(&self, key: &Key) {
        let mut dry = self.dry.lock();
        if dry.len() == MOST_DRY_KEYS {
            dry.clear();
        }
        dry.insert(key.clone(), self.shared.clock.now() + DRY_TIME);
    }
}

impl Claims {
    pub(crate) fn drawn_keys(&self) -> impl Iterator<Item = Key> {
        self.draws.iter().map(|it| it.key().clone())
    }

    /// Whether the batch draws, and its other claims could last for minutes without slowing a call
    /// that memory would answer.
    pub(crate) fn can_be_left_in_doubt(&self, batch: &Batch, config: &WriteBehindConfig) -> bool {
        let is_drawn = |key: &Key| self.draws.binary_search_by(|it| it.key().cmp(key)).is_ok();
        let needs_the_store = |it: &Operation| {
            it.action().plain_delta().is_none() && !config.escrow.contains_key(it.key().name())
        };
        let mut operations = batch.operations().iter();
        !self.draws.is_empty() && operations.all(|it| is_drawn(it.key()) || needs_the_store(it))
    }

    /// Memory does not answer for a lent hold anyway, and the store takes no draw on any other.
    pub(crate) fn take_ordinary(&mut self) -> Vec<Claim> {
        self.flushed = 0;
        std::mem::take(&mut self.ordinary)
    }

    pub(crate) fn note_overdrawn(&mut self) {
        self.setbacks += 1;
        self.draws.iter_mut().for_each(|it| it.end(true));
    }

    /// For the reply to the next request.
    pub(crate) fn tickets(&self, now: Duration) -> Vec<Vec<Option<Ticket>>> {
        self.ordinary.iter().map(|it| it.tickets(now)).collect()
    }

    pub(crate) fn install(&self, tickets: &[Vec<Option<Ticket>>], outcome: &Outcome) {
        for (claim, tickets) in self.ordinary.iter().zip(tickets) {
            claim.install(tickets, outcome);
        }
    }
}
