//! Likes on a few hot posts: each is a row and a pending add in the application's transaction.

use counter_core::{Batch, CounterStore, Key, Reading, Result};
use fastrand::Rng;
use sqlx::AssertSqlSafe;
use tokio::time::timeout;

use super::{
    application::{Application, aborted, on_pool},
    worker::Worker,
};
use crate::{
    faults::{failure::Failure, times::DEADLINE},
    history::{Request, Response, Ticket},
};

pub const LIKES: &str = "likes";
pub const POSTS: u64 = 2;
/// Most are folded by the stores themselves before a flush comes.
const LIKES_A_FLUSH: usize = 25;

impl Application {
    /// A like need not show before a flush, so in the history it ends with one. `unflushed` are those
    /// that have committed.
    pub async fn like(
        &self,
        worker: &Worker,
        unflushed: &mut Vec<Ticket>,
        random: &mut Rng,
    ) -> Result<Response, Failure> {
        let post = random.u64(..POSTS);
        let (key, delta) = (Key::new(LIKES, post)?, random.i64(1..=2));
        if random.u8(..5) == 0 {
            // No fold tells a cache.
            let keys = [key];
            let read = worker.counters.store().refresh(&keys);
            return Ok(worker.call(Request::Read(keys.to_vec()), read).await?);
        }
        let request = Request::Apply(Batch::new().add(&key, delta));
        let ticket = worker
            .recorder
            .begin(worker.process, worker.clock.now(), &request)?;
        let insert = format!("INSERT INTO {} VALUES ({post}, {delta})", self.table(LIKES));
        let like = self.record(&key, delta, insert, random.u8(..10) > 0);
        let response = timeout(4 * DEADLINE, like)
            .await
            .ok()
            .map_or(Response::Unknown, |it| it.unwrap_or(Response::Failed));
        match response {
            Response::Done => unflushed.push(ticket),
            _ => worker.recorder.end(ticket, worker.clock.now(), &response)?,
        }
        if unflushed.len() >= LIKES_A_FLUSH {
            self.flush_likes(worker, unflushed).await?;
        }
        Ok(response)
    }

    /// It goes round any cache, which would trust no entry afterwards.
    pub async fn flush_likes(
        &self,
        worker: &Worker,
        unflushed: &mut Vec<Ticket>,
    ) -> Result<(), Failure> {
        if !unflushed.is_empty() && self.sql.flush().await.is_ok() {
            for ticket in unflushed.drain(..) {
                worker
                    .recorder
                    .end(ticket, worker.clock.now(), &Response::Done)?;
            }
        }
        Ok(())
    }

    /// After an error nothing is committed.
    async fn record(
        &self,
        key: &Key,
        delta: i64,
        insert: String,
        commits: bool,
    ) -> Result<Response> {
        on_pool!(self, pool => {
            let mut transaction = pool.begin().await.map_err(aborted)?;
            self.sql.record_in(&mut transaction, key, delta).await?;
            let insert = sqlx::raw_sql(AssertSqlSafe(insert));
            insert.execute(&mut *transaction).await.map_err(aborted)?;
            if !commits {
                transaction.rollback().await.map_err(aborted)?;
                return Ok(Response::Failed);
            }
            Ok(transaction.commit().await.map_or(Response::Unknown, |()| Response::Done))
        })
    }

    /// The counters that differ from the sum of their rows.
    pub async fn audit_likes(
        &self,
        keys: &[Key],
        readings: &[Reading],
    ) -> Result<Vec<String>, Failure> {
        let select = format!(
            "SELECT post, weight, COUNT(*) FROM {} GROUP BY post, weight",
            self.table(LIKES)
        );
        let select = AssertSqlSafe(select);
        let rows: Vec<(i64, i64, i64)> =
            on_pool!(self, it => sqlx::query_as(select).fetch_all(it).await)?;
        let differs = |(key, reading): (&Key, &Reading)| {
            let own = rows
                .iter()
                .filter(|(post, ..)| key.id() == post.to_string());
            let (value, sum) = (
                reading.value(),
                own.map(|(_, weight, count)| weight * count).sum::<i64>(),
            );
            (key.name() == LIKES && value != sum)
                .then(|| format!("{key} is {value}, and its rows add up to {sum}"))
        };
        Ok(keys.iter().zip(readings).filter_map(differs).collect())
    }
}
