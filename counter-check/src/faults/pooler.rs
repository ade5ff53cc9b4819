//! PgBouncer in front of a run's PostgreSQL, and a failover behind it.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};

use super::{failure::Failure, times::PATIENCE};
use crate::servers::{Server, ServerConfig};

const POLL: Duration = Duration::from_millis(10);

pub fn start(postgres: &Server) -> std::io::Result<Server> {
    let config = ServerConfig::pgbouncer_for(postgres.url());
    // By default it refuses every client for 15 seconds after it has failed to reach the server.
    config.setting("server_login_retry", 0.1).start()
}

/// Puts a standby that has every commit in the primary's place.
pub fn fail_over(
    primary: &mut Server,
    pooler: &mut Server,
    hold: Duration,
    runtime: &Runtime,
) -> Result<(), Failure> {
    let mut standby = primary.standby()?;
    let url = primary.url();
    runtime.block_on(async { timeout(PATIENCE + hold, make_synchronous(&url, hold)).await })??;
    primary.kill()?;
    standby.promote()?;
    pooler.repoint(standby.url())?;
    *primary = standby;
    Ok(())
}

/// Returns once commits have waited for the standby for `hold`, and it has all earlier ones too.
async fn make_synchronous(url: &str, hold: Duration) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    for statement in [
        "ALTER SYSTEM SET synchronous_standby_names = '*'",
        "SELECT pg_reload_conf()",
        // It is the checkpointer that tells the other processes of the new setting.
        "CHECKPOINT",
    ] {
        sqlx::raw_sql(statement).execute(&mut connection).await?;
    }
    sleep(hold).await;
    let position = sqlx::query_scalar("SELECT pg_current_wal_lsn()::text");
    let position: String = position.fetch_one(&mut connection).await?;
    let caught_up =
        "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= $1::pg_lsn";
    while (sqlx::query(caught_up)
        .bind(&position)
        .fetch_optional(&mut connection)
        .await?)
        .is_none()
    {
        sleep(POLL).await;
    }
    Ok(())
}
