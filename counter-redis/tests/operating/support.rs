//! Servers, stores and dumps for the tests.

use std::{ops::Range, time::Duration};

use counter_check::servers::{Kind, Server, ServerConfig};
use counter_core::{Counters, Dumped, Key, Result};
use counter_redis::{RedisConfig, RedisStore};
use futures_util::future::try_join_all;
use serde_json::Value;

pub const HOUR: Duration = Duration::from_secs(3_600);

pub fn server() -> Server {
    ServerConfig::store(Kind::Redis).start().unwrap()
}

/// The URL of a store of its own for each number of partitions.
pub fn url(server: &Server, partitions: u16) -> String {
    format!(
        "{}?prefix=of{partitions}:&partitions={partitions}",
        server.url()
    )
}

pub async fn open(url: &str) -> (Counters, RedisStore) {
    let store = RedisStore::connect(url).await.unwrap();
    (Counters::new(store.clone()), store)
}

pub fn key(name: &str, id: impl std::fmt::Display) -> Key {
    Key::new(name, id).unwrap()
}

/// Gives each of these ids of `views` its number as its value.
pub async fn fill(counters: &Counters, ids: Range<i64>) {
    for some in Vec::from_iter(ids).chunks(1_000) {
        let add = async |id: &i64| counters.add(&key("views", id), *id).await;
        try_join_all(some.iter().map(add)).await.unwrap();
    }
}

pub async fn dump(store: &RedisStore) -> Vec<u8> {
    let mut dump = Vec::new();
    store.dump(&mut dump).await.unwrap();
    dump
}

pub async fn restore(url: &str, dump: &[u8]) -> Result<Dumped> {
    RedisStore::restore(RedisConfig::new(url), dump).await
}

/// The rows of a dump in one order, without what depends on the kind of store: the times of counters
/// and members, and the partitions of tokens.
pub fn contents(dump: &[u8]) -> Vec<String> {
    let row = |line: &str| {
        let line: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
        let (kind, fields) = line.into_iter().next()?;
        let mut fields = fields.as_array()?.clone();
        match &*kind {
            "counter" => (fields[5], fields[6]) = (fields[5].is_null().into(), Value::Null),
            "member" | "token" => fields.truncate(4),
            _ => {}
        }
        Some(format!("{kind} {}", Value::from(fields)))
    };
    let mut rows = Vec::from_iter(str::from_utf8(dump).unwrap().lines().filter_map(row));
    rows.sort();
    rows
}

pub fn keys_in(server: &Server) -> u64 {
    server.ask(&["DBSIZE"]).unwrap()
}
