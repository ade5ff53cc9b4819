//! The command lines of each server. None of them changes a durability setting.

use std::{
    fs, io,
    net::{Ipv4Addr, TcpStream},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Signal, geteuid};

use super::{
    Kind, ServerConfig,
    config::Relation,
    ports::SECOND_PORT_OFFSET,
    programs,
    upstream::{PGBOUNCER_FILE, TWEMPROXY_FILE, write_twemproxy_file},
};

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
        let program = programs::server(&config)?;
        let launcher = Self {
            version: programs::version(&program)?,
            folder: folder.to_owned(),
            config,
            program,
        };
        if launcher.runs_as_nobody() {
            chown(folder, Some(NOBODY), Some(NOBODY))?;
        }
        match (launcher.config.kind, &launcher.config.relation) {
            (_, Relation::Pools(_) | Relation::Shards(_)) => {}
            (_, &Relation::Follows(primary)) => launcher.copy_primary(primary)?,
            (Kind::Postgres, _) => launcher.install_postgres()?,
            (Kind::OracleMysql, _) if launcher.is_mariadb() => {
                let program = launcher.program.display();
                return Err(io::Error::other(format!("{program} is MariaDB's")));
            }
            (Kind::Mysql | Kind::OracleMysql, _) => launcher.install_mysql()?,
            (Kind::Redis | Kind::Valkey, _) => {
                fs::write(folder.join("redis.conf"), &launcher.config.file)?;
            }
            (Kind::RedisCluster | Kind::ValkeyCluster, _) => {
                let message = "a Cluster is several servers: use `Cluster::start`";
                return Err(io::Error::other(message));
            }
            (Kind::PgBouncer, _) => {
                let message = "a PgBouncer needs its server: use `ServerConfig::pgbouncer_for`";
                return Err(io::Error::other(message));
            }
        }
        Ok(launcher)
    }

    fn install_postgres(&self) -> io::Result<()> {
        let mut initdb = self.postgres_tool("initdb")?;
        initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
        initdb.args(["--encoding=UTF8", "--no-locale", "--no-sync"]);
        programs::output(&mut initdb).map(drop)
    }

    fn copy_primary(&self, port: u16) -> io::Result<()> {
        let mut copy = self.postgres_tool("pg_basebackup")?;
        copy.args(["--pgdata=data", "--username=postgres", "--host=127.0.0.1"]);
        copy.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        programs::output(copy.arg(format!("--port={port}"))).map(drop)
    }

    pub fn promote(&self) -> io::Result<()> {
        let mut control = self.postgres_tool("pg_ctl")?;
        programs::output(control.args(["promote", "--pgdata=data"])).map(drop)
    }

    fn postgres_tool(&self, name: &str) -> io::Result<Command> {
        Ok(self.command(&programs::tool("postgresql", &self.program, name)?))
    }

    fn install_mysql(&self) -> io::Result<()> {
        let create = "CREATE DATABASE IF NOT EXISTS counters;\n";
        fs::write(self.folder.join("init.sql"), create)?;
        let mut install;
        if self.is_mariadb() {
            let script = programs::tool("mariadb-server", &self.program, "mariadb-install-db")?;
            install = self.mysql_command(&script);
            install.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
        } else {
            install = self.mysql_command(&self.program);
            install.arg("--initialize-insecure");
        }
        programs::output(&mut install).map(drop)
    }

    /// Writes the files of the programs that take their port from no argument.
    pub fn configure(&self, port: u16) -> io::Result<()> {
        let more = &self.config.file;
        match &self.config.relation {
            Relation::Pools(upstream) => upstream.write_pgbouncer_files(&self.folder, port, more),
            Relation::Shards(shards) => write_twemproxy_file(&self.folder, port, shards, more),
            Relation::Alone | Relation::Follows(_) => Ok(()),
        }
    }

    pub fn server_command(&self, port: u16) -> Command {
        let mut command = match self.config.kind {
            Kind::Postgres => self.postgres_server(port),
            Kind::PgBouncer => self.pgbouncer(),
            Kind::Mysql | Kind::OracleMysql => self.mysql_server(port),
            Kind::Redis if self.is_twemproxy() => self.twemproxy(port),
            Kind::Redis | Kind::RedisCluster | Kind::Valkey | Kind::ValkeyCluster => {
                self.redis_server(port)
            }
        };
        let with_port = |argument: &String| argument.replace("{port}", &port.to_string());
        command.args(self.config.arguments.iter().map(with_port));
        command.envs(self.config.environment.iter().cloned());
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

    fn pgbouncer(&self) -> Command {
        let mut command = self.command(&self.program);
        command.arg(PGBOUNCER_FILE);
        command
    }

    fn twemproxy(&self, port: u16) -> Command {
        let mut command = self.command(&self.program);
        command.args(["--conf-file", TWEMPROXY_FILE, "--output=/dev/stderr"]);
        command.args(["--pid-file=server.pid", "--stats-addr=127.0.0.1"]);
        command.arg(format!("--stats-port={}", port + SECOND_PORT_OFFSET));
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
        if self.runs_as_nobody() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn path_option(&self, option: &str, file: &str) -> String {
        format!("--{option}={}", self.folder.join(file).display())
    }

    /// These programs refuse to run as root.
    fn runs_as_nobody(&self) -> bool {
        matches!(self.config.kind, Kind::Postgres | Kind::PgBouncer) && geteuid().is_root()
    }

    fn is_twemproxy(&self) -> bool {
        matches!(self.config.relation, Relation::Shards(_))
    }

    fn is_mariadb(&self) -> bool {
        self.version.contains("MariaDB")
    }

    /// Read from the log, because a probe of the port could be answered by somebody else's server.
    pub fn is_ready(&self, log: &str, port: u16) -> bool {
        // twemproxy logs nothing once it listens.
        if self.is_twemproxy() {
            let listens = |port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok();
            return listens(port) && listens(port + SECOND_PORT_OFFSET);
        }
        let signs: &[&str] = match self.config.kind {
            Kind::Postgres => &["database system is ready to accept"],
            Kind::PgBouncer => &["process up"],
            Kind::Mysql | Kind::OracleMysql => &["ready for connections"],
            Kind::Redis | Kind::RedisCluster | Kind::Valkey | Kind::ValkeyCluster => {
                &["Ready to accept connections", "Sentinel ID is"]
            }
        };
        signs.iter().any(|sign| log.contains(sign))
    }

    /// The quickest end that leaves nothing behind; a killed PostgreSQL leaks shared memory.
    pub fn stop_signal(&self) -> Signal {
        match self.config.kind {
            Kind::Postgres => Signal::QUIT,
            _ => Signal::KILL,
        }
    }
}
