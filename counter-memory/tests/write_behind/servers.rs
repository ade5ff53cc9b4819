//! Flushes over real connections that break.

use counter_check::servers::Proxy;
use counter_core::Result;

use crate::stack::{
    Database, NEVER, NO_JOURNAL, Stack, eventually, key, keys, manual, open, open_sql, record_each,
};

async fn flushes_survive_broken_connections(database: Database) -> Result<()> {
    let (stack, keys) = (Stack::new(database, NO_JOURNAL), keys(200));
    let proxy = Proxy::to(stack.url.as_ref().unwrap()).unwrap();
    // The proxy has to see the COMMIT, and some servers offer TLS.
    let in_the_clear = match database {
        Database::Postgres => format!("{}?sslmode=disable", proxy.url()),
        _ => format!("{}?ssl-mode=disabled", proxy.url()),
    };
    // A heartbeat has a COMMIT too.
    let config = stack.with_journal(0, manual().heartbeat_interval(NEVER));
    let store = open(open_sql(&in_the_clear, &stack.prefix).await?, config).await?;

    proxy.drop_reply_to("COMMIT");
    record_each(&store, &keys).await?;
    store.flush().await?;
    proxy.drop_request("COMMIT");
    record_each(&store, &keys).await?;
    store.flush().await?;
    // A small chunk is one request.
    proxy.drop_reply_to("needle");
    store.record(&key("needle"), 1).await?;
    store.flush().await?;
    proxy.drop_request("needle");
    store.record(&key("needle"), 1).await?;
    store.flush().await?;
    let fired = proxy.fired();
    assert_eq!((fired.dropped_replies, fired.dropped_requests), (2, 2));
    assert_eq!(stack.stored(&keys).await?, [2; 200]);
    assert_eq!(stack.stored(&[key("needle")]).await?, [2]);

    proxy.refuse();
    proxy.cut();
    record_each(&store, &keys).await?;
    let outage = async {
        eventually("a reconnect fails", async || proxy.fired().refused > 0).await;
        record_each(&store, &keys).await?;
        proxy.heal();
        Ok(())
    };
    tokio::try_join!(store.flush(), outage)?;
    store.flush().await?;
    assert_eq!(stack.stored(&keys).await?, [4; 200]);
    store.close().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn postgres() -> Result<()> {
    flushes_survive_broken_connections(Database::Postgres).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs MariaDB or MySQL"]
async fn mysql() -> Result<()> {
    flushes_survive_broken_connections(Database::Mysql).await
}
