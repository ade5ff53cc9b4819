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
    Kind, ServerConfig,
    config::Relation,
    free_port,
    launch::Launcher,
    process::{POLL, Process},
    upstream::Upstream,
};

const START_DEADLINE: Duration = Duration::from_secs(120);
const LOG: &str = "server.log";

impl ServerConfig {
    /// Starts the server and waits until it is ready.
    ///
    /// # Errors
    /// If its program is missing, saying what to install, or fails, with the end of its log.
    pub fn start(self) -> io::Result<Server> {
        let folder = TempDir::with_prefix_in("counter-server-", &self.parent_folder)?;
        let mut server = Server {
            process: None,
            launcher: Launcher::install(self, folder.path())?,
            port: 0,
            is_paused: false,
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
    is_paused: bool,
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
        if let Relation::Pools(upstream) = &self.launcher.config.relation {
            return upstream.url_through(port);
        }
        match self.launcher.config.kind {
            Kind::Postgres | Kind::PgBouncer => {
                format!("postgres://postgres@127.0.0.1:{port}/postgres")
            }
            Kind::Mysql | Kind::OracleMysql => format!("mysql://root@127.0.0.1:{port}/counters"),
            Kind::Redis | Kind::RedisCluster | Kind::Valkey | Kind::ValkeyCluster => {
                format!("redis://127.0.0.1:{port}")
            }
        }
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The id of its process, unless it has been killed.
    pub fn process_id(&self) -> Option<u32> {
        self.process.as_ref().map(Process::id)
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
        self.running()?.signal_all(Signal::STOP)?;
        self.is_paused = true;
        Ok(())
    }

    /// Lets it go on after a [`pause`](Self::pause).
    ///
    /// # Errors
    /// If it is not running.
    pub fn resume(&mut self) -> io::Result<()> {
        self.running()?.signal_all(Signal::CONT)?;
        self.is_paused = false;
        Ok(())
    }

    /// Whether it is neither killed nor paused.
    pub fn is_awake(&self) -> bool {
        self.process.is_some() && !self.is_paused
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

    /// Starts a streaming standby of this PostgreSQL server, with the same arguments and settings.
    ///
    /// # Errors
    /// If this is not a running PostgreSQL server, or as [`ServerConfig::start`].
    pub fn standby(&self) -> io::Result<Self> {
        if self.launcher.config.kind != Kind::Postgres {
            return Err(io::Error::other("only PostgreSQL can have a standby"));
        }
        let mut config = self.launcher.config.clone();
        config.relation = Relation::Follows(self.port);
        let standby = config.start()?;
        standby.wait_for_log("started streaming WAL", 1)?;
        Ok(standby)
    }

    /// Makes this [standby](Self::standby) a primary, and waits until it takes writes. Its former
    /// primary is left as it is.
    ///
    /// # Errors
    /// If this is not a running standby.
    pub fn promote(&mut self) -> io::Result<()> {
        if !matches!(self.launcher.config.relation, Relation::Follows(_)) {
            return Err(io::Error::other("the server is not a standby"));
        }
        self.launcher.promote()?;
        self.launcher.config.relation = Relation::Alone;
        self.wait_for_log("ready to accept connections", 1)
    }

    /// Points this PgBouncer at another PostgreSQL server, while its clients stay connected.
    ///
    /// # Errors
    /// If this is not a running PgBouncer, or the URL names no user and host.
    pub fn repoint(&mut self, postgres_url: impl AsRef<str>) -> io::Result<()> {
        // PgBouncer has one thread, so whatever it answers after this line follows the reload.
        const RELOADING: &str = "got SIGHUP";
        let Relation::Pools(upstream) = &mut self.launcher.config.relation else {
            return Err(io::Error::other("the server is not a PgBouncer"));
        };
        *upstream = Upstream::new(postgres_url.as_ref());
        self.launcher.configure(self.port)?;
        let reloads = self.log().matches(RELOADING).count();
        self.running()?.signal(Signal::HUP)?;
        self.wait_for_log(RELOADING, reloads + 1)
    }

    fn wait_for_log(&self, words: &str, times: usize) -> io::Result<()> {
        let deadline = Instant::now() + START_DEADLINE;
        while self.log().matches(words).count() < times {
            if Instant::now() > deadline {
                return Err(self.failure(&format!("did not log `{words}`")));
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn failure(&self, what: &str) -> io::Error {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(20)..].join("\n");
        io::Error::other(format!("{} {what}:\n{end}", self.launcher.config.kind))
    }

    fn running(&mut self) -> io::Result<&mut Process> {
        (self.process.as_mut()).ok_or_else(|| io::Error::other("the server is not running"))
    }

    fn found_something_in_use(&self) -> bool {
        self.log().contains(" in use")
    }

    fn launch(&mut self) -> io::Result<()> {
        let log = File::create(self.folder().join(LOG))?;
        self.launcher.configure(self.port)?;
        let mut command = self.launcher.server_command(self.port);
        command.stdout(log.try_clone()?).stderr(log);
        let mut process = Process::spawn(&mut command, self.launcher.stop_signal(), self.folder())?;
        let deadline = Instant::now() + START_DEADLINE;
        while !self.launcher.is_ready(&self.log(), self.port) {
            if process.has_ended() || Instant::now() > deadline {
                return Err(self.failure("did not start"));
            }
            thread::sleep(POLL);
        }
        (self.process, self.is_paused) = (Some(process), false);
        Ok(())
    }
}
