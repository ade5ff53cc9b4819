//! What `CacheConfig::examine` reports. Each test of a refusal checks its finding too.

use std::time::Duration;

use counter_check::servers::Server;
use counter_core::{Finding, Severity};

use crate::support::*;

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_sound_set_up_is_fine_and_keeps_no_key() {
    let shards = [(); 2].map(|()| redis());
    add_user(&shards[0], "app", LEAST_RIGHTS);
    let (endpoint, direct) = (Endpoint::to(&shards), shards[0].url());
    for (url, proxy) in [
        (as_user(&direct, "app"), "no sign of a proxy"),
        (direct, "no sign of a proxy"),
        (endpoint.url(), "one by one"),
    ] {
        let findings = config(&url).examine().await;
        let is_fine = |it: &Finding| it.severity() == Severity::Fine;
        assert!(findings.iter().all(is_fine), "{findings:?}");
        assert!(finding(&url, "proxy").await.message().contains(proxy));
        let version = finding(&url, "version").await;
        let number = version.message().rsplit(' ').next().unwrap();
        assert!(
            shards[0].version().contains(&format!("v={number} ")),
            "{version}"
        );
        assert!(shards.iter().all(|shard| names(shard).is_empty()));
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_full_redis_is_a_warning_with_a_remedy() {
    let redis = redis();
    tell(&redis, &["CONFIG", "SET", "maxmemory", "1"]);
    let memory = finding(&redis.url(), "memory").await;
    assert_eq!(memory.severity(), Severity::Warning);
    assert!(memory.remedy().unwrap().contains("maxmemory-policy"));
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_silent_or_dead_redis_is_a_problem() {
    let mut redis = redis();
    let impatient = config(&redis.url()).timeout(Duration::from_millis(100));
    for fault in [Server::pause, Server::kill] {
        fault(&mut redis).unwrap();
        let [only] = impatient.examine().await.try_into().unwrap();
        assert_eq!(
            (only.check(), only.severity()),
            ("connection", Severity::Problem)
        );
    }
}
