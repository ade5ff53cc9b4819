//! What a partitioned store does with chunks where a SQL store would fence their writer.

use std::time::Duration;

use counter_check::servers::{Kind, Server};
use counter_core::{
    Batch, Counters, Key, Result,
    Retirement::Release,
    settle::{
        Chunk,
        Disposition::{Applied, Fenced, Skipped},
        Settlement, WriterId,
    },
};

use crate::support::{fresh_url, key, open, own_server};

fn keys() -> Vec<Key> {
    (0..20).map(key).collect()
}

/// Adds 1 to each key.
async fn send(store: &Counters, writer: WriterId, number: u64, tag: u32) -> Result<Settlement> {
    let deltas = keys().into_iter().map(|key| (key, 1)).collect();
    let chunk = Chunk::new(writer, number, deltas, Vec::new())?.with_tag(tag);
    store.store().writers()?.settle(&chunk).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_retired_writer_goes_on_and_a_copy_does_not() -> Result<()> {
    let store = open(&fresh_url(Kind::Redis, "partitions=4")).await?;
    let writers = store.store().writers()?;
    let writer = writers.open_writer().await?;
    assert_eq!(send(&store, writer, 1, 7).await?.disposition(), Applied);
    let copy = send(&store, writer, 1, 8).await?;
    assert_eq!((copy.disposition(), copy.tag()), (Skipped, Some(7)));
    store.retire_writer(writer, Release).await?;
    let resent = send(&store, writer, 1, 7).await?;
    assert_eq!((resent.disposition(), resent.mark()), (Fenced, 1));
    assert_eq!(
        (store.writers().await?.len(), store.get_many(&keys()).await?),
        (0, vec![1; 20])
    );

    let next = send(&store, writer, 2, 9).await?;
    assert_eq!((next.disposition(), next.mark_behind()), (Applied, None));
    assert_eq!(
        (store.writers().await?.len(), store.get_many(&keys()).await?),
        (1, vec![2; 20])
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_retired_writer_is_told_of_a_set_or_a_removal_whatever_came_after_it() -> Result<()> {
    let (store, keys) = (open(&fresh_url(Kind::Redis, "")).await?, keys());
    let writers = store.store().writers()?;
    let writer = writers.open_writer().await?;
    send(&store, writer, 1, 7).await?;
    store.retire_writer(writer, Release).await?;
    store.set(&keys[0], 5).await?;
    store.remove(&keys[1]).await?;
    // The `set` makes it a transaction, which writes whole rows.
    let adds = keys[..3]
        .iter()
        .fold(Batch::new(), |all, it| all.add(it, 1));
    assert!(store.apply(adds.set(&key("other"), 1)).await?.is_applied());
    let standing = writers.standing(writer, &keys[..3], Duration::ZERO).await?;
    assert_eq!(standing.overwritten, keys[..2]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_draw_is_refused_as_no_hold_is_ever_lent() -> Result<()> {
    let (store, k) = (open(&fresh_url(Kind::Redis, "")).await?, key(0));
    let writer = store.store().writers()?.open_writer().await?;
    let draw = Batch::new()
        .add_capped(&k, 1, 9)
        .drawing_on(writer, [key(0)]);
    let error = store.apply(draw).await.unwrap_err();
    assert!(error.is_overdrawn(), "{error}");
    assert_eq!(store.get(&k).await?, 0);
    Ok(())
}

/// Saves a partition's keys, and returns what puts them back, as a failover would.
fn save<'a>(server: &'a Server, tag: &str) -> impl Fn() + 'a {
    let names = ["rows", "entries"].map(|it| format!("counters:{{{tag}}}:{it}"));
    let copy = move |from: &str, to: &str| {
        for name in &names {
            let [from, to] = [from, to].map(|it| format!("{name}{it}"));
            assert_eq!(
                server.ask::<u64>(&["COPY", &from, &to, "REPLACE"]).unwrap(),
                1
            );
        }
    };
    copy("", ":saved");
    move || copy(":saved", "")
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_partition_that_goes_back_is_reported_and_doubles_nothing() -> Result<()> {
    let server = own_server(&[]);
    let store = open(&format!("{}?partitions=2", server.url())).await?;
    let names: Vec<String> = server.ask(&["KEYS", "*:rows"]).unwrap();
    assert_eq!(names.len(), 2);
    for name in names {
        let tag = name.split(['{', '}']).nth(1).unwrap();
        let (partition, before) = (u16::from(tag != "3560"), store.get_many(&keys()).await?);
        let writer = store.store().writers()?.open_writer().await?;
        send(&store, writer, 1, 1).await?;
        let go_back = save(&server, tag);
        send(&store, writer, 2, 2).await?;
        send(&store, writer, 3, 3).await?;
        go_back();
        // As after a lost reply: the last chunk fills in what is missing of it.
        send(&store, writer, 3, 3).await?;
        go_back();
        assert_eq!(
            send(&store, writer, 4, 4).await?.mark_behind(),
            Some((1, 3))
        );
        assert_eq!(send(&store, writer, 5, 5).await?.mark_behind(), None);
        for (key, before) in keys().iter().zip(before) {
            let kept = if store.partitions().of(key) == partition {
                3
            } else {
                5
            };
            assert_eq!(store.get(key).await? - before, kept, "{key}");
        }
    }
    assert!(store.stats().redis.unwrap().rollbacks >= 2);
    Ok(())
}
