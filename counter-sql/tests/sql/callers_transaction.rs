//! `apply_in` and `get_in`.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Reason};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::databases::{Database, Place, key, on_databases};

on_databases!([
    counts_commit_and_roll_back_with_the_callers_rows,
    a_refused_claim_commits_no_row,
    an_overflow_leaves_the_transaction_usable,
    one_member_joining_thrice_counts_once,
    a_transaction_on_another_database_is_refused,
] on sqlite, postgres, mysql);

mod row_locks {
    use super::{a_deadlock_aborts_the_caller, an_old_snapshot_decides_nothing};
    super::on_databases!([a_deadlock_aborts_the_caller, an_old_snapshot_decides_nothing] on postgres, mysql);
}

mod ended {
    use super::a_transaction_that_the_database_has_ended_counts_nothing;
    super::on_databases!([a_transaction_that_the_database_has_ended_counts_nothing] on sqlite, mysql);
}

/// After a deadlock, even inside a savepoint, MySQL has rolled everything back and commits each
/// later statement by itself. The driver does not notice, as it does not notice this rollback.
async fn a_transaction_that_the_database_has_ended_counts_nothing(place: Place) {
    let (store, counters) = place.open().await;
    for batch in [
        Batch::new().add(&key(1), 1),
        Batch::new().join(&key(1), "ann"),
        Batch::new().add(&key(1), 1).token("t"),
    ] {
        let mut transaction = place.begin().await;
        drop(transaction.apply(&store, batch.clone()).await.unwrap());
        transaction.run("ROLLBACK").await;
        let error = transaction.apply(&store, batch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TransactionAborted);
        assert!(error.message().contains("already ended"), "{error}");
        let error = transaction.record(&store, &key(1), 1).await.unwrap_err();
        assert!(error.message().contains("already ended"), "{error}");
    }
    counters.flush().await.unwrap();
    assert_eq!(counters.get(&key(1)).await.unwrap(), 0);
}

async fn with_entrants(place: &Place) {
    let table = "CREATE TABLE @entrants (id INTEGER PRIMARY KEY)";
    place.application().await.run(table).await;
}

async fn counts_commit_and_roll_back_with_the_callers_rows(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place).await;
    let enter = Batch::new()
        .join(&key("in"), "u")
        .add(&key("fees"), 5)
        .token("t");
    for commit in [false, true] {
        let mut transaction = place.begin().await;
        transaction.run("INSERT INTO @entrants VALUES (1)").await;
        let outcome = transaction.apply(&store, enter.clone()).await.unwrap();
        assert!(outcome.is_applied() && !outcome.is_replay());
        let plain = transaction.apply(&store, Batch::new().add(&key("fees"), 2));
        assert_eq!(plain.await.unwrap().value(), 7);
        assert_eq!(transaction.get(&store, &key("fees")).await.unwrap(), 7);
        assert_eq!(transaction.get(&store, &key("other")).await.unwrap(), 0);
        assert_eq!(counters.get(&key("fees")).await.unwrap(), 0);
        match commit {
            true => transaction.commit().await,
            false => transaction.rollback().await,
        }
        let times = i64::from(commit);
        let values = counters.get_many(&[key("in"), key("fees")]).await.unwrap();
        assert_eq!(values, [times, 7 * times]);
        assert_eq!(place.count("entrants").await, times);
        assert_eq!(place.count("members").await, times);
    }
    assert!(counters.apply(enter).await.unwrap().is_replay());
    assert!(!counters.read(&key("other")).await.unwrap().exists());
}

async fn a_refused_claim_commits_no_row(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place).await;
    let claim = async |user: u8| {
        let mut transaction = place.begin().await;
        transaction
            .run(&format!("INSERT INTO @entrants VALUES ({user})"))
            .await;
        let claim = Batch::new().join_capped(&key("places"), user.to_string(), 1);
        let outcome = transaction.apply(&store, claim).await.unwrap();
        match outcome.is_applied() {
            true => transaction.commit().await,
            false => transaction.rollback().await,
        }
        outcome.reason()
    };
    let reasons = join_all([claim(1), claim(2)]).await;
    assert!(reasons.contains(&None) && reasons.contains(&Some(Reason::Cap)));
    assert_eq!(place.count("entrants").await, 1);
    assert_eq!(counters.get(&key("places")).await.unwrap(), 1);
}

// PostgreSQL answers the COMMIT of a failed transaction with a silent rollback.
async fn an_overflow_leaves_the_transaction_usable(place: Place) {
    let (store, counters) = place.open().await;
    with_entrants(&place).await;
    counters.set(&key("max"), i64::MAX).await.unwrap();
    counters.set(&key("min"), i64::MIN).await.unwrap();
    let mut transaction = place.begin().await;
    transaction.run("INSERT INTO @entrants VALUES (1)").await;
    for batch in [
        Batch::new().add(&key("max"), 1),
        Batch::new().add(&key("min"), -1),
        Batch::new()
            .add(&key("a"), 1)
            .add(&key("max"), 1)
            .token("t"),
    ] {
        let error = transaction.apply(&store, batch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    transaction.commit().await;
    assert_eq!(place.count("entrants").await, 1);
    let reused = counters.apply(Batch::new().add(&key("a"), 3).token("t"));
    assert_eq!(reused.await.unwrap().value(), 3);
}

// On MySQL the two that wait for the first one's insert deadlock when it rolls back.
async fn one_member_joining_thrice_counts_once(place: Place) {
    let (store, counters) = place.open().await;
    let join = || Batch::new().join(&key("in"), "u");
    let mut first = place.begin().await;
    assert!(first.apply(&store, join()).await.unwrap().is_applied());
    let contender = async || loop {
        let mut transaction = place.begin().await;
        match transaction.apply(&store, join()).await {
            Ok(outcome) => {
                transaction.commit().await;
                return outcome.is_applied();
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}"),
        }
    };
    let give_up = async {
        sleep(Duration::from_millis(300)).await;
        first.rollback().await;
    };
    let (second, third, ()) = tokio::join!(contender(), contender(), give_up);
    assert_ne!(second, third);
    assert_eq!(counters.get(&key("in")).await.unwrap(), 1);
}

async fn a_transaction_on_another_database_is_refused(place: Place) {
    let (sqlite, _) = Place::sqlite().open().await;
    let result = place.begin().await.get(&sqlite, &key(1)).await;
    let expected = match place.database {
        Database::Sqlite => ErrorKind::TransactionAborted,
        _ => ErrorKind::Invalid,
    };
    assert_eq!(result.unwrap_err().kind(), expected);
}

async fn a_deadlock_aborts_the_caller(place: Place) {
    let (store, counters) = place.open().await;
    let add = |id| Batch::new().add(&key(id), 1);
    let (mut left, mut right) = (place.begin().await, place.begin().await);
    assert!(left.apply(&store, add("a")).await.unwrap().is_applied());
    assert!(right.apply(&store, add("b")).await.unwrap().is_applied());
    let cross = async |mut transaction: crate::databases::Transaction, id| {
        let result = transaction.apply(&store, add(id)).await;
        match result {
            Ok(_) => transaction.commit().await,
            Err(_) => transaction.rollback().await,
        }
        result.err().map(|error| error.kind())
    };
    let kinds = join_all([cross(left, "b"), cross(right, "a")]).await;
    assert!(kinds.contains(&None) && kinds.contains(&Some(ErrorKind::TransactionAborted)));
    let values = counters.get_many(&[key("a"), key("b")]).await.unwrap();
    assert_eq!(values, [1, 1]);
}

async fn an_old_snapshot_decides_nothing(place: Place) {
    let (store, counters) = place.open().await;
    let mut transaction = place.begin().await;
    if place.database == Database::Postgres {
        transaction
            .run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            .await;
    }
    transaction.run("SELECT * FROM @members").await;
    assert!(counters.join(&key("in"), "u").await.unwrap().is_applied());
    match transaction
        .apply(&store, Batch::new().join(&key("in"), "u"))
        .await
    {
        Ok(outcome) => assert_eq!(
            (outcome.reason(), outcome.value()),
            (Some(Reason::AlreadyMember), 1)
        ),
        Err(error) => assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}"),
    }
}
