//! The contract of `open_writer`, `settle` and `retire_writer`.

use std::collections::BTreeSet;

use counter_core::{
    Counters, Key, Reading, Reason, Result,
    Retirement::Release,
    limits::ID_BYTES,
    settle::{
        Chunk,
        Disposition::{self, Applied, Fenced, Skipped},
        Settlement, WriterId,
    },
};

use crate::suite::{
    fixture::{Fixture, expect_totals, key, race},
    texts::{awkward, incompressible},
};

/// Sends deltas, and asks for the readings of their keys in the order given.
async fn send(
    store: &Counters,
    writer: WriterId,
    number: u64,
    deltas: &[(Key, i64)],
) -> Result<Settlement> {
    let reads = deltas.iter().map(|(key, _)| key.clone()).collect();
    let chunk = Chunk::new(writer, number, deltas.to_vec(), reads)?;
    store.store().writers()?.settle(&chunk).await
}

fn told(settlement: &Settlement) -> (Disposition, u64, Vec<i64>) {
    let values = settlement.readings().iter().map(Reading::value);
    (
        settlement.disposition(),
        settlement.mark(),
        values.collect(),
    )
}

/// Even when they create the data together.
pub async fn processes_agree_on_the_store_id(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<4>().await?;
    let ids = race(&processes, 8, async |it, _| {
        it.store().records()?.store_id()
    })
    .await?;
    assert_eq!(ids, [ids[0]; 8]);
    Ok(())
}

/// Not to racing callers, and not after its writer has retired.
pub async fn a_writer_id_is_never_given_twice(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let open_and_close = async |it: Counters, _| {
        let writer = it.store().writers()?.open_writer().await?;
        it.retire_writer(writer, Release).await?;
        Ok(writer)
    };
    let mut ids = BTreeSet::from_iter(race(&processes, 8, open_and_close).await?);
    processes[0].maintain().await?;
    ids.extend(race(&processes, 8, open_and_close).await?);
    assert_eq!(ids.len(), 16);
    Ok(())
}

/// Any other is skipped, and still gets fresh readings. Each writer has its own mark.
pub async fn only_the_next_chunk_applies(fixture: &Fixture) -> Result<()> {
    let [store, other] = fixture.open_many().await?;
    let writer = store.store().writers()?.open_writer().await?;
    let five = [(key("k"), 5)];
    for (number, disposition, mark, value) in [
        (0, Skipped, 0, 0),
        (2, Skipped, 0, 0),
        (1, Applied, 1, 5),
        (1, Skipped, 1, 5),
        (3, Skipped, 1, 5),
        (u64::MAX, Skipped, 1, 5),
        (2, Applied, 2, 10),
        (1, Skipped, 2, 10),
        (0, Skipped, 2, 10),
    ] {
        let answer = send(&store, writer, number, &five).await?;
        assert_eq!(
            told(&answer),
            (disposition, mark, vec![value]),
            "chunk {number}"
        );
    }
    let second = other.store().writers()?.open_writer().await?;
    assert_eq!(
        told(&send(&other, second, 1, &five).await?),
        (Applied, 1, vec![15])
    );
    assert_eq!(
        told(&send(&other, writer, 2, &five).await?),
        (Skipped, 2, vec![15])
    );
    assert_eq!(
        told(&send(&store, writer, 3, &[]).await?),
        (Applied, 3, vec![])
    );
    Ok(())
}

/// It writes a 0, revives a removed counter without its members, keeps a live one's, and raises
/// versions.
pub async fn a_chunk_adds_like_any_other_write(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let keys = ["zero", "live", "removed", "cleared", "unwritten", "live"].map(key);
    let [zero, live, removed, cleared, ..] = &keys;
    // Only the first removed counter is cleared up.
    for key in [cleared, removed] {
        store.maintain().await?;
        assert!(store.join(key, "m").await?.is_applied());
        store.remove(key).await?;
    }
    assert!(store.join(live, "m").await?.is_applied());
    let before = store.store().read(&keys).await?;
    let deltas = [(zero, 0), (live, -3), (removed, 4), (cleared, 5)];
    let deltas = deltas.map(|(key, delta)| (key.clone(), delta)).to_vec();
    let writer = store.store().writers()?.open_writer().await?;
    let chunk = Chunk::new(writer, 1, deltas, keys.to_vec())?;
    let answer = store.store().writers()?.settle(&chunk).await?;
    assert_eq!(told(&answer), (Applied, 1, vec![0, -2, 4, 5, 0, -2]));
    let after = answer.readings();
    for index in 0..4 {
        let grew = after[index].version() > before[index].version();
        assert!(after[index].exists() && grew, "{}", keys[index]);
    }
    assert!(!after[4].exists());
    assert_eq!(store.store().read(&keys[..4]).await?, after[..4]);
    assert_eq!(
        store.join(live, "m").await?.reason(),
        Some(Reason::AlreadyMember)
    );
    assert!(store.join(removed, "m").await?.is_applied());
    assert!(store.join(cleared, "m").await?.is_applied());
    Ok(())
}

/// The rest of the chunk applies, and a resend is told too, even once the delta would fit.
pub async fn an_overflowing_delta_is_dropped_and_told(fixture: &Fixture) -> Result<()> {
    let [store, other] = fixture.open_many().await?;
    store.set(&key("b"), i64::MAX).await?;
    store.set(&key("d"), i64::MIN).await?;
    store.set(&key("e"), i64::MAX - 1).await?;
    let deltas = [("a", 1), ("b", 1), ("c", i64::MIN), ("d", -1), ("e", 1)];
    let mut deltas = deltas.map(|(id, delta)| (key(id), delta)).to_vec();
    let mut values = vec![1, i64::MAX, i64::MIN, i64::MIN, i64::MAX];
    // Enough for a store to take its bulk path.
    deltas.extend((0..100).map(|id| (key(format!("z{id}")), 1)));
    values.resize(deltas.len(), 1);
    let writer = store.store().writers()?.open_writer().await?;
    let first = send(&store, writer, 1, &deltas).await?;
    assert_eq!(
        (told(&first), first.dropped()),
        ((Applied, 1, values), &[1, 3][..])
    );

    store.set(&key("b"), 0).await?;
    let resent = send(&other, writer, 1, &deltas).await?;
    assert_eq!(
        (resent.disposition(), resent.dropped()),
        (Skipped, &[1, 3][..])
    );
    assert_eq!(resent.readings()[1].value(), 0);
    for disposition in [Applied, Skipped] {
        let next = send(&store, writer, 2, &deltas[..2]).await?;
        assert_eq!(
            (told(&next), next.dropped()),
            ((disposition, 2, vec![2, 1]), &[][..])
        );
    }
    Ok(())
}

/// A retired writer's mark is kept, so that it can tell which of its chunks applied.
pub async fn retired_and_unknown_writers_are_fenced(fixture: &Fixture) -> Result<()> {
    let [store, other] = fixture.open_many().await?;
    let writer = store.store().writers()?.open_writer().await?;
    let five = [(key("k"), 5)];
    assert_eq!(send(&store, writer, 1, &five).await?.disposition(), Applied);
    for _safe_to_repeat in 0..2 {
        other.retire_writer(writer, Release).await?;
        other.maintain().await?;
        for number in [2, 1, 0] {
            assert_eq!(
                told(&send(&store, writer, number, &five).await?),
                (Fenced, 1, vec![5])
            );
        }
    }
    for unknown in [writer.get() ^ (1 << 40), u64::MAX].map(WriterId::new) {
        assert_eq!(
            told(&send(&store, unknown, 1, &five).await?),
            (Fenced, 0, vec![5])
        );
        store.retire_writer(unknown, Release).await?;
    }
    Ok(())
}

/// As when a journal and its copy both go on after a retirement. It revives no retired writer.
pub async fn a_chunk_can_open_its_writer_once(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let store = &processes[0];
    let writer = store.store().writers()?.open_writer().await?.successor();
    assert!(writer.get() < 1 << 53);
    let open = move |it: Counters, _| async move {
        let chunk = Chunk::new(writer, 1, vec![(key("k"), 5)], vec![key("k")])?;
        it.store().writers()?.settle(&chunk.opening_writer()).await
    };
    let answers = race(&processes, 4, open).await?;
    let first = answers.iter().filter(|it| it.disposition() == Applied);
    assert_eq!(first.count(), 1, "{answers:?}");
    store.retire_writer(writer, Release).await?;
    assert_eq!(told(&open(store.clone(), 0).await?), (Fenced, 1, vec![5]));
    Ok(())
}

/// A chunk that does not apply leaves it, and so does a retirement.
pub async fn the_last_chunks_tag_is_kept(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let writer = store.store().writers()?.open_writer().await?;
    let send = async |number, tag| {
        let chunk = Chunk::new(writer, number, Vec::new(), Vec::new())?.with_tag(tag);
        store
            .store()
            .writers()?
            .settle(&chunk)
            .await
            .map(|it| it.tag())
    };
    assert_eq!(send(0, 7).await?, None);
    assert_eq!(send(1, 0).await?, Some(0));
    assert_eq!(send(1, 7).await?, Some(0));
    assert_eq!(send(2, u32::MAX).await?, Some(u32::MAX));
    store.retire_writer(writer, Release).await?;
    assert_eq!(send(3, 7).await?, Some(u32::MAX));
    Ok(())
}

/// As when a flush that timed out is still running while it is resent.
pub async fn racing_resends_apply_once(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    let writer = processes[0].store().writers()?.open_writer().await?;
    for number in 1..=5 {
        let resend = |it, _| async move { send(&it, writer, number, &[(key("k"), 10)]).await };
        let answers = race(&processes, 6, resend).await?;
        let first = answers.iter().filter(|it| it.disposition() == Applied);
        assert_eq!(first.count(), 1, "{answers:?}");
        for (_, mark, values) in answers.iter().map(told) {
            assert_eq!((mark, values), (number, vec![10 * number as i64]));
        }
    }
    Ok(())
}

/// On the same new keys, and against ordinary writes.
pub async fn racing_writers_are_conserved(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    race(&processes, 4, async |store, _| {
        let writer = store.store().writers()?.open_writer().await?;
        for number in 1..=8 {
            let deltas = [(key(number), 1), (key("hot"), 1)];
            assert_eq!(
                send(&store, writer, number, &deltas).await?.disposition(),
                Applied
            );
            assert!(store.add_capped(&key("hot"), 1, 64).await?.is_applied());
        }
        Ok(())
    })
    .await?;
    let keys: Vec<Key> = (1..=8).map(key).collect();
    expect_totals(&processes, &Vec::from_iter(keys.iter().zip([4; 8]))).await?;
    expect_totals(&processes, &[(&key("hot"), 64)]).await
}

/// More keys than one statement has parameters for, inserted and then updated.
pub async fn a_large_chunk_of_awkward_keys_applies(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let mut keys: Vec<Key> = (0..9_000).map(|id| key(format!("#{id}"))).collect();
    keys.extend(['a', 'b'].map(|last| key(incompressible(ID_BYTES, last))));
    for text in awkward() {
        keys.extend([key(text), Key::from_parts(text, text, "i")?]);
    }
    let mut deltas: Vec<(Key, i64)> = keys.into_iter().zip(1..).collect();
    // No float holds these.
    deltas.extend([(key("high"), i64::MAX / 2), (key("low"), -(i64::MAX / 2))]);
    let writer = store.store().writers()?.open_writer().await?;
    for number in 1..=2 {
        let values = deltas.iter().map(|(_, delta)| delta * number as i64);
        let answer = send(&store, writer, number, &deltas).await?;
        assert!(
            told(&answer) == (Applied, number, values.collect()),
            "chunk {number} is wrong"
        );
    }
    Ok(())
}
