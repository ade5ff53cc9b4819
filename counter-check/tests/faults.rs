//! The fault suite as its users run it, on a short schedule.

use std::{
    fs,
    path::Path,
    process::{Command, Output},
    sync::{Mutex, PoisonError},
};

use serde_json::Value;

const COMMAND: &str = env!("CARGO_BIN_EXE_counter-check");

// Write-behind keeps its times only while a flush is shorter than its interval. In a debug build, the
// full load of several processes keeps SQLite's lock and escrow's rows too busy for that.
const LIGHT: &str = "--workload hits,rivals";
const LIGHT_ESCROW: &str = "--subject escrow --workload hits,capped --rate 200";

fn run(program: &Path, arguments: &str, folder: &Path) -> Output {
    // Each run keeps two cores busy, and its calls have short deadlines.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(program);
    command
        .args(arguments.split(' '))
        .current_dir(folder)
        .output()
        .unwrap()
}

/// The runs of a suite that passes.
fn faults(arguments: &str, folder: &Path) -> Vec<Value> {
    let arguments = format!("faults --json --duration 700ms --rate 1000 {arguments}");
    let output = run(COMMAND.as_ref(), &arguments, folder);
    let (out, told) = (
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    let summaries = Vec::from_iter(out.lines().filter(|line| line.contains("\"summary\": \"")));
    assert!(output.status.success(), "{told}\n{summaries:#?}");
    let report: Value = serde_json::from_str(&out).unwrap();
    let runs = report["runs"].as_array().unwrap().clone();
    for run in &runs {
        assert!(run["fault"] == "none" || run["faults_fired"] != 0, "{run}");
    }
    runs
}

fn faults_anywhere(arguments: &str) -> Vec<Value> {
    faults(arguments, tempfile::tempdir().unwrap().path())
}

#[test]
fn killed_clients_lose_counts_only_without_a_journal() {
    let runs = [
        "--subject sql,write-behind-alone,synced-alone",
        &format!("--subject written {LIGHT}"),
        LIGHT_ESCROW,
    ];
    let runs =
        runs.map(|it| faults_anywhere(&format!("{it} --fault kill-client --duration 1500ms")));
    let lost = Vec::from_iter(runs.concat().iter().map(|run| run["lost"] != 0));
    assert_eq!(lost[..4], [false, true, false, false]);
}

#[test]
fn paused_clients_keep_every_promise() {
    let runs = ["--subject sql,written-alone", LIGHT_ESCROW];
    let runs = runs.map(|it| faults_anywhere(&format!("{it} --fault pause-client")));
    assert_eq!(runs.concat().len(), 3);
}

#[test]
fn write_behind_as_it_comes_loses_nothing_in_kills() {
    let runs = faults_anywhere("--subject defaults --fault kill-client --duration 2s");
    assert!(
        runs[0]["lost"] == 0 && runs[0]["doubled"] == 0,
        "{}",
        runs[0]
    );
}

#[test]
#[ignore = "needs PostgreSQL, MariaDB and Redis"]
fn a_restore_under_live_writers_costs_only_what_it_takes_back() {
    let runs = [
        "--subject cache,defaults --database sqlite,postgres,mariadb",
        "--subject write-behind --database postgres,mariadb",
        &format!("--subject write-behind {LIGHT}"),
    ];
    let runs =
        runs.map(|it| faults_anywhere(&format!("{it} --fault restore-backup --duration 2s")));
    assert_eq!(runs.concat().len(), 9);
}

#[test]
fn a_gateway_meets_its_limits_and_keeps_them() {
    let runs =
        faults_anywhere("--subject sql --workload gateway,likes --fault kill-client --duration 2s");
    for figure in ["admitted", "throttled", "committed", "over_budget"] {
        assert_ne!(runs[0]["gateway"][figure], 0, "{figure}");
    }
    let checks = runs[0]["promises"].to_string();
    for check in ["within-rate", "frees", "equals-count"] {
        assert!(checks.contains(check), "{check}");
    }
}

#[test]
fn a_check_holds_only_in_a_run_that_tries_it() {
    for (workload, verdict) in [("capped", "holds"), ("hits", "nothing-to-judge")] {
        let runs = faults_anywhere(&format!(
            "--subject escrow-alone --workload {workload} --fault none --duration 2s"
        ));
        let promises = runs[0]["promises"].as_array().unwrap();
        for check in ["caps", "delivers"] {
            let promise = promises.iter().find(|it| it["check"] == check).unwrap();
            assert_eq!(promise["verdict"], verdict, "{check}");
        }
    }
}

#[test]
fn the_buffer_recipes_are_caught() {
    let runs = faults_anywhere("--subject recipe-c,recipe-d,recipe-e --fault none --duration 2s");
    assert_ne!(runs[0]["overspent"], 0);
    assert!(runs[1]["lost"] != 0 && runs[2]["lost"] != 0);
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn database_faults_fire_and_promises_hold() {
    let faults = "--database postgres,mariadb --fault drop-reply,partition";
    let runs = faults_anywhere(&format!("--subject sql {faults}"));
    assert!(runs.iter().any(|run| run["unknown"] != 0));
    faults_anywhere(&format!("--subject written {LIGHT} {faults}"));
    faults_anywhere(&format!(
        "{LIGHT_ESCROW} --database postgres,mariadb --fault kill-database,delay"
    ));
}

#[test]
#[ignore = "needs Redis"]
fn redis_faults_fire_and_the_cache_keeps_its_promise() {
    let kinds = [
        "kill",
        "flush",
        "snapshot",
        "evict",
        "failover",
        "partition",
    ];
    let kinds = kinds.map(|kind| format!("redis-{kind}")).join(",");
    let runs = faults_anywhere(&format!("--subject cache --fault {kinds}"));
    assert!(runs.len() == 6 && runs.iter().all(|run| run["cache_hits"] != 0));
}

#[test]
#[ignore = "needs Redis"]
fn the_redis_store_stays_exact_through_lost_replies_kills_and_moving_slots() {
    let chosen = [
        "--database redis --fault drop-reply,kill-database",
        "--database redis-cluster --fault reshard",
    ];
    let runs = chosen.map(|it| faults_anywhere(&format!("--subject redis,redis-synced {it}")));
    for run in runs.concat() {
        assert!(run["lost"] == 0 && run["doubled"] == 0, "{}", run["run"]);
    }
}

#[test]
#[ignore = "needs Redis"]
fn the_redis_store_loses_only_what_a_failover_or_an_old_file_takes_back() {
    let runs = [
        "--subject redis --database redis --fault old-file",
        "--subject redis-no-wait --database redis-sentinel --fault failover-lagging",
        "--subject redis-synced --database redis-cluster --fault failover-frozen",
    ];
    let runs = runs.map(faults_anywhere).concat();
    assert!(runs[0]["lost"] != 0 && runs[1]["lost"] != 0);
    for run in runs {
        assert!(run["promises"].to_string().contains("keeps-the-rest"));
    }
}

#[test]
#[ignore = "needs Redis"]
fn blind_retries_on_redis_are_caught() {
    let runs = faults_anywhere("--subject recipe-f-redis --database redis --duration 3s");
    assert_ne!(runs[0]["doubled"], 0);
}

#[test]
#[ignore = "needs FUSE"]
fn on_fuse_a_power_loss_takes_only_what_was_not_synced() {
    let runs = faults_anywhere(
        "--subject sql,synced-alone,defaults,written-alone --fault power-loss --duration 3s",
    );
    let lost = Vec::from_iter(runs.iter().map(|run| run["lost"] != 0));
    assert_eq!(lost, [false, false, false, true]);
}

#[test]
#[ignore = "needs FUSE, PostgreSQL, MariaDB and Redis"]
fn on_fuse_servers_lose_power_and_a_journals_disk_fills_up() {
    for chosen in [
        "--subject defaults --database postgres --fault power-loss",
        "--subject redis --database redis --fault power-loss",
        "--subject sql --database mariadb --fault power-loss",
        "--subject sql,synced-alone --fault full-disk",
    ] {
        for run in faults_anywhere(chosen) {
            assert!(run["lost"] == 0 && run["doubled"] == 0, "{}", run["run"]);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL and MariaDB"]
fn cancels_locks_and_lost_replies_of_any_kind_break_no_promise() {
    let faults = "--fault cancel-statements,hold-lock,drop-any-reply";
    let runs = faults_anywhere(&format!(
        "--subject sql --database postgres,mariadb {faults}"
    ));
    assert_eq!(runs.len(), 6);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn behind_a_pooler_a_failover_breaks_no_promise() {
    let runs = faults_anywhere(
        "--subject sql,synced --database postgres-pooled --fault postgres-failover,kill-pooler",
    );
    assert_eq!(runs.len(), 4);
    assert!(runs.iter().all(|it| it["lost"] == 0 && it["doubled"] == 0));
}

#[test]
#[ignore = "needs MariaDB"]
fn a_failover_of_mariadb_breaks_no_promise() {
    let runs = faults_anywhere("--subject synced --database mariadb --fault mariadb-failover");
    assert!(runs[0]["lost"] == 0 && runs[0]["doubled"] == 0);
}

#[test]
#[ignore = "needs faketime, PostgreSQL and MariaDB"]
fn a_jumping_clock_breaks_no_promise() {
    for chosen in [
        "--subject sql,synced --database postgres --fault jump-clock",
        "--subject sql --workload gateway --database postgres,mariadb --fault jump-database-clock",
        &format!("{LIGHT_ESCROW} --database postgres,mariadb --fault jump-database-clock"),
    ] {
        assert_eq!(faults_anywhere(chosen).len(), 2);
    }
}

#[test]
fn a_kept_schedule_of_several_kinds_is_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let kinds = |run: &Value| {
        let strikes = run["strikes"].as_array().unwrap().iter();
        Vec::from_iter(strikes.map(|it| it["fault"].to_string()))
    };
    let first = faults(
        &format!("--subject written {LIGHT} --fault mixed --duration 2s --schedules kept"),
        folder.path(),
    );
    let struck = kinds(&first[0]);
    assert!(struck.iter().any(|it| *it != struck[0]), "{struck:?}");

    let file = "kept/written.sqlite.mixed.schedule.json";
    let replay = |file| {
        run(
            COMMAND.as_ref(),
            &format!("faults --json --replay {file}"),
            folder.path(),
        )
    };
    let again: Value = serde_json::from_slice(&replay(file).stdout).unwrap();
    assert_eq!(kinds(&again["runs"][0]), struck);

    let text = fs::read_to_string(folder.path().join(file)).unwrap();
    for (right, wrong, cause) in [
        ("\"format\": 1", "\"format\": 2", "it has format 2"),
        (
            "\"client\": ",
            "\"client\": 9",
            "step 1 has a fault or a client",
        ),
        ("\"mixed\"", "\"reshard\"", "do not go together"),
        ("\"rate\": 1000", "\"rate\": 0", "its rate must be"),
        ("\"written\"", "\"exec\"", "--exec"),
    ] {
        fs::write(folder.path().join("wrong.json"), text.replace(right, wrong)).unwrap();
        let output = replay("wrong.json");
        let told = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && told.contains(cause),
            "{told}"
        );
    }
}

#[test]
fn an_outside_backend_runs_and_is_judged() {
    let example = Path::new(COMMAND).with_file_name("examples/own_backend");
    let folder = tempfile::tempdir().unwrap();
    // It slows down as its file grows, so at full speed it would not get back to its first rate.
    let output = run(
        &example,
        "--duration 700ms --fault kill-client --rate 100",
        folder.path(),
    );
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success() && table.contains("file-store"),
        "{output:?}"
    );
}

#[test]
fn what_cannot_run_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        ("--subject sqll", "choose from sql, cache"),
        (
            "--subject sql --fault partition",
            "partition does not go with",
        ),
        (
            "--subject written --workload draw",
            "written does not go with",
        ),
        ("--duration 1h", "from 500ms to 10m"),
        (
            "--report absent/report.html",
            "cannot write absent/report.html",
        ),
    ] {
        let output = run(
            COMMAND.as_ref(),
            &format!("faults {arguments}"),
            folder.path(),
        );
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{output:?}"
        );
    }
}

/// Runs in the page once it is laid out, and writes what it finds into the title.
const PROBE: &str = "<script>
const all = (selector) => [...document.querySelectorAll(selector)];
const drawn = (selector) => all(selector).filter((it) => it.getBoundingClientRect().width > 1).length;
document.title = JSON.stringify({
    links: all('#matrix a').filter((a) => document.getElementById(a.hash.slice(1))).length,
    lines: drawn('polyline'),
    faults: drawn('rect.fault'),
    calls: drawn('details[open] rect.call'),
    seed: document.getElementById('seed').textContent,
    loaded: performance.getEntriesByType('resource').length,
    overflows: document.documentElement.scrollWidth > innerWidth,
});
</script>";

#[test]
#[ignore = "needs Chromium"]
fn the_outputs_can_be_read_again_and_the_page_shows_in_a_browser() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let outputs = "--seed 7 --report page.html --csv figures.csv --histories kept";
    let chosen = "--subject sql,recipe-d --fault kill-client";
    let runs = faults(&format!("{chosen} {outputs}"), folder.path());

    let csv = fs::read_to_string(path("figures.csv")).unwrap();
    assert!(csv.starts_with("subject,database,fault,promise,"), "{csv}");
    assert!(
        csv.contains("\nrecipe-d,sqlite,kill-client,caught,"),
        "{csv}"
    );
    for (subject, status) in [("sql", 0), ("recipe-d", 1)] {
        let again = format!("history kept/{subject}.sqlite.kill-client.jsonl");
        assert_eq!(
            run(COMMAND.as_ref(), &again, folder.path()).status.code(),
            Some(status)
        );
    }

    let page = fs::read_to_string(path("page.html")).unwrap();
    fs::write(path("probed.html"), page + PROBE).unwrap();
    let show = |browser| {
        let mut browser = Command::new(browser);
        browser.args(["--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"]);
        browser.args([
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]);
        browser.arg(format!("--user-data-dir={}", path("profile").display()));
        browser.arg(path("probed.html")).output().ok()
    };
    let shown = ["chromium", "chromium-browser", "google-chrome"]
        .into_iter()
        .find_map(show);
    let dom = String::from_utf8(shown.expect("no browser").stdout).unwrap();
    let title = dom.split("title>").nth(1).unwrap().trim_end_matches("</");
    let found: Value = serde_json::from_str(title).unwrap();
    let fired: u64 = runs
        .iter()
        .map(|run| run["faults_fired"].as_u64().unwrap())
        .sum();
    assert_eq!(
        (&found["links"], &found["lines"]),
        (&2.into(), &8.into()),
        "{found}"
    );
    assert_eq!(found["faults"], 3 * fired, "{found}");
    assert!(found["calls"] != 0 && found["seed"] == "7", "{found}");
    assert!(
        found["loaded"] == 0 && found["overflows"] == false,
        "{found}"
    );
}
