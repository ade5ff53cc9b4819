//! The statements that lone adds and bulk adds have to themselves.

use counter_core::{
    Batch, Counters, ErrorKind, Key, Reading,
    settle::{Chunk, Settlement},
};

use crate::databases::{Place, key, on_databases};

on_databases!([
    a_bulk_add_keeps_ids_and_extremes_above_the_floor,
] on sqlite, postgres, mysql);

mod sessions {
    use super::lone_writes_ignore_the_callers_sql_mode;
    super::on_databases!([lone_writes_ignore_the_callers_sql_mode] on mysql);
}

/// Deletes a tombstone, and returns the floor that this raised.
async fn raise_floor(counters: &Counters) -> u64 {
    counters.add(&key("gone"), 1).await.unwrap();
    counters.remove(&key("gone")).await.unwrap();
    assert_eq!(counters.maintain().await.unwrap().tombstones, 1);
    counters.read(&key("gone")).await.unwrap().version()
}

async fn settle(counters: &Counters, deltas: &[(Key, i64)]) -> Settlement {
    let writer = counters
        .store()
        .writers()
        .unwrap()
        .open_writer()
        .await
        .unwrap();
    let reads = deltas.iter().map(|(key, _)| key.clone()).collect();
    let chunk = Chunk::new(writer, 1, deltas.to_vec(), reads).unwrap();
    counters
        .store()
        .writers()
        .unwrap()
        .settle(&chunk)
        .await
        .unwrap()
}

async fn a_bulk_add_keeps_ids_and_extremes_above_the_floor(place: Place) {
    let (_, counters) = place.open().await;
    let floor = raise_floor(&counters).await;
    let letters = ('\u{1}'..='\u{a0}').chain(['\u{2028}', '\u{feff}', '\u{10ffff}']);
    let words = [
        "\\u0000", "\\ud83d", "-0", "1e3", "0x10", "007", "$.a", "\"😀\\",
    ];
    let ids = letters.map(String::from).chain(words.map(String::from));
    let extremes = [i64::MIN, i64::MAX, i64::MIN + 1, 0].into_iter().cycle();
    let deltas = Vec::from_iter(ids.map(key).zip(extremes));

    let answer = settle(&counters, &deltas).await;
    assert!(answer.dropped().is_empty());
    for ((key, delta), reading) in deltas.iter().zip(answer.readings()) {
        assert_eq!(*reading, Reading::new(*delta, floor + 1), "{key}");
    }
    assert_eq!(place.count("values").await, deltas.len() as i64);

    let answer = settle(&counters, &deltas).await;
    let overflows = deltas.iter().filter(|(_, delta)| *delta != 0).count();
    assert_eq!(answer.dropped().len(), overflows);
    for ((key, delta), reading) in deltas.iter().zip(answer.readings()) {
        assert_eq!(reading.value(), *delta, "{key}");
    }
}

async fn lone_writes_ignore_the_callers_sql_mode(place: Place) {
    let (store, counters) = place.open().await;
    let is_mariadb = "SELECT VERSION() LIKE '%MariaDB%'";
    let modes = match place.application().await.number(is_mariadb).await {
        0 => &["", "ANSI", "TRADITIONAL"][..],
        _ => &[
            "",
            "ANSI",
            "TRADITIONAL",
            "SIMULTANEOUS_ASSIGNMENT",
            "ORACLE",
            "EMPTY_STRING_IS_NULL",
            "EMPTY_STRING_IS_NULL,TRADITIONAL",
        ],
    };
    counters.set(&key("max"), i64::MAX).await.unwrap();
    for mode in modes {
        let [new, removed] = ["new", "removed"].map(|id| key(format!("{id} {mode}")));
        let mut transaction = place.begin().await;
        transaction.run(&format!("SET sql_mode = '{mode}'")).await;
        // The floor rises after this snapshot is taken.
        transaction.run("SELECT * FROM @meta").await;
        let floor = raise_floor(&counters).await;
        counters.add(&removed, 9).await.unwrap();
        counters.remove(&removed).await.unwrap();
        let tombstone = counters.read(&removed).await.unwrap().version();

        for (key, value, version) in [
            (&new, 5, floor + 1),
            (&new, 10, floor + 2),
            (&removed, 5, tombstone + 1),
        ] {
            let outcome = transaction.apply(&store, Batch::new().add(key, 5)).await;
            let reading = outcome.unwrap().readings()[0].1;
            assert_eq!(reading, Reading::new(value, version), "{key}");
        }
        let overflow = transaction.apply(&store, Batch::new().add(&key("max"), 1));
        assert_eq!(overflow.await.unwrap_err().kind(), ErrorKind::Invalid);
        let too_much = transaction.apply(&store, Batch::new().add_capped(&new, 5, 14));
        assert!(!too_much.await.unwrap().is_applied(), "{mode}");
        let once = (Batch::new().join_capped(&removed, "ann", 6)).token(format!("token {mode}"));
        for is_replay in [false, true] {
            let outcome = transaction.apply(&store, once.clone()).await.unwrap();
            assert_eq!((outcome.value(), outcome.is_replay()), (6, is_replay));
        }
        assert_eq!(
            transaction.get(&store, &removed).await.unwrap(),
            6,
            "{mode}"
        );
        transaction.commit().await;
        let values = counters.get_many(&[new, removed]).await.unwrap();
        assert_eq!(values, [10, 6], "{mode}");
    }
    let undated = "SELECT COUNT(*) FROM @values WHERE created_ms IS NULL OR created_ms < 1";
    assert_eq!(place.application().await.number(undated).await, 0);
}
