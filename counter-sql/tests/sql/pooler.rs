//! Behind PgBouncer in transaction mode, where clients share the server's sessions.

use counter_check::servers::{Kind, Server, ServerConfig, shared_url};
use counter_core::{Batch, Durability, ErrorKind, Selection};
use counter_sql::Recount;
use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};

use crate::databases::{Place, eventually, key, open, refusal, with_option};

fn pooler(settings: &[(&str, &str)]) -> (Server, Place) {
    let config = ServerConfig::pgbouncer_for(shared_url(Kind::Postgres));
    let config = (settings.iter()).fold(config, |it, (name, value)| it.setting(name, value));
    let (server, mut place) = (config.start().unwrap(), Place::shared(Kind::Postgres));
    place.url = server.url();
    (server, place)
}

/// Another client of the pooler, which keeps sqlx's habit of naming its statements.
async fn neighbour(url: &str) -> PgConnection {
    let options: PgConnectOptions = url.parse().unwrap();
    options.extra_float_digits(None).connect().await.unwrap()
}

async fn run(connection: &mut PgConnection, sql: String) {
    sqlx::raw_sql(AssertSqlSafe(sql))
        .execute(connection)
        .await
        .unwrap();
}

/// With named statements, each store ran those that another had prepared under the same name.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn stores_that_share_two_sessions_keep_to_their_own_tables() {
    let (_server, first) = pooler(&[("default_pool_size", "2")]);
    let second = Place::at(&first.url);
    let count = async |process: usize| {
        let (store, counters) = [&first, &second][process % 2].open().await;
        counters.add(&key("plain"), 1).await.unwrap();
        assert!(
            counters
                .join(&key("members"), &process.to_string())
                .await
                .unwrap()
                .is_applied()
        );
        let mut application = neighbour(&first.url).await;
        let mut transaction = application.begin().await.unwrap();
        let batch = Batch::new().add(&key("beside"), 1);
        drop(store.apply_in(&mut transaction, batch).await.unwrap());
        transaction.commit().await.unwrap();
    };
    join_all((0..20).map(count)).await;
    for place in [first, second] {
        let keys = ["plain", "members", "beside"].map(key);
        assert_eq!(place.open().await.1.get_many(&keys).await.unwrap(), [10; 3]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn what_another_client_sets_changes_no_count() {
    let (_server, place) = pooler(&[("default_pool_size", "1")]);
    let tenant = format!("{}tenant", place.prefix);
    let (_, theirs) = open(place.config_via(&place.direct).table_schema(&tenant)).await;
    let tables = format!(
        "CREATE TABLE @rows (id int); INSERT INTO @rows VALUES (1); CREATE TABLE {tenant}.@rows (id int)"
    );
    place.application().await.run(&tables).await;
    let (store, ours) = place.open().await;
    ours.add(&key(1), 10).await.unwrap();

    let leak = format!(
        "SET search_path = {tenant}; SET synchronous_commit = off; SET statement_timeout = 5000"
    );
    run(&mut neighbour(&place.url).await, leak).await;
    ours.add(&key(1), 5).await.unwrap();
    let (_, later) = place.open().await;
    assert_eq!(later.add_capped(&key(1), 5, 99).await.unwrap().value(), 20);
    assert_eq!(later.guarantee().durability(), Durability::Durable);
    assert_eq!(theirs.get(&key(1)).await.unwrap(), 0);

    let query = format!("SELECT COUNT(*) FROM {}rows", place.prefix);
    store
        .reconcile(&Recount::of_key(&key("rows"), query))
        .await
        .unwrap();
    assert_eq!(ours.get(&key("rows")).await.unwrap(), 1);

    // A commit that does not wait for the disk would show here.
    let trigger = "CREATE FUNCTION @synced() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         ASSERT current_setting('synchronous_commit') = 'on'; RETURN NEW; END $$; \
         CREATE TRIGGER synced AFTER UPDATE ON @values FOR EACH ROW EXECUTE FUNCTION @synced()";
    place.application().await.run(trigger).await;
    run(
        &mut neighbour(&place.url).await,
        "SET synchronous_commit = off".into(),
    )
    .await;
    ours.add(&key(1), 1).await.unwrap();
    ours.set(&key(1), 0).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn a_store_that_only_the_sessions_path_finds_is_not_forked() {
    let (_server, place) = pooler(&[("default_pool_size", "1")]);
    let tenant = format!("{}tenant", place.prefix);
    open(place.config().table_schema(&tenant)).await;
    run(
        &mut neighbour(&place.url).await,
        format!("SET search_path = {tenant}"),
    )
    .await;
    let why = refusal(place.config()).await;
    assert!(why.contains(&tenant) && why.contains("`schema`"), "{why}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn settings_that_cannot_work_are_refused_with_their_remedy() {
    let (_server, place) = pooler(&[("pool_mode", "statement")]);
    let why = refusal(place.config()).await;
    assert!(why.contains("pool_mode"), "{why}");

    let (_server, place) = pooler(&[("ignore_startup_parameters", "options")]);
    let url = with_option(&place.url, "options=-c%20work_mem%3D8MB");
    let why = refusal(place.config_via(&url)).await;
    assert!(
        why.contains("work_mem") && why.contains("ALTER ROLE"),
        "{why}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn row_security_that_comes_later_hides_no_counter() {
    let (_server, place) = pooler(&[]);
    place.open().await.1.add(&key(1), 3).await.unwrap();
    let mut administrator = place.application().await;
    administrator.run("CREATE ROLE @user LOGIN").await;
    administrator
        .run("GRANT ALL ON @meta, @values TO @user")
        .await;
    let login = format!("{}user", place.prefix);
    for url in [&place.url, &place.direct] {
        let config = place.config_via(&crate::databases::as_user(url, &login));
        let (_, counters) = open(config.deadline(std::time::Duration::from_secs(3))).await;
        assert_eq!(counters.get(&key(1)).await.unwrap(), 3);
        administrator
            .run("ALTER TABLE @values ENABLE ROW LEVEL SECURITY")
            .await;
        let read = counters.get(&key(1)).await.unwrap_err();
        let listed = counters.list(&Selection::new("n")).await.unwrap_err();
        for error in [read, listed] {
            assert!(error.message().contains("security"), "{error}");
        }
        administrator
            .run("ALTER TABLE @values DISABLE ROW LEVEL SECURITY")
            .await;
    }
}

/// The client's connection stays open, so no check at connecting sees the change.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn a_pooler_that_is_pointed_elsewhere_gets_no_count_and_gives_no_stale_answer() {
    let primary = Server::start(Kind::Postgres).unwrap();
    let mut pooler = ServerConfig::pgbouncer_for(primary.url()).start().unwrap();
    let place = Place::at(&pooler.url());
    let (_, counters) = place.open().await;
    counters.add(&key(1), 1).await.unwrap();
    let standby = primary.standby().unwrap();
    let (_, other) = open(place.config_via(&shared_url(Kind::Postgres))).await;

    for (url, cause) in [
        (standby.url(), "standby"),
        (shared_url(Kind::Postgres), "another store"),
    ] {
        pooler.repoint(primary.url()).unwrap();
        eventually("back at the primary", async || {
            counters.get(&key(1)).await.is_ok()
        })
        .await;
        pooler.repoint(url).unwrap();
        eventually("a read fails", async || {
            counters.get(&key(1)).await.is_err()
        })
        .await;
        for error in [
            counters.add(&key(1), 1).await.unwrap_err(),
            counters.set(&key(1), 9).await.unwrap_err(),
            counters.list(&Selection::new("n")).await.unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
            assert!(error.message().contains(cause), "{error}");
        }
    }
    assert!(!other.read(&key(1)).await.unwrap().exists());
    pooler.repoint(primary.url()).unwrap();
    eventually("the count is whole", async || {
        matches!(counters.get(&key(1)).await, Ok(1))
    })
    .await;
}

/// A second connection would wait for the session that the store's own first one holds.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn one_session_in_session_mode_serves_every_call() {
    let (_server, place) = pooler(&[("pool_mode", "session"), ("default_pool_size", "1")]);
    let (_, counters) = open(place.config().deadline(std::time::Duration::from_secs(9))).await;
    let (one, all) = (key(1), Selection::new("n"));
    let calls = tokio::join!(
        counters.add(&one, 1),
        counters.get(&one),
        counters.top(&all, 1)
    );
    assert!(matches!(calls, (Ok(1), Ok(_), Ok(_))), "{calls:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer"]
async fn a_role_that_another_client_left_set_is_not_ours() {
    let (_server, place) = pooler(&[("default_pool_size", "1")]);
    let (_, counters) = place.open().await;
    let tenant = format!("CREATE ROLE {0}tenant; SET ROLE {0}tenant", place.prefix);
    run(&mut neighbour(&place.url).await, tenant).await;
    assert_eq!(counters.add(&key(1), 1).await.unwrap(), 1);
    assert_eq!(counters.get(&key(1)).await.unwrap(), 1);
}
