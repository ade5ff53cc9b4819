//! `reserve`, `commit`, `cancel` and `reservations`.

use counter_check::servers::{Kind, shared_url};
use serde_json::json;

use crate::shell::{Shell, finish};

fn reserves_commits_and_cancels(shell: &Shell) {
    let reserve = |rest: &str| shell.run(&format!("reserve quota ann {rest} --cap 100 --ttl 1h"));
    assert_eq!(reserve("60 --as a").ok(), "40\n");
    assert_eq!(
        reserve("60 --as a --json").json(0),
        json!({"value": 0, "held": 60, "remaining": 40, "refused": null, "replay": true})
    );
    reserve("61 --as a").fails(1, "already open for 60");
    assert_eq!(reserve("41 --as b").fails(3, "held elsewhere"), "40\n");
    reserve("101 --as b").fails(3, "the cap would be passed");
    reserve("0 --as b").fails(1, "at least 1");
    reserve("-1 --as b").fails(1, "at least 1");
    assert_eq!(reserve("30 --as b").ok(), "10\n");
    assert_eq!(reserve("10 --as c").ok(), "0\n");
    shell
        .run("add quota ann --cap 100")
        .fails(3, "held elsewhere");
    assert_eq!(shell.ok("get quota ann --held"), "0\t100\t0\n");

    shell.run("commit quota ann -1 --as a").fails(1, "negative");
    assert_eq!(shell.ok("commit quota ann 45 --as a"), "45\n");
    assert_eq!(shell.ok("commit quota ann 45 --as a"), "45\n");
    assert_eq!(shell.ok("commit quota ann --as b"), "75\n");
    assert_eq!(shell.ok("list quota --held"), "ann\t75\t10\t0\n");
    for id in ["c", "c", "a", "early"] {
        assert_eq!(shell.ok(&format!("cancel quota ann --as {id}")), "");
    }
    shell.run("commit quota ann --as c").fails(3, "cancelled");
    shell
        .run("commit quota ann --as d")
        .fails(3, "no such reservation");
    reserve("1 --as a").fails(3, "a new id");
    reserve("1 --as early").fails(3, "has ended");
    assert_eq!(shell.ok("get quota ann --held"), "75\t0\t0\n");
    assert_eq!(shell.ok("get quota nobody --held"), "0\t0\t0\n");
}

fn ends_in_the_period_that_was_reserved(shell: &Shell) {
    let reserve = |id: &str, period: &str| {
        shell.ok(&format!(
            "reserve q 1 5 --cap 99 --ttl 1h --as {id} --period {period}"
        ))
    };
    for (id, period) in [("a", "2026-12-31"), ("a", "2026-12"), ("b", "2026-12-31")] {
        reserve(id, period);
    }
    for replay in [false, true] {
        assert_eq!(
            shell
                .run("commit q 1 7 --as a --period 2027-01-01 --json")
                .json(0),
            json!({"value": 7, "period": "2026-12-31", "late": false, "refused": null, "replay": replay})
        );
    }
    shell
        .run("cancel q 1 --as b --period 2027-01-01")
        .fails(0, "in 2026-12-31");
    shell.run("commit q 1 --as a").fails(1, "give the --period");

    reserve("nightly", "2026-12-30");
    reserve("nightly", "2026-12-31");
    for verb in ["commit", "cancel"] {
        let line = format!("{verb} q 1 --as nightly --period 2027-01-01");
        shell.run(&line).fails(1, "give the --period");
    }
    assert_eq!(
        shell.ok("show 1 q --held"),
        "q\t2026-12\t1\t0\t5\t0\nq\t2026-12-30\t1\t0\t5\t0\nq\t2026-12-31\t1\t7\t5\t0\n"
    );
}

fn in_each_way(shell: &Shell) {
    reserves_commits_and_cancels(shell);
    ends_in_the_period_that_was_reserved(shell);
}

#[test]
fn on_a_file() {
    in_each_way(&Shell::new());
}

#[test]
fn with_write_behind() {
    in_each_way(&Shell::new().with("COUNTER_WRITE_BEHIND", "true"));
}

#[test]
#[ignore = "needs PostgreSQL and Redis"]
fn through_a_cache() {
    in_each_way(&Shell::on(Kind::Postgres).with("COUNTER_CACHE", shared_url(Kind::Redis)));
}

#[test]
#[ignore = "needs MariaDB"]
fn on_mysql() {
    in_each_way(&Shell::on(Kind::Mysql));
}

#[test]
fn expiry_frees_or_charges_and_a_late_commit_says_so() {
    let shell = Shell::new();
    shell.ok("reserve q freed 5 --cap 9 --as job --ttl 1ms");
    shell.ok("reserve q charged 5 --cap 9 --as job --ttl 1ms --charge-on-expiry");
    shell.ok("maintain");
    assert_eq!(
        shell.ok("list q --held"),
        "charged\t5\t0\t5\nfreed\t0\t0\t0\n"
    );
    assert_eq!(
        shell.run("commit q freed 3 --as job").fails(0, "late"),
        "3\n"
    );
    let status = shell.ok("status");
    let counts = "open_reservations\t0\nexpired_reservations\t1\nlate_reservations\t1\n";
    assert!(status.contains(counts), "{status}");
    let late = shell.run("commit q charged 6 --as job --json").json(0);
    assert_eq!((&late["late"], &late["value"]), (&json!(true), &json!(6)));
}

#[test]
fn all_that_are_open_are_listed_and_can_be_cancelled() {
    let shell = Shell::new();
    let reserve = |id| json!({"action": "reserve", "name": "many", "id": id % 7, "as": id, "amount": 1, "cap": 999, "ttl": "1h"});
    for ids in [0..1_000, 1_000..1_001] {
        let batch = json!({"operations": Vec::from_iter(ids.map(reserve))});
        shell.pipe("apply", batch.to_string()).ok();
    }
    let one = "reserve one x 5 --cap 9 --ttl 48h --period 2026-12 --charge-on-expiry --as a\tb";
    finish(shell.command(one).spawn().unwrap()).ok();
    let line = shell.ok("reservations one");
    let (start, until) = line.trim_end().rsplit_once('\t').unwrap();
    assert_eq!(start, "one\t2026-12\tx\ta b\t5\tcharge");
    let left = jiff::Timestamp::now().duration_until(until.parse().unwrap());
    assert_eq!(left.as_hours(), 47);

    assert_eq!(shell.ok("reservations").lines().count(), 1_002);
    assert_eq!(shell.ok("reservations many --cancel-all"), "1001\n");
    assert_eq!(shell.run("reservations --json").json(0)["as"], "a\tb");
    assert_eq!(shell.ok("get many 0 --held"), "0\t0\t0\n");
}

#[test]
fn processes_that_race_reserve_no_more_than_the_cap() {
    let shell = Shell::new();
    shell.ok("set quota ann 1");
    let start = |id| {
        let line = format!("reserve quota ann 3 --cap 10 --ttl 1h --deadline 1m --as {id}");
        shell.command(&line).spawn().unwrap()
    };
    let racers = Vec::from_iter((0..8).map(start));
    let mut codes = Vec::from_iter(racers.into_iter().map(|it| finish(it).code));
    codes.sort_unstable();
    assert_eq!(codes, [0, 0, 0, 3, 3, 3, 3, 3]);
}
