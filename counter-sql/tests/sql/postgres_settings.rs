//! PostgreSQL's roles, schemas and settings, and an operator's cancel.

use std::time::Duration;

use counter_check::servers::{Kind, ServerConfig};
use counter_core::{
    Batch, CounterStore, Durability, ErrorKind,
    settle::{Chunk, Disposition},
};
use counter_sql::{PasswordSource, Recount};

use crate::databases::{Place, as_user, eventually, key, on_databases, open, refusal, with_option};

on_databases!([
    a_missing_grant_makes_no_second_store,
    each_schema_in_a_url_is_a_store_of_its_own,
    a_schema_that_the_last_release_ignored_is_not_taken_for_empty,
    row_security_is_an_error_and_never_an_empty_answer,
    a_short_statement_timeout_stops_no_chunk,
    weaker_durability_is_declared,
    an_error_in_a_commit_leaves_the_outcome_unknown,
] on postgres);

/// Makes a role with these attributes and a schema of its own, and returns its URL.
async fn role(place: &Place, attributes: &str) -> String {
    let sql = format!("CREATE ROLE @user LOGIN {attributes}; CREATE SCHEMA AUTHORIZATION @user");
    place.application().await.run(&sql).await;
    as_user(&place.url, &format!("{}user", place.prefix))
}

const GRANT: &str = "GRANT ALL ON @meta, @values, @members, @tokens, @writers, @holds, @sweep, @reservations, @pending TO @user";

async fn a_missing_grant_makes_no_second_store(place: Place) {
    let (_, counters) = place.open().await;
    assert!(
        counters
            .add_capped(&key(1), 5, 5)
            .await
            .unwrap()
            .is_applied()
    );
    let config = place.config_via(&role(&place, "").await);
    let why = refusal(config.clone()).await;
    assert!(
        why.contains("permission denied") && why.contains("SELECT"),
        "{why}"
    );

    place.application().await.run(GRANT).await;
    let (_, granted) = open(config).await;
    assert!(
        !granted
            .add_capped(&key(1), 5, 5)
            .await
            .unwrap()
            .is_applied()
    );
}

async fn each_schema_in_a_url_is_a_store_of_its_own(place: Place) {
    let prefix = &place.prefix;
    for option in [
        format!("schema={prefix}t1"),
        format!("schema={prefix}Odd%22%3C0%3E%5Bold.%5D'%5C"),
        format!("currentSchema={prefix}t2,public"),
        format!("options=-c%20search_path%3D{prefix}t3"),
    ] {
        let config = place.config_via(&with_option(&place.url, &option));
        let (_, counters) = open(config.clone()).await;
        let spend = Batch::new()
            .add_capped(&key(1), 5, 5)
            .join(&key(2), "ann")
            .token("t");
        let outcome = counters.apply(spend).await.unwrap();
        assert!(outcome.is_applied() && !outcome.is_replay(), "{option}");
        assert_eq!(open(config).await.1.add(&key(1), 1).await.unwrap(), 6);
    }
    let sql = "SELECT COUNT(*) FROM pg_tables WHERE tablename = '@values'";
    assert_eq!(place.application().await.number(sql).await, 4);
}

async fn a_schema_that_the_last_release_ignored_is_not_taken_for_empty(place: Place) {
    place.open().await;
    place
        .application()
        .await
        .run("UPDATE @meta SET format = 1")
        .await;
    let url = with_option(&place.url, &format!("schema={}staging", place.prefix));
    let why = refusal(place.config_via(&url)).await;
    assert!(why.contains("ignored that option"), "{why}");
}

async fn row_security_is_an_error_and_never_an_empty_answer(place: Place) {
    place.open().await.1.add(&key(1), 3).await.unwrap();
    let (config, mut administrator) = (
        place.config_via(&role(&place, "").await),
        place.application().await,
    );
    let hidden = "CREATE TABLE @rows AS SELECT generate_series(1, 3); GRANT ALL ON @rows TO @user; \
                  ALTER TABLE @rows ENABLE ROW LEVEL SECURITY";
    administrator.run(&format!("{GRANT}; {hidden}")).await;
    let (store, counters) = open(config.clone()).await;
    let recount = Recount::of_key(
        &key(1),
        format!("SELECT COUNT(*) FROM {}rows", place.prefix),
    );
    let error = store.reconcile(&recount).await.unwrap_err();
    assert!(error.message().contains("security"), "{error}");
    assert_eq!(counters.get(&key(1)).await.unwrap(), 3);

    administrator
        .run("ALTER TABLE @members ENABLE ROW LEVEL SECURITY")
        .await;
    let why = refusal(config).await;
    assert!(
        why.contains("row-level security") && why.contains("BYPASSRLS"),
        "{why}"
    );
}

async fn a_short_statement_timeout_stops_no_chunk(place: Place) {
    let url = role(&place, "").await;
    let mut administrator = place.application().await;
    administrator
        .run("ALTER ROLE @user SET statement_timeout = 500")
        .await;
    let (store, counters) = open(place.config_via(&url)).await;
    let slow = "CREATE FUNCTION @slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         PERFORM pg_sleep(0.6); RETURN NULL; END $$; \
         CREATE TRIGGER slow AFTER INSERT ON @user.@values EXECUTE FUNCTION @slow()";
    administrator.run(slow).await;
    let chunk = Chunk::new(
        store.writers().unwrap().open_writer().await.unwrap(),
        1,
        vec![(key(1), 5)],
        vec![],
    );
    let settlement = store
        .writers()
        .unwrap()
        .settle(&chunk.unwrap())
        .await
        .unwrap();
    assert_eq!(settlement.disposition(), Disposition::Applied);
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 6);
}

async fn weaker_durability_is_declared(place: Place) {
    assert_eq!(
        place.open().await.0.guarantee().durability(),
        Durability::Durable
    );
    let (url, mut administrator) = (role(&place, "").await, place.application().await);
    administrator
        .run(&format!(
            "{GRANT}; ALTER ROLE @user SET synchronous_commit = off"
        ))
        .await;
    let (store, _) = open(place.config_via(&url)).await;
    assert_eq!(store.guarantee().durability(), Durability::Unsynced);
    administrator.run("ALTER TABLE @values SET UNLOGGED").await;
    assert_eq!(
        place.open().await.0.guarantee().durability(),
        Durability::Volatile
    );
}

/// A cancel can be reported after the commit has happened, and a retry then counted twice. A
/// deferred trigger gives the same error at the same step, and counts the tries.
async fn an_error_in_a_commit_leaves_the_outcome_unknown(place: Place) {
    let (_, counters) = place.open().await;
    let mut administrator = place.application().await;
    let cancel = "CREATE SEQUENCE @tries; CREATE FUNCTION @cancel() RETURNS trigger LANGUAGE plpgsql AS $$ \
         BEGIN IF NEW.value > 0 THEN PERFORM nextval('@tries'); RAISE query_canceled; END IF; RETURN NULL; END $$; \
         CREATE CONSTRAINT TRIGGER cancel AFTER INSERT OR UPDATE ON @values INITIALLY DEFERRED \
         FOR EACH ROW EXECUTE FUNCTION @cancel()";
    administrator.run(cancel).await;
    let capped = counters.add_capped(&key(1), 5, 100).await.unwrap_err();
    let plain = counters.add(&key(1), 5).await.unwrap_err();
    assert_eq!(
        [capped.kind(), plain.kind()],
        [ErrorKind::OutcomeUnknown; 2]
    );
    assert_eq!(
        administrator.number("SELECT last_value FROM @tries").await,
        2
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn an_operators_cancels_double_no_count() {
    // The server looks for a cancel while it logs a statement, which is after that has committed.
    let server = ServerConfig::new(Kind::Postgres).setting("log_min_duration_statement", 0);
    let server = server.start().unwrap();
    let place = Place::at(&server.url());
    let (_, counters) = place.open().await;
    let mut operator = place.application().await;
    let cancel = async {
        loop {
            let sql = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
                       WHERE application_name = 'counter-store' AND state = 'active' AND query NOT LIKE 'BEGIN%'";
            operator.run(sql).await;
        }
    };
    let count = async {
        let (mut id, mut unknown) = (0, [0; 3]);
        while let Some(path) = unknown.iter().position(|it| *it < 3) {
            id += 1;
            assert!(id < 50_000, "no cancel landed in a commit: {unknown:?}");
            // One upsert, the function, and the locked path.
            let add = Batch::new().add_capped(&key(id), 5, 100);
            let batch = match path {
                0 => add,
                1 => add.add(&key(format!("{id} too")), 5),
                _ => add.require(&key("other"), ..),
            };
            let added = counters.apply(batch).await;
            unknown[path] += usize::from(
                added
                    .as_ref()
                    .is_err_and(|it| it.kind() == ErrorKind::OutcomeUnknown),
            );
            assert!(added.map_or(true, |it| it.value() == 5));
        }
    };
    tokio::select! { () = cancel => {}, () = count => {} }
    let sql = "SELECT COUNT(*) FROM @values WHERE value > 5";
    assert_eq!(place.application().await.number(sql).await, 0);
}

/// The server then reports success, with a warning.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_cancelled_wait_for_a_standby_confirms_nothing() {
    let server = ServerConfig::new(Kind::Postgres).setting("client_min_messages", "error");
    let server = server.start().unwrap();
    let place = Place::at(&server.url());
    let (_, counters) = open(place.config().deadline(Duration::from_secs(4))).await;
    let mut operator = place.application().await;
    operator
        .run("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
        .await;
    operator.run("SELECT pg_reload_conf()").await;
    let cancel = async {
        loop {
            operator.run("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'").await;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let write = async {
        eventually("the setting holds", async || {
            counters.add(&key("probe"), 1).await.is_err()
        })
        .await;
        let plain = counters.add(&key(1), 1).await.unwrap_err();
        assert!(plain.message().contains("synchronous standby"), "{plain}");
        // The store repeats this one, and finds its token, which no standby has either.
        let token = counters
            .apply(Batch::new().add(&key(1), 1).token("t"))
            .await
            .unwrap_err();
        assert_eq!([plain.kind(), token.kind()], [ErrorKind::OutcomeUnknown; 2]);
        assert_eq!(counters.get(&key(1)).await.unwrap(), 2);
    };
    tokio::select! { () = cancel => {}, () = write => {} }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_rotated_password_is_taken_without_a_restart() {
    let place = Place::sqlite();
    let (rules, file) = (
        place.folder.path().join("hba"),
        place.folder.path().join("password"),
    );
    crate::tls::publish(
        &rules,
        "host all postgres all trust\nhost all all all scram-sha-256\n",
    );
    let server = ServerConfig::new(Kind::Postgres).setting("hba_file", rules.display());
    let server = server.start().unwrap();
    let on_server = Place::at(&server.url());
    let config = on_server.config_via(&role(&on_server, "PASSWORD 'first'").await);
    std::fs::write(&file, "first\n").unwrap();
    let (_, counters) = open(config.password(PasswordSource::file(&file))).await;

    let rotate = "ALTER ROLE @user PASSWORD 'second'; \
                  SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = '@user'";
    on_server
        .application()
        .await
        .run(&rotate.replace("; ", "; COMMIT; "))
        .await;
    let error = counters.add(&key(1), 1).await.unwrap_err();
    assert!(
        error.message().contains("password authentication failed"),
        "{error}"
    );
    std::fs::write(&file, "second\n").unwrap();
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 1);
}
