use std::{
    ops::{Bound, RangeBounds},
    time::Duration,
};

use crate::{
    Error, Key, ReservationStep, Result,
    limits::{
        BATCH_OPERATIONS, LONGEST_TOKEN_LIFE, MEMBER_BYTES, RESERVATION_BYTES, TOKEN_BYTES,
        check_text,
    },
    settle::WriterId,
};

/// What one operation does to its counter.
///
/// Later releases add actions. Code that matches on them all then stops compiling, on purpose: a
/// backend or a checker must never pass over an action that it does not know.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Adds `delta`, within the bounds given.
    Add {
        /// May be negative. Adding 0 makes an absent counter a written 0.
        delta: i64,
        /// Refuses a negative delta that would end below this.
        floor: Option<i64>,
        /// Refuses a positive delta that would end above this, held units included.
        cap: Option<i64>,
    },
    /// Refuses the batch unless the value is in `min..=max`.
    Require {
        /// The lowest value allowed.
        min: i64,
        /// The highest value allowed.
        max: i64,
    },
    /// Adds 1 for a new member, and refuses the batch for a known one.
    Join {
        /// Who is counted.
        member: String,
        /// As for `Add`.
        cap: Option<i64>,
    },
    /// Takes 1 off for a member, and refuses the batch for a stranger.
    Leave {
        /// Who is no longer counted.
        member: String,
    },
    /// Replaces the value and keeps the members.
    Set {
        /// The new value.
        value: i64,
    },
    /// Makes the counter absent and forgets its members.
    Remove,
    /// Makes the value the greater of itself and `at_least`.
    Raise {
        /// The lowest value that it leaves.
        at_least: i64,
    },
    /// Makes, ends or extends a reservation.
    Reservation {
        /// Tells it from the counter's other reservations.
        id: String,
        /// What happens to it.
        step: ReservationStep,
    },
}

impl Action {
    /// The member that joins or leaves.
    pub fn member(&self) -> Option<&str> {
        match self {
            Self::Join { member, .. } | Self::Leave { member } => Some(member),
            _ => None,
        }
    }

    /// The id of the reservation that it acts on.
    pub fn reservation(&self) -> Option<&str> {
        match self {
            Self::Reservation { id, .. } => Some(id),
            _ => None,
        }
    }

    /// The units that it needs under a cap, and that cap.
    pub fn capped_units(&self) -> Option<(i64, i64)> {
        match *self {
            Self::Add {
                delta: delta @ 1..,
                cap,
                ..
            } => Some((delta, cap?)),
            Self::Join { cap, .. } => Some((1, cap?)),
            Self::Reservation {
                step: ReservationStep::Reserve { amount, cap, .. },
                ..
            } => Some((amount, cap)),
            _ => None,
        }
    }

    /// The delta of an add that has no bound.
    pub fn plain_delta(&self) -> Option<i64> {
        match *self {
            Self::Add {
                delta,
                floor: None,
                cap: None,
            } => Some(delta),
            _ => None,
        }
    }
}

/// One step of a [`Batch`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operation {
    key: Key,
    action: Action,
}

impl Operation {
    /// The counter that it acts on.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// What it does.
    pub fn action(&self) -> &Action {
        &self.action
    }
}

/// Operations that apply in order, all or nothing.
///
/// ```
/// use counter_core::{Batch, Key};
///
/// let (winners, payout) = (Key::new("winners", 7)?, Key::new("payout", 7)?);
/// // Pays once: a second join by this user refuses the whole batch.
/// let win = Batch::new().join_capped(&winners, "user:9", 100).add(&payout, 500);
/// assert_eq!(win.operations().len(), 2);
/// # Ok::<(), counter_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch {
    operations: Vec<Operation>,
    token: Option<String>,
    token_life: Option<Duration>,
    pub(crate) draws: Option<Box<Draws>>,
}

/// The keys on which a batch draws on a writer's holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Draws {
    pub(crate) writer: WriterId,
    /// Sorted, each once.
    pub(crate) keys: Vec<Key>,
}

impl Batch {
    /// An empty batch, which applies and changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends any action.
    pub fn then(mut self, key: &Key, action: Action) -> Self {
        let key = key.clone();
        self.operations.push(Operation { key, action });
        self
    }

    /// Adds `delta`, which may be negative.
    pub fn add(self, key: &Key, delta: i64) -> Self {
        self.add_bounded(key, delta, None, None)
    }

    /// Adds `delta` unless that raises the value above `cap`.
    pub fn add_capped(self, key: &Key, delta: i64, cap: i64) -> Self {
        self.add_bounded(key, delta, None, Some(cap))
    }

    /// Adds `delta` unless that lowers the value below `floor`.
    pub fn add_floored(self, key: &Key, delta: i64, floor: i64) -> Self {
        self.add_bounded(key, delta, Some(floor), None)
    }

    fn add_bounded(self, key: &Key, delta: i64, floor: Option<i64>, cap: Option<i64>) -> Self {
        self.then(key, Action::Add { delta, floor, cap })
    }

    /// Refuses the batch unless the value, at this point of the batch, is in `range`.
    pub fn require(self, key: &Key, range: impl RangeBounds<i64>) -> Self {
        let inclusive = |bound: Bound<&i64>, step, unbounded| match bound {
            Bound::Included(&end) => Some(end),
            Bound::Excluded(&end) => end.checked_add(step),
            Bound::Unbounded => Some(unbounded),
        };
        let min = inclusive(range.start_bound(), 1, i64::MIN);
        let max = inclusive(range.end_bound(), -1, i64::MAX);
        let (min, max) = min.zip(max).unwrap_or((i64::MAX, i64::MIN));
        self.then(key, Action::Require { min, max })
    }

    /// Counts `member` once; refuses the batch if it is already counted.
    pub fn join(self, key: &Key, member: impl Into<String>) -> Self {
        let (member, cap) = (member.into(), None);
        self.then(key, Action::Join { member, cap })
    }

    /// As [`join`](Self::join), within a cap. A duplicate is recognised before the cap.
    pub fn join_capped(self, key: &Key, member: impl Into<String>, cap: i64) -> Self {
        let (member, cap) = (member.into(), Some(cap));
        self.then(key, Action::Join { member, cap })
    }

    /// Stops counting `member`; refuses the batch if it is not counted.
    pub fn leave(self, key: &Key, member: impl Into<String>) -> Self {
        let member = member.into();
        self.then(key, Action::Leave { member })
    }

    /// Replaces the value and keeps the members.
    pub fn set(self, key: &Key, value: i64) -> Self {
        self.then(key, Action::Set { value })
    }

    /// Makes the counter absent and forgets its members.
    pub fn remove(self, key: &Key) -> Self {
        self.then(key, Action::Remove)
    }

    /// Makes the value the greater of itself and `at_least`: a high-water mark.
    pub fn raise(self, key: &Key, at_least: i64) -> Self {
        self.then(key, Action::Raise { at_least })
    }

    pub(crate) fn drop_operation(&mut self, index: usize) {
        self.operations.remove(index);
    }

    /// Makes the batch safe to repeat: for the store's retention time the token has one outcome,
    /// a refusal too. The same token on other operations is an error.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        (self.token, self.token_life) = (Some(token.into()), None);
        self
    }

    /// As [`token`](Self::token), for a token that is remembered for `life` in place of the store's
    /// retention time. It suits a token that only one loop of retries will ever use. A store tells
    /// that loop of every attempt whose outcome is unknown, and makes no second one itself.
    pub fn token_for(mut self, token: impl Into<String>, life: Duration) -> Self {
        (self.token, self.token_life) = (Some(token.into()), Some(life.min(LONGEST_TOKEN_LIFE)));
        self
    }

    /// How long, at least, its token is to be remembered, if it says.
    pub fn token_life(&self) -> Option<Duration> {
        self.token_life
    }

    /// The operations, in order.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The token, if it has one.
    pub fn token_text(&self) -> Option<&str> {
        self.token.as_deref()
    }

    /// Its keys, sorted, each once.
    pub fn keys(&self) -> Vec<Key> {
        let mut keys: Vec<Key> = self.operations.iter().map(|op| op.key.clone()).collect();
        keys.sort_unstable();
        keys.dedup();
        keys
    }

    /// Whether it is only adds without bounds, and has no token.
    pub fn is_plain(&self) -> bool {
        let plain = |op: &Operation| op.action.plain_delta().is_some();
        self.token.is_none() && self.operations.iter().all(plain)
    }

    /// Whether any of its operations acts on a reservation.
    pub fn has_reservation(&self) -> bool {
        self.operations
            .iter()
            .any(|it| it.action.reservation().is_some())
    }

    /// Checks the [limits](crate::limits). Every store calls this before anything else.
    ///
    /// # Errors
    /// [`Invalid`](crate::ErrorKind::Invalid), naming the part at fault.
    pub fn validate(&self) -> Result<()> {
        if self.operations.len() > BATCH_OPERATIONS {
            return Err(Error::invalid(format!(
                "the batch has {} operations; the limit is {BATCH_OPERATIONS}",
                self.operations.len()
            )));
        }
        if let Some(token) = &self.token {
            check_text("token", token, TOKEN_BYTES)?;
        }
        self.operations.iter().try_for_each(|op| match &op.action {
            Action::Join { member, .. } | Action::Leave { member } => {
                check_text("member", member, MEMBER_BYTES)
            }
            Action::Reservation { id, step } => {
                check_text("reservation's id", id, RESERVATION_BYTES)?;
                step.validate()
            }
            _ => Ok(()),
        })
    }
}
