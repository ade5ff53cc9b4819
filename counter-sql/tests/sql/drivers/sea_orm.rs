//! SeaORM. It connects past the pooler, which is too old to keep its prepared statements apart.

use async_trait::async_trait;
use counter_sql::driver::Wire;
use futures_util::future::LocalBoxFuture;
use sea_orm::{
    ConnectOptions, ConnectionTrait, DatabaseConnection, DatabaseTransaction, TransactionTrait,
};

use super::application::{Open, Ran, Session};
use crate::databases::Place;

super::every_case!(super::connect, on sqlite, postgres, mysql; servers postgres, mysql);

fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
    let mut options = ConnectOptions::new(&place.direct);
    options.max_connections(1);
    Box::pin(async { Box::new(sea_orm::Database::connect(options).await.unwrap()) as _ })
}

macro_rules! sessions {
    ($($session:ty),+) => {$(
        #[async_trait(?Send)]
        impl Session for $session {
            async fn run(&mut self, sql: &str) -> Ran {
                Ok(self.execute_unprepared(sql).await.map(drop)?)
            }

            async fn begin(&mut self) -> Box<dyn Open + '_> {
                Box::new(TransactionTrait::begin(self).await.unwrap())
            }
        }
    )+};
}
sessions!(DatabaseConnection, DatabaseTransaction);

#[async_trait(?Send)]
impl Open for DatabaseTransaction {
    fn wire(&mut self) -> &mut dyn Wire {
        self
    }

    async fn commit(self: Box<Self>) -> Ran {
        Ok(DatabaseTransaction::commit(*self).await?)
    }

    async fn rollback(self: Box<Self>) -> Ran {
        Ok(DatabaseTransaction::rollback(*self).await?)
    }
}
