//! Reservations and rate limits against limitador on Redis, called at its storage, which is its fastest.

use anyhow::{Context as _, Result, ensure};
use counter_check::servers::{Kind, unique_prefix};
use limitador_redis::{
    counter::Counter,
    limit::Limit,
    storage::{AsyncCounterStorage, Authorization, redis::AsyncRedisStorage},
};

use super::{
    peers::told,
    place::{Place, Route},
    quotas::{Call, HOT_TASKS, Quota, against},
};
use crate::{
    bench::Bench,
    comparison::{Case, Rounds},
    hand_written_calls::CAP,
    hand_written_quotas::ESTIMATE,
    load::Operation,
};

pub fn cases() -> Vec<Case> {
    let both = |place: Place| {
        [Call::Reserve, Call::Check].map(|call| {
            let run = async move |bench: &Bench| compare(bench, place, call).await;
            let name = format!("quota-peer/{place}/{call}");
            Case::new(name, "limitador 0.6 on Redis, not synced", None, run)
        })
    };
    Place::all().flat_map(both).collect()
}

#[derive(Clone)]
struct Limitador {
    call: Call,
    storage: AsyncRedisStorage,
    counter: Counter,
}

impl Limitador {
    async fn total(&self) -> Result<i64> {
        let limits = [self.counter.limit().clone()].into();
        let counters = self.storage.get_counters(limits).await.map_err(told)?;
        let remaining = counters.iter().next().and_then(Counter::remaining);
        Ok(CAP - remaining.context("no remainder")?)
    }
}

impl Operation for Limitador {
    async fn run(&self, _: usize) -> Result<()> {
        let (storage, counter) = (&self.storage, &self.counter);
        let is_admitted = match self.call {
            Call::Check => {
                let mut counters = vec![counter.clone()];
                let checking = storage.check_and_update(&mut counters, 1, false);
                matches!(checking.await.map_err(told)?, Authorization::Ok)
            }
            // This release has no reservations: its users ask before the work, and report after it.
            Call::Reserve => {
                let fits = (storage.is_within_limits(counter, ESTIMATE).await).map_err(told)?;
                storage.update_counter(counter, 1).await.map_err(told)?;
                fits
            }
        };
        ensure!(is_admitted, "limitador refused");
        Ok(())
    }
}

async fn compare(bench: &Bench, place: Place, call: Call) -> Result<Rounds> {
    let database = place.route(bench)?;
    let redis = Route::to(bench.url(Kind::Redis)?, place.is_far)?;
    let ours = Quota::open(&database.url, call).await?;
    let none: [&str; 0] = [];
    let limit = Limit::new(unique_prefix(), CAP, 86_400, none, none);
    let theirs = Limitador {
        call,
        storage: AsyncRedisStorage::new(&redis.url).await?,
        counter: Counter::new(limit, Default::default()),
    };
    database.start_delay();
    redis.start_delay();
    let (rounds, total) = against(bench, HOT_TASKS, &ours, &theirs, None).await?;
    rounds.check_totals(total, theirs.total().await?)
}
