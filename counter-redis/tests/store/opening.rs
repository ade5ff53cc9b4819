//! Which servers and settings a store accepts, and what it then promises.

use counter_check::servers::{Kind, Server, shared_url};
use counter_core::{
    Batch, Counters, Durability,
    ErrorKind::{Invalid, NotApplied, Unsupported},
    Result,
};
use counter_memory::{JournalMode, WriteBehind, WriteBehindConfig};
use counter_redis::{CacheConfig, RedisCache, RedisConfig, RedisStore};

use crate::support::{assert_fails, fresh_url, key, open, open_with, own_server};

fn set(server: &Server, name: &str, value: &str) {
    server.tell(&["CONFIG", "SET", name, value]).unwrap();
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_guarantee_follows_the_servers_settings() -> Result<()> {
    let server = own_server(&[("appendfsync", "always")]);
    let durability = async |options: &str| {
        let store = open(&format!("{}?{options}", server.url())).await;
        store.map(|it| it.guarantee().durability())
    };
    assert_eq!(durability("").await?, Durability::Durable);
    set(&server, "no-appendfsync-on-rewrite", "yes");
    assert_eq!(durability("").await?, Durability::Unsynced);
    set(&server, "appendonly", "no");
    set(&server, "save", "60 1");
    assert_eq!(durability("").await?, Durability::Unsynced);
    set(&server, "save", "");
    assert_fails(durability("").await, Invalid, "persists nothing");
    assert_eq!(durability("volatile=true").await?, Durability::Unsynced);

    set(&server, "maxmemory-policy", "volatile-lru");
    durability("volatile=true").await?;
    set(&server, "maxmemory-policy", "allkeys-lru");
    assert_fails(
        durability("volatile=true").await,
        Invalid,
        "may delete counters",
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn wrong_settings_are_named_and_make_nothing() -> Result<()> {
    let server = own_server(&[]);
    for (options, cause) in [
        ("partitions=3", "power of two"),
        ("partitions=32768", "power of two"),
        ("partitions=many", "whole number"),
        ("replicas=-1", "whole number"),
        ("prefix=a{b}", "braces"),
        ("ttl=5s", "for a cache"),
        ("timeout=0s", "timeout"),
        ("pass=hunter2&partition=4", "unknown option"),
    ] {
        let error = open(&format!("{}?{options}", server.url())).await.err();
        assert!(!format!("{error:?}").contains("hunter2"));
        assert_fails(error.map_or(Ok(()), Err), Invalid, cause);
    }
    let absent = RedisConfig::new(server.url()).create_missing(false);
    assert_fails(open_with(absent).await, Invalid, "there is no store");
    assert_eq!(server.ask::<u64>(&["DBSIZE"]).unwrap(), 0);

    assert!(RedisStore::connect(&server.url()).await?.was_created());
    assert!(!RedisStore::connect(&server.url()).await?.was_created());
    let wider = open(&format!("{}?partitions=4", server.url())).await;
    assert_fails(wider, Invalid, "has 1 partitions");
    Ok(())
}

#[tokio::test]
#[ignore = "needs a Redis Cluster"]
async fn one_node_leads_to_its_cluster() -> Result<()> {
    let url = fresh_url(Kind::RedisCluster, "");
    let (hosts, options) = url.split_once('?').unwrap();
    let node = hosts.rsplit(',').next().unwrap();
    let (whole, by_node) = (
        open(&url).await?,
        open(&format!("redis://{node}?{options}")).await?,
    );
    assert_eq!(by_node.partitions().count(), 64);
    for id in 0..200 {
        whole.add(&key(id), id).await?;
        assert_eq!(by_node.get(&key(id)).await?, id);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_rights_that_the_error_names_are_enough() -> Result<()> {
    let server = own_server(&[]);
    let grant = |rules: &str| {
        let words = ["ACL", "SETUSER", "app"]
            .into_iter()
            .chain(rules.split_whitespace());
        server.tell(&Vec::from_iter(words)).unwrap();
    };
    let url = server.url().replace("://", "://app:hunter2@");
    grant("on >hunter2 ~* +@all -zadd");
    let message = open(&url).await.err().unwrap().message().to_owned();
    assert!(
        message.contains("zadd") && !message.contains("hunter2"),
        "{message}"
    );
    assert_eq!(server.ask::<u64>(&["DBSIZE"]).unwrap(), 0);

    grant("resetkeys -@all");
    grant(
        &message
            .split('`')
            .nth(1)
            .unwrap()
            .replace("PREFIX", "counters:"),
    );
    let store = open(&url).await?;
    assert!(store.join(&key("k"), "ann").await?.is_applied());
    store.remove(&key("k")).await?;
    assert_eq!(store.maintain().await?.members, 1);
    assert_fails(
        open(&url.replace("hunter2", "hunter3")).await,
        Invalid,
        "password",
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn what_it_cannot_serve_is_refused() -> Result<()> {
    let store = open(&fresh_url(Kind::Redis, "partitions=8")).await?;
    let cache = RedisCache::open(store.clone(), CacheConfig::new(shared_url(Kind::Redis)));
    assert_fails(cache.await, Invalid, "Redis as the store");
    let buffer = WriteBehindConfig::new().journal_mode(JournalMode::None);
    let escrow = WriteBehind::open(store.clone(), buffer.clone().escrow("n", 5));
    assert_fails(escrow.await, Unsupported, "escrow");

    let buffered = Counters::new(WriteBehind::open(store.clone(), buffer).await?);
    let keys = Vec::from_iter((0..20).map(key));
    for handle in [&store, &buffered] {
        let all = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        assert_fails(handle.apply(all).await, Unsupported, "tag in braces");
        handle.flush().await?;
        assert_eq!(store.get_many(&keys).await?, [0; 20]);
    }
    let tagged = (0..20).fold(Batch::new(), |all, id| {
        all.add(&key(format!("{id}{{7}}")), 1)
    });
    assert!(store.apply(tagged).await?.is_applied());
    buffered.close().await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_server_that_is_away_is_told_at_once() {
    let mut server = own_server(&[]);
    server.kill().unwrap();
    assert_fails(open(&server.url()).await, NotApplied, "check that it runs");
}
