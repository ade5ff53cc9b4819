//! A folder to run the command in.

use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use counter_check::servers::{Kind, shared_url, unique_prefix};
use sqlx::{Connection, PgConnection, Row};
use tempfile::TempDir;

pub struct Shell {
    folder: TempDir,
    variables: Vec<(String, String)>,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Shell {
    /// With the default database, a SQLite file in the folder.
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            variables: Vec::new(),
        }
    }

    pub fn on(server: Kind) -> Self {
        let shell = Self::new().with("COUNTER_DB", shared_url(server));
        shell.with("COUNTER_TABLE_PREFIX", unique_prefix())
    }

    pub fn with(mut self, variable: &str, value: impl Into<String>) -> Self {
        self.variables.push((variable.into(), value.into()));
        self
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn save(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        self.prepare(&[], arguments).spawn().unwrap()
    }

    /// The words of `line`, ready to start.
    pub fn command(&self, line: &str) -> Command {
        self.command_under(&[], line)
    }

    /// The same, as the arguments of a program such as `nohup`.
    pub fn command_under(&self, wrapper: &[&str], line: &str) -> Command {
        self.prepare(wrapper, &Vec::from_iter(line.split(' ')))
    }

    fn prepare(&self, wrapper: &[&str], arguments: &[&str]) -> Command {
        let words = [wrapper, &[env!("CARGO_BIN_EXE_counter")], arguments].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&self.folder);
        command
            .env_clear()
            .env("XDG_STATE_HOME", self.path("state"))
            .envs(self.variables.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped());
        command
    }

    /// Runs the words of `line`, with this on standard input.
    pub fn pipe(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.command(line).spawn().unwrap();
        // A command that stops at a bad line leaves the rest unread.
        let _ = child.stdin.take().unwrap().write_all(input.as_ref());
        finish(child)
    }

    pub fn run(&self, line: &str) -> Ran {
        self.pipe(line, "")
    }

    /// What a command that succeeds without a warning prints.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line).ok()
    }

    #[track_caller]
    pub fn wait_until(&self, line: &str, prints: &str) {
        wait_for(line, || self.run(line).stdout == prints);
    }

    /// The sum of a name's counters.
    pub fn total(&self, name: &str) -> i64 {
        self.run(&format!("list {name}")).sum().unwrap()
    }
}

#[track_caller]
pub fn wait_for(what: &str, mut has_happened: impl FnMut() -> bool) {
    let started = Instant::now();
    while !has_happened() {
        assert!(
            started.elapsed() < Duration::from_secs(180),
            "waited in vain for {what}"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

/// The one text that a query on PostgreSQL gives.
pub fn ask(url: &str, query: &'static str) -> String {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut database = PgConnection::connect(url).await.unwrap();
        sqlx::raw_sql(query)
            .fetch_one(&mut database)
            .await
            .unwrap()
            .get(0)
    })
}

pub fn finish(child: Child) -> Ran {
    let output = child.wait_with_output().unwrap();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Ran {
    /// The one object that a command which exits with `code` prints.
    #[track_caller]
    pub fn json(self, code: i32) -> serde_json::Value {
        serde_json::from_str(&self.fails(code, "")).unwrap()
    }

    /// The sum of the values in a listing that succeeded.
    pub fn sum(self) -> Option<i64> {
        let value = |line: &str| line.rsplit('\t').next()?.parse::<i64>().ok();
        (self.code == 0).then(|| self.stdout.lines().map(value).sum())?
    }

    #[track_caller]
    pub fn ok(self) -> String {
        let mut warnings = self.stderr.lines();
        let is_quiet = warnings.all(|it| it.contains("a new store"));
        assert!(self.code == 0 && is_quiet, "{self:?}");
        self.stdout
    }

    /// What a command that exits with `code` and says `cause` prints.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(self.code == code && self.stderr.contains(cause), "{self:?}");
        self.stdout
    }
}
