//! Writes that land at a chosen moment inside a recount.

use std::time::Duration;

use counter_core::Batch;
use counter_sql::{Correction, Recount, SqlStore};
use futures_util::future::join_all;

use crate::{
    databases::{Database, Place, key, on_databases},
    reconcile::{changes, with_entrants, write},
};

on_databases!([
    recount_races,
    two_at_once_correct_once,
    a_reset_during_the_count_is_counted_again,
] on postgres, mysql);

/// A count of draw 1 that takes its snapshot and then waits for the holder to hang up.
struct Gate {
    holder: crate::databases::Application,
    waiting: String,
    recount: Recount,
}

impl Gate {
    async fn close(place: &Place) -> Self {
        let name = &place.prefix;
        let (lock, pass, waiting) = match place.database {
            Database::Postgres => (
                format!("SELECT pg_advisory_lock(hashtext('{name}'))"),
                format!("length(pg_advisory_xact_lock_shared(hashtext('{name}'))::text)"),
                "pg_stat_activity WHERE wait_event = 'advisory' AND query",
            ),
            _ => (
                format!("SELECT GET_LOCK('{name}', 60)"),
                // Naming a column makes the server read a row, and so take its snapshot, first.
                format!("MAX(0 * (GET_LOCK('{name}', 60 + entrant) + RELEASE_LOCK('{name}')))"),
                "information_schema.processlist WHERE state = 'User lock' AND info",
            ),
        };
        let mut holder = place.application().await;
        holder.run(&lock).await;
        let query = format!("SELECT COUNT(*) + {pass} FROM {name}rows WHERE draw = 1");
        Self {
            holder,
            waiting: format!("SELECT COUNT(*) FROM {waiting} LIKE '%{name}rows%'"),
            recount: Recount::of_key(&key(1), query).pause(Duration::ZERO),
        }
    }

    /// Runs `meanwhile` while `count` reconciles are in the middle of their count.
    async fn around(
        mut self,
        store: &SqlStore,
        count: i64,
        meanwhile: impl Future<Output = ()>,
    ) -> Vec<Correction> {
        let recounts = join_all((0..count).map(|_| store.reconcile(&self.recount)));
        let (all, ()) = tokio::join!(recounts, async {
            let all_wait = async {
                while self.holder.number(&self.waiting).await < count {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
            };
            let patience = Duration::from_secs(60);
            tokio::time::timeout(patience, all_wait).await.unwrap();
            meanwhile.await;
            drop(self.holder);
        });
        all.into_iter().flat_map(Result::unwrap).collect()
    }
}

async fn recount_races(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 10)]).await;
    counters.set(&key(1), 3).await.unwrap();
    let meanwhile = async {
        for (sql, delta) in [
            ("INSERT INTO @rows VALUES (1, 100)", 1),
            ("INSERT INTO @rows VALUES (1, 101)", 1),
            ("DELETE FROM @rows WHERE draw = 1 AND entrant = 0", -1),
        ] {
            write(&place, &store, sql, Batch::new().add(&key(1), delta)).await;
        }
    };
    let corrections = Gate::close(&place).await.around(&store, 1, meanwhile).await;
    assert_eq!(changes(&corrections), [("1", 4, 11)]);
    assert_eq!(counters.get(&key(1)).await.unwrap(), 11);
}

async fn two_at_once_correct_once(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 10)]).await;
    let corrections = Gate::close(&place).await.around(&store, 2, async {}).await;
    assert_eq!(changes(&corrections), [("1", 0, 10)]);
    assert_eq!(counters.get(&key(1)).await.unwrap(), 10);
}

async fn a_reset_during_the_count_is_counted_again(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[]).await;
    for reset in [Batch::new().set(&key(1), 0), Batch::new().remove(&key(1))] {
        let mut application = place.application().await;
        application
            .run("INSERT INTO @rows VALUES (1, 1), (1, 2)")
            .await;
        let meanwhile = async {
            write(&place, &store, "DELETE FROM @rows", reset).await;
            counters.maintain().await.unwrap();
        };
        let corrections = Gate::close(&place).await.around(&store, 1, meanwhile).await;
        assert_eq!(corrections, []);
        assert_eq!(counters.get(&key(1)).await.unwrap(), 0);
    }
}
