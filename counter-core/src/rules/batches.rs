//! What a batch does: its operations in order, all or nothing.

use std::collections::BTreeMap;

use super::{
    ReservationRow,
    counter::{Change, Counter, Named},
};
use crate::{Batch, Error, Key, Outcome, Reading, Reason, Refusal, Result};

/// What a batch does. A backend stores the changes, atomically, and answers with the outcome.
#[derive(Debug)]
#[non_exhaustive]
pub struct Decision<'a> {
    /// The caller's answer.
    pub outcome: Outcome,
    /// One for each key that is written; none if the batch is refused.
    pub changes: Vec<Change<'a>>,
}

/// Decides a [validated](Batch::validate) batch, given the stored reading of each of its keys and
/// whether each member that it names is stored. It does not look at the token.
///
/// A duplicate join or a stranger's leave refuses the batch whatever else would have. After that,
/// the first operation to break its bound refuses it.
///
/// # Errors
/// [`Invalid`](crate::ErrorKind::Invalid) if a value would overflow. A batch with a reservation is
/// [`Unsupported`](crate::ErrorKind::Unsupported) here, as only the [`commit`](crate::commit) port keeps them.
pub fn decide<'a>(
    batch: &'a Batch,
    reading: impl FnMut(&Key) -> Reading,
    is_member: impl FnMut(&Key, &str) -> bool,
) -> Result<Decision<'a>> {
    if batch
        .operations()
        .iter()
        .any(|it| it.action().reservation().is_some())
    {
        return Err(Error::unsupported("keep reservations"));
    }
    decide_among(
        batch,
        reading,
        Named {
            is_member,
            reservation: |_: &Key, _: &str| None,
        },
        false,
    )
}

/// As [`decide`], for a store that keeps reservations, and takes draws from holds. A draw leaves the
/// version as it is. What is known of a reservation refuses a batch as early as a duplicate join.
pub(super) fn decide_with_draws<'a>(
    batch: &'a Batch,
    reading: impl FnMut(&Key) -> Reading,
    is_member: impl FnMut(&Key, &str) -> bool,
    reservation: impl FnMut(&Key, &str) -> Option<ReservationRow>,
) -> Result<Decision<'a>> {
    decide_among(
        batch,
        reading,
        Named {
            is_member,
            reservation,
        },
        true,
    )
}

fn decide_among<'a>(
    batch: &'a Batch,
    mut reading: impl FnMut(&Key) -> Reading,
    mut named: Named<
        impl FnMut(&Key, &str) -> bool,
        impl FnMut(&Key, &str) -> Option<ReservationRow>,
    >,
    takes_draws: bool,
) -> Result<Decision<'a>> {
    let operations = batch.operations();
    let mut counters: Vec<Counter<'a>> = Vec::with_capacity(operations.len().min(4));
    let mut positions: BTreeMap<&Key, usize> = BTreeMap::new();
    let mut targets = Vec::with_capacity(operations.len());
    for operation in operations {
        let key = operation.key();
        // The usual batch has one key, and needs no map.
        let position = match counters.first() {
            None => 0,
            Some(first) if first.key() == key => 0,
            Some(_) => *positions.entry(key).or_insert(counters.len()),
        };
        if position == counters.len() {
            let is_drawn = takes_draws && batch.draws_on(key).is_some();
            counters.push(Counter::new(key, reading(key), is_drawn));
        }
        targets.push(position);
    }

    let steps = || operations.iter().zip(&targets).enumerate();
    let (mut refusal, mut transitions) = (None, Vec::new());
    for (index, (operation, &target)) in steps() {
        if let Some(reason) =
            counters[target].step_names(operation.action(), &mut named, &mut transitions)?
        {
            refusal = Some(Refusal::new(index, reason));
            break;
        }
    }
    let mut transitions = transitions.into_iter();
    for (index, (operation, &target)) in steps() {
        if refusal.is_some() {
            break;
        }
        let reason = counters[target].step_value(operation.action(), &mut transitions)?;
        refusal = reason.map(|reason| Refusal::new(index, reason));
    }

    let readings = |of: fn(&Counter) -> Reading| {
        let pair = |counter: &Counter| (counter.key().clone(), of(counter));
        counters.iter().map(pair).collect()
    };
    let is_late = counters.iter().any(|it| it.is_late);
    Ok(match refusal {
        Some(refusal) => Decision {
            outcome: Outcome::refused(refusal, readings(|counter| counter.before))
                .with_late(is_late && refusal.reason() == Reason::AlreadyCommitted),
            changes: Vec::new(),
        },
        None => Decision {
            outcome: Outcome::applied(readings(|counter| counter.after())).with_late(is_late),
            changes: counters
                .into_iter()
                .filter_map(Counter::into_change)
                .collect(),
        },
    })
}
