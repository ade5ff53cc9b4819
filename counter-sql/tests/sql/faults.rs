//! Lost replies, cut connections and cancelled calls.

use std::{pin::pin, task::Poll, time::Duration};

use counter_check::servers::Proxy;
use counter_core::{
    Batch, CounterStore, Counters, ErrorKind, Retirement, Selection,
    settle::{Chunk, Disposition, HoldRequest},
};
use futures_util::future::{join_all, poll_immediate};
use tokio::time::sleep;

use crate::databases::{Place, key, on_databases, open};

on_databases!([cancelled_calls_leave_no_transaction_open] on sqlite, postgres, mysql);

mod network {
    use super::{
        a_lost_commit_is_never_resent_without_a_token, a_lost_retirement_still_names_its_holds,
        a_lost_settle_is_told_and_applies_once, an_outage_applies_nothing_and_ends_by_itself,
    };
    super::on_databases!([
        a_lost_commit_is_never_resent_without_a_token,
        a_lost_retirement_still_names_its_holds,
        a_lost_settle_is_told_and_applies_once,
        an_outage_applies_nothing_and_ends_by_itself,
    ] on postgres, mysql);
}

/// Matches our COMMIT, and not the READ COMMITTED of a BEGIN.
fn lose_next_commit_reply(place: &Place, proxy: &Proxy) {
    match place.database {
        crate::databases::Database::Postgres => proxy.drop_reply_to("COMMIT\0"),
        _ => proxy.drop_reply_to("COMMIT"),
    };
}

async fn proxied(place: &Place) -> (Proxy, Counters) {
    // The proxy must be able to read the requests.
    let joiner = if place.url.contains('?') { '&' } else { '?' };
    let plain = match place.database {
        crate::databases::Database::Postgres => "sslmode=disable",
        _ => "ssl-mode=disabled",
    };
    let proxy = Proxy::to(&format!("{}{joiner}{plain}", place.url)).unwrap();
    let (_, counters) = open(place.config_via(&proxy.url())).await;
    (proxy, counters)
}

async fn a_lost_commit_is_never_resent_without_a_token(place: Place) {
    let (proxy, counters) = proxied(&place).await;
    counters.set(&key(1), 1).await.unwrap();

    // A counter that is only required sends a batch down the locked path.
    let locked = Batch::new().add_capped(&key(1), 1, 9).require(&key(2), ..);
    lose_next_commit_reply(&place, &proxy);
    let error = counters.apply(locked.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");

    // The trap is for a commit of the batch, so the store must have its next connection already.
    assert_eq!(counters.get(&key(1)).await.unwrap(), 2);
    lose_next_commit_reply(&place, &proxy);
    let outcome = counters.apply(locked.token("t")).await.unwrap();
    assert_eq!((outcome.value(), outcome.is_replay()), (3, true));
    assert_eq!(counters.get(&key(1)).await.unwrap(), 3);

    // Where a write is one request, its reply is the commit's.
    proxy.drop_reply_to("needle");
    let added = counters.add(&key("needle"), 1).await;
    assert!(added.is_ok() || added.unwrap_err().kind() == ErrorKind::OutcomeUnknown);
    assert_eq!(counters.get(&key("needle")).await.unwrap(), 1);
    proxy.drop_reply_to("needle");
    let capped = counters.add_capped(&key("needle"), 1, 9).await;
    assert!(capped.is_ok() || capped.unwrap_err().kind() == ErrorKind::OutcomeUnknown);
    proxy.drop_reply_to("needle");
    let once = Batch::new().add(&key("needle"), 1).token("u");
    assert_eq!(counters.apply(once).await.unwrap().value(), 3);
    assert_eq!(counters.get(&key("needle")).await.unwrap(), 3);
    assert_eq!(proxy.fired().dropped_replies, 5);
}

async fn a_lost_settle_is_told_and_applies_once(place: Place) {
    let (proxy, counters) = proxied(&place).await;
    let store = counters.store();
    let writer = store.writers().unwrap().open_writer().await.unwrap();
    // Reading another counter sends a chunk down the locked path.
    let (delta, writers) = (vec![(key("needle"), 10)], store.writers().unwrap());
    let locked = Chunk::new(writer, 1, delta.clone(), vec![key("needle"), key(2)]).unwrap();
    lose_next_commit_reply(&place, &proxy);
    let error = writers.settle(&locked).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}");
    let again = writers.settle(&locked).await.unwrap();
    assert_eq!(
        (again.disposition(), again.readings()[0].value()),
        (Disposition::Skipped, 10)
    );

    // Oracle's MySQL has not committed at that point, and so tries again by itself.
    let guarded = Chunk::new(writer, 2, delta, vec![key("needle")]).unwrap();
    proxy.drop_reply_to("needle");
    match writers.settle(&guarded).await {
        Ok(answer) => assert_eq!(answer.disposition(), Disposition::Applied),
        Err(error) => assert_eq!(error.kind(), ErrorKind::OutcomeUnknown, "{error}"),
    }
    let again = writers.settle(&guarded).await.unwrap();
    assert_eq!(
        (again.disposition(), again.readings()[0].value()),
        (Disposition::Skipped, 20)
    );
    assert_eq!(proxy.fired().dropped_replies, 2);
}

async fn a_lost_retirement_still_names_its_holds(place: Place) {
    let (proxy, counters) = proxied(&place).await;
    let store = counters.store();
    let writer = store.writers().unwrap().open_writer().await.unwrap();
    let request = HoldRequest::keeping(key(1), 0).asking(5, 5, 100);
    let chunk = Chunk::new(writer, 1, vec![], vec![]).unwrap();
    let chunk = chunk.with_holds(vec![request]).unwrap();
    assert_eq!(
        store
            .writers()
            .unwrap()
            .settle(&chunk)
            .await
            .unwrap()
            .holds(),
        [5]
    );

    lose_next_commit_reply(&place, &proxy);
    let ended = store
        .writers()
        .unwrap()
        .retire_writer(writer, Retirement::Charge)
        .await;
    assert_eq!(ended.unwrap(), [(key(1), 5)]);
    assert_eq!(counters.get(&key(1)).await.unwrap(), 5);
    assert_eq!(proxy.fired().dropped_replies, 1);
}

async fn an_outage_applies_nothing_and_ends_by_itself(place: Place) {
    let (proxy, counters) = proxied(&place).await;
    counters.add(&key(1), 1).await.unwrap();
    proxy.refuse();
    proxy.cut();
    // A connection that has been idle this long is tried before an add is risked on it.
    sleep(Duration::from_millis(1100)).await;
    for error in [
        counters.add(&key(1), 1).await.unwrap_err(),
        counters.get(&key(1)).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
        assert!(error.message().contains("cannot connect"), "{error}");
    }
    proxy.heal();
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 2);
}

/// Polls the future `polls` times, a moment apart, and drops it. Tells whether it finished.
async fn cancel_after(polls: usize, future: impl Future) -> bool {
    let mut future = pin!(future);
    for _ in 0..polls {
        if poll_immediate(&mut future).await.is_some() {
            return true;
        }
        // Wakes with the future, so that each poll gets past one await.
        let mut woken = false;
        std::future::poll_fn(|_| match std::mem::replace(&mut woken, true) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
    false
}

async fn cancelled_calls_leave_no_transaction_open(place: Place) {
    let (store, counters) = place.open().await;
    let (_, observer) = place.open().await;
    let writer = store.writers().unwrap().open_writer().await.unwrap();
    let mut adds = 0;
    for call in 0..5 {
        for polls in 1.. {
            let finished = cancel_after(polls, async {
                match call {
                    0 => drop(counters.join(&key("cancelled"), &polls.to_string()).await),
                    1 => drop(counters.list(&Selection::new("n")).await),
                    2 => drop(counters.maintain().await),
                    3 => drop(store.writers().unwrap().open_writer().await),
                    _ => {
                        let deltas = vec![(key("cancelled"), 1)];
                        drop(
                            store
                                .writers()
                                .unwrap()
                                .settle(&Chunk::new(writer, 1, deltas, vec![]).unwrap())
                                .await,
                        );
                    }
                }
            });
            let finished = finished.await;
            adds += 1;
            counters.add(&key("after"), 1).await.unwrap();
            assert_eq!(observer.get(&key("after")).await.unwrap(), adds);
            if finished {
                break;
            }
        }
    }
    assert!(
        adds > 8,
        "only {adds} calls were tried, so few were cancelled"
    );
    // A transaction left open would hold one of these locks.
    let (cancelled, after) = (key("cancelled"), key("after"));
    for result in join_all([observer.set(&cancelled, 0), observer.set(&after, 0)]).await {
        result.unwrap();
    }
    observer
        .retire_writer(writer, Retirement::Release)
        .await
        .unwrap();
}
