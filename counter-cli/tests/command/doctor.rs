//! `doctor` and `migrate`.

use counter_check::servers::{Kind, free_port};
use serde_json::Value;
use sqlx::{Connection, SqliteConnection};

use crate::shell::Shell;

fn findings(printed: &str) -> Vec<Value> {
    Vec::from_iter(printed.lines().map(|it| serde_json::from_str(it).unwrap()))
}

#[test]
fn the_doctor_creates_nothing_and_gives_remedies() {
    let shell = Shell::new();
    let absent_redis = format!("redis://127.0.0.1:{}", free_port().unwrap());
    let ran = shell.run(&format!("doctor --json --cache {absent_redis}"));
    let findings = findings(&ran.fails(1, "problems found"));
    let mut problems = findings
        .iter()
        .filter(|it| it["severity"] == "problem")
        .peekable();
    assert!(problems.peek().is_some(), "{findings:?}");
    assert!(problems.all(|it| it["remedy"].is_string()), "{findings:?}");
    assert!(!shell.path("counters.db").exists());
    shell.ok("add a b");
    assert!(shell.ok("doctor").contains("version"));
}

#[test]
#[ignore = "needs PgBouncer"]
fn the_doctor_sees_a_pooler_and_makes_no_tables() {
    let shell = Shell::on(Kind::PgBouncer);
    let findings = findings(&shell.ok("doctor --json"));
    for check in ["version", "durability", "role", "pooler", "privileges"] {
        assert!(
            findings.iter().any(|it| it["check"] == check),
            "{check}: {findings:?}"
        );
    }
    shell.run("get a b").fails(1, "no ");
}

#[tokio::test]
async fn migrate_shows_its_sql_and_then_upgrades() {
    let shell = Shell::new();
    let url = format!("sqlite://{}?mode=rwc", shell.path("counters.db").display());
    let mut database = SqliteConnection::connect(&url).await.unwrap();
    let released = concat!(
        include_str!("../../../tests/fixtures/format-1.sqlite.sql"),
        include_str!("../../../tests/fixtures/format-1.rows.sql")
    );
    sqlx::raw_sql(released)
        .execute(&mut database)
        .await
        .unwrap();
    for _ in 0..2 {
        assert!(shell.ok("migrate --dry-run").contains("ALTER TABLE"));
    }
    assert_eq!(shell.ok("migrate"), "upgraded\n");
    assert_eq!(shell.ok("migrate"), "up to date\n");
    assert_eq!(shell.ok("migrate --dry-run"), "");
}
