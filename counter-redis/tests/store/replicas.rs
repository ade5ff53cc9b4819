//! A write is acknowledged only once the replicas have it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_check::servers::{ClusterConfig, Kind, SentinelGroup, ServerConfig};
use counter_core::{Consumer, Counters, Durability, ErrorKind::OutcomeUnknown, Result};
use counter_redis::RedisConfig;
use futures_util::future::join_all;

use crate::support::{assert_fails, eventually, key, open, open_with};

fn group() -> SentinelGroup {
    SentinelGroup::start(ServerConfig::store(Kind::Redis).setting("appendfsync", "always")).unwrap()
}

async fn impatient(url: String) -> Result<Counters> {
    open_with(RedisConfig::new(url).deadline(Duration::from_secs(2))).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_replica_that_lags_holds_writes_up_unless_told_not_to() -> Result<()> {
    let (mut group, k) = (group(), key("k"));
    let waiting = impatient(group.url()).await?;
    let hasty = open(&format!("{}?replicas=0", group.url())).await?;
    assert_eq!(waiting.guarantee().durability(), Durability::Replicated);
    assert!(waiting.join(&k, "ann").await?.is_applied());

    let replica = 1 - group.primary().unwrap();
    group.node_mut(replica).pause().unwrap();
    assert_fails(waiting.add(&k, 1).await, OutcomeUnknown, "0 of 1 replicas");
    assert!(hasty.join(&k, "bo").await?.is_applied());
    // This refusal would tell whoever repeats a join that the first one is safe.
    assert!(waiting.join(&k, "bo").await.is_err());
    assert_eq!(waiting.get(&k).await?, 3);
    group.node_mut(replica).resume().unwrap();
    eventually("writes go on", async || {
        waiting.add(&key("later"), 1).await.is_ok()
    })
    .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_dead_replica_is_given_up_unless_a_number_was_asked_for() -> Result<()> {
    let mut group = group();
    let strict = impatient(format!("{}?replicas=1", group.url())).await?;
    let usual = open(&group.url()).await?;
    group.node_mut(1 - group.primary().unwrap()).kill().unwrap();
    assert_eq!(usual.add(&key("k"), 1).await?, 1);
    assert_fails(
        strict.add(&key("k"), 1).await,
        OutcomeUnknown,
        "0 of 1 replicas",
    );
    Ok(())
}

/// The old primary goes on taking writes for a while, and sees only that its replica has gone.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_failover_under_a_live_primary_loses_no_acknowledged_write() -> Result<()> {
    let (group, k) = (group(), key("k"));
    let (store, old) = (open(&group.url()).await?, group.primary().unwrap());
    let service = group.url().rsplit('/').next().unwrap().to_owned();
    let (mut acknowledged, mut unknown, mut afterwards) = (0, 0, 0);
    while afterwards < 20 {
        if acknowledged == 20 && unknown == 0 {
            let fail_over = || group.sentinel().tell(&["SENTINEL", "FAILOVER", &service]);
            eventually("the Sentinel fails over", async || fail_over().is_ok()).await;
        }
        match store.add(&k, 1).await {
            Ok(_) => acknowledged += 1,
            Err(error) => unknown += i64::from(error.kind() == OutcomeUnknown),
        }
        afterwards += i32::from(group.primary().unwrap() != old);
    }
    let stored = open(&group.url()).await?.get(&k).await?;
    assert!(
        (acknowledged..=acknowledged + unknown).contains(&stored),
        "{stored} of {acknowledged}"
    );
    assert!(acknowledged > 30);
    Ok(())
}

/// Its host has died, so that nothing is refused and nothing hangs up.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn scattered_callers_leave_a_silent_primary() -> Result<()> {
    let mut group = group();
    let store = impatient(format!("{}?partitions=32", group.url())).await?;
    let old = group.primary().unwrap();
    group.node_mut(old).pause().unwrap();
    // Callers keep arriving, so there is always one that has little of its time left.
    let (answered, mut id) = (Arc::new(AtomicBool::new(false)), 0);
    eventually("a call reaches the new primary", async || {
        let (store, answered, k) = (store.clone(), answered.clone(), key(id));
        id += 1;
        let so_far = answered.load(Relaxed);
        tokio::spawn(async move { answered.fetch_or(store.add(&k, 1).await.is_ok(), Relaxed) });
        so_far
    })
    .await;
    assert_ne!(group.primary().unwrap(), old);
    Ok(())
}

/// Valkey 9 can hang on what arrives behind a `WAIT`. Any server shows it as unread input.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn nothing_is_sent_behind_a_wait_for_replicas() -> Result<()> {
    let mut group = group();
    let store = impatient(format!("{}?partitions=32", group.url())).await?;
    let primary = group.primary().unwrap();
    group.node_mut(1 - primary).pause().unwrap();
    let (mut waits, mut id) = (0, 0);
    eventually("writes wait for the replica", async || {
        let (store, k) = (store.clone(), key(id));
        id += 1;
        tokio::spawn(async move { store.add(&k, 1).await });
        let clients: String = group.nodes()[primary].ask(&["CLIENT", "LIST"]).unwrap();
        for client in clients.lines().filter(|it| it.contains(" flags=b ")) {
            assert!(client.contains(" qbuf=0 "), "{client}");
            waits += 1;
        }
        waits >= 20
    })
    .await;
    Ok(())
}

/// A copy would keep such a change after a failover has taken it back.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_feed_delivers_no_change_that_a_replica_lacks() -> Result<()> {
    let node = ServerConfig::store(Kind::Redis).setting("appendfsync", "always");
    let config = ClusterConfig::new(node).replicas(1);
    let mut cluster = config
        .node_timeout(Duration::from_secs(60))
        .start()
        .unwrap();
    let store = impatient(cluster.url()).await?;
    let keys = Vec::from_iter((0..16).map(key));
    let add_to_all = || join_all(keys.iter().map(|key| store.add(key, 1)));
    eventually("every primary has its replica", async || {
        add_to_all().await.iter().all(Result::is_ok)
    })
    .await;

    let replica = cluster
        .replicas_of(cluster.primaries().unwrap()[0])
        .unwrap()[0];
    cluster.node_mut(replica).pause().unwrap();
    let added = add_to_all().await;
    let in_doubt = keys.iter().zip(added).filter(|(_, added)| added.is_err());
    let (unconfirmed, _) = in_doubt.last().expect("the paused replica holds writes up");
    // Its own rows are on another primary, where nothing waits.
    let consumers =
        (0..8).map(|number| Consumer::new(unconfirmed.name(), &number.to_string()).unwrap());
    let consumers = Vec::from_iter(consumers);
    let opened = join_all(consumers.iter().map(|it| store.feed(it))).await;
    let mut feed = opened.into_iter().flatten().next().unwrap();
    assert!(feed.next_changes().await.is_err());

    cluster.node_mut(replica).resume().unwrap();
    eventually("the feed goes on", async || {
        let changes = feed.next_changes().await.ok().flatten();
        changes.is_some_and(|it| it.readings().iter().any(|(key, _)| key == unconfirmed))
    })
    .await;
    Ok(())
}
