//! A recount never spoils a count that is right.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Counters, ErrorKind, Key, Origin, Retirement, Selection, settle::Chunk};
use counter_memory::{WriteBehind, WriteBehindConfig};
use counter_sql::{Recount, SqlStore, Verdict};

use crate::{
    databases::{Database, Place, eventually, key, on_databases},
    reconcile::{by_draw, changes, with_entrants},
};

on_databases!([
    buffered_adds_are_not_counted_twice,
    a_dead_writer_stops_it_until_retired,
    a_counter_written_beside_its_rows_is_left_alone,
    ids_without_a_row_are_named_and_left_alone,
    a_row_for_several_counters_or_none_changes_nothing,
    more_differences_than_fit_in_memory_are_corrected,
] on sqlite, postgres, mysql);

pub(crate) async fn verdicts(store: &SqlStore, recount: &Recount) -> Vec<Verdict> {
    let mut all = Vec::new();
    store.audit(recount, |it| all.push(it)).await.unwrap();
    all
}

async fn buffered_adds_are_not_counted_twice(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 100)]).await;
    let slow = WriteBehindConfig::new()
        .journal(place.folder.path().join("journal"))
        .flush_interval(Duration::from_secs(3_600));
    let buffer = Counters::new(WriteBehind::open(place.open().await.1, slow).await.unwrap());
    buffer.record(&key(1), 100).await.unwrap();
    assert_eq!(counters.get(&key(1)).await.unwrap(), 0);
    assert_eq!(verdicts(&store, &by_draw(&place)).await, []);
    buffer.close().await.unwrap();
    assert_eq!(counters.get(&key(1)).await.unwrap(), 100);
}

async fn a_dead_writer_stops_it_until_retired(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 100)]).await;
    let writer = counters
        .store()
        .writers()
        .unwrap()
        .open_writer()
        .await
        .unwrap();
    let origin = Origin::new("web-1".into(), 7, None, Duration::from_millis(1));
    let last = Chunk::new(writer, 0, Vec::new(), Vec::new()).unwrap();
    counters
        .store()
        .writers()
        .unwrap()
        .settle(&last.with_origin(origin))
        .await
        .unwrap();
    eventually("the writer counts as dead", async || {
        counters.writers().await.unwrap()[0].liveness() == counter_core::Liveness::Dead
    })
    .await;

    let error = store.reconcile(&by_draw(&place)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied);
    assert!(error.message().contains("process 7 on web-1"), "{error}");
    assert_eq!(counters.get(&key(1)).await.unwrap(), 0);
    counters
        .retire_writer(writer, Retirement::Charge)
        .await
        .unwrap();
    let corrections = store.reconcile(&by_draw(&place)).await.unwrap();
    assert_eq!(changes(&corrections), [("1", 0, 100)]);
}

/// The writer always has one row that it has yet to count, so every look finds a difference.
async fn a_counter_written_beside_its_rows_is_left_alone(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 1), (2, 5)]).await;
    let (finished, mut application) = (AtomicBool::new(false), place.application().await);
    let writer = async {
        let mut rows = 1;
        while !finished.load(Relaxed) {
            application
                .run(&format!("INSERT INTO @rows VALUES (1, {rows})"))
                .await;
            counters.add(&key(1), 1).await.unwrap();
            rows += 1;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        counters.add(&key(1), 1).await.unwrap();
        rows
    };
    let recount = async {
        let all = verdicts(&store, &by_draw(&place).pause(Duration::from_secs(3))).await;
        finished.store(true, Relaxed);
        all
    };
    let (rows, verdicts) = tokio::join!(writer, recount);
    assert_eq!(verdicts.last(), Some(&Verdict::Busy { key: key(1) }));
    assert_eq!(
        counters.get_many(&[key(1), key(2)]).await.unwrap(),
        [rows, 5]
    );
}

async fn ids_without_a_row_are_named_and_left_alone(place: Place) {
    let (store, counters) = place.open().await;
    counters.set(&key(7), 70).await.unwrap();
    let recount = Recount::of_selection(&Selection::new("n"), "SELECT 8, 80");
    let all = verdicts(&store, &recount.pause(Duration::ZERO)).await;
    let absent = Verdict::Absent {
        key: key(7),
        value: 70,
    };
    assert_eq!((all.len(), all.last()), (2, Some(&absent)));
    assert_eq!(
        counters.get_many(&[key(7), key(8)]).await.unwrap(),
        [70, 80]
    );
}

async fn a_row_for_several_counters_or_none_changes_nothing(place: Place) {
    let (store, counters) = place.open().await;
    let daily = Key::from_parts("daily", "2026-12-25", "a").unwrap();
    let stored = [key("Rust"), key("rust"), key("007"), key("café"), daily];
    for key in &stored {
        counters.set(key, 1).await.unwrap();
    }
    let all = Selection::new("n");
    let mut cases = vec![
        (all.clone(), "SELECT 'Rust', 2", "could stand for"),
        (all.clone(), "SELECT 7, 1", "could stand for"),
        (all.clone(), "SELECT 'cafe', 1", "could stand for"),
        (all.clone(), "SELECT 1.5, 1", "several ways"),
        (
            all.clone().with_prefix(""),
            "SELECT 'a', 1",
            "prefix is empty",
        ),
        (Selection::new("daily"), "SELECT 'a', 5", "name the period"),
    ];
    if place.database == Database::Postgres {
        cases.push((all.clone(), "SELECT 'a'::bytea, 1", "ids of bytes"));
    }
    for (selection, query, cause) in cases {
        let recount = Recount::of_selection(&selection, query).zero_absent();
        let error = store.reconcile(&recount).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{query}: {error}");
        assert!(error.message().contains(cause), "{query}: {error}");
    }
    assert_eq!(counters.get_many(&stored).await.unwrap(), [1; 5]);
    assert_eq!(counters.list(&all).await.unwrap().len(), 4);
    let meant = Recount::of_selection(&Selection::new("daily"), "SELECT 'a', 5").all_time();
    let corrections = store.reconcile(&meant.pause(Duration::ZERO)).await.unwrap();
    assert_eq!(changes(&corrections), [("a", 0, 5)]);
}

/// The differences pass a mebibyte, so they go through the temporary file.
async fn more_differences_than_fit_in_memory_are_corrected(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 12_000)]).await;
    let query = format!("SELECT entrant, entrant + 1 FROM {}rows", place.prefix);
    let recount = Recount::of_selection(&Selection::new("n"), query).pause(Duration::ZERO);
    assert_eq!(verdicts(&store, &recount).await.len(), 12_000);
    let all = counters.list(&Selection::new("n")).await.unwrap();
    assert_eq!(all.len(), 12_000);
    assert!(all.iter().all(|it| it.id() == (it.value() - 1).to_string()));
}
