//! Global settings of MariaDB and MySQL, which every session inherits.

use counter_check::servers::{Kind, Server, ServerConfig};
use counter_core::{
    Batch, CounterStore, Counters, Durability, ErrorKind, Selection,
    settle::{Chunk, Disposition},
};
use counter_sql::{Recount, SqlStore};
use futures_util::future::join_all;

use crate::databases::{Application, Place, eventually, key, open, refusal, with_option};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB or MySQL"]
async fn on_mysql() {
    under_each_setting(Server::start(Kind::Mysql).unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Oracle's MySQL"]
async fn on_oracle_mysql() {
    under_each_setting(Server::start(Kind::OracleMysql).unwrap()).await;
}

/// The cases share a server, as one takes seconds to start.
async fn under_each_setting(server: Server) {
    let place = || Place::at(&server.url());
    let mut operator = place().application().await;
    let is_mariadb = server.version().contains("MariaDB");
    let own = match is_mariadb {
        true => [
            "max_statement_time = 0.002",
            "sql_mode = 'ORACLE'",
            "sql_mode = 'EMPTY_STRING_IS_NULL'",
        ],
        false => [
            "max_execution_time = 1",
            "sql_require_primary_key = 1",
            "sql_mode = 'PAD_CHAR_TO_FULL_LENGTH'",
        ],
    };
    let common = [
        "sql_select_limit = 0",
        "sql_select_limit = 1",
        "max_join_size = 1",
        "sql_safe_updates = 1",
        "autocommit = 0",
        "completion_type = 2",
        "sql_mode = ''",
        "sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
        "max_allowed_packet = 131072",
    ];
    for setting in common.into_iter().chain(own) {
        operator.run(&format!("SET GLOBAL {setting}")).await;
        println!("under {setting}");
        counts_exactly(&place()).await;
        let name = setting.split_once(' ').unwrap().0;
        operator.run(&format!("SET GLOBAL {name} = DEFAULT")).await;
    }
    let mut narrow = place();
    narrow.url = with_option(&narrow.url, "charset=utf8");
    counts_exactly(&narrow).await;
    a_callers_row_limit_hides_no_member(place()).await;
    a_repeat_waits_for_the_disk(place(), &mut operator).await;
    if is_mariadb {
        a_write_that_meets_a_lock_does_not_sleep_in_the_server(place(), &mut operator).await;
    }
    a_demoted_primary_is_left_alone(place(), &mut operator).await;
    what_is_weaker_is_declared_or_refused(place(), &mut operator).await;
}

async fn counts_exactly(place: &Place) {
    let (store, counters) = place.open().await;
    // Each of these characters takes six bytes in the request.
    let keys = Vec::from_iter((0..600).map(|id| key(format!("{id} 🎉 {}", "\u{1}".repeat(130)))));
    let deltas = Vec::from_iter(keys.iter().map(|key| (key.clone(), 1)));
    let chunk = Chunk::new(
        store.writers().unwrap().open_writer().await.unwrap(),
        1,
        deltas,
        keys.clone(),
    );
    assert_eq!(
        store
            .writers()
            .unwrap()
            .settle(&chunk.unwrap())
            .await
            .unwrap()
            .disposition(),
        Disposition::Applied
    );
    let adds = keys.iter().fold(Batch::new(), |all, key| all.add(key, 1));
    assert!(counters.apply(adds).await.unwrap().is_applied());
    assert_eq!(counters.add(&keys[0], 0).await.unwrap(), 2);
    let joins = keys
        .iter()
        .fold(Batch::new(), |all, key| all.join(key, "ann"));
    assert!(
        counters
            .apply(joins.clone().token("t"))
            .await
            .unwrap()
            .is_applied()
    );
    assert!(!counters.apply(joins).await.unwrap().is_applied());

    let writers = counters.writers().await.unwrap();
    assert_eq!(writers.len(), 1);
    counters
        .retire_writer(writers[0].id(), counter_core::Retirement::Release)
        .await
        .unwrap();
    let all = Selection::new("n");
    let query = format!("SELECT id, 3 FROM {}members", place.prefix);
    assert_eq!(
        store
            .reconcile(&Recount::of_selection(&all, query))
            .await
            .unwrap(),
        []
    );
    assert_eq!(counters.get_many(&keys).await.unwrap(), [3; 600]);
    let removal = keys[..550].iter().fold(Batch::new(), Batch::remove);
    assert!(counters.apply(removal).await.unwrap().is_applied());
    assert_eq!(counters.maintain().await.unwrap().members, 500);
    let members = counters.members_page(&keys[599], None, 9).await;
    assert_eq!(members.unwrap(), ["ann"]);
    assert_eq!(counters.purge(&all).await.unwrap(), 50);
    store.close().await.unwrap();
}

async fn a_callers_row_limit_hides_no_member(place: Place) {
    let (store, counters) = place.open().await;
    assert!(counters.join(&key(1), "bo").await.unwrap().is_applied());
    let mut transaction = place.begin().await;
    transaction.run("SET sql_select_limit = 1").await;
    let both = Batch::new().join(&key(1), "ann").join(&key(1), "bo");
    assert!(!transaction.apply(&store, both).await.unwrap().is_applied());
}

/// InnoDB shows a commit before it has synced it, so an answer that confirms one syncs too.
async fn a_repeat_waits_for_the_disk(place: Place, operator: &mut Application) {
    let (store, counters) = place.open().await;
    let writer = store.writers().unwrap().open_writer().await.unwrap();
    let repeat = async |store: &SqlStore, counters: &Counters, kind| match kind {
        0 => drop(
            counters
                .apply(Batch::new().add(&key(1), 1).token("t"))
                .await
                .unwrap(),
        ),
        1 => drop(counters.join(&key(1), "ann").await.unwrap()),
        _ => drop(
            store
                .writers()
                .unwrap()
                .settle(&Chunk::new(writer, 1, vec![], vec![]).unwrap())
                .await
                .unwrap(),
        ),
    };
    let log_position = "SELECT CAST(count AS SIGNED) FROM information_schema.innodb_metrics \
                        WHERE name = 'trx_rw_commits'";
    operator
        .run("SET GLOBAL innodb_monitor_enable = 'trx_rw_commits'")
        .await;
    for kind in 0..3 {
        repeat(&store, &counters, kind).await;
        let before = operator.number(log_position).await;
        for _ in 0..10 {
            repeat(&store, &counters, kind).await;
        }
        assert!(operator.number(log_position).await >= before + 10, "{kind}");
    }
    let scratch = "SELECT SUM(expires_ms + 1) FROM @tokens WHERE outcome = ''";
    assert_eq!(place.application().await.number(scratch).await, 20);
    assert_eq!(counters.maintain().await.unwrap().tokens, 1);
}

/// `SLEEP` goes by the server's time of day, so it would outlast the call if that were set back.
async fn a_write_that_meets_a_lock_does_not_sleep_in_the_server(
    place: Place,
    operator: &mut Application,
) {
    let mut count = async |statement: &str| {
        let sql = format!(
            "SELECT CAST(variable_value AS SIGNED) FROM information_schema.global_status \
             WHERE variable_name = 'COM_{statement}'"
        );
        operator.number(&sql).await
    };
    let ((store, counters), locked) = (place.open().await, key(1));
    let mut transaction = place.begin().await;
    transaction.get(&store, &locked).await.unwrap();
    let (sleeps, refusals) = (count("DO").await, count("RESIGNAL").await);
    let release = async {
        let has_tried = async || count("RESIGNAL").await >= refusals + 6;
        eventually("the join has been sent six times", has_tried).await;
        transaction.commit().await;
    };
    let (joined, ()) = tokio::join!(counters.join(&locked, "ann"), release);
    assert_eq!(joined.unwrap().value(), 1);
    assert_eq!(count("DO").await, sleeps);
}

/// The account is root, which `read_only` does not stop, and its connections stay open.
async fn a_demoted_primary_is_left_alone(place: Place, operator: &mut Application) {
    let stores = join_all((0..4).map(|_| place.open())).await;
    stores[0].1.add(&key(1), 1).await.unwrap();
    operator.run("SET GLOBAL read_only = 1").await;
    for error in [
        stores[0].1.add(&key(1), 1).await.unwrap_err(),
        stores[1].1.set(&key(1), 9).await.unwrap_err(),
        stores[2].1.get(&key(1)).await.unwrap_err(),
        stores[3].1.list(&Selection::new("n")).await.unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::NotApplied, "{error}");
        assert!(error.message().contains("read_only"), "{error}");
    }
    assert!(refusal(place.config()).await.contains("read_only"));
    operator.run("SET GLOBAL read_only = 0").await;
    assert_eq!(stores[0].1.add(&key(1), 1).await.unwrap(), 2);
}

async fn what_is_weaker_is_declared_or_refused(place: Place, operator: &mut Application) {
    assert_eq!(
        place.open().await.0.guarantee().durability(),
        Durability::Durable
    );
    operator
        .run("SET GLOBAL innodb_flush_log_at_trx_commit = 2")
        .await;
    assert_eq!(
        open(place.config()).await.0.guarantee().durability(),
        Durability::Unsynced
    );
    place
        .application()
        .await
        .run("ALTER TABLE @tokens ENGINE = MyISAM")
        .await;
    assert!(refusal(place.config()).await.contains("ENGINE = InnoDB"));
    operator.run("SET GLOBAL max_allowed_packet = 16384").await;
    assert!(refusal(place.config()).await.contains("max_allowed_packet"));
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn a_server_that_cannot_count_is_refused_at_opening() {
    for (arguments, cause) in [
        (&["--version=5.7.44"][..], "upgrade it to 8.0.11"),
        (
            &["--log-bin", "--server-id=1", "--binlog-format=STATEMENT"],
            "binlog_format",
        ),
    ] {
        let server = ServerConfig::new(Kind::Mysql)
            .args(arguments)
            .start()
            .unwrap();
        let why = refusal(Place::at(&server.url()).config()).await;
        assert!(why.contains(cause), "{why}");
    }
}
