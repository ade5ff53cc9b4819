//! Holds the store's script to the model checker's simulated partition. Both get the same seeded
//! requests, and must give the same replies and end with the same contents.

mod pair;
mod plans;
mod requests;

use std::{collections::BTreeSet, time::Duration};

use counter_check::servers::Kind;
use counter_redis::partitioned::{Change, Request, Status};

use crate::{pair::Pair, requests::Requests};

const REQUESTS: usize = 2_000;
/// A little more than a lease lasts.
const LEASE_END: Duration = Duration::from_millis(510);

/// `COUNTER_TEST_SEED` picks other requests.
fn seed() -> u64 {
    std::env::var("COUNTER_TEST_SEED").map_or(1, |it| it.parse().unwrap())
}

fn replay(difference: String) {
    panic!("{difference}\nrepeat it with COUNTER_TEST_SEED={}", seed());
}

async fn random_requests(pair: &mut Pair) -> Result<(), String> {
    let (mut requests, mut seen) = (Requests::new(seed()), BTreeSet::new());
    for _ in 0..REQUESTS {
        let request = requests.next(&pair.model);
        let changes = pair.run(&Request::default()).await?.changes;
        let reply = pair.run(&request).await?;
        let is_plan_with = |has: fn(&counter_core::rules::Plan) -> bool| matches!(&request.change, Some(Change::Plan { plan, .. }) if has(plan));
        let mark = reply.found.last().and_then(|it| it.first()?.as_ref());
        let is_part = matches!(request.change, Some(Change::Part { .. }));
        let events = [
            ("a raise", is_plan_with(|it| it.raises())),
            ("a token", is_plan_with(|it| !it.tokens.is_empty())),
            ("a join", is_plan_with(|it| !it.joins.is_empty())),
            ("a leave", is_plan_with(|it| !it.leaves.is_empty())),
            ("an ending", is_plan_with(plans::ends_a_reservation)),
            ("a repeated part", is_part && reply.changes == changes),
            (
                "an overflow",
                is_part && mark.is_some_and(|it| it.len() > 16),
            ),
        ];
        let happened = events
            .iter()
            .filter(|it| it.1 && reply.status == Status::Done);
        seen.extend(happened.map(|it| it.0.to_owned()));
        seen.insert(format!("{:?}", reply.status));
    }
    // Those events, and every status but that of a partition which does not exist.
    assert_eq!(seen.len(), 7 + 5, "only {seen:?} came up");
    pair.compare_contents().await.map(drop)
}

async fn index(pair: &mut Pair) -> Result<(), String> {
    let mut requests = Requests::new(seed());
    for _ in 0..2 {
        // The first adds more names than one command takes, and so splits pages many times over.
        for count in [4_500].into_iter().chain([1, 2, 30].repeat(10)) {
            pair.run(&requests.new_counters(&pair.model, count)).await?;
        }
        assert!(pair.compare_contents().await? > 100);
        while !pair.model.index.is_empty() {
            pair.run(&requests.removals(&pair.model)).await?;
            pair.run(&requests.new_counters(&pair.model, 1)).await?;
            pair.compare_walk(requests.range_of_counters(&pair.model), 7)
                .await?;
            if pair.model.index.len() < 50 {
                pair.run(&Requests::removal_of(&pair.model.index)).await?;
            }
        }
        // Both keys stay, since a script that names a missing key cannot run while its slot moves.
        assert_eq!(pair.compare_contents().await?, 1);
    }
    Ok(())
}

async fn a_lease_runs_out(pair: &mut Pair) -> Result<(), String> {
    let lease = |owner| Request {
        owner,
        leases: vec![b"n\0\0x".into()],
        ..Request::default()
    };
    // A stalled test can miss a lease, but not every one.
    for _ in 0..100 {
        pair.run(&lease(1)).await?;
        if pair.run(&lease(2)).await?.status == Status::Leased {
            tokio::time::sleep(LEASE_END).await;
            assert_eq!(pair.run(&lease(2)).await?.status, Status::Done);
            return Ok(());
        }
    }
    Err("no lease was ever in the way".into())
}

macro_rules! contract {
    ($name:ident, $kind:expr) => {
        mod $name {
            use super::*;

            #[tokio::test]
            #[ignore = "needs a server"]
            async fn the_script_answers_random_requests_as_the_simulation_does() {
                random_requests(&mut Pair::open($kind).await)
                    .await
                    .unwrap_or_else(replay);
            }

            #[tokio::test]
            #[ignore = "needs a server"]
            async fn the_index_keeps_every_name_through_splits_and_removals() {
                index(&mut Pair::open($kind).await)
                    .await
                    .unwrap_or_else(replay);
            }

            #[tokio::test]
            #[ignore = "needs a server"]
            async fn a_lease_ends_by_itself() {
                a_lease_runs_out(&mut Pair::open($kind).await)
                    .await
                    .unwrap_or_else(replay);
            }
        }
    };
}

contract!(on_redis, Kind::Redis);
contract!(on_valkey, Kind::Valkey);

#[tokio::test]
#[ignore = "needs a server"]
async fn a_script_whose_deltas_pass_through_doubles_would_be_caught() {
    let mut pair = Pair::open(Kind::Redis).await;
    pair.distort = |request| {
        if let Some(Change::Part { deltas, .. }) = &mut request.change {
            deltas.iter_mut().for_each(|it| it.1 = it.1 as f64 as i64);
        }
    };
    assert!(random_requests(&mut pair).await.is_err());
}
