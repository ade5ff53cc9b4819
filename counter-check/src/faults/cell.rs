//! One run: a subject on a database under one kind of fault.

use std::{fmt, fs, fs::File, thread::sleep, time::Duration};

use counter_core::Guarantee;

use super::{
    Database, Failure, Place, SharedClock, Subject,
    analysis::{self, Evidence, Verdicts},
    arguments::Arguments,
    builtin::DEADLINE,
    child::Child,
    client::{Message, Orders},
    deployment::Deployment,
    fault::Fault,
    nemesis::{Client, Nemesis},
    rig::Rig,
    workload::Workload,
};
use crate::{
    history::{History, Recorder},
    promise::{self, Circumstances},
    servers::{Proxy, unique_prefix},
};

pub struct Cell {
    pub subject: Subject,
    pub database: Database,
    pub workloads: Vec<Workload>,
    pub fault: Fault,
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, database) = (&self.subject.name, self.database.name());
        write!(f, "{subject}.{database}.{}", self.fault.name())
    }
}

impl Cell {
    pub fn run(&self, arguments: &Arguments, rig: &mut Rig) -> Result<Verdicts, Failure> {
        let folder = tempfile::TempDir::with_prefix("counter-faults-")?;
        let folder = folder.path();
        let can_fail_over = self.fault == Fault::RedisFailover;
        let cache = (self.subject.has_redis).then(|| Deployment::cache(can_fail_over));
        let (cache, store) = (cache.transpose()?, Deployment::store(self.database)?);
        let clock = SharedClock::start();
        let direct = Place {
            database_url: (store.as_ref())
                .map_or_else(|| rig.url(self.database, folder), Deployment::url),
            redis_url: cache.as_ref().map(Deployment::url),
            prefix: unique_prefix(),
            shared_folder: folder.into(),
            own_folder: folder.into(),
        };
        let mut random = fastrand::Rng::with_seed(arguments.seed);
        let mut client = |process: u32| -> Result<Client, Failure> {
            let mut place = direct.clone();
            place.own_folder = folder.join(format!("process-{process}"));
            fs::create_dir(&place.own_folder)?;
            let database = match &store {
                Some(redis) => Some(redis.proxy()?),
                None if self.database == Database::Sqlite => None,
                None => Some(Proxy::to(&place.database_url)?),
            };
            let redis = cache.as_ref().map(Deployment::proxy).transpose()?;
            place.database_url = database.as_ref().map_or(place.database_url, Proxy::url);
            place.redis_url = redis.as_ref().map(Proxy::url);
            Ok(Client {
                database,
                redis,
                child: Child::new(Orders {
                    subject: self.subject.name.clone(),
                    database: self.database,
                    place,
                    workloads: self.workloads.clone(),
                    process,
                    clock,
                    seed: random.u64(..),
                    rate: arguments.rate,
                    history: folder.join(format!("history-{process}")),
                    is_auditor: process == 0,
                }),
            })
        };
        let mut auditor = client(0)?;
        auditor.child.start()?;
        auditor.child.wait()?;
        let clients = (1..=self.subject.processes).map(client);
        let own_history = folder.join("history.jsonl");
        let mut nemesis = Nemesis {
            cell: self,
            clients: clients.collect::<Result<_, _>>()?,
            recorder: Recorder::new(File::create(&own_history)?)?,
            strikes: Vec::new(),
            direct,
            rig,
            cache,
            store,
            clock,
            random,
        };
        nemesis.each(Child::start)?;
        nemesis.run(arguments.duration)?;

        let load_end = clock.now();
        let Some(&Message::Opened(declared)) = auditor.child.heard.first() else {
            return Err("a client declared no guarantee".into());
        };
        let guarantee = Guarantee::from(declared);
        nemesis.clients.push(auditor);
        nemesis.each(Child::cue)?;
        nemesis.retire_silent_writers()?;
        if self.database.has_replicas() {
            // A write that was given up may still be queued behind a wait for replicas.
            sleep(2 * DEADLINE);
        }
        if guarantee.freshness() != counter_core::Freshness::Linearizable {
            sleep(Duration::from_nanos(promise::staleness(guarantee)));
        }
        nemesis.each(Child::cue)?;

        let children = || nemesis.clients.iter().map(|client| &client.child);
        let files = children().flat_map(|child| &child.histories);
        let history = History::read_all(files.chain([&own_history]))?;
        if let Some(kept) = &arguments.histories {
            history.write(File::create(kept.join(format!("{self}.jsonl")))?)?;
        }
        let heard = Vec::from_iter(children().flat_map(|child| &child.heard));
        let evidence = Evidence {
            history: &history,
            guarantee,
            circumstances: self.circumstances(&heard),
            strikes: &nemesis.strikes,
            excuses_rollback: self.fault.excuses_rollback(guarantee.durability())
                && nemesis.strikes.iter().any(|strike| strike.fired),
            heard,
            load_end,
        };
        analysis::judge(self, &evidence)
    }

    fn circumstances(&self, heard: &[&Message]) -> Circumstances {
        Circumstances {
            shared: self.subject.processes > 1,
            escrow: self.subject.has_escrow,
            power_was_lost: false,
            journal_failed: false,
            publish_failed: (heard.contains(&&Message::PublishFailed)
                && self.fault.can_fail_a_publish())
                || self.fault == Fault::RedisFailover,
            was_slow: heard.contains(&&Message::Slow) || self.fault != Fault::Calm,
        }
    }
}
