//! Recounts beside pending adds and charged units.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, Key};
use counter_sql::{SqlStore, Verdict};
use futures_util::future::join_all;
use sqlx::AssertSqlSafe;

use super::{by_draw, changes, with_entrants};
use crate::{
    databases::{Database, Place, key, on_databases},
    reconcile_guards::verdicts,
};

on_databases!([
    a_look_counts_the_adds_that_are_still_pending,
    recounts_race_with_recorded_adds_and_their_folding,
    a_correction_forgets_what_was_charged,
] on sqlite, postgres, mysql);

/// Folders start above 0, so an add with a lower number is pending in every snapshot, as one is that
/// commits just after the barrier.
pub(crate) async fn add_past_the_folder(place: &Place, seq: i64, id: &str, delta: i64) {
    let own_number = match place.database {
        Database::Postgres => "OVERRIDING SYSTEM VALUE",
        _ => "",
    };
    let sql =
        format!("INSERT INTO @pending {own_number} VALUES ({seq}, 'n', '', '{id}', {delta}, 1)");
    place.application().await.run(&sql).await;
}

async fn a_look_counts_the_adds_that_are_still_pending(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 5), (2, 3), (3, 9)]).await;
    counters.set(&key(1), 2).await.unwrap();
    for (seq, id, delta) in [
        (-1, "1", 4),
        (-2, "1", -1),
        (-3, "2", 3),
        (-4, "3", 2),
        (-5, "4", 6),
    ] {
        add_past_the_folder(&place, seq, id, delta).await;
    }
    let absent = Verdict::Absent {
        key: key(4),
        value: 6,
    };
    let rehearsed = verdicts(&store, &by_draw(&place).dry_run()).await;
    assert_eq!((rehearsed.len(), rehearsed.last()), (2, Some(&absent)));
    let corrections = store.reconcile(&by_draw(&place)).await.unwrap();
    assert_eq!(changes(&corrections), [("3", 0, 7)]);
    assert_eq!(place.count("pending").await, 5);
    assert_eq!(verdicts(&store, &by_draw(&place)).await, [absent]);
}

/// An application's pool, whichever its database.
enum Pool {
    Sqlite(sqlx::SqlitePool),
    Postgres(sqlx::PgPool),
    Mysql(sqlx::MySqlPool),
}

impl Pool {
    fn new(place: &Place) -> Self {
        match place.database {
            Database::Sqlite => Self::Sqlite(sqlx::Pool::connect_lazy(&place.direct).unwrap()),
            Database::Postgres => Self::Postgres(sqlx::Pool::connect_lazy(&place.direct).unwrap()),
            Database::Mysql => Self::Mysql(sqlx::Pool::connect_lazy(&place.direct).unwrap()),
        }
    }

    async fn record(&self, store: &SqlStore, sql: String, key: &Key, commits: bool) {
        macro_rules! on {
            ($pool:ident) => {{
                let mut transaction = $pool.begin().await.unwrap();
                store.record_in(&mut transaction, key, 1).await.unwrap();
                let insert = sqlx::raw_sql(AssertSqlSafe(sql));
                insert.execute(&mut *transaction).await.unwrap();
                match commits {
                    true => transaction.commit().await.unwrap(),
                    false => transaction.rollback().await.unwrap(),
                }
            }};
        }
        match self {
            Self::Sqlite(pool) => on!(pool),
            Self::Postgres(pool) => on!(pool),
            Self::Mysql(pool) => on!(pool),
        }
    }
}

async fn recounts_race_with_recorded_adds_and_their_folding(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(0, 10), (1, 20)]).await;
    counters.set(&key(0), 3).await.unwrap();
    counters.set(&key(1), 20).await.unwrap();
    let (finished, pool) = (AtomicBool::new(false), Pool::new(&place));
    // The last writer's adds each go to a counter that does not exist yet.
    let writer = async |writer: i64| {
        let mut tries = 0;
        while tries < 10 || !finished.load(Relaxed) {
            let draw = if writer < 4 { writer % 2 } else { 100 + tries };
            let (rows, entrant) = (&place.prefix, 1_000_000 * (writer + 1) + tries);
            let insert = format!("INSERT INTO {rows}rows VALUES ({draw}, {entrant})");
            pool.record(&store, insert, &key(draw), tries % 3 > 0).await;
            tries += 1;
            // SQLite's lock is not fair.
            let pause = if place.database == Database::Sqlite {
                20
            } else {
                1
            };
            tokio::time::sleep(Duration::from_millis(pause)).await;
        }
    };
    let recounts = async {
        let (recount, mut all) = (
            by_draw(&place).pause(Duration::from_millis(150)),
            Vec::new(),
        );
        for _ in 0..10 {
            all.extend(verdicts(&store, &recount).await);
        }
        finished.store(true, Relaxed);
        all
    };
    let (_, all) = tokio::join!(join_all((0..5).map(writer)), recounts);
    let [Verdict::Corrected(only)] = &all[..] else {
        panic!("{all:?}");
    };
    assert_eq!((only.key(), only.after() - only.before()), (&key(0), 7));
    counters.flush().await.unwrap();
    let mut application = place.application().await;
    for draw in [0, 1, 101] {
        let rows = format!("SELECT COUNT(*) FROM @rows WHERE draw = {draw}");
        let value = counters.get(&key(draw)).await.unwrap();
        assert_eq!(value, application.number(&rows).await);
    }
    assert_eq!(verdicts(&store, &by_draw(&place)).await, []);
}

async fn a_correction_forgets_what_was_charged(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 2)]).await;
    let hour = Duration::from_secs(3_600);
    let batch = Batch::new()
        .reserve(&key(1), "open", 3, 100, hour)
        .reserve_charging(&key(1), "lost", 10, 100, hour)
        .abandon(&key(1), "lost");
    assert!(counters.apply(batch).await.unwrap().is_applied());
    assert_eq!(
        counters.entry(&key(1)).await.unwrap().unwrap().charged(),
        10
    );
    store.reconcile(&by_draw(&place)).await.unwrap();
    let entry = counters.entry(&key(1)).await.unwrap().unwrap();
    assert_eq!((entry.value(), entry.held(), entry.charged()), (2, 3, 0));
}
