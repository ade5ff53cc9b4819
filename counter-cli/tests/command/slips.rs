//! Slips of the hand, and errors for scripts.

use counter_check::servers::free_port;

use crate::shell::{Shell, finish};

#[test]
fn purge_must_be_told_what_to_remove() {
    let shell = Shell::new();
    shell.ok("add hits t1:a");
    shell.run("purge hits").fails(2, "--all-time");
    shell
        .run("purge hits --all-time --period x")
        .fails(2, "cannot be used with");
    shell
        .run("purge hits --period=")
        .fails(1, "the period is empty");
    shell
        .run("purge hits --all-time --prefix=")
        .fails(1, "prefix is empty");
    shell
        .run("reconcile hits --query x --prefix=")
        .fails(1, "prefix is empty");
    assert_eq!(shell.ok("list hits --prefix="), "t1:a\t1\n");
    assert_eq!(shell.ok("purge hits --all-time --prefix t1:"), "1\n");
}

#[test]
fn only_a_command_that_writes_creates_a_store_and_it_says_so() {
    let shell = Shell::new();
    let (file, other) = (shell.path("counters.db"), "--db sqlite://other.db");
    // An empty file is a SQLite database without tables.
    shell.save("other.db", "");
    for line in [
        "get a b",
        "list a",
        "top a",
        "export",
        "dump",
        "status",
        "writers",
        "token t",
        "flush",
        "maintain",
        "migrate",
        "remove a b",
        "purge a --all-time",
    ] {
        shell.run(line).fails(1, "no ");
        shell.run(&format!("{line} {other}")).fails(1, "no ");
        assert!(!file.exists(), "{line}");
        assert_eq!(
            shell.path("other.db").metadata().unwrap().len(),
            0,
            "{line}"
        );
    }
    shell.run("add a b").fails(0, "created a new store");
    assert_eq!(shell.run("add a b").stderr, "");
    shell
        .run("get a b --table-prefix conter_")
        .fails(1, "conter_");
}

#[test]
fn a_token_is_looked_up_and_told_when_it_returns_with_other_operations() {
    let shell = Shell::new();
    shell.ok("add quota a 5 --cap 8 --token paid");
    shell.run("add quota a 5 --cap 8 --token late").fails(3, "");
    let raised = shell.run("add quota a 5 --cap 20 --token paid");
    raised.fails(1, "applied, and the value was 5");
    assert!(shell.ok("token paid").contains("applied"));
    assert!(shell.ok("token late").contains("refused"));
    assert_eq!(shell.run("token new --json").json(0)["used"], false);
    assert_eq!(shell.ok("get quota a"), "5\n");
}

#[test]
fn a_label_that_is_nearly_a_date_is_refused_everywhere() {
    let shell = Shell::new();
    for line in [
        "add n a --cap 1",
        "get n a",
        "count n",
        "list n",
        "purge n",
        "export",
    ] {
        shell
            .run(&format!("{line} --period 2026-12-5"))
            .fails(2, "write 2026-12-05");
    }
    let file = "name,period,id,value\nn,2026-W5,a,7\n";
    shell.pipe("import -", file).fails(1, "write 2026-W05");
    let marked = file.replace("2026", "'2026");
    shell.pipe("import -", &marked).ok();
    assert_eq!(shell.ok("get n a --period '2026-W5"), "7\n");
    assert_eq!(shell.ok("export --period '2026-W5"), marked);
}

#[test]
fn no_error_shows_a_misplaced_password() {
    let url = "postgres://u:hunter2@127.0.0.1/x";
    let shell = Shell::new();
    for line in [
        "URL",
        "get a b URL",
        "add a b URL",
        "get a b --bd URL",
        "get a b --json=URL",
        "get a b --db:URL",
        "get a b --deadline URL",
        "get a b --journal-mode=URL",
        "get a b --db postgres://u:my hunter2@127.0.0.1/x",
        "get a b host=127.0.0.1;password=hunter2",
        "get a b --journal URL",
        "import URL",
        "journal URL",
        "restore password=hunter2",
        "get a b --db postgres://db/x?password=a&hunter2=b",
    ] {
        let ran = shell.run(&line.replace("URL", url));
        assert!(ran.code != 0 && !ran.stderr.contains("hunter2"), "{ran:?}");
    }
    let ran = shell.with("COUNTER_WRITE_BEHIND", url).run("get a b");
    assert!(ran.code == 2 && !ran.stderr.contains("hunter2"), "{ran:?}");
}

#[test]
fn an_empty_setting_that_says_where_counts_go_is_refused() {
    for name in ["CACHE", "WRITE_BEHIND", "JOURNAL_MODE", "ESCROW"] {
        assert_eq!(
            Shell::new()
                .with(&format!("COUNTER_{name}"), "")
                .ok("add a b"),
            "1\n"
        );
    }
    for name in ["DB", "TABLE_PREFIX", "TABLE_SCHEMA", "JOURNAL"] {
        let name = format!("COUNTER_{name}");
        let shell = Shell::new().with(&name, "");
        shell.run("add a b").fails(2, &format!("{name} is empty"));
        assert!(!shell.path("counters.db").exists());
        assert!(shell.ok("--help").contains("Usage"));
    }
    for option in ["--db", "--table-prefix", "--cache", "--journal"] {
        finish(Shell::new().start(&["add", "a", "b", option, ""])).fails(2, option);
    }
    let shell = Shell::new().with("COUNTER_DB", "");
    assert_eq!(shell.ok("add a b --db memory://"), "1\n");
}

#[test]
fn write_behind_that_is_both_off_and_needed_is_refused() {
    let off = || Shell::new().with("COUNTER_WRITE_BEHIND", "false");
    for (name, value) in [
        ("COUNTER_JOURNAL", "j"),
        ("COUNTER_JOURNAL_MODE", "synced"),
        ("COUNTER_ESCROW", "a=5"),
    ] {
        off()
            .with(name, value)
            .run("add a b")
            .fails(2, &format!("{name} needs it"));
    }
    off().run("add a b --escrow").fails(2, "--escrow needs it");
    off()
        .run("--journal j add a b")
        .fails(2, "--journal needs it");
    assert_eq!(off().ok("add a b"), "1\n");
    assert_eq!(off().ok("add a b --write-behind --journal j"), "1\n");
}

#[test]
fn with_json_an_error_is_an_object_with_its_kind() {
    let shell = Shell::new();
    let nowhere = format!("postgres://u@127.0.0.1:{}/x", free_port().unwrap());
    let error = shell.run(&format!("add a b --json --db {nowhere}")).json(1);
    assert_eq!(error["kind"], "not_applied");
    assert!(error["error"].as_str().unwrap().contains("cannot connect"));
    assert_eq!(shell.run("import absent --json").json(1)["kind"], "invalid");
    let error = shell.pipe("count a --json", b"b\n\n\xff\n").json(1);
    assert_eq!(error["kind"], "invalid");
    assert_eq!(
        ["counted", "lines", "lines_in_doubt"].map(|it| &error[it]),
        [1, 2, 0]
    );
    assert_eq!(shell.run("add --json").fails(2, "<NAME>"), "");
}
