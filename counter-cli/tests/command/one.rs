//! Single counters, listings and the store options.

use counter_check::servers::{Kind, free_port, shared_url};

use crate::shell::{Shell, finish};

fn counts_and_refuses(shell: &Shell, options: &str) {
    let run = |line: &str| shell.run(&format!("{line}{options}"));
    assert_eq!(run("add views 1").ok(), "1\n");
    assert_eq!(run("get views 2").ok(), "0\n");
    assert_eq!(run("add views 1 -5 --floor -4").ok(), "-4\n");
    assert_eq!(run("add views 1 -1 --floor -4").fails(3, "floor"), "-4\n");
    assert_eq!(run("add views 1 7 --cap 2").fails(3, "cap"), "-4\n");
    assert_eq!(run("add views 1 9 --token t").ok(), "5\n");
    assert_eq!(run("add views 1 9 --token t").ok(), "5\n");
    run("add views 1 8 --token t").fails(1, "already used");
    assert_eq!(run("add views 1 --period 2026-12-25").ok(), "1\n");
    assert_eq!(run("set views -2 9223372036854775807").ok(), "");
    run("add views -2").fails(1, "overflow");
    assert_eq!(run("join draw 7 ann --cap 1").ok(), "1\n");
    assert_eq!(run("join draw 7 ann --cap 1").fails(3, "already"), "1\n");
    assert_eq!(run("join draw 7 bob --cap 1").fails(3, "cap"), "1\n");
    assert_eq!(run("leave draw 7 bob").fails(3, "not counted"), "1\n");
    assert_eq!(run("join draw 7 Zoe").ok(), "2\n");
    assert_eq!(run("members draw 7").ok(), "Zoe\nann\n");
    assert_eq!(run("leave draw 7 ann").ok(), "1\n");
    assert_eq!(run("members draw 7 --json").ok(), "{\"member\":\"Zoe\"}\n");
    assert_eq!(run("members draw 7 --period 2026-12-25").ok(), "");
    assert_eq!(run("top views -n 1").ok(), "-2\t9223372036854775807\n");
    assert_eq!(run("remove views -2").ok(), "");
    assert_eq!(run("list views").ok(), "1\t5\n");
    assert_eq!(run("list views --period 2026-12-25").ok(), "1\t1\n");
}

#[test]
fn on_the_default_file() {
    let shell = Shell::new();
    counts_and_refuses(&shell, "");
    assert!(shell.path("counters.db").exists());
}

#[test]
fn through_write_behind() {
    counts_and_refuses(&Shell::new(), " --write-behind");
    counts_and_refuses(&Shell::new(), " --journal a/b --journal-mode synced");
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn through_a_cache() {
    let cache = format!(" --cache {}", shared_url(Kind::Redis));
    counts_and_refuses(&Shell::on(Kind::Postgres), &cache);
}

#[test]
fn store_options_go_before_or_after_the_subcommand() {
    let shell = Shell::new();
    assert_eq!(shell.ok("--db sqlite://other.db add views 1"), "1\n");
    assert_eq!(shell.ok("add views 1 --db sqlite://other.db"), "2\n");
    assert_eq!(shell.ok("add views 1 --db memory://"), "1\n");
    assert!(!shell.path("counters.db").exists());
}

#[test]
fn results_can_be_json() {
    let shell = Shell::new();
    let refused = shell.run("add views a 2 --cap 1 --json").fails(3, "cap");
    assert_eq!(
        refused,
        "{\"refused\":\"cap\",\"replay\":false,\"value\":0}\n"
    );
    finish(shell.start(&["add", "views", "a\t\"b\""])).ok();
    assert_eq!(
        shell.ok("--json list views"),
        "{\"id\":\"a\\t\\\"b\\\"\",\"value\":1}\n"
    );
}

#[test]
fn mistakes_have_their_exit_status_and_hide_passwords() {
    let shell = Shell::new();
    shell.run("add views").fails(2, "<ID>");
    shell.run("add views 1 1.5").fails(2, "1.5");
    finish(shell.start(&["add", "views", ""])).fails(1, "the id is empty");
    let port = free_port().unwrap();
    let ran = shell.run(&format!(
        "get views 1 --db postgres://u:hunter2@127.0.0.1:{port}/x"
    ));
    assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    ran.fails(1, "cannot connect to postgres://127.0.0.1");
}

#[test]
fn a_listing_has_every_page_and_stops_quietly_at_a_closed_pipe() {
    let shell = Shell::new();
    let ids = String::from_iter((0..20_001).map(|id| format!("{id:05}\n")));
    shell.pipe("count views", &ids).ok();
    assert_eq!(shell.ok("list views"), ids.replace('\n', "\t1\n"));
    let mut child = shell.start(&["list", "views"]);
    drop(child.stdout.take());
    finish(child).ok();
}

#[test]
fn is_member_prints_the_ids_that_have_the_member() {
    let shell = Shell::new();
    for line in ["join likes a ann", "join likes b bo", "join likes c ann"] {
        shell.ok(line);
    }
    assert_eq!(shell.ok("is-member likes ann c b a"), "c\na\n");
    shell.run("is-member likes ann b d").fails(3, "not counted");
}
