//! A growing access log, counted by processes that are killed, against awk.
//!
//! `LOG_TEST_LINES` sets the size of the log, and `LOG_TEST_PROGRAM` the `counter` program.

use std::{
    env,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use counter_check::servers::Kind;
use jiff::Timestamp;

use super::append;
use crate::shell::{Shell, finish, wait_for};

const KILLS: usize = 10;
/// 2026-11-01 in UTC. The log spans that month and the next.
const START: i64 = 1_793_491_200;
const SECONDS: i64 = 61 * 86_400;
const COUNTS: [(&str, &str); 3] = [
    ("views", "--per day"),
    ("total", "--per day --fixed-id site"),
    ("visitors", "--per day --fixed-id site --member ip"),
];
/// Gives each line its date, and its path without the query.
const FIELDS: &str = r#"{
    split(substr($4, 2), t, "[/:]"); month = t[3] "-" (t[2] == "Nov" ? 11 : 12); day = month "-" t[1]
    path = $7; sub(/\?.*/, "", path)
}"#;

fn access_log(lines: usize) -> String {
    let mut random = fastrand::Rng::with_seed(19);
    // Low numbers are the popular ones.
    let mut skewed = |count: usize| (random.f64().powi(3) * count as f64) as usize;
    let line = |at: usize| {
        let time = Timestamp::from_second(START + SECONDS * at as i64 / lines as i64).unwrap();
        let (visitor, page) = (skewed(lines / 10), skewed(lines / 100));
        format!(
            "10.{}.{}.{} - - [{} +0000] \"GET /post/{page}{} HTTP/1.1\" 200 {} \"-\" \"Mozilla/5.0 (X11)\"\n",
            visitor >> 16,
            (visitor >> 8) & 255,
            visitor & 255,
            time.strftime("%d/%b/%Y:%H:%M:%S"),
            ["", "?from=feed"][skewed(2)],
            skewed(9_000),
        )
    };
    (0..lines).map(line).collect()
}

fn counter(shell: &Shell, line: &str) -> Command {
    let usual = shell.command(line);
    let Some(program) = env::var_os("LOG_TEST_PROGRAM") else {
        return usual;
    };
    let mut command = Command::new(program);
    command
        .args(usual.get_args())
        .current_dir(shell.path(""))
        .env_clear();
    command.envs(
        usual
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn ask(shell: &Shell, line: &str) -> String {
    finish(counter(shell, line).spawn().unwrap()).ok()
}

fn awk(shell: &Shell, program: &str, then: &str) -> String {
    let mut command = Command::new("sh");
    let script = format!("awk \"$0\" log | {then}");
    command.args(["-c", &script, &format!("{FIELDS} {program}")]);
    command.current_dir(shell.path("")).env("LC_ALL", "C");
    let text = finish(command.stdout(Stdio::piped()).spawn().unwrap()).ok();
    assert!(!text.is_empty(), "{program}");
    text
}

fn gives_what_awk_gives(shell: &Shell) {
    let lines = env::var("LOG_TEST_LINES").map_or(30_000, |it| it.parse().unwrap());
    let log = access_log(lines);
    let count = |(name, options): (&str, &str), mode: &str| {
        format!("count {name} log {mode} --format combined {options}")
    };
    ask(shell, "set other a 1");
    let mut random = fastrand::Rng::with_seed(7);
    // These are cut in the middle of lines.
    let mut pieces = log.as_bytes().chunks(log.len() / (2 * KILLS + 1));
    for _ in 0..KILLS {
        append(shell, "log", pieces.next().unwrap());
        let before = ask(shell, "list count:positions");
        let children = COUNTS.map(|it| counter(shell, &count(it, "--follow")).spawn().unwrap());
        wait_for("some counting", || {
            ask(shell, "list count:positions") != before
        });
        append(shell, "log", pieces.next().unwrap());
        for mut child in children {
            thread::sleep(Duration::from_millis(random.u64(..100)));
            child.kill().unwrap();
            // It has no exit code, unless it had failed before.
            finish(child).fails(-1, "");
        }
    }
    pieces.for_each(|piece| append(shell, "log", piece));
    for it in COUNTS {
        ask(shell, &count(it, "--resume"));
    }

    assert_eq!(
        ask(
            shell,
            "get total site --from 2026-11-01 --to 2026-12-31 --series"
        ),
        awk(
            shell,
            r#"{ n[day]++ } END { for (d in n) print d "\t" n[d] }"#,
            "sort"
        )
    );
    for week in 0..8 {
        let [from, to] = [1, 7].map(|day| {
            let time = Timestamp::from_second(START + (week * 7 + day) * 86_400);
            time.unwrap().strftime("%Y-%m-%d").to_string()
        });
        let program = format!(
            r#"day >= "{from}" && day <= "{to}" {{ n[path]++ }} END {{ for (p in n) print p "\t" n[p] }}"#
        );
        assert_eq!(
            ask(shell, &format!("top views --from {from} --to {to} -n 10")),
            awk(shell, &program, "sort -k2,2nr -k1,1 | sed -n 1,10p")
        );
    }
    for (month, last) in [("2026-11", 30), ("2026-12", 31)] {
        let program = format!(r#"month == "{month}" && !seen[$1]++ {{ n++ }} END {{ print n }}"#);
        assert_eq!(
            ask(
                shell,
                &format!("distinct visitors site --from {month}-01 --to {month}-{last}")
            ),
            awk(shell, &program, "cat")
        );
    }
}

#[test]
fn a_log_counted_through_ten_kills_on_sqlite() {
    gives_what_awk_gives(&Shell::new());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_log_counted_through_ten_kills_on_postgres() {
    gives_what_awk_gives(&Shell::on(Kind::Postgres));
}

#[test]
#[ignore = "needs MariaDB or MySQL"]
fn a_log_counted_through_ten_kills_on_mysql() {
    gives_what_awk_gives(&Shell::on(Kind::Mysql));
}
