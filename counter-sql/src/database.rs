//! The pool, as the committer's database.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use counter_core::{
    Consumer, ConsumerStatus, Durability, Entry, Error, Key, Maintenance, OpenReservation,
    ReservationStats, Scan, Selection, Span, StoreId, VisitTotals, Writer,
    commit::{Backlog, Database, Session, Step},
    feed::{Stretch, Window},
    rules::Member,
    settle::{Standing, WriterId},
};

use crate::{
    erase,
    link::row,
    maintain::maintain,
    pool::Pool,
    ranges, reservations,
    scan::{entries, list_members, scan},
    standing::standing,
    survey,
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

    async fn find_member(
        &self,
        member: &str,
        name: Option<&str>,
        limit: usize,
    ) -> Step<Vec<Member>> {
        erase::find_member(self, member, name, limit).await
    }

    async fn scrub(&self) -> Step<()> {
        erase::scrub(self).await
    }

    async fn selections(
        &self,
        name: Option<&str>,
        after: Option<&Selection>,
        limit: usize,
    ) -> Step<Vec<Selection>> {
        survey::selections(self, name, after, limit).await
    }

    async fn next_name(&self, after: &str) -> Step<Option<String>> {
        ranges::next_name(self, after).await
    }

    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Step<()> {
        ranges::totals(self, span, top, visit).await
    }

    async fn distinct(&self, span: &Span, id: &str) -> Step<u64> {
        ranges::distinct(self, span, id).await
    }

    async fn members_in(&self, selection: &Selection, limit: usize) -> Step<Vec<Member>> {
        erase::members_in(self, selection, limit).await
    }

    async fn feed_window(
        &self,
        consumer: &Consumer,
        stretch: &Stretch,
        limit: usize,
    ) -> Step<Window> {
        let mut session = self.snapshot().await?;
        let window = (self.statements().tables.marks)
            .window(&mut session.link, consumer, stretch, limit)
            .await?;
        session.rollback().await.map(|()| window)
    }

    async fn list_consumers(&self) -> Step<Vec<ConsumerStatus>> {
        match self.layout().is_migrated {
            true => {
                (self.statements().tables.consumers)
                    .list(&mut self.lease().await?.link)
                    .await
            }
            false => Ok(Vec::new()),
        }
    }

    async fn now(&self) -> Step<SystemTime> {
        let sql = format!("SELECT {}", self.layout().dialect.now);
        let milliseconds = row(&mut self.lease_in_background().await?.link, &sql).await?;
        Ok(SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds))
    }

    async fn entries(&self, keys: &[Key]) -> Step<Vec<Entry>> {
        entries(self, keys).await
    }

    async fn list_reservations(
        &self,
        name: Option<&str>,
        after: Option<(&Key, &str)>,
        limit: usize,
    ) -> Step<Vec<OpenReservation>> {
        reservations::list(self, name, after, limit).await
    }

    async fn keys_with_due(&self, limit: usize) -> Step<Vec<Key>> {
        reservations::keys_with_due(self, limit).await
    }

    async fn count_reservations(&self) -> Step<Option<ReservationStats>> {
        let mut session = self.lease_in_background().await?;
        reservations::count(&mut session.link, self.layout())
            .await
            .map(Some)
    }

    async fn pending(&self, after: u64, limit: usize) -> Step<Backlog> {
        match self.layout().is_migrated {
            true => self.lease().await?.pending(after, limit).await,
            false => Ok(Backlog::default()),
        }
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
