//! Which batches share a commit, and which commits are in flight together.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Batch, Consumer, Counters, Durability, ErrorKind, Key, Reading, Selection, async_trait,
    commit::{Database, Failure, GroupCommit, Session, Step, Wait},
    rules::{Effects, Hold, Loaded, Plan, Question, Seen, Wanted},
};
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

const TRIP_MS: u64 = 100;
const DEADLINE: Duration = Duration::from_secs(10);

/// Takes every plan without members, and answers after a round trip.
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
        if !plan.joins.is_empty() {
            return Err(Failure::unsupported("keep members"));
        }
        Ok(vec![Reading::new(100, 100); plan.increments.len()])
    }

    async fn look(&mut self, questions: &[Question]) -> Step<Option<Vec<Seen>>> {
        let seen = Seen {
            reading: Reading::new(0, 99),
            hold: Hold::default(),
            is_member: false,
            reservation: None,
            token: None,
        };
        Ok(Some(vec![seen; questions.len()]))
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
        Ok(())
    }
}

fn far_store(takes_several_groups: bool, deadline: Duration) -> Counters {
    let database = Arc::new(Far {
        takes_several_groups,
    });
    Counters::new(GroupCommit::spawn(database, deadline).unwrap())
}

/// Starts a batch every 10 ms, which adds to a key for each letter, and tells when each was answered.
async fn answered_at(takes_several_groups: bool, batches: &[&str]) -> Vec<u128> {
    let counters = far_store(takes_several_groups, DEADLINE);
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

/// Four of these batches fill a group, so the last two are still waiting when their time is up.
#[tokio::test(start_paused = true)]
async fn at_the_deadline_only_a_batch_in_flight_has_an_unknown_outcome() {
    let counters = far_store(false, Duration::from_millis(TRIP_MS * 3 / 2));
    let call = async |number: u64| {
        sleep(Duration::from_millis(number)).await;
        let keys = (0..1_000).map(|id| Key::new("n", id).unwrap());
        let batch = keys.fold(Batch::new(), |all, key| all.add(&key, 1));
        counters.apply(batch).await.err().map(|it| it.kind())
    };
    let errors = join_all((0..7).map(call)).await;
    assert_eq!(errors[0], None);
    assert_eq!(errors[1..5], [Some(ErrorKind::OutcomeUnknown); 4]);
    assert_eq!(errors[5..], [Some(ErrorKind::NotApplied); 2]);
}

#[tokio::test]
async fn a_backend_refuses_the_listings_that_it_lacks() {
    let far = Far {
        takes_several_groups: false,
    };
    let consumer = Consumer::new("n", "search").unwrap();
    let errors = [
        far.feed_window(&consumer, &Default::default(), 1)
            .await
            .err(),
        far.list_members(&crate::key(1), "", 1).await.err(),
        far.find_member("ann", None, 1).await.err(),
        far.selections(None, None, 1).await.err(),
        far.next_name("").await.err(),
        far.members_in(&Selection::new("n"), 1).await.err(),
        far.entries(&[crate::key(1)]).await.err(),
        far.list_reservations(None, None, 1).await.err(),
        far.list_consumers().await.err(),
        far.list_writers().await.err(),
        far.now().await.err(),
    ];
    let kinds = errors.map(|it| it.map(|it| it.into_error().kind()));
    assert_eq!(kinds, [Some(ErrorKind::Unsupported); 11]);
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_the_backend_cannot_serve_fails_at_once() {
    let counters = far_store(false, DEADLINE);
    let error = counters.join(&crate::key(1), "ann").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}

#[tokio::test(start_paused = true)]
async fn a_group_that_asks_for_more_than_a_whole_bucket_takes_no_lock() {
    let counters = far_store(false, DEADLINE);
    let bucket = crate::key(1);
    let take = Batch::new().raise(&bucket, 0).add_capped(&bucket, 100, 150);
    let take = async |_| counters.apply(take.clone()).await.unwrap().is_applied();
    assert_eq!(join_all((0..3).map(take)).await, [true, false, false]);
}
