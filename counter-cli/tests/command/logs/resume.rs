//! `--resume` and `--follow`.

use std::fs;

use counter_check::servers::Kind;
use rustix::process::{Pid, Signal, kill_process};

use super::{append, gzip};
use crate::shell::{Shell, finish};

const RESUME: &str = "count hits log --resume";

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

#[test]
fn a_file_that_has_grown_goes_on_and_its_unfinished_line_waits() {
    let shell = Shell::new();
    for (more, counted, remark) in [
        ("", "0\n", ""),
        ("a", "0\n", "waits"),
        ("\nb\n\nc", "2\n", "waits"),
        ("", "0\n", "waits"),
        ("d\na\n", "2\n", ""),
        ("", "0\n", ""),
    ] {
        append(&shell, "log", more);
        assert_eq!(shell.run(RESUME).fails(0, remark), counted);
    }
    assert_eq!(shell.ok("list hits"), "a\t2\nb\t1\ncd\t1\n");
    assert_eq!(shell.ok("count others log --resume --write-behind"), "4\n");
}

#[test]
fn a_renamed_or_gzipped_copy_goes_on_where_it_was() {
    let shell = Shell::new();
    shell.save("log", numbers(0..100));
    assert_eq!(shell.ok(RESUME), "100\n");
    shell.save("log.1", numbers(0..120));
    assert_eq!(shell.ok("count hits log.1 --resume"), "20\n");
    shell.save(
        "log.2.gz",
        [gzip(&numbers(0..70)), gzip(&numbers(70..125))].concat(),
    );
    assert_eq!(shell.ok("count hits log.2.gz --resume"), "5\n");
    assert_eq!(shell.run(RESUME).fails(0, "longer file"), "0\n");
    shell.save("log", numbers(125..130));
    assert_eq!(shell.ok(RESUME), "5\n");
    assert_eq!(shell.total("hits"), 130);
}

#[test]
fn a_gzip_file_that_is_cut_short_fails_and_the_whole_one_goes_on() {
    let (shell, whole) = (Shell::new(), gzip(&numbers(0..3_000)));
    shell.save("log", &whole[..whole.len() / 2]);
    shell.run(RESUME).fails(1, "lines were counted");
    shell.save("log", whole);
    shell.ok(RESUME);
    assert_eq!(shell.total("hits"), 3_000);
    assert_eq!(shell.ok("list hits").lines().count(), 3_000);
}

#[test]
fn files_with_the_same_first_lines_are_each_counted_whole() {
    let shell = Shell::new();
    // Each is seen at every length, in turns, so that one is at times the start of another.
    let files = ["h\nh\na\na\na\n", "h\nh\nb\nb\n", "h\nc\n"];
    for lines in 1..=5 {
        for file in files {
            shell.save(
                "log",
                String::from_iter(file.split_inclusive('\n').take(lines)),
            );
            shell.run(RESUME).fails(0, "");
        }
    }
    assert_eq!(shell.ok("list hits"), "a\t3\nb\t2\nc\t1\nh\t5\n");
    shell.save("log", "h\nh\nd\n");
    assert_eq!(shell.run(RESUME).fails(0, "this one differs"), "3\n");
}

#[test]
fn a_bad_line_stops_every_run_until_it_is_skipped() {
    let shell = Shell::new();
    let long = "x".repeat(3 << 20);
    shell.save("log", [b"a\n\xff\nb\n", long.as_bytes(), b"\nc\n"].concat());
    for _ in 0..2 {
        shell.run(RESUME).fails(1, "line 2: it is not UTF-8");
        assert_eq!(shell.ok("list hits"), "a\t1\n");
    }
    let skipping = shell.run("count hits log --resume --skip-bad");
    assert_eq!(skipping.fails(0, "skipped 2 bad lines"), "2\n");
    assert_eq!(shell.ok(RESUME), "0\n");
    assert_eq!(shell.ok("list hits"), "a\t1\nb\t1\nc\t1\n");
}

#[test]
fn a_pipe_cannot_be_resumed() {
    let shell = Shell::new();
    shell.pipe("count hits --resume", "a\n").fails(2, "FILE");
    shell
        .pipe("count hits - --resume", "a\n")
        .fails(1, "need a file");
}

fn three_at_once_count_each_line_once(shell: &Shell) {
    shell.ok("set other a 1");
    shell.save("log", numbers(0..6_000));
    let children = [(); 3].map(|()| shell.command(RESUME).spawn().unwrap());
    let counted = children.map(|child| finish(child).ok().trim().parse::<u32>().unwrap());
    assert_eq!(counted.iter().sum::<u32>(), 6_000);
    assert_eq!(shell.total("hits"), 6_000);
    assert_eq!(shell.ok("list hits").lines().count(), 6_000);
}

#[test]
fn three_at_once_on_sqlite() {
    three_at_once_count_each_line_once(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn three_at_once_on_postgres() {
    three_at_once_count_each_line_once(&Shell::on(Kind::Postgres));
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn three_at_once_on_mysql() {
    three_at_once_count_each_line_once(&Shell::on(Kind::Mysql));
}

#[test]
fn a_file_is_followed_through_both_kinds_of_rotation() {
    let shell = Shell::new();
    shell.save("log", "");
    let follower = shell.command("count hits log --follow").spawn().unwrap();
    append(&shell, "log", "a\nb");
    shell.wait_until("list hits", "a\t1\n");
    append(&shell, "log", "b\n");
    shell.wait_until("list hits", "a\t1\nbb\t1\n");

    fs::rename(shell.path("log"), shell.path("log.1")).unwrap();
    append(&shell, "log", "new\n");
    shell.wait_until("get hits new", "1\n");
    append(&shell, "log.1", "late\n");
    shell.wait_until("get hits late", "1\n");

    // Emptied in place, and at once longer than before.
    shell.save("log", "refilled\nrefilled\n");
    shell.wait_until("get hits refilled", "2\n");
    kill_process(Pid::from_child(&follower), Signal::TERM).unwrap();
    assert_eq!(finish(follower).ok(), "6\n");
    assert_eq!(shell.total("hits"), 6);
    for file in ["log", "log.1"] {
        assert_eq!(shell.ok(&format!("count hits {file} --resume")), "0\n");
    }
}

#[test]
fn positions_are_never_added_up_or_shared_between_names() {
    let (shell, other) = (Shell::new(), Shell::new());
    shell.save("log", "a\n");
    shell.ok(RESUME);
    other
        .pipe("import - --add", shell.ok("export"))
        .fails(1, "places in files");
    other.pipe("import - --add", shell.ok("export hits")).ok();
    assert_eq!(other.ok("get hits a"), "1\n");
    finish(shell.start(&["count", "hits too", "log", "--resume"])).fails(1, "no name with a space");
}

#[test]
fn following_sees_a_replacement_of_the_same_size_and_time_and_tells_what_it_left() {
    let shell = Shell::new();
    shell.save("log", "a\nb");
    shell.ok("add hits none 0");
    let follower = shell.command("count hits log --follow").spawn().unwrap();
    shell.wait_until("get hits a", "1\n");
    shell.save("next", "cc\n");
    let time = fs::metadata(shell.path("log")).unwrap().modified().unwrap();
    let next = fs::File::options().write(true).open(shell.path("next"));
    next.unwrap().set_modified(time).unwrap();
    fs::rename(shell.path("next"), shell.path("log")).unwrap();
    shell.wait_until("get hits cc", "1\n");
    kill_process(Pid::from_child(&follower), Signal::TERM).unwrap();
    assert_eq!(finish(follower).fails(0, "no line end"), "2\n");
}
