//! Stores that move between SQL and Redis.

use counter_check::servers::{Kind, shared_url, unique_prefix};
use counter_core::{Batch, Consumer, Counters, Key, Partitions, Period};
use counter_sql::{SqlConfig, SqlStore};
use sqlx::Connection;
use tempfile::TempDir;

use crate::support::{HOUR, contents, dump, fill, key, open, restore, server, url};

fn sqlite(folder: &TempDir, file: &str) -> String {
    format!("sqlite://{}/{file}", folder.path().display())
}

async fn sql_dump(store: &SqlStore) -> Vec<u8> {
    let mut dump = Vec::new();
    store.dump(&mut dump).await.unwrap();
    dump
}

fn paid(id: u32) -> Batch {
    Batch::new()
        .add(&key("paid", id), 7)
        .token(format!("order:{id}"))
}

/// Something of every kind, and more than one step of a dump or a restore takes.
async fn furnish(counters: &Counters) {
    fill(counters, 0..2_500).await;
    let members = Vec::from_iter((0..2_200).map(|it| format!("é😀 {it}")));
    counters
        .import_members(&key("draw", 1), &members)
        .await
        .unwrap();
    let day = Period::new("2026-12-25").unwrap();
    let (quota, gone, again) = (key("quota", "ann"), key("quota", "gone"), key("draw", 2));
    let singles = [
        Batch::new().set(&key("ends", "least").in_period(&day), i64::MIN),
        Batch::new().set(&key("ends", "most"), i64::MAX),
        Batch::new()
            .join(&again, "forgotten")
            .remove(&again)
            .join(&again, "kept"),
        Batch::new().add_capped(&quota, 5, 1).token("refused"),
        Batch::new().reserve_charging(&quota, "open", 5, 100, HOUR),
        Batch::new().reserve(&quota, "done", 6, 100, HOUR),
        Batch::new().cancel(&quota, "never"),
        Batch::new().reserve(&gone, "outlives", 3, 100, HOUR),
        Batch::new().remove(&gone),
    ];
    for batch in singles.into_iter().chain((0..20).map(paid)) {
        drop(counters.apply(batch).await.unwrap());
    }
    drop(counters.commit(&[quota], "done", Some(4)).await.unwrap());
    for (id, acknowledges) in [("search", true), ("mail", false)] {
        let mut feed = counters
            .feed(&Consumer::new("paid", id).unwrap())
            .await
            .unwrap();
        let changes = feed.next_changes().await.unwrap().unwrap();
        if acknowledges {
            changes.acknowledge().await.unwrap();
        }
        feed.close().await.unwrap();
    }
}

/// What only works if the restored rows mean what the original ones did.
async fn use_what_was_restored(counters: &Counters) {
    for id in 0..20 {
        let outcome = counters.apply(paid(id)).await.unwrap();
        assert!(outcome.is_replay(), "{id}");
        assert_eq!(counters.get(&key("paid", id)).await.unwrap(), 7);
    }
    let draw = key("draw", 1);
    assert!(!counters.join(&draw, "é😀 2199").await.unwrap().is_applied());
    counters.remove(&draw).await.unwrap();
    assert_eq!(counters.join(&draw, "é😀 2199").await.unwrap().value(), 1);
    for (id, reservation, value) in [
        ("ann", "done", 4),
        ("ann", "open", 9),
        ("gone", "outlives", 3),
    ] {
        let quota = [key("quota", id)];
        assert_eq!(
            counters
                .commit(&quota, reservation, None)
                .await
                .unwrap()
                .value(),
            value
        );
    }
    for (id, count) in [("search", 0), ("mail", 20)] {
        let mut feed = counters
            .feed(&Consumer::new("paid", id).unwrap())
            .await
            .unwrap();
        let changes = feed.next_changes().await.unwrap();
        assert_eq!(changes.map_or(0, |it| it.readings().len()), count, "{id}");
        feed.close().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_store_goes_from_sql_through_redis_and_back() {
    let (server, folder) = (server(), TempDir::new().unwrap());
    let source = SqlStore::connect(&sqlite(&folder, "first")).await.unwrap();
    furnish(&Counters::new(source.clone())).await;
    let mut moved = sql_dump(&source).await;
    let original = contents(&moved);
    for kind in [
        "counter",
        "member",
        "token",
        "reservation",
        "consumer",
        "mark",
    ] {
        assert!(original.iter().any(|it| it.starts_with(kind)), "{kind}");
    }
    for partitions in [8, 1] {
        restore(&url(&server, partitions), &moved).await.unwrap();
        let (counters, store) = open(&url(&server, partitions)).await;
        moved = dump(&store).await;
        assert!(contents(&moved) == original, "{partitions}");
        use_what_was_restored(&counters).await;
    }
    let last = sqlite(&folder, "last");
    SqlStore::restore(SqlConfig::new(&last), &moved[..])
        .await
        .unwrap();
    let last = SqlStore::connect(&last).await.unwrap();
    assert!(contents(&sql_dump(&last).await) == original);
    use_what_was_restored(&Counters::new(last)).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_token_from_redis_goes_only_where_its_batch_can_be() {
    let server = server();
    let (counters, source) = open(&url(&server, 8)).await;
    furnish(&counters).await;
    let removed = key("views", 5);
    fill(&counters, 5..6).await;
    counters.remove(&removed).await.unwrap();
    let (version, moved) = (
        counters.read(&removed).await.unwrap().version(),
        dump(&source).await,
    );
    for (partitions, copies) in [(2, 1), (8, 1), (32, 4)] {
        let url = url(&server, partitions).replace("prefix=", "prefix=copy");
        assert_eq!(restore(&url, &moved).await.unwrap().tokens, 21);
        let (counters, store) = open(&url).await;
        assert_eq!(store.status().await.unwrap().fill.tokens, 21 * copies);
        assert!(contents(&dump(&store).await) == contents(&moved));
        assert!(counters.read(&removed).await.unwrap().version() >= version);
        use_what_was_restored(&counters).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis, PostgreSQL and MariaDB"]
async fn a_token_that_served_several_partitions_never_counts_twice_in_one() {
    let (server, folder) = (server(), TempDir::new().unwrap());
    let (counters, source) = open(&url(&server, 4)).await;
    let parts = Partitions::new(4)
        .unwrap()
        .split((0..99).map(|it| key("paid", it)), |it| it);
    let keys = Vec::from_iter(parts.into_values().map(|it| it[0].clone()));
    let batch = |key: &Key| Batch::new().add(key, 1);
    for (hours, key) in (1..).zip(&keys) {
        drop(
            counters
                .apply(batch(key).token_for("same", hours * HOUR))
                .await
                .unwrap(),
        );
        // These put the copies into different statements of a restore.
        for filler in 0..if hours == 2 { 2_000 } else { 0 } {
            drop(
                counters
                    .apply(
                        Batch::new()
                            .add(&keys[0], 0)
                            .token_for(filler.to_string(), 2 * HOUR),
                    )
                    .await
                    .unwrap(),
            );
        }
    }
    let moved = dump(&source).await;
    restore(&url(&server, 1), &moved).await.unwrap();
    let (merged, store) = open(&url(&server, 1)).await;
    assert_eq!(store.status().await.unwrap().fill.tokens, 2_001);
    let mut targets = vec![merged];
    for url in [
        sqlite(&folder, "copy"),
        shared_url(Kind::Postgres),
        shared_url(Kind::Mysql),
    ] {
        let config = SqlConfig::new(url).table_prefix(unique_prefix());
        SqlStore::restore(config.clone(), &moved[..]).await.unwrap();
        targets.push(Counters::new(SqlStore::open(config).await.unwrap()));
    }
    for target in targets {
        for key in &keys {
            match target.apply(batch(key).token("same")).await {
                Ok(outcome) => assert!(outcome.is_replay() && *key == keys[3]),
                Err(error) => assert!(error.first_use().is_some() && *key != keys[3], "{error}"),
            }
        }
        assert_eq!(target.get_many(&keys).await.unwrap(), [1; 4]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn pending_adds_reach_their_counters() {
    let (server, folder) = (server(), TempDir::new().unwrap());
    let (live, copy) = (sqlite(&folder, "live"), sqlite(&folder, "copy"));
    let source = SqlStore::connect(&live).await.unwrap();
    let keys = ["old", "new", "full"].map(|it| key("views", it));
    let batch = Batch::new().set(&keys[0], 10).set(&keys[2], i64::MAX - 1);
    drop(Counters::new(source.clone()).apply(batch).await.unwrap());
    let mut database = sqlx::SqliteConnection::connect(&live).await.unwrap();
    // In a copy that this store does not fold.
    sqlx::query("VACUUM INTO ?")
        .bind(folder.path().join("copy").to_str())
        .execute(&mut database)
        .await
        .unwrap();
    let mut database = sqlx::SqliteConnection::connect(&copy).await.unwrap();
    let mut transaction = database.begin().await.unwrap();
    for key in keys.iter().cycle().take(1_200) {
        source.record_in(&mut transaction, key, 1).await.unwrap();
    }
    transaction.commit().await.unwrap();
    let copy = SqlStore::connect(&format!("{copy}?mode=ro")).await.unwrap();
    let restored = restore(&url(&server, 2), &sql_dump(&copy).await).await;
    assert_eq!(restored.unwrap().pending, 1_200);
    let (counters, store) = open(&url(&server, 2)).await;
    assert_eq!(
        counters.get_many(&keys).await.unwrap(),
        [410, 400, i64::MAX]
    );
    assert_eq!(store.status().await.unwrap().fill.counters, 3);
}
