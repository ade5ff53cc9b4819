//! Each command either works across partitions, or refuses before it changes anything.

use counter_check::servers::Proxy;

use super::{safe_server, shell_on};
use crate::shell::Shell;

#[test]
#[ignore = "needs Redis"]
fn commands_print_what_they_print_on_sql() {
    let server = safe_server().start().unwrap();
    let (redis, sql) = (shell_on(&server, 16), Shell::new());
    let lines = String::from_iter((0..3_000).map(|it| format!("page{}\n", it * it % 1_201)));
    let events = (0..300).map(|it| {
        format!(
            "{{\"id\":{},\"who\":{},\"at\":\"2026-12-2{}T10:00:00Z\"}}\n",
            it % 40,
            it % 7,
            it % 3
        )
    });
    let events = String::from_iter(events);
    for shell in [&redis, &sql] {
        shell.save("lines", &lines);
        shell.save("events", &events);
    }
    let reserve = (0..12).map(|id| format!("reserve quota {id} 5 --cap 9 --as job --ttl 1h"));
    let script = "count views lines
        count views lines --write-behind
        count capped lines --cap 3
        count capped lines --cap 7 --write-behind
        count daily events --format json --id id --time at --per day,month,all
        count daily events --format json --id id --time at --per day,all --write-behind
        count people events --format json --id id --time at --per day,all --member who
        add views page1 5 --token paid
        add views page1 5 --token paid
        token paid
        join draw 1 ann
        leave people 3 3
        set views page4 77
        remove views page9
        commit quota 1 --as job
        cancel quota 2 --as job
        reservations --cancel-all
        list quota --held
        throttle mail ann --rate 1/1h
        top views -n 20
        list capped
        top daily --from 2026-12-20 --to 2026-12-22
        get daily 7 --from 2026-12-20 --to 2026-12-22 --series
        distinct people 7 --from 2026-12-20 --to 2026-12-22
        members people 7
        is-member people 0 1 2 7 14
        periods daily
        changes daily --as search --period 2026-12
        consumers daily --delete search
        show 7
        erase 2
        forget 8
        add tagged {a}1
        move tagged {a}1 {a}2
        purge people --period 2026-12-21 --members
        purge daily --before 2026-12-22
        purge views --all-time --prefix page1 --write-behind
        purge limiter:buckets --all-time
        flush
        drain
        writers
        names
        export --values-only";
    for line in reserve.chain(script.lines().map(|it| it.trim().to_owned())) {
        let (found, expected) = (redis.run(&line), sql.run(&line));
        assert_eq!((found.code, expected.code), (0, 0), "{line}: {found:?}");
        assert_eq!(found.stdout, expected.stdout, "{line}");
    }
    redis.ok("maintain");
    let (status, expected) = (
        redis.run("status --json").json(0),
        sql.run("status --json").json(0),
    );
    let partitions = status["by_partition"].as_array().unwrap();
    let estimates = partitions
        .iter()
        .filter(|it| it["counters_estimated"] == true)
        .count();
    let [found, expected] = [&status, &expected].map(|it| it["counters"].as_u64().unwrap());
    // Each of the three counts with write-behind has left a row in every partition.
    assert!(found.abs_diff(expected) <= 3 * estimates as u64, "{status}");
    assert_eq!(
        (partitions.len(), &status["primaries"][0]["counters"]),
        (16, &found.into())
    );
    let line = format!(
        "primary\t127.0.0.1:{}\t100% of an even share\t",
        server.port()
    );
    assert!(redis.ok("status").contains(&line));
    assert!(redis.ok("doctor").contains("all of its 16 partitions"));
}

#[test]
#[ignore = "needs Redis"]
fn what_redis_cannot_serve_is_refused_before_a_store_is_made() {
    let server = safe_server().start().unwrap();
    server
        .tell(&["ACL", "SETUSER", "app", "on", ">hunter2", "~*", "+@all"])
        .unwrap();
    let url = server.url().replace("//", "//app:hunter2@");
    let shell = Shell::new().with("COUNTER_DB", format!("{url}?partitions=16"));
    shell.save("log", "a\nb\n");
    for (line, cause) in [
        ("reconcile views --query x", "needs a SQL database"),
        ("view", "needs a SQL database"),
        ("index views --dry-run", "needs a SQL database"),
        ("schema", "needs a SQL database"),
        ("migrate", "needs a SQL database"),
        ("add views a --cap 5 --escrow", "no escrow"),
        (&format!("add views a --cache {url}"), "take the cache out"),
        (&format!("doctor --cache {url}"), "problems found"),
        ("count views log --resume", "partitions=1"),
        ("count views log --follow", "partitions=1"),
        ("get views a", "no store"),
        ("dump", "no store"),
        ("status", "no store"),
        (
            "add views a --db redis://app:hunter2@127.0.0.1:1?nonsense=1",
            "nonsense",
        ),
    ] {
        let ran = shell.run(line);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
        ran.fails(1, cause);
        assert_eq!(server.ask::<u64>(&["DBSIZE"]).unwrap(), 0, "{line}");
    }
    assert!(!shell.run("add views a").stderr.contains("hunter2"));
    let both = r#"{"operations":[{"action":"remove","name":"views","id":"a"},{"action":"remove","name":"views","id":"b"}]}"#;
    shell.pipe("apply", both).fails(1, "different partitions");
    shell.run("move views a b").fails(1, "different partitions");
    assert_eq!(shell.ok("list views"), "a\t1\n");
}

#[test]
#[ignore = "needs Redis"]
fn a_log_is_resumed_in_a_store_of_one_partition() {
    let server = safe_server().start().unwrap();
    let shell = shell_on(&server, 1);
    for (log, counted) in [("a\nb\n", "2\n"), ("a\nb\n", "0\n"), ("a\nb\na\n", "1\n")] {
        shell.save("log", log);
        assert_eq!(shell.ok("count views log --resume"), counted);
    }
    assert_eq!(shell.ok("list views"), "a\t2\nb\t1\n");
}

#[test]
#[ignore = "needs Redis"]
fn a_lost_reply_doubles_no_count() {
    let server = safe_server().start().unwrap();
    let lines = String::from_iter((0..900).map(|it| format!("page{}\n", it % 300)));
    for (name, options, total) in [
        ("plain", "", 900),
        ("capped", " --cap 99", 900),
        ("buffered", " --write-behind", 900),
    ] {
        let proxy = Proxy::to(&server.url()).unwrap();
        let shell = Shell::new().with("COUNTER_DB", format!("{}?partitions=8", proxy.url()));
        proxy.drop_reply_to(format!("{name}\0\0page"));
        let ran = shell.pipe(&format!("count {name}{options}"), &lines);
        assert_eq!(
            (ran.fails(0, ""), proxy.fired().dropped_replies),
            ("900\n".into(), 1)
        );
        assert_eq!(shell.total(name), total);
    }
}
