//! What an application's long transaction does to other callers.

use std::time::Duration;

use counter_core::{Batch, ErrorKind};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::databases::{Place, key, on_databases, open};

on_databases!([a_write_that_outwaits_its_deadline_is_not_applied] on sqlite, postgres, mysql);

mod row_locks {
    use super::locked_keys_stall_no_other;
    super::on_databases!([locked_keys_stall_no_other] on postgres, mysql);
}

async fn locked_keys_stall_no_other(place: Place) {
    let (store, counters) = place.open().await;
    // More than there are slow lanes: stored rows, uncommitted inserts and a token.
    let locked: Vec<_> = (0..8).map(|id| key(format!("{id} locked"))).collect();
    for stored in &locked[..4] {
        counters.set(stored, 0).await.unwrap();
    }
    let held = locked
        .iter()
        .fold(Batch::new(), |all, key| all.add(key, 100));
    let held = held.token("held");
    let mut transaction = place.begin().await;
    assert!(
        transaction
            .apply(&store, held.clone())
            .await
            .unwrap()
            .is_applied()
    );

    let blocked = join_all(
        locked
            .iter()
            .cycle()
            .take(24)
            .map(|key| counters.add(key, 1)),
    );
    let others = async {
        for round in 1..=20 {
            let free: Vec<_> = (0..8).map(|id| key(format!("{id} free"))).collect();
            for value in join_all(free.iter().map(|key| counters.add(key, 1))).await {
                assert_eq!(value.unwrap(), round);
            }
            let joined = counters.join(&key("members"), &round.to_string()).await;
            assert_eq!(joined.unwrap().value(), round);
        }
        assert_eq!(counters.get(&locked[0]).await.unwrap(), 0);
        // Had the others waited for this, they would have failed at their deadline.
        transaction.commit().await;
    };
    let (blocked, replay, ()) = tokio::join!(blocked, counters.apply(held), others);
    assert!(blocked.into_iter().all(|value| value.unwrap() > 100));
    assert!(replay.unwrap().is_replay());
    assert_eq!(counters.get_many(&locked).await.unwrap(), [103; 8]);
}

async fn a_write_that_outwaits_its_deadline_is_not_applied(place: Place) {
    let (store, patient) = place.open().await;
    let (_, hasty) = open(place.config().deadline(Duration::from_secs(2))).await;
    let mut transaction = place.begin().await;
    transaction.get(&store, &key(1)).await.unwrap();
    let error = hasty.add(&key(1), 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
    transaction.commit().await;
    sleep(Duration::from_millis(200)).await;
    hasty.close().await.unwrap();
    assert_eq!(patient.add(&key(1), 10).await.unwrap(), 10);
}
