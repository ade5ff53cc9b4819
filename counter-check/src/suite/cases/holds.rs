//! The contract of holds, which a store needs to stand behind escrow.

use counter_core::{
    Batch, Counters, Key, Result, Retirement,
    settle::{Chunk, Disposition, HoldRequest, WriterId},
};

use crate::suite::{
    fixture::{Fixture, key, race},
    model::{Model, without_version, without_versions},
};

const SEQUENCES: u64 = 6;
const STEPS: usize = 60;

/// A writer, and the number of its last chunk.
type Position = (WriterId, u64);

/// Two writers spend, ask, lend, draw and give back, and are retired, between ordinary writes.
pub async fn random_holds_match_the_model(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let mut draws = 0;
    for seed in 0..SEQUENCES {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Model::new());
        let keys = [0, 1, 2].map(|id| key(format!("{seed}:{id}")));
        let mut writers = [(open(&store).await?, 0), (open(&store).await?, 0)];
        for step in 0..STEPS {
            let at = format!("step {step} of sequence {seed}");
            let (key, writer) = (&keys[random.usize(..2)], &mut writers[random.usize(..2)]);
            let cap = [10, 20, 40][random.usize(..3)];
            let batch = match random.u8(..16) {
                0 => Batch::new().remove(key),
                1..4 => Batch::new().add_capped(key, random.i64(1..8), cap),
                4 => {
                    let how = [Retirement::Charge, Retirement::Release][random.usize(..2)];
                    retire(&store, &mut model, *writer, how).await?;
                    *writer = (open(&store).await?, 0);
                    Batch::new()
                }
                5..11 => {
                    let add = Batch::new().add_capped(key, random.i64(1..3), cap);
                    let join = add.join(&keys[2], format!("m{}", random.u8(..12)));
                    let batch = match random.bool() {
                        true => join.token(&at),
                        false => join,
                    };
                    draws += draw(&store, &mut model, &batch, writer.0, key).await?;
                    Batch::new()
                }
                _ => {
                    writer.1 += 1;
                    renew(&store, &mut model, *writer, key, cap, &mut random).await?;
                    Batch::new()
                }
            };
            let outcome = without_versions(&store.apply(batch.clone()).await?);
            assert_eq!(Some(outcome), model.apply(&batch), "{at}");
            for key in &keys {
                assert_eq!(
                    without_version(store.read(key).await?),
                    model.read(key),
                    "{at}"
                );
            }
        }
    }
    assert!(draws > 5, "only {draws} draws applied");
    Ok(())
}

/// Tells how many draws applied.
async fn draw(
    store: &Counters,
    model: &mut Model,
    batch: &Batch,
    writer: WriterId,
    key: &Key,
) -> Result<u32> {
    let answer = match store
        .apply(batch.clone().drawing_on(writer, [key.clone()]))
        .await
    {
        Err(error) if error.is_overdrawn() => None,
        answer => Some(answer?),
    };
    let expected = model.draw(batch, writer, key);
    assert_eq!(answer.as_ref().map(without_versions), expected, "{batch:?}");
    let read = Batch::new().require(key, ..);
    let seen = store
        .apply(read.clone().drawing_on(writer, [key.clone()]))
        .await
        .ok();
    assert_eq!(
        seen.as_ref().map(without_versions),
        model.draw(&read, writer, key)
    );
    if let Some(first) = answer.clone().filter(|_| batch.token_text().is_some()) {
        assert_eq!(store.apply(batch.clone()).await?, first.into_replay());
    }
    Ok(answer.is_some_and(|it| it.is_applied()).into())
}

async fn open(store: &Counters) -> Result<WriterId> {
    store.store().writers()?.open_writer().await
}

async fn renew(
    store: &Counters,
    model: &mut Model,
    (writer, number): Position,
    key: &Key,
    cap: i64,
    random: &mut fastrand::Rng,
) -> Result<()> {
    model.end_loan(writer, key);
    let spent = random.i64(0..=model.hold(writer, key));
    let keep = random.i64(0..=model.hold(writer, key) - spent);
    let (need, target) = (random.i64(0..4), random.i64(0..12));
    let deltas = Vec::from_iter((spent > 0).then(|| (key.clone(), spent)));
    let request = HoldRequest::keeping(key.clone(), keep).asking(need, target, cap);
    let others = model.read(key).held() - model.hold(writer, key);
    let guess = cap - model.read(key).value() - spent - others + random.i64(-2..3);
    let (request, lends) = (request.expecting(guess), random.u8(..3) > 0);
    let request = if lends { request.lending() } else { request };
    let chunk = Chunk::new(writer, number, deltas, Vec::new())?.with_holds(vec![request])?;
    let answer = store.store().writers()?.settle(&chunk).await?;
    let resent = store.store().writers()?.settle(&chunk).await?;
    assert_eq!(answer.holds(), resent.holds(), "a resend states the hold");

    if spent > 0 {
        drop(model.apply(&Batch::new().add(key, spent)));
    }
    model.set_hold(writer, key, 0);
    let room = cap - model.read(key).value() - model.read(key).held();
    let least = keep.max(if need <= room { need } else { 0 });
    let allowed = least..=least.max(target.min(room));
    assert!(
        allowed.contains(&answer.holds()[0]),
        "{answer:?} to {chunk:?}"
    );
    model.set_hold(writer, key, answer.holds()[0]);
    if lends {
        model.lend(writer, key);
    }
    Ok(())
}

async fn retire(
    store: &Counters,
    model: &mut Model,
    (writer, number): Position,
    how: Retirement,
) -> Result<()> {
    let before = model.clone();
    let holds = model.retire(writer, how);
    let whole = Vec::from_iter(
        holds
            .iter()
            .map(|(key, _)| (key.clone(), before.hold(writer, key))),
    );
    let listed = store
        .writers()
        .await?
        .into_iter()
        .find(|it| it.id() == writer);
    assert_eq!(listed.map(|it| it.holds().to_vec()), Some(whole));
    assert_eq!(store.retire_writer(writer, how).await?, holds);
    assert_eq!(store.retire_writer(writer, Retirement::Charge).await?, []);
    assert!(store.writers().await?.iter().all(|it| it.id() != writer));
    let late = Chunk::new(writer, number + 1, Vec::new(), Vec::new())?;
    let is_charged =
        store.store().writers()?.settle(&late).await?.disposition() == Disposition::Charged;
    assert_eq!(is_charged, how == Retirement::Charge);
    Ok(())
}

/// Writers on new keys, in both orders, and callers that go straight to the store.
pub async fn racing_holders_share_exactly_the_cap(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let taken = race(&processes, 16, async |store, task| {
        if task % 4 == 0 {
            return Ok(i64::from(
                store.add_capped(&key("a"), 1, 10).await?.is_applied(),
            ));
        }
        let (changed, held) = [("a", "b"), ("b", "a")][usize::from(task % 4 == 1)];
        let ask = |id| HoldRequest::keeping(key(id), 0).asking(1, 1, 10);
        let chunk = Chunk::new(open(&store).await?, 1, vec![(key(changed), 0)], Vec::new())?;
        let chunk = chunk.with_holds(vec![ask(held), ask(changed)])?;
        Ok(store.store().writers()?.settle(&chunk).await?.holds()[0])
    });
    assert_eq!(taken.await?.iter().sum::<i64>(), 10);
    let reading = processes[0].read(&key("a")).await?;
    assert_eq!(reading.value() + reading.held(), 10);
    Ok(())
}
