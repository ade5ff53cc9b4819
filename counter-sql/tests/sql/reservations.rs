//! What is particular to reservations in SQL. The shared suite has their meaning.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Key, Reason};
use tokio::time::sleep;

use crate::databases::{Database, Place, eventually, key, on_databases, open};

on_databases!([
    one_call_expires_as_many_as_it_needs,
    an_ended_reservation_is_forgotten_after_its_retention,
    the_statistics_count_them_without_being_asked,
    they_commit_and_roll_back_with_the_callers_transaction,
] on sqlite, postgres, mysql);

mod row_locks {
    use super::{
        a_callers_refusal_keeps_no_other_counter_waiting, a_locked_counter_delays_no_other_expiry,
        an_old_snapshot_commits_nothing_twice,
    };
    super::on_databases!([a_callers_refusal_keeps_no_other_counter_waiting, a_locked_counter_delays_no_other_expiry, an_old_snapshot_commits_nothing_twice] on postgres, mysql);
}

const MOMENT: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

async fn apply(counters: &Counters, batch: Batch) {
    assert_eq!(counters.apply(batch).await.unwrap().reason(), None);
}

async fn units(counters: &Counters, key: &Key) -> (i64, i64) {
    let reading = counters.read(key).await.unwrap();
    (reading.value(), reading.held())
}

async fn one_call_expires_as_many_as_it_needs(place: Place) {
    let (_, counters) = place.open().await;
    for batch in 0..3 {
        let reserve =
            |all: Batch, id| all.reserve(&key(1), format!("{batch}.{id}"), 1, 9_000, MOMENT);
        apply(&counters, (0..1_000).fold(Batch::new(), reserve)).await;
    }
    sleep(20 * MOMENT).await;
    assert_eq!(units(&counters, &key(1)).await, (0, 3_000));
    apply(&counters, Batch::new().add_capped(&key(1), 9_000, 9_000)).await;
    assert_eq!(units(&counters, &key(1)).await, (9_000, 0));
}

async fn an_ended_reservation_is_forgotten_after_its_retention(place: Place) {
    let (_, counters) = open(place.config().reservation_retention(MOMENT)).await;
    let both =
        Batch::new()
            .reserve(&key(1), "ended", 2, 9, HOUR)
            .reserve(&key(1), "open", 3, 9, HOUR);
    apply(&counters, both.commit(&key(1), "ended", None)).await;
    sleep(20 * MOMENT).await;
    counters.maintain().await.unwrap();
    assert_eq!(place.count("reservations").await, 1);
    let again = counters.commit(&[key(1)], "ended", None).await.unwrap();
    assert_eq!(again.reason(), Some(Reason::NotReserved));
    assert_eq!(units(&counters, &key(1)).await, (2, 3));
}

async fn the_statistics_count_them_without_being_asked(place: Place) {
    let (store, counters) = place.open().await;
    let mut batch = Batch::new();
    for id in ["a", "b", "c", "d", "e", "f"] {
        batch = batch.reserve(&key(1), id, 1, 9, HOUR);
    }
    let abandoned = ["a", "b", "c"]
        .into_iter()
        .fold(batch, |all, id| all.abandon(&key(1), id));
    apply(&counters, abandoned.commit(&key(1), "a", 1)).await;
    eventually("they are counted", async || {
        counters.stats().reservations.is_some()
    })
    .await;
    let counts = counters.stats().reservations.unwrap();
    assert_eq!((counts.open, counts.expired, counts.late), (3, 2, 1));
    assert_eq!(store.status().await.unwrap().reservations, counts);
}

async fn they_commit_and_roll_back_with_the_callers_transaction(place: Place) {
    let (store, counters) = place.open().await;
    apply(
        &counters,
        Batch::new().reserve(&key(1), "stale", 9, 9, MOMENT),
    )
    .await;
    sleep(20 * MOMENT).await;
    let steps = Batch::new()
        .reserve(&key(1), "r", 5, 9, HOUR)
        .reserve(&key(1), "s", 4, 9, HOUR);
    for commits in [false, true] {
        let mut transaction = place.begin().await;
        let unknown = transaction
            .apply(&store, Batch::new().commit(&key(1), "none", 1))
            .await;
        assert_eq!(unknown.unwrap().reason(), Some(Reason::NotReserved));
        assert!(
            transaction
                .apply(&store, steps.clone())
                .await
                .unwrap()
                .is_applied()
        );
        let commit = transaction
            .apply(&store, Batch::new().commit(&key(1), "r", 2))
            .await;
        assert_eq!(commit.unwrap().value(), 2);
        match commits {
            true => transaction.commit().await,
            false => transaction.rollback().await,
        }
        assert_eq!(
            units(&counters, &key(1)).await,
            if commits { (2, 4) } else { (0, 9) }
        );
    }
    assert_eq!(place.count("reservations").await, 3);
}

async fn an_old_snapshot_commits_nothing_twice(place: Place) {
    let (store, counters) = place.open().await;
    apply(&counters, Batch::new().reserve(&key(1), "r", 5, 9, HOUR)).await;
    let mut transaction = place.begin().await;
    if place.database == Database::Postgres {
        transaction
            .run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            .await;
    }
    transaction.run("SELECT COUNT(*) FROM @reservations").await;
    let commit = Batch::new().commit(&key(1), "r", 3);
    apply(&counters, commit.clone()).await;
    match transaction.apply(&store, commit).await {
        Ok(outcome) => assert_eq!(outcome.reason(), Some(Reason::AlreadyCommitted)),
        Err(error) => assert_eq!(error.kind(), ErrorKind::TransactionAborted),
    }
    transaction.rollback().await;
    assert_eq!(units(&counters, &key(1)).await, (3, 0));
}

/// InnoDB once locked the gaps beside the full counter's reservations.
async fn a_callers_refusal_keeps_no_other_counter_waiting(place: Place) {
    let (store, counters) = place.open().await;
    apply(
        &counters,
        Batch::new()
            .reserve(&key("a"), "r", 1, 9, HOUR)
            .reserve(&key("z"), "r", 9, 9, HOUR),
    )
    .await;
    counters.set(&key("b"), 0).await.unwrap();
    let mut transaction = place.begin().await;
    let refused = transaction
        .apply(&store, Batch::new().add_capped(&key("z"), 1, 9))
        .await;
    assert_eq!(refused.unwrap().reason(), Some(Reason::HeldElsewhere));
    apply(
        &counters,
        Batch::new()
            .reserve(&key("b"), "r", 1, 9, HOUR)
            .commit(&key("a"), "r", 1),
    )
    .await;
    transaction.rollback().await;
}

async fn a_locked_counter_delays_no_other_expiry(place: Place) {
    let (store, counters) = place.open().await;
    let reserve = |batch: Batch, id| batch.reserve_charging(&key(id), "r", 5, 9, MOMENT);
    apply(&counters, [1, 2].into_iter().fold(Batch::new(), reserve)).await;
    let mut holder = place.begin().await;
    holder.get(&store, &key(1)).await.unwrap();
    sleep(20 * MOMENT).await;
    assert_eq!(counters.maintain().await.unwrap().reservations, 1);
    assert_eq!(units(&counters, &key(2)).await, (5, 0));
    holder.rollback().await;
    assert_eq!(counters.maintain().await.unwrap().reservations, 1);
    assert_eq!(counters.entry(&key(1)).await.unwrap().unwrap().charged(), 5);
}
