//! What a client process does, and how it records that.

use std::{
    fs::File,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::{Batch, Counters, Key, Result};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::time::{MissedTickBehavior, interval};

use super::{Failure, SharedClock, application::Application, gateway, likes, once};
use crate::history::{Process, Recorder, Request, Response, Time};

pub const BANNERS: &str = "banners";
pub const BANNER_CAP: i64 = 40;
/// A new banner, and a new prize, comes up this often, so that some cap is always near.
const BANNER_LIFE: Time = 100_000_000;
const POSTS: usize = 100;
/// Their tag keeps them in one partition, so that a batch can change both.
const PAIR: [&str; 2] = ["{pair}0", "{pair}1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// Hit counts on 100 keys (Zipf), with some batches and tokens.
    Hits,
    /// Capped delivery of a series of banners, some of them under tokens.
    Capped,
    /// A prize draw whose rows and counters commit in one transaction.
    Draw,
    /// Requests that pass a token bucket, reserve from a budget and commit their cost.
    Gateway,
    /// Rows and pending adds that commit, or roll back, in one transaction.
    Likes,
    /// Counters that each get about one add, one token or one member, sent again and again.
    Once,
}

pub fn hottest_key() -> Result<Key> {
    Key::new("views", 0)
}

/// Each process adds to it once the faults are over.
pub fn closing_key() -> Result<Key> {
    Key::new("closing", 0)
}

/// The number of the latest banner or prize.
pub fn latest(now: Time) -> u64 {
    now / BANNER_LIFE
}

impl Workload {
    /// How many tasks run it, and how many calls a second each makes at most.
    pub fn pace(self, rate: u32) -> (u32, u32) {
        match self {
            Self::Hits => {
                let tasks = (rate / 500).clamp(2, 64);
                (tasks, rate / tasks)
            }
            Self::Capped => (4, 100),
            Self::Draw => (1, 50),
            Self::Gateway => (3, 70),
            Self::Likes => (2, 50),
            Self::Once => (4, 25),
        }
    }

    /// Whether it counts in the application's own transactions.
    pub fn has_rows(self) -> bool {
        matches!(self, Self::Draw | Self::Likes)
    }

    /// Whether every write adds 1 to its counters, as the checks of a rollback need.
    pub fn only_adds_one(self) -> bool {
        matches!(self, Self::Hits | Self::Capped | Self::Once)
    }

    /// Every key that it can have touched by then.
    pub fn keys(self, now: Time) -> Result<Vec<Key>> {
        let numbered = |name, count| (0..count).map(move |id| Key::new(name, id));
        match self {
            Self::Hits => (numbered("views", POSTS as u64).chain(numbered("clicks", 1)))
                .chain(PAIR.map(|id| Key::new("pair", id)))
                .collect(),
            Self::Capped => numbered(BANNERS, latest(now) + 1).collect(),
            Self::Gateway => {
                let tenants = gateway::latest_tenant(now) + 1;
                numbered(gateway::BUCKETS, tenants)
                    .chain(numbered(gateway::BUDGETS, tenants))
                    .collect()
            }
            Self::Likes => numbered(likes::LIKES, likes::POSTS).collect(),
            Self::Once => once::keys(now),
            Self::Draw => {
                (numbered("entrants", 1).chain(numbered("winners", latest(now) + 1))).collect()
            }
        }
    }
}

pub struct Worker {
    pub counters: Counters,
    pub application: Option<Application>,
    pub recorder: Recorder<File>,
    pub process: Process,
    pub clock: SharedClock,
    /// Whether the store takes only adds, as the recipes do.
    pub is_simple: bool,
    pub is_stopping: AtomicBool,
}

impl Worker {
    /// The start is in the file before the call is made, so a kill leaves it as unknown.
    pub async fn call<T: Into<Response>>(
        &self,
        request: Request,
        call: impl Future<Output = T>,
    ) -> io::Result<Response> {
        let ticket = self
            .recorder
            .begin(self.process, self.clock.now(), &request)?;
        let response = call.await.into();
        self.recorder.end(ticket, self.clock.now(), &response)?;
        Ok(response)
    }

    pub async fn apply(&self, batch: Batch) -> io::Result<Response> {
        let request = Request::Apply(batch.clone());
        self.call(request, self.counters.apply(batch)).await
    }

    pub async fn read(&self, key: Key) -> io::Result<Response> {
        let keys = vec![key];
        let request = Request::Read(keys.clone());
        self.call(request, self.counters.store().read(&keys)).await
    }

    pub async fn run(
        self: Arc<Self>,
        workload: Workload,
        rate: u32,
        mut random: Rng,
    ) -> Result<(), Failure> {
        let mut ticks = interval(Duration::from_secs(1) / rate);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut unflushed = Vec::new();
        while !self.is_stopping.load(Relaxed) {
            ticks.tick().await;
            let response = match (workload, &self.application) {
                (Workload::Hits, _) => self.hit(&mut random).await?,
                (Workload::Capped, _) => self.deliver(&mut random).await?,
                (Workload::Once, _) => once::write(&self, &mut random).await?,
                (Workload::Gateway, _) => gateway::serve(&self, &mut random).await?,
                (Workload::Draw, Some(it)) => it.enter(&self, &mut random).await?,
                (Workload::Likes, Some(it)) => it.like(&self, &mut unflushed, &mut random).await?,
                (_, None) => return Err("the draw and the likes need a SQL store".into()),
            };
            if matches!(response, Response::Failed | Response::Unknown) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        }
        match &self.application {
            Some(application) => application.flush_likes(&self, &mut unflushed).await,
            None => Ok(()),
        }
    }

    async fn hit(&self, random: &mut Rng) -> Result<Response, Failure> {
        // The inverse of Zipf's distribution with exponent 1, to a close approximation.
        let rank = ((POSTS + 1) as f64).powf(random.f64()) as usize - 1;
        let key = Key::new("views", rank.min(POSTS - 1))?;
        Ok(match random.u32(..200) {
            0 if !self.is_simple => self.click(random).await?,
            1..5 => {
                let pair = Batch::new().add(&Key::new("pair", PAIR[0])?, 1);
                self.apply(pair.add(&Key::new("pair", PAIR[1])?, 1)).await?
            }
            5..25 => self.apply(Batch::new().add(&key, 1)).await?,
            25..85 => self.read(key).await?,
            _ => {
                let request = Request::Apply(Batch::new().add(&key, 1));
                self.call(request, self.counters.record(&key, 1)).await?
            }
        })
    }

    /// An add under a token, which is repeated if its outcome is unknown.
    async fn click(&self, random: &mut Rng) -> Result<Response, Failure> {
        let add = Batch::new().add(&Key::new("clicks", 0)?, 1);
        let add = add.token(format!("{:016x}", random.u64(..)));
        Ok(match self.apply(add.clone()).await? {
            Response::Unknown => self.apply(add).await?,
            response => response,
        })
    }

    async fn deliver(&self, random: &mut Rng) -> Result<Response, Failure> {
        let banner = latest(self.clock.now()).saturating_sub(random.u64(..4));
        let key = Key::new(BANNERS, banner)?;
        let batch = Batch::new().add_capped(&key, 1, BANNER_CAP);
        // Under escrow, an add with a token draws on a hold that is lent to the store.
        if !self.is_simple && random.u64(..3) < banner % 4 {
            let token = format!("{:016x}", random.u64(..));
            return Ok(self.apply(batch.token(token)).await?);
        }
        let request = Request::Apply(batch);
        let add = self.counters.add_capped(&key, 1, BANNER_CAP);
        Ok(self.call(request, add).await?)
    }
}
