//! One process after another.

use counter_core::{Batch, Key, Reason, Result};

use crate::suite::fixture::{Fixture, expect_in_time, key};

/// More keys than a small cache holds, never flushed by hand, and read by a stranger.
pub async fn closing_loses_nothing(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let first = fixture.open().await?;
    let keys: Vec<Key> = (0..1_000).map(key).collect();
    for part in keys.chunks(250) {
        let adds = part.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        assert!(first.apply(adds).await?.is_applied());
    }
    first.record(&key("last"), 7).await?;
    first.close().await?;
    // The second time it is the same process again, which must not send anything twice.
    for number in [1, 0] {
        let next = fixture.open_number(number).await?;
        next.flush().await?;
        assert_eq!(next.get(&key("last")).await?, 7);
        assert!(next.get_many(&keys).await? == [1; 1_000], "wrong values");
    }
    Ok(())
}

/// They are kept with the data.
pub async fn members_and_tokens_outlive_a_process(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let (first, k) = (fixture.open().await?, key("k"));
    let enter = Batch::new().join(&k, "m").token("t");
    assert!(first.apply(enter.clone()).await?.is_applied());
    first.close().await?;
    let next = fixture.open_number(1).await?;
    let repeated = next.apply(enter).await?;
    assert!(repeated.is_applied() && repeated.is_replay());
    let refused = next.join(&k, "m").await?;
    assert_eq!(
        (refused.reason(), refused.value()),
        (Some(Reason::AlreadyMember), 1)
    );
    Ok(())
}

/// With no flush and no further call, also to a process that has read the key before.
pub async fn a_quiet_count_reaches_other_processes(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let (processes, k) = (fixture.open_many::<2>().await?, key("k"));
    assert_eq!(processes[1].get(&k).await?, 0);
    processes[0].record(&k, 1).await?;
    assert_eq!(processes[0].get(&k).await?, 1);
    expect_in_time(&processes, &[(&k, 1)]).await?;
    processes[1].remove(&k).await?;
    expect_in_time(&processes, &[(&k, 0)]).await
}
