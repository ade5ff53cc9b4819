//! `counter count`.

use std::{collections::BTreeMap, io::Write, thread};

use counter_check::servers::Kind;
use rustix::process::{Pid, Signal, kill_process};

use crate::shell::{Shell, finish};

fn two_processes_give_exact_totals(shell: &Shell, options: [&str; 2]) {
    let mut random = fastrand::Rng::with_seed(7);
    let (mut input, mut totals) = (String::new(), BTreeMap::<_, u32>::new());
    for _ in 0..10_000 {
        let spelling = ["/a", "/A", "/a ", "/é", "/e", "/%_'\"\\", "/😀"][random.usize(..7)];
        let id = format!("{}{spelling}", random.usize(..300));
        input += &format!("{id}\n");
        *totals.entry(id).or_default() += 2;
    }
    thread::scope(|scope| {
        for options in options {
            let (line, input) = (format!("count hits{options}"), &input);
            scope.spawn(move || assert_eq!(shell.pipe(&line, input).ok(), "10000\n"));
        }
    });
    let expected = totals.iter().map(|(id, total)| format!("{id}\t{total}\n"));
    assert_eq!(shell.ok("list hits"), String::from_iter(expected));
}

#[test]
fn two_processes_on_sqlite() {
    two_processes_give_exact_totals(&Shell::new(), ["", ""]);
    two_processes_give_exact_totals(&Shell::new(), [" --write-behind", " --journal j"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_processes_on_postgres() {
    two_processes_give_exact_totals(&Shell::on(Kind::Postgres), ["", ""]);
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn two_processes_on_mysql() {
    two_processes_give_exact_totals(&Shell::on(Kind::Mysql), ["", ""]);
}

#[test]
fn a_file_from_windows_counts_the_same() {
    let shell = Shell::new();
    shell.save("ids", "\u{feff}a\r\n\r\n b\r\na");
    assert_eq!(shell.ok("count hits ids"), "3\n");
    assert_eq!(shell.ok("list hits"), " b\t1\na\t2\n");
}

#[test]
fn a_bad_line_is_named_with_exactly_what_was_counted() {
    let long = "é".repeat(5_000);
    for (bad, cause) in [
        (&b"\xff"[..], "not UTF-8"),
        (b"a\0b", "NUL"),
        (b"a\rb", "carriage return"),
        (&long.as_bytes()[..2_050], "the limit is 2048"),
        (long.as_bytes(), "longer than 2048"),
    ] {
        for line in ["count hits", "count hits --write-behind"] {
            let shell = Shell::new();
            let ran = shell.pipe(line, [b"a\n\na\n", bad, b"\nb\n"].concat());
            let told = ["line 4: ", "2 lines were counted, those up to line 3"];
            assert!(told.iter().all(|part| ran.stderr.contains(part)), "{ran:?}");
            ran.fails(1, cause);
            assert_eq!(shell.ok("list hits"), "a\t2\n");
        }
    }
}

#[test]
fn an_overflow_is_never_silent() {
    for line in ["count hits", "count hits --write-behind"] {
        let shell = Shell::new();
        shell.ok("set hits a 9223372036854775807");
        shell.pipe(line, "a\n").fails(1, "overflow");
    }
}

#[test]
fn a_run_that_is_stored_in_part_lists_the_rest() {
    let shell = Shell::new();
    shell.ok("set hits 09999 9223372036854775807");
    shell.save(
        "ids",
        String::from_iter((0..10_000).map(|id| format!("{id:05}\n"))),
    );
    let error = shell.run("count hits ids --json").json(1);
    let number = |field: &str| error[field].as_u64().unwrap() as usize;
    let unsent = error["unsent"].as_array().unwrap();
    let unsent = Vec::from_iter(unsent.iter().map(|delta| delta["id"].as_str().unwrap()));
    let tried = (0..number("lines") + number("lines_in_doubt")).map(|id| format!("{id:05}"));
    let stored = tried.filter(|id| !unsent.contains(&id.as_str()));
    let expected = String::from_iter(stored.map(|id| id + "\t1\n"));
    assert!(!expected.is_empty());
    assert_eq!(
        shell.ok("list hits"),
        expected + "09999\t9223372036854775807\n"
    );
}

#[test]
fn lines_are_counted_as_they_arrive_until_a_signal() {
    for arguments in [&["count", "hits"][..], &["count", "hits", "--write-behind"]] {
        let shell = Shell::new();
        let mut child = shell.start(arguments);
        let mut input = child.stdin.take().unwrap();
        for total in ["1\n", "2\n"] {
            input.write_all(b"a\n").unwrap();
            shell.wait_until("get hits a", total);
        }
        kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
        finish(child).fails(1, "interrupted; 2 lines were counted");
    }
}

#[test]
fn any_command_recovers_the_journal_of_a_killed_count() {
    let shell = Shell::new();
    shell.ok("set other a 0");
    let mut child = shell.start(&["count", "hits", "--journal", "j"]);
    child
        .stdin
        .as_mut()
        .unwrap()
        .write_all(b"needle\n")
        .unwrap();
    let journalled = || {
        let files = shell.path("j").read_dir().into_iter().flatten().flatten();
        let mut contents = files.flat_map(|file| std::fs::read(file.path()));
        contents.any(|bytes| bytes.windows(6).any(|window| window == b"needle"))
    };
    while !journalled() {
        assert!(child.try_wait().unwrap().is_none());
        thread::yield_now();
    }
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(shell.ok("list hits --journal j"), "needle\t1\n");
    assert_eq!(shell.ok("list hits --journal j"), "needle\t1\n");
}

#[test]
fn utf_16_counts_the_same() {
    let (shell, text) = (Shell::new(), "\u{feff}é\r\nb\r\né\r\n");
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let input = Vec::from_iter(text.encode_utf16().flat_map(bytes));
        assert_eq!(shell.pipe("count a --deadline 1d", input).ok(), "3\n");
    }
    assert_eq!(shell.ok("list a"), "b\t2\né\t4\n");
}
