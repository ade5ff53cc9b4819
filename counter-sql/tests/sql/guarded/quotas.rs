//! Raises and reservations in the guarded commit.

use std::time::Duration;

use counter_check::servers::{Kind, Proxy};
use counter_core::{
    Action, Batch, Counters, Key, Outcome, Reason, ReservationStep, commit::GroupCommit,
};
use counter_sql::SqlStore;
use futures_util::future::join_all;

use super::trips;
use crate::databases::{Place, eventually, key, on_databases};

const HOUR: Duration = Duration::from_secs(3600);

on_databases!([
    it_leaves_the_rows_that_the_locked_path_does,
    racing_stores_keep_a_bucket_and_a_budget_exact,
] on sqlite, postgres, mysql);

/// The runtime has one thread, so calls that are started together form one group.
macro_rules! where_there_are_programs {
    ($($test:ident),+) => {$(
        mod $test {
            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() { super::$test(super::Kind::Postgres).await }

            #[tokio::test]
            #[ignore = "needs PgBouncer"]
            async fn pgbouncer() { super::$test(super::Kind::PgBouncer).await }

            #[tokio::test]
            #[ignore = "needs MariaDB"]
            async fn mariadb() { super::$test(super::Kind::Mysql).await }
        }
    )+};
}
where_there_are_programs!(
    each_step_and_each_group_takes_one_round_trip,
    a_refusal_takes_one_look,
    a_group_that_fits_only_in_part_takes_no_locked_path
);

fn check(batch: Batch, key: &Key, now: i64, burst: i64) -> Batch {
    batch.raise(key, now).add_capped(key, 10, now + 10 * burst)
}

/// Commits `actual`, or else cancels, as the owner of a reservation of 5 does.
fn end(batch: Batch, key: &Key, id: &str, actual: Option<i64>) -> Batch {
    let (id, reserved) = (id.to_owned(), Some(5));
    let step = match actual {
        Some(_) => ReservationStep::Commit { actual, reserved },
        None => ReservationStep::Cancel { reserved },
    };
    batch.then(key, Action::Reservation { id, step })
}

/// The store's own calls would also have it count the open reservations, in the background.
fn without_upkeep(store: &SqlStore) -> Counters {
    Counters::new(GroupCommit::spawn(store.protocol_database(), Duration::from_secs(60)).unwrap())
}

async fn far_away(kind: Kind) -> (SqlStore, Proxy, Counters) {
    let mut place = Place::shared(kind);
    let proxy = Proxy::to(&place.url).unwrap();
    place.url = proxy.url();
    let (store, _) = place.open().await;
    let counters = without_upkeep(&store);
    proxy.delay_replies(Duration::from_millis(2));
    (store, proxy, counters)
}

async fn together(counters: &Counters, batches: impl Iterator<Item = Batch>) -> Vec<Outcome> {
    let outcomes = join_all(batches.map(|it| counters.apply(it))).await;
    outcomes.into_iter().map(Result::unwrap).collect()
}

/// Each kind applies after those before it, with the same `number`.
fn kinds(start: &Batch, keys: &[Key], number: i64) -> [Batch; 7] {
    let on_each = |step: &dyn Fn(Batch, &Key) -> Batch| keys.iter().fold(start.clone(), step);
    let [a, b] = ["a", "b"].map(|it| format!("{it}{number}"));
    [
        on_each(&|it, key| it.reserve(key, &a, 5, i64::MAX, HOUR)),
        on_each(&|it, key| it.reserve_charging(key, &b, 5, i64::MAX, HOUR)),
        on_each(&|it, key| end(it, key, &a, Some(7))),
        on_each(&|it, key| end(it, key, &b, None)),
        on_each(&|it, key| check(it, key, 1000 * number, 1 << 40)),
        on_each(&|it, key| check(it, key, 0, 1 << 40)).add_capped(&key("window"), 1, 1 << 40),
        on_each(&|it, key| it.reserve(key, format!("c{number}"), 5, i64::MAX, HOUR)),
    ]
}

async fn each_step_and_each_group_takes_one_round_trip(kind: Kind) {
    let (_store, proxy, counters) = far_away(kind).await;
    for (case, (key_count, size, has_token)) in (0..).zip([
        (1, 1, false),
        (1, 1, true),
        (2, 1, false),
        (1, 20, false),
        (2, 20, true),
    ]) {
        let keys = Vec::from_iter((0..key_count).map(|it| key(format!("{case} {it}"))));
        for index in 0..7 {
            let batch = |number: i64| {
                let start = match has_token {
                    true => Batch::new().token(format!("{case} {index} {number}")),
                    false => Batch::new(),
                };
                kinds(&start, &keys, number)[index].clone()
            };
            // They are made beforehand, as a connection that has been idle for 5 ms is tried first.
            let mut batches = Vec::from_iter((0..6 * size).map(batch)).into_iter();
            let group = async |_| {
                let outcomes = together(&counters, batches.by_ref().take(size as usize)).await;
                assert!(outcomes.iter().all(|it| it.is_applied() && !it.is_replay()));
            };
            assert_eq!(trips(&proxy, group).await, 1, "{case}: {:?}", batch(0));
        }
    }

    let mixed = async |round: u8| {
        let budget = &key("0 0");
        let batches = [
            end(Batch::new(), budget, &format!("c{round}"), Some(1)),
            Batch::new().reserve(budget, format!("d{round}"), 5, i64::MAX, HOUR),
            Batch::new()
                .add_capped(budget, 1, i64::MAX)
                .token(format!("mixed {round}")),
        ];
        let outcomes = together(&counters, batches.into_iter()).await;
        let held = outcomes.iter().map(|it| it.readings()[0].1.held());
        assert_eq!(Vec::from_iter(held), [25, 30, 30]);
    };
    assert_eq!(trips(&proxy, mixed).await, 1);
}

async fn a_refusal_takes_one_look(kind: Kind) {
    let (_store, proxy, counters) = far_away(kind).await;
    let (budget, bucket) = (&key("budget"), &key("bucket"));
    let reserve = |id: &str, amount| Batch::new().reserve(budget, id, amount, 100, HOUR);
    let opened = together(&counters, (0..8).map(|it| reserve(&it.to_string(), 5))).await;
    assert!(opened.iter().all(Outcome::is_applied));
    assert!(
        counters
            .commit(std::slice::from_ref(budget), "7", 1)
            .await
            .unwrap()
            .is_applied()
    );
    counters.set(bucket, 1000).await.unwrap();

    // MariaDB must also wait until the write that it has shown is durable.
    let confirmed = 1 + u64::from(kind == Kind::Mysql);
    for (batch, reason, expected) in [
        (check(Batch::new(), bucket, 0, 5), Reason::Cap, 1),
        (reserve("large", 100), Reason::Cap, 1),
        (reserve("0", 5), Reason::AlreadyReserved, confirmed),
        (
            Batch::new().commit(budget, "7", 1),
            Reason::AlreadyCommitted,
            confirmed,
        ),
        // Its owner is expected to commit only once, so the plan is tried first.
        (
            end(Batch::new(), budget, "7", Some(1)),
            Reason::AlreadyCommitted,
            1 + confirmed,
        ),
    ] {
        let refused = async |_| {
            let outcome = counters.apply(batch.clone()).await.unwrap();
            assert_eq!(outcome.reason(), Some(reason));
        };
        assert_eq!(trips(&proxy, refused).await, expected, "{batch:?}");
    }

    let beside_refusals = async |round: u8| {
        let commit = end(Batch::new(), budget, &round.to_string(), Some(1));
        assert!(counters.apply(commit).await.unwrap().is_applied());
        assert!(
            !counters
                .apply(reserve("large", 100))
                .await
                .unwrap()
                .is_applied()
        );
    };
    assert_eq!(trips(&proxy, beside_refusals).await, 2);

    let brief = Batch::new().reserve(budget, "brief", 80, 100, Duration::from_millis(1));
    assert!(counters.apply(brief).await.unwrap().is_applied());
    tokio::time::sleep(Duration::from_millis(10)).await;
    let after_expiry = counters.apply(reserve("next", 80)).await.unwrap();
    assert_eq!(after_expiry.readings()[0].1.held(), 85);
    let late = Action::Reservation {
        id: "brief".into(),
        step: ReservationStep::Commit {
            actual: None,
            reserved: Some(80),
        },
    };
    assert!(
        counters
            .apply(Batch::new().then(budget, late))
            .await
            .unwrap()
            .is_late()
    );
}

async fn a_group_that_fits_only_in_part_takes_no_locked_path(kind: Kind) {
    let (_store, proxy, counters) = far_away(kind).await;
    // A group that also names a key of each caller's own needs a look for the refusals' readings.
    for (has_own_keys, expected) in [(false, 2), (true, 3)] {
        let bucket = &key(has_own_keys);
        let group = async |round| {
            let batch = |caller: i64| {
                let batch = check(Batch::new(), bucket, 30 * i64::from(round) + caller / 8, 3);
                match has_own_keys {
                    true => check(batch, &key(caller), 0, 1000),
                    false => batch,
                }
            };
            let outcomes = together(&counters, (0..40).map(batch)).await;
            let admitted = Vec::from_iter(outcomes.iter().map(Outcome::is_applied));
            assert_eq!(admitted, Vec::from_iter((0..40).map(|it| it < 3)));
            assert_eq!(outcomes[39].value(), 30 * i64::from(round) + 30);
        };
        assert_eq!(trips(&proxy, group).await, expected);
    }
}

/// A batch that requires a counter which it does not write takes the locked path.
fn start(is_locked: bool) -> Batch {
    match is_locked {
        true => Batch::new().require(&key("bystander"), ..),
        false => Batch::new(),
    }
}

async fn it_leaves_the_rows_that_the_locked_path_does(place: Place) {
    let (store, counters) = place.open().await;
    let mut application = place.application().await;
    // Times are compared to the minute, and with the counter's last write. An upsert does not count the
    // joint write that makes a row, as a recount needs only those that come later.
    let pairs = "SELECT COUNT(*) FROM @values a JOIN @values b ON a.id = b.id AND a.name = 'plan' AND b.name = 'lock' \
         WHERE a.value = b.value AND a.held = b.held AND a.version = b.version AND a.generation = b.generation \
         AND a.set_version = b.set_version AND COALESCE(a.charged, -1) = COALESCE(b.charged, -1) \
         AND COALESCE(b.joint_writes, 0) - COALESCE(a.joint_writes, 0) IN (0, 1) \
         AND (a.created_ms IS NULL) = (b.created_ms IS NULL) AND (a.set_ms IS NULL) = (b.set_ms IS NULL) \
         AND (COALESCE(b.set_ms, 0) = b.updated_ms) = (COALESCE(a.set_ms, 0) = a.updated_ms)";
    let reservation_pairs = "SELECT COUNT(*) FROM @reservations a JOIN @reservations b ON a.id = b.id \
         AND a.reservation_id = b.reservation_id AND a.name = 'plan' AND b.name = 'lock' \
         WHERE a.amount = b.amount AND a.charges = b.charges AND a.state = b.state \
         AND ABS(a.due_ms - b.due_ms) < 60000";
    for (case, (key_count, is_in_callers)) in [(1, false), (2, false), (1, true), (2, true)]
        .into_iter()
        .enumerate()
    {
        let batches = |name: &str| {
            let id = |index| Key::new(name, format!("{case} {index}")).unwrap();
            let (keys, start) = (
                Vec::from_iter((0..key_count).map(id)),
                start(name == "lock"),
            );
            let on_each =
                |step: &dyn Fn(Batch, &Key) -> Batch| keys.iter().fold(start.clone(), step);
            let mut batches = vec![
                on_each(&|it, key| check(it, key, 50, 5)),
                on_each(&|it, key| it.reserve_charging(key, "charged", 3, 100, HOUR)),
                on_each(&|it, key| it.abandon(key, "charged")),
            ];
            batches.extend(kinds(&start, &keys, 1));
            batches.push(on_each(&|it, key| it.add(key, 1).raise(key, 5000)));
            batches.push(on_each(&|it, key| it.remove(key)));
            batches.push(on_each(&|it, key| end(it, key, "c1", None)));
            batches
        };
        for (planned, locked) in batches("plan").into_iter().zip(batches("lock")) {
            // So that a time which a step should have moved, or should not have, shows.
            tokio::time::sleep(Duration::from_millis(3)).await;
            for batch in [planned.clone(), locked] {
                let outcome = match is_in_callers {
                    true => {
                        let mut transaction = place.begin().await;
                        let outcome = transaction.apply(&store, batch).await;
                        transaction.commit().await;
                        outcome
                    }
                    false => counters.apply(batch).await,
                };
                assert!(outcome.unwrap().is_applied(), "{planned:?}");
            }
            for (table, pairs) in [("values", pairs), ("reservations", reservation_pairs)] {
                let rows = format!("SELECT COUNT(*) FROM @{table} WHERE name IN ('plan', 'lock')");
                let rows = application.number(&rows).await;
                assert_eq!(
                    2 * application.number(pairs).await,
                    rows,
                    "{table}: {planned:?}"
                );
            }
        }
    }
}

/// Half of the stores take the locked path. Each id is sent by two of them.
async fn racing_stores_keep_a_bucket_and_a_budget_exact(place: Place) {
    const BURST: i64 = 150;
    const CAP: i64 = 400;
    let (bucket, budget) = (&key("bucket"), &key("budget"));
    let race = async |process: usize, counters: &Counters, caller: usize| {
        let (mut admitted, mut spent, start) = (0, 0, start(process % 2 == 1));
        let applies = async |batch| counters.apply(batch).await.unwrap().is_applied();
        for round in 0..15 {
            admitted += i64::from(applies(check(start.clone(), bucket, 1000, BURST)).await);
            let id = format!("{} {caller} {round}", process / 2);
            let reserved = counters
                .apply(start.clone().reserve(budget, &id, 5, CAP, HOUR))
                .await
                .unwrap();
            if matches!(reserved.reason(), None | Some(Reason::AlreadyReserved)) {
                let cost = (round % 4 > 0).then_some(5);
                let is_ended = applies(end(start.clone(), budget, &id, cost)).await;
                spent += cost.filter(|_| is_ended).unwrap_or(0);
            }
        }
        [admitted, spent]
    };
    let stores = join_all((0..4).map(|_| place.open())).await;
    let callers = (0..24).map(|it| race(it % 4, &stores[it % 4].1, it / 4));
    let add = |sums: [i64; 2], more: [i64; 2]| [sums[0] + more[0], sums[1] + more[1]];
    let [admitted, spent] = join_all(callers).await.into_iter().fold([0; 2], add);
    let counters = &stores[0].1;
    assert_eq!(admitted, BURST);
    assert_eq!(counters.get(bucket).await.unwrap(), 1000 + 10 * BURST);
    let reading = counters.read(budget).await.unwrap();
    assert_eq!((reading.value(), reading.held()), (spent, 0));
    assert!((CAP / 2..=CAP).contains(&spent), "{spent}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_call_reads_all_of_a_table_that_has_grown_since_it_was_planned() {
    const ROWS: i64 = 20_000;
    let (place, budget) = (Place::shared(Kind::Postgres), &key("budget"));
    let ((store, owner), mut application) = (place.open().await, place.application().await);
    let counters = without_upkeep(&store);
    let calls = async |round: i64| {
        for is_locked in [false, true] {
            let (start, id) = (start(is_locked), format!("{round} {is_locked}"));
            let reserve = |amount| start.clone().reserve(budget, &id, amount, 1000, HOUR);
            for (batch, reason) in [
                (reserve(2000), Some(Reason::Cap)),
                (reserve(5), None),
                (
                    start.clone().add_capped(budget, 999, 1000),
                    Some(Reason::HeldElsewhere),
                ),
                (end(start.clone(), budget, &id, Some(0)), None),
                (start.clone().join(budget, &id), None),
                (start.clone().leave(budget, &id), None),
            ] {
                assert_eq!(counters.apply(batch).await.unwrap().reason(), reason);
            }
        }
    };
    // A statement is planned for good at its sixth use, and again when its table is analysed.
    application
        .run("ALTER TABLE @reservations SET (autovacuum_enabled = off); ALTER TABLE @members SET (autovacuum_enabled = off)")
        .await;
    for round in 0..8 {
        calls(round).await;
    }
    let rows = format!("FROM generate_series(1, {ROWS}) n");
    let fill = format!(
        "INSERT INTO @reservations SELECT 'n', '', 'budget', n, 1, 0, 0, 1e15 {rows}; \
         INSERT INTO @members (name, period, id, generation, member_id, joined_ms) \
         SELECT 'n', '', 'budget', 0, n, 1 {rows}"
    );
    application.run(&fill).await;
    for round in 8..10 {
        calls(round).await;
    }
    // A connection reports its work when it ends, if not before.
    owner.close().await.unwrap();
    drop(application);
    let mut application = place.application().await;
    for (table, writes) in [("reservations", "n_tup_upd"), ("members", "n_tup_del")] {
        let of_table = format!("FROM pg_stat_user_tables WHERE relname = '@{table}'");
        let writes = format!("SELECT {writes} {of_table}");
        eventually("statistics", async || {
            application.number(&writes).await >= 20
        })
        .await;
        let reads = format!(
            "SELECT (seq_tup_read + (SELECT SUM(idx_tup_read) {}))::bigint {of_table}",
            of_table.replace("tables", "indexes")
        );
        let reads = application.number(&reads).await;
        // Closing counts the open reservations once, and each call has run twice on the full table.
        assert!((1..ROWS + ROWS / 10).contains(&reads), "{table}: {reads}");
    }
}
