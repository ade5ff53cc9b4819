//! The command lines of each server. None of them changes a durability setting.

use std::{
    fs, io,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Signal, geteuid};

use super::{Kind, ServerConfig, programs};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const CONNECTIONS: u32 = 400;

#[derive(Debug)]
pub(super) struct Launcher {
    pub config: ServerConfig,
    pub version: String,
    program: PathBuf,
    folder: PathBuf,
}

impl Launcher {
    /// Finds the program and creates its data in `folder`.
    pub fn install(config: ServerConfig, folder: &Path) -> io::Result<Self> {
        let program = programs::server(config.kind)?;
        let launcher = Self {
            version: programs::output(Command::new(&program).arg("--version"))?,
            folder: folder.to_owned(),
            config,
            program,
        };
        match launcher.config.kind {
            Kind::Postgres => launcher.install_postgres()?,
            Kind::Mysql => launcher.install_mysql()?,
            Kind::Redis => fs::write(folder.join("redis.conf"), &launcher.config.file)?,
        }
        Ok(launcher)
    }

    fn install_postgres(&self) -> io::Result<()> {
        if geteuid().is_root() {
            chown(&self.folder, Some(NOBODY), Some(NOBODY))?;
        }
        let mut initdb = self.command(&programs::tool(Kind::Postgres, &self.program, "initdb")?);
        initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
        initdb.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
        programs::output(&mut initdb).map(drop)
    }

    fn install_mysql(&self) -> io::Result<()> {
        let create = "CREATE DATABASE IF NOT EXISTS counters;\n";
        fs::write(self.folder.join("init.sql"), create)?;
        let mut install;
        if self.is_mariadb() {
            let script = programs::tool(Kind::Mysql, &self.program, "mariadb-install-db")?;
            install = self.mysql_command(&script);
            install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
        } else {
            install = self.mysql_command(&self.program);
            install.arg("--initialize-insecure");
        }
        programs::output(&mut install).map(drop)
    }

    pub fn server_command(&self, port: u16) -> Command {
        let mut command = match self.config.kind {
            Kind::Postgres => self.postgres_server(port),
            Kind::Mysql => self.mysql_server(port),
            Kind::Redis => self.redis_server(port),
        };
        let with_port = |argument: &String| argument.replace("{port}", &port.to_string());
        command.args(self.config.arguments.iter().map(with_port));
        command
    }

    fn postgres_server(&self, port: u16) -> Command {
        let mut command = self.command(&self.program);
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", ""]);
        command.args(["-p", &port.to_string(), "-N", &CONNECTIONS.to_string()]);
        command
    }

    fn mysql_server(&self, port: u16) -> Command {
        let mut command = self.mysql_command(&self.program);
        // The socket's path is relative to the data, as an absolute one can pass the length limit.
        command.args(["--bind-address=127.0.0.1", "--socket=server.sock"]);
        command.arg("--pid-file=server.pid");
        command.arg(format!("--port={port}"));
        command.arg(format!("--max-connections={CONNECTIONS}"));
        command.arg(self.path_option("init-file", "init.sql"));
        if !self.is_mariadb() {
            command.arg("--mysqlx=OFF");
        }
        command
    }

    fn redis_server(&self, port: u16) -> Command {
        let mut command = self.command(&self.program);
        command.arg(self.folder.join("redis.conf"));
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
        command
    }

    fn mysql_command(&self, program: &Path) -> Command {
        let mut command = self.command(program);
        command.arg("--no-defaults");
        command.arg(self.path_option("datadir", "data"));
        // A starting server deletes the temporary tables that it finds, other servers' too.
        command.arg(self.path_option("tmpdir", ""));
        if geteuid().is_root() {
            command.arg("--user=root");
        }
        command
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // The log is read for English words.
        command.current_dir(&self.folder).env("LC_ALL", "C");
        if self.config.kind == Kind::Postgres && geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn path_option(&self, option: &str, file: &str) -> String {
        format!("--{option}={}", self.folder.join(file).display())
    }

    fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// Read from the log, because a probe of the port could be answered by somebody else's server.
    pub fn is_ready(&self, log: &str) -> bool {
        let signs: &[&str] = match self.config.kind {
            Kind::Postgres => &["database system is ready to accept"],
            Kind::Mysql => &["ready for connections"],
            Kind::Redis => &["Ready to accept connections", "Sentinel ID is"],
        };
        signs.iter().any(|sign| log.contains(sign))
    }

    /// The quickest end that leaves nothing behind; a killed PostgreSQL leaks shared memory.
    pub fn stop_signal(&self) -> Signal {
        match self.config.kind {
            Kind::Postgres => Signal::QUIT,
            Kind::Mysql | Kind::Redis => Signal::KILL,
        }
    }
}
