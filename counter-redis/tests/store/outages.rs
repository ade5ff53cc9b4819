//! One server that hangs up, restarts, forgets or runs out of memory.

use counter_check::servers::{Kind, Proxy};
use counter_core::{
    Batch,
    ErrorKind::{Invalid, NotApplied, OutcomeUnknown},
    Result, Selection,
};
use tokio::time::{Duration, sleep};

use crate::support::{assert_fails, fresh_url, key, open, own_server};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_write_is_sent_again_only_under_a_token() -> Result<()> {
    let proxy = Proxy::to(&fresh_url(Kind::Redis, "")).unwrap();
    let (store, needle) = (open(&proxy.url()).await?, key("needle"));
    proxy.drop_reply_to("needle");
    assert_eq!(
        store.add(&needle, 1).await.unwrap_err().kind(),
        OutcomeUnknown
    );
    assert_eq!(store.get(&needle).await?, 1);

    proxy.drop_reply_to("needle");
    let outcome = store.apply(Batch::new().add(&needle, 1).token("t")).await?;
    assert_eq!((outcome.value(), outcome.is_replay()), (2, true));
    assert_eq!(proxy.fired().dropped_replies, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_lone_call_takes_one_round_trip() -> Result<()> {
    let proxy = Proxy::to(&fresh_url(Kind::Redis, "")).unwrap();
    let (store, k, hour) = (
        open(&proxy.url()).await?,
        key("k"),
        Duration::from_secs(3_600),
    );
    let before = proxy.round_trips();
    for batch in [
        Batch::new().add(&k, 1),
        Batch::new().add_capped(&k, 1, 9),
        Batch::new().join(&k, "ann").token("t"),
        Batch::new().reserve(&k, "r", 2, 9, hour),
    ] {
        assert!(store.apply(batch).await?.is_applied());
    }
    assert_eq!(store.get(&k).await?, 3);
    assert_eq!(proxy.round_trips() - before, 5);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn nothing_is_in_doubt_after_an_idle_connection_was_closed() -> Result<()> {
    let mut server = own_server(&[("appendfsync", "always")]);
    let (store, k) = (open(&server.url()).await?, key("k"));
    server.tell(&["SCRIPT", "FLUSH"]).unwrap();
    assert_eq!(store.add(&k, 1).await?, 1);
    server.kill().unwrap();
    // A read meets the hang-up, if the store has not been told of it yet.
    assert_eq!(store.get(&k).await.unwrap_err().kind(), NotApplied);
    assert_eq!(store.add(&k, 1).await.unwrap_err().kind(), NotApplied);
    server.restart().unwrap();
    sleep(Duration::from_millis(200)).await;
    assert_eq!(store.add(&k, 1).await?, 2);
    server.restart().unwrap();
    sleep(Duration::from_millis(200)).await;
    assert_eq!(store.add(&k, 1).await?, 3);
    assert_eq!(store.stats().redis.unwrap().rollbacks, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_store_that_has_vanished_never_counts_from_zero_unasked() -> Result<()> {
    let (server, k) = (own_server(&[]), key("k"));
    let volatile = format!("{}?volatile=true", server.url());
    let (careful, careless) = (open(&server.url()).await?, open(&volatile).await?);
    assert_eq!((careful.add(&k, 5).await?, careless.get(&k).await?), (5, 5));
    server.tell(&["FLUSHALL"]).unwrap();
    assert_fails(careful.add(&k, 1).await, Invalid, "no longer in Redis");
    assert_fails(careful.get(&k).await, Invalid, "no longer in Redis");
    assert_eq!(careless.add(&k, 1).await?, 1);
    assert_eq!(careless.stats().redis.unwrap().rollbacks, 1);

    server.tell(&["FLUSHALL"]).unwrap();
    open(&server.url()).await?;
    assert_fails(careful.add(&k, 1).await, Invalid, "another store");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn the_loss_of_the_first_partition_makes_no_new_store() -> Result<()> {
    let server = own_server(&[]);
    let url = format!("{}?partitions=4", server.url());
    let (store, keys) = (open(&url).await?, Vec::from_iter((0..20).map(key)));
    for key in &keys {
        store.add(key, 1).await?;
    }
    let first = ["DEL", "counters:{3560}:rows", "counters:{3560}:entries"];
    assert_eq!(server.ask::<u64>(&first).unwrap(), 2);
    assert_fails(open(&url).await, Invalid, "partition 0");
    let kept = Vec::from_iter(
        keys.iter()
            .map(|it| i64::from(store.partitions().of(it) != 0)),
    );
    assert_eq!(
        open(&format!("{url}&volatile=true"))
            .await?
            .get_many(&keys)
            .await?,
        kept
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_full_server_refuses_adds_and_lets_room_be_made() -> Result<()> {
    let (server, k) = (own_server(&[]), key("k"));
    let store = open(&server.url()).await?;
    assert!(store.join(&k, "ann").await?.is_applied());
    server.tell(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    assert_fails(store.add(&k, 1).await, NotApplied, "OOM");
    assert_fails(store.set(&key("new"), 1).await, NotApplied, "OOM");
    let other = open(&format!("{}?volatile=true", server.url())).await?;
    assert_eq!(other.get(&k).await?, 1);
    assert_eq!(other.purge(&Selection::new("n")).await?, 1);
    let cleared = other.maintain().await?;
    assert_eq!((cleared.members, cleared.tombstones), (1, 1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_full_server_lets_a_reservation_end_but_not_go_on() -> Result<()> {
    let (server, k, ttl) = (own_server(&[]), key("k"), Duration::from_secs(3_600));
    let store = open(&server.url()).await?;
    assert!(
        store
            .apply(Batch::new().reserve(&k, "r", 1, 9, ttl))
            .await?
            .is_applied()
    );
    server.tell(&["CONFIG", "SET", "maxmemory", "1"]).unwrap();
    let extension = Batch::new().extend(&k, "r", ttl);
    assert_fails(store.apply(extension).await, NotApplied, "OOM");
    assert!(
        store
            .apply(Batch::new().cancel(&k, "r"))
            .await?
            .is_applied()
    );
    Ok(())
}
