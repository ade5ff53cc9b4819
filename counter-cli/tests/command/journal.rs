//! `counter journal`, and other commands beside a journal.

use std::{io::Write, process::Child};

use counter_check::servers::{Kind, Proxy, shared_url, unique_prefix};
use serde_json::json;

use crate::shell::{Shell, finish, wait_for};

fn service(shell: &Shell) -> Child {
    let child = shell.command("count hits --journal j").spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "a").unwrap();
    shell.wait_until("get hits a", "1\n");
    child
}

#[test]
fn a_mistyped_journal_is_neither_created_nor_drained() {
    let shell = Shell::new();
    std::fs::create_dir(shell.path("other")).unwrap();
    shell.save("other/notes", "mine");
    shell
        .run("set a b 1 --journal typo")
        .fails(1, "not a journal");
    assert!(!shell.path("counters.db").exists());
    shell.run("add a b").fails(0, "");
    for folder in ["typo", "other"] {
        for line in [
            "journal",
            "drain --journal",
            "status --journal",
            "get a b --journal",
            "set a b 5 --journal",
        ] {
            shell
                .run(&format!("{line} {folder}"))
                .fails(1, "not a journal");
        }
    }
    let shell = shell.with("COUNTER_JOURNAL", "typo");
    assert_eq!(shell.run("get a b").fails(0, "holds no journal"), "1\n");
    assert!(!shell.path("typo").exists());
    assert_eq!(shell.path("other").read_dir().unwrap().count(), 1);
}

/// Kills a count once its default journal has a line, and returns the folder.
fn leave_a_default_journal(shell: &Shell) -> String {
    let mut child = shell.command("count hits --write-behind").spawn().unwrap();
    let folder = || {
        shell
            .run("writers --json")
            .stdout
            .split('"')
            .find(|it| it.contains("counter-store"))
            .map(String::from)
    };
    wait_for("the writer", || folder().is_some());
    let folder = folder().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "needle").unwrap();
    let journal = || std::fs::read(format!("{folder}/journal")).unwrap();
    wait_for("the add", || journal().windows(6).any(|it| it == b"needle"));
    child.kill().unwrap();
    child.wait().unwrap();
    folder
}

#[test]
fn commands_store_what_a_killed_process_left_in_the_default_folder() {
    for line in ["flush", "drain", "get hits needle", "export"] {
        let shell = Shell::new();
        let folder = leave_a_default_journal(&shell);
        assert!(folder.starts_with(shell.path("state").to_str().unwrap()));
        assert_eq!(
            shell.run(&format!("journal {folder} --json")).json(0)["mode"],
            "synced"
        );
        shell.ok(line);
        assert_eq!(shell.ok("list hits"), "needle\t1\n");
        assert_eq!(shell.ok("writers"), "");
        assert_eq!(shell.path("state").read_dir().unwrap().count(), 0);
    }
}

#[test]
fn a_moved_database_takes_the_journal_only_on_the_operators_word() {
    let shell = Shell::new();
    leave_a_default_journal(&shell);
    for suffix in ["", "-wal"] {
        let _ = std::fs::copy(
            shell.path(&format!("counters.db{suffix}")),
            shell.path(&format!("moved.db{suffix}")),
        );
    }
    let shell = shell.with("COUNTER_DB", "sqlite://moved.db");
    assert_eq!(
        shell
            .run("add hits a --write-behind")
            .fails(0, "was written for"),
        "1\n"
    );
    shell.run("drain").fails(1, "drain --anyway");
    assert_eq!(shell.run("drain --anyway --json").json(0)["applied"], 1);
    assert_eq!(shell.ok("list hits"), "a\t1\nneedle\t1\n");
}

#[test]
fn reading_works_while_the_service_has_its_journal() {
    let shell = Shell::new();
    let child = service(&shell);
    assert_eq!(
        shell.run("get hits a --journal j").fails(0, "in use"),
        "1\n"
    );
    assert_eq!(shell.run("journal j --json").json(0)["in_use"], true);
    let shell = shell.with("COUNTER_JOURNAL", "j");
    assert_eq!(shell.ok("list hits"), "a\t1\n");
    assert_eq!(shell.ok("top hits"), "a\t1\n");
    assert_eq!(shell.ok("export"), "name,period,id,value\nhits,,a,1\n");
    assert_eq!(shell.ok("purge hits --all-time --dry-run"), "1\n");
    assert_eq!(shell.run("status --json").json(0)["writers"], 1);
    shell.ok("set hits a 0");
    assert_eq!(finish(child).ok(), "1\n");
    assert_eq!(shell.run("journal j").fails(0, "holds no journal"), "");
    assert_eq!(shell.path("j").read_dir().unwrap().count(), 0);
}

#[test]
fn writers_tells_where_each_runs_and_whether_it_lives() {
    let shell = Shell::new();
    let mut child = service(&shell);
    let writer = || shell.run("writers --json").json(0);
    wait_for("a heartbeat", || writer()["state"] == "alive");
    let (listed, line) = (writer(), shell.ok("writers"));
    let columns = Vec::from_iter(line.trim_end().split('\t'));
    let (id, process) = (listed["id"].to_string(), child.id().to_string());
    let (host, journal) = (
        listed["host"].as_str().unwrap(),
        listed["journal"].as_str().unwrap(),
    );
    assert_eq!(columns, [&id, columns[1], host, &process, journal, "alive"]);
    assert_eq!(
        std::fs::canonicalize(journal).unwrap(),
        shell.path("j").canonicalize().unwrap()
    );
    child.kill().unwrap();
    child.wait().unwrap();
    wait_for("missed heartbeats", || writer()["state"] == "dead");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_journal_shows_its_counts_while_postgres_is_down() {
    let proxy = Proxy::to(&shared_url(Kind::Postgres)).unwrap();
    let shell = Shell::new()
        .with("COUNTER_DB", proxy.url())
        .with("COUNTER_TABLE_PREFIX", unique_prefix());
    let mut child = service(&shell);
    let held = || {
        let journal = shell.run("journal j --json").json(0);
        let list = |state: &str| journal[state].as_array().unwrap().clone();
        [list("unsent"), list("in_doubt")]
            .concat()
            .into_iter()
            .find(|delta| delta["id"] == "b")
    };
    drop(proxy);
    writeln!(child.stdin.as_ref().unwrap(), "b").unwrap();
    let expected = Some(json!({"name": "hits", "period": null, "id": "b", "delta": 1}));
    wait_for("the add", || held() == expected);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(held(), expected);
    let text = shell.ok("journal j");
    assert!(
        text.contains("in_use\tfalse\n") && text.contains("\n\thits \"b\"\t1\n"),
        "{text}"
    );
    shell.run("get hits b").fails(1, "cannot connect");

    let shell = shell.with("COUNTER_DB", shared_url(Kind::Postgres));
    // Without the proxy, the database is at another place.
    shell.ok("drain --anyway --journal j");
    assert_eq!(shell.ok("list hits"), "a\t1\nb\t1\n");
}
