//! The pool, as the committer's database.

use std::time::Duration;

use async_trait::async_trait;
use counter_core::{
    Durability, Entry, Error, Key, Maintenance, Scan, StoreId, Writer,
    commit::{Database, Session, Step},
    settle::{Standing, WriterId},
};

use crate::{
    maintain::maintain,
    pool::Pool,
    scan::{list_members, scan},
    standing::standing,
};

/// Below this, sharing one commit saves callers more than starting their own at once.
const LONG_COMMIT: Duration = Duration::from_millis(2);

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

    fn takes_several_groups(&self, last_took: Duration) -> bool {
        self.layout().dialect.is_remote && last_took >= LONG_COMMIT
    }

    fn explain(&self, error: Error) -> Error {
        self.meter().note_error(error)
    }

    async fn scan(&self, wanted: &Scan) -> Step<Vec<Entry>> {
        scan(self, wanted).await
    }

    async fn list_members(&self, key: &Key, after: &str, limit: usize) -> Step<Vec<String>> {
        list_members(self, key, after, limit).await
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
