//! `count` while its database loses replies, restarts or fails over.

use std::{io::Write, process::Child};

use counter_check::servers::{Kind, Proxy, Server, ServerConfig, shared_url, unique_prefix};

use crate::shell::{Shell, ask, finish, wait_for};

const STACKS: [&str; 5] = [
    "",
    " --cap 3",
    " --write-behind",
    " --write-behind --cap 3",
    " --escrow --max-hold 1 --cap 3",
];

fn send(child: &Child, lines: &str) {
    child
        .stdin
        .as_ref()
        .unwrap()
        .write_all(lines.as_bytes())
        .unwrap();
}

/// One count for each stack, under a name of its own, with a first line stored.
fn start_all(shell: &Shell) -> Vec<Child> {
    let start = |(name, stack)| {
        let child = shell
            .command(&format!("count {name}{stack}"))
            .spawn()
            .unwrap();
        send(&child, "a\n");
        shell.wait_until(&format!("get {name} a"), "1\n");
        child
    };
    STACKS.iter().enumerate().map(start).collect()
}

/// Each has been sent five lines in all.
fn assert_exact(shell: &Shell, counts: Vec<Child>) {
    for (name, (child, stack)) in counts.into_iter().zip(STACKS).enumerate() {
        let total = if stack.contains("--cap") {
            "3\n"
        } else {
            "5\n"
        };
        assert_eq!(finish(child).fails(0, ""), total, "{stack}");
        assert_eq!(shell.ok(&format!("get {name} a")), total, "{stack}");
    }
}

fn rides_through_a_restart(kind: Kind) {
    let mut server = Server::start(kind).unwrap();
    let shell = Shell::new().with("COUNTER_DB", server.url());
    let mut counts = start_all(&shell);
    server.kill().unwrap();
    counts.iter().for_each(|child| send(child, "a\na\na\na\n"));
    counts.iter_mut().for_each(|child| drop(child.stdin.take()));
    shell.run("get 0 a").fails(1, "cannot connect");
    server.restart().unwrap();
    assert_exact(&shell, counts);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn count_rides_through_a_restart_of_postgres() {
    rides_through_a_restart(Kind::Postgres);
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn count_rides_through_a_restart_of_mysql() {
    rides_through_a_restart(Kind::Mysql);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn count_rides_through_a_failover_behind_pgbouncer() {
    let mut primary = Server::start(Kind::Postgres).unwrap();
    let mut standby = primary.standby().unwrap();
    let mut pooler = ServerConfig::pgbouncer_for(primary.url()).start().unwrap();
    let shell = Shell::new().with("COUNTER_DB", pooler.url());
    let counts = start_all(&shell);
    // A standby that lags would lose commits, which no client can help.
    let position = |server: &Server, function| ask(&server.url(), function);
    wait_for("the standby", || {
        position(&primary, "SELECT pg_current_wal_flush_lsn()::text")
            == position(&standby, "SELECT pg_last_wal_replay_lsn()::text")
    });
    primary.kill().unwrap();
    pooler.repoint(standby.url()).unwrap();
    counts.iter().for_each(|child| send(child, "a\na\na\na\n"));
    wait_for("a client on the standby", || {
        let others = "SELECT count(*)::text FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        position(&standby, others) != "0"
    });
    standby.promote().unwrap();
    assert_exact(&shell, counts);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_reply_of_postgres_counts_once() {
    for stack in STACKS {
        let proxy = Proxy::to(&shared_url(Kind::Postgres)).unwrap();
        let shell = Shell::new()
            .with("COUNTER_DB", proxy.url())
            .with("COUNTER_TABLE_PREFIX", unique_prefix());
        let child = shell
            .command(&format!("count hits{stack}"))
            .spawn()
            .unwrap();
        for (losses, total) in [(0, "1\n"), (1, "2\n"), (2, "3\n")] {
            if losses > 0 {
                // The request that names the counter is the commit.
                proxy.drop_reply_to("hits");
            }
            send(&child, "a\n");
            wait_for("the lost reply", || proxy.fired().dropped_replies == losses);
            shell.wait_until("get hits a", total);
        }
        assert_eq!(finish(child).fails(0, ""), "3\n", "{stack}");
        assert_eq!(shell.ok("get hits a"), "3\n", "{stack}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn past_its_deadline_without_postgres_count_says_how_far_it_came() {
    for stack in ["", " --journal-mode none"] {
        let proxy = Proxy::to(&shared_url(Kind::Postgres)).unwrap();
        let shell = Shell::new()
            .with("COUNTER_DB", proxy.url())
            .with("COUNTER_TABLE_PREFIX", unique_prefix());
        shell.ok("add hits z");
        let child = shell
            .command(&format!("count hits --json --deadline 3s{stack}"))
            .spawn()
            .unwrap();
        send(&child, "a\n");
        shell.wait_until("get hits a", "1\n");
        drop(proxy);
        send(&child, "b\n");
        let error = finish(child).json(1);
        assert_eq!(
            error["kind"], "outcome_unknown",
            "a repeat would count a twice: {error}"
        );
        match stack {
            "" => assert_eq!([&error["counted"], &error["lines"]], [1, 1]),
            _ => assert!(
                ["unsent", "in_doubt"]
                    .iter()
                    .any(|it| error[it][0]["id"] == "b"),
                "{error}"
            ),
        }
    }
}
