//! The guarded commit: its round trips, and that it agrees with the locked path.

use std::time::Duration;

use counter_check::servers::{Kind, Proxy, Server};
use counter_core::{Batch, Counters, Key, Outcome, Reason, Severity};
use futures_util::future::join_all;

use crate::databases::{Database, Place, Transaction, as_user, key, on_databases, open};

on_databases!([
    it_races_the_locked_path_exactly,
    a_group_keeps_each_tokens_own_readings,
] on sqlite, postgres, mysql);

mod in_callers {
    use super::*;
    on_databases!([
        a_miss_holds_up_no_other_counter,
        two_refusals_under_one_token_do_not_deadlock,
        a_long_transaction_counts_every_join,
    ] on postgres, mysql);
}

mod quotas;

/// The fewest round trips of several calls, as the first must prepare its statement.
async fn trips(proxy: &Proxy, mut call: impl AsyncFnMut(u8)) -> u64 {
    let mut fewest = u64::MAX;
    // A connection that a busy machine has left idle is tried first, and maintenance has its own calls.
    for round in 0..6 {
        let before = proxy.round_trips();
        call(round).await;
        fewest = fewest.min(proxy.round_trips() - before);
    }
    fewest
}

/// One of each kind of batch that has a plan, on keys that begin with `id`.
fn kinds(id: &str, round: u8) -> [Batch; 6] {
    let (one, other, member) = (key(id), key(format!("{id} {round}")), format!("m{round}"));
    [
        Batch::new().add_capped(&one, 1, 1000),
        Batch::new().add_capped(&other, 1, 1000),
        Batch::new().join(&one, &member),
        Batch::new().leave(&one, &member),
        Batch::new().add(&one, 1).token(format!("{id} {round}")),
        (Batch::new()
            .join_capped(&other, member, 9)
            .add_floored(&one, -1, 0))
        .token(format!("{id} both {round}")),
    ]
}

async fn a_batch_takes_one_round_trip(kind: Kind) {
    let mut place = Place::shared(kind);
    let proxy = Proxy::to(&place.url).unwrap();
    place.url = proxy.url();
    let (store, counters) = place.open().await;
    proxy.delay_replies(Duration::from_millis(2));
    for index in 0..6 {
        let own = async |round| {
            let outcome = counters.apply(kinds("own", round)[index].clone()).await;
            assert!(outcome.unwrap().is_applied());
        };
        assert_eq!(trips(&proxy, own).await, 1, "{:?}", kinds("own", 0)[index]);
    }

    let (spent, member) = (key("own"), Batch::new().join(&key("own 0"), "m0"));
    let refused = async |_| {
        let outcome = counters.add_capped(&spent, 1, 0).await.unwrap();
        assert_eq!(outcome.reason(), Some(Reason::Cap));
    };
    assert_eq!(trips(&proxy, refused).await, 1);
    let duplicate = async |_| {
        let outcome = counters.apply(member.clone()).await.unwrap();
        assert_eq!(outcome.reason(), Some(Reason::AlreadyMember));
    };
    // MariaDB must also wait until the join that it has shown is durable.
    let expected = 1 + u64::from(place.database == Database::Mysql);
    assert_eq!(trips(&proxy, duplicate).await, expected);

    // Behind a pooler, sqlx sends a statement's text in a round trip of its own.
    let expected = 1 + u64::from(kind == Kind::PgBouncer);
    let proxy = Proxy::to(&place.direct).unwrap();
    proxy.delay_replies(Duration::from_millis(2));
    place.direct = proxy.url();
    let mut transaction = place.begin().await;
    let is_served = |index: &usize| *index != 3 || place.database == Database::Postgres;
    for index in (0..6).filter(is_served) {
        let in_callers = async |round| {
            let outcome = transaction
                .apply(&store, kinds("in", round)[index].clone())
                .await;
            assert!(outcome.unwrap().is_applied());
        };
        assert_eq!(trips(&proxy, in_callers).await, expected, "{index}");
    }
    transaction.rollback().await;
    assert!(!counters.read(&key("in")).await.unwrap().exists());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_batch_takes_one_round_trip_on_postgres() {
    a_batch_takes_one_round_trip(Kind::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn a_batch_takes_one_round_trip_through_pgbouncer() {
    a_batch_takes_one_round_trip(Kind::PgBouncer).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn a_batch_takes_one_round_trip_on_mariadb() {
    a_batch_takes_one_round_trip(Kind::Mysql).await;
}

/// Four stores send the same joins and tokens. Two of them also require a counter that they do not
/// write, and so take the locked path.
async fn it_races_the_locked_path_exactly(place: Place) {
    const CAP: i64 = 90;
    let (entrants, paid, capped) = (&key("entrants"), &key("paid"), &key("capped"));
    let race = async |process: usize, counters: &Counters, caller: usize| {
        let mut applied = [0; 3];
        for round in 0..40 {
            let start = match process % 2 {
                0 => Batch::new(),
                _ => Batch::new().require(&key("bystander"), ..),
            };
            let who = format!("{caller} {round}");
            let batches = [
                start.clone().join_capped(entrants, &who, CAP),
                start.clone().add(paid, 1).token(who),
                start.add_capped(capped, 1, CAP),
            ];
            for (count, batch) in applied.iter_mut().zip(batches) {
                *count += match counters.apply(batch).await {
                    Ok(outcome) => i64::from(outcome.is_applied() && !outcome.is_replay()),
                    // The other path's batch has other operations.
                    Err(error) if error.first_use().is_some() => 0,
                    Err(error) => panic!("{error}"),
                };
            }
        }
        applied
    };
    let stores = join_all((0..4).map(|_| place.open())).await;
    let callers = (0..12).map(|it| race(it % 4, &stores[it % 4].1, it / 4));
    let add = |sums: [i64; 3], more: [i64; 3]| [0, 1, 2].map(|it| sums[it] + more[it]);
    let acknowledged = join_all(callers).await.into_iter().fold([0; 3], add);
    assert_eq!(acknowledged, [CAP, 120, CAP]);
    let keys = [entrants, paid, capped].map(Key::clone);
    assert_eq!(stores[0].1.get_many(&keys).await.unwrap(), acknowledged);
    assert_eq!(place.count("members").await, CAP);
}

async fn a_group_keeps_each_tokens_own_readings(place: Place) {
    let (_, counters) = place.open().await;
    let batch = |number: i64| {
        let ids = (0..=number % 3).map(|it| key(format!("\"😀\\ {}", (number - it) % 4)));
        let adds = ids.fold(Batch::new(), |all, key| {
            all.add_capped(&key, number, 10_000)
        });
        adds.join(&key("é'"), format!("'é\" {number}"))
            .token(format!("'é\" {number}"))
    };
    let all = async || join_all((0..40).map(|it| counters.apply(batch(it)))).await;
    let first = all().await.into_iter().map(Result::unwrap);
    let again = all().await.into_iter().map(Result::unwrap);
    assert_eq!(
        Vec::from_iter(first.map(Outcome::into_replay)),
        Vec::from_iter(again)
    );
}

async fn functions(place: &Place) -> i64 {
    let sql = "SELECT COUNT(*) FROM pg_proc WHERE proname = '@apply_1'";
    place.application().await.number(sql).await
}

async fn lacks_function(place: &Place) -> bool {
    let findings = place.config().examine().await;
    (findings.iter()).any(|it| it.check() == "function" && it.severity() == Severity::Warning)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_store_counts_without_its_function_and_is_told_how_to_get_it() {
    let place = Place::shared(Kind::Postgres);
    let ((store, running), mut owner) = (place.open().await, place.application().await);
    assert_eq!(running.join(&key(1), "a").await.unwrap().value(), 1);
    owner.run("DROP FUNCTION @apply_1").await;
    assert_eq!(running.join(&key(1), "b").await.unwrap().value(), 2);
    let mut transaction = place.begin().await;
    let joined = transaction
        .apply(&store, Batch::new().join(&key(1), "x"))
        .await;
    assert_eq!(joined.unwrap().value(), 3);
    transaction.rollback().await;

    owner
        .run("CREATE ROLE @u LOGIN; GRANT ALL ON @meta, @values, @members, @tokens, @sweep TO @u")
        .await;
    let unprivileged = place.config_via(&as_user(&place.url, &format!("{}u", place.prefix)));
    for (config, member) in [(unprivileged, "c"), (place.config().migrate(false), "d")] {
        let outcome = open(config).await.1.join(&key(1), member).await;
        assert!(outcome.unwrap().is_applied());
    }
    assert!(functions(&place).await == 0 && lacks_function(&place).await);
    owner.run(&place.config().migration().await.unwrap()).await;
    assert!(functions(&place).await == 1 && !lacks_function(&place).await);

    // Whoever owns it could make it do anything with our rights.
    owner.run("ALTER FUNCTION @apply_1 OWNER TO @u").await;
    assert!(lacks_function(&place).await);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_schemas_function_never_writes_to_the_old_name() {
    let place = Place::shared(Kind::Postgres);
    let in_schema = |name: &str| {
        place
            .config()
            .table_schema(format!("{}{name}", place.prefix))
    };
    let (_, running) = open(in_schema("live")).await;
    open(in_schema("next$body0$'"))
        .await
        .1
        .close()
        .await
        .unwrap();
    let swap = "ALTER SCHEMA @live RENAME TO @old; ALTER SCHEMA \"@next$body0$'\" RENAME TO @live";
    place.application().await.run(swap).await;
    let (_, next) = open(in_schema("next$body0$'")).await;

    drop(running.join(&key(1), "a").await);
    assert_eq!(next.get(&key(1)).await.unwrap(), 0);
    let (_, old) = open(in_schema("old")).await;
    assert_eq!(old.join(&key(2), "a").await.unwrap().value(), 1);
    assert_eq!(old.get(&key(2)).await.unwrap(), 1);
    for name in ["old", "next$body0$'"] {
        assert_eq!(in_schema(name).migration().await.unwrap(), "");
    }
}

async fn a_miss_holds_up_no_other_counter(place: Place) {
    let (store, counters) = open(place.config().deadline(Duration::from_secs(10))).await;
    let mut transaction = place.begin().await;
    if place.database == Database::Mysql {
        // With these, InnoDB would lock an empty table for a plain insert.
        transaction
            .run("SET unique_checks = 0, foreign_key_checks = 0")
            .await;
    }
    let joined = transaction.apply(&store, Batch::new().join(&key("a"), "ann"));
    assert!(joined.await.unwrap().is_applied());
    let left = transaction.apply(&store, Batch::new().leave(&key("b"), "stranger"));
    assert_eq!(left.await.unwrap().reason(), Some(Reason::NotMember));
    assert!(counters.join(&key("c"), "cy").await.unwrap().is_applied());
    transaction.commit().await;
}

async fn two_refusals_under_one_token_do_not_deadlock(place: Place) {
    let (store, counters) = place.open().await;
    counters.set(&key(1), 1).await.unwrap();
    place
        .application()
        .await
        .run("CREATE TABLE @clicks (id INT)")
        .await;
    for round in 0..20 {
        let begin = async || {
            let mut transaction = place.begin().await;
            transaction.run("INSERT INTO @clicks VALUES (1)").await;
            transaction
        };
        let click = async |mut transaction: Transaction| {
            let batch = Batch::new()
                .add_capped(&key(1), 1, 1)
                .token(format!("t{round}"));
            let outcome = transaction.apply(&store, batch).await.unwrap();
            transaction.commit().await;
            assert_eq!(outcome.reason(), Some(Reason::Cap));
            outcome.is_replay()
        };
        let (first, second) = (begin().await, begin().await);
        let (first, second) = tokio::join!(click(first), click(second));
        assert_ne!(first, second);
    }
}

async fn a_long_transaction_counts_every_join(place: Place) {
    let (store, counters) = place.open().await;
    let mut transaction = place.begin().await;
    for member in 1..=100 {
        let joined = transaction.apply(&store, Batch::new().join(&key(1), member.to_string()));
        assert_eq!(joined.await.unwrap().value(), member);
    }
    transaction.commit().await;
    assert_eq!(counters.get(&key(1)).await.unwrap(), 100);
    if place.database == Database::Postgres {
        let subtransactions = "SELECT COUNT(DISTINCT xmin::text) FROM @members";
        assert!(place.application().await.number(subtransactions).await < 64);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB"]
async fn a_backup_that_holds_commits_up_fails_no_write() {
    let server = Server::start(Kind::Mysql).unwrap();
    let place = Place::at(&server.url());
    let ((_, counters), mut backup) = (place.open().await, place.application().await);
    for batch in [
        Batch::new().add(&key(1), 1),
        Batch::new().join(&key(1), "a"),
    ] {
        backup
            .run("BACKUP STAGE START; BACKUP STAGE BLOCK_COMMIT")
            .await;
        let end = async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            backup.run("BACKUP STAGE END").await;
        };
        assert!(
            tokio::join!(counters.apply(batch), end)
                .0
                .unwrap()
                .is_applied()
        );
    }
    assert_eq!(counters.get(&key(1)).await.unwrap(), 2);
}
