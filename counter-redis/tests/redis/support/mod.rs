mod client;
mod database;
mod endpoint;
mod opening;
mod tap;

use std::{
    fmt::Display,
    time::{Duration, Instant},
};

use counter_check::servers::{Kind, Server, ServerConfig};
use counter_core::{CacheStats, Counters, Key};
use redis::FromRedisValue;

pub use client::{LONG_TTL, SHORT_TTL, config, open, open_trusting, trusting};
pub use database::{Database, Place};
pub use endpoint::{Endpoint, Filter};
pub use opening::*;
pub use tap::Tap;

/// How long a test waits for what must happen, however busy the machine is.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn redis() -> Server {
    redis_with(&[])
}

pub fn redis_with(arguments: &[&str]) -> Server {
    let config = ServerConfig::new(Kind::Redis).args(arguments);
    config.start().unwrap()
}

/// Sends a command on a connection of its own, past the cache.
#[track_caller]
pub fn ask<T: FromRedisValue>(server: &Server, words: &[&str]) -> T {
    let client = redis::Client::open(server.url()).unwrap();
    let reply =
        (redis::cmd(words[0]).arg(&words[1..])).query(&mut client.get_connection().unwrap());
    reply.unwrap_or_else(|error| panic!("{words:?}: {error}"))
}

#[track_caller]
pub fn tell(server: &Server, words: &[&str]) {
    ask::<redis::Value>(server, words);
}

/// The names of all its keys but the witnesses' slots, sorted.
pub fn names(server: &Server) -> Vec<String> {
    let mut names: Vec<String> = ask(server, &["KEYS", "*"]);
    names.retain(|name| !name.contains(":witness-"));
    names.sort();
    names
}

/// The name of its only key.
#[track_caller]
pub fn only_name(server: &Server) -> String {
    let [name] = names(server).try_into().unwrap();
    name
}

pub fn key(id: impl Display) -> Key {
    Key::new("n", id).unwrap()
}

pub fn stats(counters: &Counters) -> CacheStats {
    counters.stats().cache.unwrap()
}

pub async fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        wait_longer(start, what).await;
    }
}

pub async fn wait_longer(start: Instant, what: &str) {
    assert!(start.elapsed() < PATIENCE, "it never came true that {what}");
    tokio::time::sleep(Duration::from_millis(5)).await;
}

/// The values, if Redis gave them all.
pub async fn hits(counters: &Counters, keys: &[Key]) -> Option<Vec<i64>> {
    let before = stats(counters).hits;
    let values = counters.get_many(keys).await.unwrap();
    (stats(counters).hits - before == keys.len() as u64).then_some(values)
}

/// A value that must come from Redis.
pub async fn hit(counters: &Counters, key: &Key) -> i64 {
    let values = hits(counters, std::slice::from_ref(key)).await;
    values.unwrap_or_else(|| panic!("{key} was no hit: {:?}", stats(counters)))[0]
}

/// Reads until Redis gives all the values.
pub async fn warm(counters: &Counters, keys: &[Key]) -> Vec<i64> {
    let start = Instant::now();
    loop {
        match hits(counters, keys).await {
            Some(values) => return values,
            None => wait_longer(start, "the keys are hits").await,
        }
    }
}
