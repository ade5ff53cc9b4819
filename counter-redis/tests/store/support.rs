use std::time::Duration;

use counter_check::servers::{Kind, Server, ServerConfig, shared_url, unique_prefix};
use counter_core::{Counters, ErrorKind, Key, Result};
use counter_redis::{RedisConfig, RedisStore};

/// The URL of a new store on a shared server, with these further options.
pub fn fresh_url(kind: Kind, options: &str) -> String {
    format!("{}?prefix={}&{options}", shared_url(kind), unique_prefix())
}

pub async fn open(url: &str) -> Result<Counters> {
    open_with(RedisConfig::new(url)).await
}

pub async fn open_with(config: RedisConfig) -> Result<Counters> {
    RedisStore::open(config).await.map(Counters::new)
}

pub fn key(id: impl std::fmt::Display) -> Key {
    Key::new("n", id).unwrap()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened that {what}");
}

/// A server of the test's own, with these further settings.
pub fn own_server(settings: &[(&str, &str)]) -> Server {
    let set = |config: ServerConfig, (name, value): &(&str, &str)| config.setting(name, value);
    let config = settings.iter().fold(ServerConfig::store(Kind::Redis), set);
    config.start().unwrap()
}

pub fn assert_fails<T>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result
        .err()
        .unwrap_or_else(|| panic!("it worked, despite {cause:?}"));
    assert!(
        error.kind() == kind && error.message().contains(cause),
        "{error}"
    );
}
