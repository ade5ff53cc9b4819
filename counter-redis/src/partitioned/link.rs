//! Sends requests to one store's partitions, and watches the answers for signs of loss.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use counter_core::{
    Error, ErrorKind, RedisStats,
    commit::{Failure, Step, retrying},
    protocol::{AnyClock, Clock, Times},
};
use parking_lot::Mutex;

use super::{
    making::{Identity, Stage, vanished},
    port::{Change, Found, Read, Reply, Request, Server, Status, Writes},
};

/// For how long after a conflict the transactions on a partition lease their counters.
const CONTENTION: Duration = Duration::from_secs(1);
const LEASE_POLL: Duration = Duration::from_millis(1);

/// The world, as the store's protocol reaches it.
#[allow(missing_docs)]
pub struct Ports {
    pub server: Arc<dyn Server>,
    pub clock: AnyClock,
    /// It never gives 0, or the same number twice in any process.
    pub unique: Box<dyn Fn() -> u64 + Send + Sync>,
}

/// What all parts of an open store share.
pub struct Link {
    pub(crate) ports: Ports,
    pub(crate) identity: Identity,
    pub(crate) times: Times,
    /// See [`Standing::place`](counter_core::settle::Standing::place).
    pub(crate) place: String,
    is_volatile: bool,
    watches: Vec<Watch>,
    stats: Mutex<RedisStats>,
    /// The latest failure that a call may have gone on trying through, with its time.
    setback: Mutex<Option<(Duration, Error)>>,
}

/// What is known of one partition.
#[derive(Default)]
struct Watch {
    changes: AtomicU64,
    contended_until: Mutex<Duration>,
}

impl Link {
    /// With `is_volatile`, a partition that has vanished starts again, empty.
    pub fn new(
        ports: Ports,
        identity: Identity,
        times: Times,
        place: String,
        is_volatile: bool,
    ) -> Self {
        let watches = (0..identity.partitions.count()).map(|_| Watch::default());
        Self {
            watches: watches.collect(),
            ports,
            identity,
            times,
            place,
            is_volatile,
            stats: Mutex::default(),
            setback: Mutex::default(),
        }
    }

    /// The same, for a store whose partitions must never start again by themselves.
    pub(crate) fn without_remaking(mut self) -> Self {
        self.is_volatile = false;
        self
    }

    /// Runs a request, and waits while others lease its counters. The caller sets the deadline.
    pub(crate) async fn send(&self, partition: u16, mut request: Request) -> Step<Reply> {
        let (Ports { server, clock, .. }, watch) = (&self.ports, self.watch(partition));
        request.store = Some(self.identity.id);
        loop {
            let known = watch.changes.load(Relaxed);
            let reply = server.run(partition, &request).await;
            let reply = reply.inspect_err(|failure| self.note(failure.clone().into_error()))?;
            if reply.status != Status::OtherStore {
                self.compare(partition, known, reply.changes);
            }
            match reply.status {
                Status::Done => return Ok(reply),
                Status::Missed => return Err(Failure::Missed),
                Status::Leased => clock.sleep(LEASE_POLL).await,
                Status::Changed => {
                    *watch.contended_until.lock() = clock.now() + CONTENTION;
                    let message = "another process has changed the same rows meanwhile";
                    let error = Error::new(ErrorKind::NotApplied, message);
                    return Err(Failure::Conflict(error));
                }
                Status::NoStore if self.is_volatile => {
                    let made = self.identity.make(&**server, partition, Stage::Ready).await;
                    made.map_err(|failure| Failure::Conflict(failure.into_error()))?;
                }
                Status::NoStore => return Err(vanished(partition)),
                Status::OtherStore => {
                    return Err(Failure::Rejected(Error::invalid(format!(
                        "partition {partition} now belongs to another store with the same prefix; open it again"
                    ))));
                }
            }
        }
    }

    /// Reads, and tries again until the store's deadline.
    pub(crate) async fn ask(&self, partition: u16, reads: Vec<Read>) -> Step<Reply> {
        let request = Request {
            reads,
            ..Request::default()
        };
        self.persist(partition, request).await
    }

    /// As [`ask`](Self::ask), for one read.
    pub(crate) async fn read(&self, partition: u16, read: Read) -> Step<Found> {
        self.ask(partition, vec![read]).await.map(Reply::into_first)
    }

    /// The time by the clock of a partition's server.
    pub(crate) async fn now(&self, partition: u16) -> Step<Duration> {
        Ok(self.ask(partition, Vec::new()).await?.now)
    }

    /// As [`ask`](Self::ask), for any request that is safe to repeat.
    pub(crate) async fn persist(&self, partition: u16, request: Request) -> Step<Reply> {
        let send = || self.send(partition, request.clone());
        let reply = retrying(&self.ports.clock, self.times.deadline, send).await;
        reply.map_err(Failure::Rejected)
    }

    /// As [`persist`](Self::persist), for writes that depend on nothing.
    pub(crate) async fn write(&self, partition: u16, writes: Writes) -> Step<()> {
        let request = Request {
            change: Some(Change::Writes(writes)),
            ..Request::default()
        };
        self.persist(partition, request).await.map(drop)
    }

    fn watch(&self, partition: u16) -> &Watch {
        &self.watches[usize::from(partition)]
    }

    pub(super) fn is_contended(&self, partition: u16) -> bool {
        self.ports.clock.now() < *self.watch(partition).contended_until.lock()
    }

    /// A partition's changes never fall, unless it has lost some.
    fn compare(&self, partition: u16, known: u64, found: u64) {
        let changes = &self.watch(partition).changes;
        if found >= known {
            changes.fetch_max(found, Relaxed);
        } else if (changes.compare_exchange(known, found, Relaxed, Relaxed)).is_ok() {
            let message = format!(
                "partition {partition} has lost at least {} of its latest writes, as in a failover or a restart",
                known - found
            );
            tracing::error!("{message}");
            let mut stats = self.stats.lock();
            stats.rollbacks += 1;
            stats.last_error = Some(Error::new(ErrorKind::Fenced, message));
        }
    }

    fn note(&self, error: Error) {
        self.stats.lock().last_error = Some(error.clone());
        *self.setback.lock() = Some((self.ports.clock.now(), error));
    }

    /// Adds to a call's error what may have held it up.
    pub(super) fn explain(&self, error: Error) -> Error {
        let (kind, now) = (error.kind(), self.ports.clock.now());
        match &*self.setback.lock() {
            Some((time, cause))
                if matches!(kind, ErrorKind::NotApplied | ErrorKind::OutcomeUnknown)
                    && now.saturating_sub(*time) < self.times.deadline
                    && !error.message().contains(cause.message()) =>
            {
                let message = format!("{}; before that, {}", error.message(), cause.message());
                Error::new(kind, message).with_source(error)
            }
            _ => error,
        }
    }

    pub(super) fn stats(&self) -> RedisStats {
        self.stats.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use counter_core::{
        Durability, Partitions, StoreId, async_trait,
        commit::Database,
        protocol::{Settings, TokioClock},
    };

    use super::*;
    use crate::partitioned::database::Partitioned;

    struct Away;

    #[async_trait]
    impl Server for Away {
        async fn run(&self, _: u16, _: &Request) -> Step<Reply> {
            Err(Failure::Lost(Error::new(
                ErrorKind::NotApplied,
                "it is away",
            )))
        }

        fn durability(&self) -> Durability {
            Durability::Volatile
        }
    }

    fn link(partitions: u16) -> Link {
        let ports = Ports {
            server: Arc::new(Away),
            clock: AnyClock::new(TokioClock::default()),
            unique: Box::new(|| 1),
        };
        let identity = Identity {
            id: StoreId::new(1),
            partitions: Partitions::new(partitions).unwrap(),
        };
        let times = Settings::default().times().unwrap();
        Link::new(ports, identity, times, String::new(), false)
    }

    #[tokio::test(start_paused = true)]
    async fn an_error_names_only_a_failure_that_its_call_may_have_met() {
        let link = link(1);
        let explained = |kind, text| link.explain(Error::new(kind, text)).message().to_owned();
        assert!(link.send(0, Request::default()).await.is_err());
        assert_eq!(
            explained(ErrorKind::NotApplied, "late"),
            "late; before that, it is away"
        );
        assert_eq!(explained(ErrorKind::NotApplied, "it is away"), "it is away");
        assert_eq!(explained(ErrorKind::Invalid, "wrong"), "wrong");
        tokio::time::advance(link.times.deadline).await;
        assert_eq!(explained(ErrorKind::NotApplied, "late"), "late");
    }

    #[tokio::test]
    async fn only_a_distant_store_of_one_partition_takes_several_groups() {
        for (partitions, millis, expected) in [(1, 3, true), (1, 2, false), (2, 3, false)] {
            let store = Partitioned {
                link: Arc::new(link(partitions)),
                home: None,
            };
            assert_eq!(
                store.takes_several_groups(Duration::from_millis(millis)),
                expected
            );
        }
    }
}
