//! `counter-check history`, as a user runs it.

use std::{fs, process::Command};

/// An add of 2, a stale read, and a right final read.
const STALE: &str = "{:type :invoke :f :add :value 2 :process 0}
{:type :ok :f :add :value 2 :process 0}
{:type :invoke :f :read :process 1}
{:type :ok :f :read :value 0 :process 1}
{:type :invoke :f :read :process 1 :final? true}
{:type :ok :f :read :value 2 :process 1 :final? true}";

fn run(text: &str, arguments: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("run.edn"), text).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_counter-check"));
    command.current_dir(&folder).args(["history", "run.edn"]);
    let output = command.args(arguments).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat());
    (output.status.code().unwrap(), printed.unwrap())
}

#[test]
fn the_exit_status_is_the_verdict() {
    assert_eq!(run(STALE, &["--check", "final"]).0, 0);
    for arguments in [&[][..], &["--check", "bounds"]] {
        let (status, printed) = run(STALE, arguments);
        assert_eq!(status, 1);
        assert!(printed.contains("had to be at least 2"), "{printed}");
    }

    let (status, printed) = run(&STALE.replace(":value 0", ":value :x"), &[]);
    assert_eq!(status, 2);
    assert!(printed.starts_with("error: run.edn: line 4, "), "{printed}");

    let unknown = |n: i64| format!("{{:type :invoke :f :add :value {} :process {n}}}", n.pow(7));
    let hard = String::from_iter((10..40).map(unknown))
        + &STALE.replace("2 :process 1", "123456789012 :process 1");
    let (status, printed) = run(&hard, &["--check", "final", "--budget", "9"]);
    assert!(status == 3 && !printed.contains("holds"), "{printed}");
}

#[test]
fn nothing_to_judge_is_no_pass() {
    let unfinished = STALE.replace(" :final? true", "");
    for check in [
        "final",
        "crash-loss",
        "caps",
        "no-torn-batch",
        "own-writes",
        "delivers",
    ] {
        let (status, printed) = run(&unfinished, &["--check", check]);
        assert_eq!(status, 4, "{printed}");
        assert!(
            printed.starts_with(&format!("{check}: nothing to judge: no ")),
            "{printed}"
        );
    }
    let (_, printed) = run(&unfinished, &["--check", "final", "--json"]);
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(report["verdict"], "nothing-to-judge");
    assert_eq!(report["reason"], "no final read was answered");
}

#[test]
fn a_pass_tells_of_the_keys_that_it_could_not_judge() {
    let text = STALE.replace(":process", ":key 1 :process")
        + "{:type :invoke :f :add :value 1 :key 2 :process 0}";
    let (status, printed) = run(&text, &["--check", "final"]);
    assert!(
        status == 0 && printed.contains("Only 1 of 2 keys"),
        "{printed}"
    );
}

#[test]
fn progress_takes_the_share_of_answers() {
    let text = format!("{STALE} {{:type :invoke :f :add :value 1 :process 0}}");
    let status = |percent| run(&text, &["--check", "progress", "--answered", percent]).0;
    assert_eq!(["50", "51", "101"].map(status), [0, 1, 2]);
    assert_eq!(run(&text, &["--answered", "50"]).0, 2);
}

#[test]
fn json_has_the_witness() {
    let (_, printed) = run(STALE, &["--json"]);
    let report: serde_json::Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(report["verdict"], "violated");
    assert_eq!(report["witness"]["calls"][1]["response"], "0");
    assert_eq!(report["figures"]["calls"], 3);
}

#[test]
fn an_export_is_judged_alike() {
    let (status, exported) = run(STALE, &["--export-jepsen", "counter", "jepsen"]);
    assert_eq!(status, 0);
    assert_eq!(run(&exported, &[]).0, 1);
    assert_eq!(run(&exported, &["--check", "final"]).0, 0);
}
