//! Which batches share a commit, and which commits are in flight together.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, Counters, Durability, Key, Reading, async_trait,
    commit::{Database, GroupCommit, Session, Step, Wait},
    rules::{Effects, Loaded, Plan, Wanted},
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

const TRIP_MS: u64 = 100;

/// Takes every plan, and answers after a round trip.
#[derive(Clone, Copy)]
struct Far {
    takes_several_groups: bool,
}

#[async_trait]
impl Database for Far {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(*self))
    }

    fn durability(&self) -> Durability {
        Durability::Volatile
    }

    fn spare_sessions(&self) -> usize {
        2
    }

    fn takes_several_groups(&self, _last_took: Duration) -> bool {
        self.takes_several_groups
    }
}

#[async_trait]
impl Session for Far {
    fn can_apply(&self, _: &Plan) -> bool {
        true
    }

    async fn apply(&mut self, plan: &Plan) -> Step<Vec<Reading>> {
        sleep(Duration::from_millis(TRIP_MS)).await;
        Ok(vec![Reading::new(100, 100); plan.increments.len()])
    }

    async fn read(&mut self, _: &[Key]) -> Step<Vec<Reading>> {
        unreachable!()
    }

    async fn begin(&mut self, _: Wait) -> Step<()> {
        unreachable!()
    }

    async fn load(&mut self, _: &Wanted) -> Step<Loaded> {
        unreachable!()
    }

    async fn store(&mut self, _: &Effects) -> Step<()> {
        unreachable!()
    }

    async fn commit(&mut self) -> Step<()> {
        unreachable!()
    }

    async fn rollback(&mut self) -> Step<()> {
        unreachable!()
    }
}

/// Starts a batch every 10 ms, which adds to a key for each letter, and tells when each was answered.
async fn answered_at(takes_several_groups: bool, batches: &[&str]) -> Vec<u128> {
    let database = Arc::new(Far {
        takes_several_groups,
    });
    let counters = Counters::new(GroupCommit::spawn(database, Duration::from_secs(10)).unwrap());
    let start = Instant::now();
    let call = async |(at, ids): (u64, &&str)| {
        sleep(Duration::from_millis(10 * at)).await;
        let keys = ids.chars().map(|id| Key::new("n", id).unwrap());
        let batch = keys.fold(Batch::new(), |all, key| all.add(&key, 1));
        assert!(counters.apply(batch).await.unwrap().is_applied());
        start.elapsed().as_millis()
    };
    join_all((0..).zip(batches).map(call)).await
}

#[tokio::test(start_paused = true)]
async fn a_group_in_flight_holds_up_only_its_own_keys_while_sessions_are_left() {
    let batches = ["a", "b", "a", "a", "c", "d"];
    assert_eq!(
        answered_at(false, &batches).await,
        [100, 200, 200, 200, 200, 200]
    );
    assert_eq!(
        answered_at(true, &batches).await,
        [100, 110, 200, 200, 140, 200]
    );
}

#[tokio::test(start_paused = true)]
async fn later_batches_do_not_pass_one_that_waits_for_two_groups() {
    let batches = ["a", "b", "ab", "a", "b"];
    assert_eq!(answered_at(true, &batches).await, [100, 110, 210, 210, 210]);
}
