//! The caller's transactions of tokio-postgres.

use async_trait::async_trait;
use tokio_postgres::Transaction;

use crate::{
    postgres::values::{fault, stream, typed},
    wire::{Database, Fault, Request, Visit, Wire},
};

#[async_trait]
impl Wire for Transaction<'_> {
    fn database(&self) -> Database {
        Database::Postgres
    }

    fn is_surely_in_transaction(&mut self) -> bool {
        true
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        self.batch_execute(script).await.map_err(fault)
    }

    /// The driver has no cache of statements. An unnamed one takes one round trip, and suits a pooler.
    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        let parameters = Vec::from_iter(request.parameters.iter().map(typed));
        stream(self.query_typed_raw(request.sql, parameters).await, visit).await
    }
}
