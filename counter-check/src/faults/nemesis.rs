//! Breaks things on a seeded schedule, and notes whether each fault really fired.

use std::{
    fs::File,
    thread::sleep,
    time::{Duration, Instant},
};

use counter_core::{Batch, Counters, Retirement};
use rustix::process::Signal;

use super::{
    Database, Failure, Place, SharedClock,
    backup::Backup,
    builtin::{self, FLUSH_INTERVAL, TTL},
    cache_faults,
    cell::Cell,
    child::Child,
    deployment::Deployment,
    fault::Fault,
    rig::{Rig, STRIKE_PATIENCE, within},
    store_faults,
    workload::BANNER_CAP,
};
use crate::{
    history::{Recorder, Request, Time},
    servers::{Fired, Proxy},
};

/// A run is extended by this many tries while no fault has fired.
const MOST_MISSES: usize = 3;

pub struct Client {
    // Declared first, so that it ends before its proxies.
    pub child: Child,
    pub database: Option<Proxy>,
    pub redis: Option<Proxy>,
}

/// One injection.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Strike {
    pub start: Time,
    pub end: Time,
    pub fired: bool,
}

pub struct Nemesis<'a> {
    pub cell: &'a Cell,
    pub clients: Vec<Client>,
    pub rig: &'a mut Rig,
    pub cache: Option<Deployment>,
    /// The database, if it is Redis.
    pub store: Option<Deployment>,
    /// Past the proxies.
    pub direct: Place,
    pub recorder: Recorder<File>,
    pub clock: SharedClock,
    pub random: fastrand::Rng,
    pub strikes: Vec<Strike>,
}

impl Nemesis<'_> {
    /// Has every client begin a stage, and waits until all have ended it.
    pub fn each(&mut self, begin: fn(&mut Child) -> Result<(), Failure>) -> Result<(), Failure> {
        (self.clients.iter_mut()).try_for_each(|client| begin(&mut client.child))?;
        (self.clients.iter_mut()).try_for_each(|client| client.child.wait())
    }

    pub fn run(&mut self, duration: Duration) -> Result<(), Failure> {
        // On a slow machine, a short run could otherwise end before any cache had been trusted.
        let deadline = Instant::now() + STRIKE_PATIENCE;
        (self.clients.iter_mut()).try_for_each(|it| it.child.wait_until_warm(deadline))?;
        let (end, fault) = (Instant::now() + duration, self.cell.fault);
        loop {
            // After a TTL the cache is trusted again, and has entries to lose.
            let trust = if self.cache.is_some() {
                TTL
            } else {
                Duration::ZERO
            };
            sleep(trust + Duration::from_millis(self.random.u64(100..300)));
            let has_fired = self.strikes.iter().any(|strike| strike.fired);
            let is_owed = fault != Fault::Calm && !has_fired && self.strikes.len() < MOST_MISSES;
            if Instant::now() > end && !is_owed {
                return Ok(());
            }
            // There is one replica to promote.
            if fault != Fault::Calm && (fault != Fault::RedisFailover || self.strikes.is_empty()) {
                let (start, fired) = (self.clock.now(), self.strike()?);
                let end = self.clock.now();
                self.strikes.push(Strike { start, end, fired });
            }
        }
    }

    fn strike(&mut self) -> Result<bool, Failure> {
        let victim = self.random.usize(..self.clients.len());
        let hold = Duration::from_millis(self.random.u64(50..550));
        if let Some(store) = &mut self.store
            && self.cell.fault.strikes_the_redis_store()
        {
            return store_faults::strike(store, self.cell.fault, hold, &mut self.random);
        }
        let client = &mut self.clients[victim];
        let (database, redis) = (client.database.as_ref(), client.redis.as_ref());
        match self.cell.fault {
            Fault::Calm => Ok(false),
            Fault::KillClient => {
                let fired = client.child.kill()?;
                self.recorder
                    .crash(client.child.process(), self.clock.now())?;
                client.child.start()?;
                client.child.wait().map(|()| fired)
            }
            Fault::PauseClient => {
                client.child.signal(Signal::STOP)?;
                sleep(hold);
                let retired = self.retire(2 * FLUSH_INTERVAL);
                self.clients[victim].child.signal(Signal::CONT)?;
                retired.map(|_| true)
            }
            Fault::KillDatabase => {
                let server = self.rig.server(self.cell.database).ok_or("no server")?;
                server.kill()?;
                Ok(server.restart().map(|()| true)?)
            }
            Fault::Delay => {
                redis.inspect(|proxy| proxy.delay(hold / 10));
                let delay = |proxy: &Proxy| proxy.delay(hold / 10);
                let fired = through(database, delay, hold, |it| it.delayed);
                redis.inspect(|proxy| proxy.heal());
                fired
            }
            Fault::Partition => through(database, Proxy::partition, hold, |it| it.held),
            Fault::RedisPartition => through(redis, Proxy::partition, hold, |it| it.held),
            Fault::DropReply => {
                let commit = match self.cell.database {
                    // Its BEGIN says READ COMMITTED.
                    Database::Postgres => "COMMIT\0",
                    // Reads are scripts too, but only a write is followed by this.
                    database if database.is_redis() => "ROLE",
                    _ => "COMMIT",
                };
                // A guarded commit is one prepared request, which no text gives away.
                let trap = |proxy: &Proxy| {
                    let before = proxy.fired();
                    proxy.drop_reply_to(commit);
                    sleep(2 * FLUSH_INTERVAL);
                    if proxy.fired() == before {
                        proxy.heal();
                        proxy.drop_reply_to("");
                    }
                };
                through(database, trap, Duration::ZERO, |it| it.dropped_replies)
            }
            Fault::RestoreBackup => self.restore_backup(hold),
            fault => cache_faults::strike(self.cache.as_mut().ok_or("no Redis")?, fault, hold),
        }
    }

    /// Each unit that the restore takes back enters the history as a subtraction of unknown outcome,
    /// because a writer that had no confirmation of it yet stores it again.
    fn restore_backup(&self, hold: Duration) -> Result<bool, Failure> {
        let (start, runtime) = (self.clock.now(), &self.rig.runtime);
        let backup = runtime.block_on(Backup::take(self.cell.database, &self.direct))?;
        sleep(hold);
        let taken = runtime.block_on(backup.restore())?;
        for (key, units) in &taken {
            let subtraction = Request::Apply(Batch::new().add(key, -1));
            for _ in 0..*units {
                self.recorder.begin(0, start, &subtraction)?;
            }
        }
        Ok(taken.iter().any(|(_, units)| *units > 0))
    }

    /// At the end of a run, as an operator would, for the holds of killed processes.
    pub fn retire_silent_writers(&mut self) -> Result<(), Failure> {
        if self.cell.fault == Fault::KillClient {
            let is_done = within(super::client::PATIENCE, || self.retire(2 * FLUSH_INTERVAL))?;
            is_done
                .then_some(())
                .ok_or("a dead writer could not be retired")?;
        }
        Ok(())
    }

    /// Retires the writers that hold units and have been this silent, and tells whether no unit is
    /// held any more. A charged unit enters the history as an add of unknown outcome.
    fn retire(&self, silence: Duration) -> Result<bool, Failure> {
        if !self.cell.subject.has_escrow {
            return Ok(true);
        }
        self.rig.runtime.block_on(async {
            // A paused process may hold any lock. Then its writer is left alone.
            let Ok(store) = builtin::sql(&self.direct).await.map(Counters::new) else {
                return Ok(false);
            };
            let mut writers = store.writers().await?;
            writers.retain(|writer| !writer.holds().is_empty());
            for writer in writers.iter().filter(|it| it.silence() > silence) {
                let start = self.clock.now();
                let charged = store.retire_writer(writer.id(), Retirement::Charge).await;
                for (key, units) in charged.as_deref().unwrap_or(writer.holds()) {
                    let add = Request::Apply(Batch::new().add_capped(key, 1, BANNER_CAP));
                    for _ in 0..*units {
                        self.recorder.begin(0, start, &add)?;
                    }
                }
            }
            Ok(writers.is_empty())
        })
    }
}

/// Keeps a proxy's fault on for `hold`, and then until it has touched traffic.
fn through(
    proxy: Option<&Proxy>,
    begin: impl Fn(&Proxy),
    hold: Duration,
    count: fn(Fired) -> u64,
) -> Result<bool, Failure> {
    let proxy = proxy.ok_or("no proxy")?;
    let before = count(proxy.fired());
    begin(proxy);
    sleep(hold);
    let fired = within(STRIKE_PATIENCE, || Ok(count(proxy.fired()) > before));
    proxy.heal();
    fired
}
