//! The helper under `count --resume`.

use counter_store::{
    Batch, Config, Counters, ErrorKind, Key, Reason, WriteBehindConfig,
    offsets::{Advance, Position, STRETCH_OPERATIONS},
};
use futures_util::future::join_all;

fn key(name: &str) -> Key {
    Key::new(name, 0).unwrap()
}

/// Record `n` of the log adds `n`. Returns how many records this consumer applied.
async fn consume(counters: &Counters, stride: i64) -> i64 {
    let position = Position::new(counters, key("position"));
    let (mut next, mut applied) = (position.read().await.unwrap(), 0);
    while next < 200 {
        let stretch = next..(next + stride).min(200);
        let batch = Batch::new().add(&key("sum"), stretch.clone().sum());
        next = match position.advance(stretch.clone(), batch).await.unwrap() {
            Advance::Applied(_) => {
                applied += stretch.end - stretch.start;
                stretch.end
            }
            Advance::Elsewhere { next, .. } => next,
            Advance::Refused(outcome) => panic!("{outcome:?}"),
        };
    }
    applied
}

#[tokio::test]
async fn racing_consumers_store_each_record_once_even_with_write_behind() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}", folder.path().join("db").display());
    let plain = counter_store::connect(&url).await.unwrap();
    let buffer = WriteBehindConfig::new().journal(folder.path().join("journal"));
    let buffered = Config::new(url.as_str())
        .write_behind(buffer)
        .open()
        .await
        .unwrap();
    let consumers = [(&plain, 7), (&buffered, 11), (&buffered, 13)];
    let applied = join_all(consumers.map(|(counters, stride)| consume(counters, stride))).await;
    assert_eq!(applied.iter().sum::<i64>(), 200);
    assert_eq!(plain.get(&key("sum")).await.unwrap(), 199 * 100);
    assert_eq!(consume(&buffered, 5).await, 0);
    buffered.close().await.unwrap();
}

#[tokio::test]
async fn a_repeat_is_told_from_a_refusal() {
    let counters = counter_store::connect("memory://").await.unwrap();
    let position = Position::new(&counters, key("position"));
    let join = || Batch::new().join(&key("guests"), "ann");
    let advance = async |stretch| position.advance(stretch, join()).await.unwrap();
    assert!(matches!(advance(0..5).await, Advance::Applied(_)));
    assert!(matches!(
        advance(0..5).await,
        Advance::Elsewhere { next: 5, .. }
    ));
    assert!(matches!(
        advance(9..10).await,
        Advance::Elsewhere { next: 5, .. }
    ));
    let Advance::Refused(outcome) = advance(5..6).await else {
        panic!("a known member joined");
    };
    let refusal = outcome.refusal().unwrap();
    assert_eq!(
        (refusal.operation(), refusal.reason()),
        (0, Reason::AlreadyMember)
    );
    assert_eq!(position.read().await.unwrap(), 5);
}

#[tokio::test]
async fn a_bad_stretch_changes_nothing() {
    let counters = counter_store::connect("memory://").await.unwrap();
    let position = Position::new(&counters, key("position"));
    let adds = |count| (0..count).fold(Batch::new(), |batch, _| batch.add(&key("sum"), 1));
    for (stretch, batch) in [
        (0..0, adds(1)),
        (0..1, adds(STRETCH_OPERATIONS + 1)),
        (0..1, adds(1).add(&key("position"), 1)),
    ] {
        let error = position.advance(stretch, batch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
    let full = position.advance(0..1, adds(STRETCH_OPERATIONS)).await;
    assert!(matches!(full, Ok(Advance::Applied(_))));
    assert_eq!(counters.get(&key("sum")).await.unwrap(), 998);
}
