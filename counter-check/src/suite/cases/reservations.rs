//! The steps of a reservation, as operations of a batch.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Key, OnExpiry, OpenReservation, Reason::*, Result, limits};

use crate::suite::{
    fixture::{Fixture, HOUR, expect_totals, failure, key, race, tagged, units},
    mirror::{Call, Mirror},
    texts::{awkward, incompressible},
};

/// A store that cannot keep reservations says so before it writes, and other batches go on.
pub async fn a_reservation_is_kept_or_refused_whole(fixture: &Fixture) -> Result<()> {
    let processes = [fixture.open().await?];
    let kept = race(&processes, 8, async |store, task| {
        let add = Batch::new().add(&key("k"), 1);
        if task % 2 == 0 {
            return store.apply(add.require(&key("k"), ..)).await.map(|_| 0);
        }
        match store
            .apply(add.reserve(&key("k"), task.to_string(), 1, 99, HOUR))
            .await
        {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(0),
            outcome => Ok(i64::from(outcome?.is_applied())),
        }
    });
    let kept: i64 = kept.await?.iter().sum();
    assert_eq!(units(&processes[0], &key("k")).await?, (4 + kept, kept));
    Ok(())
}

/// Every cap check counts them, and a commit counts even above the estimate and the cap.
pub async fn reserved_units_are_held_until_they_are_committed(fixture: &Fixture) -> Result<()> {
    let (store, k, new) = (fixture.open().await?, &key("k"), Batch::new);
    let steps = [
        (new().reserve(k, "a", 11, 10, HOUR), Some(Cap), (0, 0)),
        (new().reserve(k, "a", 6, 10, HOUR), None, (0, 6)),
        (
            new().reserve(k, "b", 5, 10, HOUR),
            Some(HeldElsewhere),
            (0, 6),
        ),
        (new().reserve(k, "b", 4, 10, HOUR), None, (0, 10)),
        (new().add_capped(k, 1, 10), Some(HeldElsewhere), (0, 10)),
        (new().join_capped(k, "m", 10), Some(HeldElsewhere), (0, 10)),
        (new().commit(k, "a", 2), None, (2, 4)),
        (new().reserve(k, "c", 4, 10, HOUR), None, (2, 8)),
        (new().commit(k, "b", None), None, (6, 4)),
        (new().commit(k, "c", 9), None, (15, 0)),
        (new().reserve(k, "d", 1, 10, HOUR), Some(Cap), (15, 0)),
    ];
    for (batch, reason, expected) in steps {
        let outcome = store.apply(batch.clone()).await?;
        assert_eq!(
            (outcome.reason(), outcome.is_late()),
            (reason, false),
            "{batch:?}"
        );
        assert_eq!(units(&store, k).await?, expected, "{batch:?}");
    }
    Ok(())
}

/// Each step after each way of ending, with and without a token. The first ending stands.
pub async fn every_step_meets_every_state(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let steps: [fn(Batch, &Key) -> Batch; 8] = [
        |batch, k| batch.reserve(k, "r", 5, 9, HOUR),
        |batch, k| batch.reserve_charging(k, "r", 5, 9, HOUR),
        |batch, k| batch.commit(k, "r", 3),
        |batch, k| batch.cancel(k, "r"),
        |batch, k| batch.abandon(k, "r"),
        |batch, k| batch.commit(k, "r", 8),
        |batch, k| batch.extend(k, "r", HOUR),
        |batch, k| batch.reserve(k, "r", 4, 9, HOUR),
    ];
    let pasts: [&[usize]; 8] = [
        &[],
        &[3],
        &[0],
        &[0, 2],
        &[0, 3],
        &[0, 4],
        &[1, 4],
        &[1, 4, 2],
    ];
    for (index, past) in pasts.into_iter().enumerate() {
        let keys = Vec::from_iter((0..steps.len()).map(|it| key(format!("{index}:{it}"))));
        for step in past {
            mirror
                .expect(
                    &store,
                    Call::Apply(keys.iter().fold(Batch::new(), steps[*step])),
                )
                .await;
        }
        for (number, (k, step)) in keys.iter().zip(steps).enumerate() {
            let batch = match step(Batch::new(), k) {
                batch if (index + number) % 2 == 0 => batch.token(k.id()),
                batch => batch,
            };
            for call in [
                Call::Apply(batch.clone()),
                Call::Apply(batch),
                Call::Entry(k.clone()),
            ] {
                mirror.expect(&store, call).await;
            }
        }
        mirror.expect(&store, Call::Read(keys)).await;
    }
    Ok(())
}

/// So a retry of a whole batch pays nothing twice, and is not told that the cap is spent.
pub async fn a_repeated_step_refuses_its_batch_before_any_cap(fixture: &Fixture) -> Result<()> {
    let (processes, k, fee) = (
        fixture.open_many::<2>().await?,
        &tagged("k"),
        &tagged("fee"),
    );
    let reserve = Batch::new()
        .add_capped(fee, 1, 1)
        .reserve(k, "r", 5, 5, HOUR);
    let commit = Batch::new().add(fee, 10).commit(k, "r", 4);
    for (batch, reason) in [(reserve, AlreadyReserved), (commit, AlreadyCommitted)] {
        assert!(processes[0].apply(batch.clone()).await?.is_applied());
        let refusal = processes[1].apply(batch).await?.refusal();
        assert_eq!(
            refusal.map(|it| (it.operation(), it.reason())),
            Some((1, reason))
        );
    }
    let repeat = processes[1].commit(std::slice::from_ref(k), "r", 4).await?;
    assert!(repeat.is_applied() && repeat.is_replay());
    expect_totals(&processes, &[(k, 4), (fee, 11)]).await
}

/// The caller gave up and cancelled, and its first request arrives after all.
pub async fn a_cancel_bars_a_delayed_reserve(fixture: &Fixture) -> Result<()> {
    let ([store, other], keys) = (fixture.open_many().await?, [key("k")]);
    store.cancel(&keys, "r").await?;
    let delayed = other
        .apply(Batch::new().reserve(&keys[0], "r", 1, 9, HOUR))
        .await?;
    assert_eq!(delayed.reason(), Some(ReservationEnded));
    assert_eq!(store.entry(&keys[0]).await?, None);
    Ok(())
}

/// They outlast maintenance too, which clears away what removed counters leave behind.
pub async fn set_and_remove_keep_reservations(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let (k, new) = (&key("k"), Batch::new);
    let reserve = |batch: Batch, id| batch.reserve(k, id, 2, 8, HOUR);
    let batches = [
        ["a", "b", "c", "d"].into_iter().fold(new(), reserve),
        new().set(k, 1),
        new().remove(k),
        new().reserve(k, "e", 1, 8, HOUR),
        new().cancel(k, "a").extend(k, "b", HOUR).abandon(k, "c"),
        new().commit(k, "d", 0),
        new().remove(k).commit(k, "b", None).remove(k),
        new().commit(k, "b", None),
        new().commit(k, "c", 1),
    ];
    for batch in batches {
        for call in [
            Call::Apply(batch),
            Call::Maintain,
            Call::Read(vec![k.clone()]),
            Call::Entry(k.clone()),
        ] {
            mirror.expect(&store, call).await;
        }
    }
    Ok(())
}

/// Each limit is met exactly, and then passed.
pub async fn bad_reservations_change_nothing(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, &key("k"));
    let (add, tick) = (|| Batch::new().add(k, 1), Duration::from_nanos(1));
    let longest = incompressible(limits::RESERVATION_BYTES, 'a');
    let reserve = add().reserve(k, &longest, 2, 9, limits::LONGEST_RESERVATION);
    assert!(store.apply(reserve).await?.is_applied());
    let invalid = [
        add().reserve(k, "r", 0, 9, HOUR),
        add().reserve(k, "r", -1, 9, HOUR),
        add().reserve(k, "r", 1, 9, Duration::from_millis(1) - tick),
        add().reserve(k, "r", 1, 9, limits::LONGEST_RESERVATION + tick),
        add().reserve(k, "", 1, 9, HOUR),
        add().reserve(k, "a\0b", 1, 9, HOUR),
        add().reserve(k, &longest, 3, 9, HOUR),
        add().cancel(k, format!("{longest}a")),
        add().extend(k, &longest, Duration::ZERO),
        add().extend(k, &longest, Duration::MAX),
        add().commit(k, &longest, -1),
        add().commit(k, &longest, i64::MAX),
        add().set(k, i64::MIN).reserve(k, "r", i64::MAX, 9, HOUR),
    ];
    for batch in invalid {
        assert_eq!(
            failure(store.apply(batch.clone()).await),
            Some(ErrorKind::Invalid),
            "{batch:?}"
        );
        assert_eq!(units(&store, k).await?, (1, 2), "{batch:?}");
    }
    Ok(())
}

/// Awkward ids stay distinct, and an ended reservation is not listed.
pub async fn open_reservations_are_paged(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let keys = [
        key("a"),
        key("a "),
        Key::from_parts("n", "p", "a")?,
        Key::new("nn", "a")?,
    ];
    let mut batch = Batch::new();
    for (index, id) in awkward().into_iter().enumerate() {
        batch = batch.reserve(&keys[0], id, index as i64 + 1, i64::MAX, HOUR);
    }
    for k in &keys[1..] {
        batch = batch
            .reserve_charging(k, "x", 1, 9, 2 * HOUR)
            .reserve(k, "y", 1, 9, HOUR);
    }
    let end = Batch::new()
        .cancel(&keys[0], "a")
        .commit(&keys[1], "y", 1)
        .abandon(&keys[2], "y");
    let lists =
        [("n", 7), ("nn", 1), ("N", 1)].map(|(name, page)| Call::Reservations(name.into(), page));
    for call in [Call::Apply(batch), Call::Apply(end)]
        .into_iter()
        .chain(lists)
    {
        mirror.expect(&store, call).await;
    }
    let all = store
        .reservations_page(None, None, limits::SCAN_ROWS)
        .await?;
    assert_eq!(all.len(), awkward().len() + 3);
    let has_its_time = |it: &OpenReservation| {
        let ttl = if it.on_expiry() == OnExpiry::Charge {
            2 * HOUR
        } else {
            HOUR
        };
        (ttl - HOUR / 2..ttl + Duration::from_secs(1)).contains(&it.time_left())
    };
    assert!(all.iter().all(has_its_time), "{all:?}");
    let last = store
        .reservations_page(None, all.iter().nth_back(2), 9)
        .await?;
    assert!(last.iter().map(|it| it.key()).eq([&keys[3]; 2]), "{last:?}");
    let too_many = store
        .reservations_page(None, None, limits::SCAN_ROWS + 1)
        .await;
    assert_eq!(failure(too_many), Some(ErrorKind::Invalid));
    Ok(())
}

/// No commit exceeds its estimate, so no reading may show more than the cap.
pub async fn concurrent_reservers_never_pass_a_cap(fixture: &Fixture) -> Result<()> {
    const CAP: i64 = 60;
    let processes = fixture.open_many::<2>().await?;
    let spent = race(&processes, 24, async |store, task| {
        let (keys, mut spent) = ([tagged(task % 2), tagged(1 - task % 2)], 0);
        for round in 0..4 {
            let id = format!("{task}:{round}");
            let reserve = |batch: Batch, key| batch.reserve(key, &id, 7, CAP, HOUR);
            let outcome = store.apply(keys.iter().fold(Batch::new(), reserve)).await?;
            for (_, it) in outcome.readings() {
                assert!(it.value() + it.held() <= CAP, "the cap was passed: {it:?}");
            }
            match outcome.is_applied() {
                true if (task + round) % 4 == 3 => store.cancel(&keys, &id).await?,
                true => spent += 2 * i64::from(store.commit(&keys, &id, 2).await?.is_applied()),
                false => {}
            }
        }
        Ok(spent)
    });
    let spent: i64 = spent.await?.iter().sum();
    assert!((1..=CAP).contains(&spent), "{spent} units were spent");
    assert_eq!(
        processes[0].entry(&tagged(0)).await?.map(|it| it.held()),
        Some(0)
    );
    expect_totals(&processes, &[(&tagged(0), spent), (&tagged(1), spent)]).await
}

/// Of many that reserve one id, one does. Of many that end it, the first decides.
pub async fn racing_endings_count_once(fixture: &Fixture) -> Result<()> {
    let (processes, mut total) = (fixture.open_many::<2>().await?, 0);
    for round in 0..4 {
        let reserved = race(&processes, 6, move |store, _| async move {
            store
                .apply(Batch::new().reserve(&key("k"), round.to_string(), 5, 99, HOUR))
                .await
        });
        assert_eq!(super::concurrent::applied(&reserved.await?), 1);
        let counted = race(&processes, 8, move |store, task| async move {
            let (k, id) = (key("k"), round.to_string());
            if task == 2 * round {
                return store.cancel(&[k], &id).await.map(|()| false);
            }
            Ok(store
                .apply(Batch::new().commit(&k, id, 3))
                .await?
                .is_applied())
        });
        total += 3 * i64::from(counted.await?.contains(&true));
    }
    assert_eq!(
        processes[0].entry(&key("k")).await?.map(|it| it.held()),
        Some(0)
    );
    expect_totals(&processes, &[(&key("k"), total)]).await
}
