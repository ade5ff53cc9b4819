//! Holds each simulated port and its real one to the same behaviour: both get the same seeded
//! calls, and must give the same answers. `COUNTER_TEST_SEED` picks other calls.

mod database;
#[cfg(feature = "faults")]
mod pending;
mod plans;

use std::{collections::BTreeMap, pin::pin, time::Duration};

use counter_core::{
    Key, Reading, StoreId,
    commit::{Failure, Step},
    protocol::Clock,
};
use counter_memory::protocol::{DiskJournal, JournalFile};
use counter_redis::{
    CacheConfig,
    protocol::{Claim, Connection, Connector, Nonce, RedisConnector, Update, Witness},
};
use fastrand::Rng;
use futures_util::FutureExt;

use super::{
    Request,
    disk::Disk,
    mailbox::Mailbox,
    plan_tests::seed,
    ports::Journal,
    redis::{RedisServer, TTL},
    sql::SqlServer,
};
use crate::servers::{Kind, Server};

/// Executes each request as soon as it is sent.
#[derive(Default)]
struct Simulation {
    mailbox: Mailbox,
    sql: SqlServer,
    redis: RedisServer,
    disk: Disk,
}

impl Simulation {
    fn run<T>(&mut self, future: impl Future<Output = T>) -> T {
        let mut future = pin!(future);
        loop {
            let output = future.as_mut().now_or_never();
            for session in std::mem::take(&mut self.mailbox.state().closed_sessions) {
                self.sql.close((0, 0, session));
            }
            if let Some(output) = output {
                return output;
            }
            let (id, request) = self.mailbox.state().sent.remove(0);
            let reply = match request {
                Request::Sql(session, it) => self.sql.execute((0, 0, session), &it),
                Request::Writers | Request::Partition(..) => unreachable!("no contract here asks"),
                Request::Redis(it) => self.redis.execute(&it, self.mailbox.now()),
                Request::Disk(it) => self.disk.execute(&it),
            };
            self.mailbox.deliver(id, reply);
        }
    }
}

fn some_keys(random: &mut Rng) -> Vec<Key> {
    let chosen = random.u8(1..8);
    let ids = (0..3).filter(|id| chosen >> id & 1 == 1);
    ids.map(|id| Key::new("n", id).unwrap()).collect()
}

/// Notes an answer, and passes it on.
fn note<T: std::fmt::Debug>(log: &mut Vec<String>, step: Step<T>) -> Step<T> {
    log.push(match &step {
        Ok(answer) => format!("{answer:?}"),
        // SQLite has one lock, and so is busy where the others name a row.
        Err(Failure::Blocked(_) | Failure::Conflict(_)) => "locked".into(),
        Err(Failure::Overflow) => "overflow".into(),
        Err(Failure::Missed) => "missed".into(),
        Err(other) => panic!("{other:?}"),
    });
    step
}

fn assert_same(real: &[String], simulated: &[String], kinds: &[&str]) {
    for (index, (real, simulated)) in real.iter().zip(simulated).enumerate() {
        assert_eq!(real, simulated, "answer {index}");
    }
    assert_eq!(real.len(), simulated.len());
    for kind in kinds {
        assert!(real.iter().any(|it| it.contains(kind)), "no {kind} came up");
    }
}

/// Nonces differ between the two, so each is told by when it was first seen.
async fn redis_answers(connection: &impl Connection, seed: u64) -> Vec<String> {
    let (random, mut log) = (&mut Rng::with_seed(seed), Vec::new());
    let mut nonces: BTreeMap<Key, Vec<Nonce>> = BTreeMap::new();
    for attempt in 0..600 {
        let keys = some_keys(random);
        let known = [&[1][..], &[1], &[1], &[2, 1], &[3]][random.usize(..5)];
        let known = &Vec::from_iter(known.iter().copied().map(Witness));
        let posting = connection.post(random.usize(..3), Witness(attempt)).await;
        log.push(format!("{:?}", posting.unwrap().unwrap().witness));
        if random.u8(..3) == 0 {
            for (key, claim) in keys
                .iter()
                .zip(connection.claim(&keys, attempt, known).await.unwrap())
            {
                let seen = nonces.entry(key.clone()).or_default();
                log.push(match claim {
                    Claim::Unfilled(nonce) => {
                        seen.extend((!seen.contains(&nonce)).then_some(nonce));
                        format!("unfilled {:?}", seen.iter().position(|it| *it == nonce))
                    }
                    other => format!("{other:?}"),
                });
            }
            continue;
        }
        let update = |key: &Key| {
            let version = random.u64(..8) + (1 << 60);
            let reading = match version % 4 {
                0 => Reading::absent(version),
                _ => Reading::new(random.i64(..), version).with_held(random.i64(0..3)),
            };
            let recent = nonces.get(key).into_iter().flatten().rev();
            let fills = recent.copied().nth(random.usize(..3));
            let raise = (random.u8(..5) > 0).then_some(Update::Raise { reading, fills });
            (key.clone(), raise.unwrap_or(Update::Evict))
        };
        let updates = Vec::from_iter(keys.iter().map(update));
        connection.publish(&updates, known).await.unwrap();
        log.push(format!(
            "{:?}",
            connection.lookup(&keys, known).await.unwrap()
        ));
    }
    log
}

fn connector(server: &Server, ttl: Duration) -> RedisConnector {
    let config = CacheConfig::new(server.url()).timeout(Duration::from_secs(30));
    RedisConnector::new(&config.ttl(ttl), StoreId::new(1)).unwrap()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_scripts_are_like_redis() {
    let (server, seed) = (Server::start(Kind::Redis).unwrap(), seed());
    let connector = connector(&server, Duration::from_secs(600));
    let real = redis_answers(&connector.connect().await.unwrap(), seed).await;
    let mut simulation = Simulation::default();
    let mailbox = simulation.mailbox.clone();
    let connection = simulation.run(mailbox.connect()).unwrap();
    let simulated = simulation.run(redis_answers(&connection, seed));
    assert_same(&real, &simulated, &["Filled", "unfilled Some(3)", "None"]);
}

/// Claims and fills an entry, and tells whether it answers.
async fn touch(connection: &impl Connection, fills: bool) -> counter_core::Result<bool> {
    let (keys, known) = ([Key::new("n", 0)?], &[Witness(1)]);
    if fills {
        let nonce = match connection.claim(&keys, 1, known).await?[0] {
            Claim::Unfilled(nonce) => Some(nonce),
            _ => None,
        };
        let (reading, fills) = (Reading::new(1, u64::from(nonce.is_none())), nonce);
        let update = (keys[0].clone(), Update::Raise { reading, fills });
        connection.publish(&[update], known).await?;
    }
    Ok(connection.lookup(&keys, known).await?[0].is_some())
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn entries_die_unextended_and_a_restart_breaks_connections_as_in_redis() {
    let mut server = Server::start(Kind::Redis).unwrap();
    let real = connector(&server, TTL).connect().await.unwrap();
    let mut simulation = Simulation::default();
    let mailbox = simulation.mailbox.clone();
    let simulated = simulation.run(mailbox.connect()).unwrap();
    let mut first = None;
    for (tenths, fills) in [(0, true), (5, true), (11, false)] {
        if let Some(first) = first {
            tokio::time::sleep_until(first + TTL * tenths / 10).await;
        }
        mailbox.state().now = TTL * tenths / 10;
        simulation.redis.expire(mailbox.now());
        assert_eq!(simulation.run(touch(&simulated, fills)).unwrap(), fills);
        let answers = touch(&real, fills).await.unwrap();
        let first = *first.get_or_insert_with(tokio::time::Instant::now);
        // On a stalled machine the entry may have died and been made again.
        if fills && first.elapsed() > TTL * 8 / 10 {
            break;
        }
        assert!(fills || !answers, "the entry outlived its TTL");
    }
    server.restart().unwrap();
    simulation.redis.restart(BTreeMap::new(), mailbox.now());
    assert!(touch(&real, false).await.is_err());
    assert!(simulation.run(touch(&simulated, false)).is_err());
}

async fn journal_answers(file: &dyn JournalFile, seed: u64) -> std::io::Result<Vec<String>> {
    let (random, mut log) = (&mut Rng::with_seed(seed), Vec::new());
    for _ in 0..100 {
        let found = file.read().await?;
        let bytes = Vec::from_iter((0..random.u8(1..5)).map(|_| random.u8(..)));
        match random.u8(..10) {
            0 if found.is_some() => file.remove().await?,
            1 if found.is_some() => file.sync().await?,
            3.. if found.is_some() => file.append(bytes, random.bool()).await?,
            _ => file.replace(bytes).await?,
        }
        log.push(format!("{found:?}"));
    }
    Ok(log)
}

#[tokio::test]
async fn the_disk_is_like_a_journal_file() {
    let (folder, seed) = (tempfile::tempdir().unwrap(), seed());
    let file = DiskJournal::open(folder.path()).await.unwrap();
    let real = journal_answers(&file, seed).await.unwrap();
    let mut simulation = Simulation::default();
    let mailbox = simulation.mailbox.clone();
    let simulated = simulation.run(journal_answers(&Journal { mailbox }, seed));
    assert_same(&real, &simulated.unwrap(), &["None", "Some"]);
}
