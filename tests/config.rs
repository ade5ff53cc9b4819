//! One `Config` opens any stack.

use std::{env, process::Command, time::Duration};

use counter_check::servers::{Kind, free_port, shared_url, unique_prefix};
use counter_store::{Batch, CacheConfig, Config, Durability, ErrorKind, Freshness, Key, connect};
use serde_json::json;
use tempfile::TempDir;

fn views() -> Key {
    Key::new("views", 42).unwrap()
}

fn sqlite_in(folder: &TempDir) -> String {
    format!("sqlite://{}/counters.db", folder.path().display())
}

#[tokio::test]
async fn the_same_code_counts_on_every_stack() {
    let folder = TempDir::new().unwrap();
    let (url, journal) = (sqlite_in(&folder), folder.path().join("journal"));
    let absent_redis = json!({"url": format!("redis://127.0.0.1:{}", free_port().unwrap())});
    let synced = json!({"journal": journal, "journal_mode": "synced", "flush_interval": "2s"});
    for (round, (config, durability)) in (1..).zip([
        (json!({"url": url, "deadline": "1m"}), Durability::Durable),
        (
            json!({"url": url, "cache": absent_redis}),
            Durability::Durable,
        ),
        (
            json!({"url": url, "write_behind": {"journal_mode": "none"}}),
            Durability::Flushed,
        ),
        (
            json!({"url": url, "write_behind": {"journal": journal}}),
            Durability::Durable,
        ),
        (
            json!({"url": url, "write_behind": {"journal": journal, "journal_mode": "written"}}),
            Durability::Written,
        ),
        (
            json!({"url": url, "cache": absent_redis, "write_behind": synced}),
            Durability::Durable,
        ),
    ]) {
        let config: Config = serde_json::from_value(config).unwrap();
        let counters = tokio::spawn(async move { config.open().await });
        let counters = counters.await.unwrap().unwrap();
        assert_eq!(counters.guarantee().durability(), durability);
        assert_eq!(counters.add(&views(), 1).await.unwrap(), round);
        counters.close().await.unwrap();
    }
}

#[tokio::test]
async fn each_memory_url_is_a_new_store_with_its_own_token_retention() {
    let brief = Config::new("memory://").token_retention(Duration::from_millis(1));
    for (counters, value) in [(connect("memory://").await, 1), (brief.open().await, 2)] {
        let (counters, batch) = (counters.unwrap(), Batch::new().add(&views(), 1).token("t"));
        drop(counters.apply(batch.clone()).await.unwrap());
        tokio::time::sleep(Duration::from_millis(5)).await;
        assert_eq!(counters.apply(batch).await.unwrap().value(), value);
    }
}

#[tokio::test]
async fn a_wrong_url_is_named_without_its_password() {
    for (url, cause) in [
        ("redis://u:hunter2@127.0.0.1:1?ttl=1s", "are for a cache"),
        ("oracle://u:hunter2@host", "does not start with"),
        ("counters.db", "write sqlite://PATH"),
        ("memory://shared", "nothing may follow"),
    ] {
        let error = connect(url).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.message().contains(cause), "{error}");
        assert!(!format!("{error} {:?}", Config::new(url)).contains("hunter2"));
    }
}

#[test]
fn a_misspelt_setting_is_refused() {
    let error = serde_json::from_value::<Config>(json!({"url": "memory://", "dedline": "1s"}));
    assert!(error.unwrap_err().to_string().contains("dedline"));
}

/// Safe code cannot change its own environment, so this test runs itself as a child.
#[tokio::test]
async fn the_environment_describes_a_stack() {
    if env::var_os("IN_CHILD").is_some() {
        let opened = async { Config::from_env()?.open().await }.await;
        let described = opened.map(|counters| {
            let guarantee = counters.guarantee();
            let exact = guarantee.freshness() == Freshness::Linearizable;
            format!("{:?} {exact}", guarantee.durability())
        });
        return println!(
            "<{}>",
            described.unwrap_or_else(|error| error.message().into())
        );
    }
    let folder = TempDir::new().unwrap();
    let (url, journal) = (sqlite_in(&folder), folder.path().join("journal"));
    let (db, journal) = (
        ("COUNTER_DB", &*url),
        ("COUNTER_JOURNAL", journal.to_str().unwrap()),
    );
    let redis = format!("redis://127.0.0.1:{}", free_port().unwrap());
    for (variables, expected) in [
        (&[][..], "<COUNTER_DB is not set>"),
        (
            &[db, ("COUNTER_CACHE", ""), ("COUNTER_WRITE_BEHIND", "0")],
            "<Durable true>",
        ),
        (&[("COUNTER_DB", "")], "<COUNTER_DB is empty"),
        (&[db, ("COUNTER_JOURNAL", "")], "<COUNTER_JOURNAL is empty"),
        (
            &[
                db,
                ("COUNTER_WRITE_BEHIND", "false"),
                ("COUNTER_ESCROW", "a=5"),
            ],
            "COUNTER_ESCROW needs",
        ),
        (&[db, ("COUNTER_CACHE", &redis)], "<Durable false>"),
        (&[db, ("COUNTER_WRITE_BEHIND", "TRUE")], "<Durable false>"),
        (&[db, ("COUNTER_JOURNAL_MODE", "none")], "<Flushed false>"),
        (&[db, journal], "<Durable false>"),
        (
            &[db, journal, ("COUNTER_JOURNAL_MODE", "none")],
            "remove one of them>",
        ),
        (
            &[db, journal, ("COUNTER_JOURNAL_MODE", "written")],
            "<Written false>",
        ),
        (
            &[db, ("COUNTER_JOURNAL_MODE", "fast")],
            "one of none, written, synced>",
        ),
        (
            &[db, ("COUNTER_TABLE_PREFIX", "A")],
            "<the table prefix \"A\"",
        ),
    ] {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([
            "--exact",
            "the_environment_describes_a_stack",
            "--nocapture",
        ]);
        child
            .env_clear()
            .env("IN_CHILD", "1")
            .env("XDG_STATE_HOME", folder.path())
            .envs(variables.iter().copied());
        let printed = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(printed.contains(expected), "{variables:?}: {printed}");
    }
}

#[cfg(all(feature = "mysql", feature = "postgres"))]
#[tokio::test]
async fn a_misplaced_password_is_refused_and_not_shown() {
    // Each is refused before any connection is made.
    for url in [
        "postgres://127.0.0.1:0/app?pwd=SECRET",
        "postgres://127.0.0.1:0/app?Password=SECRET&sslmode=SECRET",
        "postgres://127.0.0.1:0/app&password=SECRET",
        "mysql://127.0.0.1:0/app;password=SECRET",
    ] {
        let shown = format!("{:?}", counter_store::connect(url).await.unwrap_err());
        assert!(
            shown.contains("Invalid") && !shown.contains("SECRET"),
            "{shown}"
        );
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_is_examined_opened_and_never_put_behind_a_cache() {
    let config = Config::new(shared_url(Kind::Redis)).table_prefix(unique_prefix());
    let is_absent = async || {
        let findings = config.examine().await;
        (findings.iter()).any(|it| it.message().starts_with("there is no store"))
    };
    let cached = config
        .clone()
        .cache(CacheConfig::new(shared_url(Kind::Redis)));
    assert_eq!(cached.open().await.unwrap_err().kind(), ErrorKind::Invalid);
    assert!(is_absent().await);
    let (counters, redis) = config.open_with_redis().await.unwrap();
    counters.add(&views(), 1).await.unwrap();
    assert_eq!(redis.status().await.unwrap().fill.counters, 1);
    assert!(!is_absent().await);
}
