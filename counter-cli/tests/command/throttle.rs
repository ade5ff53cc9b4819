//! `counter throttle`.

use counter_check::servers::Kind;
use serde_json::json;

use crate::shell::{Shell, finish};

fn admits_a_burst_and_then_tells_the_wait(shell: &Shell) {
    let run = |rest: &str| shell.run(&format!("throttle logins {rest}"));
    assert_eq!(run("ann --rate 2/100h --cost 0").ok(), "2\n");
    assert_eq!(run("ann --rate 2/100h").ok(), "1\n");
    assert_eq!(run("ann --rate 2/100h").ok(), "0\n");
    let wait = run("ann --rate 2/100h").fails(3, "try again in");
    let hours = wait.trim().parse::<f64>().unwrap() / 3_600.0;
    assert!(49.0 < hours && hours <= 50.0, "{wait}");
    assert_eq!(run("ann --rate 2/100h --json").json(3)["refused"], "rate");

    assert_eq!(run("bo --rate 2/100h --burst 9 --cost 4").ok(), "5\n");
    assert_eq!(run("cy --rate 2/100h --cost 3").fails(3, "never fit"), "");
    let never = run("cy --rate 2/100h --cost 3 --json").json(3);
    assert_eq!(never["retry_after_seconds"], json!(null));
}

#[test]
fn on_a_file() {
    admits_a_burst_and_then_tells_the_wait(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn on_servers() {
    admits_a_burst_and_then_tells_the_wait(&Shell::on(Kind::Postgres));
    admits_a_burst_and_then_tells_the_wait(&Shell::on(Kind::Mysql));
}

#[test]
fn a_bad_limit_makes_no_store() {
    let shell = Shell::new();
    shell.run("throttle a b --rate 5").fails(2, "--rate");
    shell.run("throttle a b --rate 0/1s").fails(2, "--rate");
    shell
        .run("throttle a b --rate 5/1h --cost -1")
        .fails(2, "--cost");
    assert!(!shell.path("counters.db").exists());
    shell
        .run("throttle a b --rate 5/1h --burst 0")
        .fails(1, "burst");
}

#[test]
fn processes_that_race_are_admitted_up_to_the_burst() {
    let shell = Shell::new();
    let line = "throttle mail ann --rate 4/100h --deadline 1m";
    shell.ok(line);
    let racers = Vec::from_iter((0..8).map(|_| shell.command(line).spawn().unwrap()));
    let mut codes = Vec::from_iter(racers.into_iter().map(|it| finish(it).code));
    codes.sort_unstable();
    assert_eq!(codes, [0, 0, 0, 3, 3, 3, 3, 3]);
}
