//! The sizes of a store and of its parts, and the state of its consumers.

use std::time::{Duration, SystemTime};

use counter_check::servers::{ClusterConfig, Kind, ServerConfig};
use counter_core::{Batch, Consumer};
use counter_redis::partitioned::{Change, Request, Writes, names, rows};

use crate::support::{fill, key, open, server, url};

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_small_store_is_counted_and_a_large_one_estimated() {
    let server = server();
    let (counters, store) = open(&url(&server, 2)).await;
    fill(&counters, 0..100).await;
    for id in 0..50 {
        let (key, hour) = (key("views", id), Duration::from_secs(3_600));
        let batch = Batch::new()
            .join(&key, "ann")
            .reserve(&key, "job", 1, 999, hour);
        drop(counters.apply(batch.token(id.to_string())).await.unwrap());
    }
    counters.remove(&key("views", 99)).await.unwrap();
    let small = store.status().await.unwrap();
    let sizes = (
        small.fill.counters,
        small.fill.members,
        small.fill.tokens,
        small.reservations.open,
    );
    assert_eq!((sizes, small.fill.is_estimate), ((99, 50, 50, 50), false));

    fill(&counters, 100..20_000).await;
    let large = store.status().await.unwrap().fill;
    assert!(
        large.is_estimate && large.counters.abs_diff(19_999) <= 4,
        "{large:?}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn each_primary_has_its_own_partitions_even_if_those_are_none() {
    let cluster = ClusterConfig::new(ServerConfig::store(Kind::Redis))
        .replicas(0)
        .start()
        .unwrap();
    let (counters, store) = open(&format!("{}?partitions=2", cluster.url())).await;
    fill(&counters, 0..100).await;
    let in_first = (0..100)
        .filter(|id| counters.partitions().of(&key("views", id)) == 0)
        .count() as u64;
    let shares = async || {
        let primaries = store.status().await.unwrap().primaries;
        Vec::from_iter(cluster.nodes().iter().map(|node| {
            let own = primaries
                .iter()
                .find(|it| node.url().ends_with(&it.address))
                .unwrap();
            (own.partitions.clone(), own.fill.counters)
        }))
    };
    assert_eq!(
        shares().await,
        [(vec![0], in_first), (vec![1], 100 - in_first), (vec![], 0)]
    );
    cluster.move_slots([0], 1).unwrap();
    assert_eq!(
        shares().await,
        [(vec![], 0), (vec![0, 1], 100), (vec![], 0)]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_consumer_whose_process_has_died_is_not_open() {
    let server = server();
    let (counters, store) = open(&url(&server, 1)).await;
    let (name, mut writes) = (
        Consumer::new("views", "billing").unwrap(),
        Writes::default(),
    );
    // It still has an owner, whose lease ran out long ago.
    let row = rows::encode_consumer(7, Duration::from_secs(1), None);
    writes.put_listed(names::consumer(&name), Some(row));
    let request = Request {
        change: Some(Change::Writes(writes)),
        ..Request::default()
    };
    store.protocol_server().run(0, &request).await.unwrap();
    let listed = counters.consumers().await.unwrap();
    assert!(listed.len() == 1 && !listed[0].is_open(), "{listed:?}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_writer_is_silent_after_ten_minutes() {
    let server = server();
    let (store, mut writes) = (open(&url(&server, 1)).await.1, Writes::default());
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    for minutes in [0_u64, 9, 11] {
        let row = serde_json::json!({
            "mark": 0, "flushes_asked": 0, "flushes_done": 0, "seen_ms": now - minutes * 60_000,
        });
        let name = names::Table::Writers.name(&[&(minutes + 1).to_be_bytes()]);
        writes.put_listed(name, Some(row.to_string().into()));
    }
    let request = Request {
        change: Some(Change::Writes(writes)),
        ..Request::default()
    };
    store.protocol_server().run(0, &request).await.unwrap();
    let status = store.status().await.unwrap();
    assert_eq!([status.writers, status.silent_writers], [3, 1]);
}
