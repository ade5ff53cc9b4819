//! The arithmetic of one counter's hold.
//!
//! The store's hold always covers the units that can be spent here, plus those that have been spent
//! in no confirmed chunk. So whenever the writer is charged, every spent unit is counted.

use std::{collections::VecDeque, mem};

use counter_core::{Key, settle::HoldRequest};

use crate::frozen::Hold;

/// A first hold lasts for this many adds like the one that asked for it.
const FIRST_ADDS: i64 = 16;
/// A hold that runs low before its round is over grows by this factor.
const GROWTH: i64 = 4;

#[derive(Default)]
pub(super) struct Account {
    /// What can be spent now.
    pub(super) units: i64,
    /// The units serve only calls with at least this cap.
    cap: i64,
    /// The part of the live delta that was spent from the hold.
    pub(super) spent: i64,
    /// The store's hold at the last confirmed chunk. Recovery does not know it.
    pub(super) stored: Option<i64>,
    /// What each queued request has spent and keeps.
    queued: VecDeque<(i64, i64)>,
    /// Whether the stored value may count spends that are still pending here: a request has been
    /// sent, or the writer may have been charged.
    pub(super) in_doubt: bool,
    /// The least delta and cap of the calls that wait for units.
    wish: Option<(i64, i64)>,
    target: i64,
    most: i64,
    /// With fewer units than this, the hold is renewed.
    low_water: i64,
    /// What calls have spent or asked for since the round began.
    demand: i64,
}

impl Account {
    pub(super) fn empty() -> Self {
        Self {
            stored: Some(0),
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn covers(&self, delta: i64, cap: i64) -> bool {
        (1..=self.units).contains(&delta) && self.cap <= cap && self.spent <= i64::MAX - delta
    }

    /// Spends units that it [`covers`](Self::covers), and tells whether it is time to renew.
    #[inline]
    pub(super) fn spend(&mut self, delta: i64) -> bool {
        self.units -= delta;
        self.spent += delta;
        self.demand = self.demand.saturating_add(delta);
        let is_low = self.units < self.low_water;
        if is_low {
            self.low_water = 0;
            self.target = self.target.saturating_mul(GROWTH).min(self.most);
        }
        is_low
    }

    /// Notes a call that waits for units, and tells whether a new request has to be cut for it.
    pub(super) fn wish(&mut self, delta: i64, cap: i64, most: i64) -> bool {
        self.most = most;
        self.target = self.target.max(delta.saturating_mul(FIRST_ADDS)).min(most);
        self.demand = self.demand.max(delta);
        if !self.queued.is_empty() {
            return false;
        }
        let others = self.wish.unwrap_or((delta, cap));
        let wish = (delta.min(others.0), cap.min(others.1));
        self.wish.replace(wish).is_none()
    }

    /// Sizes the hold by the last round's demand, so that an idle one goes back.
    pub(super) fn begin_round(&mut self) {
        let demand = mem::take(&mut self.demand);
        self.target = demand.saturating_mul(2).min(self.most);
    }

    /// The request that goes with the live delta; `None` if there is nothing to ask or give back.
    pub(super) fn cut(&mut self, key: &Key, give_back: bool) -> Option<Hold> {
        let wish = self.wish.take().filter(|_| !give_back);
        if give_back {
            self.target = 0;
        }
        if wish.is_none() && self.is_finished() {
            return None;
        }
        let (need, cap) = wish.unwrap_or((0, self.cap));
        // Leftovers too small for an add would keep the end of a cap from every process.
        self.units = if cap < self.cap || self.units < need {
            0
        } else {
            self.units.min(self.target)
        };
        self.cap = cap;
        let request = HoldRequest::keeping(key.clone(), self.units).asking(need, self.target, cap);
        let hold = Hold {
            request,
            spent: self.spent,
        };
        self.enqueue(&hold);
        Some(hold)
    }

    pub(super) fn enqueue(&mut self, hold: &Hold) {
        self.spent = 0;
        self.queued.push_back((hold.spent, hold.request.keep()));
    }

    /// Takes the store's answer to the first queued request.
    pub(super) fn confirm(&mut self, hold: i64) {
        let Some((_, kept)) = self.queued.pop_front() else {
            return;
        };
        let after = |units: i64, &(spent, keep): &(i64, i64)| (units - spent).clamp(0, keep);
        self.units = (self.queued.iter().fold(hold, after) - self.spent).max(0);
        (self.stored, self.in_doubt) = (Some(hold), false);
        // Near the cap, where the store had no more to give, asking early would be in vain.
        let has_room = hold > kept || hold >= self.target;
        self.low_water = if has_room { hold / 2 } else { 0 };
    }

    /// The store holds at least this, unless the writer has been retired.
    pub(super) fn least_hold(&self) -> i64 {
        let queued = self.queued.iter().map(|&(spent, _)| spent);
        let unconfirmed = queued.fold(self.spent, i64::saturating_add);
        unconfirmed.max(self.stored.unwrap_or(0))
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stored == Some(0) && self.spent == 0 && self.queued.is_empty() && self.wish.is_none()
    }
}
