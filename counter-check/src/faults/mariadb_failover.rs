//! A failover of a run's MariaDB to a semi-synchronous replica.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, Row};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};

use super::{failure::Failure, rig, times::PATIENCE};
use crate::servers::{Kind, Server};

/// Puts a replica that has every commit in the primary's place.
pub fn fail_over(primary: &mut Server, hold: Duration, runtime: &Runtime) -> Result<(), Failure> {
    // The next replica gets the whole history from this one's log.
    let config = rig::config(Kind::Mysql).args(["--log-slave-updates", "--server-id={port}"]);
    let replica = config.start()?;
    let replace = async {
        let mut follower = MySqlConnection::connect(&replica.url()).await?;
        follow(&mut follower, primary).await?;
        sleep(hold).await;
        primary.kill()?;
        promote(&mut follower).await
    };
    runtime.block_on(async { timeout(2 * PATIENCE + hold, replace).await })??;
    *primary = replica;
    Ok(())
}

/// Returns once commits wait for the replica, and it has all earlier ones too.
async fn follow(replica: &mut MySqlConnection, primary: &Server) -> Result<(), Failure> {
    // One thread applies all commits, and would fall ever further behind if it synced each.
    let start = format!(
        "RESET MASTER; SET GLOBAL rpl_semi_sync_slave_enabled = ON, \
         GLOBAL sync_binlog = 0, GLOBAL innodb_flush_log_at_trx_commit = 0; \
         CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {}, MASTER_USER = 'root', \
         MASTER_USE_GTID = slave_pos; START SLAVE",
        primary.port()
    );
    (sqlx::raw_sql(AssertSqlSafe(start)).execute(&mut *replica)).await?;
    let mut leader = MySqlConnection::connect(&primary.url()).await?;
    // With AFTER_SYNC, nobody sees a commit before the replica has it.
    let wait = "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC, \
                GLOBAL rpl_semi_sync_master_timeout = 3600000, \
                GLOBAL rpl_semi_sync_master_enabled = ON";
    sqlx::raw_sql(wait).execute(&mut leader).await?;
    let position = sqlx::query_scalar("SELECT @@gtid_binlog_pos");
    reach(replica, position.fetch_one(&mut leader).await?).await
}

/// It first applies all that it has received.
async fn promote(replica: &mut MySqlConnection) -> Result<(), Failure> {
    let stop = sqlx::raw_sql("STOP SLAVE IO_THREAD");
    stop.execute(&mut *replica).await?;
    let status = sqlx::raw_sql("SHOW SLAVE STATUS").fetch_one(&mut *replica);
    let received = status.await?.try_get("Gtid_IO_Pos")?;
    reach(replica, received).await?;
    let lead = "STOP SLAVE; RESET SLAVE ALL; \
                SET GLOBAL sync_binlog = 1, GLOBAL innodb_flush_log_at_trx_commit = 1";
    Ok(sqlx::raw_sql(lead).execute(replica).await.map(drop)?)
}

async fn reach(replica: &mut MySqlConnection, position: String) -> Result<(), Failure> {
    let wait = sqlx::query_scalar("SELECT MASTER_GTID_WAIT(?, ?) = 0").bind(position);
    if wait
        .bind(PATIENCE.as_secs())
        .fetch_one(&mut *replica)
        .await?
    {
        return Ok(());
    }
    let status = sqlx::raw_sql("SHOW SLAVE STATUS").fetch_one(replica);
    let status = status.await?;
    let causes: [String; 2] = [
        status.try_get("Last_IO_Error")?,
        status.try_get("Last_SQL_Error")?,
    ];
    let cause = causes.join(" ");
    Err(format!("MariaDB's replica did not catch up. {cause}").into())
}
