//! Nothing is left behind, and long lists go in short steps.

use std::time::Duration;

use counter_check::servers::{Kind, Server};
use counter_core::{
    Batch, Counters, ErrorKind::Unsupported, Result, Retirement, Selection, settle::Chunk,
};
use counter_memory::{JournalMode, WriteBehind, WriteBehindConfig};
use counter_redis::{RedisConfig, RedisStore};

use crate::support::{assert_fails, eventually, fresh_url, key, open, open_with, own_server};

/// How many rows and entries it has.
fn size(server: &Server) -> [u64; 2] {
    let sum = |command, pattern| {
        let names: Vec<String> = server.ask(&["KEYS", pattern]).unwrap();
        names
            .iter()
            .map(|it| server.ask::<u64>(&[command, it]).unwrap())
            .sum()
    };
    [sum("HLEN", "*:rows"), sum("ZCARD", "*:entries")]
}

async fn use_and_remove_everything(store: &Counters, round: &str) -> Result<()> {
    let moment = Duration::from_millis(1);
    let use_one = |id| {
        let k = key(format!("{round}:{id}"));
        let batch = Batch::new().join(&k, "ann").reserve(&k, "r", 1, 9, moment);
        store.apply(batch.token(k.id()))
    };
    futures_util::future::try_join_all((0..3_000).map(use_one)).await?;
    let (writers, deltas) = (store.store().writers()?, (0..20).map(|id| (key(id), 1)));
    let writer = writers.open_writer().await?;
    writers
        .settle(&Chunk::new(writer, 1, deltas.collect(), Vec::new())?)
        .await?;
    store.retire_writer(writer, Retirement::Close).await?;
    assert_eq!(store.purge(&Selection::new("n")).await?, 3_020);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn an_emptied_store_keeps_only_a_few_rows() -> Result<()> {
    let (server, moment) = (own_server(&[]), Duration::from_millis(1));
    let config = RedisConfig::new(format!("{}?partitions=2", server.url()));
    let store = open_with(config.token_retention(moment).reservation_retention(moment)).await?;
    for round in ["first", "second"] {
        use_and_remove_everything(&store, round).await?;
        assert!(size(&server)[0] > 6_000);
        // Each has its identity, floor, changes, time of removals and first page. One has that of writers.
        eventually("all is cleared", async || {
            store.maintain().await.is_ok() && size(&server) == [11, 2]
        })
        .await;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_move_has_a_limit_on_its_members() -> Result<()> {
    let server = own_server(&[]);
    let (store, from) = (open(&server.url()).await?, key("from"));
    for thousand in 0..20 {
        let joins = (0..1_000).fold(Batch::new(), |all, it| {
            all.join(&from, format!("{thousand}:{it}"))
        });
        assert!(store.apply(joins).await?.is_applied());
    }
    assert!(store.join(&key("to"), "ann").await?.is_applied());
    assert_eq!(store.move_id("n", "from", "to").await?, 1);
    assert_fails(
        store.move_id("n", "to", "from").await,
        Unsupported,
        "20000 members",
    );
    assert_eq!(store.get_many(&[from, key("to")]).await?, [0, 20_001]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn write_behind_forgets_its_own_tokens_in_every_partition() -> Result<()> {
    let server = own_server(&[]);
    let store = open(&format!("{}?partitions=8", server.url())).await?;
    let config = (WriteBehindConfig::new().journal_mode(JournalMode::None))
        .heartbeat_interval(Duration::from_millis(50));
    let buffered = Counters::new(WriteBehind::open(store, config).await?);
    for id in 0..100 {
        assert!(buffered.add_capped(&key(id), 1, 9).await?.is_applied());
    }
    // Only the first pages and the writer are left.
    eventually("the tokens are gone", async || size(&server)[1] == 9).await;
    buffered.close().await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_short_lived_store_clears_up_only_if_it_has_written() -> Result<()> {
    let (server, moment, k) = (own_server(&[]), Duration::from_millis(1), key("k"));
    let (config, observer) = (
        RedisConfig::new(server.url()),
        RedisConfig::new(server.url()),
    );
    let observer = RedisStore::open(observer).await?;
    let reserve = Batch::new().reserve(&k, "r", 1, 9, moment);
    let writer = open_with(config.clone()).await?;
    assert!(writer.apply(reserve).await?.is_applied());
    tokio::time::sleep(5 * moment).await;
    for (store, expired) in [(open_with(config).await?, 0), (writer, 1)] {
        store.close().await?;
        assert_eq!(observer.status().await?.reservations.expired, expired);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_dropped_store_lets_go_of_its_connections() -> Result<()> {
    let server = own_server(&[]);
    let store = open(&server.url()).await?;
    store.add(&key("k"), 1).await?;
    drop(store);
    eventually("only the asker is left", async || {
        server.info("connected_clients").unwrap() == "1"
    })
    .await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_removed_counter_leaves_no_member_if_it_had_more_than_a_round_deletes() -> Result<()> {
    let (server, k) = (own_server(&[]), key("k"));
    let store = open(&server.url()).await?;
    for thousand in 0..3 {
        let members = (0..1_000).map(|it| format!("{thousand}:{it}"));
        let joins = members.fold(Batch::new(), |all, it| all.join(&k, it));
        assert!(store.apply(joins).await?.is_applied());
    }
    store.remove(&k).await?;
    while store.maintain().await?.unfinished {}
    assert_eq!(size(&server)[1], 1, "only the first page is left");
    Ok(())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn maintenance_counts_the_reservations_of_other_processes() -> Result<()> {
    let url = fresh_url(Kind::Redis, "");
    let (store, other) = (open(&url).await?, open(&url).await?);
    let reserve = Batch::new().reserve(&key("k"), "r", 1, 9, Duration::from_secs(3_600));
    assert!(other.apply(reserve).await?.is_applied());
    store.maintain().await?;
    assert_eq!(store.stats().reservations.map(|it| it.open), Some(1));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_round_tells_how_many_tokens_it_forgot_and_whether_more_are_due() -> Result<()> {
    let (moment, k) = (Duration::from_millis(1), key("k"));
    let config = RedisConfig::new(fresh_url(Kind::Redis, "")).token_retention(moment);
    let store = open_with(config).await?;
    let add = |id| store.apply(Batch::new().add(&k, 1).token(format!("{id}")));
    futures_util::future::try_join_all((0..2_500).map(add)).await?;
    tokio::time::sleep(5 * moment).await;
    for expected in [(2_000, true), (500, false)] {
        let round = store.maintain().await?;
        assert_eq!((round.tokens, round.unfinished), expected);
    }
    Ok(())
}
