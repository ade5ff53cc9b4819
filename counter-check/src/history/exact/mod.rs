//! Linearizability of a key that is raised or has reservations.
//!
//! What such a call adds depends on what it finds, so the shortcuts of [`linear`](super::linear) do
//! not hold. This is a plain depth-first search. Beside the calls, its moves are the expiries of the
//! reservations that are past their deadline. Versions and readings decide what it tries first.

mod idle;
mod model;

use counter_core::{Action, Reason, ReservationStep};
use foldhash::HashSet;
use model::{Model, Sums};

use super::{
    Judge, Time, Verdict, bounds,
    linear::scatter,
    track::{NEVER, Track, Whole},
};

/// Whether the key is one of these, and a crash may have lost adds to it.
pub fn is_waived(judge: &Judge, track: &Track) -> bool {
    !track.wholes.is_empty() && track.ops.iter().any(|op| op.is_losable(judge.loss))
}

pub fn check(judge: &Judge, track: &Track) -> Verdict {
    // Bounds give the plainer witness, and are all that is left once a crash has lost adds.
    let bounds = bounds::check(judge, track, 0);
    let is_lossy = is_waived(judge, track);
    match track.is_opaque {
        true if is_lossy => return Verdict::Undecided(track.key.clone()),
        false if is_lossy || !bounds.holds() => return bounds,
        _ => {}
    }
    let mut search = Search::new(track);
    match search.run(judge) {
        Some(true) => Verdict::Holds,
        None => Verdict::Undecided(track.key.clone()),
        Some(false) => {
            let (key, stall) = (track.key, search.reached);
            let summary =
                format!("no order of the calls on {key} explains the answers up to {stall}");
            let begun = track.wholes.iter().rev().map(|it| &it.op);
            judge.violated(summary, begun.filter(|op| op.start <= stall))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Move {
    Call(usize),
    Expiry(usize),
}

struct Search<'t> {
    /// By start.
    calls: &'t [Whole<'t>],
    model: Model<'t>,
    is_ordered: Vec<bool>,
    ordered_hash: u128,
    /// No answered call before this one is left to order.
    first: usize,
    unknown: Vec<usize>,
    /// For each reservation, the calls that must find it open.
    need_it_open: Vec<Vec<usize>>,
    only_rises: bool,
    dead_ends: HashSet<u128>,
    /// The latest that any order got to.
    reached: Time,
}

impl<'t> Search<'t> {
    fn new(track: &'t Track<'t>) -> Self {
        let (calls, model, mut need_it_open) = (&track.wholes[..], Model::new(track), Vec::new());
        for (index, call) in calls.iter().enumerate().filter(|it| it.1.op.answered) {
            let refusal = call.op.refusal.map(|it| it.reason());
            for (_, action) in &call.actions {
                let (Action::Reservation { step, .. }, Some(number)) =
                    (action, model.number(action))
                else {
                    continue;
                };
                need_it_open.resize(need_it_open.len().max(number + 1), Vec::new());
                let needs = match (step, refusal) {
                    (ReservationStep::Commit { .. }, None) => call.late == Some(false),
                    (ReservationStep::Extend { .. }, None) => true,
                    (_, reason) => reason == Some(Reason::AlreadyReserved) && call.is_alone,
                };
                need_it_open[number].extend(needs.then_some(index));
            }
        }
        let lowers = |action: &Action| {
            matches!(
                action,
                Action::Add { delta: ..0, .. }
                    | Action::Leave { .. }
                    | Action::Set { .. }
                    | Action::Remove
            )
        };
        Self {
            calls,
            model,
            is_ordered: vec![false; calls.len()],
            ordered_hash: 0,
            first: 0,
            unknown: idle::unknown_calls_that_matter(calls),
            need_it_open,
            only_rises: !calls
                .iter()
                .flat_map(|it| &it.actions)
                .any(|it| lowers(it.1)),
            dead_ends: HashSet::default(),
            reached: 0,
        }
    }

    /// Whether there is an order; `None` if the budget runs out.
    fn run(&mut self, judge: &Judge) -> Option<bool> {
        let mut path = Vec::new();
        loop {
            let (pending, horizon) = self.pending();
            if pending.is_empty() {
                return Some(true);
            }
            self.reached = self.reached.max(horizon);
            if let Some(chosen) = self.choose(&pending, horizon) {
                path.push((chosen, self.model.checkpoint(), self.first));
                self.make(chosen);
                self.toggle(chosen);
                continue;
            }
            judge
                .budget
                .spend(1 + (pending.len() + self.unknown.len()) as u64)?;
            self.dead_ends.insert(self.ordered_hash ^ self.model.hash());
            let Some((last, checkpoint, first)) = path.pop() else {
                return Some(false);
            };
            self.toggle(last);
            self.model.roll_back(checkpoint);
            self.first = first;
        }
    }

    /// The answered calls that can come next, and the earliest of their ends.
    fn pending(&mut self) -> (Vec<usize>, Time) {
        let (mut pending, mut horizon) = (Vec::new(), NEVER);
        for (index, call) in self.calls.iter().enumerate().skip(self.first) {
            if call.op.start > horizon {
                break;
            }
            if call.op.answered && !self.is_ordered[index] {
                pending.push(index);
                horizon = horizon.min(call.op.end);
            }
        }
        self.first = pending.first().copied().unwrap_or(self.first);
        (pending, horizon)
    }

    /// The most promising move that is not a known dead end.
    fn choose(&mut self, pending: &[usize], horizon: Time) -> Option<Move> {
        let calls = self.calls;
        let told = pending.iter().filter_map(|it| calls[*it].op.seen);
        if self.only_rises
            && told
                .clone()
                .any(|it| it.value() < self.model.sums.value.unwrap_or(0))
        {
            return None;
        }
        let writes =
            |index: usize| calls[index].op.refusal.is_none() && !calls[index].actions.is_empty();
        for &index in pending.iter().filter(|it| !writes(**it)) {
            // It changes nothing, so it loses nothing by going now.
            if let Some((_, is_open, _)) = self.preview(Move::Call(index), index) {
                return is_open.then_some(Move::Call(index));
            }
        }
        let turn = |index: &usize| {
            let op = &calls[*index].op;
            (
                op.seen.map_or(u64::MAX, |it| it.version()),
                !writes(*index),
                op.end,
            )
        };
        let target = pending.iter().copied().min_by_key(turn)?;
        if let Some((_, true, _)) = self.preview(Move::Call(target), target) {
            return Some(Move::Call(target));
        }

        let begun = |it: &usize| !self.is_ordered[*it] && calls[*it].op.start <= horizon;
        let others = pending
            .iter()
            .copied()
            .chain(self.unknown.iter().copied().filter(begun));
        let is_free = |it: &usize| {
            self.need_it_open
                .get(*it)
                .into_iter()
                .flatten()
                .all(|call| self.is_ordered[*call])
        };
        let expiries = self.model.due(horizon).filter(is_free).map(Move::Expiry);
        let moves = Vec::from_iter(others.map(Move::Call).chain(expiries));
        let distance = |sums: Sums| {
            calls[target].op.seen.map_or(0, |seen| {
                u128::from(seen.value().abs_diff(sums.value.unwrap_or(0)))
                    + sums.reserved.abs_diff(seen.held().into())
            })
        };
        let now = distance(self.model.sums);
        let rank = |it: Move| {
            let (after, true, target_fits) = self.preview(it, target)? else {
                return None;
            };
            let is_needless = !matches!(it, Move::Call(index) if calls[index].op.answered);
            Some((!target_fits, distance(after) >= now, is_needless, it))
        };
        moves.into_iter().filter_map(rank).min().map(|it| it.3)
    }

    /// If the move is possible: what it leaves, whether that is no known dead end, and whether the
    /// call `then` could follow.
    fn preview(&mut self, tried: Move, then: usize) -> Option<(Sums, bool, bool)> {
        let checkpoint = self.model.checkpoint();
        let found = self.make(tried).then(|| {
            let hash = self.ordered_hash ^ mark_of(tried) ^ self.model.hash();
            let (sums, is_open) = (self.model.sums, !self.dead_ends.contains(&hash));
            (
                sums,
                is_open,
                tried != Move::Call(then) && self.model.step(&self.calls[then]),
            )
        });
        self.model.roll_back(checkpoint);
        found
    }

    fn make(&mut self, made: Move) -> bool {
        match made {
            Move::Call(index) => return self.model.step(&self.calls[index]),
            Move::Expiry(number) => self.model.expire(number),
        }
        true
    }

    fn toggle(&mut self, made: Move) {
        self.ordered_hash ^= mark_of(made);
        if let Move::Call(index) = made {
            self.is_ordered[index] ^= true;
        }
    }
}

/// An expiry shows in the model's own hash.
fn mark_of(made: Move) -> u128 {
    match made {
        Move::Call(index) => scatter(index as u64, 0),
        Move::Expiry(_) => 0,
    }
}
