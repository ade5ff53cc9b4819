//! Ranges, old periods and changes.

use counter_check::servers::Kind;

use crate::shell::Shell;

fn fill(shell: &Shell) {
    let rows = "name,period,id,value\n\
        views,2026-12-01,a,4\nviews,2026-12-02,a,4\nviews,2026-12-03,a,4\nviews,2026-12-02,b,5\n\
        views,2026-12-02T05+00:00,b,100\nviews,2026-W49,b,100\nviews,own,b,100\nlikes,,a,1\n";
    shell.pipe("import -", rows).ok();
}

const DAYS: &str = "--from 2026-12-01 --to 2026-12-03";

#[test]
fn a_range_takes_only_periods_of_its_kind() {
    let shell = Shell::new();
    fill(&shell);
    assert_eq!(shell.ok(&format!("get views b {DAYS}")), "5\n");
    assert_eq!(
        shell.ok(&format!("get views b {DAYS} --series")),
        "2026-12-01\t0\n2026-12-02\t5\n2026-12-03\t0\n"
    );
    assert_eq!(shell.ok(&format!("top views {DAYS} -n 1")), "a\t12\n");
    assert_eq!(shell.ok(&format!("list views {DAYS}")), "a\t12\nb\t5\n");
    assert_eq!(
        shell.ok(&format!("list views {DAYS} --prefix b --json")),
        "{\"id\":\"b\",\"value\":5}\n"
    );
    assert_eq!(shell.ok("names"), "likes\nviews\n");
    assert_eq!(
        shell.ok("periods views"),
        "2026-12-02T05+00:00\n2026-12-01\n2026-12-02\n2026-12-03\n2026-W49\nown\n"
    );
    shell
        .run("top views --from 2026-12 --to 2026-12-03")
        .fails(1, "one kind");
    shell.run("get views a --series").fails(1, "needs a range");
    shell.run("get views a --last 7").fails(2, "like 24h");
    for listing in ["top views", "list views"] {
        assert_eq!(shell.run(listing).fails(0, "give --period"), "");
    }

    shell.ok(&format!("set views a {} --period 2026-12-01", i64::MAX));
    for command in ["get views a", "top views", "list views"] {
        shell.run(&format!("{command} {DAYS}")).fails(1, "overflow");
    }
}

#[test]
fn a_member_of_several_days_is_one() {
    let shell = Shell::new();
    for (day, guest) in [(1, "bo"), (2, "cy"), (3, "di")] {
        for member in ["ann", guest] {
            shell.ok(&format!("join seen site {member} --period 2026-12-0{day}"));
        }
    }
    assert_eq!(shell.ok(&format!("distinct seen site {DAYS}")), "4\n");
    assert_eq!(shell.ok("purge seen --before 2026-12-03 --members"), "2\n");
    assert_eq!(shell.ok(&format!("distinct seen site {DAYS}")), "2\n");
    assert_eq!(shell.ok(&format!("get seen site {DAYS}")), "6\n");
}

#[test]
fn one_add_counts_in_several_periods_of_a_zone_that_the_system_lacks() {
    let shell = Shell::new();
    std::fs::create_dir(shell.path("no-zones")).unwrap();
    let zones = shell.path("no-zones").display().to_string();
    let shell = shell.with("TZDIR", zones);
    assert_eq!(
        shell.ok("add views a 3 --per hour,day,all --zone Asia/Kolkata"),
        "3\n"
    );
    assert!(shell.ok("periods views").contains("+05:30\n"));
    for range in [
        "",
        "--last 2h --zone Asia/Kolkata",
        "--last 2d --zone Asia/Kolkata",
    ] {
        assert_eq!(shell.ok(format!("get views a {range}").trim()), "3\n");
    }
}

#[test]
fn old_periods_of_one_kind_are_purged() {
    let shell = Shell::new();
    fill(&shell);
    assert_eq!(shell.ok("purge views --before 2026-12-03 --dry-run"), "3\n");
    assert_eq!(shell.ok("purge views --before 2026-12-03"), "3\n");
    shell.run("purge views --before own").fails(1, "is none");
    shell.ok("add views now --per day");
    assert_eq!(shell.ok("purge views --keep 2d"), "1\n");
    let shell = shell.with("COUNTER_RETENTION", "views=1w");
    assert!(shell.ok("maintain").contains("counters\t1"));
    let periods = shell.ok("periods views");
    assert_eq!(periods.lines().count(), 3, "{periods}");
    assert!(periods.starts_with("2026-12-02T05+00:00\n") && periods.ends_with("own\n"));
}

fn changes_come_until_they_are_written(shell: Shell, elsewhere: Shell) {
    for line in [
        "add spend a 5 --period 2026-12",
        "add spend b 1",
        "add other a",
    ] {
        shell.ok(line);
    }
    #[cfg(target_os = "linux")]
    {
        let mut to_a_full_disk = shell.command("changes spend --as billing");
        to_a_full_disk.stdout(std::fs::File::create("/dev/full").unwrap());
        assert_eq!(to_a_full_disk.output().unwrap().status.code(), Some(1));
    }
    assert_eq!(shell.ok("changes spend --as billing").lines().count(), 2);
    assert_eq!(shell.ok("changes spend --as billing"), "");
    shell.ok("add spend a 2 --period 2026-12");
    shell.ok("remove spend b");
    shell.ok("maintain");

    elsewhere.pipe("restore -", shell.ok("dump")).ok();
    for shell in [&shell, &elsewhere] {
        assert_eq!(shell.ok("changes spend --as billing --period 2026-11"), "");
        assert_eq!(
            shell.ok("changes spend --as billing"),
            "-\tb\t-\n2026-12\ta\t7\n"
        );
    }
    assert!(shell.ok("consumers").starts_with("spend\tbilling\tidle\t"));
    shell.ok("consumers spend --delete billing");
    assert_eq!(shell.ok("consumers"), "");
    shell
        .run("consumers spend --delete billing")
        .fails(1, "no consumer");
    assert_eq!(shell.ok("changes spend --as billing"), "2026-12\ta\t7\n");
}

#[test]
fn changes_on_sqlite() {
    changes_come_until_they_are_written(Shell::new(), Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB or MySQL"]
fn changes_on_postgres_and_mysql() {
    changes_come_until_they_are_written(Shell::on(Kind::Postgres), Shell::on(Kind::Mysql));
    changes_come_until_they_are_written(Shell::on(Kind::Mysql), Shell::on(Kind::Postgres));
}
