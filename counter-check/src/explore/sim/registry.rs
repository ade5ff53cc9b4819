//! The two calls of the SQL store that a barrier needs, and that its engine leaves to plain SQL.

use async_trait::async_trait;
use counter_core::{
    Batch, CounterStore, Error, ErrorKind, Guarantee, Key, Outcome, Reading, Result, Retirement,
    StoreId, TokenUse, Writer,
    settle::{Chunk, Settlement, WriterId},
};
use counter_sql::protocol::{Database, Engine, Failure, Wait};

use super::{Reply, Request, mailbox::Mailbox};

pub struct WithRegistry {
    pub engine: Engine<Mailbox>,
    pub mailbox: Mailbox,
}

#[async_trait]
impl CounterStore for WithRegistry {
    async fn writers(&self) -> Result<Vec<Writer>> {
        let Reply::Writers(rows) = self.mailbox.ask(Request::Writers).await else {
            return Err(Error::new(ErrorKind::NotApplied, "the connection broke"));
        };
        let writers = rows.into_iter().map(|(id, row, silence)| {
            let writer = Writer::new(id, silence, Vec::new()).with_origin(row.origin);
            writer.with_flushes_done(row.flushes_done)
        });
        Ok(writers.collect())
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        let ask = async {
            let mut session = self.mailbox.session().await?;
            session.begin(Wait::Brief).await?;
            let Some(mut row) = session.lock_writer(writer).await? else {
                return session.commit().await.map(|()| 1);
            };
            row.flushes_asked += 1;
            session.write_writer(writer, &row).await?;
            session.commit().await.map(|()| row.flushes_asked)
        };
        ask.await.map_err(Failure::into_error)
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.engine.apply(batch).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        self.engine.read(keys).await
    }

    async fn flush(&self) -> Result<()> {
        self.engine.flush().await
    }

    async fn close(&self) -> Result<()> {
        self.engine.close().await
    }

    fn guarantee(&self) -> Guarantee {
        self.engine.guarantee()
    }

    async fn store_id(&self) -> Result<StoreId> {
        self.engine.store_id().await
    }

    async fn token_use(&self, token: &str) -> Result<Option<TokenUse>> {
        if self.mailbox.state().has_lasting_witness {
            // Only a cache looks tokens up.
            return Ok(Some(TokenUse::new(None, Vec::new())));
        }
        self.engine.token_use(token).await
    }

    async fn open_writer(&self) -> Result<WriterId> {
        self.engine.open_writer().await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        self.engine.settle(chunk).await
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        self.engine.retire_writer(writer, how).await
    }

    async fn wait_for_writers(&self) -> Result<counter_core::Laggards> {
        let deadline = crate::explore::subject::BARRIER_DEADLINE;
        counter_core::protocol::barrier::pass(self, &self.mailbox, None, deadline).await
    }
}
