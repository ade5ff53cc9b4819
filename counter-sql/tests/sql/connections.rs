//! How many connections a store has, who gets them, and what happens to idle ones.

use std::{sync::Arc, time::Duration};

use counter_check::servers::{Kind, Proxy};
use counter_core::{Batch, Counters, ErrorKind, Selection, SqlStats};
use counter_sql::Recount;
use futures_util::future::join_all;
use tokio::{runtime::Runtime, time::sleep};

use crate::databases::{Database, Place, as_user, eventually, key, on_databases, open};

on_databases!([
    one_connection_serves_every_call,
    a_second_runtime_may_come_and_go,
    the_statistics_count_what_happened,
] on sqlite, postgres, mysql);

mod servers {
    use super::*;
    on_databases!([
        calls_queue_for_an_accounts_few_connections,
        calls_that_time_out_leave_nothing_running,
        long_reads_leave_room_for_commits_and_then_close,
        a_connection_that_was_cut_while_idle_costs_no_call,
    ] on postgres, mysql);
}

fn stats(counters: &Counters) -> SqlStats {
    counters.stats().sql.unwrap()
}

/// Makes an account that may have this many connections, and returns its URL.
async fn account(place: &Place, connections: usize) -> String {
    place.open().await.1.close().await.unwrap();
    let sql = match place.database {
        Database::Postgres => format!(
            "CREATE ROLE @u LOGIN CONNECTION LIMIT {connections}; \
             GRANT ALL ON @meta, @values, @members, @tokens, @writers, @holds, @sweep, @reservations, @pending TO @u"
        ),
        _ => format!(
            "CREATE USER @u~'127.0.0.1' WITH MAX_USER_CONNECTIONS {connections}; GRANT ALL ON *.* TO @u~'127.0.0.1'"
        ),
    };
    place.application().await.run(&sql).await;
    as_user(&place.url, &format!("{}u", place.prefix))
}

async fn mixed_calls(counters: &Counters, caller: usize) {
    for round in 0..5 {
        counters.add(&key("plain"), 1).await.unwrap();
        drop(
            counters
                .join(&key("members"), &format!("{caller} {round}"))
                .await
                .unwrap(),
        );
        counters.get(&key("plain")).await.unwrap();
        counters.top(&Selection::new("n"), 3).await.unwrap();
    }
}

async fn one_connection_serves_every_call(place: Place) {
    let (_, counters) = open(place.config().max_connections(1)).await;
    join_all((0..8).map(|caller| mixed_calls(&counters, caller))).await;
    assert_eq!(
        counters
            .get_many(&[key("plain"), key("members")])
            .await
            .unwrap(),
        [40, 40]
    );
    assert_eq!(stats(&counters).connects, 1);
}

/// Two stores share the account, so neither can tell from the limit how many it will get.
async fn calls_queue_for_an_accounts_few_connections(mut place: Place) {
    // A pooler's own connections are not ours to ration.
    place.url.clone_from(&place.direct);
    let config = place.config_via(&account(&place, 3).await);
    let stores = [open(config.clone()).await.1, open(config).await.1];
    join_all((0..16).map(|caller| mixed_calls(&stores[caller % 2], caller))).await;
    assert_eq!(
        stores[0]
            .get_many(&[key("plain"), key("members")])
            .await
            .unwrap(),
        [80, 80]
    );
}

async fn calls_that_time_out_leave_nothing_running(place: Place) {
    let config = place
        .config_via(&account(&place, 100).await)
        .max_connections(4);
    let (_, counters) = open(config.deadline(Duration::from_millis(100))).await;
    let (mut locker, mut watcher) = (place.application().await, place.application().await);
    let (lock, unlock, sessions) = match place.database {
        Database::Postgres => (
            "BEGIN; LOCK TABLE @values",
            "COMMIT",
            "SELECT COUNT(*) FROM pg_stat_activity WHERE usename = '@u' AND state != 'idle'",
        ),
        _ => (
            "LOCK TABLES @values WRITE",
            "UNLOCK TABLES",
            "SELECT COUNT(*) FROM information_schema.processlist WHERE user = '@u' AND command IN ('Query', 'Prepare', 'Execute')",
        ),
    };
    locker.run(lock).await;
    let (all, one) = (Selection::new("n"), key(1));
    for _ in 0..30 {
        let (read, add, top) = tokio::join!(
            counters.get(&one),
            counters.add(&one, 0),
            counters.top(&all, 1)
        );
        assert!(read.is_err() && add.is_err() && top.is_err());
        let sessions = watcher.number(sessions).await;
        assert!(
            sessions <= 4,
            "the server runs {sessions} of our statements"
        );
    }
    locker.run(unlock).await;
    eventually("it counts again", async || {
        counters.add(&one, 0).await.is_ok()
    })
    .await;
}

async fn long_reads_leave_room_for_commits_and_then_close(place: Place) {
    let (store, counters) = place.open().await;
    let mut locker = place.application().await;
    let (lock, wait) = match place.database {
        Database::Postgres => (
            "SELECT pg_advisory_lock(hashtext('@'))",
            "SELECT 0 FROM pg_advisory_xact_lock_shared(hashtext('@'))",
        ),
        _ => (
            "SELECT GET_LOCK('@', 1)",
            "SELECT 0 * GET_LOCK('@', 60) * RELEASE_LOCK('@')",
        ),
    };
    locker.run(lock).await;
    let recount = Arc::new(Recount::of_key(
        &key("slow"),
        wait.replace('@', &place.prefix),
    ));
    let slow = Vec::from_iter((0..24).map(|_| {
        let (store, recount) = (store.clone(), recount.clone());
        tokio::spawn(async move { store.reconcile(&recount).await })
    }));
    // Each first looks for writers, which takes any free connection for a moment.
    let are_two_left = |it: SqlStats| it.busy_connections == 2 && it.connections <= 4;
    eventually("they run", async || are_two_left(stats(&counters))).await;
    for round in 1..=20 {
        assert_eq!(counters.add(&key(1), 1).await.unwrap(), round);
        assert_eq!(counters.get(&key(1)).await.unwrap(), round);
    }
    assert!(slow.iter().all(|it| !it.is_finished()));
    eventually("the rest queue", async || are_two_left(stats(&counters))).await;
    drop(locker);
    for recount in slow {
        recount.await.unwrap().unwrap();
    }
    let writers = join_all((0..6).map(|_| counters.store().writers().unwrap().open_writer())).await;
    assert!(writers.iter().all(Result::is_ok));
    eventually("two are left", async || stats(&counters).connections <= 2).await;
}

async fn a_connection_that_was_cut_while_idle_costs_no_call(place: Place) {
    let proxy = Proxy::to(&place.url).unwrap();
    let (_, counters) = open(place.config_via(&proxy.url())).await;
    for round in 1..=5 {
        assert_eq!(counters.add(&key(1), 1).await.unwrap(), round);
        proxy.cut();
        sleep(Duration::from_millis(200)).await;
    }
    assert!(proxy.fired().cut >= 5);
}

async fn a_second_runtime_may_come_and_go(place: Place) {
    let (_, counters) = place.open().await;
    let elsewhere = counters.clone();
    let scans = move || {
        let all = Selection::new("n");
        let scans = async { join_all((0..4).map(|_| elsewhere.top(&all, 1))).await };
        assert!(
            Runtime::new()
                .unwrap()
                .block_on(scans)
                .iter()
                .all(Result::is_ok)
        );
    };
    tokio::task::spawn_blocking(scans).await.unwrap();
    let connects = stats(&counters).connects;
    for round in 1..=5 {
        assert_eq!(counters.add(&key(1), 1).await.unwrap(), round);
    }
    assert_eq!(stats(&counters).connects, connects);
}

async fn the_statistics_count_what_happened(place: Place) {
    let (store, counters) = place.open().await;
    let spend = Batch::new().add_capped(&key(1), 1, 1).token("t");
    for batch in [spend.clone(), spend, Batch::new().add_capped(&key(1), 1, 1)] {
        drop(counters.apply(batch).await.unwrap());
    }
    counters.add(&key(1), i64::MAX).await.unwrap_err();
    counters.get(&key(1)).await.unwrap();
    let seen = stats(&counters);
    assert_eq!((seen.refusals, seen.replays), (1, 1));
    assert_eq!((seen.write_latency.calls, seen.read_latency.calls), (4, 1));
    assert!(seen.errors.contains(&(ErrorKind::Invalid, 1)));

    let (mut transaction, one) = (place.begin().await, key(1));
    transaction.get(&store, &one).await.unwrap();
    let watch = async {
        let is_waiting = |it: SqlStats| it.queued_writes == 1 && it.lock_waits > seen.lock_waits;
        eventually("the wait shows", async || is_waiting(stats(&counters))).await;
        transaction.commit().await;
    };
    let (added, ()) = tokio::join!(counters.add(&one, 1), watch);
    assert_eq!((added.unwrap(), stats(&counters).queued_writes), (2, 0));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_server_shows_our_connections_by_name() {
    let place = Place::shared(Kind::Postgres);
    let _store = open(place.config_via(&account(&place, 5).await)).await;
    let sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE usename = '@u' AND application_name = 'counter-store'";
    assert_eq!(place.application().await.number(sql).await, 1);
}
