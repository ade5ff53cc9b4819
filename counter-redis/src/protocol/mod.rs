//! The cache's protocol over its ports, for the model checker to drive.
//!
//! Exempt from the compatibility promise.
//!
//! The backing store decides every write, and whoever learns a reading from it publishes that
//! reading before answering. An entry answers only once it is *filled*, by a read that began after
//! the entry was created. So a filled entry is never behind an answer already given. It
//! answers only to clients that know its *witness*, which ties it to one database.

mod lanes;
mod link;
mod load;
mod lookup;
mod port;
mod publish;
mod witness;

use std::{pin::pin, sync::Arc, time::Duration};

use counter_core::{
    CounterStore, Error, Freshness, Result,
    protocol::{Clock, gathered_reads},
};
use futures_util::future::{join, join3, select};

pub use crate::server::{RedisConnection, RedisConnector};
pub(crate) use lanes::Lanes;
pub(crate) use lookup::Found;
pub use port::{Claim, Connection, Connector, Nonce, Posting, Update, Witness};
pub(crate) use witness::Era;

use crate::RedisCache;
use link::Link;
use load::Loader;
use witness::Witnesses;

/// Requests stop joining a group at this many keys, and long ones go in parts of this size.
pub(crate) const GROUP_KEYS: usize = 500;

/// The protocol's times.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long an entry lives and a witness stays posted, and how long a client distrusts both.
    pub ttl: Duration,
    /// The limit on one call to a connection.
    pub timeout: Duration,
    /// The limit on one attempt to connect.
    pub connect_timeout: Duration,
    /// The pause after an attempt that failed.
    pub retry: Duration,
    /// The limit on a miss, and on a publish, the wait in line included.
    pub deadline: Duration,
}

impl Timing {
    /// The times that follow from these two.
    pub fn new(ttl: Duration, timeout: Duration) -> Self {
        Self {
            ttl,
            timeout,
            // It takes several round trips: a Sentinel, the login, the greeting and the probe.
            connect_timeout: timeout * 3,
            // Well under a TTL, so that after an outage every client publishes again before the
            // first one trusts an entry.
            retry: (ttl / 4).clamp(Duration::from_millis(10), Duration::from_millis(250)),
            // Only a backstop: the backing store's own deadline should be the one that callers see.
            deadline: Duration::from_secs(120) + timeout * 10,
        }
    }
}

/// A cache and its driver, which connects and ends when the last handle is dropped.
///
/// `attempts` must never give the same number twice, in any process.
///
/// # Errors
/// If `backing` is not linearizable.
pub fn cache<P: Connector, C: Clock, A: Fn() -> u64 + Send + Sync + 'static>(
    backing: Arc<dyn CounterStore>,
    connector: P,
    clock: C,
    attempts: A,
    timing: Timing,
) -> Result<(RedisCache, impl Future<Output = ()> + Send + use<P, C, A>)> {
    check_backing(&*backing)?;
    let (lanes, driver) = lanes(backing.clone(), connector, clock, attempts, timing);
    Ok((RedisCache::assemble(backing, lanes, timing.ttl), driver))
}

pub(crate) fn lanes<P: Connector, C: Clock, A: Fn() -> u64 + Send + Sync + 'static>(
    backing: Arc<dyn CounterStore>,
    connector: P,
    clock: C,
    attempts: A,
    timing: Timing,
) -> (
    impl Lanes + use<P, C, A>,
    impl Future<Output = ()> + Send + use<P, C, A>,
) {
    let link = Arc::new(Link::new(clock.clone(), timing));
    let witnesses = Arc::new(Witnesses::new(link.clone()));
    let (lookups, look_up) = lookup::lane(link.clone(), witnesses.clone());
    let (publisher, publish) = publish::lane(link.clone(), witnesses.clone());
    let attempts = Arc::new(attempts);
    let random = attempts.clone();
    let loader = Arc::new(Loader {
        backing: backing.clone(),
        link: link.clone(),
        witnesses: witnesses.clone(),
        publisher: publisher.clone(),
        attempts: move || attempts(),
    });
    let (loads, load) = gathered_reads(clock, timing.deadline, move |keys| {
        let loader = loader.clone();
        async move { loader.load(keys).await }
    });
    let lanes = lanes::Handles {
        link: link.clone(),
        witnesses: witnesses.clone(),
        lookups,
        loads,
        publisher,
    };
    let driver = async move {
        let keep = join(
            link.keep_connected(connector),
            witnesses.keep_renewed(&*backing, &*random),
        );
        select(pin!(join3(look_up, load, publish)), pin!(keep)).await;
    };
    (lanes, driver)
}

pub(crate) fn check_backing(backing: &dyn CounterStore) -> Result<()> {
    let (what, why) = match backing.guarantee().freshness() {
        Freshness::Linearizable => return Ok(()),
        Freshness::Buffered { .. } => (
            "write-behind",
            "buffered values have no version; put write-behind above the cache",
        ),
        _ => ("another cache", "its readings may be stale"),
    };
    Err(Error::invalid(format!(
        "a cache cannot stand in front of {what}: {why}"
    )))
}
