//! Finds the installed server programs.

use std::{
    cmp::Reverse,
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::Kind;

pub(super) fn server(kind: Kind) -> io::Result<PathBuf> {
    let names: &[&str] = match kind {
        Kind::Postgres => &["postgres"],
        Kind::Mysql => &["mariadbd", "mysqld"],
        Kind::Redis => &["redis-server", "valkey-server"],
    };
    find(kind, names, folders())
}

/// A tool of the same installation as `server`, or else the first that is installed.
pub(super) fn tool(kind: Kind, server: &Path, name: &str) -> io::Result<PathBuf> {
    let beside = fs::canonicalize(server)?.parent().map(Path::to_owned);
    find(kind, &[name], beside.into_iter().chain(folders()))
}

fn find(kind: Kind, names: &[&str], folders: impl Iterator<Item = PathBuf>) -> io::Result<PathBuf> {
    let mut paths = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    let found = paths.find(|path| path.is_file()).ok_or_else(|| {
        let package = match kind {
            Kind::Postgres => "postgresql",
            Kind::Mysql => "mariadb-server",
            Kind::Redis => "redis-server",
        };
        let names = names.join("` or `");
        let message = format!(
            "found no `{names}` on PATH; install {kind} (on Debian, the package {package})"
        );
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

/// Runs a program to its end and returns what it printed.
pub(super) fn output(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let output = (command.stdin(Stdio::null()).output())
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {program}: {error}")))?;
    let printed = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let message = format!(
            "{program} failed ({}):\n{printed}{complaint}",
            output.status
        );
        return Err(io::Error::other(message));
    }
    Ok(printed.trim().to_owned())
}
