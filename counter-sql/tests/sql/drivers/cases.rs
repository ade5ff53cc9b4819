//! What counts, with any driver.

use counter_core::{Batch, ErrorKind, Reason};
use futures_util::future::join_all;

use super::application::Application;
use crate::databases::{Database, key};

/// A batch for each way to the database: one upsert, a program, and the locked path.
pub fn batches(id: &str) -> [Batch; 6] {
    let (key, other) = (&key(id), &key("other"));
    [
        Batch::new().add(key, 1),
        Batch::new().add_capped(key, 1, 999),
        Batch::new().add(key, 1).add(other, 1),
        Batch::new().join(key, "ann"),
        Batch::new().add(key, 1).token(id),
        Batch::new()
            .set(other, 7)
            .join(key, "bo")
            .token(format!("{id}!")),
    ]
}

pub async fn counts_commit_and_roll_back_with_the_rows(app: Application) {
    let mut connection = app.connect().await;
    for commits in [false, true] {
        let mut transaction = app.begin(&mut connection).await;
        transaction.enter(1).await.unwrap();
        for (value, batch) in (1..).zip(batches("a")) {
            let outcome = transaction.apply(batch).await.unwrap();
            assert!(outcome.is_applied() && !outcome.is_replay());
            assert_eq!(transaction.get(&key("a")).await.unwrap(), value);
        }
        assert_eq!(app.counters.get(&key("a")).await.unwrap(), 0);
        transaction.end(commits).await;

        let times = i64::from(commits);
        let values = app.counters.get_many(&[key("a"), key("other")]).await;
        assert_eq!(values.unwrap(), [6 * times, 7 * times]);
        for (table, rows) in [("entrants", 1), ("members", 2), ("tokens", 2)] {
            assert_eq!(app.place.count(table).await, rows * times, "{table}");
        }
    }
}

pub async fn a_savepoint_takes_back_only_its_own_counts(app: Application) {
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    let before = transaction.apply(Batch::new().add(&key("a"), 100)).await;
    assert_eq!(before.unwrap().value(), 100);
    for (keeps, value) in [(false, 100), (true, 106)] {
        let mut savepoint = transaction.savepoint().await;
        savepoint.enter(1).await.unwrap();
        for batch in batches("a") {
            let outcome = savepoint.apply(batch).await.unwrap();
            assert!(outcome.is_applied() && !outcome.is_replay());
        }
        savepoint.end(keeps).await;
        assert_eq!(transaction.get(&key("a")).await.unwrap(), value);
    }
    transaction.commit().await.unwrap();
    assert_eq!(app.counters.get(&key("a")).await.unwrap(), 106);
    assert_eq!(app.place.count("entrants").await, 1);
}

pub async fn members_tokens_and_caps_hold_for_any_text(app: Application) {
    let text = "Zoë's \"🎟\" \\ ?; $1 :name {a,b} NULL ";
    let (seats, fees) = (&key(text), &key("fees"));
    let join = |member: &str| Batch::new().join_capped(seats, member, 2).add(fees, -5);
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    for (batch, reason, is_replay) in [
        (join(text).token(text), None, false),
        (join(text).token(text), None, true),
        (join(text), Some(Reason::AlreadyMember), false),
        (join(text.trim_end()), None, false),
        (join("cy"), Some(Reason::Cap), false),
        (
            Batch::new().add_capped(seats, 1, 2),
            Some(Reason::Cap),
            false,
        ),
        (Batch::new().leave(seats, text.trim_end()), None, false),
    ] {
        let outcome = transaction.apply(batch.clone()).await.unwrap();
        let found = (outcome.reason(), outcome.is_replay());
        assert_eq!(found, (reason, is_replay), "{batch:?}");
    }
    transaction.commit().await.unwrap();

    // The store's own driver must find the same bytes.
    let values = app.counters.get_many(&[seats.clone(), fees.clone()]).await;
    assert_eq!(values.unwrap(), [1, -10]);
    let again = app.counters.apply(join(text).token(text)).await.unwrap();
    assert!(again.is_replay());
    let again = app.counters.join(seats, text).await.unwrap();
    assert_eq!(again.reason(), Some(Reason::AlreadyMember));
}

pub async fn a_recorded_add_counts_only_if_it_commits(app: Application) {
    let (mut connection, likes) = (app.connect().await, &key("Zoë's 🎟"));
    for (commits, value) in [(false, 0), (true, -99)] {
        let mut transaction = app.begin(&mut connection).await;
        transaction.record(likes, 1).await.unwrap();
        for (keeps, delta) in [(false, 10), (true, -100)] {
            let mut savepoint = transaction.savepoint().await;
            savepoint.record(likes, delta).await.unwrap();
            savepoint.end(keeps).await;
        }
        transaction.end(commits).await;
        app.counters.flush().await.unwrap();
        assert_eq!(app.counters.get(likes).await.unwrap(), value);
        assert_eq!(app.place.count("pending").await, 0);
    }
}

// One task holds both transactions open, so any wait would end in an error at the deadline.
pub async fn recorded_adds_do_not_wait_for_each_other_at_any_level(app: Application) {
    let (mut one, mut other) = (app.connect().await, app.connect().await);
    for level in app.isolation_levels() {
        let mut first = app.begin_at(&mut one, level).await;
        let mut second = app.begin_at(&mut other, level).await;
        first.record(&key(level), 1).await.unwrap();
        second.record(&key(level), 10).await.unwrap();
        second.commit().await.unwrap();
        app.counters.flush().await.unwrap();
        assert_eq!(app.counters.get(&key(level)).await.unwrap(), 10, "{level}");
        first.record(&key(level), 100).await.unwrap();
        first.commit().await.unwrap();
        app.counters.flush().await.unwrap();
        assert_eq!(app.counters.get(&key(level)).await.unwrap(), 111, "{level}");
    }
}

pub async fn a_cap_holds_at_each_isolation_level(app: Application) {
    const PEOPLE: usize = 6;
    const CAP: i64 = 4;
    for (round, level) in app.isolation_levels().iter().enumerate() {
        // Each of the crowd tries to enter everybody, starting with a different person.
        let crowd = async |first: usize| {
            let mut connection = app.connect().await;
            for person in (0..PEOPLE).map(|it| round * PEOPLE + (first + it) % PEOPLE) {
                let join = Batch::new().join_capped(&key(level), person.to_string(), CAP);
                for tries in 0.. {
                    assert!(tries < 200, "{level} aborts every transaction");
                    let mut transaction = app.begin_at(&mut connection, level).await;
                    let may_commit = match transaction.apply(join.clone()).await {
                        Ok(it) => !it.is_applied() || transaction.enter(person).await.is_ok(),
                        Err(error) if error.kind() == ErrorKind::TransactionAborted => false,
                        Err(error) => panic!("{level}: {error}"),
                    };
                    if !may_commit {
                        transaction.rollback().await;
                    } else if transaction.commit().await.is_ok() {
                        break;
                    }
                }
            }
        };
        join_all([0, 1, 3].map(crowd)).await;
        assert_eq!(app.counters.get(&key(level)).await.unwrap(), CAP, "{level}");
        let rows = CAP * (round as i64 + 1);
        assert_eq!(app.place.count("entrants").await, rows, "{level}");
        assert_eq!(app.place.count("members").await, rows, "{level}");
    }
}

pub async fn an_old_snapshot_decides_nothing_at_any_level(app: Application) {
    let mut connection = app.connect().await;
    for level in app.isolation_levels() {
        let mut transaction = app.begin_at(&mut connection, level).await;
        transaction.run("SELECT * FROM @entrants").await.unwrap();
        let join = Batch::new().join(&key(level), "ann");
        assert!(app.counters.apply(join.clone()).await.unwrap().is_applied());
        let has_snapshot = !level.starts_with("READ");
        match transaction.apply(join).await {
            Ok(outcome) => {
                // Only MySQL lets a transaction lock a row that is newer than its snapshot.
                assert!(!has_snapshot || app.place.database == Database::Mysql);
                let found = (outcome.reason(), outcome.value());
                assert_eq!(found, (Some(Reason::AlreadyMember), 1), "{level}");
            }
            Err(error) => {
                assert!(has_snapshot, "{level}: {error}");
                assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}");
            }
        }
        transaction.rollback().await;
    }
}
