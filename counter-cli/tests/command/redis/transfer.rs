//! Imports, dumps and restores across partitions.

use std::io::{Read, Write};

use super::{safe_server, shell_on};
use crate::shell::{Shell, finish, wait_for};

const ROWS: i64 = 20_000;

fn sheet() -> String {
    let rows = (0..ROWS).map(|id| format!("views,,{id:05},2\n"));
    format!("name,period,id,value\n{}", String::from_iter(rows))
}

#[test]
#[ignore = "needs Redis"]
fn values_are_imported_and_exported() {
    let server = safe_server().start().unwrap();
    let shell = shell_on(&server, 8);
    shell.save("sheet", sheet());
    shell.ok("set views 00777 5");
    shell
        .run("import sheet")
        .fails(3, "1 counters have other values");
    assert_eq!(shell.total("views"), 5);
    shell.ok("remove views 00777");
    assert_eq!(shell.ok("import sheet --write-behind"), "20000\n");
    shell.ok("set views 00777 5");
    shell.ok("import sheet --overwrite");
    assert!(shell.ok("export") == sheet());
}

#[test]
#[ignore = "needs Redis"]
fn rows_are_added_once_wherever_the_store_moves() {
    let server = safe_server().start().unwrap();
    let (first, last_id) = (shell_on(&server, 8), format!("{:05}", ROWS - 1));
    first.save("sheet", sheet());
    // The last row overflows, so the import stops when most partitions are done and one is not.
    first.ok(&format!("set views {last_id} {}", i64::MAX));
    first.run("import sheet --add").fails(1, "safe to repeat");
    first.ok(&format!("remove views {last_id}"));
    let (stopped, left) = (first.ok("dump"), ROWS - first.total("views") / 2);
    assert!((1..ROWS / 2).contains(&left), "{left}");
    for target in [shell_on(&server, 2), shell_on(&server, 32), Shell::new()] {
        target.pipe("restore -", &stopped).ok();
        target.save("sheet", sheet());
        let previewed = target
            .run("import sheet --add --dry-run")
            .fails(0, "left out");
        assert_eq!(previewed.lines().count() as i64, left);
        assert_eq!(
            target.run("import sheet --add").fails(0, "left out"),
            format!("{left}\n")
        );
        assert_eq!(target.run("import sheet --add").fails(0, "left out"), "0\n");
        assert!(target.ok("export views") == sheet());
    }
    let advice = first.run("import sheet --add").stderr;
    first.ok(advice
        .split('`')
        .nth(1)
        .unwrap()
        .strip_prefix("counter ")
        .unwrap());
    let rivals = [(); 2].map(|()| first.start(&["import", "sheet", "--add"]));
    let added = rivals.map(|it| finish(it).sum().unwrap());
    assert_eq!(
        (added[0] + added[1], first.total("views")),
        (ROWS, 4 * ROWS)
    );
}

#[test]
#[ignore = "needs Redis"]
fn a_killed_restore_is_run_again_and_a_change_fails_a_dump() {
    let server = safe_server().start().unwrap();
    let (source, target) = (Shell::new(), shell_on(&server, 4));
    source.pipe("import -", sheet()).ok();
    let dump = source.ok("dump");
    let mut restore = target.start(&["restore", "-"]);
    let input = restore.stdin.as_mut().unwrap();
    input.write_all(&dump.as_bytes()[..dump.len() / 2]).unwrap();
    let rows = || server.ask::<u64>(&["HLEN", "of4:{3560}:rows"]).unwrap();
    wait_for("the first rows", || rows() > 100);
    restore.kill().unwrap();
    restore.wait().unwrap();
    target.run("add views a").fails(1, "run it again");
    target.pipe("restore -", &dump).ok();
    assert!(target.ok("export") == sheet());

    for (line, code, words) in [
        ("dump", 1, "--anyway"),
        ("export", 1, "--anyway"),
        ("dump --anyway", 0, "not of one moment"),
        ("export --anyway", 0, "not of one moment"),
    ] {
        // It has begun, and cannot end until the pipe is read.
        let mut reading = target.command(line).spawn().unwrap();
        reading
            .stdout
            .as_mut()
            .unwrap()
            .read_exact(&mut [0])
            .unwrap();
        target.ok("add views 00000");
        finish(reading).fails(code, words);
    }
}
