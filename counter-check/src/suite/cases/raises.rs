//! `raise`, and the token bucket that is made of it.

use counter_core::{Batch, Counters, Result};

use super::concurrent::applied;
use crate::suite::{
    fixture::{Fixture, expect_totals, key, race},
    mirror::{Call, Mirror},
};

/// It takes an absent counter for 0, keeps the members, and sees an add that is not flushed yet.
pub async fn a_raise_never_lowers(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let (k, new) = (&key("k"), Batch::new);
    let calls = [
        Call::Apply(new().raise(k, -5)),
        Call::Apply(new().join(k, "m").raise(k, 7)),
        Call::Record(k.clone(), 3),
        Call::Apply(new().raise(k, 9)),
        Call::Apply(new().join(k, "m")),
        Call::Apply(new().raise(k, 50).add_capped(k, 1, 50)),
        Call::Apply(new().set(k, -9).raise(k, -4).add(k, 1).raise(k, i64::MIN)),
        Call::Apply(new().raise(k, i64::MAX).add(k, 1)),
        Call::Apply(new().raise(k, i64::MAX)),
        Call::Apply(new().remove(k).raise(k, 2)),
    ];
    for call in calls {
        mirror.expect(&store, call).await;
        mirror.expect(&store, Call::Read(vec![k.clone()])).await;
    }
    Ok(())
}

/// Its value is a time in nanoseconds, which no double holds. Here time stands still in each round.
pub async fn a_full_bucket_admits_exactly_its_burst(fixture: &Fixture) -> Result<()> {
    const START: i64 = 1_800_000_000_000_000_001;
    let processes = fixture.open_many::<2>().await?;
    for (now, admitted) in [(START, 10), (START + 7, 2), (START + 1_000, 10)] {
        let knock = move |store: Counters, _| async move {
            store
                .apply(
                    Batch::new()
                        .raise(&key("k"), now)
                        .add_capped(&key("k"), 3, now + 30),
                )
                .await
        };
        assert_eq!(applied(&race(&processes, 24, knock).await?), admitted);
    }
    expect_totals(&processes, &[(&key("k"), START + 1_030)]).await
}
