//! Reservations and rate limits against limitador on Redis, called at its storage, which is its fastest.

use anyhow::{Context as _, Result, ensure};
use counter_check::servers::{Kind, unique_prefix};
use limitador::{
    counter::Counter,
    limit::{Context, Limit},
    reservation::ReservationId,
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
    hand_written_quotas::{ESTIMATE, TTL},
    load::Operation,
};

pub fn cases() -> Vec<Case> {
    let both = |place: Place| {
        [Call::Reserve, Call::Check].map(|call| {
            let run = async move |bench: &Bench| compare(bench, place, call).await;
            let name = format!("quota-peer/{place}/{call}");
            Case::new(name, "limitador on Redis, not synced", None, run)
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
        let mut counters = vec![self.counter.clone()];
        self.storage.check(&mut counters, 0).await.map_err(told)?;
        Ok(CAP - counters[0].remaining().context("no remainder")? as i64)
    }
}

impl Operation for Limitador {
    async fn run(&self, _: usize) -> Result<()> {
        let (storage, mut counters) = (&self.storage, vec![self.counter.clone()]);
        let answer = match self.call {
            Call::Check => (storage.check_and_update(&mut counters, 1).await).map_err(told)?,
            // The calls that its own `reserve` and `commit_reservation` make.
            Call::Reserve => {
                let (id, amount) = (ReservationId::new(), ESTIMATE as u64);
                let reserving = storage.reserve(&mut counters, &id, amount, amount, TTL);
                let answer = reserving.await.map_err(told)?;
                (storage.update_counter(&self.counter, 1).await).map_err(told)?;
                (storage.release_reservation(&counters, &id).await).map_err(told)?;
                answer
            }
        };
        ensure!(matches!(answer, Authorization::Ok), "limitador refused");
        Ok(())
    }
}

async fn compare(bench: &Bench, place: Place, call: Call) -> Result<Rounds> {
    let database = place.route(bench)?;
    let redis = Route::to(bench.url(Kind::Redis)?, place.is_far)?;
    let ours = Quota::open(&database.url, call).await?;
    let limit = Limit::new(unique_prefix(), CAP as u64, 86_400, [], []);
    let counter = Counter::new(limit, &Context::default()).map_err(told)?;
    let theirs = Limitador {
        call,
        storage: AsyncRedisStorage::new(&redis.url).await?,
        counter: counter.context("no counter")?,
    };
    database.start_delay();
    redis.start_delay();
    let (rounds, total) = against(bench, HOT_TASKS, &ours, &theirs, None).await?;
    rounds.check_totals(total, theirs.total().await?)
}
