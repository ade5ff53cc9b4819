//! Random batches and chunks on three counters.

use std::time::Duration;

use counter_core::{
    Action, Batch, Key, OnExpiry, ReservationStep,
    rules::Hold,
    settle::{Chunk, HoldRequest, WriterId},
};
use fastrand::Rng;

pub fn some_number(random: &mut Rng) -> i64 {
    match random.u8(..24) {
        0 => i64::MAX - random.i64(0..4),
        1 => i64::MIN + random.i64(0..4),
        _ => random.i64(-3..6),
    }
}

/// A batch on up to three keys, without `set` and `remove`. Its token is one of `tokens`.
pub fn some_batch(random: &mut Rng, tokens: u32) -> Batch {
    let mut batch = Batch::new();
    for _ in 0..random.u8(1..4) {
        let (key, member) = (
            Key::new("n", random.u8(..3)).unwrap(),
            format!("m{}", random.u8(..4)),
        );
        let [delta, low, high] = [(); 3].map(|()| some_number(random));
        let (floor, cap) = (
            random.bool().then_some(low),
            random.bool().then_some(high.saturating_add(4)),
        );
        batch = match random.u8(..8) {
            0 => batch
                .require(&key, low.saturating_sub(3)..=high.saturating_add(3))
                .add(&key, 0),
            1 | 2 => batch.then(&key, Action::Join { member, cap }),
            3 => batch.leave(&key, member),
            _ => batch.then(&key, Action::Add { delta, floor, cap }),
        };
    }
    match random.bool() {
        true => batch.token(format!("t{}", random.u32(..tokens))),
        false => batch,
    }
}

/// Most steps name the amount that goes with their id, so that many hints are right.
pub fn some_step(random: &mut Rng, ids: u32, reserves: bool) -> Action {
    let id = random.u32(..ids);
    let amount = match random.u8(..12) {
        0 => some_number(random).max(1),
        _ => i64::from(id % 3) + 1,
    };
    let reserved = (random.u8(..12) > 0).then_some(amount);
    let step = match random.u8(..3) {
        _ if reserves => ReservationStep::Reserve {
            amount,
            cap: some_number(random).saturating_add(random.i64(0..30)),
            ttl: Duration::from_secs(random.u64(3000..4000)),
            on_expiry: [OnExpiry::Release, OnExpiry::Charge][random.usize(..2)],
        },
        0 => ReservationStep::Cancel { reserved },
        _ => ReservationStep::Commit {
            actual: random.bool().then(|| some_number(random).max(0)),
            reserved,
        },
    };
    let id = format!("r{id}");
    Action::Reservation { id, step }
}

/// As [`some_drawing_batch`], with raises and reservations. Those with the first four ids are the
/// ones that it ends, and its new ones are among the first `ids`.
pub fn some_quota_batch(random: &mut Rng, tokens: u32, ids: u32) -> Batch {
    let mut batch = match random.u8(..6) {
        0 => some_drawing_batch(random, tokens),
        1 | 2 => Batch::new().token(format!("t{}", random.u32(..tokens))),
        _ => Batch::new(),
    };
    for _ in 0..random.u8(1..3) {
        let (key, now) = (Key::new("n", random.u8(..3)).unwrap(), some_number(random));
        if batch.draws_on(&key).is_some() {
            continue;
        }
        let cap = now.saturating_add(random.i64(0..30));
        batch = match random.u8(..8) {
            0 => batch.raise(&key, now),
            1 => batch
                .raise(&key, now)
                .add_floored(&key, random.i64(-4..0), some_number(random)),
            2 | 3 => batch
                .raise(&key, now)
                .add_capped(&key, random.i64(1..4), cap),
            4 | 5 => batch.then(&key, some_step(random, ids, true)),
            _ => batch.then(&key, some_step(random, 4, false)),
        };
    }
    batch
}

pub fn some_hold(random: &mut Rng) -> Hold {
    let units = random.i64(0..12);
    let drawn = (units > 0 && random.u8(..4) > 0).then(|| random.i64(0..=units / 2));
    Hold { units, drawn }
}

pub const WRITER: WriterId = WriterId::new(1);

/// As [`some_batch`], but one add may draw on the writer's hold.
pub fn some_drawing_batch(random: &mut Rng, tokens: u32) -> Batch {
    let (batch, key) = (
        some_batch(random, tokens),
        Key::new("n", random.u8(..3)).unwrap(),
    );
    match random.u8(..3) {
        0 => {
            (batch.add_capped(&key, random.i64(1..4), random.i64(0..40))).drawing_on(WRITER, [key])
        }
        _ => batch,
    }
}

pub fn some_chunk(random: &mut Rng, number: u64) -> Chunk {
    let (mut deltas, mut holds, mut reads) = (Vec::new(), Vec::new(), Vec::new());
    for key in (0..3).map(|id| Key::new("n", id).unwrap()) {
        let ways = random.u8(..4);
        deltas.extend((ways & 1 > 0).then(|| (key.clone(), some_number(random))));
        reads.extend((ways > 0 && random.bool()).then(|| key.clone()));
        if ways > 1 {
            let cap = random.i64(0..60);
            let request = HoldRequest::keeping(key, random.i64(-4..3).max(0));
            let request = request.asking(random.i64(0..3), random.i64(0..6), cap);
            let request = request.expecting(cap - random.i64(0..8));
            holds.push(if random.bool() {
                request.lending()
            } else {
                request
            });
        }
    }
    let chunk = Chunk::new(WRITER, number, deltas, reads).unwrap();
    chunk.with_holds(holds).unwrap().with_tag(random.u32(..))
}
