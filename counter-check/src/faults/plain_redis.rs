//! Recipe (a)'s four commands on a real Redis.

use std::time::Duration;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind, Result};
use redis::{Client, Cmd, FromRedisValue, RedisError, aio::MultiplexedConnection, cmd};
use tokio::sync::Mutex;

use crate::recipes::PlainCache;

pub struct PlainRedis {
    client: Client,
    prefix: String,
    connection: Mutex<Option<MultiplexedConnection>>,
}

fn failed(error: RedisError) -> Error {
    Error::new(ErrorKind::NotApplied, error.to_string())
}

impl PlainRedis {
    pub fn new(url: &str, prefix: &str) -> Result<Self> {
        Ok(Self {
            client: Client::open(url).map_err(failed)?,
            prefix: prefix.into(),
            connection: Mutex::default(),
        })
    }

    fn command(&self, verb: &str, name: &str) -> Cmd {
        cmd(verb).arg(format!("{}{name}", self.prefix)).clone()
    }

    async fn run<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let mut connection = match &mut *self.connection.lock().await {
            Some(open) => open.clone(),
            none => {
                let connected = self.client.get_multiplexed_async_connection().await;
                none.insert(connected.map_err(failed)?).clone()
            }
        };
        let reply = command.query_async(&mut connection).await;
        if reply.as_ref().is_err_and(RedisError::is_io_error) {
            *self.connection.lock().await = None;
        }
        reply.map_err(failed)
    }
}

#[async_trait]
impl PlainCache for PlainRedis {
    async fn get(&self, name: &str) -> Result<Option<i64>> {
        self.run(&self.command("GET", name)).await
    }

    async fn increment(&self, name: &str, delta: i64) -> Result<()> {
        self.run(self.command("INCRBY", name).arg(delta)).await
    }

    async fn set_if_absent(&self, name: &str, value: i64, life: Duration) -> Result<bool> {
        let mut set = self.command("SET", name);
        set.arg(value)
            .arg(&["NX", "PX", &life.as_millis().to_string()]);
        self.run(&set).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.run(&self.command("DEL", name)).await
    }
}
