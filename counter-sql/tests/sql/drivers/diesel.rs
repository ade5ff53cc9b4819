//! diesel-async. It connects past the pooler, as it prepares statements while it sets a session up.

use async_trait::async_trait;
use counter_check::servers::Kind;
use counter_sql::driver::Wire;
use diesel_async::{
    AsyncConnection, AsyncMariadbConnection, AsyncMysqlConnection, AsyncPgConnection,
    TransactionManager,
};
use futures_util::future::LocalBoxFuture;

use super::{
    application::{Application, Open, Ran, Session},
    cases::batches,
    failures::{assert_counts_only_after_begin, assert_nothing_stays_prepared},
};
use crate::databases::{Database, Place, key, on_databases};

super::every_case!(super::connect, on postgres, mysql; servers postgres, mysql);

/// Diesel has a second type of connection for MariaDB.
mod mariadb {
    use super::*;

    crate::drivers::every_case!(super::connect, on mysql; servers mysql);

    fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
        let url = place.direct.replacen("mysql:", "mariadb:", 1);
        Box::pin(
            async move { Box::new(Whole(establish::<AsyncMariadbConnection>(&url).await)) as _ },
        )
    }
}

async fn establish<C: AsyncConnection>(url: &str) -> C {
    C::establish(url).await.unwrap()
}

fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
    let url = &place.direct;
    Box::pin(async {
        match place.database {
            Database::Postgres => Box::new(Whole(establish::<AsyncPgConnection>(url).await)) as _,
            _ => Box::new(Whole(establish::<AsyncMysqlConnection>(url).await)) as _,
        }
    })
}

struct Whole<C>(C);
struct Begun<'a, C>(&'a mut C);

async fn begin<C: AsyncConnection + Wire>(connection: &mut C) -> Box<dyn Open + '_> {
    let begun = C::TransactionManager::begin_transaction(connection).await;
    begun.unwrap();
    Box::new(Begun(connection))
}

#[async_trait(?Send)]
impl<C: AsyncConnection + Wire> Session for Whole<C> {
    async fn run(&mut self, sql: &str) -> Ran {
        Ok(self.0.batch_execute(sql).await?)
    }

    async fn begin(&mut self) -> Box<dyn Open + '_> {
        begin(&mut self.0).await
    }
}

#[async_trait(?Send)]
impl<C: AsyncConnection + Wire> Session for Begun<'_, C> {
    async fn run(&mut self, sql: &str) -> Ran {
        Ok(self.0.batch_execute(sql).await?)
    }

    async fn begin(&mut self) -> Box<dyn Open + '_> {
        begin(self.0).await
    }
}

#[async_trait(?Send)]
impl<C: AsyncConnection + Wire> Open for Begun<'_, C> {
    fn wire(&mut self) -> &mut dyn Wire {
        self.0
    }

    async fn commit(self: Box<Self>) -> Ran {
        Ok(C::TransactionManager::commit_transaction(self.0).await?)
    }

    async fn rollback(self: Box<Self>) -> Ran {
        Ok(C::TransactionManager::rollback_transaction(self.0).await?)
    }
}

on_databases!([a_connection_counts_only_in_a_transaction] on postgres, mysql);

async fn a_connection_counts_only_in_a_transaction(place: Place) {
    let url = &place.direct.clone();
    if place.database == Database::Postgres {
        assert_counts_only_after_begin(place, &mut establish::<AsyncPgConnection>(url).await).await;
    } else {
        assert_counts_only_after_begin(place, &mut establish::<AsyncMysqlConnection>(url).await)
            .await;
    }
}

// MariaDB cannot parse our program in this mode, and Diesel drops the number of that error.
#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn the_oracle_mode_of_mariadb_takes_the_locked_path() {
    let app = Application::new(Place::shared(Kind::Mysql), connect).await;
    let mut connection = app.connect().await;
    let mut transaction = app.begin(&mut connection).await;
    // Only now, because Diesel's `BEGIN` would start a block in that mode.
    let set = "SET sql_mode = '' /*M! , sql_mode = 'ORACLE' */";
    transaction.run(set).await.unwrap();
    for batch in batches("a") {
        assert!(transaction.apply(batch).await.unwrap().is_applied());
    }
    transaction.commit().await.unwrap();
    assert_eq!(app.counters.get(&key("a")).await.unwrap(), 6);
}

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn nothing_stays_prepared_behind_pgbouncer() {
    assert_nothing_stays_prepared(connect).await;
}
