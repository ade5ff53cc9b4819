use std::{net::TcpStream, time::Duration};

use counter_check::servers::{Kind, Server, ServerConfig, unique_prefix};
use redis::TypedCommands;
use sqlx::{Connection, MySqlConnection, PgConnection};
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

#[test]
fn prefixes_are_short_plain_and_different() {
    let prefix = unique_prefix();
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
    assert!(prefix.len() <= 20 && prefix.bytes().all(plain), "{prefix}");
    assert_ne!(prefix, unique_prefix());
}
