//! `counter migrate`, on tables that the first release made.

use std::{thread, time::Duration};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use crate::shell::{Shell, finish};

/// Makes the tables from that release's own script, and counts 7 in them.
fn format_1(url: &str, prefix: &str, script: &str) {
    let row = "INSERT INTO counter_values VALUES ('n', '', '1', 7, 0, 1, 0, 0, 1, 1)";
    let script = format!("{script}\n{row}").replace("counter_", prefix);
    sqlx::any::install_default_drivers();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut database = AnyConnection::connect(url).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(script))
            .execute(&mut database)
            .await
            .unwrap();
    });
}

/// Searches for the moment at which a kill leaves some of the changes made, and others not.
fn processes_finish_an_upgrade_that_was_killed_halfway(url: &str, script: &str) {
    let mut delay = Duration::from_millis(10);
    for _ in 0..300 {
        let prefix = unique_prefix();
        format_1(url, &prefix, script);
        let shell = Shell::new()
            .with("COUNTER_DB", url)
            .with("COUNTER_TABLE_PREFIX", prefix);
        let left = || shell.ok("migrate --dry-run").lines().count();
        let (all, mut victim) = (left(), shell.start(&["migrate"]));
        thread::sleep(delay);
        victim.kill().unwrap();
        victim.wait().unwrap();
        match left() {
            0 => delay = delay.mul_f64(0.83),
            left if left == all => delay = delay.mul_f64(1.3),
            _ => {
                let adders = Vec::from_iter((0..6).map(|_| shell.start(&["add", "n", "1"])));
                adders.into_iter().for_each(|it| drop(finish(it).ok()));
                shell.ok("migrate");
                return assert_eq!((left(), &*shell.ok("get n 1")), (0, "13\n"));
            }
        }
    }
    panic!("no kill landed in the middle of the upgrade");
}

#[test]
fn on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    let url = format!("sqlite://{}/db?mode=rwc", folder.path().display());
    processes_finish_an_upgrade_that_was_killed_halfway(
        &url,
        include_str!("../../../tests/fixtures/format-1.sqlite.sql"),
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn on_postgres() {
    processes_finish_an_upgrade_that_was_killed_halfway(
        &shared_url(Kind::Postgres),
        include_str!("../../../tests/fixtures/format-1.postgres.sql"),
    );
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn on_mysql() {
    processes_finish_an_upgrade_that_was_killed_halfway(
        &shared_url(Kind::Mysql),
        include_str!("../../../tests/fixtures/format-1.mysql.sql"),
    );
}

#[test]
#[ignore = "needs Oracle's MySQL"]
fn on_oracle_mysql() {
    processes_finish_an_upgrade_that_was_killed_halfway(
        &shared_url(Kind::OracleMysql),
        include_str!("../../../tests/fixtures/format-1.mysql.sql"),
    );
}
