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
use tempfile::TempDir;

pub struct Shell {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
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
        let variables = vec![
            ("COUNTER_DB", shared_url(server)),
            ("COUNTER_TABLE_PREFIX", unique_prefix()),
        ];
        Self {
            variables,
            ..Self::new()
        }
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    pub fn save(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn start(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_counter"));
        command.args(arguments).current_dir(&self.folder);
        command.env_clear().envs(self.variables.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(Stdio::piped()).spawn().unwrap()
    }

    /// Runs the words of `line`, with this on standard input.
    pub fn pipe(&self, line: &str, input: impl AsRef<[u8]>) -> Ran {
        let mut child = self.start(&Vec::from_iter(line.split(' ')));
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
        let started = Instant::now();
        while self.ok(line) != prints {
            assert!(started.elapsed() < Duration::from_secs(60), "{line}");
            thread::sleep(Duration::from_millis(20));
        }
    }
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
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!((self.code, &*self.stderr), (0, ""));
        self.stdout
    }

    /// What a command that exits with `code` and says `cause` prints.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> String {
        assert!(self.code == code && self.stderr.contains(cause), "{self:?}");
        self.stdout
    }
}
