//! Finds the installed server programs.

use std::{
    cmp::Reverse,
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
};

use super::{Kind, ORACLE_MYSQLD, ServerConfig, VALKEY_SERVER, config::Relation};

pub(super) fn server(config: &ServerConfig) -> io::Result<PathBuf> {
    let (names, package): (&[&str], _) = match (config.kind, &config.relation) {
        (_, Relation::Shards(_)) => (&["nutcracker"], "nutcracker"),
        (Kind::Postgres, _) => (&["postgres"], "postgresql"),
        (Kind::PgBouncer, _) => (&["pgbouncer"], "pgbouncer"),
        (Kind::Mysql, _) => (&["mariadbd", "mysqld"], "mariadb-server"),
        (Kind::Redis | Kind::RedisCluster, _) => {
            (&["redis-server", "valkey-server"], "redis-server")
        }
        (Kind::Valkey | Kind::ValkeyCluster, _) => match named_by(VALKEY_SERVER) {
            Some(path) => return std::path::absolute(path),
            None => (&["valkey-server"], "valkey-server"),
        },
        (Kind::OracleMysql, _) => return oracle_mysqld(),
    };
    find(package, names, folders())
}

fn named_by(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty());
    path.map(PathBuf::from)
}

/// Its program has the same name as MariaDB's, so `PATH` cannot lead to both.
fn oracle_mysqld() -> io::Result<PathBuf> {
    let Some(path) = named_by(ORACLE_MYSQLD) else {
        let message = format!("set {ORACLE_MYSQLD} to the path of Oracle's `mysqld`");
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    };
    std::path::absolute(path)
}

/// A tool of the same installation as `server`, or else the first that is installed.
pub(super) fn tool(package: &str, server: &Path, name: &str) -> io::Result<PathBuf> {
    let beside = fs::canonicalize(server)?.parent().map(Path::to_owned);
    find(package, &[name], beside.into_iter().chain(folders()))
}

fn find(
    package: &str,
    names: &[&str],
    folders: impl Iterator<Item = PathBuf>,
) -> io::Result<PathBuf> {
    let mut paths = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let found = paths.find(|path| path.is_file()).ok_or_else(|| {
        let names = names.join("` or `");
        let message =
            format!("found no `{names}` on PATH; install it (on Debian, the package {package})");
        io::Error::new(io::ErrorKind::NotFound, message)
    })?;
    std::path::absolute(found)
}

/// `PATH`, then where distributions keep servers out of it.
fn folders() -> impl Iterator<Item = PathBuf> {
    let mut folders: Vec<PathBuf> =
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(["/usr/sbin", "/usr/libexec"].map(PathBuf::from));
    let installed = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let mut versions: Vec<_> = installed.flatten().collect();
    versions.sort_by_key(|entry| Reverse(entry.file_name().to_string_lossy().parse::<u32>().ok()));
    folders.extend(versions.iter().map(|entry| entry.path().join("bin")));
    folders.into_iter()
}

/// The first line that it prints for `--version`, which twemproxy does on stderr.
pub(super) fn version(program: &Path) -> io::Result<String> {
    let output = run(Command::new(program).arg("--version"))?;
    let printed = [output.stdout, output.stderr].concat();
    let printed = String::from_utf8_lossy(&printed);
    Ok(printed.lines().next().unwrap_or_default().to_owned())
}

/// Runs a program to its end and returns what it printed.
pub(super) fn output(command: &mut Command) -> io::Result<String> {
    let printed = run(command)?.stdout;
    Ok(String::from_utf8_lossy(&printed).trim().to_owned())
}

fn run(command: &mut Command) -> io::Result<Output> {
    let program = command.get_program().display().to_string();
    let output = (command.stdin(Stdio::null()).output())
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    if !output.status.success() {
        let printed = String::from_utf8_lossy(&output.stdout);
        let complaint = String::from_utf8_lossy(&output.stderr);
        let message = format!(
            "{program} failed ({}):\n{printed}{complaint}",
            output.status
        );
        return Err(io::Error::other(message));
    }
    Ok(output)
}
