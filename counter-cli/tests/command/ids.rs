//! `erase`, `show`, `forget` and `move`.

use std::fs;

use counter_check::servers::{Kind, shared_url};
use serde_json::json;

use crate::shell::{Shell, finish};

fn ids_come_and_go(shell: &Shell) {
    for line in [
        "join likes 1 ann",
        "join likes 1 bo",
        "join likes 2 ann",
        "join likes 2 cy",
        "add likes 1 5 --period 2026-12",
        "add views 1 3",
        "add views 10 4",
    ] {
        shell.ok(line);
    }
    let all = "likes\t-\t1\t2\nlikes\t2026-12\t1\t5\nviews\t-\t1\t3\n";
    assert_eq!(shell.ok("show 1"), all);
    assert_eq!(
        shell.run("show 1 views --held --json").json(0),
        json!({"name": "views", "period": null, "id": "1", "value": 3, "held": 0, "charged": 0})
    );

    assert_eq!(shell.ok("get likes 2"), "2\n");
    assert_eq!(shell.ok("move likes 1 2"), "2\n");
    assert_eq!(shell.ok("move likes 1 2"), "0\n");
    shell.run("move likes 2 2").fails(1, "to itself");
    assert_eq!(shell.ok("get likes 2"), "3\n");
    assert_eq!(shell.ok("get likes 2 --period 2026-12"), "5\n");
    assert_eq!(shell.ok("members likes 2"), "ann\nbo\ncy\n");

    assert_eq!(shell.run("erase bo views").fails(0, "anew"), "0\n");
    assert_eq!(shell.run("erase bo").fails(0, "counted anew"), "1\n");
    assert_eq!(shell.ok("join likes 2 bo"), "4\n");

    assert_eq!(shell.ok("forget 2 views"), "0\n");
    assert_eq!(shell.run("forget 2 --json").json(0), json!({"counters": 2}));
    assert_eq!(shell.ok("forget 1"), "1\n");
    assert_eq!(shell.ok("show 2"), "");
    assert_eq!(shell.ok("get likes 2"), "0\n");
    assert_eq!(shell.ok("list views"), "10\t4\n");
    assert_eq!(shell.run("status --json").json(0)["members"], 0);
}

#[test]
fn on_a_file() {
    ids_come_and_go(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn through_a_cache() {
    ids_come_and_go(&Shell::on(Kind::Postgres).with("COUNTER_CACHE", shared_url(Kind::Redis)));
}

#[test]
#[ignore = "needs MariaDB"]
fn on_mysql() {
    ids_come_and_go(&Shell::on(Kind::Mysql));
}

#[test]
fn an_erased_member_is_not_in_the_files_bytes() {
    let shell = Shell::new();
    let is_in_file = || {
        let bytes = ["counters.db", "counters.db-wal"].map(|it| fs::read(shell.path(it)));
        let bytes = bytes.map(Result::unwrap_or_default).concat();
        String::from_utf8_lossy(&bytes).contains("ann@example.org")
    };
    shell.ok("join draw 7 ann@example.org");
    shell.ok("join draw 8 ann@example.org --period 2026-12");
    assert!(is_in_file());
    assert_eq!(shell.run("erase ann@example.org").fails(0, "anew"), "2\n");
    assert!(!is_in_file());
    assert_eq!(shell.ok("get draw 7"), "1\n");
}

#[test]
fn forget_waits_until_no_units_are_held() {
    let shell = Shell::new();
    shell.ok("reserve quota 1 5 --cap 9 --as job --ttl 2s --charge-on-expiry");
    assert_eq!(shell.ok("forget 1"), "1\n");
    assert_eq!(shell.ok("reservations"), "");
    assert_eq!(shell.ok("show 1"), "");
}

#[test]
fn control_characters_reach_no_terminal() {
    let shell = Shell::new();
    finish(shell.start(&["add", "a\tb\x1b[2J", "x\ny"])).ok();
    assert_eq!(
        finish(shell.start(&["show", "x\ny"])).ok(),
        "a b [2J\t-\tx y\t1\n"
    );
}
