//! What a store keeps of its writers, and tells them, apart from their counts.

use std::time::Duration;

use counter_core::{
    Liveness, Origin, Result,
    Retirement::Release,
    settle::{
        Chunk,
        Disposition::{Applied, Skipped},
    },
};

use crate::suite::{
    fixture::{Fixture, key},
    model::Model,
};

/// Whether or not its chunk applies, and until the writer is retired. A heartbeat changes no count.
pub async fn a_writers_last_origin_is_kept(fixture: &Fixture) -> Result<()> {
    let ([store, other], mut model) = (fixture.open_many().await?, Model::new());
    let (backend, hour) = (store.store().writers()?, Duration::from_secs(3_600));
    let (writer, mute) = (backend.open_writer().await?, backend.open_writer().await?);
    model.open_writer(writer);
    model.open_writer(mute);
    let first = Origin::new("web-1".into(), 7, None, hour);
    let journal = Some("/var/lib/计数 'a'\\b".into());
    let second = Origin::new("wéb-2".into(), u32::MAX, journal, 2 * hour);
    let listed = async || {
        let writers = other.writers().await?.into_iter();
        Result::<Vec<_>>::Ok(writers.map(|it| (it.id(), it.origin().cloned())).collect())
    };
    let steps = [
        (0, None),
        (0, Some(&first)),
        (1, None),
        (2, Some(&second)),
        (2, Some(&first)),
        (0, Some(&second)),
    ];
    for (number, origin) in steps {
        let chunk = Chunk::new(writer, number, vec![(key("k"), 1)], Vec::new())?;
        let chunk = origin.into_iter().cloned().fold(chunk, Chunk::with_origin);
        backend.settle(&chunk).await?;
        model.hear(writer, origin);
        assert_eq!(listed().await?, model.writers(), "after chunk {number}");
    }
    assert_eq!(store.get(&key("k")).await?, 2);
    let mut writers = other.writers().await?;
    writers.sort_by_key(|it| it.id() == mute);
    let liveness = Vec::from_iter(writers.iter().map(|it| it.liveness()));
    assert_eq!(liveness, [Liveness::Alive, Liveness::Unknown]);

    other.retire_writer(writer, Release).await?;
    model.retire(writer, Release);
    let late = Chunk::new(writer, 0, Vec::new(), Vec::new())?;
    backend.settle(&late.with_origin(first.clone())).await?;
    model.hear(writer, Some(&first));
    assert_eq!(listed().await?, model.writers());
    Ok(())
}

/// A writer is told of a request to flush until it says that it has met it, and cannot meet one early.
pub async fn requests_to_flush_match_the_model(fixture: &Fixture) -> Result<()> {
    let ([store, other], mut model) = (fixture.open_many().await?, Model::new());
    let writers = [
        store.store().writers()?.open_writer().await?,
        store.store().writers()?.open_writer().await?,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for step in 0..60 {
        let writer = writers[random.usize(..2)];
        let (asked, _) = model.flushes(writer);
        if random.bool() {
            let request = other.store().writers()?.ask_to_flush(writer).await?;
            assert!(request > asked, "step {step}: {request} after {asked}");
            model.ask_to_flush(writer, request);
        }
        let met = random.u64(..=asked + 2);
        let heartbeat = Chunk::new(writer, 0, Vec::new(), Vec::new())?.with_flush_done(met);
        let answer = store.store().writers()?.settle(&heartbeat).await?;
        model.hear_flushed(writer, met);
        let (asked, done) = model.flushes(writer);
        let open = (asked > done).then_some(asked);
        assert_eq!(answer.flush_request(), open, "step {step}");
        for listed in other.writers().await? {
            let (_, done) = model.flushes(listed.id());
            assert_eq!(listed.flushes_done(), done, "step {step}");
        }
    }
    Ok(())
}

/// A chunk with zero patience applies where nothing is locked, and a probe creates no counter.
pub async fn free_keys_are_never_called_locked(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let writer = store.store().writers()?.open_writer().await?;
    let keys = [key("written"), key("absent")];
    for (number, disposition) in [(0, Skipped), (1, Applied), (1, Skipped), (2, Applied)] {
        let chunk = Chunk::new(writer, number, vec![(keys[0].clone(), 1)], Vec::new())?;
        let chunk = chunk
            .with_patience(Duration::ZERO)
            .with_probes(keys.to_vec())?;
        let answer = store.store().writers()?.settle(&chunk).await?;
        assert_eq!(
            (answer.disposition(), answer.locked()),
            (disposition, &[][..])
        );
    }
    assert_eq!(store.get(&keys[0]).await?, 2);
    assert!(!store.read(&keys[1]).await?.exists());
    Ok(())
}
