//! sqlx, whose connection to PostgreSQL goes through the pooler too.

use async_trait::async_trait;
use counter_sql::driver::Wire;
use futures_util::future::LocalBoxFuture;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, MySqlConnection, PgConnection, SqliteConnection,
    Transaction, postgres::PgConnectOptions,
};

use super::{
    application::{Open, Ran, Session},
    failures::assert_nothing_stays_prepared,
};
use crate::databases::{Database, Place};

super::every_case!(super::connect, on sqlite, postgres, mysql; servers postgres, mysql);

fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
    Box::pin(async {
        match place.database {
            Database::Sqlite => Box::new(SqliteConnection::connect(&place.url).await.unwrap()) as _,
            Database::Mysql => Box::new(MySqlConnection::connect(&place.url).await.unwrap()) as _,
            Database::Postgres => {
                // PgBouncer refuses this parameter.
                let options: PgConnectOptions = place.url.parse().unwrap();
                let options = options.extra_float_digits(None);
                Box::new(options.connect().await.unwrap()) as _
            }
        }
    })
}

macro_rules! sessions {
    ($($connection:ty, $database:ty;)+) => {$(
        #[async_trait(?Send)]
        impl Session for $connection {
            async fn run(&mut self, sql: &str) -> Ran {
                Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(self).await.map(drop)?)
            }

            async fn begin(&mut self) -> Box<dyn Open + '_> {
                Box::new(Connection::begin(self).await.unwrap())
            }
        }

        #[async_trait(?Send)]
        impl Session for Transaction<'_, $database> {
            async fn run(&mut self, sql: &str) -> Ran {
                (**self).run(sql).await
            }

            async fn begin(&mut self) -> Box<dyn Open + '_> {
                Session::begin(&mut **self).await
            }
        }

        #[async_trait(?Send)]
        impl Open for Transaction<'_, $database> {
            fn wire(&mut self) -> &mut dyn Wire {
                self
            }

            async fn commit(self: Box<Self>) -> Ran {
                Ok(Transaction::commit(*self).await?)
            }

            async fn rollback(self: Box<Self>) -> Ran {
                Ok(Transaction::rollback(*self).await?)
            }
        }
    )+};
}
sessions! {
    SqliteConnection, sqlx::Sqlite;
    PgConnection, sqlx::Postgres;
    MySqlConnection, sqlx::MySql;
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn nothing_stays_prepared_behind_pgbouncer() {
    assert_nothing_stays_prepared(connect).await;
}
