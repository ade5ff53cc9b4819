//! The arithmetic of one counter's hold.
//!
//! The store's hold always covers the units that can be spent here, plus those that have been spent
//! in no confirmed chunk. So whenever the writer is charged, every spent unit is counted.
//!
//! A hold is either spent here or lent to the store, never both. The store checks each draw on a lent
//! hold itself, so what is noted of draws here only sizes the hold and avoids requests in vain.

use std::{collections::VecDeque, mem};

use counter_core::{Key, settle::HoldRequest};

use crate::frozen::Hold;

/// A first hold lasts for this many adds like the one that asked for it.
const FIRST_ADDS: i64 = 16;
/// A hold that runs low before its round is over grows by this factor.
const GROWTH: i64 = 4;

/// No hold is lent from the room for this many last adds. A refusal under a token is final, so such
/// batches should seldom find the end of a cap held elsewhere.
const LAST_ADDS: i64 = 32;

/// A request that the store has not confirmed.
#[derive(Clone, Copy)]
struct Queued {
    spent: i64,
    keep: i64,
    may_lend: bool,
    /// The units of the draws that had ended when it was cut. The store counts those before it grants.
    ended_draws: i64,
}

#[derive(Default)]
struct Loan {
    /// The cap under which the next request is to lend the hold, if it is.
    wanted: Option<i64>,
    /// Whether the last confirmed request may have lent it.
    may_stand: bool,
    /// About how many units can still be drawn.
    left: i64,
    /// The wrapping sums of the draws that have begun, and of those that have ended.
    begun: i64,
    ended: i64,
}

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
    queued: VecDeque<Queued>,
    loan: Loan,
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

    /// The journal does not tell whether a hold was lent.
    pub(super) fn recovered() -> Self {
        let mut account = Self::default();
        account.loan.may_stand = true;
        account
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
        self.note_demand(delta, self.units)
    }

    #[inline]
    fn note_demand(&mut self, delta: i64, left: i64) -> bool {
        self.demand = self.demand.saturating_add(delta);
        let is_low = left < self.low_water;
        if is_low {
            self.low_water = 0;
            self.target = self.target.saturating_mul(GROWTH).min(self.most);
        }
        is_low
    }

    /// Notes a call that waits for units, and tells whether a new request has to be cut for it.
    pub(super) fn wish(&mut self, delta: i64, cap: i64, most: i64) -> bool {
        self.size_for(delta, most);
        self.loan.wanted = None;
        if !self.queued.is_empty() {
            return false;
        }
        let others = self.wish.unwrap_or((delta, cap));
        let wish = (delta.min(others.0), cap.min(others.1));
        self.wish.replace(wish).is_none()
    }

    fn size_for(&mut self, delta: i64, most: i64) {
        self.most = most;
        self.target = self.target.max(delta.saturating_mul(FIRST_ADDS)).min(most);
        self.demand = self.demand.max(delta);
    }

    /// Whether the store may have draws that no loaded value counts, or may soon.
    pub(super) fn may_be_lent(&self) -> bool {
        self.loan.may_stand || self.queued.iter().any(|it| it.may_lend)
    }

    pub(super) fn stays_lent(&self) -> bool {
        self.loan.may_stand && self.queued.iter().all(|it| it.may_lend)
    }

    /// Has the next request lend the hold.
    pub(super) fn lend(&mut self, delta: i64, cap: i64, most: i64) {
        self.size_for(delta, most);
        self.loan.wanted = Some(cap.saturating_sub(delta.saturating_mul(LAST_ADDS)));
    }

    /// Has the next request end the loan, and tells whether one has to be cut for that.
    pub(super) fn reclaim(&mut self) -> bool {
        self.loan.wanted = None;
        self.queued
            .back()
            .map_or(self.loan.may_stand, |it| it.may_lend)
    }

    /// `None` if the store is unlikely to take this draw. Otherwise whether it is time to renew.
    pub(super) fn begin_draw(&mut self, delta: i64) -> Option<bool> {
        (self.stays_lent() && self.loan.left >= delta).then(|| {
            self.loan.left -= delta;
            self.loan.begun = self.loan.begun.wrapping_add(delta);
            self.note_demand(delta, self.loan.left)
        })
    }

    pub(super) fn end_draw(&mut self, delta: i64, was_overdrawn: bool) {
        self.loan.ended = self.loan.ended.wrapping_add(delta);
        if was_overdrawn {
            self.loan.left = 0;
        }
    }

    /// Sizes the hold by the last round's demand, so that an idle one goes back. One that is being
    /// renewed keeps the size that it has just asked for.
    pub(super) fn begin_round(&mut self, is_being_renewed: bool) {
        let demand = mem::take(&mut self.demand);
        let least = if is_being_renewed { self.target } else { 0 };
        self.target = demand.saturating_mul(2).min(self.most).max(least);
    }

    /// The request that goes with the live delta; `None` if there is nothing to ask or give back.
    pub(super) fn cut(&mut self, key: &Key, give_back: bool) -> Option<Hold> {
        let wish = self.wish.take().filter(|_| !give_back);
        if give_back {
            (self.target, self.loan.wanted) = (0, None);
        }
        if let Some(cap) = self.loan.wanted {
            (self.units, self.cap) = (0, cap);
            let request = HoldRequest::keeping(key.clone(), 0).asking(0, self.target, cap);
            return Some(self.queue(request.lending()));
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
        Some(self.queue(request))
    }

    fn queue(&mut self, request: HoldRequest) -> Hold {
        let (spent, lends) = (self.spent, request.lends());
        let hold = Hold { request, spent };
        self.enqueue(&hold, lends);
        hold
    }

    pub(super) fn enqueue(&mut self, hold: &Hold, may_lend: bool) {
        self.spent = 0;
        self.queued.push_back(Queued {
            spent: hold.spent,
            keep: hold.request.keep(),
            may_lend,
            ended_draws: self.loan.ended,
        });
    }

    /// Takes the store's answer to the first queued request.
    pub(super) fn confirm(&mut self, hold: i64) {
        let Some(Queued {
            keep: kept,
            may_lend,
            ended_draws,
            ..
        }) = self.queued.pop_front()
        else {
            return;
        };
        let after = |units: i64, it: &Queued| (units - it.spent).clamp(0, it.keep);
        let own = if may_lend { 0 } else { hold };
        self.units = (self.queued.iter().fold(own, after) - self.spent).max(0);
        (self.stored, self.in_doubt) = (Some(hold), false);
        self.loan.may_stand = may_lend && hold > 0;
        self.loan.left = hold.saturating_sub(self.loan.begun.wrapping_sub(ended_draws).max(0));
        self.loan.wanted.take_if(|_| may_lend && hold == 0);
        // Near the cap, where the store had no more to give, asking early would be in vain.
        let has_room = hold > kept || hold >= self.target;
        self.low_water = if has_room { hold / 2 } else { 0 };
    }

    /// The store holds at least this, unless the writer has been retired.
    pub(super) fn least_hold(&self) -> i64 {
        let queued = self.queued.iter().map(|it| it.spent);
        let unconfirmed = queued.fold(self.spent, i64::saturating_add);
        unconfirmed.max(self.stored.unwrap_or(0))
    }

    pub(super) fn is_finished(&self) -> bool {
        self.stored == Some(0)
            && self.spent == 0
            && self.queued.is_empty()
            && self.wish.is_none()
            && self.loan.wanted.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(account: &mut Account) {
        account.cut(&Key::new("n", 0).unwrap(), false).unwrap();
    }

    /// It has asked to lend a hold, and the store has granted these units.
    fn lent(units: i64) -> Account {
        let mut account = Account::empty();
        account.lend(1, 1_000, 64);
        cut(&mut account);
        account.confirm(units);
        account
    }

    #[test]
    fn draws_use_a_loan_up_and_one_of_them_asks_to_renew_it() {
        let mut account = lent(16);
        let begun = [6, 4, 7, 6, 1].map(|delta| account.begin_draw(delta));
        assert_eq!(begun, [Some(false), Some(true), None, Some(false), None]);
    }

    #[test]
    fn no_draw_follows_one_that_found_the_loan_spent() {
        let mut account = lent(16);
        account.begin_draw(1);
        account.end_draw(1, true);
        assert_eq!(account.begin_draw(1), None);
    }

    #[test]
    fn a_renewed_loan_leaves_out_only_the_draws_that_had_not_ended() {
        let mut account = lent(16);
        account.begin_draw(5);
        account.begin_draw(2);
        account.end_draw(5, false);
        cut(&mut account);
        account.confirm(16);
        assert_eq!(account.loan.left, 14);
    }

    #[test]
    fn a_loan_is_ended_by_one_request_unless_nothing_was_lent() {
        assert!(!lent(0).may_be_lent());
        let mut account = lent(16);
        assert!(account.reclaim());
        cut(&mut account);
        assert!(!account.reclaim() && account.may_be_lent());
        assert_eq!(account.begin_draw(1), None);
        account.confirm(0);
        assert!(!account.may_be_lent());
    }
}
