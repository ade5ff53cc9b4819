//! The manual's example of an adapter, which uses only what is public.

use async_trait::async_trait;
use counter_sql::driver::Wire;
use futures_util::future::LocalBoxFuture;
use tokio_postgres::Client;

use super::{
    application::{Open, Ran, Session},
    failures::assert_counts_only_after_begin,
    own_wire::MyWire,
    tokio_postgres::client,
};
use crate::databases::{Place, on_databases};

super::every_case!(super::connect, on postgres; servers postgres);

fn connect(place: &Place) -> LocalBoxFuture<'_, Box<dyn Session>> {
    Box::pin(async { Box::new(Whole(client(place).await)) as _ })
}

struct Whole(Client);

struct Begun<'a> {
    wire: MyWire<'a>,
    /// The statements that commit, and that roll back.
    ends: [&'static str; 2],
}

#[async_trait(?Send)]
impl Session for Whole {
    async fn run(&mut self, sql: &str) -> Ran {
        Ok(self.0.batch_execute(sql).await?)
    }

    async fn begin(&mut self) -> Box<dyn Open + '_> {
        self.run("BEGIN").await.unwrap();
        let (wire, ends) = (MyWire(&self.0), ["COMMIT", "ROLLBACK"]);
        Box::new(Begun { wire, ends })
    }
}

#[async_trait(?Send)]
impl Session for Begun<'_> {
    async fn run(&mut self, sql: &str) -> Ran {
        Ok(self.wire.0.batch_execute(sql).await?)
    }

    async fn begin(&mut self) -> Box<dyn Open + '_> {
        self.run("SAVEPOINT s").await.unwrap();
        let (wire, ends) = (MyWire(self.wire.0), ["RELEASE s", "ROLLBACK TO s"]);
        Box::new(Begun { wire, ends })
    }
}

#[async_trait(?Send)]
impl Open for Begun<'_> {
    fn wire(&mut self) -> &mut dyn Wire {
        &mut self.wire
    }

    async fn commit(mut self: Box<Self>) -> Ran {
        self.run(self.ends[0]).await
    }

    async fn rollback(mut self: Box<Self>) -> Ran {
        self.run(self.ends[1]).await
    }
}

on_databases!([a_connection_counts_only_in_a_transaction] on postgres);

async fn a_connection_counts_only_in_a_transaction(place: Place) {
    let client = client(&place).await;
    assert_counts_only_after_begin(place, &mut MyWire(&client)).await;
}

#[test]
fn the_manual_shows_the_adapter_that_is_tested() {
    let tested = include_str!("own_wire.rs")
        .replace("counter_core::", "counter_store::")
        .replace("counter_sql::", "counter_store::");
    assert!(include_str!("../../../../docs/drivers.md").contains(&tested));
}
