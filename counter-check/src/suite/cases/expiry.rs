//! Reservations that pass their deadline. One may expire at any time after that, so each case first
//! makes the call that must expire it.

use counter_core::{
    Batch, Counters, Key, Reason, Result, Retirement,
    settle::{Chunk, HoldRequest},
};

use crate::suite::fixture::{Fixture, HOUR, MOMENT, key, let_a_moment_pass, tagged, units};

/// The value, the held units and the charged units, as the database has them.
async fn stored(store: &Counters, key: &Key) -> Result<(i64, i64, i64)> {
    store.flush().await?;
    let entry = store.entry(key).await?;
    Ok(entry.map_or((0, 0, 0), |it| (it.value(), it.held(), it.charged())))
}

/// No cap stays blocked for want of maintenance, however many reservations are due.
pub async fn a_call_that_needs_room_expires_what_is_due(fixture: &Fixture) -> Result<()> {
    const CAP: i64 = 300;
    let ([store, other], new) = (fixture.open_many().await?, Batch::new);
    let keys = ["reserve", "add", "join"].map(key);
    let needs = [
        new().reserve(&keys[0], "new", CAP, CAP + 1, HOUR),
        new().add_capped(&keys[1], CAP, CAP + 1),
        new().join_capped(&keys[2], "m", 2),
    ];
    for (k, need) in keys.iter().zip(needs) {
        let reserve = |batch: Batch, id: i64| batch.reserve(k, id.to_string(), 1, CAP + 1, MOMENT);
        let lasting = new().reserve(k, "lasting", 1, 1, HOUR);
        assert!(
            store
                .apply((0..CAP).fold(lasting, reserve))
                .await?
                .is_applied()
        );
        let_a_moment_pass().await;
        assert_eq!(other.apply(need).await?.reason(), None, "{k} stays blocked");
        assert!(
            !store
                .commit(std::slice::from_ref(k), "lasting", 0)
                .await?
                .is_late()
        );
    }
    Ok(())
}

/// What expiry charges stays, though the call that brought it about is refused.
pub async fn a_charge_can_refuse_the_call_that_expired_it(fixture: &Fixture) -> Result<()> {
    let (store, k, new) = (fixture.open().await?, &key("k"), Batch::new);
    assert!(
        store
            .apply(new().reserve_charging(k, "r", 8, 10, MOMENT))
            .await?
            .is_applied()
    );
    let_a_moment_pass().await;
    let refused = store.apply(new().reserve(k, "next", 3, 10, HOUR)).await?;
    assert_eq!((refused.reason(), refused.value()), (Some(Reason::Cap), 8));
    assert_eq!(units(&store, k).await?, (8, 0));
    assert_eq!(stored(&store, k).await?, (8, 0, 8));
    Ok(())
}

/// A late commit counts in full after a release, and after a charge only what exceeds that.
pub async fn maintenance_expires_and_a_late_commit_counts(fixture: &Fixture) -> Result<()> {
    let (store, new) = (fixture.open().await?, Batch::new);
    let [freed, under, over, extended, silent] = &["a", "b", "c", "d", "e"].map(tagged);
    let reserve = new()
        .reserve(freed, "r", 5, 5, MOMENT)
        .reserve_charging(under, "r", 5, 5, MOMENT)
        .reserve_charging(over, "r", 5, 5, HOUR)
        .reserve(extended, "r", 5, 5, MOMENT)
        .extend(extended, "r", HOUR)
        .reserve(silent, "r", 5, 5, MOMENT);
    assert!(store.apply(reserve).await?.is_applied());
    assert!(
        store
            .apply(new().extend(over, "r", MOMENT))
            .await?
            .is_applied()
    );
    let_a_moment_pass().await;
    store.maintain().await?;
    assert_eq!(stored(&store, extended).await?, (0, 5, 0));
    for (k, expired, actual, committed) in [
        (freed, (0, 0, 0), 7, (7, 0, 0)),
        (under, (5, 0, 5), 2, (5, 0, 3)),
        (over, (5, 0, 5), 7, (7, 0, 0)),
    ] {
        assert_eq!(stored(&store, k).await?, expired, "{k} after its expiry");
        let extend = store.apply(new().extend(k, "r", HOUR)).await?;
        assert_eq!(extend.reason(), Some(Reason::ReservationEnded));
        let commit = new().cancel(k, "r").commit(k, "r", actual).token(k.id());
        for _ in 0..2 {
            assert!(
                store.apply(commit.clone()).await?.is_late(),
                "the commit was late"
            );
        }
        let repeat = store.commit(std::slice::from_ref(k), "r", actual).await?;
        assert!(repeat.is_replay() && repeat.is_late(), "{repeat:?}");
        assert_eq!(stored(&store, k).await?, committed, "{k} after its commit");
        assert_eq!(units(&store, k).await?, (committed.0, 0));
    }
    store.maintain().await?;
    let counted = store
        .stats()
        .reservations
        .map(|it| (it.open, it.expired, it.late));
    assert_eq!(counted, Some((1, 1, 3)));
    store.set(under, 5).await?;
    assert_eq!(stored(&store, under).await?, (5, 0, 0));
    Ok(())
}

/// A grant counts open reservations, and a retired writer's hold is on record as charged.
pub async fn a_grant_expires_what_is_due(fixture: &Fixture) -> Result<()> {
    let (store, k) = (fixture.open().await?, &key("k"));
    let reserve = Batch::new()
        .reserve(k, "lasting", 3, 10, HOUR)
        .reserve(k, "freed", 5, 10, MOMENT)
        .reserve_charging(k, "charged", 2, 10, MOMENT);
    assert!(store.apply(reserve).await?.is_applied());
    let_a_moment_pass().await;
    let writers = store.store().writers()?;
    let writer = writers.open_writer().await?;
    let request = HoldRequest::keeping(k.clone(), 0).asking(5, 9, 10);
    let chunk = Chunk::new(writer, 1, Vec::new(), Vec::new())?.with_holds(vec![request])?;
    assert_eq!(writers.settle(&chunk).await?.holds(), [5]);
    assert_eq!(stored(&store, k).await?, (2, 8, 2));
    let refused = store
        .apply(Batch::new().reserve(k, "more", 1, 10, HOUR))
        .await?;
    assert_eq!(refused.reason(), Some(Reason::HeldElsewhere));
    store.retire_writer(writer, Retirement::Charge).await?;
    assert_eq!(stored(&store, k).await?, (7, 3, 7));
    Ok(())
}
