//! The calls that reach one member or one id in every period.

use std::{cell::Cell, time::Duration};

use counter_core::{Batch, Counters, Entry, ErrorKind, Key, Merged, Result};

use crate::suite::fixture::{Fixture, HOUR, failure, key, tagged};

async fn join(store: &Counters, key: &Key, members: &[&str]) -> Result<()> {
    let joins = members
        .iter()
        .fold(Batch::new(), |all, it| all.join(key, *it));
    assert!(
        store.apply(joins).await?.is_applied(),
        "{members:?} are new to {key}"
    );
    Ok(())
}

async fn shown(store: &Counters, id: &str, name: Option<&str>) -> Result<Vec<(Key, i64)>> {
    let row = |it: &Entry| (it.key().clone(), it.value());
    Ok(store.show_id(id, name).await?.iter().map(row).collect())
}

/// The values stay, look-alikes stay, and the person can be counted anew.
pub async fn an_erased_member_is_forgotten_everywhere(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let keys = [
        key(1),
        Key::from_parts("n", "p", "1")?,
        Key::new("nn", 1)?,
        key("removed"),
    ];
    for key in &keys {
        join(&store, key, &["ann", "Ann", "ann ", "an"]).await?;
    }
    store.remove(&keys[3]).await?;
    assert_eq!(store.erase_member("a%", None).await?, 0);
    assert_eq!(store.erase_member("ann", Some("n")).await?, 2);
    assert_eq!(
        store.is_member_of(&keys, "ann").await?,
        [false, false, true, false]
    );
    for forgotten in [1, 0] {
        assert_eq!(store.erase_member("ann", None).await?, forgotten);
    }
    assert_eq!(
        store.get_many(&keys).await?,
        [4, 4, 4, 0],
        "the values stay"
    );
    assert_eq!(
        store.members_page(&keys[2], None, 9).await?,
        ["Ann", "an", "ann "]
    );
    assert_eq!(store.join(&keys[0], "ann").await?.value(), 5);
    assert_eq!(
        failure(store.erase_member("", None).await),
        Some(ErrorKind::Invalid)
    );
    Ok(())
}

/// Tenant 1 goes, with its members and another process's unflushed adds. Tenant 10 stays.
pub async fn an_id_is_shown_and_forgotten_in_every_period(fixture: &Fixture) -> Result<()> {
    let [store, other] = fixture.open_many().await?;
    let keys_of = |id| {
        [("a", "q"), ("n", ""), ("n", "p"), ("n", "q")]
            .map(|(name, period)| Key::from_parts(name, period, id))
    };
    let [one, ten] = ["1", "10"].map(|id| Vec::from_iter(keys_of(id).into_iter().flatten()));
    for key in one.iter().chain(&ten) {
        join(&store, key, &["ann"]).await?;
    }
    let ones = |keys: &[Key]| Vec::from_iter(keys.iter().map(|key| (key.clone(), 1)));
    assert_eq!(shown(&store, "1", None).await?, ones(&one));
    assert_eq!(shown(&store, "1", Some("n")).await?, ones(&one[1..]));
    assert_eq!(store.get_many(&one).await?, [1; 4]);

    other.record(&Key::from_parts("n", "new", "1")?, 5).await?;
    assert_eq!(store.forget_id("1", Some("n")).await?, 4);
    assert_eq!(store.get_many(&one).await?, [1, 0, 0, 0]);
    assert_eq!(store.forget_id("1", None).await?, 1);
    assert_eq!(shown(&store, "1", None).await?, []);
    assert_eq!(shown(&store, "10", None).await?, ones(&ten));
    assert_eq!(store.is_member_of(&one, "ann").await?, [false; 4]);
    assert_eq!(
        failure(store.forget_id("", None).await),
        Some(ErrorKind::Invalid)
    );
    Ok(())
}

/// The likes {ann, bo} and {ann, cy} make 3. A second run moves nothing.
pub async fn a_moved_id_counts_each_member_once(fixture: &Fixture) -> Result<()> {
    let [store, other] = fixture.open_many().await?;
    let daily = |id| Key::from_parts("n", "p", id);
    let keys = [
        tagged(1),
        tagged(2),
        tagged(10),
        daily("{t}1")?,
        daily("{t}2")?,
        Key::new("nn", "{t}1")?,
    ];
    join(&store, &keys[0], &["ann", "bo"]).await?;
    join(&store, &keys[1], &["ann", "cy"]).await?;
    join(&store, &keys[2], &["di"]).await?;
    store.add(&keys[5], 9).await?;
    assert_eq!(store.get_many(&keys).await?, [2, 2, 1, 0, 0, 9]);
    other.record(&keys[3], 7).await?;
    for moved in [2, 0] {
        assert_eq!(store.move_id("n", "{t}1", "{t}2").await?, moved);
        assert_eq!(store.get_many(&keys).await?, [0, 3, 1, 0, 7, 9]);
    }
    assert_eq!(
        store.members_page(&keys[1], None, 9).await?,
        ["ann", "bo", "cy"]
    );
    assert!(!store.read(&keys[0]).await?.exists());
    join(&store, &keys[0], &["bo"]).await?;

    store.set(&keys[2], i64::MAX).await?;
    for to in ["{t}2", "", "{t}10"] {
        assert_eq!(
            failure(store.move_id("n", "{t}2", to).await),
            Some(ErrorKind::Invalid),
            "to {to:?}"
        );
    }
    assert_eq!(store.get(&keys[1]).await?, 3);
    assert_eq!(store.members_page(&keys[2], None, 9).await?, ["di"]);
    Ok(())
}

/// The error names the id, and no add is lost on the way.
pub async fn an_id_that_is_still_written_to_does_not_move(fixture: &Fixture) -> Result<()> {
    let ([store, other], keys) = (fixture.open_many().await?, [tagged("old"), tagged("new")]);
    let (is_done, mut added) = (Cell::new(false), 0);
    let write = async {
        while !is_done.get() {
            other.record(&keys[0], 1).await?;
            added += 1;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        other.flush().await
    };
    // On a busy machine the writer may miss the time for which a move watches.
    let moves = async {
        let mut error = None;
        for _ in 0..10 {
            error = store.move_id("n", "{t}old", "{t}new").await.err();
            if error.is_some() {
                break;
            }
        }
        is_done.set(true);
        error.map(|it| it.to_string()).unwrap_or_default()
    };
    let (written, error) = tokio::join!(write, moves);
    written?;
    assert!(
        error.contains("\"{t}old\"") && error.contains("still writing"),
        "the move said {error:?}"
    );
    let stored = store.store().refresh(&keys).await?;
    assert_eq!(stored[0].value() + stored[1].value(), added);
    Ok(())
}

/// Here they are freed by expiry, whose charge moves too.
pub async fn a_move_waits_while_units_are_held(fixture: &Fixture) -> Result<()> {
    let (store, ttl) = (fixture.open().await?, Duration::from_millis(100));
    let reserve = Batch::new()
        .add(&tagged(1), 2)
        .reserve_charging(&tagged(1), "r", 5, 9, ttl);
    assert!(store.apply(reserve).await?.is_applied());
    assert_eq!(store.move_id("n", "{t}1", "{t}2").await?, 1);
    assert_eq!(
        store.entry(&tagged(2)).await?,
        Some(Entry::new(tagged(2), 7).with_units(0, 5))
    );
    assert_eq!(store.get_many(&[tagged(1), tagged(2)]).await?, [0, 7]);

    // Units may come to be held after the wait, so the store must look again under its locks.
    let reserve = Batch::new().reserve(&tagged(2), "s", 1, 9, HOUR);
    assert!(store.apply(reserve).await?.is_applied());
    let merged = store
        .store()
        .records()?
        .merge(&tagged(2), &tagged(1))
        .await?;
    assert_eq!(merged, Merged::Held);
    assert_eq!(store.get_many(&[tagged(1), tagged(2)]).await?, [0, 7]);
    Ok(())
}
