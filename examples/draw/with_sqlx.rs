//! The draw's database, through sqlx.

use counter_store::{Batch, Receipt, SqlStore, Transaction};
use sqlx::{AssertSqlSafe, Executor, Pool};

use crate::{Database, Result};

impl<DB: sqlx::Database> Database for Pool<DB>
where
    for<'t> sqlx::Transaction<'t, DB>: Transaction,
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    async fn run(&self, statement: String) -> Result<()> {
        self.execute(AssertSqlSafe(statement)).await?;
        Ok(())
    }

    async fn count_and_insert(
        &self,
        sql: &SqlStore,
        batch: Batch,
        insert: String,
    ) -> Result<Receipt> {
        let mut transaction = self.begin().await?;
        let receipt = sql.apply_in(&mut transaction, batch).await?;
        if receipt.outcome().is_applied() {
            transaction.execute(AssertSqlSafe(insert)).await?;
        }
        transaction.commit().await?;
        Ok(receipt)
    }
}
