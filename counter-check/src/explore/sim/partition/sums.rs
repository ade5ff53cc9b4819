//! What a partition writes and answers for a plan, and for its part of a chunk.

use std::time::Duration;

use counter_core::{
    Key, Reading, TokenUse,
    rules::{
        EarlierReading, Increment, Plan, PlannedReservation, ReservationChange, ReservationRow,
        ReservationState, Row, TokenRecord,
    },
};
use counter_redis::partitioned::{
    Found, Writes, names,
    rows::{self, CounterRow},
};

use super::SimulatedPartition;
use crate::explore::bug::Bug;

fn counted() -> Writes {
    Writes {
        is_counted: true,
        ..Writes::default()
    }
}

/// The counter's row from before any raise. `None` if it overflows or leaves its bounds.
fn add(
    partition: &SimulatedPartition,
    increment: &Increment,
    now: Duration,
    writes: &mut Writes,
) -> Option<CounterRow> {
    let old = partition.counter(&increment.key).unwrap_or(CounterRow {
        row: partition.row(&increment.key),
        since: now,
        is_overwritten: false,
    });
    let before = old.row.reading;
    let value = before.value().checked_add(increment.delta)?;
    let held = before.held().checked_add(increment.held)?;
    let fits = increment.bounds.is_none_or(|it| {
        (it.least..=it.most).contains(&value)
            && i128::from(value) + i128::from(held) <= it.most_with_held.into()
            && (it.least_held..=it.most_held).contains(&held)
    });
    (fits && (before.exists() || !increment.must_exist)).then_some(())?;
    let row = |value| Row {
        reading: Reading::new(value, before.version() + u64::from(increment.versions))
            .with_held(held),
        ..old.row
    };
    let summed = CounterRow {
        row: row(value),
        ..old
    };
    let stored = increment.raise.map_or(summed, |raise| CounterRow {
        row: row(value.max(raise.least)),
        since: now,
        is_overwritten: true,
    });
    writes.put_counter(&increment.key, &stored, old.is_indexed());
    Some(summed)
}

/// `None` is a miss.
pub(super) fn plan(
    partition: &SimulatedPartition,
    plan: &Plan,
    now: Duration,
    token_retention: Duration,
    reservation_retention: Duration,
) -> Option<(Writes, Found)> {
    let mut writes = counted();
    let counters = (plan.increments.iter()).map(|it| add(partition, it, now, &mut writes));
    let counters: Vec<_> = counters.collect::<Option<_>>()?;
    for (members, joins) in [(&plan.joins, true), (&plan.leaves, false)] {
        for (at, member) in members {
            let generation = counters[*at].row.generation;
            let name = names::member(&plan.increments[*at].key, generation, member);
            (partition.entries.contains(&name) != joins).then_some(())?;
            writes.entries.insert(name, joins);
        }
    }
    for planned in &plan.reservations {
        let name = (&plan.increments[planned.counter].key, &*planned.id);
        let (row, ttl) = reservation(partition, name, planned, &mut writes)?;
        writes.put_reservation(name, row, now + ttl.unwrap_or(reservation_retention));
    }
    let earlier = |it: &EarlierReading| {
        let last = counters[it.counter].row.reading;
        let value = last.value().saturating_sub(it.units).max(it.least);
        Reading::new(value, last.version() - u64::from(it.versions))
            .with_held(last.held() - it.held)
    };
    for token in &plan.tokens {
        (!partition.rows.contains_key(&names::token(&token.token))).then_some(())?;
        let record = TokenRecord {
            fingerprint: token.fingerprint,
            outcome: TokenUse::new(None, token.readings.iter().map(earlier).collect()),
        };
        let expiry = now + token.life.unwrap_or(token_retention);
        writes.put_token(&token.token, &record, expiry);
    }
    let answer = counters.iter().map(|it| Some(it.encode()));
    Some((writes, answer.collect()))
}

/// The new row, with its time to live if it is open. It deletes the entries of the old one.
fn reservation(
    partition: &SimulatedPartition,
    name: (&Key, &str),
    planned: &PlannedReservation,
    writes: &mut Writes,
) -> Option<(ReservationRow, Option<Duration>)> {
    let stored = partition.rows.get(&names::reservation(name.0, name.1));
    let (amount, open) = (planned.amount, ReservationState::Open);
    match planned.change {
        ReservationChange::Opens { ttl, on_expiry } => {
            let row = ReservationRow {
                amount,
                on_expiry,
                state: open,
            };
            stored.is_none().then_some((row, Some(ttl)))
        }
        ReservationChange::Ends(state) => {
            let (row, due) = rows::decode_reservation(stored?).ok()?;
            let entries = names::reservation_entries(name, open, due).into_iter();
            writes.entries.extend(entries.map(|it| (it, false)));
            ((row.state, row.amount) == (open, amount))
                .then_some((ReservationRow { state, ..row }, None))
        }
    }
}

pub(super) fn part(
    partition: &SimulatedPartition,
    mark: &[u8],
    number: u64,
    deltas: &[(Key, i64)],
    now: Duration,
) -> (Writes, Found) {
    let before = partition.number(mark);
    if before >= number && partition.bug != Some(Bug::MarkIgnored) {
        return (Writes::default(), vec![partition.rows.get(mark).cloned()]);
    }
    let before = match partition.bug {
        Some(Bug::PreviousMarkHidden) => number - 1,
        _ => before,
    };
    let (mut writes, mut after) = (counted(), [number, before].map(u64::to_be_bytes).concat());
    for (index, (key, delta)) in (0_u32..).zip(deltas) {
        let increment = Increment::plain(key.clone(), *delta);
        if add(partition, &increment, now, &mut writes).is_none() {
            after.extend(index.to_be_bytes());
        }
    }
    writes.rows.insert(mark.into(), Some(after.clone()));
    (writes, vec![Some(after)])
}
