//! Setting counters right from the application's own rows.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, ErrorKind, Selection};
use counter_sql::{Correction, Recount, SqlStore};
use futures_util::future::join_all;

use crate::databases::{Database, Place, key, on_databases};

pub(crate) mod pending;

on_databases!([
    a_whole_name_is_backfilled_and_audited,
    a_wrong_query_changes_nothing,
    parameters_are_bound,
    recounts_race_with_writers_and_each_other,
] on sqlite, postgres, mysql);

/// Rows `(draw, entrant)`: `count` entrants in each of the draws.
pub(crate) async fn with_entrants(place: &Place, draws: &[(i64, i64)]) {
    let mut application = place.application().await;
    let table = "CREATE TABLE @rows (draw BIGINT, entrant BIGINT, PRIMARY KEY (draw, entrant))";
    application.run(table).await;
    for &(draw, count) in draws {
        let rows = Vec::from_iter((0..count).map(|entrant| format!("({draw}, {entrant})")));
        let insert = format!("INSERT INTO @rows VALUES {}", rows.join(", "));
        application.run(&insert).await;
    }
}

pub(crate) fn by_draw(place: &Place) -> Recount {
    let query = format!(
        "SELECT draw, COUNT(*) FROM {}rows GROUP BY draw;",
        place.prefix
    );
    Recount::of_selection(&Selection::new("n"), query).pause(Duration::ZERO)
}

pub(crate) fn changes(corrections: &[Correction]) -> Vec<(&str, i64, i64)> {
    Vec::from_iter((corrections.iter()).map(|it| (it.key().id(), it.before(), it.after())))
}

pub(crate) async fn write(place: &Place, store: &SqlStore, sql: &str, batch: Batch) {
    let mut transaction = place.begin().await;
    transaction.run(sql).await;
    assert!(transaction.apply(store, batch).await.unwrap().is_applied());
    transaction.commit().await;
}

async fn a_whole_name_is_backfilled_and_audited(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 10), (2, 3), (3, 4)]).await;
    counters.set(&key(2), 3).await.unwrap();
    assert!(counters.join(&key(3), "u").await.unwrap().is_applied());
    counters.set(&key(4), 9).await.unwrap();
    let recount = by_draw(&place).zero_absent();
    let rehearsed = store.reconcile(&recount.clone().dry_run()).await.unwrap();
    assert_eq!(counters.get(&key(1)).await.unwrap(), 0);
    let corrections = store.reconcile(&recount).await.unwrap();
    assert_eq!(rehearsed, corrections);
    assert_eq!(
        changes(&corrections),
        [("1", 0, 10), ("3", 1, 4), ("4", 9, 0)]
    );
    let values = counters.get_many(&[1, 2, 3, 4].map(key)).await.unwrap();
    assert_eq!(values, [10, 3, 4, 0]);
    assert!(!counters.join(&key(3), "u").await.unwrap().is_applied());
    assert_eq!(store.reconcile(&by_draw(&place)).await.unwrap(), []);
}

async fn a_wrong_query_changes_nothing(place: Place) {
    let (store, counters) = place.open().await;
    counters.set(&key("a1"), 5).await.unwrap();
    for (query, cause) in [
        ("SELECT 'a1', 1.5", "no 64-bit integer"),
        (
            "SELECT 'a1', 1 UNION ALL SELECT 'a1', 2",
            "more than one row",
        ),
        ("SELECT 'a1', 1 UNION ALL SELECT NULL, 2", "a NULL id"),
        ("SELECT 'b', 1", "without the prefix"),
        ("SELECT 1", "must give (counter_id, true_value)"),
        ("SELECT a, b FROM no_such_table", "no_such_table"),
    ] {
        let recount = Recount::of_selection(&Selection::new("n").with_prefix("a"), query);
        let error = store.reconcile(&recount).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.message().contains(cause), "{query}: {error}");
    }
    assert_eq!(counters.get(&key("a1")).await.unwrap(), 5);
}

async fn parameters_are_bound(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 10), (2, 4)]).await;
    let (first, second) = match place.database {
        Database::Postgres => ("$1", "$2"),
        _ => ("?", "?"),
    };
    let rows = format!("{}rows", place.prefix);
    let query =
        format!("SELECT SUM(entrant) FROM {rows} WHERE draw = {first} AND 'it''s' = {second}");
    for (draw, sum) in [(2, 6), (3, 0)] {
        let recount = Recount::of_key(&key("sum"), &query).pause(Duration::ZERO);
        let recount = recount.bind_integer(draw);
        store.reconcile(&recount.bind_text("it's")).await.unwrap();
        assert_eq!(counters.get(&key("sum")).await.unwrap(), sum);
    }
}

async fn recounts_race_with_writers_and_each_other(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(0, 10), (1, 20)]).await;
    let finished = AtomicBool::new(false);
    let writer = async |writer: i64| {
        let mut written = 0;
        while written < 5 || !finished.load(Relaxed) {
            let (draw, entrant) = (writer % 2, 1_000_000 * (writer + 1) + written);
            let insert = format!("INSERT INTO @rows VALUES ({draw}, {entrant})");
            write(&place, &store, &insert, Batch::new().add(&key(draw), 1)).await;
            written += 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        written
    };
    let recounts = async {
        let recount = by_draw(&place);
        let all = join_all((0..4).map(|_| store.reconcile(&recount))).await;
        finished.store(true, Relaxed);
        let corrections = all.into_iter().flat_map(Result::unwrap);
        corrections.map(|it| it.after() - it.before()).sum::<i64>()
    };
    let (written, corrected) = tokio::join!(join_all((0..2).map(writer)), recounts);
    assert_eq!(corrected, 30);
    let values = counters.get_many(&[key(0), key(1)]).await.unwrap();
    assert_eq!(values, [10 + written[0], 20 + written[1]]);
}
