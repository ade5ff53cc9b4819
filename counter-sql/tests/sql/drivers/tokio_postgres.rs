//! tokio-postgres, whose connection goes through the pooler too.

use async_trait::async_trait;
use counter_sql::driver::Wire;
use futures_util::future::LocalBoxFuture;
use tokio_postgres::{Client, NoTls, Transaction};

use super::{
    application::{Open, Ran, Session},
    failures::assert_nothing_stays_prepared,
};
use crate::databases::Place;

super::every_case!(super::connect, on postgres; servers postgres);

pub async fn client(place: &Place) -> Client {
    let (client, connection) = tokio_postgres::connect(&place.url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
    Box::pin(async { Box::new(client(place).await) as _ })
}

macro_rules! sessions {
    ($($session:ty),+) => {$(
        #[async_trait(?Send)]
        impl Session for $session {
            async fn run(&mut self, sql: &str) -> Ran {
                Ok(self.batch_execute(sql).await?)
            }

            async fn begin(&mut self) -> Box<dyn Open + '_> {
                Box::new(self.transaction().await.unwrap())
            }
        }
    )+};
}
sessions!(Client, Transaction<'_>);

#[async_trait(?Send)]
impl Open for Transaction<'_> {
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

#[tokio::test]
#[ignore = "needs PgBouncer"]
async fn nothing_stays_prepared_behind_pgbouncer() {
    assert_nothing_stays_prepared(connect).await;
}
