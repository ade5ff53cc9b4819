//! The life of a reservation. The model has no clock: a test that lets one expire abandons it here.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Key, OnExpiry, OpenReservation, Reason, ReservationStep};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Life {
    Open(i64, OnExpiry),
    Expired(i64, OnExpiry),
    Committed,
    CommittedLate,
    Cancelled,
}

/// What a step that goes through asks of its counter's value.
#[derive(Clone, Copy)]
pub(super) enum Cost {
    Nothing,
    /// That this many more units fit under this cap.
    Room(i64, i64),
    Spent(i64),
    Charged(i64),
    /// The first number is the cost, and the second is what expiry has charged for it.
    SpentLate(i64, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Reservations(BTreeMap<(Key, String), Life>);

impl Reservations {
    /// An error without a reason stands for an invalid step.
    pub fn take(
        &mut self,
        key: &Key,
        id: &str,
        step: ReservationStep,
    ) -> Result<Cost, Option<Reason>> {
        use {Life::*, ReservationStep::*};
        let name = (key.clone(), id.to_owned());
        let refuse = |reason| Err(Some(reason));
        let (life, cost) = match (step, self.0.get(&name).copied()) {
            (
                Reserve {
                    amount,
                    cap,
                    on_expiry,
                    ..
                },
                None,
            ) => (Open(amount, on_expiry), Cost::Room(amount, cap)),
            (Reserve { amount, .. }, Some(Open(first, _))) if amount != first => return Err(None),
            (Reserve { .. }, Some(Open(..))) => return refuse(Reason::AlreadyReserved),
            (Commit { .. } | Extend { .. }, None) => return refuse(Reason::NotReserved),
            (Commit { actual, .. }, Some(Open(amount, _))) => {
                (Committed, Cost::Spent(actual.unwrap_or(amount)))
            }
            (Commit { actual, .. }, Some(Expired(amount, how))) => {
                let charged = if how == OnExpiry::Charge { amount } else { 0 };
                (
                    CommittedLate,
                    Cost::SpentLate(actual.unwrap_or(amount), charged),
                )
            }
            (Commit { .. }, Some(Committed | CommittedLate)) => {
                return refuse(Reason::AlreadyCommitted);
            }
            (Extend { .. }, Some(open @ Open(..))) => (open, Cost::Nothing),
            (Reserve { .. } | Commit { .. } | Extend { .. }, Some(_)) => {
                return refuse(Reason::ReservationEnded);
            }
            (Cancel { .. }, None | Some(Open(..))) => (Cancelled, Cost::Nothing),
            (Abandon, Some(Open(amount, how @ OnExpiry::Charge))) => {
                (Expired(amount, how), Cost::Charged(amount))
            }
            (Abandon, Some(Open(amount, how))) => (Expired(amount, how), Cost::Nothing),
            (Cancel { .. } | Abandon, _) => return Ok(Cost::Nothing),
        };
        self.0.insert(name, life);
        Ok(cost)
    }

    pub fn was_late(&self, key: &Key, id: &str) -> bool {
        self.0.get(&(key.clone(), id.to_owned())) == Some(&Life::CommittedLate)
    }

    /// The open ones, by counter and id, with no time left.
    pub fn open(&self) -> impl Iterator<Item = OpenReservation> {
        self.0.iter().filter_map(|((key, id), life)| match *life {
            Life::Open(amount, how) => Some(OpenReservation::new(
                key.clone(),
                id.clone(),
                amount,
                how,
                Duration::ZERO,
            )),
            _ => None,
        })
    }

    pub fn held(&self, key: &Key) -> i128 {
        let own = self.open().filter(|it| it.key() == key);
        own.map(|it| i128::from(it.amount())).sum()
    }
}
