//! The prize draw: an entrant's row and the counters commit in the application's transaction.

use counter_core::{Batch, Counters, Error, ErrorKind, Key, Outcome, Reading, Result};
use fastrand::Rng;
use sqlx::AssertSqlSafe;

use super::{
    application::{Application, aborted, on_pool},
    banners::latest,
    worker::Worker,
};
use crate::{
    faults::{failure::Failure, times::DEADLINE},
    history::{Request, Response},
};

pub const ENTRANTS: &str = "entrants";
const STOCK: i64 = 3;
const NO_PRIZE: i64 = -1;

impl Application {
    pub async fn enter(&self, worker: &Worker, random: &mut Rng) -> Result<Response, Failure> {
        let entrants = Key::new("entrants", 0)?;
        let entrant = match random.u32(..10) {
            0..3 => return Ok(worker.read(entrants).await?),
            3 => random.u32(..5),
            _ => random.u32(..),
        };
        let mut batch = Batch::new().join(&entrants, entrant.to_string());
        let mut prize = NO_PRIZE;
        if random.bool() {
            prize = latest(worker.clock.now()).cast_signed();
            batch = batch.add_capped(&Key::new("winners", prize)?, 1, STOCK);
        }
        let insert = format!(
            "INSERT INTO {} VALUES ({entrant}, {prize})",
            self.table(ENTRANTS)
        );
        let commits = random.u32(..10) > 0;
        let read_first = random.bool().then_some(&entrants);
        let entry = self.transact(&worker.counters, read_first, batch.clone(), insert, commits);
        let in_time = async {
            let ended = tokio::time::timeout(4 * DEADLINE, entry).await;
            ended.map_or(Response::Unknown, Response::from)
        };
        Ok(worker.call(Request::Apply(batch), in_time).await?)
    }

    async fn transact(
        &self,
        counters: &Counters,
        read_first: Option<&Key>,
        batch: Batch,
        insert: String,
        commits: bool,
    ) -> Result<Outcome> {
        let unknown = |error: Error| error.with_kind(ErrorKind::OutcomeUnknown);
        let receipt = on_pool!(self, pool => {
            let mut transaction = pool.begin().await.map_err(aborted)?;
            // On MariaDB this fixes a snapshot, which the write must not decide from.
            if let Some(key) = read_first {
                self.sql.get_in(&mut transaction, key).await?;
            }
            let receipt = self.sql.apply_in(&mut transaction, batch).await?;
            if receipt.outcome().is_applied() {
                let insert = sqlx::raw_sql(AssertSqlSafe(insert));
                insert.execute(&mut *transaction).await.map_err(aborted)?;
            }
            if !commits {
                transaction.rollback().await.map_err(aborted)?;
                return Err(Error::new(ErrorKind::TransactionAborted, "rolled back"));
            }
            transaction.commit().await.map_err(aborted).map_err(unknown)?;
            receipt
        });
        let outcome = receipt.outcome().clone();
        counters.refresh(receipt).await.map_err(unknown)?;
        Ok(outcome)
    }

    /// The counters that differ from the COUNT of their rows.
    pub async fn audit_draw(
        &self,
        keys: &[Key],
        readings: &[Reading],
    ) -> Result<Vec<String>, Failure> {
        let select = format!(
            "SELECT prize, COUNT(*) FROM {} GROUP BY prize",
            self.table(ENTRANTS)
        );
        let select = AssertSqlSafe(select);
        let rows: Vec<(i64, i64)> =
            on_pool!(self, it => sqlx::query_as(select).fetch_all(it).await)?;
        let differs = |(key, reading): (&Key, &Reading)| {
            let counted = rows.iter().filter(|(prize, _)| match key.name() {
                "winners" => key.id() == prize.to_string(),
                _ => true,
            });
            let (value, count) = (reading.value(), counted.map(|row| row.1).sum::<i64>());
            let is_wrong = ["entrants", "winners"].contains(&key.name()) && value != count;
            is_wrong.then(|| format!("{key} is {value}, and its COUNT is {count}"))
        };
        Ok(keys.iter().zip(readings).filter_map(differs).collect())
    }
}
