//! `count --cap`, `--escrow` and `writers`, with real processes.

use std::{io::Write, process::Child};

use counter_check::servers::Kind;

use crate::shell::{Shell, finish};

fn twenty_processes_deliver_exactly_the_cap(shell: &Shell) {
    shell.save("few", "few\n".repeat(30));
    shell.save("many", "many\n".repeat(400));
    for (id, cap) in [("few", "10"), ("many", "5000")] {
        let start = |process| {
            // Every fifth goes straight to the database.
            let escrow = ["--escrow", "--max-hold", "50"];
            let escrow = if process % 5 == 4 { &[][..] } else { &escrow };
            let count = ["count", "shown", id, "--cap", cap, "--deadline", "60s"];
            shell.start(&[&count, escrow].concat())
        };
        let counted = |child| {
            let ran = finish(child);
            assert_eq!(ran.code, 0, "{ran:?}");
            ran.stdout.trim().parse::<i64>().unwrap()
        };
        let children = Vec::from_iter((0..20).map(start));
        let total: i64 = children.into_iter().map(counted).sum();
        assert_eq!(total.to_string(), cap);
        assert_eq!(shell.ok(&format!("get shown {id}")).trim(), cap);
    }
    assert_eq!(shell.ok("writers"), "");
}

/// Counts one line, and is killed while it holds more.
fn kill_a_holder(shell: &Shell, id: &str, more: &[&str]) -> (String, i64) {
    let count = [
        "count",
        "shown",
        "--cap",
        "100",
        "--escrow",
        "--max-hold",
        "8",
    ];
    let mut child: Child = shell.start(&[&count, more].concat());
    for _ in 0..30 {
        writeln!(child.stdin.as_ref().unwrap(), "{id}").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(100));
        if shell.ok("writers").contains("shown") {
            break;
        }
    }
    child.kill().unwrap();
    child.wait().unwrap();
    let listed: serde_json::Value = serde_json::from_str(&shell.ok("writers --json")).unwrap();
    let units = listed["holds"][0]["units"].as_i64().unwrap();
    assert!((1..=8).contains(&units), "{listed}");
    (listed["id"].to_string(), units)
}

fn a_dead_holder_is_charged_released_or_recovered(shell: &Shell) {
    let value = |id: &str| -> i64 { shell.ok(&format!("get shown {id}")).trim().parse().unwrap() };
    let (writer, units) = kill_a_holder(shell, "a", &["--journal-mode", "none"]);
    let stuck = shell.pipe("count shown --cap 100 --deadline 2s", "a\n".repeat(200));
    stuck.fails(1, "held elsewhere");
    assert_eq!(value("a"), 100 - units);
    let retired = shell.ok(&format!("writers retire {writer}"));
    assert!(
        retired.starts_with(&format!("charged {units} units\n")),
        "{retired}"
    );
    assert_eq!(value("a"), 100);
    shell
        .run(&format!("writers retire {writer}"))
        .fails(1, "no writer");

    let (writer, units) = kill_a_holder(shell, "b", &["--journal-mode", "none"]);
    let before = value("b");
    let retired = shell.ok(&format!("writers retire {writer} --release"));
    assert!(retired.starts_with(&format!(
        "released {units} units; each cap can be overspent"
    )));
    assert_eq!(value("b"), before);

    kill_a_holder(shell, "c", &["--journal", "journal"]);
    assert_eq!(shell.run("get shown c --journal journal").code, 0);
    assert_eq!(shell.ok("writers"), "");
    let room = 100 - value("c");
    assert_eq!(shell.ok(&format!("add shown c {room} --cap 100")), "100\n");
}

fn all(shell: &Shell) {
    twenty_processes_deliver_exactly_the_cap(shell);
    a_dead_holder_is_charged_released_or_recovered(shell);
}

#[test]
fn sqlite() {
    all(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres() {
    all(&Shell::on(Kind::Postgres));
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn mysql() {
    all(&Shell::on(Kind::Mysql));
}

#[test]
fn each_id_of_a_run_gets_the_room_that_it_has() {
    for stack in ["", " --write-behind", " --escrow"] {
        let shell = Shell::new();
        shell
            .pipe("import -", "name,id,value\nn,full,5\nn,over,9\nn,some,3\n")
            .ok();
        shell.save("ids", "full\nover\nsome\nnew\n".repeat(4) + "one\n");
        let counted = shell.run(&format!("count n ids --cap 5{stack}"));
        assert_eq!(counted.fails(0, "skipped 10 lines"), "7\n");
        assert_eq!(
            shell.ok("list n"),
            "full\t5\nnew\t4\none\t1\nover\t9\nsome\t5\n"
        );
    }
}

#[test]
fn lines_past_the_cap_are_tallied() {
    let shell = Shell::new();
    let counted = shell.pipe("count shown --cap 2 --json", "a\na\na\nb\n\na\n");
    let json = counted.fails(0, "skipped 2 lines");
    assert_eq!(json, "{\"counted\":3,\"lines\":6,\"skipped\":2}\n");
    shell.run("add shown a --cap 2 --escrow").fails(3, "cap");
    assert_eq!(shell.ok("add shown b --cap 2 --escrow"), "2\n");
    shell
        .run("add shown b --escrow --max-hold 0")
        .fails(1, "at least 1");
}
