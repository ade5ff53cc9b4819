//! What each step does to a reservation, and to its counter.

use std::time::Duration;

use super::{ReservationRow, ReservationState as State};
use crate::{Error, OnExpiry, Reason, ReservationStep as Step, Result};

/// A step that writes its reservation.
#[derive(Clone, Copy)]
pub(super) struct Transition {
    pub(super) row: ReservationRow,
    /// How long it lasts from now, while it is open.
    pub(super) ttl: Option<Duration>,
    pub(super) units: Units,
}

/// What a transition does to the counter.
#[derive(Clone, Copy)]
pub(super) enum Units {
    Unchanged,
    /// Holds the reservation's amount, under this cap.
    Hold {
        cap: i64,
    },
    /// Frees the amount.
    Free,
    /// Frees the amount, and adds this cost.
    Spend(i64),
    /// Frees the amount, and adds it without knowing that it was spent.
    Charge,
    /// Adds what was not charged of a cost that is known only after expiry.
    SpendLate {
        uncharged: i64,
        charged: i64,
    },
}

pub(super) enum Verdict {
    Writes(Transition),
    WritesNothing,
    Refused(Reason),
}

/// Judges a step by its reservation's row alone. Caps are checked afterwards.
pub(super) fn judge(id: &str, step: Step, stored: Option<ReservationRow>) -> Result<Verdict> {
    let writes = |row, ttl, units| Verdict::Writes(Transition { row, ttl, units });
    let Some(row) = stored else {
        let new = |amount, on_expiry, state| ReservationRow {
            amount,
            on_expiry,
            state,
        };
        return Ok(match step {
            Step::Reserve {
                amount,
                cap,
                ttl,
                on_expiry,
            } => writes(
                new(amount, on_expiry, State::Open),
                Some(ttl),
                Units::Hold { cap },
            ),
            Step::Cancel { .. } => writes(
                new(0, OnExpiry::Release, State::Cancelled),
                None,
                Units::Unchanged,
            ),
            Step::Abandon => Verdict::WritesNothing,
            Step::Commit { .. } | Step::Extend { .. } => Verdict::Refused(Reason::NotReserved),
        });
    };
    let ends = |state, units| writes(ReservationRow { state, ..row }, None, units);
    let charges = row.on_expiry == OnExpiry::Charge;
    Ok(match (step, row.state) {
        // Taken for a repeat, it would let more work through than was set aside.
        (Step::Reserve { amount, .. }, State::Open) if amount != row.amount => {
            return Err(Error::invalid(format!(
                "the reservation {id:?} is already open for {} units, and not for {amount}",
                row.amount
            )));
        }
        (Step::Reserve { .. }, State::Open) => Verdict::Refused(Reason::AlreadyReserved),
        (Step::Extend { ttl }, State::Open) => writes(row, Some(ttl), Units::Unchanged),
        (Step::Cancel { .. }, State::Open) => ends(State::Cancelled, Units::Free),
        (Step::Abandon, State::Open) if charges => ends(State::Expired, Units::Charge),
        (Step::Abandon, State::Open) => ends(State::Expired, Units::Free),
        (Step::Commit { actual, .. }, State::Open) => {
            ends(State::Committed, Units::Spend(actual.unwrap_or(row.amount)))
        }
        (Step::Commit { actual, .. }, State::Expired) => {
            let cost = actual.unwrap_or(row.amount);
            let charged = if charges { cost.min(row.amount) } else { 0 };
            ends(
                State::CommittedLate,
                Units::SpendLate {
                    uncharged: cost - charged,
                    charged,
                },
            )
        }
        (Step::Commit { .. }, State::Committed | State::CommittedLate) => {
            Verdict::Refused(Reason::AlreadyCommitted)
        }
        (Step::Cancel { .. } | Step::Abandon, _) => Verdict::WritesNothing,
        (Step::Reserve { .. } | Step::Extend { .. } | Step::Commit { .. }, _) => {
            Verdict::Refused(Reason::ReservationEnded)
        }
    })
}
