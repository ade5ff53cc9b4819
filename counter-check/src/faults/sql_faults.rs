//! What another user of a SQL database can do to a store. Each fault tells whether it fired.

use std::time::{Duration, SystemTime};

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};
use tokio::time::{Instant, sleep, timeout};

use super::{
    failure::Failure,
    false_clock::is_a_jump,
    subject::{Database, Place},
    times::{PATIENCE, STRIKE_PATIENCE},
};

const BETWEEN_CANCELS: Duration = Duration::from_millis(3);

/// Locks the busiest counter, which on SQLite locks them all.
pub async fn hold_lock(database: Database, place: &Place, hold: Duration) -> Result<bool, Failure> {
    let prefix = place.prefix();
    let row =
        format!("SELECT 1 FROM {prefix}values WHERE name = 'views' AND period = '' AND id = '0'");
    macro_rules! lock {
        ($driver:ty, $script:literal) => {
            async {
                let mut connection = <$driver>::connect(place.database_url()).await?;
                let script = sqlx::raw_sql(AssertSqlSafe(format!($script, row)));
                let is_locked = !script.fetch_all(&mut connection).await?.is_empty();
                sleep(hold).await;
                connection.close().await.map(|()| is_locked)
            }
        };
    }
    let lock = async {
        match database {
            Database::Sqlite => lock!(SqliteConnection, "BEGIN IMMEDIATE; {}").await,
            _ if database.is_postgres() => lock!(PgConnection, "BEGIN; {} FOR UPDATE").await,
            _ => lock!(MySqlConnection, "BEGIN; {} FOR UPDATE").await,
        }
    };
    match timeout(PATIENCE + hold, lock).await? {
        // The clients kept the lock to themselves.
        Err(sqlx::Error::Database(error)) if error.message().contains("lock") => Ok(false),
        ended => Ok(ended?),
    }
}

/// Whether the server's time of day is far from ours.
pub async fn has_jumped(database: Database, place: &Place) -> Result<bool, Failure> {
    let url = place.database_url();
    let ask = async {
        if database.is_postgres() {
            let now = sqlx::query_scalar("SELECT extract(epoch FROM now())::bigint");
            now.fetch_one(&mut PgConnection::connect(url).await?).await
        } else {
            let now = sqlx::query_scalar("SELECT CAST(UNIX_TIMESTAMP() AS SIGNED)");
            now.fetch_one(&mut MySqlConnection::connect(url).await?)
                .await
        }
    };
    let theirs: i64 = timeout(PATIENCE, ask).await??;
    let ours = SystemTime::UNIX_EPOCH.elapsed()?.as_secs();
    Ok(is_a_jump(ours.abs_diff(theirs.unsigned_abs())))
}

/// Cancels whatever is running, again and again.
pub async fn cancel(database: Database, place: &Place, hold: Duration) -> Result<bool, Failure> {
    let (url, start) = (place.database_url(), Instant::now());
    let goes_on = |fired| start.elapsed() < if fired { hold } else { hold + STRIKE_PATIENCE };
    let cancel = async {
        let mut fired = false;
        if database.is_postgres() {
            let mut connection = PgConnection::connect(url).await?;
            while goes_on(fired) {
                fired |= cancel_in_postgres(&mut connection).await?;
                sleep(BETWEEN_CANCELS).await;
            }
        } else {
            let mut connection = MySqlConnection::connect(url).await?;
            while goes_on(fired) {
                fired |= cancel_in_mariadb(&mut connection).await?;
                sleep(BETWEEN_CANCELS).await;
            }
        }
        Ok(fired)
    };
    timeout(PATIENCE + hold, cancel).await?
}

async fn cancel_in_postgres(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
                  WHERE state = 'active' AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    let cancelled: Vec<bool> = sqlx::query_scalar(cancel).fetch_all(connection).await?;
    Ok(cancelled.contains(&true))
}

async fn cancel_in_mariadb(connection: &mut MySqlConnection) -> sqlx::Result<bool> {
    let running = "SELECT CAST(id AS SIGNED) FROM information_schema.processlist \
                   WHERE command IN ('Query', 'Execute') AND id <> CONNECTION_ID()";
    let running: Vec<i64> = sqlx::query_scalar(running)
        .fetch_all(&mut *connection)
        .await?;
    let mut fired = false;
    for id in running {
        // It fails if that connection has just ended.
        let cancel = sqlx::raw_sql(AssertSqlSafe(format!("KILL QUERY {id}")));
        fired |= cancel.execute(&mut *connection).await.is_ok();
    }
    Ok(fired)
}
