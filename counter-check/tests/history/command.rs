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
    assert_eq!(run(&hard, &["--check", "final", "--budget", "9"]).0, 3);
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
