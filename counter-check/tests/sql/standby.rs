//! A PostgreSQL standby, and its promotion.

use counter_check::servers::{Kind, Server};
use counter_core::ErrorKind;

use crate::databases::{Place, eventually, key, open, refusal};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_standby_answers_nothing_until_it_is_promoted() {
    let mut primary = Server::start(Kind::Postgres).unwrap();
    let mut standby = primary.standby().unwrap();
    let place = Place::at(&primary.url());
    let hosts = format!("127.0.0.1:{},127.0.0.1:{}", standby.port(), primary.port());
    let (_, counters) =
        open(place.config_via(&format!("postgres://postgres@{hosts}/postgres"))).await;
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 1);
    let why = refusal(place.config_via(&standby.url())).await;
    assert!(why.contains("standby") && why.contains("primary"), "{why}");

    let mut replica = Place::at(&standby.url()).application().await;
    let position = place
        .application()
        .await
        .number("SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint")
        .await;
    let replayed = "SELECT (pg_last_wal_replay_lsn() - '0/0')::bigint";
    eventually("the standby has it", async || {
        replica.number(replayed).await >= position
    })
    .await;
    primary.kill().unwrap();
    let error = counters.get(&key(1)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
    assert!(error.message().contains("standby"), "{error}");

    standby.promote().unwrap();
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_reconnect_that_finds_another_store_counts_nothing_there() {
    let place = Place::shared(Kind::Postgres);
    let url =
        crate::databases::with_option(&place.url, &format!("application_name={}", place.prefix));
    let (_, counters) = open(place.config_via(&url)).await;
    let mut operator = place.application().await;
    operator
        .run("UPDATE @meta SET store_id = repeat('0', 32)")
        .await;
    operator.run("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = '@'").await;
    let error = counters.add(&key(1), 1).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
    assert!(error.message().contains("another store"), "{error}");
    assert_eq!(place.count("values").await, 0);
}
