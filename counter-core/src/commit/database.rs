//! What the committer needs of a backend beside its transactions.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use super::{Failure, Session, Step};
use crate::{
    Consumer, ConsumerStatus, Durability, Entry, Error, Key, Maintenance, OpenReservation,
    Partitions, ReservationStats, Scan, Selection, Span, StoreId, VisitTotals, Writer,
    feed::{Stretch, Window},
    rules::{Member, Pending},
    settle::{Standing, WriterId},
};

/// The first of the committed adds that wait to be folded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Backlog {
    /// In the order of their numbers.
    pub rows: Vec<Pending>,
    /// The highest number of any such add, or 0.
    pub newest: u64,
}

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

    /// See [`Records::partitions`](crate::Records::partitions).
    fn partitions(&self) -> Option<Partitions> {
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

    /// At most `limit` rows of this member as they are at one moment, of any generation. It may take
    /// an hour.
    async fn find_member(
        &self,
        _member: &str,
        _name: Option<&str>,
        _limit: usize,
    ) -> Step<Vec<Member>> {
        Err(Failure::unsupported("erase a member"))
    }

    /// Removes what deleted rows have left in its files, as far as it can. It keeps its own deadline.
    async fn scrub(&self) -> Step<()> {
        Ok(())
    }

    /// The first `limit` names and periods after `after` that have counters, in order.
    async fn selections(
        &self,
        _name: Option<&str>,
        _after: Option<&Selection>,
        _limit: usize,
    ) -> Step<Vec<Selection>> {
        Err(Failure::unsupported("list its counters"))
    }

    /// The first name above `after` that has counters.
    async fn next_name(&self, _after: &str) -> Step<Option<String>> {
        Err(Failure::unsupported("list its counters"))
    }

    /// See [`Ranges::totals`](crate::Ranges::totals). The span has at least one period.
    async fn totals(&self, _span: &Span, _top: Option<usize>, _visit: VisitTotals<'_>) -> Step<()> {
        Err(Failure::unsupported("sum counters over periods"))
    }

    /// See [`Ranges::distinct`](crate::Ranges::distinct). The span has at least one period.
    async fn distinct(&self, _span: &Span, _id: &str) -> Step<u64> {
        Err(Failure::unsupported("count members over periods"))
    }

    /// At most `limit` rows of members in this name and period, of any generation.
    async fn members_in(&self, _selection: &Selection, _limit: usize) -> Step<Vec<Member>> {
        Err(Failure::unsupported("list its members"))
    }

    /// The first `limit` counters of the consumer's name in the stretch, and as many of its marks.
    async fn feed_window(
        &self,
        _consumer: &Consumer,
        _stretch: &Stretch,
        _limit: usize,
    ) -> Step<Window> {
        Err(Failure::unsupported("keep a feed"))
    }

    /// All the consumers of feeds, in order.
    async fn list_consumers(&self) -> Step<Vec<ConsumerStatus>> {
        Err(Failure::unsupported("keep a feed"))
    }

    /// The time by its own clock.
    async fn now(&self) -> Step<SystemTime> {
        Err(Failure::unsupported("tell the time"))
    }

    /// See [`Records::entries`](crate::Records::entries). The keys are sorted.
    async fn entries(&self, _keys: &[Key]) -> Step<Vec<Entry>> {
        Err(Failure::unsupported("list its counters"))
    }

    /// See [`Records::list_reservations`](crate::Records::list_reservations).
    async fn list_reservations(
        &self,
        _name: Option<&str>,
        _after: Option<(&Key, &str)>,
        _limit: usize,
    ) -> Step<Vec<OpenReservation>> {
        Err(Failure::unsupported("keep reservations"))
    }

    /// The counters of at most `limit` open reservations that are past their deadline, in any order.
    async fn keys_with_due(&self, _limit: usize) -> Step<Vec<Key>> {
        Ok(Vec::new())
    }

    /// How many reservations it has, if it keeps any.
    async fn count_reservations(&self) -> Step<Option<ReservationStats>> {
        Ok(None)
    }

    /// The first `limit` committed pending adds whose numbers are above `after`. It takes no lock.
    async fn pending(&self, _after: u64, _limit: usize) -> Step<Backlog> {
        Ok(Backlog::default())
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
