//! Tells this database's entries from those of a copy, and from its own before a restore.
//!
//! A copy has the same store id and may have the same name, but it lacks what is written after it
//! was taken. So every entry carries a *witness*: a random number that one client has posted in a
//! slot in Redis for one TTL, and then written to its database as a token. Other clients adopt it if
//! their database has that token, and otherwise go on to the next slot.
//!
//! A client goes to the slots only a TTL after it has connected. Any witness that it finds there is
//! thus younger than the client, and no copy or backup that it was started on can have inherited it.
//! A witness is given up within two TTLs, which bounds the harm of a restore under running clients.
//!
//! A running client's database may also be replaced by a fresh copy of another, which has that one's
//! current witness. The copy lacks the client's own last witness, and the client then starts anew.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, CounterStore, Error, ErrorKind, Result,
    protocol::{Backoff, Clock, timeout},
};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::sync::Notify;

use super::{
    Connection, Posting, Witness,
    link::{Link, OnFailure},
};

/// How many databases with one store id can use one prefix at a time.
const SLOTS: usize = 16;
const MOST_ADOPTED: usize = 4;
/// For this long after its use, a witness's token shows that the database has not been replaced.
const PROOF_LIFE: Duration = Duration::from_secs(60 * 60);

/// Witnesses of this client's database, the newest first.
pub(super) type Known = SmallVec<[Witness; MOST_ADOPTED]>;

/// How many witnesses a client had adopted when it turned to the database. A later one cannot vouch
/// for the answer, as a restore may lie between them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Era(u64);

pub(super) struct Witnesses<N, C> {
    link: Arc<Link<N, C>>,
    state: Mutex<State>,
    wanted: Notify,
    renewed: Notify,
}

#[derive(Default)]
struct State {
    adopted: Vec<Adopted>,
    adoptions: u64,
    /// The first call after this time starts a renewal, so an idle client writes nothing.
    due: Duration,
    renewing_since: Option<Duration>,
    /// The waits before the next renewals, if the last one failed.
    back_off: Option<Backoff>,
}

struct Adopted {
    witness: Witness,
    era: Era,
    until: Duration,
}

impl State {
    fn known(&self, now: Duration) -> impl Iterator<Item = &Adopted> {
        self.adopted.iter().filter(move |it| now < it.until)
    }
}

impl<N: Connection, C: Clock> Witnesses<N, C> {
    pub fn new(link: Arc<Link<N, C>>) -> Self {
        Self {
            link,
            state: Mutex::default(),
            wanted: Notify::new(),
            renewed: Notify::new(),
        }
    }

    /// To be noted before a call to the database whose answer will be published.
    pub fn era(&self) -> Era {
        let mut state = self.state.lock();
        self.renew_if_due(&mut state, self.link.clock.now());
        Era(state.adoptions)
    }

    /// Those whose entries may answer a request that is sent now.
    pub fn known(&self) -> Known {
        self.known_in(Era(u64::MAX))
    }

    /// Those whose entries may take a reading that was asked for in `era`.
    pub fn known_in(&self, era: Era) -> Known {
        let state = self.state.lock();
        let known = state.known(self.link.clock.now());
        (known.filter(|it| it.era <= era).map(|it| it.witness)).collect()
    }

    pub fn are_failing(&self) -> bool {
        let state = self.state.lock();
        state.back_off.is_some() && state.known(self.link.clock.now()).next().is_none()
    }

    /// Waits only if there is no witness at all, and no longer than for an answer from Redis.
    pub async fn ready(&self) {
        let (patience, renewed) = {
            let (mut state, now) = (self.state.lock(), self.link.clock.now());
            self.renew_if_due(&mut state, now);
            let Some(since) = state.renewing_since else {
                return;
            };
            let patience = (since + self.link.timing.timeout).saturating_sub(now);
            if patience.is_zero() || state.back_off.is_some() || state.known(now).next().is_some() {
                return;
            }
            (patience, self.renewed.notified())
        };
        Box::pin(timeout(&self.link.clock, patience, renewed)).await;
    }

    fn renew_if_due(&self, state: &mut State, now: Duration) {
        if now >= state.due && state.renewing_since.is_none() && self.link.trusted().is_some() {
            state.renewing_since = Some(now);
            self.wanted.notify_one();
        }
    }

    /// Renews whenever a call asks for it. It never ends.
    pub async fn keep_renewed(&self, backing: &dyn CounterStore, random: impl Fn() -> u64) {
        let timing = self.link.timing;
        loop {
            self.wanted.notified().await;
            let renewal = self.renew(backing, Witness(random())).await;
            let mut state = self.state.lock();
            state.renewing_since = None;
            let last_back_off = state.back_off.take();
            if let Err(error) = renewal {
                let mut back_off = last_back_off
                    .unwrap_or(Backoff::new(timing.retry, timing.ttl.max(timing.retry)));
                state.due = self.link.clock.now() + back_off.take();
                state.back_off = Some(back_off);
                let cause = error.message();
                let message =
                    format!("the cache's entries cannot be tied to the database: {cause}");
                if last_back_off.is_none() && error.kind() != ErrorKind::Closed {
                    tracing::warn!(cause = message, "bypassing the cache");
                }
                self.link.note_error(Error::new(error.kind(), message));
            }
            drop(state);
            self.renewed.notify_waiters();
        }
    }

    /// A failure of Redis is no error here: the link reports it, and stops trusting for a TTL.
    async fn renew(&self, backing: &dyn CounterStore, candidate: Witness) -> Result<()> {
        let link = &self.link;
        // A client that may not write must not keep taking the slots of those that may.
        if self.state.lock().back_off.is_some() {
            has_token(backing, candidate).await?;
        }
        for slot in 0..SLOTS {
            let (sent, Some(connection)) = (link.clock.now(), link.trusted()) else {
                return Ok(());
            };
            let post = connection.post(slot, candidate);
            let Some(posting) = link.call(&connection, OnFailure::Reconnect, post).await else {
                return Ok(());
            };
            let posting = posting.ok_or_else(|| overloaded("Redis is full"))?;
            let vacant_from = link.clock.now() + posting.left;
            if posting.witness == candidate {
                let write =
                    Batch::new().token_for(token(candidate), link.timing.ttl * 2 + PROOF_LIFE);
                drop(backing.apply(write).await?);
            } else if !self.is_ours(backing, posting).await? {
                continue;
            } else if self.is_replaced(backing, posting.witness).await? {
                let mut state = self.state.lock();
                (state.adopted, state.due) = (Vec::new(), link.clock.now() + link.timing.ttl);
                return Ok(());
            }
            // An entry that is created as the slot falls vacant can still live out its TTL.
            let until = sent + posting.left + link.timing.ttl;
            self.adopt(posting.witness, until, vacant_from);
            return Ok(());
        }
        Err(overloaded(format!(
            "{SLOTS} copies of it use this prefix; give each its own"
        )))
    }

    async fn is_ours(&self, backing: &dyn CounterStore, posting: Posting) -> Result<bool> {
        if self.known().contains(&posting.witness) {
            return Ok(true);
        }
        // Its poster may still be writing the token. Passing it over would be safe, but the two
        // clients would then replace each other's entries for a TTL.
        let grace = self.link.timing.retry;
        let mut pauses = [grace / 16, grace].into_iter();
        while !has_token(backing, posting.witness).await? {
            match pauses.next().filter(|_| posting.age < grace) {
                Some(pause) => self.link.clock.sleep(pause).await,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    /// Asked after the database has shown the token of `found`, which a replacement may have brought.
    async fn is_replaced(&self, backing: &dyn CounterStore, found: Witness) -> Result<bool> {
        let last = self
            .state
            .lock()
            .adopted
            .first()
            .map(|it| (it.witness, it.until));
        match last {
            Some((last, until))
                if last != found && self.link.clock.now() < until + PROOF_LIFE / 2 =>
            {
                has_token(backing, last).await.map(|has_it| !has_it)
            }
            _ => Ok(false),
        }
    }

    fn adopt(&self, witness: Witness, until: Duration, due: Duration) {
        let mut state = self.state.lock();
        state.due = due;
        if state.adopted.iter().all(|it| it.witness != witness) {
            state.adoptions += 1;
            let era = Era(state.adoptions);
            let adopted = Adopted {
                witness,
                era,
                until,
            };
            state.adopted.insert(0, adopted);
            state.adopted.truncate(MOST_ADOPTED);
        }
    }
}

/// Over a store that cannot look tokens up, each client knows only its own witnesses.
async fn has_token(backing: &dyn CounterStore, witness: Witness) -> Result<bool> {
    match async { backing.records()?.token_use(&token(witness)).await }.await {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
        found => found.map(|it| it.is_some()),
    }
}

fn token(witness: Witness) -> String {
    format!("cache-witness:{:016x}", witness.0)
}

fn overloaded(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Overloaded, message)
}

#[cfg(test)]
mod tests {
    use counter_core::{Key, Reading, protocol::TokioClock};

    use super::*;
    use crate::protocol::{Claim, Timing, Update};

    enum Unconnected {}

    impl Connection for Unconnected {
        async fn lookup(&self, _: &[Key], _: &[Witness]) -> Result<Vec<Option<Reading>>> {
            match *self {}
        }

        async fn claim(&self, _: &[Key], _: u64, _: &[Witness]) -> Result<Vec<Claim>> {
            match *self {}
        }

        async fn publish(&self, _: &[(Key, Update)], _: &[Witness]) -> Result<()> {
            match *self {}
        }

        async fn post(&self, _: usize, _: Witness) -> Result<Option<Posting>> {
            match *self {}
        }
    }

    #[tokio::test(start_paused = true)]
    async fn no_witness_vouches_for_a_reading_that_was_asked_for_before_its_adoption() {
        let ttl = Duration::from_secs(1);
        let link = Link::<Unconnected, _>::new(TokioClock::default(), Timing::new(ttl, ttl));
        let witnesses = Witnesses::new(Arc::new(link));
        let eras = [1, 2, 2].map(|number| {
            let era = witnesses.era();
            witnesses.adopt(Witness(number), ttl, ttl);
            era
        });
        let known = eras.map(|it| Vec::from_iter(witnesses.known_in(it).iter().map(|it| it.0)));
        assert_eq!(known, [vec![], vec![1], vec![2, 1]]);
    }
}
