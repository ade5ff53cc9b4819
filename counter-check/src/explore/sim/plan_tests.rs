//! Holds the guard to the rules. `COUNTER_TEST_SEED` picks other cases.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Action, Batch, Key, Outcome, Reading,
    commit::{Session, Step, Wait, apply_in},
    rules::{Effects, Loaded, Plan, Row, Wanted},
};
use counter_memory::protocol::Tables;
use fastrand::Rng;
use futures_util::FutureExt;

use super::{Reply, plan};
use crate::explore::bug::Bug;

/// A session that has only the locked path.
struct Locked(Tables);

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

fn some_number(random: &mut Rng) -> i64 {
    match random.u8(..24) {
        0 => i64::MAX - random.i64(0..4),
        1 => i64::MIN + random.i64(0..4),
        _ => random.i64(-3..6),
    }
}

/// A batch on up to three keys, without `set` and `remove`. Its token is one of `tokens`.
pub(super) fn some_batch(random: &mut Rng, tokens: u32) -> Batch {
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

fn some_state(random: &mut Rng) -> Tables {
    let mut store = Locked(Tables::default());
    for _ in 0..random.u8(..8) {
        store.apply(&some_batch(random, 12));
    }
    let key = Key::new("n", random.u8(..3)).unwrap();
    let row = store.0.row(&key);
    let value = random.bool().then(|| some_number(random));
    let reading = Reading::of(value, row.reading.version() + 1).with_held(random.i64(0..3));
    let effects = Effects {
        counters: vec![(key, Row { reading, ..row })],
        ..Effects::default()
    };
    store.0.store(&effects, Duration::ZERO, Duration::ZERO);
    store.0
}

/// Counts the plans that applied and those that missed, or gives the first case that differs.
fn compare(bug: Option<Bug>) -> Result<[u32; 2], String> {
    let (random, mut counts) = (&mut Rng::with_seed(seed()), [0; 2]);
    let digest = |tables: &Tables| BuildHasherDefault::<DefaultHasher>::new().hash_one(tables);
    for _ in 0..20_000 {
        let before = some_state(random);
        let batches = Vec::from_iter((0..random.u8(1..4)).map(|_| some_batch(random, 12)));
        let batches = Vec::from_iter(&batches);
        let Some(plan) = Plan::of(&batches) else {
            continue;
        };
        let (mut by_plan, mut by_rules) = (before.clone(), Locked(before.clone()));
        let outcomes: Option<Vec<_>> = batches.iter().map(|it| by_rules.apply(it)).collect();
        let agrees = match (plan::apply(&mut by_plan, &plan, bug), outcomes) {
            (Reply::Readings(readings), outcomes) => {
                counts[0] += 1;
                let ours = plan
                    .outcomes(&batches, readings)
                    .into_iter()
                    .map(Result::ok);
                outcomes.is_some()
                    && outcomes == ours.collect()
                    && digest(&by_plan) == digest(&by_rules.0)
            }
            // The guard may be too careful only where a value and its held units pass an `i64`.
            (_, Some(_)) => (plan
                .increments
                .iter()
                .map(|it| by_rules.0.row(&it.key).reading))
            .any(|it| it.value().checked_add(it.held()).is_none()),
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
    let [applied, missed] = compare(None).unwrap();
    assert!(applied > 1000 && missed > 1000, "{applied}, {missed}");
}

#[test]
fn a_guard_with_a_gap_is_caught() {
    assert!(compare(Some(Bug::BoundsIgnored)).is_err());
    assert!(compare(Some(Bug::UsedTokenIgnored)).is_err());
}
