//! The load that a Sentinel set-up and a Cluster are failed over under.

use std::time::{Duration, Instant};

use counter_check::servers::Server;
use counter_core::{Batch, Counters, Key};

use crate::support::*;

/// A diskless first copy waits for other replicas, and holds later changes back for up to a second.
pub const QUICK_SYNC: [&str; 2] = ["--repl-diskless-sync", "no"];

pub async fn await_sync(replica: &Server) {
    eventually("the replica is in step", || {
        ask::<String>(replica, &["INFO", "replication"]).contains("master_link_status:up")
    })
    .await;
}

pub fn is_primary(server: &Server) -> bool {
    ask::<String>(server, &["INFO", "replication"]).contains("role:master")
}

/// Two processes: one adds 1 to every key in each round, and both read.
pub struct Load {
    writer: Counters,
    reader: Counters,
    keys: Vec<Key>,
    acknowledged: Vec<Instant>,
    _place: Place,
}

impl Load {
    pub async fn start(url: &str) -> Self {
        let place = Place::sqlite();
        let config = config(url).ttl(SHORT_TTL).timeout(Duration::from_secs(1));
        let mut load = Self {
            writer: open(place.open().await, config.clone()).await,
            reader: open(place.open().await, config).await,
            keys: (0..30).map(key).collect(),
            acknowledged: Vec::new(),
            _place: place,
        };
        load.run_until_cached(|| true).await;
        load
    }

    /// Runs until `is_done`, and then until both processes get only hits, with the latest values.
    /// No call may fail, the writer is never behind, and the reader by at most a TTL.
    pub async fn run_until_cached(&mut self, is_done: impl Fn() -> bool) {
        let start = Instant::now();
        loop {
            let was_done = is_done();
            if self.round().await && was_done {
                return;
            }
            wait_longer(start, "the cache is in use").await;
        }
    }

    async fn round(&mut self) -> bool {
        let adds = self
            .keys
            .iter()
            .fold(Batch::new(), |all, it| all.add(it, 1));
        assert!(self.writer.apply(adds).await.unwrap().is_applied());
        self.acknowledged.push(Instant::now());
        let latest = vec![self.acknowledged.len() as i64; self.keys.len()];
        let misses = |load: &Self| stats(&load.writer).misses + stats(&load.reader).misses;
        let missed_before = misses(self);

        let overdue = self
            .acknowledged
            .iter()
            .filter(|at| at.elapsed() > SHORT_TTL);
        let least = overdue.count() as i64;
        let seen = self.reader.get_many(&self.keys).await.unwrap();
        assert!(
            seen.iter().all(|&value| value >= least),
            "{seen:?} < {least}"
        );
        assert_eq!(self.writer.get_many(&self.keys).await.unwrap(), latest);
        seen == latest && misses(self) == missed_before
    }

    pub fn met_an_error(&self) -> bool {
        stats(&self.writer).last_error.is_some()
    }
}
