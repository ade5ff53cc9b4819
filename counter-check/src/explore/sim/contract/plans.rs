//! The programs of the guarded commit, and the look.

use std::{collections::BTreeSet, time::Duration};

use counter_core::{
    Batch, Key, OnExpiry, Reading,
    commit::{Session, Step, Wait},
    rules::{
        Effects, Plan, PlannedReservation, Question, ReservationChange, ReservationRow,
        ReservationState, Row, Wanted, WriterChange, WriterRow,
    },
};
use fastrand::Rng;

use super::note;
use crate::explore::sim::plan_tests::cases::{
    WRITER, some_chunk, some_drawing_batch, some_hold, some_quota_batch,
};

/// An open one is due at once, or long after the test.
pub(super) fn some_reservation(random: &mut Rng) -> (ReservationRow, Option<Duration>) {
    let state = ReservationState::ALL[random.usize(..10).saturating_sub(5)];
    let row = ReservationRow {
        amount: random.i64(1..4),
        on_expiry: [OnExpiry::Release, OnExpiry::Charge][random.usize(..2)],
        state,
    };
    let ttl = Duration::from_secs(3600 * random.u64(..2));
    (row, (state == ReservationState::Open).then_some(ttl))
}

/// What every server with a program must be seen to store.
pub(super) const PLANNED: [&str; 7] = [
    "drawn",
    "raised alone",
    "raised in a group",
    "raised under a token",
    "opened",
    "ended",
    "ended under a token",
];

fn kinds_of(plan: &Plan, batches: &[&Batch]) -> impl Iterator<Item = String> {
    let is_end = |it: &PlannedReservation| matches!(it.change, ReservationChange::Ends(_));
    let (ends, has_token) = (
        plan.reservations.iter().any(is_end),
        !plan.tokens.is_empty(),
    );
    let are_so = [
        plan.writer.is_some(),
        plan.raises() && plan.only_adds() && plan.increments.len() == 1,
        plan.raises() && batches.len() > 1,
        plan.raises() && has_token,
        !plan.reservations.iter().all(is_end),
        ends,
        ends && has_token,
    ];
    let kinds = PLANNED.into_iter().zip(are_so);
    kinds
        .filter(|(_, is_so)| *is_so)
        .map(|(kind, _)| kind.into())
}

/// Applies those of some plans that the `real` database can, and looks at what they left.
pub(super) async fn apply_plans(
    on: &mut dyn Session,
    real: &dyn Session,
    random: &mut Rng,
    log: &mut Vec<String>,
) -> Step<()> {
    on.begin(Wait::Long).await?;
    let (_, row) = note(log, on.load(&Wanted::NewWriter(Some(WRITER))).await)?
        .writer
        .unwrap();
    let (id, mut mark, is_seen) = (WRITER, row.mark, false);
    // Most of the time the writer can flush, and the counters are far from overflowing.
    if random.u8(..4) > 0 {
        let keys = Vec::from([0, 1, 2].map(|id| Key::new("n", id).unwrap()));
        let rows = on.load(&Wanted::Counters(keys.clone())).await?.counters;
        let row = WriterRow {
            mark,
            ..WriterRow::default()
        };
        let mut effects = Effects {
            writer: Some(WriterChange { id, row, is_seen }),
            ..Effects::default()
        };
        for (key, row) in keys.into_iter().zip(rows) {
            let hold = some_hold(random);
            let mut held = hold.units;
            for id in 0..4 {
                let (mut row, ttl) = some_reservation(random);
                row.amount = id % 3 + 1;
                held += row.amount * i64::from(ttl.is_some());
                effects
                    .reservations
                    .insert((key.clone(), format!("r{id}")), (row, ttl));
            }
            let value = (random.u8(..6) > 0).then(|| random.i64(0..4));
            let reading = Reading::of(value, row.reading.version() + 1).with_held(held);
            let generation = value.map_or(reading.version(), |_| row.generation);
            effects.counters.push((
                key.clone(),
                Row {
                    reading,
                    generation,
                    ..row
                },
            ));
            effects.holds.push((id, key, hold));
        }
        on.store(&effects).await?;
    }
    on.commit().await?;
    for round in 0..24 {
        let some = |random: &mut Rng| match round % 2 {
            0 => some_quota_batch(random, 2000, 400),
            _ => some_drawing_batch(random, 2000),
        };
        let batches = Vec::from_iter((0..random.u8(1..4)).map(|_| some(random)));
        let batches = Vec::from_iter(&batches);
        if let Some(plan) = Plan::of(&batches).filter(|it| real.can_apply(it)) {
            // A session has a choice of readings for a raise, which must not show in the outcomes.
            let applied = on.apply(&plan).await;
            if note(log, applied.map(|it| plan.outcomes(&batches, it))).is_ok() {
                log.extend(kinds_of(&plan, &batches));
            }
            on.rollback().await?;
        }
        let number = mark + 1 + u64::from(random.u8(..8) == 0);
        let chunk = Plan::of_chunk(&some_chunk(random, number));
        if let Some(plan) = chunk.filter(|it| round % 2 == 1 && real.can_apply(it)) {
            if note(log, on.apply(&plan).await).is_ok() {
                log.push("settled".into());
                mark += 1;
            }
            on.rollback().await?;
        }
        let operations = batches.iter().flat_map(|batch| {
            batch.operations().iter().map(|it| Question {
                key: it.key().clone(),
                lender: batch.draws_on(it.key()),
                member: it.action().member().map(str::to_owned),
                reservation: it.action().reservation().map(str::to_owned),
                token: batch.token_text().map(str::to_owned),
            })
        });
        note(
            log,
            on.look(&Vec::from_iter(BTreeSet::from_iter(operations)))
                .await,
        )?;
    }
    Ok(())
}
