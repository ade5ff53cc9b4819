//! Holds each simulated port and its real one to the same behaviour: both get the same seeded
//! calls, and must give the same answers. `COUNTER_TEST_SEED` picks other calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use counter_core::{
    Batch, Key, OnExpiry, Origin, Reading, Retirement, StoreId, TokenUse,
    commit::{Database, Failure, Session, Step, Wait},
    protocol::Clock,
    rules::{
        Effects, Member, Plan, PlannedReservation, Question, ReservationChange, ReservationRow,
        ReservationState, Row, TokenRecord, Wanted, WriterChange, WriterRow,
    },
    settle::WriterId,
};
use counter_memory::protocol::{DiskJournal, JournalFile};
use counter_redis::{
    CacheConfig,
    protocol::{Claim, Connection, Connector, Nonce, RedisConnector, Update, Witness},
};
use counter_sql::{SqlConfig, SqlStore};
use fastrand::Rng;
use futures_util::FutureExt;

use super::{
    Request,
    disk::Disk,
    mailbox::Mailbox,
    plan_tests::{WRITER, seed, some_chunk, some_drawing_batch, some_hold, some_quota_batch},
    ports::Journal,
    redis::{RedisServer, TTL},
    sql::SqlServer,
};
use crate::servers::{Kind, Server, shared_url, unique_prefix};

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
                Request::Writers => unreachable!("no contract lists the writers"),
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

/// An open one is due at once, or long after the test.
fn some_reservation(random: &mut Rng) -> (ReservationRow, Option<Duration>) {
    let state = ReservationState::ALL[random.usize(..10).saturating_sub(5)];
    let row = ReservationRow {
        amount: random.i64(1..4),
        on_expiry: [OnExpiry::Release, OnExpiry::Charge][random.usize(..2)],
        state,
    };
    let ttl = Duration::from_secs(3600 * random.u64(..2));
    (row, (state == ReservationState::Open).then_some(ttl))
}

async fn change(on: &mut dyn Session, random: &mut Rng, log: &mut Vec<String>) -> Step<()> {
    let (keys, writer) = (some_keys(random), WriterId::new(random.u64(1..4)));
    let token = format!("t{}", random.u8(..30));
    if let Some((_, row)) = note(log, on.load(&Wanted::Writer(writer)).await)?.writer {
        note(log, on.load(&Wanted::AllHolds(writer)).await)?;
        let holds = Vec::from_iter(
            keys.iter()
                .map(|it| (writer, it.clone(), some_hold(random))),
        );
        on.store(&Effects {
            holds,
            ..Effects::default()
        })
        .await?;
        note(
            log,
            on.load(&Wanted::Holds(writer, some_keys(random))).await,
        )?;
        let row = WriterRow {
            mark: row.mark + 1,
            dropped: Vec::from_iter(0..random.usize(..3)),
            retired: random
                .choice([None, Some(Retirement::Charge), Some(Retirement::Release)])
                .flatten(),
            declined: random.u64(..3),
            flushes_asked: random.u64(..3),
            flushes_done: random.u64(..3),
            tag: random.choice([None, Some(0), Some(u32::MAX)]).flatten(),
            origin: random
                .bool()
                .then(|| {
                    let journal = random.bool().then(|| "/var/lib/journal".into());
                    Origin::new(
                        "host".into(),
                        random.u32(..),
                        journal,
                        Duration::from_secs(2),
                    )
                })
                .or(row.origin),
        };
        let writer = Some(WriterChange {
            id: writer,
            row,
            is_seen: random.bool(),
        });
        on.store(&Effects {
            writer,
            ..Effects::default()
        })
        .await?;
    }
    let is_used = !note(log, on.load(&Wanted::Tokens(vec![token.clone()])).await)?
        .tokens
        .is_empty();
    let mut effects = Effects::default();
    for (key, mut row) in keys
        .iter()
        .zip(note(log, on.load(&Wanted::Counters(keys.clone())).await)?.counters)
    {
        let member = Member {
            key: key.clone(),
            generation: row.generation,
            member: format!("m{}", random.u8(..2)),
        };
        let is_member = !note(log, on.load(&Wanted::Members(vec![member.clone()])).await)?
            .members
            .is_empty();
        let first = Member {
            member: ["", "m0", "m2"][random.usize(..3)].into(),
            ..member.clone()
        };
        let later = on
            .load(&Wanted::MembersAfter(first, random.usize(1..3)))
            .await;
        note(log, later.map(|it| ("later", it.members)))?;
        effects.members.insert(member, !is_member);
        let name = (key.clone(), format!("r{}", random.u8(..6)));
        note(
            log,
            on.load(&Wanted::Reservations(vec![name.clone()])).await,
        )?;
        effects.reservations.insert(name, some_reservation(random));
        let version = row.reading.version() + 1;
        row.reading = Reading::new(random.i64(-5..5), version).with_held(random.i64(0..3));
        if random.u8(..5) == 0 {
            (row.reading, row.generation) = (Reading::absent(version), version);
        }
        effects.counters.push((key.clone(), row));
    }
    if !is_used {
        let record = TokenRecord {
            fingerprint: [random.u8(..); 16],
            outcome: TokenUse::new(
                None,
                effects
                    .counters
                    .iter()
                    .map(|(_, row)| row.reading)
                    .collect(),
            ),
        };
        effects.tokens.insert(token, (record, None));
    }
    on.store(&effects).await?;
    let due = on.load(&Wanted::Due(keys.clone(), 100)).await;
    note(log, due.map(|it| ("due", it.reservations)))?;
    // Which of them come first is left open.
    let some_due = on.load(&Wanted::Due(keys.clone(), 1)).await;
    note(log, some_due.map(|it| it.reservations.len()))?;
    let delta = if random.u8(..4) == 0 { i64::MAX } else { 2 };
    let deltas = Vec::from_iter(keys.iter().map(|key| (key.clone(), delta)));
    note(log, on.add_in_bulk(&deltas).await)?;
    note(log, on.read(&keys).await)?;
    Ok(())
}

/// What every server with a program must be seen to store.
const PLANNED: [&str; 7] = [
    "drawn",
    "raised alone",
    "raised in a group",
    "raised under a token",
    "opened",
    "ended",
    "ended under a token",
];

fn kinds_of(plan: &Plan, batches: &[&Batch]) -> impl Iterator<Item = String> {
    let is_end = |it: &PlannedReservation| matches!(it.change, ReservationChange::Ends(_));
    let (ends, has_token) = (
        plan.reservations.iter().any(is_end),
        !plan.tokens.is_empty(),
    );
    let are_so = [
        plan.writer.is_some(),
        plan.raises() && plan.only_adds() && plan.increments.len() == 1,
        plan.raises() && batches.len() > 1,
        plan.raises() && has_token,
        !plan.reservations.iter().all(is_end),
        ends,
        ends && has_token,
    ];
    let kinds = PLANNED.into_iter().zip(are_so);
    kinds
        .filter(|(_, is_so)| *is_so)
        .map(|(kind, _)| kind.into())
}

/// Applies those of some plans that the `real` database can, and looks at what they left.
async fn apply_plans(
    on: &mut dyn Session,
    real: &dyn Session,
    random: &mut Rng,
    log: &mut Vec<String>,
) -> Step<()> {
    on.begin(Wait::Long).await?;
    let (_, row) = note(log, on.load(&Wanted::NewWriter(Some(WRITER))).await)?
        .writer
        .unwrap();
    let (id, mut mark, is_seen) = (WRITER, row.mark, false);
    // Most of the time the writer can flush, and the counters are far from overflowing.
    if random.u8(..4) > 0 {
        let keys = Vec::from([0, 1, 2].map(|id| Key::new("n", id).unwrap()));
        let rows = on.load(&Wanted::Counters(keys.clone())).await?.counters;
        let row = WriterRow {
            mark,
            ..WriterRow::default()
        };
        let mut effects = Effects {
            writer: Some(WriterChange { id, row, is_seen }),
            ..Effects::default()
        };
        for (key, row) in keys.into_iter().zip(rows) {
            let hold = some_hold(random);
            let mut held = hold.units;
            for id in 0..4 {
                let (mut row, ttl) = some_reservation(random);
                row.amount = id % 3 + 1;
                held += row.amount * i64::from(ttl.is_some());
                effects
                    .reservations
                    .insert((key.clone(), format!("r{id}")), (row, ttl));
            }
            let value = (random.u8(..6) > 0).then(|| random.i64(0..4));
            let reading = Reading::of(value, row.reading.version() + 1).with_held(held);
            effects.counters.push((key.clone(), Row { reading, ..row }));
            effects.holds.push((id, key, hold));
        }
        on.store(&effects).await?;
    }
    on.commit().await?;
    for round in 0..24 {
        let some = |random: &mut Rng| match round % 2 {
            0 => some_quota_batch(random, 2000, 400),
            _ => some_drawing_batch(random, 2000),
        };
        let batches = Vec::from_iter((0..random.u8(1..4)).map(|_| some(random)));
        let batches = Vec::from_iter(&batches);
        if let Some(plan) = Plan::of(&batches).filter(|it| real.can_apply(it)) {
            // A session has a choice of readings for a raise, which must not show in the outcomes.
            let applied = on.apply(&plan).await;
            if note(log, applied.map(|it| plan.outcomes(&batches, it))).is_ok() {
                log.extend(kinds_of(&plan, &batches));
            }
            on.rollback().await?;
        }
        let number = mark + 1 + u64::from(random.u8(..8) == 0);
        let chunk = Plan::of_chunk(&some_chunk(random, number));
        if let Some(plan) = chunk.filter(|it| round % 2 == 1 && real.can_apply(it)) {
            if note(log, on.apply(&plan).await).is_ok() {
                log.push("settled".into());
                mark += 1;
            }
            on.rollback().await?;
        }
        let operations = batches.iter().flat_map(|batch| {
            batch.operations().iter().map(|it| Question {
                key: it.key().clone(),
                lender: batch.draws_on(it.key()),
                member: it.action().member().map(str::to_owned),
                reservation: it.action().reservation().map(str::to_owned),
                token: batch.token_text().map(str::to_owned),
            })
        });
        note(
            log,
            on.look(&Vec::from_iter(BTreeSet::from_iter(operations)))
                .await,
        )?;
    }
    Ok(())
}

async fn sql_answers(database: &dyn Database, seed: u64, real: &dyn Session) -> Step<Vec<String>> {
    let (random, mut log) = (&mut Rng::with_seed(seed), Vec::new());
    let all = [0, 1, 2].map(|id| Key::new("n", id).unwrap());
    for round in 0..60 {
        let (mut own, mut other) = (database.session().await?, database.session().await?);
        apply_plans(own.as_mut(), real, random, &mut log).await?;
        own.begin(Wait::Long).await?;
        if round < 2 {
            let wanted = WriterId::new(random.u64(1..4));
            note(&mut log, own.load(&Wanted::NewWriter(Some(wanted))).await)?;
            own.commit().await?;
            continue;
        }
        let changed = change(own.as_mut(), random, &mut log).await;
        note(&mut log, other.read(&all).await)?;
        if changed.is_ok() && round % 4 == 0 {
            let rival = async {
                other.begin(Wait::Never).await?;
                other.load(&Wanted::Counters(all.to_vec())).await
            };
            let _ = note(&mut log, rival.await);
            other.rollback().await?;
        }
        match random.u8(..6) {
            0 => drop(own),
            2.. if changed.is_ok() => own.commit().await?,
            _ => own.rollback().await?,
        }
        // Waits, if need be, for the server to notice a dropped session.
        other.begin(Wait::Long).await?;
        note(&mut log, other.load(&Wanted::Counters(all.to_vec())).await)?;
        other.rollback().await?;
    }
    Ok(log)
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

async fn compare_with_database(url: &str) {
    let prefix = unique_prefix();
    let config = SqlConfig::new(url).table_prefix(&prefix);
    let store = SqlStore::open(config).await.unwrap();
    let (database, seed) = (store.protocol_database(), seed());
    let session = database.session().await.unwrap();
    let real = sql_answers(&*database, seed, &*session).await.unwrap();
    let with_a_program = Plan::of(&[&Batch::new().join(&Key::new("n", 0).unwrap(), "m")]);
    let more = match session.can_apply(&with_a_program.unwrap()) {
        true => &[&PLANNED[..], &["missed", "settled"]].concat(),
        false => &Vec::new(),
    };
    // Of the servers, only Oracle's MySQL has no programs.
    assert!(!more.is_empty() || !url.starts_with("postgres"));
    let mut simulation = Simulation::default();
    let mailbox = simulation.mailbox.clone();
    let simulated = simulation.run(sql_answers(&mailbox, seed, &*session));
    assert_same(
        &real,
        &simulated.unwrap(),
        &[
            &["locked", "overflow", "members: {Member", "is_member: true"][..],
            &[
                "reservation: Some",
                "reservations: {(",
                "(\"due\", {(",
                "(\"later\", {Member",
            ],
            more,
        ]
        .concat(),
    );
    #[cfg(feature = "faults")]
    pending::compare(url, &prefix, &*database, seed).await;
}

/// No step of a session records a pending add, so this needs a driver of its own.
#[cfg(feature = "faults")]
mod pending {
    use counter_core::rules::Pending;
    use sqlx::{AssertSqlSafe, Connection as _, MySqlConnection, PgConnection, SqliteConnection};

    use super::*;

    async fn answers(database: &dyn Database, seed: u64) -> Step<Vec<String>> {
        let (random, mut log) = (&mut Rng::with_seed(seed), Vec::new());
        let mut on = database.session().await?;
        for _ in 0..20 {
            on.begin(Wait::Long).await?;
            let numbers = Vec::from_iter((1..40).filter(|_| random.u8(..4) == 0).chain([99]));
            let mut found = on.load(&Wanted::Pending(numbers)).await?.pending;
            found.sort_unstable();
            log.push(format!("{found:?}"));
            let folded = Vec::from_iter(found.iter().map(|it| it.seq).filter(|_| random.bool()));
            on.store(&Effects {
                folded,
                ..Effects::default()
            })
            .await?;
            match random.bool() {
                true => on.commit().await?,
                false => on.rollback().await?,
            }
        }
        Ok(log)
    }

    pub(super) async fn compare(url: &str, prefix: &str, database: &dyn Database, seed: u64) {
        let (mut simulation, mut rows) = (Simulation::default(), Vec::new());
        for seq in 1..=30 {
            let (key, delta) = (Key::new("n", seq % 3).unwrap(), 15 - seq as i64);
            rows.push(format!("('n', '', '{}', {delta}, 0)", key.id()));
            simulation
                .sql
                .committed
                .pending
                .insert(seq, Pending { seq, key, delta });
        }
        let insert = sqlx::raw_sql(AssertSqlSafe(format!(
            "INSERT INTO {prefix}pending (name, period, id, delta, recorded_ms) VALUES {}",
            rows.join(", ")
        )));
        let inserted = match url.split(':').next() {
            Some("sqlite") => insert
                .execute(&mut SqliteConnection::connect(url).await.unwrap())
                .await
                .map(drop),
            Some("mysql" | "mariadb") => insert
                .execute(&mut MySqlConnection::connect(url).await.unwrap())
                .await
                .map(drop),
            _ => insert
                .execute(&mut PgConnection::connect(url).await.unwrap())
                .await
                .map(drop),
        };
        inserted.unwrap();
        let (real, mailbox) = (answers(database, seed).await, simulation.mailbox.clone());
        let simulated = simulation.run(answers(&mailbox, seed));
        assert_same(&real.unwrap(), &simulated.unwrap(), &["Pending"]);
    }
}

#[tokio::test]
async fn the_database_is_like_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    compare_with_database(&format!("sqlite://{}/db", folder.path().display())).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_is_like_postgres() {
    compare_with_database(&shared_url(Kind::Postgres)).await;
}

#[tokio::test]
#[ignore = "needs MariaDB or MySQL"]
async fn the_database_is_like_mysql() {
    compare_with_database(&shared_url(Kind::Mysql)).await;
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
