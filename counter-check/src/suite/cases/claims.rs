//! A reservation as a value, which ends when its owner does.

use std::time::{Duration, Instant};

use counter_core::{Claim, Counters, ErrorKind, Key, Period, Reason, Reservation, Result};

use super::concurrent::cancel_after;
use crate::suite::fixture::{
    Fixture, HOUR, SLACK, expect_totals, failure, key, race, tagged, units,
};

async fn granted(store: &Counters, claim: Claim) -> Result<Reservation> {
    Ok(store.reserve_all(claim).await?.expect("the claim fits"))
}

/// Waits for the task that ends a dropped reservation.
async fn expect_soon(store: &Counters, key: &Key, expected: (i64, i64)) -> Result<()> {
    let start = Instant::now();
    while units(store, key).await? != expected && start.elapsed() < SLACK {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(
        units(store, key).await?,
        expected,
        "the value and held units of {key}"
    );
    Ok(())
}

/// A budget of 100, and ten requests at once that each estimate 30 and really use 7.
pub async fn three_of_ten_estimates_fit_a_budget(fixture: &Fixture) -> Result<()> {
    let (processes, budget) = (fixture.open_many::<2>().await?, key("budget"));
    let reserve = async |store: Counters, _| store.reserve(&key("budget"), 30, 100, HOUR).await;
    let admitted = Vec::from_iter(race(&processes, 10, reserve).await?.into_iter().flatten());
    assert_eq!(admitted.len(), 3, "requests that were admitted");
    for reservation in admitted {
        assert!(!reservation.commit(7).await?.is_late());
    }
    assert_eq!(
        processes[0].entry(&budget).await?.map(|it| it.held()),
        Some(0)
    );
    expect_totals(&processes, &[(&budget, 21)]).await
}

/// Each cost counts in the counter, and so the period, that was reserved.
pub async fn a_claim_takes_all_its_caps_or_none(fixture: &Fixture) -> Result<()> {
    let (store, user) = (fixture.open().await?, &tagged("user"));
    let month = &tagged("team").in_period(&Period::new("1999-12")?);
    let claim = |amount| Claim::new(HOUR).of(user, amount, 100).of(month, amount, 10);
    let first = granted(&store, claim(6)).await?;
    let refused = store
        .reserve_all(claim(5))
        .await?
        .expect_err("the second cap is held");
    assert_eq!(
        refused.refusal().map(|it| (it.operation(), it.reason())),
        Some((1, Reason::HeldElsewhere))
    );
    assert_eq!(units(&store, user).await?, (0, 6));
    assert!(first.extend(HOUR).await?);
    assert_eq!(first.commit_each(&[2, 3]).await?.value(), 2);
    granted(&store, claim(7)).await?.cancel().await?;
    assert_eq!(
        (units(&store, user).await?, units(&store, month).await?),
        ((2, 0), (3, 0))
    );
    for bad in [Claim::new(HOUR), claim(1).of(user, 1, 9), claim(0)] {
        assert_eq!(
            failure(store.reserve_all(bad).await),
            Some(ErrorKind::Invalid)
        );
    }
    Ok(())
}

/// One that the library named ends as its expiry would, and a dropped commit still counts.
pub async fn dropping_never_leaves_a_cap_blocked(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, &key("k"));
    let claim = || Claim::new(HOUR).of(k, 5, 1_000);
    drop(granted(&store, claim()).await?);
    expect_soon(&store, k, (0, 0)).await?;
    drop(granted(&store, claim().charge_on_expiry()).await?);
    expect_soon(&store, k, (5, 0)).await?;
    drop(granted(&store, claim()).await?.commit(1));
    for polls in 1..=3 {
        if let Some(answer) = cancel_after(polls, granted(&store, claim())).await {
            answer?.cancel().await?;
        }
        drop(cancel_after(polls, granted(&store, claim()).await?.commit(1)).await);
    }
    expect_soon(&store, k, (9, 0)).await
}

/// A retry of the request may be using it, or another process.
pub async fn a_named_or_detached_reservation_outlives_its_value(fixture: &Fixture) -> Result<()> {
    let (processes, keys) = (fixture.open_many::<2>().await?, [key("k")]);
    let ([store, other], claim) = (&processes, || Claim::new(HOUR).of(&keys[0], 5, 10));
    drop(granted(store, claim().named("request")).await?);
    let id = granted(store, claim()).await?.detach();
    let again = granted(other, claim().named("request")).await?;
    assert_eq!(units(other, &keys[0]).await?, (0, 10));
    assert!(!again.commit(1).await?.is_late());
    let outcome = other.commit(&keys, &id, None).await?;
    assert!(outcome.is_applied() && !outcome.is_late());

    let cancelled = granted(store, Claim::new(HOUR).of(&keys[0], 1, 10)).await?;
    other.cancel(&keys, cancelled.id()).await?;
    assert!(!cancelled.extend(HOUR).await?);
    assert_eq!(failure(cancelled.commit(1).await), Some(ErrorKind::Invalid));
    expect_totals(&processes, &[(&keys[0], 6)]).await
}
