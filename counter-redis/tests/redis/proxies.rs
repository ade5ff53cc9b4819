//! Proxies, which run a script on the shard of its first key, and hide restarts.

use std::slice;

use counter_check::servers::{Server, ServerConfig};
use counter_core::{Batch, Counters, Key, Severity};

use crate::support::*;

fn twemproxy(shards: &[Server]) -> ServerConfig {
    ServerConfig::twemproxy_for(&Vec::from_iter(shards.iter().map(Server::port)))
}

/// They differ early, as twemproxy's default hash hardly spreads keys that differ at the end.
fn keys() -> Vec<Key> {
    Vec::from_iter((0..60).map(|number| key(format!("{number}/of/many"))))
}

async fn add_to_all(cache: &Counters, keys: &[Key]) {
    let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, 1));
    assert!(cache.apply(adds).await.unwrap().is_applied());
}

async fn assert_publishes_reach_every_shard(url: &str, shards: &[Server]) {
    let (place, keys) = (Place::sqlite(), keys());
    let writer = open_trusting(place.open().await, config(url)).await;
    let reader = open_trusting(place.open().await, config(url)).await;
    warm(&reader, &keys).await;
    let counts = Vec::from_iter(shards.iter().map(|shard| names(shard).len()));
    assert!(!counts.contains(&0), "{counts:?}");
    assert_eq!(counts.iter().sum::<usize>(), keys.len());
    for value in 1..=3 {
        add_to_all(&writer, &keys).await;
        assert_eq!(hits(&reader, &keys).await, Some(vec![value; keys.len()]));
    }
    assert!(stats(&writer).last_error.is_none(), "{:?}", stats(&writer));
}

async fn assert_sees_a_hidden_restart(url: &str, shard: &mut Server) {
    let (place, keys) = (Place::sqlite(), keys());
    let cache = open_trusting(place.open().await, config(url)).await;
    warm(&cache, &keys).await;
    tell(shard, &["SAVE"]);
    add_to_all(&cache, &keys).await;
    shard.restart().unwrap();
    let old: String = ask(shard, &["GET", &names(shard)[0]]);
    assert!(old.starts_with("f ") && old.contains(" - 0 "), "{old}");
    assert_eq!(cache.get_many(&keys).await.unwrap(), [1; 60]);
    assert!(stats(&cache).last_error.is_none(), "it was not hidden");
    assert_eq!(warm(&cache, &keys).await, [1; 60]);
}

#[tokio::test]
#[ignore = "needs Redis and twemproxy"]
async fn twemproxy_caches_on_every_shard() {
    let shards = [(); 3].map(|()| redis());
    let proxy = twemproxy(&shards).start().unwrap();
    assert_publishes_reach_every_shard(&proxy.url(), &shards).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_copy_never_mixes_behind_a_proxy() {
    let shards = [(); 3].map(|()| redis());
    let endpoint = Endpoint::to(&shards);
    crate::copies::assert_a_copy_never_mixes(Database::Sqlite, &endpoint.url()).await;
}

#[tokio::test]
#[ignore = "needs Redis and twemproxy"]
async fn twemproxy_hides_no_restart() {
    for count in [1, 2] {
        let mut shards = Vec::from_iter((0..count).map(|_| redis()));
        let proxy = twemproxy(&shards).start().unwrap();
        assert_sees_a_hidden_restart(&proxy.url(), &mut shards[0]).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis and twemproxy"]
async fn twemproxy_takes_a_password_and_what_it_cannot_do_is_refused() {
    let shards = [redis_with(&["--requirepass", "hunter2"])];
    let proxy = twemproxy(&shards).setting("redis_auth", "hunter2");
    let proxy = proxy.start().unwrap();
    let url = proxy.url().replace("://", "://:hunter2@");
    assert_caches(&url).await;
    assert_refused(&proxy.url(), "password").await;
    assert_refused(&url.replace("hunter2", "hunter3"), "password").await;
    assert_refused(&format!("{url}/1"), "database number").await;
    assert_refused(&format!("{url}?protocol=3"), "RESP3").await;
}

#[tokio::test]
#[ignore = "needs Redis and twemproxy"]
async fn a_dead_shard_is_reported_and_fails_no_call() {
    let mut shards = [(); 2].map(|()| redis());
    let (proxy, place) = (twemproxy(&shards).start().unwrap(), Place::sqlite());
    shards[1].kill().unwrap();
    let cache = open(place.open().await, config(&proxy.url()).ttl(SHORT_TTL)).await;
    add_to_all(&cache, &keys()).await;
    assert!(stats(&cache).bypassed && stats(&cache).last_error.is_some());
    shards[1].restart().unwrap();
    assert_eq!(warm(&cache, &keys()).await, [1; 60]);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_endpoint_that_greets_like_redis_is_found_out() {
    let mut shards = [(); 2].map(|()| redis());
    let endpoint = Endpoint::to(&shards);
    assert_publishes_reach_every_shard(&endpoint.url(), &shards).await;
    shards.iter().for_each(|shard| tell(shard, &["FLUSHALL"]));
    assert_sees_a_hidden_restart(&endpoint.url(), &mut shards[1]).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_endpoint_that_is_full_at_first_is_not_taken_for_one_server() {
    let (shards, place) = ([(); 2].map(|()| redis()), Place::sqlite());
    let endpoint = Endpoint::to(&shards);
    let limit =
        |bytes| (shards.iter()).for_each(|it| tell(it, &["CONFIG", "SET", "maxmemory", bytes]));
    limit("1");
    let cache = open_trusting(place.open().await, config(&endpoint.url())).await;
    assert_eq!(hits(&cache, &keys()).await, None);
    assert!(shards.iter().all(|shard| names(shard).is_empty()));
    limit("0");
    warm(&cache, &keys()).await;
    add_to_all(&cache, &keys()).await;
    assert_eq!(hits(&cache, &keys()).await, Some(vec![1; 60]));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_endpoint_that_refuses_scripts_across_shards_caches() {
    let shards = [(); 2].map(|()| redis());
    let endpoint = Endpoint::filtering(&shards, |words| {
        (words[0].starts_with("EVAL") && words[2] != "1").then_some("-CROSSSLOT Keys differ")
    });
    assert_publishes_reach_every_shard(&endpoint.url(), &shards).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_proxy_for_one_server_is_told_by_its_greeting_or_by_the_url() {
    let declines: Filter = |words| (words[0] == "HELLO").then_some("-ERR unsupported command");
    let passes: Filter = |_| None;
    for (filter, query) in [(declines, ""), (passes, "?proxy=true")] {
        let mut shard = redis();
        let endpoint = Endpoint::filtering(slice::from_ref(&shard), filter);
        assert_sees_a_hidden_restart(&(endpoint.url() + query), &mut shard).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis and twemproxy"]
async fn behind_a_proxy_every_shard_must_be_a_primary_that_allows_info() {
    let shards = [(); 2].map(|()| redis());
    let proxy = twemproxy(&shards).setting("redis_auth", "hunter2");
    let proxy = proxy.start().unwrap();
    let url = proxy.url().replace("://", "://:hunter2@") + "?prefix=app:";
    let admins = shards.each_ref().map(|shard| {
        add_user(shard, "admin", "~* +@all");
        redis::Client::open(as_user(&shard.url(), "admin")).unwrap()
    });
    let order = |at: usize, line: &str| {
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(line.split_whitespace()));
        command.exec(&mut admins[at].clone()).unwrap();
    };
    let rights = format!("resetkeys -@all >hunter2 {LEAST_RIGHTS} {PROXY_RIGHTS}");
    (0..2).for_each(|at| order(at, &format!("ACL SETUSER default {rights}")));
    assert_caches(&url).await;
    assert_eq!(finding(&url, "proxy").await.severity(), Severity::Fine);

    order(1, "ACL SETUSER default -info");
    assert_refused(&url, "grant +info").await;
    order(1, "ACL SETUSER default +info");
    order(1, "CONFIG SET replica-read-only no");
    order(1, &format!("REPLICAOF 127.0.0.1 {}", shards[0].port()));
    assert_refused(&url, "replica").await;
}
