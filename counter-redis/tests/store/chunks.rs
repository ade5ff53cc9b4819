//! What a partitioned store does with chunks where a SQL store would fence their writer.

use counter_check::servers::{Kind, Server};
use counter_core::{
    Counters, Key, Result,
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
