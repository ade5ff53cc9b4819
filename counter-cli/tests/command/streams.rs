//! Signals, the log, and standard streams that take nothing.

use std::{
    fs::File,
    io::{self, Write},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::shell::{Shell, finish, wait_for};

fn lines(count: usize) -> String {
    String::from_iter((0..count).map(|line| format!("{}\n", line % 101)))
}

/// Returns once the command has taken all of it out of the pipe.
fn feed(child: &Child, text: &str) {
    let mut input = child.stdin.as_ref().unwrap();
    input.write_all(text.as_bytes()).unwrap();
    wait_for("an empty pipe", || {
        rustix::io::ioctl_fionread(input).unwrap() == 0
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_stores_every_line_that_was_read() {
    for signal in [Signal::HUP, Signal::QUIT, Signal::INT, Signal::TERM] {
        let shell = Shell::new();
        // The test itself may have been started with some of these ignored.
        let mut command =
            shell.command_under(&["env", "--default-signal"], "count hits --write-behind");
        let mut child = command.spawn().unwrap();
        feed(&child, &lines(5_050));
        let _still_open = child.stdin.take();
        kill_process(Pid::from_child(&child), signal).unwrap();
        finish(child).fails(1, "interrupted; 5050 lines were counted");
        assert_eq!(shell.total("hits"), 5_050);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn under_nohup_a_hangup_changes_nothing() {
    let shell = Shell::new();
    let child = shell
        .command_under(&["nohup"], "count hits --write-behind")
        .spawn()
        .unwrap();
    feed(&child, "a\n");
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    shell.wait_until("get hits a", "1\n");
    feed(&child, "a\n");
    assert_eq!(finish(child).ok(), "2\n");
}

/// Something that a write fails on, or never returns from, and what must stay open meanwhile.
fn dead_ends() -> Vec<(Stdio, Option<io::PipeReader>)> {
    let (_, closed) = io::pipe().unwrap();
    let (unread, mut full) = io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&full, true).unwrap();
    while full.write(b"x").is_ok() {}
    rustix::io::ioctl_fionbio(&full, false).unwrap();
    let mut ends = vec![(closed.into(), None), (full.into(), Some(unread))];
    let full_disk = File::options().write(true).open("/dev/full");
    ends.extend(full_disk.map(|file| (file.into(), None)));
    ends
}

fn count_into(mut command: Command) -> crate::shell::Ran {
    let child = command.env("RUST_LOG", "trace").spawn().unwrap();
    child
        .stdin
        .as_ref()
        .unwrap()
        .write_all(lines(5_050).as_bytes())
        .unwrap();
    finish(child)
}

#[test]
fn a_dead_stderr_costs_no_count() {
    let line = "count hits --write-behind --cap 49";
    let logged = count_into(Shell::new().command(line));
    assert!(logged.stderr.contains("DEBUG"), "the log is written to");
    logged.fails(0, "skipped 101 lines");
    for (line, total) in [(line, 4_949), ("count hits --write-behind", 5_050)] {
        for (stderr, _kept) in dead_ends() {
            let shell = Shell::new();
            let mut command = shell.command(line);
            command.stderr(stderr);
            assert_eq!(count_into(command).ok(), format!("{total}\n"));
            assert_eq!(shell.total("hits"), total);
        }
    }
}

#[test]
fn a_dead_stdout_costs_no_count() {
    for (stdout, unread) in dead_ends() {
        let shell = Shell::new();
        let mut child = shell
            .command("count hits --write-behind")
            .stdout(stdout)
            .spawn()
            .unwrap();
        feed(&child, &lines(5_050));
        drop(child.stdin.take());
        wait_for("the counts", || shell.total("hits") == 5_050);
        drop(unread);
        let ran = finish(child);
        assert!(
            ran.code == 0 || ran.stderr.contains("the work is done"),
            "{ran:?}"
        );
    }
}

#[test]
fn rust_log_chooses_what_is_logged() {
    let logged = |filter| {
        Shell::new()
            .with("RUST_LOG", filter)
            .pipe("count hits", "a\n")
    };
    assert_eq!(logged("debug").fails(0, "DEBUG"), "1\n");
    assert_eq!(
        logged("warn,counter::store=info").fails(0, "the store is open"),
        "1\n"
    );
    assert!(!logged("info").stderr.contains("DEBUG"));
    assert_eq!(logged("error").ok(), "1\n");
    assert_eq!(logged("").ok(), "1\n");
    assert_eq!(logged("sqlx=loud").fails(0, "RUST_LOG is ignored"), "1\n");
}
