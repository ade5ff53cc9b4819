//! An operator's commands.

use std::time::Duration;

use counter_store::{Config, Key};
use sqlx::{Connection, SqliteConnection};

use crate::shell::{Shell, finish};

#[test]
fn purge_can_be_tried_first_and_can_keep_the_counts() {
    let shell = Shell::new();
    for line in [
        "join seen a ann --period old",
        "join seen b ann --period old",
        "add seen a",
    ] {
        shell.ok(line);
    }
    assert_eq!(shell.ok("purge seen --period old --dry-run"), "2\n");
    assert!(
        shell
            .ok("status")
            .contains("counters\t3\ntombstones\t0\nmembers\t2\n")
    );
    assert_eq!(shell.ok("purge seen --period old --members"), "2\n");
    assert!(
        shell
            .ok("status")
            .contains("counters\t3\ntombstones\t0\nmembers\t0\n")
    );
    assert_eq!(shell.ok("purge seen --period old"), "2\n");
    assert!(shell.ok("status --json").contains("\"counters\":1,"));
}

#[tokio::test]
async fn a_short_command_that_writes_also_maintains() {
    let shell = Shell::new();
    let url = format!("sqlite://{}", shell.path("counters.db").display());
    // This store stays open, so it leaves its tombstones to others.
    let config = Config::new(url).maintenance_interval(Duration::from_secs(3_600));
    let counters = config.open().await.unwrap();
    let leave_a_tombstone = async || {
        let key = Key::new("seen", "a").unwrap();
        counters.set(&key, 1).await.unwrap();
        counters.remove(&key).await.unwrap();
    };
    let tombstones = || shell.run("status --json").json(0)["tombstones"].clone();

    leave_a_tombstone().await;
    shell.ok("get seen a");
    assert_eq!(tombstones(), 1, "a command that reads changes nothing");
    shell.ok("add views 1");
    assert_eq!(tombstones(), 0);

    leave_a_tombstone().await;
    assert_eq!(
        shell.ok("maintain"),
        "tokens\t0\nmembers\t0\ntombstones\t1\nreservations\t0\nlimits\t0\ncounters\t0\n"
    );
}

#[tokio::test]
async fn reconcile_prints_its_corrections() {
    let shell = Shell::new();
    shell.ok("set entrants 7 1");
    shell.ok("set entrants 9 4");
    let url = format!("sqlite://{}", shell.path("counters.db").display());
    let mut application = SqliteConnection::connect(&url).await.unwrap();
    let rows = "CREATE TABLE entrants (draw); INSERT INTO entrants VALUES (7), (7), (8)";
    sqlx::raw_sql(rows).execute(&mut application).await.unwrap();
    let query = "SELECT draw, COUNT(*) FROM entrants GROUP BY draw";
    let reconcile = |more: &[&str]| {
        finish(shell.start(&[&["reconcile", "entrants", "--query", query], more].concat()))
    };
    let (corrections, absent) = ("7\t1\t2\n8\t0\t1\n", "gives no row for it");
    assert_eq!(reconcile(&["--dry-run"]).fails(0, absent), corrections);
    assert_eq!(reconcile(&[]).fails(0, absent), corrections);
    assert_eq!(reconcile(&["--zero-absent"]).ok(), "9\t4\t0\n");
}

#[test]
fn the_schema_and_completions_need_no_database() {
    let shell = Shell::new();
    let schema = shell.ok("schema --db mysql:// --table-prefix app_");
    assert!(schema.contains("CREATE TABLE IF NOT EXISTS app_values") && schema.contains("InnoDB"));
    assert!(shell.ok("completions bash").contains("--write-behind"));
    assert!(!shell.path("counters.db").exists());
}

#[test]
fn reconcile_names_a_counter_with_too_many_members_and_can_put_those_right() {
    let shell = Shell::new();
    shell.ok("join draw 7 ann --cap 2");
    shell.ok("join draw 7 bo --cap 2");
    let recount = |more: &[&str]| finish(shell.start(&[&["reconcile", "draw"], more].concat()));
    let named = recount(&["--query", "SELECT 7, 1", "--json"]).fails(0, "--members");
    assert_eq!(named, "{\"id\":\"7\",\"left_alone\":\"below_members\"}\n");
    let corrected = recount(&["--query", "SELECT 7, 'ann'", "--members"]);
    assert_eq!(corrected.ok(), "7\t2\t1\t0\t1\n");
    assert_eq!(shell.ok("join draw 7 bo --cap 2"), "2\n");
}

#[tokio::test]
async fn status_shows_pending_adds_and_flush_folds_them() {
    let shell = Shell::new();
    shell.ok("add likes 1");
    let url = format!("sqlite://{}", shell.path("counters.db").display());
    let (counters, sql) = Config::new(&url).open_with_sql().await.unwrap();
    let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
    let mut transaction = pool.begin().await.unwrap();
    let key = Key::new("likes", 1).unwrap();
    sql.record_in(&mut transaction, &key, 5).await.unwrap();
    // The application is gone before it can fold the add.
    counters.close().await.unwrap();
    transaction.commit().await.unwrap();

    assert_eq!(shell.run("status --json").json(0)["pending_adds"], 1);
    shell.ok("flush");
    assert_eq!(shell.run("status --json").json(0)["pending_adds"], 0);
    assert_eq!(shell.ok("get likes 1"), "6\n");
}
