//! What must not count, with any driver.

use counter_check::servers::Kind;
use counter_core::{Batch, ErrorKind};
use counter_sql::driver::Wire;
use futures_util::future::join;

use super::{
    application::{Application, Connect, Transaction},
    cases::batches,
};
use crate::databases::{Database, Place, key};

// Only the raw error code tells an overflow from an error that ends the transaction.
pub async fn an_overflow_leaves_the_transaction_usable(app: Application) {
    app.counters.set(&key("max"), i64::MAX).await.unwrap();
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    transaction.enter(1).await.unwrap();
    for batch in [
        Batch::new().add(&key("max"), 1),
        Batch::new()
            .add(&key("a"), 1)
            .add(&key("max"), 1)
            .token("t"),
    ] {
        let error = transaction.apply(batch).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    assert_eq!(transaction.get(&key("max")).await.unwrap(), i64::MAX);
    transaction.commit().await.unwrap();
    assert_eq!(app.place.count("entrants").await, 1);
    assert_eq!(app.counters.get(&key("a")).await.unwrap(), 0);
}

/// A place whose tables have the same names, and another store's id.
async fn twin_of(place: &Place) -> Place {
    let twin = match place.database {
        Database::Sqlite => Place::sqlite(),
        Database::Postgres => {
            place.application().await.run("CREATE DATABASE @twin").await;
            let mut url = url::Url::parse(&place.direct).unwrap();
            url.set_path(&format!("{}twin", place.prefix));
            Place::at(url.as_str())
        }
        // Our statements name their database, so only another server could have a twin. To them
        // it would look like this.
        Database::Mysql => {
            let replace = "UPDATE @meta SET store_id = '0123456789abcdef0123456789abcdef'";
            place.application().await.run(replace).await;
            Place::at(&place.direct)
        }
    };
    let twin = Place {
        prefix: place.prefix.clone(),
        ..twin
    };
    twin.open().await.1.close().await.unwrap();
    let table = "CREATE TABLE IF NOT EXISTS @entrants (id INTEGER PRIMARY KEY)";
    twin.application().await.run(table).await;
    twin
}

pub async fn another_database_with_the_same_tables_counts_nothing(app: Application) {
    let twin = twin_of(&app.place).await;
    let mut connection = (app.connect)(&twin).await;
    let mut transaction = app.begin(&mut connection).await;
    let mut errors = vec![
        transaction.get(&key("a")).await.unwrap_err(),
        transaction.record(&key("a"), 1).await.unwrap_err(),
    ];
    for batch in batches("a") {
        errors.push(transaction.apply(batch).await.unwrap_err());
    }
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.message().contains("another database"), "{error}");
    }
    transaction.enter(1).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(twin.count("entrants").await, 1);
    assert_is_empty(&twin).await;
    assert_is_empty(&app.place).await;
    if app.place.database == Database::Postgres {
        let drop = "DROP DATABASE @twin WITH (FORCE)";
        app.place.application().await.run(drop).await;
    }
}

async fn assert_is_empty(place: &Place) {
    for table in ["values", "members", "tokens", "pending"] {
        assert_eq!(place.count(table).await, 0, "{table}");
    }
}

pub async fn an_error_of_the_database_aborts_with_its_message(app: Application) {
    app.place
        .application()
        .await
        .run("DROP TABLE @members")
        .await;
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    let join = Batch::new().join(&key("a"), "ann");
    let error = transaction.apply(join).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}");
    assert!(error.message().contains("members"), "{error}");
    transaction.rollback().await;

    let mut transaction = app.begin(&mut connection).await;
    let added = transaction.apply(Batch::new().add(&key("a"), 1)).await;
    assert_eq!(added.unwrap().value(), 1);
}

pub async fn a_deadlock_aborts_one_side(app: Application) {
    let add = |id| Batch::new().add(&key(id), 1);
    let (mut one, mut other) = (app.connect().await, app.connect().await);
    let (mut left, mut right) = (app.begin(&mut one).await, app.begin(&mut other).await);
    for (transaction, row, id) in [(&mut left, 1, "a"), (&mut right, 2, "b")] {
        transaction.enter(row).await.unwrap();
        assert!(transaction.apply(add(id)).await.unwrap().is_applied());
    }
    let cross = async |mut transaction: Transaction<'_>, id| {
        let error = transaction.apply(add(id)).await.err();
        if error.is_some() {
            // MySQL has rolled back, and would commit this by itself.
            let careless = transaction.apply(add("careless")).await.unwrap_err();
            assert_eq!(careless.kind(), ErrorKind::TransactionAborted);
            let careless = transaction.record(&key("careless"), 1).await.unwrap_err();
            assert_eq!(careless.kind(), ErrorKind::TransactionAborted);
        }
        transaction.end(error.is_none()).await;
        error
    };
    let ((Some(error), None) | (None, Some(error))) =
        join(cross(left, "b"), cross(right, "a")).await
    else {
        panic!("exactly one side must give way");
    };
    assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}");
    app.counters.flush().await.unwrap();
    let keys = [key("a"), key("b"), key("careless")];
    assert_eq!(app.counters.get_many(&keys).await.unwrap(), [1, 1, 0]);
    assert_eq!(app.place.count("entrants").await, 1);
}

/// For drivers whose types let a connection be passed outside a transaction.
pub async fn assert_counts_only_after_begin(place: Place, connection: &mut impl Wire) {
    let (store, counters) = place.open().await;
    let mut errors = vec![
        store.get_in(connection, &key("a")).await.unwrap_err(),
        store.record_in(connection, &key("a"), 1).await.unwrap_err(),
    ];
    for batch in batches("a") {
        errors.push(store.apply_in(connection, batch).await.unwrap_err());
    }
    for error in errors {
        assert_eq!(error.kind(), ErrorKind::TransactionAborted, "{error}");
        assert!(error.message().contains("no open transaction"), "{error}");
    }
    assert_is_empty(&place).await;

    connection.run_script("BEGIN").await.unwrap();
    for batch in batches("a") {
        drop(store.apply_in(connection, batch).await.unwrap());
    }
    connection.run_script("COMMIT").await.unwrap();
    assert_eq!(counters.get(&key("a")).await.unwrap(), 6);
}

/// Behind a pooler, the next client of the session would find any such statement.
pub async fn assert_nothing_stays_prepared(connect: Connect) {
    let app = Application::new(Place::shared(Kind::PgBouncer), connect).await;
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    for batch in batches("a") {
        assert!(transaction.apply(batch).await.unwrap().is_applied());
    }
    transaction.record(&key("a"), 1).await.unwrap();
    let list = "INSERT INTO @entrants SELECT row_number() OVER () FROM pg_prepared_statements \
                WHERE strpos(statement, '@') > 0";
    transaction.run(list).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(app.place.count("entrants").await, 0);
}
