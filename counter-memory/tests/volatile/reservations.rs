//! A reservation as a value: however its owner ends, no cap stays blocked and no cost counts twice.

use std::time::Duration;

use counter_core::{Claim, Counters, ErrorKind::*, Key, Reason, Reservation, Result};
use counter_memory::{FailingStore, VolatileStore};
use futures_util::FutureExt;
use tokio::time::sleep;

const HOUR: Duration = Duration::from_secs(3600);

struct Budget {
    store: FailingStore,
    counters: Counters,
    key: Key,
}

impl Budget {
    fn new() -> Self {
        let store = FailingStore::new(Counters::new(VolatileStore::new()));
        Self {
            counters: store.counters(),
            key: Key::new("spend", 1).unwrap(),
            store,
        }
    }

    fn claim(&self) -> Claim {
        Claim::new(HOUR).of(&self.key, 30, 100)
    }

    async fn reserve(&self, claim: Claim) -> Reservation {
        self.counters.reserve_all(claim).await.unwrap().unwrap()
    }

    /// The value and the held units, once the tasks in the background have had their time.
    async fn settled(&self) -> (i64, i64) {
        sleep(HOUR / 60).await;
        let reading = self.counters.read(&self.key).await.unwrap();
        (reading.value(), reading.held())
    }
}

#[tokio::test(start_paused = true)]
async fn a_drop_a_panic_and_a_cancelled_task_end_it_as_expiry_would() {
    let budget = Budget::new();
    drop(budget.reserve(budget.claim()).await);
    assert_eq!(budget.settled().await, (0, 0));

    let held = budget.reserve(budget.claim().charge_on_expiry()).await;
    let panics = async move { panic!("{}", held.id()) };
    assert!(tokio::spawn(panics).await.is_err());
    assert_eq!(budget.settled().await, (30, 0));

    let held = budget.reserve(budget.claim()).await;
    let task = tokio::spawn(async move {
        sleep(HOUR).await;
        held.commit(1).await
    });
    assert_eq!(budget.settled().await, (30, 30));
    task.abort();
    assert_eq!(budget.settled().await, (30, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_commit_still_commits_and_a_dropped_cancel_charges_nothing() {
    let budget = Budget::new();
    drop(budget.reserve(budget.claim()).await.commit(7));
    drop(
        budget
            .reserve(budget.claim().charge_on_expiry())
            .await
            .cancel(),
    );
    assert_eq!(budget.settled().await, (7, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reserve_that_is_dropped_or_never_answered_cancels() {
    let budget = Budget::new();
    let claim = budget.claim().charge_on_expiry();
    (0..3).for_each(|_| budget.store.fail_next_after_applying(OutcomeUnknown));
    let error = budget
        .counters
        .reserve_all(claim.clone())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), OutcomeUnknown);
    assert_eq!(budget.settled().await, (0, 0));

    // With one unit of Tokio's budget left, the call gets as far as its first, unanswered sending.
    let mut was_dropped = false;
    for spent in 0..200 {
        tokio::task::yield_now().await;
        for _ in 0..spent {
            tokio::task::coop::consume_budget().now_or_never();
        }
        budget.store.fail_next_after_applying(OutcomeUnknown);
        let answer = budget.counters.reserve_all(claim.clone()).now_or_never();
        was_dropped |= answer.is_none() && budget.store.failures_left() == 0;
        drop(answer.map(|it| it.unwrap().unwrap().cancel()));
        assert_eq!(budget.settled().await, (0, 0));
    }
    assert!(was_dropped);
}

#[tokio::test(start_paused = true)]
async fn lost_replies_and_an_outage_count_the_cost_once() -> Result<()> {
    let budget = Budget::new();
    budget.store.fail_next_after_applying(OutcomeUnknown);
    let held = budget.reserve(budget.claim()).await;
    budget.store.fail_next_after_applying(OutcomeUnknown);
    assert_eq!(held.commit(7).await?.value(), 7);

    let held = budget.reserve(budget.claim()).await;
    (0..4).for_each(|_| budget.store.fail_next(NotApplied));
    assert_eq!(held.commit(5).await.unwrap_err().kind(), OutcomeUnknown);
    assert_eq!(budget.settled().await, (12, 0));

    let held = budget.reserve(budget.claim()).await;
    sleep(2 * HOUR).await;
    budget.counters.maintain().await?;
    budget.store.fail_next_after_applying(OutcomeUnknown);
    assert!(held.commit(1).await?.is_late());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_named_or_detached_one_outlives_its_value() -> Result<()> {
    let budget = Budget::new();
    let (counters, keys) = (&budget.counters, [budget.key.clone()]);
    drop(budget.reserve(budget.claim().named("order")).await);
    let id = budget.reserve(budget.claim()).await.detach();
    assert_eq!(budget.settled().await, (0, 60));
    budget
        .reserve(budget.claim().named("order"))
        .await
        .commit(1)
        .await?;
    for is_repeat in [false, true] {
        let outcome = counters.commit(&keys, &id, None).await?;
        assert_eq!(
            (outcome.is_applied(), outcome.is_replay()),
            (true, is_repeat)
        );
    }
    assert_eq!(budget.settled().await, (31, 0));
    let again = counters.reserve_all(budget.claim().named("order")).await?;
    assert_eq!(again.unwrap_err().reason(), Some(Reason::ReservationEnded));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_repeat_on_one_counter_is_no_success_for_the_others() -> Result<()> {
    let budget = Budget::new();
    let (counters, team) = (&budget.counters, Key::new("spend", "team")?);
    drop(budget.reserve(budget.claim().named("a")).await);
    let wider = counters
        .reserve_all(budget.claim().of(&team, 30, 100).named("a"))
        .await?;
    assert_eq!(wider.unwrap_err().reason(), Some(Reason::NotReserved));

    let held = budget
        .reserve(budget.claim().of(&team, 10, 100).named("b"))
        .await;
    assert!(
        counters
            .commit(std::slice::from_ref(&budget.key), "b", 4)
            .await?
            .is_applied()
    );
    let larger = budget.claim().of(&team, 90, 100).named("b");
    assert!(
        counters
            .reserve_all(larger)
            .await
            .is_ok_and(|it| it.is_err()),
        "a part has ended"
    );
    drop(
        budget
            .reserve(budget.claim().of(&team, 1, 100).named("c"))
            .await,
    );
    let larger = budget.claim().of(&team, 90, 100).named("c");
    assert_eq!(
        counters.reserve_all(larger).await.unwrap_err().kind(),
        Invalid
    );
    let committed = held.commit_each(&[4, 9]).await?;
    assert_eq!((committed.value(), counters.get(&team).await?), (4, 9));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_cannot_be_counted_is_an_error_and_frees_the_units() -> Result<()> {
    let budget = Budget::new();
    let negative = budget.reserve(budget.claim()).await.commit(-1).await;
    let too_many = budget
        .reserve(budget.claim())
        .await
        .commit_each(&[1, 2])
        .await;
    budget.counters.set(&budget.key, 1).await?;
    let too_large = budget.reserve(budget.claim()).await.commit(i64::MAX).await;
    assert_eq!(budget.settled().await, (1, 0));
    let held = budget.reserve(budget.claim()).await;
    budget
        .counters
        .cancel(std::slice::from_ref(&budget.key), held.id())
        .await?;
    assert!(!held.extend(HOUR).await?);
    for result in [negative, too_many, too_large, held.commit(1).await] {
        assert_eq!(result.unwrap_err().kind(), Invalid);
    }
    assert_eq!(budget.settled().await, (1, 0));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_an_unanswered_sending_keeps_that_from_arriving_later() -> Result<()> {
    let budget = Budget::new();
    budget.counters.set(&budget.key, 100).await?;
    budget.store.fail_next(OutcomeUnknown);
    assert!(budget.counters.reserve_all(budget.claim()).await?.is_err());
    // Only the cancel in the background can use this failure up.
    budget.store.fail_next(NotApplied);
    assert_eq!(budget.settled().await, (100, 0));

    budget.store.fail_next(OutcomeUnknown);
    let named = budget
        .counters
        .reserve_all(budget.claim().named("mine"))
        .await;
    assert_eq!(named.unwrap_err().kind(), OutcomeUnknown);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_removal_of_a_debt_expires_what_is_then_in_the_way() -> Result<()> {
    let (store, k) = (Counters::new(VolatileStore::new()), Key::new("n", 1)?);
    let (batch, second) = (counter_core::Batch::new, Duration::from_secs(1));
    let debt = batch().set(&k, -10).reserve(&k, "r", 8, 10, second);
    assert!(store.apply(debt).await?.is_applied());
    tokio::time::sleep(2 * second).await;
    let fresh_start = batch().remove(&k).add_capped(&k, 5, 10);
    assert!(store.apply(fresh_start).await?.is_applied());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn maintenance_tells_when_it_has_left_due_reservations() -> Result<()> {
    let store = Counters::new(VolatileStore::new());
    for id in 0..2_001 {
        let reserve = counter_core::Batch::new().reserve(&Key::new("n", id)?, "r", 1, 1, HOUR);
        assert!(store.apply(reserve).await?.is_applied());
    }
    sleep(2 * HOUR).await;
    for expected in [(2_000, true), (1, false)] {
        let round = store.maintain().await?;
        assert_eq!((round.reservations, round.unfinished), expected);
    }
    Ok(())
}
