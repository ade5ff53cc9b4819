//! What both programs take and give.

use std::time::Duration;

use counter_core::{
    OnExpiry, Reading,
    commit::{Failure, Step},
    rules::{
        Bounds, EarlierReading, Increment, NewHold, NewToken, Plan, PlannedReservation,
        ReservationChange, ReservationState,
    },
};

use crate::{statement::in_order, tables::tokens::around_reading};

/// A counter's index in the plan, and then its new value if it exists, its held units and its version.
pub(super) type Applied = (i64, (Option<i64>, i64, u64));

/// The delta, the versions and the three bounds.
pub(super) fn numbers(increment: &Increment) -> [i64; 5] {
    let bounds = increment.bounds.unwrap_or(Bounds::WIDEST);
    let (delta, versions) = (increment.delta, increment.versions.into());
    [
        delta,
        versions,
        bounds.least,
        bounds.most,
        bounds.most_with_held,
    ]
}

/// What a plan for quotas also needs: the change in the held units, whether the counter must exist,
/// the two bounds on the held units, whether it is raised, and to what.
pub(super) fn quota_numbers(increment: &Increment) -> [i64; 6] {
    let bounds = increment.bounds.unwrap_or(Bounds::WIDEST);
    [
        increment.held,
        increment.must_exist.into(),
        bounds.least_held,
        bounds.most_held,
        increment.raise.is_some().into(),
        increment.raise.map_or(i64::MIN, |it| it.least),
    ]
}

/// The amount, whether expiry charges, the state, and the time until it is due. For a reservation that
/// ends, the second is -1, which marks a row that was inserted where one should have been found.
pub(super) fn reservation_numbers(it: &PlannedReservation, retention: Duration) -> [i64; 4] {
    let (charges, state, life) = match it.change {
        ReservationChange::Opens { ttl, on_expiry } => (
            (on_expiry == OnExpiry::Charge).into(),
            ReservationState::Open,
            ttl,
        ),
        ReservationChange::Ends(state) => (-1, state, retention),
    };
    [it.amount, charges, state as i64, life.as_millis() as i64]
}

/// The units, the drawn units or else -1, and the two bounds.
pub(super) fn hold_numbers(hold: &NewHold) -> [i64; 4] {
    let [least, most] = hold.totals;
    [hold.units, if hold.is_lent { 0 } else { -1 }, least, most]
}

pub(super) fn life_ms(token: &NewToken, retention: Duration) -> i64 {
    token.life.unwrap_or(retention).as_millis() as i64
}

/// Each reading that a token keeps, with that token's index and the JSON around its numbers.
pub(super) fn kept_readings(
    plan: &Plan,
) -> impl Iterator<Item = (usize, EarlierReading, [&'static str; 2])> {
    plan.tokens.iter().enumerate().flat_map(|(token, it)| {
        let readings = it.readings.iter().enumerate();
        readings.map(move |(index, one)| (token, *one, around_reading(index, it.readings.len())))
    })
}

/// At least the size of the plan in a request, as JSON may spell a byte with six.
pub(super) fn most_bytes(plan: &Plan) -> usize {
    let text = |text: &str| {
        text.len()
            + 5 * text
                .bytes()
                .filter(|it| !it.is_ascii_alphanumeric())
                .count()
    };
    let numbers = if plan.is_for_quotas() { 400 } else { 250 };
    let row = |counter: usize| {
        let parts = <[&str; 3]>::from(plan.increments[counter].key.parts());
        numbers + parts.map(text).iter().sum::<usize>()
    };
    // A document of counters is sent once for each of its uses.
    let uses = if plan.chunk().is_some() {
        7
    } else {
        3 + usize::from(plan.raises())
    };
    let counters = (0..plan.increments.len()).map(|it| uses * row(it));
    let members = plan.joins.iter().chain(&plan.leaves);
    let members = members.map(|(counter, member)| row(*counter) + text(member));
    let reservations = plan
        .reservations
        .iter()
        .map(|it| row(it.counter) + text(&it.id));
    let token = |it: usize| 2 * text(&plan.tokens[it].token);
    let readings = kept_readings(plan).map(|(it, reading, _)| row(reading.counter) + token(it));
    counters
        .chain(members)
        .chain(reservations)
        .chain(readings)
        .sum::<usize>()
        + 1024
}

/// The new readings, from the rows of a program that ran to its end.
pub(super) fn readings(rows: Vec<Step<Applied>>, plan: &Plan) -> Step<Vec<Reading>> {
    if rows.is_empty() {
        return Err(Failure::Missed);
    }
    let rows: Step<Vec<_>> = rows.into_iter().collect();
    let rows = rows.and_then(|rows| in_order(rows, plan.increments.len()));
    // The plan is stored, so a strange answer leaves the outcome open.
    let rows = rows.map_err(|failure| Failure::Lost(failure.into_error()))?;
    let reading = |(value, held, version)| Reading::of(value, version).with_held(held);
    Ok(rows.into_iter().map(reading).collect())
}
