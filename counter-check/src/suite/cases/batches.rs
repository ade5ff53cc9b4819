//! The meaning of each call, with the right answers written out.

use counter_core::{Batch, ErrorKind, Key, Outcome, Reason, Refusal, Result};

use crate::suite::{
    fixture::{Fixture, failure, key, tagged},
    mirror::{Call, Mirror},
};

fn values(outcome: &Outcome) -> Vec<(&Key, i64)> {
    let readings = outcome.readings().iter();
    readings.map(|(key, it)| (key, it.value())).collect()
}

/// Both read 0, and the reading tells which it is.
pub async fn absent_differs_from_a_written_zero(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let keys = [
        "added", "recorded", "set", "undone", "removed", "refused", "required", "new",
    ];
    let keys = keys.map(key);
    let [added, recorded, set, undone, removed, refused, required, _] = &keys;
    assert_eq!(store.add(added, 0).await?, 0);
    store.record(recorded, 0).await?;
    store.set(set, 0).await?;
    store.record(undone, 4).await?;
    store.record(undone, -4).await?;
    store.record(removed, 4).await?;
    store.remove(removed).await?;
    assert!(!store.add_capped(refused, 1, 0).await?.is_applied());
    let check = Batch::new().require(required, 0..=0);
    assert!(store.apply(check).await?.is_applied());
    for _before_and_after_a_flush in 0..2 {
        for (index, key) in keys.iter().enumerate() {
            let reading = store.read(key).await?;
            assert_eq!((reading.value(), reading.exists()), (0, index < 4), "{key}");
        }
        store.flush().await?;
    }
    Ok(())
}

/// Each operation sees those before it, and a refusal undoes them all.
pub async fn a_batch_applies_in_order_or_not_at_all(fixture: &Fixture) -> Result<()> {
    let (store, a, b) = (fixture.open().await?, tagged("a"), tagged("b"));
    let batch = Batch::new().add(&b, 2).set(&a, 5).require(&b, 2..3);
    let applied = store.apply(batch.add(&a, 1)).await?;
    assert_eq!(applied.refusal(), None);
    assert_eq!(values(&applied), [(&b, 2), (&a, 6)]);

    let batch = Batch::new().join(&a, "m").remove(&b).require(&a, ..7);
    let refused = store.apply(batch.add_capped(&b, 9, 1)).await?;
    assert_eq!(refused.refusal(), Some(Refusal::new(2, Reason::OutOfRange)));
    assert_eq!(values(&refused), [(&a, 6), (&b, 2)]);
    assert_eq!(store.get_many(&[a.clone(), b]).await?, [6, 2]);
    assert!(store.join(&a, "m").await?.is_applied());

    let empty = store.apply(Batch::new()).await?;
    assert!(empty.is_applied() && empty.readings().is_empty());
    Ok(())
}

/// A bound can be reached, and never stops a move towards it.
pub async fn caps_and_floors_bind_only_their_own_adds(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    let told = |outcome: Outcome| (outcome.reason(), outcome.value());
    store.record(&k, 98).await?;
    let cap = Some(Reason::Cap);
    assert_eq!(told(store.add_capped(&k, 4, 100).await?), (cap, 98));
    assert_eq!(told(store.add_capped(&k, 2, 100).await?), (None, 100));
    assert_eq!(store.add(&k, 5).await?, 105);
    assert_eq!(told(store.add_capped(&k, 0, 100).await?), (None, 105));
    assert_eq!(told(store.add_capped(&k, -1, 100).await?), (None, 104));

    let floor = Some(Reason::Floor);
    assert_eq!(told(store.add_floored(&k, -105, 0).await?), (floor, 104));
    assert_eq!(told(store.add_floored(&k, -104, 0).await?), (None, 0));
    assert_eq!(store.add(&k, -5).await?, -5);
    assert_eq!(told(store.add_floored(&k, 1, 0).await?), (None, -4));
    Ok(())
}

/// Clearing up after `remove` neither brings old members back nor takes new ones.
pub async fn members_survive_set_and_not_remove(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    let (already, stranger) = (Some(Reason::AlreadyMember), Some(Reason::NotMember));
    let both = Batch::new().join(&k, "a").join(&k, "b");
    assert_eq!(store.apply(both).await?.value(), 2);
    assert!(store.join(&key("other"), "a").await?.is_applied());
    store.set(&k, 0).await?;
    store.maintain().await?;
    assert_eq!(store.join(&k, "a").await?.reason(), already);

    store.remove(&k).await?;
    assert_eq!(store.join(&k, "a").await?.value(), 1);
    store.maintain().await?;
    assert_eq!(store.join(&k, "a").await?.reason(), already);
    assert_eq!(store.leave(&k, "b").await?.reason(), stranger);

    let again = Batch::new().join(&k, "c").remove(&k).join(&k, "a");
    assert_eq!(store.apply(again).await?.refusal(), None);
    assert_eq!(store.leave(&k, "c").await?.reason(), stranger);
    store.remove(&k).await?;
    store.maintain().await?;
    assert_eq!(store.add(&k, 1).await?, 1);
    assert_eq!(store.leave(&k, "a").await?.reason(), stranger);
    assert_eq!(store.join(&key("other"), "a").await?.reason(), already);
    Ok(())
}

/// A refusal is replayed too, and other operations under the token are an error.
pub async fn a_token_has_one_outcome(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, tagged("k"));
    let take = |token| Batch::new().add_capped(&k, 2, 3).token(token);
    let told = |outcome: Outcome| (outcome.reason(), outcome.value(), outcome.is_replay());
    let cap = Some(Reason::Cap);
    assert_eq!(told(store.apply(take("won")).await?), (None, 2, false));
    assert_eq!(told(store.apply(take("lost")).await?), (cap, 2, false));
    store.remove(&k).await?;
    store.maintain().await?;
    assert_eq!(told(store.apply(take("won")).await?), (None, 2, true));
    assert_eq!(told(store.apply(take("lost")).await?), (cap, 2, true));

    for other in [
        Batch::new().add_capped(&k, 1, 3),
        Batch::new().add_capped(&k, 2, 4),
        Batch::new().add_capped(&tagged("other"), 2, 3),
        Batch::new(),
    ] {
        // A token is known only within its partition.
        if store.partitions().of_batch(&other)? == store.partitions().of(&k) {
            let misuse = store.apply(other.token("won")).await;
            assert_eq!(failure(misuse), Some(ErrorKind::Invalid));
        }
    }
    assert_eq!(store.get_many(&[k.clone(), tagged("other")]).await?, [0, 0]);
    assert_eq!(told(store.apply(take("won")).await?), (None, 2, true));
    Ok(())
}

/// By a look-up, and with the error for other operations. A store may refuse look-ups as unsupported.
pub async fn a_tokens_first_outcome_is_told(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    match store.token_use("won").await {
        Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(()),
        unused => assert_eq!(unused?, None),
    }
    let take = |cap, token| Batch::new().add_capped(&k, 2, cap).token(token);
    for (token, is_applied) in [("won", true), ("lost", false)] {
        assert_eq!(store.apply(take(3, token)).await?.is_applied(), is_applied);
        let first = store.token_use(token).await?.expect("the token is known");
        let values = Vec::from_iter(first.readings().iter().map(|it| it.value()));
        assert_eq!((first.is_applied(), values), (is_applied, vec![2]));
        let raised = store
            .apply(take(100, token))
            .await
            .expect_err("another cap");
        assert_eq!(raised.first_use(), Some(&first));
    }
    store
        .store()
        .records()?
        .forget_tokens(&["lost".into()])
        .await?;
    assert!(store.apply(take(3, "won")).await?.is_replay());
    assert_eq!(store.get(&k).await?, 2);
    Ok(())
}

/// Through removal, clearing up and rebirth. A buffered store is held to the values alone.
pub async fn versions_never_fall(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let (busy, quiet) = (key("busy"), key("quiet"));
    let add = |key| Call::Apply(Batch::new().add(key, 1));
    let remove = |key| Call::Apply(Batch::new().remove(key));
    let rebirth = Call::Apply(Batch::new().remove(&busy).set(&busy, 9));
    #[rustfmt::skip]
    let calls = [
        add(&busy), add(&busy), add(&busy), add(&quiet), remove(&busy), add(&busy), rebirth,
        remove(&busy), Call::Maintain, remove(&quiet), Call::Maintain,
        add(&busy), Call::Record(quiet.clone(), 1),
    ];
    for call in calls {
        mirror.expect(&store, call).await;
        let both = Call::Read(vec![busy.clone(), quiet.clone()]);
        mirror.expect(&store, both).await;
    }
    Ok(())
}

/// With repeats, absent keys, no keys, and more keys than one statement takes.
pub async fn reads_keep_their_order(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let batch = (1..=20).fold(Batch::new(), |batch, id| batch.add(&tagged(id), id));
    assert!(store.apply(batch).await?.is_applied());
    let ids = || (0..2_500).rev().chain([7, 3, 7]);
    let keys: Vec<Key> = ids().map(tagged).collect();
    let expected: Vec<i64> = ids().map(|id| if id <= 20 { id } else { 0 }).collect();
    assert!(store.get_many(&keys).await? == expected, "wrong values");
    assert_eq!(store.get_many(&[]).await?, [0; 0]);
    Ok(())
}

/// Even for a key that it has in memory. Closing again is fine.
pub async fn a_closed_store_refuses_calls(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, key("k"));
    store.record(&k, 1).await?;
    assert_eq!(store.get(&k).await?, 1);
    store.clone().close().await?;
    let closed = Some(ErrorKind::Closed);
    assert_eq!(failure(store.record(&k, 1).await), closed, "record");
    assert_eq!(failure(store.add(&k, 1).await), closed, "add");
    assert_eq!(failure(store.join(&k, "m").await), closed, "join");
    assert_eq!(failure(store.get(&k).await), closed, "get");
    assert_eq!(failure(store.flush().await), closed, "flush");
    store.close().await
}
