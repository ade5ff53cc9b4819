//! A recount that takes the members from its query too.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, Counters, ErrorKind, Key, Reason, Selection};
use counter_sql::{Correction, Recount, Verdict};
use futures_util::future::join_all;

use crate::{
    databases::{Database, Place, key, on_databases},
    reconcile::{by_draw, with_entrants, write},
    reconcile_guards::verdicts,
};

on_databases!([
    a_member_whose_row_is_deleted_leaves_no_ghost,
    members_and_values_are_each_put_right,
    a_wrong_row_changes_nothing,
    members_are_text_in_any_collation,
    more_members_than_fit_in_memory_are_corrected,
    recounts_race_with_joins_and_leaves,
] on sqlite, postgres, mysql);

mod meanwhile {
    use super::a_write_after_the_last_look_is_not_undone;
    super::on_databases!([a_write_after_the_last_look_is_not_undone] on postgres);
}

fn of_members(place: &Place) -> Recount {
    let query = format!("SELECT draw, entrant FROM {}rows", place.prefix);
    let recount = Recount::of_selection(&Selection::new("n"), query);
    recount.members().pause(Duration::ZERO)
}

/// The id, the value before and after, and the members added and removed.
fn changes(corrections: &[Correction]) -> Vec<(&str, i64, i64, u64, u64)> {
    Vec::from_iter(corrections.iter().map(|it| {
        let (added, removed) = (it.members_added(), it.members_removed());
        (it.key().id(), it.before(), it.after(), added, removed)
    }))
}

async fn join(counters: &Counters, key: &Key, members: &[&str]) {
    for member in members {
        assert!(counters.join(key, member).await.unwrap().is_applied());
    }
}

async fn state(counters: &Counters, id: i64) -> (i64, String) {
    let members = counters.members_page(&key(id), None, 100_000).await;
    let value = counters.get(&key(id)).await.unwrap();
    (value, members.unwrap().join(" "))
}

async fn a_member_whose_row_is_deleted_leaves_no_ghost(place: Place) {
    let (store, counters) = place.open().await;
    let (draw, ann, bo) = (key(7), "0", "1");
    with_entrants(&place, &[(7, 1)]).await;
    join(&counters, &draw, &[ann, bo]).await;
    let named = Verdict::BelowMembers {
        key: draw.clone(),
        true_value: 1,
        members: 2,
    };
    assert_eq!(verdicts(&store, &by_draw(&place)).await, [named]);
    assert_eq!(state(&counters, 7).await, (2, "0 1".into()));

    let corrections = store.reconcile(&of_members(&place)).await.unwrap();
    assert_eq!(changes(&corrections), [("7", 2, 1, 0, 1)]);
    let enter = async |who| counters.join_capped(&draw, who, 2).await.unwrap().reason();
    assert_eq!(enter(bo).await, None);
    for member in [ann, bo] {
        assert!(counters.leave(&draw, member).await.unwrap().is_applied());
    }
    assert_eq!(state(&counters, 7).await, (0, String::new()));
    let answers = [enter("a").await, enter("b").await, enter("c").await];
    assert_eq!(answers, [None, None, Some(Reason::Cap)]);
}

async fn members_and_values_are_each_put_right(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 2), (2, 2), (3, 2), (4, 2), (5, 1)]).await;
    join(&counters, &key(2), &["0", "9"]).await;
    join(&counters, &key(3), &["0", "1"]).await;
    counters.add(&key(3), 5).await.unwrap();
    join(&counters, &key(4), &["0", "8"]).await;
    counters.remove(&key(4)).await.unwrap();
    join(&counters, &key(5), &["0"]).await;
    counters.import_members(&key(6), &["ghost"]).await.unwrap();

    let rehearsed = store.reconcile(&of_members(&place).dry_run()).await;
    assert_eq!(state(&counters, 2).await, (2, "0 9".into()));
    let corrections = store.reconcile(&of_members(&place)).await.unwrap();
    assert_eq!(rehearsed.unwrap(), corrections);
    let expected = [
        ("1", 0, 2, 2, 0),
        ("2", 2, 2, 1, 1),
        ("3", 7, 2, 0, 0),
        ("4", 0, 2, 2, 0),
    ];
    assert_eq!(changes(&corrections), expected);
    for id in 1..=4 {
        assert_eq!(state(&counters, id).await, (2, "0 1".into()));
    }
    let absent = Verdict::Absent {
        key: key(6),
        value: 0,
    };
    assert_eq!(verdicts(&store, &of_members(&place)).await, [absent]);
    let emptied = store.reconcile(&of_members(&place).zero_absent()).await;
    assert_eq!(changes(&emptied.unwrap()), [("6", 0, 0, 0, 1)]);
    assert_eq!(state(&counters, 6).await, (0, String::new()));

    // A counter without members may be negative.
    let owed = Recount::of_key(&key(6), "SELECT -5").pause(Duration::ZERO);
    assert_eq!(store.reconcile(&owed).await.unwrap()[0].after(), -5);
}

async fn a_wrong_row_changes_nothing(place: Place) {
    let (store, counters) = place.open().await;
    join(&counters, &key(1), &["ann"]).await;
    let long = format!("SELECT '2', '{}'", "x".repeat(257));
    let mut cases = vec![
        (
            "SELECT '1', 'bo' UNION ALL SELECT '1', 'bo'",
            "more than one row for the member",
        ),
        (
            "SELECT '1', 'bo' UNION ALL SELECT '2', NULL",
            "a NULL member",
        ),
        ("SELECT '1', 'bo' UNION ALL SELECT NULL, 'cy'", "a NULL id"),
        ("SELECT '1', ''", "the member is empty"),
        ("SELECT '1', 1.5", "several ways"),
        ("SELECT '01', 'ann'", "could stand for"),
        (&long, "the limit is 256"),
        ("SELECT 1", "must give (counter_id, true_member)"),
    ];
    if place.database == Database::Postgres {
        cases.push(("SELECT '1', 'a'::bytea", "members of bytes"));
    }
    for (query, cause) in cases {
        let recount = Recount::of_selection(&Selection::new("n"), query).members();
        let error = store.reconcile(&recount).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{query}: {error}");
        assert!(error.message().contains(cause), "{query}: {error}");
    }
    assert_eq!(state(&counters, 1).await, (1, "ann".into()));
}

async fn members_are_text_in_any_collation(place: Place) {
    let (store, counters) = place.open().await;
    let column = match place.database {
        Database::Sqlite => "TEXT COLLATE NOCASE",
        Database::Postgres => "varchar(20) COLLATE \"POSIX\"",
        Database::Mysql => "VARCHAR(20) CHARSET latin1",
    };
    let sql = format!(
        "CREATE TABLE @people (who {column}); \
         INSERT INTO @people VALUES ('ann'), ('Ann'), ('ann '), ('Zoë'), ('o''b')"
    );
    place.application().await.run(&sql).await;
    join(&counters, &key(1), &["ann", "ANN", "Zoë"]).await;
    let query = format!("SELECT who FROM {}people", place.prefix);
    let recount = Recount::of_key(&key(1), query)
        .members()
        .pause(Duration::ZERO);
    let corrections = store.reconcile(&recount).await.unwrap();
    assert_eq!(changes(&corrections), [("1", 3, 5, 3, 1)]);
    assert_eq!(
        state(&counters, 1).await,
        (5, "Ann Zoë ann ann  o'b".into())
    );
}

/// The wrong members pass a mebibyte, and those of one counter take many transactions.
async fn more_members_than_fit_in_memory_are_corrected(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 3), (2, 4_500), (3, 3)]).await;
    join(&counters, &key(2), &["ghost"]).await;
    let long = "x".repeat(240);
    let member = match place.database {
        Database::Mysql => format!("CONCAT('{long}', entrant)"),
        _ => format!("'{long}' || entrant"),
    };
    let query = format!("SELECT draw, {member} FROM {}rows", place.prefix);
    let recount = Recount::of_selection(&Selection::new("n"), query);
    let recount = recount.members().pause(Duration::ZERO);
    let corrections = store.reconcile(&recount).await.unwrap();
    let expected = [
        ("1", 0, 3, 3, 0),
        ("2", 1, 4_500, 4_500, 1),
        ("3", 0, 3, 3, 0),
    ];
    assert_eq!(changes(&corrections), expected);
    assert_eq!(place.count("members").await, 4_506);
    assert_eq!(verdicts(&store, &recount).await, []);
}

async fn recounts_race_with_joins_and_leaves(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(0, 10), (1, 20)]).await;
    join(&counters, &key(0), &["0", "ghost"]).await;
    join(&counters, &key(1), &["ghost"]).await;
    let finished = AtomicBool::new(false);
    let writer = async |writer: i64| {
        let (draw, mut round) = (writer % 2, 0);
        while round < 4 || !finished.load(Relaxed) {
            let entrant = 1_000_000 * (writer + 1) + round;
            let insert = format!("INSERT INTO @rows VALUES ({draw}, {entrant})");
            let joining = Batch::new().join(&key(draw), entrant.to_string());
            write(&place, &store, &insert, joining).await;
            if round % 2 == 1 {
                let delete =
                    format!("DELETE FROM @rows WHERE draw = {draw} AND entrant = {entrant}");
                let leaving = Batch::new().leave(&key(draw), entrant.to_string());
                write(&place, &store, &delete, leaving).await;
            }
            round += 1;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        (round + 1) / 2
    };
    let recounts = async {
        let recount = of_members(&place);
        let all = join_all((0..3).map(|_| store.reconcile(&recount))).await;
        finished.store(true, Relaxed);
        Vec::from_iter(all.into_iter().flat_map(Result::unwrap))
    };
    let (stayed, corrections) = tokio::join!(join_all((0..2).map(writer)), recounts);
    let mut made = Vec::from_iter(
        changes(&corrections)
            .into_iter()
            .map(|(id, before, after, added, removed)| (id, after - before, added, removed)),
    );
    made.sort_unstable();
    assert_eq!(made, [("0", 8, 9, 1), ("1", 19, 20, 1)]);
    let values = counters.get_many(&[key(0), key(1)]).await.unwrap();
    assert_eq!(values, [10 + stayed[0], 20 + stayed[1]]);
    assert_eq!(verdicts(&store, &of_members(&place)).await, []);
}

/// Each transaction holds the counter's lock through both looks, and commits once the correction waits.
async fn a_write_after_the_last_look_is_not_undone(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place, &[(1, 1), (2, 1), (3, 2)]).await;
    join(&counters, &key(1), &["0", "1"]).await;
    join(&counters, &key(2), &["0", "1"]).await;
    join(&counters, &key(3), &["0"]).await;
    let leave = |id| Batch::new().leave(&key(id), "1");
    // A ghost leaves; a ghost leaves and joins with a row; a row goes whose leave is refused.
    for (id, sql, batches, expected, corrections) in [
        (1, "SELECT 1", vec![leave(1)], (1, "0"), 0),
        (
            2,
            "INSERT INTO @rows VALUES (2, 1)",
            vec![leave(2), Batch::new().join(&key(2), "1")],
            (2, "0 1"),
            0,
        ),
        (
            3,
            "DELETE FROM @rows WHERE draw = 3 AND entrant = 1",
            vec![leave(3)],
            (1, "0"),
            2,
        ),
    ] {
        let mut transaction = place.begin().await;
        transaction.run(sql).await;
        for batch in batches {
            let outcome = transaction.apply(&store, batch).await.unwrap();
            assert_eq!(outcome.is_applied(), id != 3);
        }
        let query = format!("SELECT entrant FROM {}rows WHERE draw = {id}", place.prefix);
        let recount = Recount::of_key(&key(id), query)
            .members()
            .pause(Duration::ZERO);
        let commit = async {
            let waiting = "SELECT COUNT(*) FROM pg_stat_activity \
                           WHERE wait_event_type = 'Lock' AND query LIKE '%@values%'";
            let mut watcher = place.application().await;
            let waits = async || watcher.number(waiting).await > 0;
            crate::databases::eventually("the correction waits", waits).await;
            transaction.commit().await;
        };
        let (made, ()) = tokio::join!(store.reconcile(&recount), commit);
        assert_eq!(made.unwrap().len(), corrections, "{id}");
        assert_eq!(state(&counters, id).await, (expected.0, expected.1.into()));
    }
}
