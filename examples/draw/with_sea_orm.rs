//! The draw's database, through SeaORM.

use counter_store::{Batch, Receipt, SqlStore};
use sea_orm::{ConnectionTrait, DatabaseConnection, TransactionTrait};

use crate::{Database, Result};

impl Database for DatabaseConnection {
    async fn run(&self, statement: String) -> Result<()> {
        self.execute_unprepared(&statement).await?;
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
            transaction.execute_unprepared(&insert).await?;
        }
        transaction.commit().await?;
        Ok(receipt)
    }
}
