//! Random plans, most of whose conditions only just hold.

use std::time::Duration;

use counter_check::explore::SimulatedPartition;
use counter_core::{
    Key, OnExpiry,
    rules::{
        Bounds, EarlierReading, Increment, NewToken, Plan, PlannedReservation, Raise,
        ReservationChange, ReservationState,
    },
};
use counter_redis::partitioned::{names, rows};
use fastrand::Rng;

pub const TEXTS: [&str; 5] = ["ann", "an", "Ann ", "ä\u{10ffff}", "[(%s+-"];

/// Near a place where halves carry, where doubles round, or where an `i64` ends.
pub fn number(random: &mut Rng) -> i64 {
    let edges = [
        0,
        0,
        0,
        1 << 31,
        1 << 32,
        1 << 53,
        1 << 62,
        i64::MAX,
        random.i64(0..),
    ];
    let edge = edges[random.usize(..edges.len())] * [1, -1][random.usize(..2)];
    edge.saturating_add(random.i64(-2..=2))
}

pub fn unsigned(random: &mut Rng) -> i64 {
    number(random).saturating_abs()
}

pub fn text(random: &mut Rng) -> String {
    TEXTS[random.usize(..TEXTS.len())].into()
}

pub fn is_rare(random: &mut Rng) -> bool {
    random.u8(..25) == 0
}

pub fn ends_a_reservation(plan: &Plan) -> bool {
    (plan.reservations.iter()).any(|it| matches!(it.change, ReservationChange::Ends(_)))
}

/// A limit on `sum`: a highest one if `side` is 1, and a lowest one if it is -1. A few do not hold.
fn limit(random: &mut Rng, sum: i128, side: i128) -> i64 {
    let room = match random.u8(..30) {
        0 => -1,
        1 => -i128::from(unsigned(random)),
        2..15 => 0,
        _ => unsigned(random).into(),
    };
    (sum + side * room).clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn increment(random: &mut Rng, model: &SimulatedPartition, key: Key) -> Increment {
    let before = model.row(&key).reading;
    let plain = Increment {
        versions: [1, 2, 1_000, u32::MAX][random.usize(..4)],
        ..Increment::plain(key, delta(random, before.value()))
    };
    if random.u8(..4) == 0 {
        return plain;
    }
    let held = match random.u8(..10) {
        0 => number(random),
        1..4 => unsigned(random) - before.held(),
        4..7 => -before.held(),
        _ => 0,
    };
    let sum = |old: i64, change: i64| i128::from(old) + i128::from(change);
    let (value, all_held) = (sum(before.value(), plain.delta), sum(before.held(), held));
    let bounds = Bounds {
        least: limit(random, value, -1),
        most: limit(random, value, 1),
        most_with_held: limit(random, value + all_held, 1),
        least_held: limit(random, all_held, -1).max(0),
        most_held: limit(random, all_held, 1),
    };
    let least = [limit(random, value, 1), number(random)][random.usize(..2)];
    Increment {
        held,
        bounds: Some(bounds),
        raise: (random.u8(..4) == 0).then_some(Raise {
            least,
            is_first: false,
        }),
        must_exist: random.u8(..5) == 0,
        ..plain
    }
}

/// Either it is an edge itself, or it takes the value to one.
pub fn delta(random: &mut Rng, value: i64) -> i64 {
    [number(random), number(random).saturating_sub(value)][random.usize(..2)]
}

fn reservation(
    random: &mut Rng,
    model: &SimulatedPartition,
    key: &Key,
    counter: usize,
) -> PlannedReservation {
    let id = text(random);
    let stored = model.rows.get(&names::reservation(key, &id));
    let stored = stored.map(|it| rows::decode_reservation(it).unwrap().0);
    let change = match stored.is_some() != is_rare(random) {
        true => {
            ReservationChange::Ends(random.choice(&ReservationState::ALL[1..]).copied().unwrap())
        }
        false => ReservationChange::Opens {
            ttl: life(random),
            on_expiry: [OnExpiry::Release, OnExpiry::Charge][random.usize(..2)],
        },
    };
    let amount = stored.map_or(unsigned(random), |it| {
        it.amount ^ i64::from(is_rare(random))
    });
    PlannedReservation {
        counter,
        id,
        amount,
        change,
    }
}

pub fn life(random: &mut Rng) -> Duration {
    Duration::from_millis([1, 60_000, 1 << 32, 366 * 86_400_000][random.usize(..4)])
}

fn token(
    random: &mut Rng,
    model: &SimulatedPartition,
    plan: &Plan,
    number_in_plan: usize,
) -> NewToken {
    let mut readings = Vec::new();
    for (counter, increment) in plan.increments.iter().enumerate() {
        let before = model.row(&increment.key).reading;
        let (value, held) = (
            before.value().saturating_add(increment.delta),
            before.held().saturating_add(increment.held),
        );
        readings.push(EarlierReading {
            counter,
            units: value.saturating_sub(number(random)),
            least: [i64::MIN, number(random)][random.usize(..2)],
            held: held.saturating_sub(unsigned(random)),
            versions: random.u32(..increment.versions),
        });
    }
    readings.truncate(random.usize(1..4));
    NewToken {
        token: format!("{number_in_plan}{}{}", text(random), random.u8(..60)),
        fingerprint: random.u128(..).to_be_bytes(),
        life: random.bool().then(|| life(random)),
        readings,
    }
}

/// The keys are sorted, and differ.
pub fn plan(random: &mut Rng, model: &SimulatedPartition, keys: Vec<Key>) -> Plan {
    let mut plan = Plan::default();
    for (counter, key) in keys.into_iter().enumerate() {
        if random.u8(..3) == 0 {
            let member = text(random);
            let name = names::member(&key, model.row(&key).generation, &member);
            match model.entries.contains(&name) != is_rare(random) {
                true => plan.leaves.push((counter, member)),
                false => plan.joins.push((counter, member)),
            }
        }
        if random.u8(..4) == 0 {
            plan.reservations
                .push(reservation(random, model, &key, counter));
        }
        plan.increments.push(increment(random, model, key));
    }
    for number in 0..random.usize(..3) {
        plan.tokens.push(token(random, model, &plan, number));
    }
    plan
}
