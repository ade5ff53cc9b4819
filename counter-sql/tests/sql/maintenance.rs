//! Clearing tokens, members and tombstones.

use std::{cell::Cell, time::Duration};

use counter_core::{Batch, Counters, Selection};
use tokio::time::sleep;

use crate::databases::{Place, key, on_databases, open};

on_databases!([
    rounds_are_bounded_and_clear_everything,
    an_open_store_clears_up_by_itself,
    versions_never_fall_while_tombstones_are_deleted,
] on sqlite, postgres, mysql);

async fn apply(counters: &Counters, batch: Batch) {
    assert!(counters.apply(batch).await.unwrap().is_applied());
}

async fn rounds_are_bounded_and_clear_everything(place: Place) {
    let (_, counters) = place.open().await;
    let (_, forgetful) = open(place.config().token_retention(Duration::from_millis(1))).await;
    for thousand in 0..6 {
        let join = |batch: Batch, user| batch.join(&key("big"), format!("{thousand}:{user}"));
        apply(&counters, (0..1000).fold(Batch::new(), join)).await;
    }
    apply(
        &counters,
        (0..600).fold(Batch::new(), |all, id| all.add(&key(id), 1)),
    )
    .await;
    assert_eq!(counters.purge(&Selection::new("n")).await.unwrap(), 601);
    let kept = Batch::new().join(&key("big"), "0:0").token("kept");
    apply(&counters, kept.clone()).await;
    apply(&forgetful, Batch::new().token("expires")).await;
    sleep(Duration::from_millis(20)).await;

    let mut cleared = [0; 3];
    for rounds in 1.. {
        let round = counters.maintain().await.unwrap();
        assert!(round.members <= 5000 && round.tombstones <= 500 && rounds < 10);
        let counts = [round.tokens, round.members, round.tombstones];
        cleared = std::array::from_fn(|at| cleared[at] + counts[at]);
        if !round.unfinished {
            break;
        }
    }
    assert_eq!(cleared, [1, 6000, 600]);
    for (table, rows) in [("values", 1), ("members", 1), ("tokens", 1), ("sweep", 0)] {
        assert_eq!(place.count(table).await, rows, "{table}");
    }
    assert!(counters.apply(kept).await.unwrap().is_replay());
    assert!(
        counters
            .leave(&key("big"), "0:0")
            .await
            .unwrap()
            .is_applied()
    );
}

async fn an_open_store_clears_up_by_itself(place: Place) {
    let (_, counters) = open(
        place
            .config()
            .maintenance_interval(Duration::from_millis(20)),
    )
    .await;
    assert!(counters.join(&key(1), "u").await.unwrap().is_applied());
    counters.remove(&key(1)).await.unwrap();
    for _ in 0..600 {
        if place.count("values").await + place.count("members").await == 0 {
            return;
        }
        sleep(Duration::from_millis(50)).await;
    }
    panic!("the tombstone is still there");
}

async fn versions_never_fall_while_tombstones_are_deleted(place: Place) {
    let (_, janitor) = place.open().await;
    let deleted = Cell::new(0);
    let churn = async |id: u8| {
        let (_, counters) = place.open().await;
        let mut last = 0;
        for round in (0..6000).take_while(|round| *round < 60 || deleted.get() == 0) {
            let batch = match round % 3 {
                0 => Batch::new().add(&key(id), 1),
                1 => Batch::new().remove(&key(id)),
                _ => Batch::new().set(&key(id), 1).remove(&key(id)),
            };
            let written = counters.apply(batch).await.unwrap().readings()[0]
                .1
                .version();
            let read = janitor.read(&key(id)).await.unwrap().version();
            assert!(
                last < written && written <= read,
                "{last}, {written}, {read}"
            );
            last = read;
        }
    };
    let sweep = async {
        loop {
            let tombstones = janitor.maintain().await.unwrap().tombstones;
            deleted.set(deleted.get() + tombstones);
            sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(churn(1), churn(2), churn(3)) } => {}
        _ = sweep => {}
    }
    assert!(deleted.get() > 0, "no tombstone was deleted during the run");
}
