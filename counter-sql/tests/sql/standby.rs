//! Standbys and replicas, and their promotion.

use counter_check::servers::{Kind, Server, ServerConfig};
use counter_core::ErrorKind;

use crate::databases::{Place, eventually, key, open, refusal, with_option};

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
    let url = with_option(&place.url, &format!("application_name={}", place.prefix));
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

/// These servers take writes while they replicate, unless they are told not to.
async fn a_writable_replica_is_refused(kind: Kind, follow: fn(u16) -> String, stop: &str) {
    let start = |id| {
        let arguments = [format!("--server-id={id}"), "--log-bin=binlog".into()];
        ServerConfig::new(kind).args(arguments).start().unwrap()
    };
    let (primary, replica) = (start(1), start(2));
    let place = Place::at(&replica.url());
    let mut operator = place.application().await;
    operator.run(&follow(primary.port())).await;
    eventually("the replica is refused", async || {
        let opened = counter_sql::SqlStore::open(place.config().create_missing(false)).await;
        opened.unwrap_err().message().contains("is_primary=true")
    })
    .await;
    open(place.config_via(&with_option(&place.url, "is_primary=true"))).await;
    operator.run(stop).await;
    assert_eq!(place.open().await.1.add(&key(1), 1).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn a_mariadb_replica_without_read_only_is_refused() {
    let follow = |port| {
        format!(
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_DELAY = 3600; START SLAVE"
        )
    };
    a_writable_replica_is_refused(Kind::Mysql, follow, "STOP SLAVE").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Oracle's MySQL"]
async fn an_oracle_mysql_replica_without_read_only_is_refused() {
    let follow = |port| {
        format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_DELAY = 3600; START REPLICA"
        )
    };
    a_writable_replica_is_refused(Kind::OracleMysql, follow, "STOP REPLICA").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_logical_subscriber_is_refused() {
    let logical = ServerConfig::new(Kind::Postgres).args(["-c", "wal_level=logical"]);
    let (primary, subscriber) = (
        logical.start().unwrap(),
        Server::start(Kind::Postgres).unwrap(),
    );
    let place = Place::at(&primary.url());
    place.open().await;
    open(place.config_via(&subscriber.url())).await;
    let publish = "CREATE PUBLICATION counts FOR TABLE @values";
    place.application().await.run(publish).await;
    let subscribe = format!(
        "CREATE SUBSCRIPTION counts CONNECTION 'host=127.0.0.1 port={} user=postgres' PUBLICATION counts",
        primary.port()
    );
    Place::at(&subscriber.url())
        .application()
        .await
        .run(&subscribe)
        .await;
    let why = refusal(place.config_via(&subscriber.url())).await;
    assert!(why.contains("replica"), "{why}");
}
