//! Holds the guard to the rules. `COUNTER_TEST_SEED` picks other cases.

pub(super) mod cases;

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Action, Batch, Durability, Key, Outcome, Reading, ReservationStep, Writers,
    commit::{Database, Session, Step, Transactions, Wait, apply_in},
    protocol::{AnyClock, TokioClock},
    rules::{
        Effects, Increment, Loaded, Plan, ReservationState, Row, Wanted, WriterChange, WriterRow,
    },
};
use counter_memory::protocol::Tables;
use fastrand::Rng;
use futures_util::FutureExt;
use parking_lot::Mutex;

use self::cases::{
    WRITER, some_batch, some_chunk, some_drawing_batch, some_hold, some_number, some_quota_batch,
    some_step,
};
use super::{Reply, plan};
use crate::explore::bug::Bug;

/// A session that has only the locked path, and the place to which it commits.
struct Locked(Tables, Arc<Mutex<Tables>>);

#[async_trait]
impl Session for Locked {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        Ok(self.0.read(keys))
    }

    async fn begin(&mut self, _: Wait) -> Step<()> {
        Ok(())
    }

    async fn load(&mut self, wanted: &Wanted) -> Step<Loaded> {
        Ok(self.0.load(wanted, Duration::ZERO))
    }

    async fn store(&mut self, effects: &Effects) -> Step<()> {
        self.0.store(effects, Duration::ZERO, Duration::ZERO);
        Ok(())
    }

    async fn commit(&mut self) -> Step<()> {
        self.1.lock().clone_from(&self.0);
        Ok(())
    }

    async fn rollback(&mut self) -> Step<()> {
        Ok(())
    }
}

impl Locked {
    /// `None` for a batch that fails, is refused or is a replay.
    fn apply(&mut self, batch: &Batch) -> Option<Outcome> {
        let outcome = apply_in(self, batch).now_or_never()?.ok()?;
        (outcome.is_applied() && !outcome.is_replay()).then_some(outcome)
    }
}

pub(super) fn seed() -> u64 {
    let seed = std::env::var("COUNTER_TEST_SEED").map_or(1, |it| it.parse().unwrap());
    println!("replay with COUNTER_TEST_SEED={seed}");
    seed
}

/// About half of the states have had `steps` steps of reservations.
fn some_state(random: &mut Rng, steps: u8) -> Tables {
    let mut store = Locked(Tables::default(), Arc::default());
    for _ in 0..random.u8(..8) {
        store.apply(&some_batch(random, 12));
    }
    for _ in 0..random.u8(..2) * steps {
        let key = Key::new("n", random.u8(..3)).unwrap();
        store.apply(&match random.u8(..12) {
            0 => Batch::new().abandon(&key, "r0"),
            kind => Batch::new().then(&key, some_step(random, 4, kind > 1)),
        });
    }
    let key = Key::new("n", random.u8(..3)).unwrap();
    let row = store.0.row(&key);
    let value = random.bool().then(|| some_number(random));
    let held = row.reading.held().saturating_add(random.i64(0..3));
    let reading = Reading::of(value, row.reading.version() + 1).with_held(held);
    let effects = Effects {
        counters: vec![(key, Row { reading, ..row })],
        ..Effects::default()
    };
    store.0.store(&effects, Duration::ZERO, Duration::ZERO);
    store.0.store(
        &some_writer(&store.0, random),
        Duration::ZERO,
        Duration::ZERO,
    );
    store.0
}

/// A writer with the mark 0, and with holds that their counters' rows count.
fn some_writer(tables: &Tables, random: &mut Rng) -> Effects {
    let mut effects = Effects::default();
    for key in (0..3).map(|id| Key::new("n", id).unwrap()) {
        let (row, hold) = (tables.row(&key), some_hold(random));
        let reading = row
            .reading
            .with_held(row.reading.held().saturating_add(hold.units));
        effects.counters.push((key.clone(), Row { reading, ..row }));
        effects.holds.push((WRITER, key, hold));
    }
    let (id, row, is_seen) = (WRITER, WriterRow::default(), true);
    effects.writer = Some(WriterChange { id, row, is_seen });
    effects
}

fn digest(tables: &Tables) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(tables)
}

/// Whether a plan may miss although its batches apply.
fn may_be_too_careful(batches: &[&Batch], plan: &Plan, before: &Tables, after: &Tables) -> bool {
    let is_far_down = |number: i64| number < i64::MIN / 2;
    let mut operations = batches.iter().flat_map(|it| it.operations());
    operations.any(|it| {
        let (key, [old, new]) = (it.key(), [before, after].map(|of| of.row(it.key()).reading));
        let is_not_open = |id: &String, amount: Option<i64>| {
            let row = before.reservations.get(&(key.clone(), id.clone()));
            row.is_none_or(|it| it.state != ReservationState::Open || Some(it.amount) != amount)
        };
        let is_unexpected = match it.action() {
            Action::Reservation { id, step } => match *step {
                ReservationStep::Commit { reserved, .. } => is_not_open(id, reserved),
                ReservationStep::Cancel { reserved } => is_not_open(id, reserved) || !old.exists(),
                _ => false,
            },
            // Without its raises, the sum might pass the lower end of an `i64`.
            Action::Add { delta, .. } => {
                plan.raises() && (is_far_down(*delta) || is_far_down(old.value()))
            }
            Action::Leave { .. } => plan.raises() && is_far_down(old.value()),
            _ => false,
        };
        is_unexpected || new.value().checked_add(new.held()).is_none()
    })
}

/// The readings of a session that returns raised values wherever it may.
fn raised_first(plan: &Plan, readings: &[Reading]) -> Vec<Reading> {
    let raised = |(increment, it): (&Increment, &Reading)| match increment.raise {
        Some(raise) if raise.is_first => {
            Reading::new(it.value().max(raise.least), it.version()).with_held(it.held())
        }
        _ => *it,
    };
    plan.increments.iter().zip(readings).map(raised).collect()
}

/// How many cases to try, the steps of reservations before each, and its batches.
type Cases = (u32, u8, fn(&mut Rng) -> Batch);
const ADDS: Cases = (20_000, 0, |random| some_drawing_batch(random, 12));
const QUOTAS: Cases = (12_000, 12, |random| some_quota_batch(random, 40, 24));

/// Counts the plans that applied and those that missed, or gives the first case that differs.
/// `spoil` changes each increment before it is sent.
fn compare(
    (count, steps, some): Cases,
    bug: Option<Bug>,
    spoil: fn(&mut Increment),
) -> Result<[u32; 2], String> {
    let (random, mut counts) = (&mut Rng::with_seed(seed()), [0; 2]);
    for _ in 0..count {
        let before = some_state(random, steps);
        let batches = Vec::from_iter((0..random.u8(1..4)).map(|_| some(random)));
        let batches = Vec::from_iter(&batches);
        let Some(mut plan) = Plan::of(&batches) else {
            continue;
        };
        plan.increments.iter_mut().for_each(spoil);
        let (mut by_plan, mut by_rules) = (before.clone(), Locked(before.clone(), Arc::default()));
        let outcomes: Option<Vec<_>> = batches.iter().map(|it| by_rules.apply(it)).collect();
        let agrees = match (
            plan::apply(&mut by_plan, &plan, bug, Duration::ZERO),
            outcomes,
        ) {
            (Reply::Readings(readings), outcomes) => {
                counts[0] += 1;
                let ours = |readings| {
                    plan.outcomes(&batches, readings)
                        .into_iter()
                        .map(Result::ok)
                };
                outcomes.is_some()
                    && outcomes == ours(raised_first(&plan, &readings)).collect()
                    && outcomes == ours(readings).collect()
                    && digest(&by_plan) == digest(&by_rules.0)
            }
            (_, Some(_)) => may_be_too_careful(&batches, &plan, &before, &by_rules.0),
            (_, None) => {
                counts[1] += 1;
                digest(&by_plan) == digest(&before)
            }
        };
        if !agrees {
            return Err(format!("{batches:?}\n{plan:?}"));
        }
    }
    Ok(counts)
}

#[test]
fn a_plan_applies_exactly_when_its_batches_do_and_to_the_same_effect() {
    for cases in [ADDS, QUOTAS] {
        let [applied, missed] = compare(cases, None, |_| {}).unwrap();
        assert!(applied > 1000 && missed > 1000, "{applied}, {missed}");
    }
}

#[test]
fn a_guard_with_a_gap_is_caught() {
    assert!(compare(ADDS, Some(Bug::BoundsIgnored), |_| {}).is_err());
    assert!(compare(ADDS, Some(Bug::UsedTokenIgnored), |_| {}).is_err());
    assert!(compare(ADDS, Some(Bug::LoanIgnored), |_| {}).is_err());
    assert!(compare_chunks(Some(Bug::BoundsIgnored)).is_err());
}

#[test]
fn a_wrong_guard_for_a_raise_or_a_reservation_is_caught() {
    let spoilers: [fn(&mut Increment); 5] = [
        |it| it.must_exist = false,
        |it| it.bounds.iter_mut().for_each(|it| it.most_held = i64::MAX),
        |it| {
            (it.bounds.iter_mut())
                .for_each(|it| it.most_with_held = it.most_with_held.saturating_add(1))
        },
        |it| it.raise.iter_mut().for_each(|it| it.is_first = true),
        |it| it.raise = None,
    ];
    for (index, spoil) in spoilers.into_iter().enumerate() {
        assert!(compare(QUOTAS, None, spoil).is_err(), "{index}");
    }
}

/// Takes chunks by the locked path alone.
struct Shared(Arc<Mutex<Tables>>);

#[async_trait]
impl Database for Shared {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(Locked(self.0.lock().clone(), self.0.clone())))
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }
}

/// Counts the plans of chunks that applied, or gives the first case that differs.
fn compare_chunks(bug: Option<Bug>) -> Result<u32, String> {
    let (random, mut applied) = (&mut Rng::with_seed(seed()), 0);
    for _ in 0..20_000 {
        let number = 1 + u64::from(random.u8(..8) == 0);
        let (mut by_plan, chunk) = (some_state(random, 2), some_chunk(random, number));
        let by_rules = Arc::new(Mutex::new(by_plan.clone()));
        let Some(plan) = Plan::of_chunk(&chunk) else {
            continue;
        };
        let mut agrees = true;
        if let Reply::Readings(readings) = plan::apply(&mut by_plan, &plan, bug, Duration::ZERO) {
            let (database, clock) = (
                Shared(by_rules.clone()),
                AnyClock::new(TokioClock::default()),
            );
            let store = Transactions::new(Arc::new(database), clock, Duration::from_secs(1), None);
            let answer = store.settle(&chunk).now_or_never().and_then(Result::ok);
            agrees = answer == Some(plan.settlement(&chunk, &readings));
            applied += 1;
        }
        if !agrees || digest(&by_plan) != digest(&by_rules.lock()) {
            return Err(format!("{chunk:?}\n{plan:?}"));
        }
    }
    Ok(applied)
}

#[test]
fn a_chunks_plan_applies_only_to_the_effect_of_the_rules() {
    let applied = compare_chunks(None).unwrap();
    assert!(applied > 3000, "{applied}");
}
