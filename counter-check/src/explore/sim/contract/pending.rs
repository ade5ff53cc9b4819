//! Pending adds. No step of a session records one, so this needs a driver of its own.

use counter_core::{
    Key,
    commit::{Database, Step, Wait},
    rules::{Effects, Pending, Wanted},
};
use fastrand::Rng;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, SqliteConnection};

use super::{Simulation, assert_same};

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
