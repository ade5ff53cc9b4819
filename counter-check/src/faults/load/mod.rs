//! What a client process does.

pub mod application;
pub mod banners;
pub mod draw;
pub mod gateway;
pub mod hits;
pub mod likes;
mod once;
mod rivals;
pub mod worker;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Key, Result};
use fastrand::Rng;
use tokio::time::{MissedTickBehavior, interval};

use self::{
    banners::{BANNERS, latest},
    worker::Worker,
};
use super::{failure::Failure, workload::Workload};
use crate::history::{Response, Time};

/// Each process adds to it once the faults are over.
pub fn closing_key() -> Result<Key> {
    Key::new("closing", 0)
}

/// Every key that a workload can have touched by then.
pub fn keys(workload: Workload, now: Time) -> Result<Vec<Key>> {
    let numbered = |name, count| (0..count).map(move |id| Key::new(name, id));
    match workload {
        Workload::Hits => hits::keys(),
        Workload::Rivals => numbered(rivals::SEATS, rivals::latest_key(now) + 1).collect(),
        Workload::Capped => numbered(BANNERS, latest(now) + 1).collect(),
        Workload::Gateway => {
            let tenants = gateway::latest_tenant(now) + 1;
            numbered(gateway::BUCKETS, tenants)
                .chain(numbered(gateway::BUDGETS, tenants))
                .collect()
        }
        Workload::Likes => numbered(likes::LIKES, likes::POSTS).collect(),
        Workload::Once => once::keys(now),
        Workload::Draw => {
            (numbered("entrants", 1).chain(numbered("winners", latest(now) + 1))).collect()
        }
    }
}

pub async fn run(
    worker: Arc<Worker>,
    workload: Workload,
    rate: u32,
    mut random: Rng,
) -> Result<(), Failure> {
    let mut ticks = interval(Duration::from_secs(1) / rate);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let mut unflushed = Vec::new();
    while !worker.is_stopping.load(Relaxed) {
        ticks.tick().await;
        let response = match (workload, &worker.application) {
            (Workload::Hits, _) => hits::hit(&worker, &mut random).await?,
            (Workload::Capped, _) => banners::deliver(&worker, &mut random).await?,
            (Workload::Once, _) => once::write(&worker, &mut random).await?,
            (Workload::Rivals, _) => rivals::race(&worker).await?,
            (Workload::Gateway, _) => gateway::serve(&worker, &mut random).await?,
            (Workload::Draw, Some(it)) => it.enter(&worker, &mut random).await?,
            (Workload::Likes, Some(it)) => it.like(&worker, &mut unflushed, &mut random).await?,
            (_, None) => return Err("the draw and the likes need a SQL store".into()),
        };
        if matches!(response, Response::Failed | Response::Unknown) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    match &worker.application {
        Some(application) => application.flush_likes(&worker, &mut unflushed).await,
        None => Ok(()),
    }
}
