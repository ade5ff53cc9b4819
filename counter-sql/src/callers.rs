//! The store's calls inside the caller's own transaction.

use counter_core::{
    Batch, Error, ErrorKind, Key, Outcome, Reading, Receipt, Result,
    commit::{self, Wait},
    protocol::{Scheme, TokioClock, timeout},
};
use futures_util::future::BoxFuture;
use tracing::Instrument;

use crate::{
    SqlStore, Transaction,
    link::Borrowed,
    session::SqlSession,
    wire::{Database, Wire},
};

impl SqlStore {
    /// Applies a batch inside the caller's transaction on the same database, so that it commits or
    /// rolls back with the caller's own rows. Its keys stay locked until then.
    ///
    /// The module [`driver`](crate::driver) says which transactions it takes.
    ///
    /// A refusal does not end the transaction: check the receipt before committing.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) leaves the counters and the transaction as they were. It is
    /// also the error for a transaction on a database with another store's tables. After
    /// [`TransactionAborted`](ErrorKind::TransactionAborted), or if this call is cancelled, roll
    /// the transaction back; it never retries by itself. That is also the error for a connection
    /// that is in no transaction.
    pub async fn apply_in(
        &self,
        transaction: &mut impl Transaction,
        batch: Batch,
    ) -> Result<Receipt> {
        self.apply_on(transaction.wire(), &batch)
            .await
            .map(Receipt::new)
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn apply_on<'a>(
        &'a self,
        wire: &'a mut dyn Wire,
        batch: &'a Batch,
    ) -> BoxFuture<'a, Result<Outcome>> {
        let apply = async {
            let mut session = self.session_in(wire)?;
            let needs_count = batch.has_reservation();
            let apply = async {
                let outcome = commit::apply_in(&mut session, batch).await;
                outcome.map_err(|error| self.explain(&session, error))
            };
            self.write(needs_count, self.in_time(apply)).await
        };
        Box::pin(apply.instrument(tracing::debug_span!("apply_in")))
    }

    /// Adds `delta` if and only if the caller's transaction commits, and locks no counter, so that many
    /// transactions can count on one key at once.
    ///
    /// The add is *pending* until a store folds it into its counter. This store does that about 0.1 s
    /// after the commit, and any store does at its maintenance or a [`flush`](counter_core::Counters::flush).
    /// Until then no read and no cap sees it. One that would overflow is dropped and reported.
    ///
    /// # Errors
    /// As [`apply_in`](Self::apply_in).
    pub async fn record_in(
        &self,
        transaction: &mut impl Transaction,
        key: &Key,
        delta: i64,
    ) -> Result<()> {
        self.record_on(transaction.wire(), key, delta).await
    }

    fn record_on<'a>(
        &'a self,
        wire: &'a mut dyn Wire,
        key: &'a Key,
        delta: i64,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.in_time(async move {
            let mut session = self.session_in(wire)?;
            let recorded = session.record(key, delta).await.map_err(commit::aborted);
            recorded.map_err(|error| self.explain(&session, error))?;
            self.needs().note_record();
            Ok(())
        }))
    }

    /// The value as the caller's transaction has left it. The key stays locked until the
    /// transaction ends, so the value can be relied on until then.
    ///
    /// # Errors
    /// As [`apply_in`](Self::apply_in).
    pub async fn get_in(&self, transaction: &mut impl Transaction, key: &Key) -> Result<i64> {
        Ok(self.read_on(transaction.wire(), key).await?.value())
    }

    fn read_on<'a>(
        &'a self,
        wire: &'a mut dyn Wire,
        key: &'a Key,
    ) -> BoxFuture<'a, Result<Reading>> {
        Box::pin(self.in_time(async {
            let mut session = self.session_in(wire)?;
            let reading = commit::read_in(&mut session, key).await;
            reading.map_err(|error| self.explain(&session, error))
        }))
    }

    fn explain(&self, session: &SqlSession<Borrowed<'_>>, error: Error) -> Error {
        match session.is_elsewhere() {
            true => Error::invalid(format!(
                "the transaction is on another database than the store, which is at {}; nothing was counted",
                self.place()
            )),
            false => error,
        }
    }

    fn session_in<'a>(&self, wire: &'a mut dyn Wire) -> Result<SqlSession<Borrowed<'a>>> {
        self.check_open()?;
        let (pool, dialect) = (self.pool(), self.pool().layout().dialect);
        let ours = dialect.scheme;
        let theirs = match wire.database() {
            Database::Sqlite => Scheme::Sqlite,
            Database::Postgres => Scheme::Postgres,
            Database::Mysql => Scheme::Mysql,
        };
        if ours != theirs {
            return Err(Error::invalid(format!(
                "the transaction is on {theirs:?}, but the store is on {ours:?}"
            )));
        }
        let link = Borrowed::from_caller(wire, dialect).with_packet_bytes(pool.packet_bytes());
        Ok(SqlSession::new(
            link,
            pool.statements().clone(),
            Some(Wait::Callers),
        ))
    }

    async fn in_time<T>(&self, steps: impl Future<Output = Result<T>>) -> Result<T> {
        let deadline = self.pool().deadline();
        let finished = timeout(&TokioClock::default(), deadline, steps).await;
        self.note(finished.unwrap_or_else(|| {
            let message = format!("the database gave no answer within {deadline:?}");
            Err(Error::new(ErrorKind::TransactionAborted, message))
        }))
    }
}
