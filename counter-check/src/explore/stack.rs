//! How each store or recipe is put together over the ports.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use counter_core::{
    CounterStore, Origin, Partitions, Result,
    commit::{GroupCommit, Transactions},
    protocol::{AnyClock, Clock},
};
use counter_memory::{
    JournalMode, WriteBehindConfig,
    protocol::{JournalFile, Ports},
};
use counter_redis::{RedisStore, protocol::Timing};

use super::{
    machine::Machine,
    scenario::{NAME, Operation},
    sim::{ports::Journal, primaries, redis::TTL, witnessed::Witnessed},
};
use crate::{
    history::Request,
    recipes::{BlindRetry, Buffer, CountedCache, Flush},
};

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Less than a pause, so that one pause outdates a loaded value.
const REFRESH_INTERVAL: Duration = Duration::from_millis(900);
/// More than a TTL, so that a slow reply can outlive its entry and still be accepted.
const REDIS_TIMEOUT: Duration = Duration::from_millis(1500);
const STORE_DEADLINE: Duration = Duration::from_secs(4);
/// Less than the flush interval, so that it is a barrier which makes a writer flush.
const HEARTBEAT: Duration = Duration::from_millis(370);
const BARRIER_DEADLINE: Duration = Duration::from_secs(2);
const LARGEST_HOLD: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stack {
    Sql,
    /// The SQL store on a database that has no guarded commit.
    LockedSql,
    Cache,
    WriteBehind(Option<JournalMode>),
    WriteBehindOverCache,
    Escrow(Option<JournalMode>),
    /// Redis as the store, with so many partitions.
    Redis(u16),
    WriteBehindOverRedis(u16, Option<JournalMode>),
    CountedCache,
    Buffer(Flush),
    BlindRetry,
}

impl Stack {
    /// Those of its store, if that is Redis.
    pub fn partitions(self) -> Option<Partitions> {
        match self {
            Self::Redis(count) | Self::WriteBehindOverRedis(count, _) => {
                Partitions::new(count).ok()
            }
            _ => None,
        }
    }

    /// Whether the call changes counters of several partitions together, which no store can.
    pub fn divides(self, operation: &Operation) -> bool {
        self.partitions()
            .is_some_and(|partitions| match (operation, operation.request()) {
                (Operation::Merge(from, to), _) => partitions.of(from) != partitions.of(to),
                (_, Some(Request::Apply(batch))) => partitions.of_batch(&batch).is_err(),
                _ => false,
            })
    }

    /// Whether it is write-behind straight over a store, without escrow.
    pub fn only_buffers(self) -> bool {
        matches!(self, Self::WriteBehind(_) | Self::WriteBehindOverRedis(..))
    }

    /// Whether it has Redis as a cache.
    pub fn has_redis(self) -> bool {
        use Stack::*;
        matches!(self, Cache | WriteBehindOverCache | CountedCache)
    }

    /// Whether it keeps values that grow old, so that time matters even if no timer fires.
    pub fn has_ages(self) -> bool {
        !matches!(
            self,
            Self::Sql | Self::LockedSql | Self::Redis(_) | Self::BlindRetry
        )
    }

    pub fn journal(self) -> Option<JournalMode> {
        match self {
            Self::WriteBehind(mode) | Self::Escrow(mode) | Self::WriteBehindOverRedis(_, mode) => {
                mode
            }
            _ => None,
        }
    }

    pub fn has_escrow(self) -> bool {
        matches!(self, Self::Escrow(_))
    }

    pub async fn open(self, machine: &Machine) -> Result<Arc<dyn CounterStore>> {
        let mailbox = &machine.mailbox;
        if let Some(partitions) = self.partitions() {
            let link = primaries::link(mailbox, machine.identity, partitions, STORE_DEADLINE);
            let (store, drivers) = RedisStore::assemble(link, None, false);
            drivers.into_iter().for_each(|it| machine.spawn(it));
            return match self.only_buffers() {
                true => self.write_behind(Arc::new(store), machine).await,
                false => Ok(Arc::new(store)),
            };
        }
        mailbox.state().always_locks = self == Self::LockedSql;
        let database = Arc::new(mailbox.clone());
        if self == Self::CountedCache {
            let cache = CountedCache::new(database.clone(), database, mailbox.clone(), TTL);
            return Ok(Arc::new(cache));
        }
        let transactions = Transactions::new(
            database,
            AnyClock::new(mailbox.clone()),
            STORE_DEADLINE,
            None,
        );
        let (store, driver) = GroupCommit::with_driver(transactions);
        machine.spawn(driver);
        let sql = Arc::new(Witnessed {
            store,
            mailbox: mailbox.clone(),
        });
        match self {
            Self::BlindRetry => Ok(Arc::new(BlindRetry::new(sql))),
            Self::Cache => cache(sql, machine),
            Self::WriteBehindOverCache => self.write_behind(cache(sql, machine)?, machine).await,
            Self::WriteBehind(_) | Self::Escrow(_) => self.write_behind(sql, machine).await,
            Self::Buffer(flush) => {
                let (buffer, driver) = Buffer::new(sql, flush, mailbox.clone(), FLUSH_INTERVAL);
                machine.spawn(driver);
                Ok(Arc::new(buffer))
            }
            _ => Ok(sql),
        }
    }

    async fn write_behind(
        self,
        backing: Arc<dyn CounterStore>,
        machine: &Machine,
    ) -> Result<Arc<dyn CounterStore>> {
        // A TTL must be long beside it, or the staleness bound would forgive a load from the cache.
        let flushes_a_second = if self.has_redis() { 10 } else { 1 };
        let mut config = WriteBehindConfig::new()
            .flush_interval(FLUSH_INTERVAL / flushes_a_second)
            .refresh_interval(REFRESH_INTERVAL)
            .chunk_pause(Duration::ZERO)
            // So that two keys make two chunks, unless a batch ties them or they can be in two partitions.
            .chunk_keys(self.partitions().map_or(1, |it| it.count().into()));
        let mut journal: Option<Arc<dyn JournalFile>> = None;
        if let Some(mode) = self.journal() {
            let mailbox = machine.mailbox.clone();
            journal = Some(Arc::new(Journal { mailbox }));
            config = config.journal_mode(mode);
        }
        if self.has_escrow() {
            config = config.escrow(NAME, LARGEST_HOLD);
        }
        let mut origin = None;
        if machine.background.heartbeats {
            // Staggered, as timers that fire together multiply the states.
            let heartbeat =
                HEARTBEAT + Duration::from_millis(30) * (machine.identity as u32 & 0xff);
            origin = Some(Origin::new(
                "host".into(),
                machine.identity as u32,
                None,
                heartbeat,
            ));
            config = config.deadline(BARRIER_DEADLINE);
        }
        let ports = Ports {
            backing,
            journal,
            clock: machine.mailbox.clone(),
            clean: machine.clean.clone(),
            token_prefix: format!("{}:", machine.identity),
            seed: 1,
            origin,
        };
        let (store, driver) = counter_memory::protocol::open(ports, config).await?;
        machine.spawn(driver);
        Ok(machine.write_behind.get_or_init(|| Arc::new(store)).clone())
    }
}

fn cache(backing: Arc<dyn CounterStore>, machine: &Machine) -> Result<Arc<dyn CounterStore>> {
    let next = AtomicU64::new(machine.identity << 32);
    let attempts = move || next.fetch_add(1, Ordering::Relaxed);
    let (connector, clock) = (machine.mailbox.clone(), machine.mailbox.clone());
    let timing = Timing::new(TTL, REDIS_TIMEOUT);
    let (cache, driver) =
        counter_redis::protocol::cache(backing, connector, clock, attempts, timing)?;
    machine.spawn(driver);
    if machine.starts_early() {
        // So that a search begins as a busy cache goes on, with a witness.
        let (cache, trusted) = (cache.clone(), machine.mailbox.clone());
        machine.spawn(async move {
            trusted.sleep(TTL).await;
            drop(cache.refresh(&[]).await);
        });
    }
    Ok(Arc::new(cache))
}
