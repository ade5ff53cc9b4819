//! `record_in`, and the folding of what it records.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind, Key};
use counter_memory::{JournalMode, WriteBehind, WriteBehindConfig};
use counter_sql::SqlStore;
use futures_util::future::join_all;

use crate::databases::{Place, eventually, key, on_databases, open};

on_databases!([
    an_add_counts_only_if_its_transaction_commits,
    every_kind_of_waiting_folds_a_dead_process_adds,
    an_overflow_is_dropped_and_told_and_blocks_nothing,
    many_folders_take_each_add_once,
] on sqlite, postgres, mysql);

mod row_locks {
    use super::{a_locked_counter_keeps_only_its_own_adds_waiting, open_transactions_block_nobody};
    super::on_databases!([a_locked_counter_keeps_only_its_own_adds_waiting, open_transactions_block_nobody] on postgres, mysql);
}

async fn record(place: &Place, store: &SqlStore, adds: &[(&Key, i64)]) {
    let mut transaction = place.begin().await;
    for (key, delta) in adds {
        transaction.record(store, key, *delta).await.unwrap();
    }
    transaction.commit().await;
}

/// Leaves adds as a process does that dies just after its commit.
async fn leave_pending(place: &Place, adds: &[(&str, i64)]) {
    let row = |(id, delta): &(&str, i64)| format!("('n', '', '{id}', {delta}, 0)");
    let rows = Vec::from_iter(adds.iter().map(row)).join(", ");
    let sql = format!("INSERT INTO @pending (name, period, id, delta, recorded_ms) VALUES {rows}");
    place.application().await.run(&sql).await;
}

async fn an_add_counts_only_if_its_transaction_commits(place: Place) {
    let (store, counters) = place.open().await;
    let mut transaction = place.begin().await;
    transaction.record(&store, &key(1), 100).await.unwrap();
    transaction.rollback().await;
    record(&place, &store, &[(&key(1), 5), (&key(1), -2), (&key(2), 0)]).await;
    eventually("the store folds by itself", async || {
        counters.stats().pending.unwrap().folded == 3
    })
    .await;
    assert_eq!(counters.get(&key(1)).await.unwrap(), 3);
    assert!(counters.read(&key(2)).await.unwrap().exists());
    assert_eq!(counters.stats().pending.unwrap().recorded, 4);

    record(&place, &store, &[(&key(1), 1)]).await;
    counters.close().await.unwrap();
    assert_eq!(place.count("pending").await, 0);
}

async fn every_kind_of_waiting_folds_a_dead_process_adds(place: Place) {
    let (store, counters) = place.open().await;
    let config = WriteBehindConfig::new().journal_mode(JournalMode::None);
    let buffered = Counters::new(WriteBehind::open(counters.clone(), config).await.unwrap());
    for way in 0..7 {
        leave_pending(&place, &[("1", 1)]).await;
        assert_eq!(store.status().await.unwrap().pending, 1);
        match way {
            0 => buffered.flush().await,
            1 => buffered.barrier().await,
            2 => buffered.wait_for_writers().await.map(drop),
            3 => counters.flush().await,
            4 => counters.barrier().await,
            5 => counters.wait_for_writers().await.map(drop),
            _ => counters.maintain().await.map(drop),
        }
        .unwrap();
        let reader = if way < 3 { &buffered } else { &counters };
        assert_eq!(reader.get(&key(1)).await.unwrap(), way + 1);
    }
    buffered.close().await.unwrap();
}

async fn an_overflow_is_dropped_and_told_and_blocks_nothing(place: Place) {
    let (_, counters) = place.open().await;
    counters.set(&key(1), i64::MAX - 1).await.unwrap();
    leave_pending(&place, &[("1", 2), ("1", 1), ("2", 7)]).await;
    let error = counters.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains("add of 2 was dropped"), "{error}");
    counters.flush().await.unwrap();
    assert_eq!(
        counters.get_many(&[key(1), key(2)]).await.unwrap(),
        [i64::MAX, 7]
    );
    assert_eq!(counters.stats().pending.unwrap().dropped, 1);
}

async fn many_folders_take_each_add_once(place: Place) {
    let stores = [place.open().await, place.open().await, place.open().await];
    // More than two pages.
    leave_pending(&place, &[("a", 1), ("b", 2), ("c", 3)].repeat(4_000)).await;
    let keys = ["a", "b", "c"].map(key);
    join_all(stores.iter().map(async |(_, counters)| {
        counters.flush().await.unwrap();
        assert_eq!(
            counters.get_many(&keys).await.unwrap(),
            [4_000, 8_000, 12_000]
        );
    }))
    .await;
    let folded = stores
        .iter()
        .map(|(_, it)| it.stats().pending.unwrap().folded);
    assert_eq!(folded.sum::<u64>(), 12_000);
}

async fn open_transactions_block_nobody(place: Place) {
    let (store, counters) = place.open().await;
    let (mut earlier, mut later) = (place.begin().await, place.begin().await);
    earlier.record(&store, &key(1), 1).await.unwrap();
    later.record(&store, &key(1), 10).await.unwrap();
    later.commit().await;
    counters.flush().await.unwrap();
    assert_eq!(counters.add(&key(1), 100).await.unwrap(), 110);
    // Its row has the lower number, and commits after the fold of the higher.
    earlier.commit().await;
    counters.flush().await.unwrap();
    assert_eq!(counters.get(&key(1)).await.unwrap(), 111);
}

async fn a_locked_counter_keeps_only_its_own_adds_waiting(place: Place) {
    let (store, counters) = open(place.config().deadline(Duration::from_secs(5))).await;
    counters.set(&key("locked"), 0).await.unwrap();
    counters.set(&key("free"), 0).await.unwrap();
    let mut holder = place.begin().await;
    drop(
        holder
            .apply(&store, Batch::new().add(&key("locked"), 1))
            .await
            .unwrap(),
    );
    leave_pending(&place, &[("locked", 10), ("free", 5)]).await;
    let error = counters.flush().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied);
    assert!(
        error.message().contains("locked by another transaction"),
        "{error}"
    );
    assert_eq!(counters.get(&key("free")).await.unwrap(), 5);
    assert_eq!(counters.stats().pending.unwrap().backlog, 1);
    holder.commit().await;
    counters.flush().await.unwrap();
    assert_eq!(counters.get(&key("locked")).await.unwrap(), 11);
}

#[tokio::test]
async fn a_copy_that_can_only_be_read_is_dumped_and_shown() {
    let place = Place::sqlite();
    let (_, counters) = place.open().await;
    counters.set(&key(1), 1).await.unwrap();
    leave_pending(&place, &[("1", 2)]).await;
    let (copy, counters) = open(place.config_via(&place.url.replace("rwc", "ro"))).await;
    assert_eq!(copy.dump(Vec::new()).await.unwrap().pending, 1);
    assert_eq!(counters.show_id("1", None).await.unwrap()[0].value(), 1);
}
