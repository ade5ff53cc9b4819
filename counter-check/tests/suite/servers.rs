use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use counter_check::servers::{Kind, Server, ServerConfig, unique_prefix};
use redis::TypedCommands;
use sqlx::{Connection, MySqlConnection, PgConnection, Row};
use tokio::time::timeout;

const A_WHILE: Duration = Duration::from_millis(200);

fn assert_leaves_nothing(server: Server) {
    let (folder, port) = (server.folder().to_owned(), server.port());
    drop(server);
    assert!(!folder.exists());
    assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
}

macro_rules! database_test {
    ($name:ident, $kind:expr, $connection:ty) => {
        #[tokio::test]
        #[ignore = "needs the database's programs"]
        async fn $name() -> Result<(), Box<dyn std::error::Error>> {
            let mut server = Server::start($kind)?;
            assert!(server.version().contains('.'));
            let mut db = <$connection>::connect(&server.url()).await?;
            let create = sqlx::raw_sql("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (7)");
            create.execute(&mut db).await?;

            server.pause()?;
            let mut ping = Box::pin(db.ping());
            assert!(timeout(A_WHILE, &mut ping).await.is_err());
            server.resume()?;
            ping.await?;

            server.kill()?;
            assert!(db.ping().await.is_err());
            assert!(server.kill().is_err(), "a kill that hits nothing says so");
            server.restart()?;
            let mut db = <$connection>::connect(&server.url()).await?;
            let select = sqlx::query_scalar::<_, i64>("SELECT n FROM t");
            assert_eq!(select.fetch_one(&mut db).await?, 7);

            server.pause()?;
            assert_leaves_nothing(server);
            Ok(())
        }
    };
}

database_test!(
    postgres_pauses_dies_and_restarts,
    Kind::Postgres,
    PgConnection
);
database_test!(mysql_pauses_dies_and_restarts, Kind::Mysql, MySqlConnection);
database_test!(
    oracle_mysql_pauses_dies_and_restarts,
    Kind::OracleMysql,
    MySqlConnection
);

#[test]
#[ignore = "needs redis-server"]
fn redis_restarts_from_its_snapshot() -> Result<(), Box<dyn std::error::Error>> {
    let mut server = Server::start(Kind::Redis)?;
    let client = redis::Client::open(server.url())?;
    let mut redis = client.get_connection()?;
    redis.set("k", "saved")?;
    redis::cmd("SAVE").exec(&mut redis)?;
    redis.set("k", "lost")?;
    server.restart()?;
    assert_eq!(client.get_connection()?.get("k")?.unwrap(), "saved");
    assert_leaves_nothing(server);
    Ok(())
}

#[test]
#[ignore = "needs redis-server"]
fn redis_takes_arguments_and_runs_as_sentinel() -> Result<(), Box<dyn std::error::Error>> {
    let primary = Server::start(Kind::Redis)?;
    let sentinel = ServerConfig::new(Kind::Redis)
        .redis_conf(format!("sentinel monitor m 127.0.0.1 {} 1", primary.port()))
        .args(["--sentinel"])
        .start()?;
    let mut redis = redis::Client::open(sentinel.url())?.get_connection()?;
    let mut ask = redis::cmd("SENTINEL");
    let (_, port): (String, u16) =
        (ask.arg(&["get-master-addr-by-name", "m"])).query(&mut redis)?;
    assert_eq!(port, primary.port());

    let wrong = ServerConfig::new(Kind::Redis).args(["--no-such-option", "1"]);
    let error = wrong.start().unwrap_err().to_string();
    assert!(error.contains("no-such-option"), "{error}");
    Ok(())
}

async fn ask(db: &mut PgConnection, query: &'static str) -> sqlx::Result<String> {
    sqlx::raw_sql(query).fetch_one(db).await?.try_get(0)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer"]
async fn pgbouncer_follows_a_promoted_standby() -> Result<(), Box<dyn std::error::Error>> {
    let primary = Server::start(Kind::Postgres)?;
    let mut db = PgConnection::connect(&primary.url()).await?;
    for statement in ["CREATE ROLE ann LOGIN", "CREATE DATABASE shop OWNER ann"] {
        sqlx::raw_sql(statement).execute(&mut db).await?;
    }
    let mut standby = primary.standby()?;
    let mut pooler = ServerConfig::pgbouncer_for(primary.url())
        .setting("ignore_startup_parameters", "extra_float_digits")
        .start()?;
    assert_eq!(
        pooler.url(),
        format!("postgres://postgres@127.0.0.1:{}/postgres", pooler.port())
    );
    let url = format!("postgres://ann@127.0.0.1:{}/shop", pooler.port());
    let mut client = PgConnection::connect(&url).await?;
    let whereabouts = "SELECT concat_ws(' ', user, inet_server_port(), pg_is_in_recovery())";
    let expected = |server: &Server, recovering| format!("ann {} {recovering}", server.port());
    assert_eq!(
        ask(&mut client, whereabouts).await?,
        expected(&primary, "f")
    );

    pooler.repoint(standby.url())?;
    assert_eq!(
        ask(&mut client, whereabouts).await?,
        expected(&standby, "t")
    );
    standby.promote()?;
    assert_eq!(
        ask(&mut client, whereabouts).await?,
        expected(&standby, "f")
    );
    assert!(standby.promote().is_err());
    assert_leaves_nothing(pooler);
    Ok(())
}

#[test]
#[ignore = "needs redis-server and twemproxy"]
fn twemproxy_spreads_keys_over_redis_servers() -> Result<(), Box<dyn std::error::Error>> {
    let shards = [Server::start(Kind::Redis)?, Server::start(Kind::Redis)?];
    let proxy = ServerConfig::twemproxy_for(&shards.each_ref().map(Server::port)).start()?;
    // The client library greets with commands on which twemproxy hangs up.
    let mut socket = TcpStream::connect(("127.0.0.1", proxy.port()))?;
    for key in 100..200 {
        write!(socket, "*2\r\n$4\r\nINCR\r\n$7\r\n{key}:key\r\n")?;
        let mut reply = [0; 4];
        socket.read_exact(&mut reply)?;
        assert_eq!(&reply, b":1\r\n");
    }
    for shard in &shards {
        let mut redis = redis::Client::open(shard.url())?.get_connection()?;
        assert!((1..100).contains(&redis.keys("*")?.len()));
    }
    assert_leaves_nothing(proxy);
    Ok(())
}

#[test]
fn prefixes_are_short_plain_and_different() {
    let prefix = unique_prefix();
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    assert!(prefix.len() <= 20 && prefix.bytes().all(plain), "{prefix}");
    assert_ne!(prefix, unique_prefix());
}
