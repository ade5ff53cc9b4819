//! `counter-check servers`.

use std::{
    env,
    ffi::OsString,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use counter_check::servers::{
    ClusterConfig, Kind, ORACLE_MYSQLD, ServerConfig, VALKEY_SERVER, shared_url,
};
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

/// Runs a command with throwaway database servers, or keeps them up for a trial
///
/// Starts servers on loopback for each of COUNTER_TEST_POSTGRES_URL, COUNTER_TEST_PGBOUNCER_URL,
/// COUNTER_TEST_MYSQL_URL, COUNTER_TEST_REDIS_URL and COUNTER_TEST_REDIS_CLUSTER_URL that is
/// unset, runs the command with all of them set, stops the servers and exits with the command's
/// status. It does the same for COUNTER_TEST_ORACLE_MYSQL_URL if COUNTER_TEST_ORACLE_MYSQLD is the
/// path of Oracle's mysqld, and for COUNTER_TEST_VALKEY_URL and COUNTER_TEST_VALKEY_CLUSTER_URL if
/// COUNTER_TEST_VALKEY_SERVER is the path of valkey-server. A Cluster has three primaries with a
/// replica each.
///
/// Without a command, it prints each URL and keeps the servers up until Ctrl-C, which deletes
/// their data.
#[derive(clap::Args)]
pub struct Args {
    /// Start only these kinds of server
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = kind_parser())]
    only: Vec<Kind>,
    /// The command and its arguments
    #[arg(required_unless_present = "only", trailing_var_arg = true)]
    command: Vec<OsString>,
}

const NAMES: [(&str, Kind); 8] = [
    ("postgres", Kind::Postgres),
    ("pgbouncer", Kind::PgBouncer),
    ("mysql", Kind::Mysql),
    ("oracle-mysql", Kind::OracleMysql),
    ("redis", Kind::Redis),
    ("redis-cluster", Kind::RedisCluster),
    ("valkey", Kind::Valkey),
    ("valkey-cluster", Kind::ValkeyCluster),
];

fn kind_parser() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(NAMES.map(|(name, _)| name)).try_map(|name| {
        let known = NAMES.iter().find(|(known, _)| *known == name);
        known.map(|&(_, kind)| kind).ok_or("no such kind")
    })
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
        servers = start_missing(&args.only) => servers?,
    };

    let Some(program) = args.command.first() else {
        for &kind in &args.only {
            writeln!(io::stdout(), "{}", url_of(kind, &servers))?;
        }
        eprintln!("Ctrl-C stops the servers and deletes their data.");
        signalled.await;
        return Ok(ExitStatus::default());
    };
    let mut child = Command::new(program)
        .args(&args.command[1..])
        .envs(servers.iter().map(|it| (it.kind.variable(), &it.url)))
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?;
    tokio::select! {
        status = child.wait() => status,
        signal = signalled => stop(child, signal).await,
    }
}

/// Four tests at once may hold transactions open, and none may wait for another's.
const POOL_SIZE: u32 = 150;

/// The shared Clusters must not fail over merely because the machine is busy.
const NODE_TIMEOUT: Duration = Duration::from_secs(15);

struct Started {
    kind: Kind,
    url: String,
    _servers: Box<dyn Send>,
}

fn wanted(only: &[Kind]) -> impl Iterator<Item = Kind> {
    let is_set = |variable| env::var_os(variable).is_some_and(|path| !path.is_empty());
    let needs_postgres =
        only.contains(&Kind::PgBouncer) && Kind::PgBouncer.configured_url().is_none();
    (Kind::ALL.iter().copied()).filter(move |kind| match kind.node() {
        Kind::Postgres if needs_postgres => true,
        _ if !only.is_empty() => only.contains(kind),
        Kind::OracleMysql => is_set(ORACLE_MYSQLD),
        Kind::Valkey => is_set(VALKEY_SERVER),
        _ => true,
    })
}

async fn start_missing(only: &[Kind]) -> io::Result<Vec<Started>> {
    let missing = wanted(only).filter(|kind| kind.configured_url().is_none());
    let (poolers, others): (Vec<_>, Vec<_>) = missing.partition(|&kind| kind == Kind::PgBouncer);
    let config = |kind: Kind| match kind.node() {
        Kind::Redis | Kind::Valkey => ServerConfig::store(kind),
        _ => ServerConfig::new(kind),
    };
    let started = join_all(others.into_iter().map(|kind| start(kind, config(kind)))).await;
    let mut servers = started.into_iter().collect::<io::Result<Vec<_>>>()?;

    if !poolers.is_empty() {
        let url = url_of(Kind::Postgres, &servers);
        let config = ServerConfig::pgbouncer_for(url).setting("default_pool_size", POOL_SIZE);
        servers.push(start(Kind::PgBouncer, config).await?);
    }
    Ok(servers)
}

fn url_of(kind: Kind, servers: &[Started]) -> String {
    let ours = servers.iter().find(|it| it.kind == kind);
    ours.map_or_else(|| shared_url(kind), |it| it.url.clone())
}

async fn start(kind: Kind, config: ServerConfig) -> io::Result<Started> {
    let started = spawn_blocking(move || {
        let (url, version, servers): (_, _, Box<dyn Send>) = if kind.node() == kind {
            let server = config.start()?;
            (server.url(), server.version().to_owned(), Box::new(server))
        } else {
            let cluster = (ClusterConfig::new(config).node_timeout(NODE_TIMEOUT)).start()?;
            let version = cluster.nodes()[0].version().to_owned();
            (cluster.url(), version, Box::new(cluster))
        };
        eprintln!("{}={url} ({version})", kind.variable());
        Ok(Started {
            kind,
            url,
            _servers: servers,
        })
    });
    started.await?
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
