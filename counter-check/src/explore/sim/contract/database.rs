//! The steps of a transaction.

use std::time::Duration;

use counter_core::{
    Batch, Key, Origin, Reading, Retirement, TokenUse,
    commit::{Database, Session, Step, Wait},
    rules::{Effects, Member, Plan, TokenRecord, Wanted, WriterChange, WriterRow},
    settle::WriterId,
};
use counter_sql::{SqlConfig, SqlStore};
use fastrand::Rng;

use super::{
    Simulation, assert_same, note,
    plans::{PLANNED, apply_plans, some_reservation},
    some_keys,
};
use crate::{
    explore::sim::plan_tests::{cases::some_hold, seed},
    servers::{Kind, shared_url, unique_prefix},
};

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
    super::pending::compare(url, &prefix, &*database, seed).await;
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
