//! Opening a store: tables, formats and bad configuration.

use std::time::Duration;

use counter_check::servers::free_port;
use counter_core::{CounterStore, Counters, Durability, ErrorKind};
use counter_sql::{SqlConfig, SqlStore};
use futures_util::future::join_all;

use crate::databases::{Place, key, on_databases};

on_databases!([
    many_processes_can_start_at_once,
    the_printed_schema_is_all_that_a_store_needs,
    a_newer_format_is_refused,
    rows_can_be_read_by_hand,
] on sqlite, postgres, mysql);

async fn many_processes_can_start_at_once(place: Place) {
    let start = |config| async {
        let store = SqlStore::open(config).await.unwrap();
        drop(
            store
                .apply(counter_core::Batch::new().add(&key(1), 1))
                .await
                .unwrap(),
        );
        store.records().unwrap().store_id().unwrap()
    };
    let ids = join_all((0..12).map(|_| tokio::spawn(start(place.config())))).await;
    let (store, counters) = place.open().await;
    let id = store.records().unwrap().store_id().unwrap();
    assert!(ids.into_iter().all(|other| other.unwrap() == id));
    assert_eq!(counters.get(&key(1)).await.unwrap(), 12);
}

async fn the_printed_schema_is_all_that_a_store_needs(place: Place) {
    let mut administrator = place.application().await;
    administrator.run(&place.config().schema().unwrap()).await;
    // Were the store to run its script too, this table would come back.
    administrator.run("DROP TABLE @writers").await;
    let (store, counters) = place.open().await;
    assert!(counters.join(&key(1), "u").await.unwrap().is_applied());
    assert!(store.writers().unwrap().open_writer().await.is_err());
}

async fn a_newer_format_is_refused(place: Place) {
    place.open().await;
    let mut future_release = place.application().await;
    future_release.run("UPDATE @meta SET format = 7").await;
    place.open().await;
    future_release
        .run("UPDATE @meta SET oldest_client = 7")
        .await;
    let error = SqlStore::open(place.config()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.message().contains("format 7"), "{error}");
}

async fn rows_can_be_read_by_hand(place: Place) {
    let (_, counters) = place.open().await;
    counters.add(&key("post:42"), 7).await.unwrap();
    let sql = "SELECT value FROM @values WHERE name = 'n' AND period = '' AND id = 'post:42' \
               AND created_ms > 1700000000000 AND updated_ms >= created_ms";
    assert_eq!(place.application().await.number(sql).await, 7);
}

#[tokio::test]
async fn an_in_memory_database_lasts_and_says_that_it_is_volatile() {
    let counters = Counters::new(SqlStore::connect("sqlite::memory:").await.unwrap());
    let one = key(1);
    let both = || async {
        (
            counters.add(&one, 1).await.unwrap(),
            counters.get(&one).await.unwrap(),
        )
    };
    join_all((0..50).map(|_| both())).await;
    assert_eq!(counters.get(&one).await.unwrap(), 50);
    assert_eq!(counters.guarantee().durability(), Durability::Volatile);
}

#[tokio::test]
async fn bad_configuration_is_named() {
    let memory = || SqlConfig::new("sqlite::memory:");
    for (config, cause) in [
        (memory().table_prefix("x; DROP"), "table prefix"),
        (memory().table_prefix(""), "table prefix"),
        (memory().deadline(Duration::ZERO), "deadline"),
        (memory().token_retention(Duration::MAX), "token_retention"),
        (SqlConfig::new("counters.db"), "sqlite://"),
        (SqlConfig::new("sqlite://x.db?nonsense=1"), "nonsense"),
    ] {
        let error = SqlStore::open(config).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.message().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn passwords_stay_out_of_errors_and_debug() {
    let port = free_port().unwrap();
    for url in [
        format!("postgres://user:hunter2@127.0.0.1:{port}/db"),
        format!("postgres://127.0.0.1:{port}/db?password=hunter2"),
        format!("mysql://user:hunter2@127.0.0.1:{port}/db"),
        format!("mysql://user:hunter2/x@127.0.0.1:{port}/db"),
        format!("oracle://user:hunter2@127.0.0.1:{port}/db"),
    ] {
        let config = SqlConfig::new(url);
        let error = SqlStore::open(config.clone()).await.unwrap_err();
        let shown = format!(
            "{config:?} {error} {error:?} {:?}",
            std::error::Error::source(&error)
        );
        assert!(
            !shown.contains("hunter2") && shown.contains("127.0.0.1"),
            "{shown}"
        );
    }
}
