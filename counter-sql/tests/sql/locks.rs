//! What an application's long transaction does to other callers.

use std::time::Duration;

use counter_core::{Batch, Counters, ErrorKind};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::databases::{Place, eventually, key, on_databases, open};

on_databases!([a_write_that_outwaits_its_deadline_is_not_applied] on sqlite, postgres, mysql);

mod row_locks {
    use super::{locked_keys_stall_no_other, many_stores_get_going_again_after_a_stall};
    super::on_databases!([locked_keys_stall_no_other, many_stores_get_going_again_after_a_stall] on postgres, mysql);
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

/// After a stall every store is in its slow lanes. If those wait for earlier locks while they keep
/// the one that they have won, they block each other for good.
async fn many_stores_get_going_again_after_a_stall(place: Place) {
    let stores = join_all((0..8).map(|_| place.open())).await;
    let all = (0..5).fold(Batch::new(), |all, id| all.add(&key(id), 0));
    drop(stores[0].1.apply(all.clone()).await.unwrap());
    let mut transaction = place.begin().await;
    drop(transaction.apply(&stores[0].0, all).await.unwrap());

    let spend = async |caller: usize| {
        for round in caller..caller + 30 {
            let ids = [round, round + 1 + caller % 2, round + 3];
            let batch = ids.iter().fold(Batch::new(), |all, id| {
                all.add_capped(&key(id % 5), 1, 9999)
            });
            assert!(
                stores[caller % 8]
                    .1
                    .apply(batch)
                    .await
                    .unwrap()
                    .is_applied()
            );
        }
    };
    let stall = async {
        let has_waited = |(_, it): &(_, Counters)| it.stats().sql.unwrap().lock_waits > 5;
        eventually("every store is stalled", async || {
            stores.iter().all(has_waited)
        })
        .await;
        transaction.commit().await;
    };
    // The calls' own deadlines would let a crawl pass, at one commit in some seconds.
    let calls = timeout(Duration::from_secs(120), join_all((0..32).map(spend)));
    assert!(tokio::join!(calls, stall).0.is_ok());
    let values = stores[0]
        .1
        .get_many(&Vec::from_iter((0..5).map(key)))
        .await
        .unwrap();
    assert_eq!(values.iter().sum::<i64>(), 32 * 30 * 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_purge_that_stops_halfway_does_not_say_that_nothing_changed() {
    let place = Place::shared(counter_check::servers::Kind::Postgres);
    let (_, counters) =
        crate::databases::open(place.config().deadline(Duration::from_secs(5))).await;
    let page = (0..1_000).fold(Batch::new(), |all, id| all.add(&key(id), 1));
    assert!(counters.apply(page).await.unwrap().is_applied());
    counters.add(&key("last"), 1).await.unwrap();
    let mut holder = place.begin().await;
    holder
        .run("UPDATE @values SET value = value WHERE id = 'last'")
        .await;
    let error = counters
        .purge(&counter_core::Selection::new("n"))
        .await
        .unwrap_err();
    assert_eq!(
        error.kind(),
        counter_core::ErrorKind::OutcomeUnknown,
        "{error}"
    );
    assert_eq!(
        counters.get_many(&[key(0), key("last")]).await.unwrap(),
        [0, 1]
    );
}
