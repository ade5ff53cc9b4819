//! The pool, as the committer's database.

use std::time::Duration;

use async_trait::async_trait;
use counter_core::{
    Durability, Entry, Error, Key, Maintenance, Scan, StoreId, Writer,
    commit::{Database, Session, Step},
    settle::{Standing, WriterId},
};

use crate::{maintain::maintain, pool::Pool, scan::scan, standing::standing};

#[async_trait]
impl Database for Pool {
    async fn session(&self) -> Step<Box<dyn Session>> {
        Ok(Box::new(self.lease().await?))
    }

    fn durability(&self) -> Durability {
        self.latest_durability()
    }

    fn store_id(&self) -> Option<StoreId> {
        Some(self.layout().id)
    }

    fn spare_sessions(&self) -> usize {
        self.spare()
    }

    fn explain(&self, error: Error) -> Error {
        self.meter().note_error(error)
    }

    async fn scan(&self, wanted: &Scan) -> Step<Vec<Entry>> {
        scan(self, wanted).await
    }

    async fn list_writers(&self) -> Step<Vec<Writer>> {
        let mut session = self.lease().await?;
        self.statements()
            .tables
            .writers
            .list(&mut session.link)
            .await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Step<Standing> {
        standing(self, writer, keys, opened).await
    }

    async fn maintain(&self) -> Step<Maintenance> {
        maintain(self).await
    }
}
