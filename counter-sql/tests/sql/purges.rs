//! Purges that delete whole ranges of rows.

use counter_core::{
    Batch, Counters, Key, Selection,
    settle::{Chunk, HoldRequest},
};

use crate::databases::{Place, key, on_databases};

on_databases!([
    a_purge_leaves_no_rows_and_no_version_falls,
    a_purge_keeps_holds,
] on sqlite, postgres, mysql);

mod on_servers {
    use super::*;
    on_databases!([a_purge_goes_on_beside_a_transaction_that_has_made_a_row] on postgres, mysql);
}

async fn fill(counters: &Counters, prefix: &str, count: usize) {
    let keys = Vec::from_iter((0..count).map(|id| key(format!("{prefix}{id}"))));
    for part in keys.chunks(1000) {
        let batch = part.iter().fold(Batch::new(), |all, key| all.add(key, 1));
        assert!(counters.apply(batch).await.unwrap().is_applied());
    }
}

async fn a_purge_leaves_no_rows_and_no_version_falls(place: Place) {
    let (_, counters) = place.open().await;
    fill(&counters, "b", 11_000).await;
    let neighbours = [key("a"), key("c"), Key::new("other", "b1").unwrap()];
    for key in neighbours.iter().chain([&key("b1"), &key("b9999")]) {
        assert!(counters.join(key, "ann").await.unwrap().is_applied());
    }
    counters.remove(&key("b2")).await.unwrap();
    let before = counters.read(&key("b1")).await.unwrap().version();

    let purged = counters.purge(&Selection::new("n").with_prefix("b")).await;
    assert_eq!(purged.unwrap(), 10_999);
    for (table, rows) in [("values", 3), ("members", 3), ("sweep", 0)] {
        assert_eq!(place.count(table).await, rows, "{table}");
    }
    let after = counters.read(&key("b1")).await.unwrap();
    assert!(!after.exists() && after.version() > before);
    assert_eq!(counters.join(&key("b1"), "ann").await.unwrap().value(), 1);
    assert_eq!(counters.get_many(&neighbours).await.unwrap(), [1; 3]);
}

async fn a_purge_keeps_holds(place: Place) {
    let (_, counters) = place.open().await;
    fill(&counters, "", 10).await;
    let writers = counters.store().writers().unwrap();
    let chunk = Chunk::new(
        writers.open_writer().await.unwrap(),
        1,
        Vec::new(),
        Vec::new(),
    );
    let request = HoldRequest::keeping(key(3), 0).asking(4, 4, 100);
    let chunk = chunk.unwrap().with_holds(vec![request]).unwrap();
    assert_eq!(writers.settle(&chunk).await.unwrap().holds(), [4]);

    assert_eq!(counters.purge(&Selection::new("n")).await.unwrap(), 10);
    let reading = counters.read(&key(3)).await.unwrap();
    assert_eq!((reading.exists(), reading.held()), (false, 4));
}

/// That transaction shares the lock on the version floor until it ends.
async fn a_purge_goes_on_beside_a_transaction_that_has_made_a_row(place: Place) {
    let (store, counters) = place.open().await;
    fill(&counters, "", 1500).await;
    let (mut transaction, other) = (place.begin().await, Key::new("z", 1).unwrap());
    let added = transaction.apply(&store, Batch::new().add(&other, 1)).await;
    assert!(added.unwrap().is_applied());
    assert_eq!(counters.purge(&Selection::new("n")).await.unwrap(), 1500);
    transaction.commit().await;
    assert_eq!(counters.top(&Selection::new("n"), 1).await.unwrap(), []);
    assert_eq!(counters.get(&other).await.unwrap(), 1);
}
