//! Breaks things on a seeded schedule, and notes whether each fault really fired.

use std::{
    collections::BTreeSet,
    fs::File,
    thread::sleep,
    time::{Duration, Instant},
};

use counter_core::{Batch, Counters, Retirement};
use fastrand::Rng;
use rustix::process::Signal;

use super::{
    backup::Backup,
    builtin, cache_faults,
    cell::Cell,
    child::Child,
    clock::SharedClock,
    failure::Failure,
    false_clock::random_jump,
    fault::Fault,
    load::banners::BANNER_CAP,
    mariadb_failover, network_faults, pooler,
    rig::Rig,
    schedule::{Step, Strike},
    site::{Access, Site},
    sql_faults, store_faults,
    times::{FLUSH_INTERVAL, PATIENCE, STRIKE_PATIENCE, TTL, within},
};
use crate::{
    history::{Recorder, Request},
    servers::Server,
};

/// A run is extended, up to this many steps for each kind that it owes, until they have fired.
const MOST_MISSES: usize = 3;
/// The load before the first step, from which a store's usual rate is taken.
const CALM_START: Duration = Duration::from_millis(300);

pub struct Client {
    // Declared first, so that it ends before its proxies.
    pub child: Child,
    pub access: Access,
}

pub struct Nemesis<'a> {
    pub cell: &'a Cell,
    /// By process, so the auditor comes first. They end before the site.
    pub clients: Vec<Client>,
    pub site: Site,
    pub rig: &'a mut Rig,
    pub recorder: Recorder<File>,
    pub clock: SharedClock,
    pub steps: Vec<Step>,
    pub strikes: Vec<Strike>,
}

/// Has each client begin a stage, and waits until all have ended it.
fn each(
    clients: &mut [Client],
    begin: fn(&mut Child) -> Result<(), Failure>,
) -> Result<(), Failure> {
    (clients.iter_mut()).try_for_each(|client| begin(&mut client.child))?;
    (clients.iter_mut()).try_for_each(|client| client.child.wait())
}

fn kill_and_restart(server: &mut Server) -> Result<bool, Failure> {
    server.kill()?;
    Ok(server.restart().map(|()| true)?)
}

impl Nemesis<'_> {
    pub fn cue_all(&mut self) -> Result<(), Failure> {
        each(&mut self.clients, Child::cue)
    }

    pub fn start_load(&mut self) -> Result<(), Failure> {
        let workers = &mut self.clients[1..];
        each(workers, Child::start)?;
        // On a slow machine, a short run could otherwise end before any cache had been trusted.
        let deadline = Instant::now() + STRIKE_PATIENCE;
        (workers.iter_mut()).try_for_each(|it| it.child.wait_until_warm(deadline))
    }

    pub fn run(&mut self, random: &mut Rng) -> Result<(), Failure> {
        sleep(CALM_START);
        let end = Instant::now() + self.cell.duration;
        while let Some(step) = self.next_step(random, end) {
            // After a TTL the cache is trusted again, and has entries to lose.
            let waits_for_trust = self.site.cache.is_some() && step.after_ms > 0;
            sleep(TTL * u32::from(waits_for_trust) + Duration::from_millis(step.after_ms.into()));
            (self.clients.iter_mut()).try_for_each(|it| it.child.listen())?;
            let (start, fired) = (self.clock.now(), self.strike(step)?);
            let (fault, end) = (step.fault, self.clock.now());
            self.strikes.push(Strike {
                fault,
                start,
                end,
                fired,
            });
            self.steps.push(step);
        }
        if self.steps.is_empty() {
            sleep(self.cell.duration);
        }
        Ok(())
    }

    fn next_step(&self, random: &mut Rng, end: Instant) -> Option<Step> {
        let (cell, taken) = (self.cell, self.steps.len());
        if let Some(steps) = &cell.steps {
            return steps.get(taken).copied();
        }
        let (kinds, fired) = (cell.kinds(), self.strikes.iter().filter(|it| it.fired));
        let owed = kinds.len().min(2);
        let is_owed = BTreeSet::from_iter(fired.map(|it| it.fault as u8)).len() < owed
            && taken < MOST_MISSES * owed;
        // There is one replica to promote.
        let is_spent = cell.fault == Fault::RedisFailover && taken > 0;
        let goes_on = !is_spent && (is_owed || Instant::now() < end);
        Step::random(&kinds, cell.subject.processes, random).filter(|_| goes_on)
    }

    fn strike(&mut self, step: Step) -> Result<bool, Failure> {
        use Fault::*;
        let (victim, fault) = (step.client as usize, step.fault);
        let hold = Duration::from_millis(step.hold_ms.into());
        let mut random = Rng::with_seed(step.seed.into());
        if let Some(store) = &mut self.site.store
            && fault.strikes_the_redis_store()
        {
            return store_faults::strike(store, fault, hold, &mut random);
        }
        let (database, direct) = (self.cell.database, &self.site.direct);
        match fault {
            KillClient => {
                let fired = self.kill(victim)?;
                each(&mut self.clients[victim..=victim], Child::start).map(|()| fired)
            }
            PauseClient => {
                self.clients[victim].child.signal(Signal::STOP)?;
                sleep(hold);
                let retired = self.retire(2 * FLUSH_INTERVAL);
                self.clients[victim].child.signal(Signal::CONT)?;
                retired.map(|_| true)
            }
            KillDatabase => {
                let server = self.site.own_server().or(self.rig.server(database));
                kill_and_restart(server.ok_or("no server")?)
            }
            KillPooler => kill_and_restart(self.site.pooler.as_mut().ok_or("no pooler")?),
            PostgresFailover => {
                let servers = self.site.server.as_mut().zip(self.site.pooler.as_mut());
                let (primary, pooler) = servers.ok_or("no pooler")?;
                pooler::fail_over(primary, pooler, hold, &self.rig.runtime)?;
                self.site.direct.database_url = primary.url();
                Ok(true)
            }
            MariadbFailover => {
                let primary = self.site.server.as_mut().ok_or("no server")?;
                mariadb_failover::fail_over(primary, hold, &self.rig.runtime)?;
                let proxies = self.clients.iter().flat_map(|it| &it.access.database);
                proxies.for_each(|it| it.repoint(primary.port()));
                self.site.direct.database_url = primary.url();
                Ok(true)
            }
            JumpClock => (self.clients[victim].child).jump_clock(random_jump(&mut random), hold),
            JumpDatabaseClock => {
                let clock = self
                    .site
                    .clock
                    .as_ref()
                    .ok_or("the server has the true clock")?;
                clock.set(random_jump(&mut random))?;
                sleep(hold);
                let fired = (self.rig.runtime).block_on(sql_faults::has_jumped(database, direct));
                clock.set(0)?;
                fired
            }
            Delay | Partition | RedisPartition | DropReply | DropAnyReply => {
                network_faults::strike(self.cell, &self.clients[victim].access, fault, hold)
            }
            CancelStatements => {
                (self.rig.runtime).block_on(sql_faults::cancel(database, direct, hold))
            }
            HoldLock => (self.rig.runtime).block_on(sql_faults::hold_lock(database, direct, hold)),
            PowerLoss => self.cut_power(&mut random),
            FullDisk => self.fill_disk(hold),
            RestoreBackup => self.restore_backup(hold),
            _ => cache_faults::strike(self.site.cache.as_mut().ok_or("no Redis")?, fault, hold),
        }
    }

    fn kill(&mut self, victim: usize) -> Result<bool, Failure> {
        let child = &mut self.clients[victim].child;
        let fired = child.kill()?;
        self.recorder.crash(child.process(), self.clock.now())?;
        Ok(fired)
    }

    fn cut_power(&mut self, random: &mut Rng) -> Result<bool, Failure> {
        // Killing takes a while, in which nobody may go on to sync.
        (self.clients.iter_mut()).try_for_each(|it| it.child.signal(Signal::STOP))?;
        self.site.own_server().map(|it| it.kill()).transpose()?;
        (0..self.clients.len()).try_for_each(|it| self.kill(it).map(drop))?;
        let was_in_use = self.site.disk()?.lose_power(random);
        self.site.own_server().map(|it| it.restart()).transpose()?;
        // MariaDB starts a new binary log, and trusts that syncing a file also keeps its name.
        self.site.disk()?.sync_all();
        // Each has its own proxy, and so withholds the others' journals. While it looks at one, that
        // journal's owner would take it for a live process's.
        (self.clients.chunks_mut(1)).try_for_each(|it| each(it, Child::start))?;
        Ok(was_in_use)
    }

    fn fill_disk(&self, hold: Duration) -> Result<bool, Failure> {
        let disk = self.site.disk()?;
        let before = disk.refusals();
        disk.set_full(true);
        sleep(hold);
        let fired = within(STRIKE_PATIENCE, || Ok(disk.refusals() > before));
        disk.set_full(false);
        fired
    }

    /// Each unit that the restore takes back enters the history as a subtraction of unknown outcome,
    /// because a writer that had no confirmation of it yet stores it again.
    fn restore_backup(&self, hold: Duration) -> Result<bool, Failure> {
        let (start, runtime) = (self.clock.now(), &self.rig.runtime);
        let backup = runtime.block_on(Backup::take(self.cell.database, &self.site.direct))?;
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
        if self.strikes.iter().any(|it| it.fault.kills_clients()) {
            let is_done = within(PATIENCE, || self.retire(2 * FLUSH_INTERVAL))?;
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
            let Ok(store) = builtin::sql(&self.site.direct).await.map(Counters::new) else {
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
