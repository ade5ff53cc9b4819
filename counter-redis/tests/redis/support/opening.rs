use counter_check::servers::Server;
use counter_core::{ErrorKind, Finding, Severity};
use counter_redis::RedisCache;

use super::{Place, SHORT_TTL, config, key, open, stats, tell, warm};

/// The rules that docs/deployments.md gives, and what each set-up needs besides.
pub const LEAST_RIGHTS: &str = "~app:* +mget +set +del +pttl +time +eval +evalsha";
pub const DATABASE_RIGHTS: &str = "+select";
pub const PROXY_RIGHTS: &str = "+info";
pub const CLUSTER_RIGHTS: &str = "+ping +asking +cluster|slots";
pub const SENTINEL_RIGHTS: &str = "+sentinel|get-master-addr-by-name";

pub fn add_user(redis: &Server, name: &str, rules: &str) {
    let mut words = vec!["ACL", "SETUSER", name, "reset", "on", ">hunter/2@"];
    words.extend(rules.split_whitespace());
    tell(redis, &words);
}

/// The URL with the login of such a user, and its prefix.
pub fn as_user(url: &str, name: &str) -> String {
    let login = format!("://{name}:hunter%2F2%40@");
    format!("{}?prefix=app:", url.replace("://", &login))
}

pub async fn assert_caches(url: &str) {
    let place = Place::sqlite();
    let cache = open(place.open().await, config(url).ttl(SHORT_TTL)).await;
    assert!(stats(&cache).last_error.is_none(), "{:?}", stats(&cache));
    assert_eq!(warm(&cache, &[key(1)]).await, [0]);
    cache.add(&key(1), 3).await.unwrap();
    assert_eq!(warm(&cache, &[key(1)]).await, [3]);
    assert!(stats(&cache).last_error.is_none(), "{:?}", stats(&cache));
}

/// Opening fails, and an examination finds the same.
pub async fn assert_refused(url: &str, named: &str) {
    let place = Place::sqlite();
    let opened = RedisCache::open(place.open().await, config(url)).await;
    let error = opened.map(|cache| stats(&cache.into())).expect_err(url);
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains(named), "{url}: {error}");
    let findings = config(url).examine().await;
    let is_same =
        |it: &Finding| it.severity() == Severity::Problem && it.to_string().contains(named);
    assert!(findings.iter().any(is_same), "{url}: {findings:?}");
    let shown = format!("{error} {error:?} {findings:?}");
    assert!(!shown.contains("hunter"), "{shown}");
}

/// What an examination says of one check.
pub async fn finding(url: &str, check: &str) -> Finding {
    let findings = config(url).examine().await;
    let found = findings.iter().find(|it| it.check() == check).cloned();
    found.unwrap_or_else(|| panic!("no {check} in {findings:?}"))
}
