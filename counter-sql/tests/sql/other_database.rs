//! A caller's transaction on a database that has another store's tables.

use counter_core::{Batch, ErrorKind};

use crate::databases::{Database, Place, key, on_databases};

on_databases!([it_counts_nothing_and_leaves_the_transaction_usable] on sqlite, postgres, mysql);

async fn it_counts_nothing_and_leaves_the_transaction_usable(place: Place) {
    let (store, counters) = place.open().await;
    counters.set(&key("old"), 5).await.unwrap();
    // To the caller's statements, this is the same as being connected to that other store.
    let replace = "UPDATE @meta SET store_id = '0123456789abcdef0123456789abcdef'";
    place.application().await.run(replace).await;

    let mut transaction = place.begin().await;
    if place.database == Database::Mysql {
        transaction.run("SET sql_mode = ''").await;
    }
    for key in [&key("old"), &key("new")] {
        let other = &crate::databases::key("other");
        for batch in [
            Batch::new().add(key, 1),
            Batch::new().add_capped(key, 1, 9),
            Batch::new().add(key, 1).add(other, 1),
            Batch::new().join(key, "ann"),
            Batch::new().add(key, 1).token("t"),
            Batch::new().join(key, "ann").add(other, 1).token("u"),
            Batch::new().set(key, 1),
        ] {
            let error = transaction.apply(&store, batch.clone()).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{batch:?}: {error}");
            assert!(error.message().contains("another database"), "{error}");
        }
        let error = transaction.record(&store, key, 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        let error = transaction.get(&store, key).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    transaction
        .run("UPDATE @values SET value = value + 100")
        .await;
    transaction.commit().await;
    let sum = "SELECT MAX(value) FROM @values";
    assert_eq!(place.application().await.number(sum).await, 105);
    for (table, rows) in [("values", 1), ("members", 0), ("tokens", 0), ("pending", 0)] {
        assert_eq!(place.count(table).await, rows, "{table}");
    }
}
