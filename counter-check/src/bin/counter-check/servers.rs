//! `counter-check servers`.

use std::{
    env,
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use counter_check::servers::{Kind, ORACLE_MYSQLD, Server, ServerConfig, shared_url};
use futures_util::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    signal::unix::{self, SignalKind},
    task::spawn_blocking,
    time::timeout,
};

/// How long a command gets to end after a signal, before it is killed.
const GRACE: Duration = Duration::from_secs(10);

/// Runs a command with throwaway PostgreSQL, PgBouncer, MariaDB and Redis servers
///
/// Starts a server on loopback for each of COUNTER_TEST_POSTGRES_URL, COUNTER_TEST_PGBOUNCER_URL,
/// COUNTER_TEST_MYSQL_URL and COUNTER_TEST_REDIS_URL that is unset, runs the command with all of
/// them set, stops the servers and exits with the command's status. It does the same for
/// COUNTER_TEST_ORACLE_MYSQL_URL if COUNTER_TEST_ORACLE_MYSQLD is the path of Oracle's mysqld.
#[derive(clap::Args)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime.and_then(|runtime| runtime.block_on(run_with_servers(args))) {
        Ok(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            ExitCode::from(code.and_then(|code| code.try_into().ok()).unwrap_or(1))
        }
        Err(error) => {
            eprintln!("counter-check: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run_with_servers(args: Args) -> io::Result<ExitStatus> {
    // Listening starts first, so that a signal during the start-up still clears up.
    let mut interrupt = unix::signal(SignalKind::interrupt())?;
    let mut terminate = unix::signal(SignalKind::terminate())?;
    let mut signalled = std::pin::pin!(async {
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
        }
    });
    let servers = tokio::select! {
        biased;
        signal = &mut signalled => return Ok(ExitStatus::from_raw(signal.as_raw())),
        servers = start_missing() => servers?,
    };

    let program = &args.command[0];
    let mut child = Command::new(program)
        .args(&args.command[1..])
        .envs(servers.iter().map(|(kind, it)| (kind.variable(), it.url())))
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?;
    tokio::select! {
        status = child.wait() => status,
        signal = signalled => stop(child, signal).await,
    }
}

/// Four tests at once may hold transactions open, and none may wait for another's.
const POOL_SIZE: u32 = 150;

async fn start_missing() -> io::Result<Vec<(Kind, Server)>> {
    let has_oracle_mysql = env::var_os(ORACLE_MYSQLD).is_some_and(|path| !path.is_empty());
    let kinds = [Kind::Postgres, Kind::Mysql, Kind::Redis].into_iter();
    let kinds = kinds.chain(has_oracle_mysql.then_some(Kind::OracleMysql));
    let missing = kinds.filter(|kind| kind.configured_url().is_none());
    let started = join_all(missing.map(|kind| start(kind, ServerConfig::new(kind)))).await;
    let mut servers = started.into_iter().collect::<io::Result<Vec<_>>>()?;

    if Kind::PgBouncer.configured_url().is_none() {
        let ours = servers.iter().find(|(kind, _)| *kind == Kind::Postgres);
        let url = ours.map_or_else(|| shared_url(Kind::Postgres), |(_, server)| server.url());
        let config = ServerConfig::pgbouncer_for(url).setting("default_pool_size", POOL_SIZE);
        servers.push(start(Kind::PgBouncer, config).await?);
    }
    Ok(servers)
}

async fn start(kind: Kind, config: ServerConfig) -> io::Result<(Kind, Server)> {
    let server = spawn_blocking(|| config.start()).await??;
    let (variable, url, version) = (kind.variable(), server.url(), server.version());
    eprintln!("{variable}={url} ({version})");
    Ok((kind, server))
}

async fn stop(mut child: Child, signal: Signal) -> io::Result<ExitStatus> {
    if let Some(id) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        kill_process(id, signal)?;
    }
    if timeout(GRACE, child.wait()).await.is_err() {
        child.kill().await?;
    }
    child.wait().await
}
