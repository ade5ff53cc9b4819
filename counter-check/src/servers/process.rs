//! A server's process and its children, which never outlive this process.

use std::{
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use super::programs;

pub(super) const POLL: Duration = Duration::from_millis(10);
const STOP_DEADLINE: Duration = Duration::from_secs(10);

/// Waits for the end of its input, which comes however this process ends, and clears up. `Drop`
/// alone misses a signal, an abort and a server kept in a static.
const WATCHDOG: &str = r#"read -r _; kill -"$1" "$2"; kill -s CONT "$2"; sleep 1; rm -rf "$3""#;

#[derive(Debug)]
pub(super) struct Process {
    server: Child,
    watchdog: Option<Child>,
    stop_signal: Signal,
}

impl Process {
    pub fn spawn(command: &mut Command, stop_signal: Signal, folder: &Path) -> io::Result<Self> {
        // Groups of their own keep a terminal's Ctrl-C from reaching them before their clients.
        let mut process = Self {
            server: command.stdin(Stdio::null()).process_group(0).spawn()?,
            watchdog: None,
            stop_signal,
        };
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG, "watchdog"]);
        watchdog.arg(stop_signal.as_raw().to_string());
        watchdog.arg(process.server.id().to_string()).arg(folder);
        watchdog.stdin(Stdio::piped()).process_group(0);
        watchdog.stdout(Stdio::null()).stderr(Stdio::null());
        process.watchdog = Some(watchdog.spawn()?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.server.id()
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.server.try_wait(), Ok(None))
    }

    /// Signals the server alone.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        if self.has_ended() {
            return Err(io::Error::other("the server has ended by itself"));
        }
        Ok(kill_process(Pid::from_child(&self.server), signal)?)
    }

    /// Signals the server and its children. PostgreSQL's each lead a session, so no group has all.
    pub fn signal_all(&mut self, signal: Signal) -> io::Result<()> {
        // While it is stopped it neither starts a child nor frees a dead one's id for reuse.
        self.signal(Signal::STOP)?;
        let server = Pid::from_child(&self.server);
        let children = children(server);
        for &child in children.iter().flatten() {
            // One that has just ended needs no signal.
            let _ = kill_process(child, signal);
        }
        kill_process(server, signal)?;
        children.map(drop)
    }

    pub fn kill(&mut self) -> io::Result<()> {
        self.signal_all(Signal::KILL)?;
        self.server.wait().map(drop)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
        if self.has_ended() {
            return;
        }
        let _ = self.signal_all(Signal::CONT);
        let _ = kill_process(Pid::from_child(&self.server), self.stop_signal);
        let deadline = Instant::now() + STOP_DEADLINE;
        while !self.has_ended() && Instant::now() < deadline {
            thread::sleep(POLL);
        }
        let _ = self.kill();
    }
}

fn children(parent: Pid) -> io::Result<Vec<Pid>> {
    let table = programs::output(Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]))?;
    let child = |row: &str| {
        let mut ids = row
            .split_whitespace()
            .map(|id| Pid::from_raw(id.parse().ok()?));
        let (id, its_parent) = (ids.next()??, ids.next()??);
        (its_parent == parent).then_some(id)
    };
    Ok(table.lines().filter_map(child).collect())
}
