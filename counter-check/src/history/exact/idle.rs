//! Finds the calls of unknown outcome that no answer can need. A crash leaves many, and each would
//! multiply the search.

use counter_core::{Action, OnExpiry, Reading, ReservationStep};
use foldhash::HashSet;

use crate::history::track::Whole;

/// The unanswered calls, without those on a reservation that can neither add to the value nor have
/// been seen.
pub fn unknown_calls_that_matter(calls: &[Whole]) -> Vec<usize> {
    // A reservation also creates its counter.
    let shows_one = |it: Reading| it.held() != 0 || (it.exists() && it.value() == 0);
    let may_show_one = |call: &&Whole| {
        let op = &call.op;
        op.answered && (op.refusal.is_some() || op.seen.is_some_and(shows_one))
    };
    let last_shown = calls.iter().filter(may_show_one).map(|it| it.op.end).max();
    let is_idle = |call: &Whole| {
        !call.op.answered
            && Some(call.op.start) > last_shown
            && matches!(call.actions[..], [(_, action)] if only_holds(action))
    };
    let busy = calls.iter().filter(|it| !is_idle(it));
    let busy_ids = HashSet::from_iter(busy.flat_map(|it| &it.actions).map(|it| it.1.reservation()));
    let matters =
        |call: &Whole| !is_idle(call) || busy_ids.contains(&call.actions[0].1.reservation());
    Vec::from_iter((0..calls.len()).filter(|it| !calls[*it].op.answered && matters(&calls[*it])))
}

fn only_holds(action: &Action) -> bool {
    match action {
        Action::Reservation { step, .. } => match step {
            ReservationStep::Reserve { on_expiry, .. } => *on_expiry != OnExpiry::Charge,
            step => !matches!(step, ReservationStep::Commit { .. }),
        },
        _ => false,
    }
}
