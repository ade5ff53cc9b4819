//! Two counts through PgBouncer, while an operator cancels, terminates, locks and restarts.
//!
//! `COUNTER_TEST_LINES` sets how many lines each counts, and `COUNTER_TEST_INPUT` names a file to
//! take them from.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    process::Child,
    sync::mpsc::{self, Sender},
    thread::{self, Scope},
    time::{Duration, Instant},
};

use counter_check::servers::{Kind, Server, ServerConfig};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use crate::shell::{Shell, finish, wait_for};

/// The input is let in by this many parts, with faults after each but the last.
const PARTS: usize = 25;
const CANCELLED: &str = "canceling statement due to user request";
const TERMINATED: &str = "terminating connection due to administrator command";

fn input() -> Vec<String> {
    let size = env::var("COUNTER_TEST_LINES")
        .ok()
        .map(|size| size.parse().unwrap());
    let Some(path) = env::var_os("COUNTER_TEST_INPUT") else {
        let mut random = fastrand::Rng::with_seed(13);
        // A few pages are hot, and most are rare.
        let page = |_| format!("/wiki/é😀'{}", 20_000_f64.powf(random.f64()) as u32);
        return (0..size.unwrap_or(100_000)).map(page).collect();
    };
    let text = fs::read_to_string(path).unwrap();
    let lines = text
        .lines()
        .filter(|line| !line.is_empty())
        .map(str::to_owned);
    match size {
        Some(size) => lines.cycle().take(size).collect(),
        None => lines.collect(),
    }
}

/// A running count, whose input is written by a thread, so that a stalled one holds nothing up.
struct Count {
    child: Child,
    input: Sender<String>,
}

impl Count {
    fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        shell: &Shell,
        line: &str,
        log: &str,
    ) -> Self {
        let log = fs::File::create(shell.path(log)).unwrap();
        let mut child = shell.command(line).stderr(log).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let (input, parts) = mpsc::channel::<String>();
        scope.spawn(move || {
            parts
                .iter()
                .try_for_each(|part| stdin.write_all(part.as_bytes()))
        });
        Self { child, input }
    }
}

struct Operator {
    runtime: tokio::runtime::Runtime,
    locker: PgConnection,
    signaller: PgConnection,
}

impl Operator {
    fn connect(server: &Server) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let url = format!("{}?application_name=operator", server.url());
        let connect = || runtime.block_on(PgConnection::connect(&url)).unwrap();
        let (locker, signaller) = (connect(), connect());
        Self {
            runtime,
            locker,
            signaller,
        }
    }

    fn in_locker(&mut self, statement: &'static str) {
        self.runtime
            .block_on(sqlx::raw_sql(statement).execute(&mut self.locker))
            .unwrap();
    }

    /// Calls the function on the counts' backends that meet the condition, and tells on how many.
    fn signal(&mut self, function: &str, condition: &str) -> i64 {
        let query = format!(
            "SELECT count(*) FILTER (WHERE {function}) FROM pg_stat_activity \
             WHERE backend_type = 'client backend' AND application_name <> 'operator' AND {condition}"
        );
        let row = sqlx::raw_sql(AssertSqlSafe(query)).fetch_one(&mut self.signaller);
        self.runtime.block_on(row).unwrap().get(0)
    }

    /// Locks the rows that no count has at the moment, and so takes part in no deadlock.
    fn lock_rows(&mut self) {
        self.in_locker("BEGIN; SELECT count(*) FROM (SELECT FROM counter_values FOR UPDATE SKIP LOCKED) AS locked");
    }

    /// Goes on until the function has met a backend that waits for the operator's locks.
    fn hit_a_blocked_backend(&mut self, function: &str) {
        let blocked = "pg_blocking_pids(pid) && ARRAY(SELECT pid FROM pg_stat_activity WHERE application_name = 'operator')";
        wait_for("a count that waits for a locked row", || {
            self.signal(function, blocked) > 0
        });
    }

    fn strike_at_random(&mut self, random: &mut fastrand::Rng) {
        let end = Instant::now() + Duration::from_millis(random.u64(100..500));
        while Instant::now() < end {
            let function = if random.u8(..4) == 0 {
                "pg_terminate_backend(pid)"
            } else {
                "pg_cancel_backend(pid)"
            };
            self.signal(function, "state <> 'idle' AND random() < 0.5");
            thread::sleep(Duration::from_millis(random.u64(..20)));
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn two_counts_through_pgbouncer_are_exact_under_an_operators_faults() {
    let lines = input();
    assert!(
        lines.len() >= 100 * PARTS,
        "too few lines to meet every fault"
    );
    // While it logs a statement, a COMMIT that has succeeded can still be answered with a cancel.
    let config = ServerConfig::new(Kind::Postgres).setting("log_min_duration_statement", 1);
    let mut server = config
        .setting("log_parameter_max_length", 0)
        .start()
        .unwrap();
    let pooler = ServerConfig::pgbouncer_for(server.url()).start().unwrap();
    let shell = Shell::new().with("COUNTER_DB", pooler.url());
    let logs = || ["plain", "buffered"].map(|log| fs::read_to_string(shell.path(log)).unwrap());
    let (mut random, mut server_log) = (fastrand::Rng::with_seed(13), String::new());
    // Every part has this line, so a row that the operator locks is wanted by both.
    let hot = &lines[0];
    let mut totals = BTreeMap::<&str, i64>::new();

    thread::scope(|scope| {
        let mut counts = [
            ("count hits", "plain"),
            ("count hits --write-behind", "buffered"),
        ]
        .map(|(line, log)| Count::start(scope, &shell, line, log));
        let mut operator = Operator::connect(&server);
        let mut sent = 0;
        for (number, part) in lines.chunks(lines.len().div_ceil(PARTS)).enumerate() {
            for count in &mut counts {
                assert!(count.child.try_wait().unwrap().is_none(), "{:#?}", logs());
            }
            let aimed = [
                (1, "pg_cancel_backend(pid)", CANCELLED),
                (2, "pg_terminate_backend(pid)", TERMINATED),
            ];
            let aimed = aimed.into_iter().find(|(turn, ..)| number % 8 == *turn);
            if aimed.is_some() {
                // With all that was sent stored, every row is there to be locked.
                wait_for("both counts to catch up", || {
                    shell.run("list hits").sum() == Some(2 * sent)
                });
            }
            if aimed.is_some() || (number > 0 && random.bool()) {
                operator.lock_rows();
            }
            let part = Vec::from_iter(part.iter().chain([hot]).map(String::as_str));
            part.iter()
                .for_each(|line| *totals.entry(line).or_default() += 2);
            sent += part.len() as i64;
            for count in &counts {
                count.input.send(part.join("\n") + "\n").unwrap();
            }
            if let Some((_, function, sign)) = aimed {
                let before = server.log().matches(sign).count();
                wait_for(sign, || {
                    operator.hit_a_blocked_backend(function);
                    server.log().matches(sign).count() > before
                });
            }
            if number == PARTS / 2 {
                wait_for("a count at work", || {
                    operator.signal("true", "query <> ''") > 0
                });
                server_log = server.log();
                server.restart().unwrap();
                operator = Operator::connect(&server);
            }
            if number > 0 && number < PARTS - 1 {
                operator.strike_at_random(&mut random);
            }
            operator.in_locker("ROLLBACK");
        }
        for Count { child, input } in counts {
            drop(input);
            let ran = finish(child);
            assert_eq!(
                (ran.code, ran.stdout),
                (0, format!("{sent}\n")),
                "{:#?}",
                logs()
            );
        }
    });

    assert!(server.log().contains("automatic recovery in progress"));
    server_log += &server.log();
    let [cancels, terminations] = [CANCELLED, TERMINATED].map(|it| server_log.matches(it).count());
    println!(
        "{} lines twice, {} ids, {cancels} cancels, {terminations} terminations",
        lines.len(),
        totals.len()
    );
    assert!(cancels >= 3 && terminations >= 3);
    let stored = shell.ok("list hits");
    let expected = Vec::from_iter(totals.iter().map(|(id, total)| format!("{id}\t{total}")));
    let wrong = stored
        .lines()
        .zip(&expected)
        .find(|(stored, expected)| stored != expected);
    assert_eq!((wrong, stored.lines().count()), (None, expected.len()));
}
