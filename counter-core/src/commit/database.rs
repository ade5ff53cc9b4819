//! What the committer needs of a backend beside its transactions.

use std::time::Duration;

use async_trait::async_trait;

use super::{Failure, Session, Step};
use crate::{
    Durability, Entry, Error, Key, Maintenance, Scan, StoreId, Writer,
    settle::{Standing, WriterId},
};

/// A source of sessions. The provided methods are queries that no write takes part in; each is tried
/// again after a failure that may pass.
#[async_trait]
pub trait Database: Send + Sync + 'static {
    /// A session with no transaction open.
    async fn session(&self) -> Step<Box<dyn Session>>;

    /// Which commits a crash can lose.
    fn durability(&self) -> Durability;

    /// The identity of the stored data. Without one, no cache or journal can stand in front of it.
    fn store_id(&self) -> Option<StoreId> {
        None
    }

    /// How many sessions may wait long for a lock without leaving other calls short of one.
    fn spare_sessions(&self) -> usize {
        4
    }

    /// Whether groups that share no key may be in flight together, given how long the last one took.
    /// That spares callers a wait, but makes the groups smaller.
    fn takes_several_groups(&self, _last_took: Duration) -> bool {
        false
    }

    /// Sees each error on its way to a caller, to count it or to add what it knows of the cause.
    fn explain(&self, error: Error) -> Error {
        error
    }

    /// The rows that the scan asks for.
    async fn scan(&self, _scan: &Scan) -> Step<Vec<Entry>> {
        Err(Failure::unsupported("list its counters"))
    }

    /// See [`Records::list_members`](crate::Records::list_members). Only those of the counter's present
    /// generation count.
    async fn list_members(&self, _key: &Key, _after: &str, _limit: usize) -> Step<Vec<String>> {
        Err(Failure::unsupported("list its members"))
    }

    /// The writers that are not retired, by id.
    async fn list_writers(&self) -> Step<Vec<Writer>> {
        Err(Failure::unsupported("stand behind write-behind"))
    }

    /// See [`Writers::standing`](crate::Writers::standing). The default suits a store that is never
    /// copied or restored, and forgets no writer.
    async fn standing(
        &self,
        _writer: WriterId,
        _keys: &[Key],
        _opened: Duration,
    ) -> Step<Standing> {
        Ok(Standing::default())
    }

    /// Deletes a bounded number of rows that no call can see any more.
    async fn maintain(&self) -> Step<Maintenance> {
        Ok(Maintenance::default())
    }
}
