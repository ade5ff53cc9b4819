//! What an operator asks about a whole store.

use counter_core::{Batch, CounterStore, Key, Selection};

use crate::databases::{Place, key, on_databases};

on_databases!([
    selections_are_those_with_counters,
    members_are_seen_until_they_are_forgotten,
    status_counts_rows_and_silent_writers,
] on sqlite, postgres, mysql);

async fn selections_are_those_with_counters(place: Place) {
    let (store, counters) = place.open().await;
    let stored = [
        ("B", ""),
        ("a", ""),
        ("a", "1"),
        ("a", "2"),
        ("a ", "1"),
        ("é", ""),
    ];
    for (name, period) in stored.into_iter().chain([("a", "gone"), ("c", "")]) {
        let key = |id| Key::from_parts(name, period, id).unwrap();
        let mut batch = Batch::new().add(&key("x"), 1).add(&key("y"), 1);
        if !stored.contains(&(name, period)) {
            batch = batch.remove(&key("x")).remove(&key("y"));
        }
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
    for (name, expected) in [
        (None, &stored[..]),
        (Some("a"), &stored[1..4]),
        (Some("c"), &[]),
    ] {
        let found = store.selections(name).await.unwrap();
        let found = found.iter().map(|it| (it.parts().0, it.parts().1));
        assert_eq!(Vec::from_iter(found), expected);
    }
}

async fn members_are_seen_until_they_are_forgotten(place: Place) {
    let (store, counters) = place.open().await;
    let all = Selection::new("n");
    assert!(counters.join(&key("a1"), "u").await.unwrap().is_applied());
    assert!(store.has_members(&all).await.unwrap());
    assert!(
        !store
            .has_members(&all.clone().with_prefix("b"))
            .await
            .unwrap()
    );
    assert_eq!(counters.purge_members(&all).await.unwrap(), 1);
    assert!(!store.has_members(&all).await.unwrap());
    assert_eq!(counters.maintain().await.unwrap().members, 1);
    assert_eq!(place.count("members").await, 0);
    assert_eq!(counters.get(&key("a1")).await.unwrap(), 1);
}

async fn status_counts_rows_and_silent_writers(place: Place) {
    let (store, counters) = place.open().await;
    let batch = Batch::new()
        .join(&key(1), "u")
        .join(&key(1), "v")
        .add(&key(2), 1);
    drop(
        counters
            .apply(batch.remove(&key(3)).token("t"))
            .await
            .unwrap(),
    );
    store
        .writers()
        .unwrap()
        .retire_writer(
            store.writers().unwrap().open_writer().await.unwrap(),
            counter_core::Retirement::Release,
        )
        .await
        .unwrap();
    store.writers().unwrap().open_writer().await.unwrap();
    place
        .application()
        .await
        .run("UPDATE @writers SET seen_ms = seen_ms - 3600000")
        .await;
    store.writers().unwrap().open_writer().await.unwrap();
    let status = store.status().await.unwrap();
    assert_eq!(
        (status.format, status.store_id),
        (2, store.records().unwrap().store_id().unwrap())
    );
    assert_eq!(
        [
            status.counters,
            status.tombstones,
            status.members,
            status.tokens
        ],
        [2, 1, 2, 1]
    );
    assert_eq!([status.writers, status.silent_writers], [2, 1]);
}
