use std::{
    fs::{self, File},
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use tempfile::TempDir;

use super::{
    Kind, free_port,
    launch::Launcher,
    process::{POLL, Process},
};

const START_DEADLINE: Duration = Duration::from_secs(120);
const LOG: &str = "server.log";

/// How to start a [`Server`].
#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub(super) kind: Kind,
    pub(super) arguments: Vec<String>,
    pub(super) file: String,
}

impl ServerConfig {
    /// A server with its default durability; the databases allow 400 connections.
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            arguments: Vec::new(),
            file: String::new(),
        }
    }

    /// Appends arguments, which override ours. `{port}` stands for the server's port, so Redis
    /// speaks only TLS with `--port 0 --tls-port {port}`.
    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl ToString>) -> Self {
        let texts = arguments.into_iter().map(|argument| argument.to_string());
        self.arguments.extend(texts);
        self
    }

    /// The text of Redis's configuration file, which Sentinel (`--sentinel`) reads and rewrites.
    #[must_use]
    pub fn redis_conf(mut self, text: impl Into<String>) -> Self {
        self.file = text.into();
        self
    }

    /// Starts the server and waits until it is ready.
    ///
    /// # Errors
    /// If its program is missing, saying what to install, or fails, with the end of its log.
    pub fn start(self) -> io::Result<Server> {
        let folder = TempDir::with_prefix("counter-server-")?;
        let mut server = Server {
            process: None,
            launcher: Launcher::install(self, folder.path())?,
            port: 0,
            folder,
        };
        let mut tries_left = 5;
        loop {
            server.port = free_port()?;
            match server.launch() {
                Err(_) if tries_left > 0 && server.found_something_in_use() => tries_left -= 1,
                result => return result.map(|()| server),
            }
        }
    }
}

/// A server on a free loopback port, with its data in a temporary folder. Both go when it is
/// dropped or this process ends.
#[derive(Debug)]
pub struct Server {
    // Declared first, so that it ends before its folder is deleted.
    process: Option<Process>,
    launcher: Launcher,
    port: u16,
    folder: TempDir,
}

impl Server {
    /// Starts a server with the [default configuration](ServerConfig::new).
    ///
    /// # Errors
    /// As [`ServerConfig::start`].
    pub fn start(kind: Kind) -> io::Result<Self> {
        ServerConfig::new(kind).start()
    }

    /// The URL of its administrator, who has no password.
    pub fn url(&self) -> String {
        let port = self.port;
        match self.launcher.config.kind {
            Kind::Postgres => format!("postgres://postgres@127.0.0.1:{port}/postgres"),
            Kind::Mysql => format!("mysql://root@127.0.0.1:{port}/counters"),
            Kind::Redis => format!("redis://127.0.0.1:{port}"),
        }
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// What its program prints for `--version`.
    pub fn version(&self) -> &str {
        &self.launcher.version
    }

    /// Its working folder, where Redis keeps `dump.rdb`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        let bytes = fs::read(self.folder().join(LOG)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Ends it with SIGKILL, and keeps its data.
    ///
    /// # Errors
    /// If it is not running, so that the fault did not fire.
    pub fn kill(&mut self) -> io::Result<()> {
        self.running()?.kill()?;
        self.process = None;
        Ok(())
    }

    /// Freezes it with SIGSTOP: connections stay open and nothing is answered.
    ///
    /// # Errors
    /// If it is not running.
    pub fn pause(&mut self) -> io::Result<()> {
        self.running()?.signal_all(Signal::STOP)
    }

    /// Lets it go on after a [`pause`](Self::pause).
    ///
    /// # Errors
    /// If it is not running.
    pub fn resume(&mut self) -> io::Result<()> {
        self.running()?.signal_all(Signal::CONT)
    }

    /// Kills it if it is running, and starts it on the same port and data.
    ///
    /// # Errors
    /// As [`ServerConfig::start`].
    pub fn restart(&mut self) -> io::Result<()> {
        if self.process.as_mut().is_some_and(|it| !it.has_ended()) {
            self.kill()?;
        }
        self.process = None;
        let deadline = Instant::now() + Duration::from_secs(10);
        loop {
            match self.launch() {
                // Killed children take a moment to let go of the port and of shared memory.
                Err(_) if self.found_something_in_use() && Instant::now() < deadline => {}
                result => return result,
            }
        }
    }

    fn running(&mut self) -> io::Result<&mut Process> {
        (self.process.as_mut()).ok_or_else(|| io::Error::other("the server is not running"))
    }

    fn found_something_in_use(&self) -> bool {
        self.log().contains(" in use")
    }

    fn launch(&mut self) -> io::Result<()> {
        let log = File::create(self.folder().join(LOG))?;
        let mut command = self.launcher.server_command(self.port);
        command.stdout(log.try_clone()?).stderr(log);
        let mut process = Process::spawn(&mut command, self.launcher.stop_signal(), self.folder())?;
        let deadline = Instant::now() + START_DEADLINE;
        while !self.launcher.is_ready(&self.log()) {
            if process.has_ended() || Instant::now() > deadline {
                let log = self.log();
                let lines: Vec<&str> = log.lines().collect();
                let end = lines[lines.len().saturating_sub(20)..].join("\n");
                let kind = self.launcher.config.kind;
                return Err(io::Error::other(format!("{kind} did not start:\n{end}")));
            }
            thread::sleep(POLL);
        }
        self.process = Some(process);
        Ok(())
    }
}
