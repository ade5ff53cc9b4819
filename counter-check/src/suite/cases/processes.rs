//! One process after another.

use counter_core::{Batch, Counters, ErrorKind, Key, Reason, Result};

use crate::suite::fixture::{
    Fixture, expect_in_time, expect_totals, failure, is_buffered, key, write,
};

/// More keys than a small cache holds, never flushed by hand, and read by a stranger.
pub async fn closing_loses_nothing(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let first = fixture.open().await?;
    let keys: Vec<Key> = (0..1_000).map(key).collect();
    for part in keys.chunks(250) {
        let adds = part.iter().fold(Batch::new(), |all, it| all.add(it, 1));
        write(&first, adds).await?;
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

/// A store that buffers and keeps no list of its writers cannot wait for them.
async fn can_wait(store: &Counters) -> bool {
    !is_buffered(store) || failure(store.writers().await) != Some(ErrorKind::Unsupported)
}

/// After it, the data has every add that any process acknowledged before.
pub async fn a_barrier_waits_for_every_process(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let (processes, k) = (fixture.open_many::<3>().await?, key("k"));
    if !can_wait(&processes[0]).await {
        return Ok(());
    }
    for process in &processes {
        process.record(&k, 100).await?;
    }
    processes[0].barrier().await?;
    let stored = processes[0].store().refresh(&[k]).await?;
    assert_eq!(stored[0].value(), 300);
    Ok(())
}

/// An add that another process acknowledged earlier does not land on top of a `set` or a `remove`.
pub async fn a_reset_is_not_overtaken(fixture: &Fixture) -> Result<()> {
    fixture.require_processes();
    let processes = fixture.open_many::<2>().await?;
    let ([adder, resetter], set, removed) = (&processes, key("set"), key("removed"));
    if !can_wait(resetter).await {
        return Ok(());
    }
    adder.record(&set, 100).await?;
    resetter.set(&set, 7).await?;
    adder.record(&removed, 100).await?;
    resetter.remove(&removed).await?;
    adder.flush().await?;
    let keys = [set.clone(), removed.clone()];
    let stored = resetter.store().refresh(&keys).await?;
    assert_eq!((stored[0].value(), stored[1].exists()), (7, false));
    expect_totals(&processes, &[(&set, 7), (&removed, 0)]).await
}
