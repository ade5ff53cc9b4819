//! The simplest write-behind, with at most one flaw: it buffers `record`, and flushes before any
//! other write.

use std::{mem, time::Duration};

use counter_check::suite::{Subject, Wrapper, share, wrapped};
use counter_core::{
    Batch, Counters, Durability, Error, ErrorKind, Freshness, Guarantee, Key, Laggards, Outcome,
    Reading, Result, Writer, async_trait,
    settle::{Chunk, WriterId},
};
use counter_memory::VolatileStore;
use tokio::{sync::Mutex, time::sleep};

use self::Flaw::*;

const INTERVAL: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    Sound,
    ClaimsToBeDurable,
    ClaimsToBeLinearizable,
    HasNoTimer,
    WaitsForNobody,
    ClosesWithoutFlushing,
    ClearsAfterSending,
    DropsAFailedFlush,
    RenumbersAResend,
}

pub async fn subject(flaw: Flaw) -> Subject {
    let shared = Counters::new(VolatileStore::new());
    Subject::new(move |process| {
        let database = process.link(share(&shared));
        async move {
            let buffer = wrapped(Buffer {
                flaw,
                writer: database.store().writers()?.open_writer().await?,
                database,
                state: Mutex::default(),
            });
            if !matches!(flaw, HasNoTimer | WaitsForNobody) {
                tokio::spawn(flush_on_time(buffer.clone()));
            }
            Ok(buffer)
        }
    })
}

async fn flush_on_time(buffer: Counters) -> Result<()> {
    loop {
        sleep(INTERVAL).await;
        buffer.flush().await?;
    }
}

struct Buffer {
    flaw: Flaw,
    database: Counters,
    writer: WriterId,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    pending: Vec<(Key, i64)>,
    mark: u64,
}

impl Buffer {
    async fn send(&self, mark: &mut u64, delta: (Key, i64)) -> Result<()> {
        let store = self.database.store().writers()?;
        let chunk = |number| Chunk::new(self.writer, number, vec![delta.clone()], Vec::new());
        loop {
            match store.settle(&chunk(*mark + 1)?).await {
                Ok(answer) => {
                    *mark = answer.mark();
                    return Ok(());
                }
                Err(error) if error.kind() != ErrorKind::OutcomeUnknown => return Err(error),
                Err(_) if self.flaw == DropsAFailedFlush => return Ok(()),
                Err(_) if self.flaw == RenumbersAResend => *mark += 1,
                Err(_) => {}
            }
        }
    }
}

#[async_trait]
impl Wrapper for Buffer {
    fn inner(&self) -> &Counters {
        &self.database
    }

    fn is_buffer(&self) -> bool {
        true
    }

    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        self.flush().await?;
        self.database.apply(batch).await
    }

    async fn record(&self, key: &Key, delta: i64) -> Result<()> {
        self.state.lock().await.pending.push((key.clone(), delta));
        Ok(())
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let state = self.state.lock().await;
        let stored = self.database.store().read(keys).await?;
        let with_pending = |(key, stored): (&Key, Reading)| {
            let deltas = state.pending.iter().filter(|(it, _)| it == key);
            deltas.fold(stored, |sum, (_, delta)| {
                Reading::new(sum.value().wrapping_add(*delta), sum.version() + 1)
            })
        };
        Ok(keys.iter().zip(stored).map(with_pending).collect())
    }

    async fn flush(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        let pending = mem::take(&mut state.pending);
        if self.flaw == ClearsAfterSending && !pending.is_empty() {
            state.pending = pending.clone();
            drop(state);
            sleep(Duration::from_millis(5)).await;
            state = self.state.lock().await;
            state.pending.clear();
        }
        for delta in pending {
            self.send(&mut state.mark, delta).await?;
        }
        Ok(())
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        match self.flaw {
            WaitsForNobody => self.database.writers().await,
            _ => Err(Error::unsupported("list its writers")),
        }
    }

    async fn wait_for_other_writers(&self) -> Result<Laggards> {
        self.list_writers().await.map(|_| Laggards::default())
    }

    async fn close(&self) -> Result<()> {
        if self.flaw != ClosesWithoutFlushing {
            self.flush().await?;
        }
        self.database.close().await
    }

    fn guarantee(&self) -> Guarantee {
        let freshness = match self.flaw {
            ClaimsToBeLinearizable => Freshness::Linearizable,
            _ => Freshness::Buffered {
                staleness: INTERVAL,
            },
        };
        let durability = match self.flaw {
            ClaimsToBeDurable => Durability::Durable,
            _ => Durability::Flushed,
        };
        Guarantee::new(freshness, durability)
    }
}
