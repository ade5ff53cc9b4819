//! `counter-check faults --exec`, on the tutorial's counters and on programs that misbehave.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::{Mutex, PoisonError},
};

use serde_json::{Value, json};

struct Ended {
    status: Option<i32>,
    /// Null if the command line was refused.
    report: Value,
    told: String,
}

fn exec_in(folder: &Path, command: &str, arguments: &str) -> Ended {
    // Each run keeps two cores busy.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let output = Command::new(env!("CARGO_BIN_EXE_counter-check"))
        .args("faults --json --duration 700ms".split(' '))
        .args((!arguments.contains("--replay")).then_some("--rate=500"))
        .args(["--exec", command])
        .args(arguments.split_whitespace())
        .env("CRATE", env!("CARGO_MANIFEST_DIR"))
        .current_dir(folder)
        .output()
        .unwrap();
    Ended {
        status: output.status.code(),
        report: serde_json::from_slice(&output.stdout).unwrap_or_default(),
        told: String::from_utf8_lossy(&output.stderr).into(),
    }
}

fn exec(command: &str, arguments: &str) -> Ended {
    exec_in(tempfile::tempdir().unwrap().path(), command, arguments)
}

fn tutorial(name: &str, arguments: &str) -> Ended {
    exec(
        &format!("python3 -B \"$CRATE/examples/python/{name}.py\""),
        &format!("--promise linearizable --database redis --drop-reply-to INCRBY {arguments}"),
    )
}

fn unruly(quirk: &str) -> String {
    format!("python3 \"$CRATE/tests/faults_exec/unruly.py\" {quirk}")
}

impl Ended {
    /// The runs of a suite that ended with this status, in each of which the fault fired.
    #[track_caller]
    fn runs(&self, status: i32) -> &[Value] {
        assert_eq!(self.status, Some(status), "{}", self.told);
        let runs = self.report["runs"].as_array().unwrap();
        for run in runs {
            assert!(run["fault"] == "none" || run["faults_fired"] != 0, "{run}");
        }
        runs
    }

    #[track_caller]
    fn assert_error(&self, causes: &[&str]) {
        let told = &self.told;
        assert_eq!(self.status, Some(2), "{told}");
        assert!(
            causes.iter().all(|it| told.contains(it)),
            "{causes:?}: {told}"
        );
        assert!(self.report["runs"][0].is_null(), "it has a verdict: {told}");
        assert!(told.len() < 10_000, "it told {} bytes", told.len());
    }
}

fn verdict<'a>(run: &'a Value, check: &str) -> &'a Value {
    let mut promises = run["promises"].as_array().unwrap().iter();
    &promises.find(|it| it["check"] == check).unwrap()["verdict"]
}

#[test]
#[ignore = "needs Python and Redis"]
fn the_careful_counter_holds() {
    let faults = "kill-client,pause-client,kill-database,drop-reply";
    let ended = tutorial(
        "careful",
        &format!("--workload hits,capped --fault {faults}"),
    );
    let runs = ended.runs(0);
    assert_eq!(runs.len(), 4);
    for run in runs {
        for check in ["linearizable", "final", "caps"] {
            assert_eq!(verdict(run, check), "holds", "{check} in {}", run["run"]);
        }
    }
    assert_ne!(runs[3]["unknown"], 0);
}

#[test]
#[ignore = "needs Python and Redis"]
fn the_resending_counter_is_caught_once_a_reply_is_lost() {
    let ended = tutorial("resending", "--fault none,drop-reply --duration 2s");
    let runs = ended.runs(1);
    assert_eq!(verdict(&runs[0], "linearizable"), "holds");
    assert_eq!(verdict(&runs[1], "counted-once"), "violated");
    assert_ne!(runs[1]["doubled"], 0);
}

#[test]
#[ignore = "needs Python and Redis"]
fn a_failing_schedule_is_replayed_and_shrunk_to_the_fault_that_matters() {
    let folder = tempfile::tempdir().unwrap();
    let step =
        |fault| json!({ "after_ms": 50, "fault": fault, "client": 1, "hold_ms": 50, "seed": 0 });
    let schedule = json!({
        "format": 1, "subject": "exec", "database": "redis", "workloads": ["hits"],
        "fault": "mixed", "seed": 1, "rate": 500,
        "steps": [step("delay"), step("drop-reply")],
    });
    fs::write(folder.path().join("long.json"), schedule.to_string()).unwrap();
    let replay = |arguments: &str| {
        let command = "python3 -B \"$CRATE/examples/python/resending.py\"";
        let promise = "--promise linearizable --drop-reply-to INCRBY";
        exec_in(
            folder.path(),
            command,
            &format!("{promise} --replay {arguments}"),
        )
    };
    replay("long.json --shrink short.json").runs(1);
    let short = replay("short.json");
    let strikes = short.runs(1)[0]["strikes"].as_array().unwrap();
    assert!(
        strikes.len() == 1 && strikes[0]["fault"] == "drop-reply",
        "{strikes:?}"
    );
}

#[test]
#[ignore = "needs Python"]
fn a_program_is_held_to_the_promise_that_it_is_given() {
    for (promise, fault, status, expected) in [
        ("bounds", "none", 1, "violated"),
        ("stale", "none", 1, "violated"),
        ("final", "none", 0, "holds"),
        // It has no time to flush, so the kill has struck the program and not only its client.
        ("final", "kill-client", 1, "violated"),
        ("crash-loss", "kill-client", 1, "violated"),
        // The first kill waits for an add to grow this old.
        ("crash-loss", "kill-client --within 1s", 1, "violated"),
    ] {
        let arguments = format!("--promise {promise} --within 50ms --fault {fault} --duration 1s");
        let ended = exec(&unruly("buffers"), &arguments);
        assert_eq!(verdict(&ended.runs(status)[0], promise), expected);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_bound_that_is_longer_than_the_duration_does_not_pass_untried() {
    let ended = exec(
        &unruly("buffers"),
        "--promise stale --within 2s --fault none",
    );
    // Which of the two it is depends on how much the machine stalls.
    let verdict = verdict(&ended.runs(1)[0], "stale");
    assert!(verdict == "violated" || verdict == "unproven", "{verdict}");
}

#[test]
#[ignore = "needs Python"]
fn a_program_that_stores_its_adds_in_time_keeps_crash_loss() {
    let arguments = "--promise crash-loss --within 1ms --fault kill-client --duration 2s";
    let ended = exec(&unruly("punctual"), arguments);
    assert_eq!(verdict(&ended.runs(0)[0], "crash-loss"), "holds");
}

#[test]
#[ignore = "needs Python"]
fn a_program_that_takes_no_capped_add_does_not_pass_for_keeping_caps() {
    let arguments = "--promise final --within 1ms --fault none --workload hits,capped";
    for (quirk, check, expected) in [
        ("buffers", "caps", "unproven"),
        ("stingy", "delivers", "violated"),
    ] {
        let ended = exec(&unruly(quirk), arguments);
        assert_eq!(verdict(&ended.runs(1)[0], check), expected);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_program_that_breaks_the_protocol_gets_an_error_and_no_verdict() {
    let arguments = "--promise final --within 1ms --fault none";
    for (quirk, causes) in [
        ("garbage", &["debugging`, which is no answer"][..]),
        ("twice", &["answered request", "twice"]),
        ("twice-at-the-end", &["answered request", "twice"]),
        ("unasked", &["1000000000, which was never sent"]),
        ("misspelt", &["unknown field `valeu`"]),
        ("no-value", &["\"op\":\"read\"", "it needs a value"]),
        ("refuses", &["only an add with a cap can be refused"]),
        ("floods", &["a line of 64 KiB or more"]),
        ("dies", &["ended by itself (exit status: 1)", "last words"]),
    ] {
        exec(&unruly(quirk), arguments).assert_error(causes);
    }
    let late = exec(&unruly("late"), &format!("{arguments} --answer-within 1s"));
    late.assert_error(&["did not answer", "within 1s"]);
}

#[test]
#[ignore = "needs Python and ps"]
fn nothing_that_a_program_starts_outlives_the_suite() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = "--promise final --within 1ms --fault kill-client";
    exec_in(folder.path(), &unruly("spawns"), arguments).runs(1);
    let files = Vec::from_iter(fs::read_dir(folder.path()).unwrap().flatten());
    assert!(files.len() > 4, "each life of each client leaves a file");
    for file in files {
        let mut ps = Command::new("ps");
        ps.args(["-o", "stat=", "-p"]);
        let state = ps.arg(file.path().file_stem().unwrap()).output().unwrap();
        assert!(!state.stdout.contains(&b'S'), "{file:?} still sleeps");
    }
}

#[test]
fn a_command_that_cannot_serve_is_an_error() {
    let cannot_open = r#"read line; echo '{"id":1,"status":"failed","error":"no table"}'; cat"#;
    for (command, causes) in [
        ("./absent", &["exit status: 127", "./absent"][..]),
        ("yes", &["printed `y`, which is no answer"]),
        ("cat", &["unknown field `op`"]),
        (cannot_open, &["no table", "it could not open"]),
    ] {
        exec(command, "--promise final --fault none").assert_error(causes);
    }
}

#[test]
fn options_that_do_not_go_with_a_program_are_errors() {
    for (arguments, cause) in [
        ("", "--promise <RUNG>"),
        ("--promise final --subject sql", "cannot be used with"),
        ("--promise final --workload hits,draw", "only the workloads"),
        ("--promise final --fault redis-kill", "does not go with"),
        ("--promise final --answer-within 2m", "from 1s to 1m"),
    ] {
        exec("true", arguments).assert_error(&[cause]);
    }
}
