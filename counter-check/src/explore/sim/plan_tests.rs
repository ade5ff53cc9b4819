//! Holds the guard to the rules. `COUNTER_TEST_SEED` picks other cases.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use counter_core::{
    Action, Batch, Durability, Key, Outcome, Reading, Writers,
    commit::{Database, Session, Step, Transactions, Wait, apply_in},
    protocol::{AnyClock, TokioClock},
    rules::{Effects, Hold, Loaded, Plan, Row, Wanted, WriterChange, WriterRow},
    settle::{Chunk, HoldRequest, WriterId},
};
use counter_memory::protocol::Tables;
use fastrand::Rng;
use futures_util::FutureExt;
use parking_lot::Mutex;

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

fn some_number(random: &mut Rng) -> i64 {
    match random.u8(..24) {
        0 => i64::MAX - random.i64(0..4),
        1 => i64::MIN + random.i64(0..4),
        _ => random.i64(-3..6),
    }
}

/// A batch on up to three keys, without `set` and `remove`. Its token is one of `tokens`.
fn some_batch(random: &mut Rng, tokens: u32) -> Batch {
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

pub(super) fn some_hold(random: &mut Rng) -> Hold {
    let units = random.i64(0..12);
    let drawn = (units > 0 && random.u8(..4) > 0).then(|| random.i64(0..=units / 2));
    Hold { units, drawn }
}

fn some_state(random: &mut Rng) -> Tables {
    let mut store = Locked(Tables::default(), Arc::default());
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
    store.0.store(
        &some_writer(&store.0, random),
        Duration::ZERO,
        Duration::ZERO,
    );
    store.0
}

pub(super) const WRITER: WriterId = WriterId::new(1);

/// A writer with the mark 0, and with holds that their counters' rows count.
fn some_writer(tables: &Tables, random: &mut Rng) -> Effects {
    let mut effects = Effects::default();
    for key in (0..3).map(|id| Key::new("n", id).unwrap()) {
        let (row, hold) = (tables.row(&key), some_hold(random));
        let reading = row.reading.with_held(row.reading.held() + hold.units);
        effects.counters.push((key.clone(), Row { reading, ..row }));
        effects.holds.push((WRITER, key, hold));
    }
    let (id, row, is_seen) = (WRITER, WriterRow::default(), true);
    effects.writer = Some(WriterChange { id, row, is_seen });
    effects
}

/// As [`some_batch`], but one add may draw on the writer's hold.
pub(super) fn some_drawing_batch(random: &mut Rng, tokens: u32) -> Batch {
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

pub(super) fn some_chunk(random: &mut Rng, number: u64) -> Chunk {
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

fn digest(tables: &Tables) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(tables)
}

/// Counts the plans that applied and those that missed, or gives the first case that differs.
fn compare(bug: Option<Bug>) -> Result<[u32; 2], String> {
    let (random, mut counts) = (&mut Rng::with_seed(seed()), [0; 2]);
    for _ in 0..20_000 {
        let before = some_state(random);
        let batches = Vec::from_iter((0..random.u8(1..4)).map(|_| some_drawing_batch(random, 12)));
        let batches = Vec::from_iter(&batches);
        let Some(plan) = Plan::of(&batches) else {
            continue;
        };
        let (mut by_plan, mut by_rules) = (before.clone(), Locked(before.clone(), Arc::default()));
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
    assert!(compare(Some(Bug::LoanIgnored)).is_err());
    assert!(compare_chunks(Some(Bug::BoundsIgnored)).is_err());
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
        let (mut by_plan, chunk) = (some_state(random), some_chunk(random, number));
        let by_rules = Arc::new(Mutex::new(by_plan.clone()));
        let Some(plan) = Plan::of_chunk(&chunk) else {
            continue;
        };
        let mut agrees = true;
        if let Reply::Readings(readings) = plan::apply(&mut by_plan, &plan, bug) {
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
