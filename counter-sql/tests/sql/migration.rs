//! Upgrading tables of format 1.

use counter_core::{CounterStore, ErrorKind};
use counter_sql::SqlStore;
use futures_util::future::join_all;

use crate::databases::{Database, Place, as_user, key, on_databases, open, refusal};

on_databases!([
    many_processes_upgrade_at_once,
    the_printed_migration_is_all_that_is_needed,
    an_upgrade_that_was_cut_short_is_finished,
    tables_that_have_lost_their_meta_row_are_not_taken_for_new,
] on sqlite, postgres, mysql);

mod accounts {
    use super::an_account_that_may_not_upgrade_is_told_who_can;
    super::on_databases!([an_account_that_may_not_upgrade_is_told_who_can] on postgres, mysql);
}

/// Makes the tables from the first release's own script, and counts 7 in them.
async fn format_1(place: &Place) {
    let name = match place.database {
        Database::Sqlite => "sqlite",
        Database::Postgres => "postgres",
        Database::Mysql => "mysql",
    };
    let path = format!(
        "{}/../tests/fixtures/format-1.{name}.sql",
        env!("CARGO_MANIFEST_DIR")
    );
    let script = std::fs::read_to_string(path)
        .unwrap()
        .replace("counter_", "@");
    let mut application = place.application().await;
    application.run(&script).await;
    application
        .run("INSERT INTO @values VALUES ('n', '', '1', 7, 0, 1, 0, 0, 1, 1)")
        .await;
}

async fn assert_upgraded(place: &Place, store: &SqlStore) {
    store.writers().unwrap().open_writer().await.unwrap();
    assert_eq!(
        store.writers().unwrap().list_writers().await.unwrap().len(),
        1
    );
    assert_eq!(store.read(&[key(1)]).await.unwrap()[0].value(), 7);
    let mut application = place.application().await;
    assert_eq!(application.number("SELECT format FROM @meta").await, 2);
    assert_eq!(
        application.number("SELECT oldest_client FROM @meta").await,
        1
    );
}

async fn many_processes_upgrade_at_once(place: Place) {
    format_1(&place).await;
    let stores = join_all((0..10).map(|_| tokio::spawn(open(place.config())))).await;
    let stores = Vec::from_iter(stores.into_iter().map(Result::unwrap));
    assert_upgraded(&place, &stores[0].0).await;
}

async fn the_printed_migration_is_all_that_is_needed(place: Place) {
    format_1(&place).await;
    let config = place.config().migrate(false);
    assert!(refusal(config.clone()).await.contains("counter migrate"));
    place
        .application()
        .await
        .run(&config.migration().await.unwrap())
        .await;
    assert_eq!(config.migration().await.unwrap(), "");
    assert_upgraded(&place, &open(config).await.0).await;
}

async fn an_upgrade_that_was_cut_short_is_finished(mut place: Place) {
    for statements in 1.. {
        place.prefix = counter_check::servers::unique_prefix();
        format_1(&place).await;
        let script = place.config().migration().await.unwrap();
        let (of_tables, _) = script.split_once("CREATE OR").unwrap_or((&script, ""));
        let script = Vec::from_iter(of_tables.split_inclusive(";\n"));
        if statements == script.len() {
            return assert!(statements > 1);
        }
        place
            .application()
            .await
            .run(&script[..statements].concat())
            .await;
        assert_upgraded(&place, &place.open().await.0).await;
    }
}

async fn tables_that_have_lost_their_meta_row_are_not_taken_for_new(place: Place) {
    format_1(&place).await;
    place.application().await.run("DELETE FROM @meta").await;
    assert!(refusal(place.config()).await.contains("restore it"));
}

async fn an_account_that_may_not_upgrade_is_told_who_can(place: Place) {
    format_1(&place).await;
    let sql = match place.database {
        Database::Postgres => "CREATE ROLE @u LOGIN; GRANT ALL ON @meta, @values, @writers TO @u",
        _ => {
            "CREATE USER @u~'127.0.0.1'; GRANT SELECT, INSERT, UPDATE, DELETE ON *.* TO @u~'127.0.0.1'"
        }
    };
    place.application().await.run(sql).await;
    let config = place.config_via(&as_user(&place.url, &format!("{}u", place.prefix)));
    let error = SqlStore::open(config.clone()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.message().contains("counter migrate"), "{error}");
    place.open().await;
    let (_, counters) = open(config).await;
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 8);
    // The account has the same rights on the tables that the owner's migration has made.
    counters.flush().await.unwrap();
    assert_eq!(counters.reservations_page(None, None, 1).await.unwrap(), []);
}
