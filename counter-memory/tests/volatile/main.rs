//! The volatile store passes the shared suite.

mod feeds;
mod reservations;

use counter_check::suite::Subject;
use counter_core::Counters;
use counter_memory::VolatileStore;

async fn subject() -> Subject {
    Subject::single(Counters::new(VolatileStore::new()))
}

counter_check::suite!(store, subject(), without: [processes]);
counter_check::settle_suite!(settle, subject());

#[tokio::test]
async fn each_failure_is_met_by_one_call_in_turn() -> counter_core::Result<()> {
    use counter_core::{ErrorKind::*, Key, Selection};

    let store = counter_memory::FailingStore::new(Counters::new(VolatileStore::new()));
    let (counters, key) = (store.counters(), Key::new("n", 1)?);
    store.fail_next(NotApplied);
    store.fail_next_after_applying(OutcomeUnknown);
    store.fail_next(OutcomeUnknown);
    assert_eq!(store.failures_left(), 3);
    for (delta, kind) in [(1, NotApplied), (2, OutcomeUnknown), (4, OutcomeUnknown)] {
        assert_eq!(counters.record(&key, delta).await.unwrap_err().kind(), kind);
    }
    assert_eq!(counters.get(&key).await?, 2);

    (0..6).for_each(|_| store.fail_next(Overloaded));
    let errors = [
        counters.get(&key).await.err(),
        counters.top(&Selection::new("n"), 1).await.err(),
        counters.is_member(&key, "ann").await.err(),
        counters.members_page(&key, None, 1).await.err(),
        counters.token_use("t").await.err(),
        counters.barrier().await.err(),
    ];
    assert_eq!(
        errors.map(|it| it.map(|it| it.kind())),
        [Some(Overloaded); 6]
    );
    assert_eq!(store.failures_left(), 0);
    counters.close().await
}

#[tokio::test]
async fn a_failing_store_passes_listings_on() -> counter_core::Result<()> {
    let store = counter_memory::FailingStore::new(Counters::new(VolatileStore::new()));
    let (counters, key) = (store.counters(), counter_core::Key::new("n", 1)?);
    let minute = std::time::Duration::from_secs(60);
    let reserve = counter_core::Batch::new().reserve(&key, "r", 1, 9, minute);
    assert!(counters.apply(reserve).await?.is_applied());
    assert!(counters.entry(&key).await?.is_some());
    let records = counters.store().records()?;
    assert_eq!(records.list_reservations(None, None, 9).await?.len(), 1);
    Ok(())
}
