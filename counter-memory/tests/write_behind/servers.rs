//! Flushes over real connections that break.

use std::time::Duration;

use counter_check::servers::Proxy;
use counter_core::Result;

use crate::stack::{
    Database, NO_JOURNAL, Stack, eventually, keys, manual, open, open_sql, record_each, stats,
};

async fn flushes_survive_broken_connections(database: Database) -> Result<()> {
    let (stack, keys) = (Stack::new(database, NO_JOURNAL), keys(50));
    let proxy = Proxy::to(stack.url.as_ref().unwrap()).unwrap();
    // The proxy has to see the COMMIT, and some servers offer TLS.
    let in_the_clear = match database {
        Database::Postgres => format!("{}?sslmode=disable", proxy.url()),
        _ => format!("{}?ssl-mode=disabled", proxy.url()),
    };
    let config = manual().flush_interval(Duration::from_millis(5));
    let config = stack.with_journal(0, config);
    let store = open(open_sql(&in_the_clear, &stack.prefix).await?, config).await?;

    proxy.drop_reply_to("COMMIT");
    record_each(&store, &keys).await?;
    store.flush().await?;
    proxy.drop_request("COMMIT");
    record_each(&store, &keys).await?;
    store.flush().await?;
    let fired = proxy.fired();
    assert_eq!((fired.dropped_replies, fired.dropped_requests), (1, 1));
    assert_eq!(stack.stored(&keys).await?, [2; 50]);

    proxy.refuse();
    proxy.cut();
    record_each(&store, &keys).await?;
    eventually("a reconnect fails", async || proxy.fired().refused > 0).await;
    record_each(&store, &keys).await?;
    proxy.heal();
    eventually("flushing resumes", async || stats(&store).pending_keys == 0).await;
    assert_eq!(stack.stored(&keys).await?, [4; 50]);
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
