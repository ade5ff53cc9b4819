//! A whole store as a stream: from one snapshot, and into an empty store of any kind.

mod export;
mod format;
mod restore;

use std::{
    io::{self, BufRead, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{CounterStore, Error, ErrorKind, Result, Writer, protocol::TokioClock};
use futures_util::future::{Either, select};

use self::format::{Item, Row};
use crate::{
    SqlStore,
    protocol::{Failure, retrying},
    sql::{
        Lease, Pool, SqlSession,
        schema::Tables,
        wire::{self, Record, Shape, Wire},
    },
};

/// The server's limit on one statement of a dump. Ours is on the time between two rows.
const LONGEST_STATEMENT: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_SILENCE: Duration = Duration::from_secs(10 * 60);

/// What a dump holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dumped {
    /// How many counters.
    pub counters: u64,
    /// How many members.
    pub members: u64,
    /// How many tokens.
    pub tokens: u64,
    /// The write-behind writers that the dump could not wait for. It may lack their latest adds.
    pub unflushed: Vec<Writer>,
}

impl SqlStore {
    /// Writes the whole store, members and tokens included, as it was at one moment. It first waits
    /// for the write-behind writers to flush. Units that writers hold are written as spent.
    ///
    /// Memory stays bounded. The calling thread waits whenever `output` does.
    ///
    /// # Errors
    /// If the database or `output` fails. The dump then lacks its end marker, so
    /// [`restore`](Self::restore) refuses it.
    pub async fn dump(&self, output: impl Write + Send) -> Result<Dumped> {
        let pool = self.pool();
        let laggards = self.wait_for_writers().await?;
        let mut snapshot = Snapshot::begin(pool).await?;
        let Tables {
            meta,
            values,
            members,
            tokens,
            ..
        } = &pool.statements().tables;
        let mut writer = format::Writer::start(output).map_err(cannot_write)?;

        let sql = format!("SELECT version_floor FROM {meta} WHERE id = 1");
        let floor = wire::row(&mut snapshot.0.link, &sql, 0, 1).await;
        let mut floor = floor.map_err(Failure::into_error)?.ints[0];
        let sql = format!(
            "SELECT name, period, id, value, held, version, COALESCE(created_ms, -1), updated_ms FROM {values}"
        );
        let counter = |record: Record| {
            let [value, held, version, created, updated, _] = record.ints;
            if created == -1 && held == 0 {
                floor = floor.max(version);
                return Ok(());
            }
            let [name, period, id] = texts(record);
            let (value, version) = (value.saturating_add(held), version + i64::from(held != 0));
            let created = if created == -1 { updated } else { created };
            writer
                .row(Row::Counter(
                    name, period, id, value, version, created, updated,
                ))
                .map_err(cannot_write)
        };
        snapshot
            .for_each(&sql, Shape { texts: 3, ints: 5 }, counter)
            .await?;

        let sql = format!(
            "SELECT m.name, m.period, m.id, m.member_id, m.joined_ms FROM {members} m JOIN {values} t \
             ON t.name = m.name AND t.period = m.period AND t.id = m.id AND t.generation = m.generation"
        );
        let member = |record: Record| {
            let (joined, [name, period, id, member]) = (record.ints[0], texts(record));
            writer
                .row(Row::Member(name, period, id, member, joined))
                .map_err(cannot_write)
        };
        snapshot
            .for_each(&sql, Shape { texts: 4, ints: 1 }, member)
            .await?;

        let sql = format!(
            "SELECT token, fingerprint, outcome, expires_ms FROM {tokens} WHERE LENGTH(outcome) > 0"
        );
        let token = |record: Record| {
            let (expires, [token, fingerprint, outcome]) = (record.ints[0], texts(record));
            writer
                .row(Row::Token(token, fingerprint, outcome, expires))
                .map_err(cannot_write)
        };
        snapshot
            .for_each(&sql, Shape { texts: 3, ints: 1 }, token)
            .await?;

        Ok(Dumped {
            unflushed: laggards.into_all(),
            ..writer.finish(floor).map_err(cannot_write)?.into()
        })
    }

    /// Reads a [`dump`](Self::dump) to its end, and stores nothing.
    ///
    /// # Errors
    /// [`Invalid`](ErrorKind::Invalid) if it is no dump, is cut short or is damaged.
    pub fn check_dump(input: impl BufRead) -> Result<Dumped> {
        let mut reader = format::Reader::start(input)?;
        loop {
            if let Item::End { totals, .. } = reader.next()? {
                return Ok(totals.into());
            }
        }
    }
}

fn texts<const N: usize>(record: Record) -> [String; N] {
    let mut texts = record.texts.into_iter();
    std::array::from_fn(|_| texts.next().unwrap_or_default())
}

fn cannot_write(cause: io::Error) -> Error {
    Error::new(
        ErrorKind::NotApplied,
        format!("cannot write the dump: {cause}"),
    )
    .with_source(cause)
}

/// One moment of the store, which may take hours to read. Nothing is retried once rows have gone out.
struct Snapshot(SqlSession<Lease>);

impl Snapshot {
    async fn begin(pool: &Pool) -> Result<Self> {
        let begin = || pool.long_snapshot(LONGEST_STATEMENT);
        retrying(&TokioClock::default(), pool.deadline(), begin)
            .await
            .map(Self)
    }

    async fn for_each(
        &mut self,
        sql: &str,
        shape: Shape,
        mut visit: impl FnMut(Record) -> Result<()> + Send,
    ) -> Result<()> {
        let (rows, sql) = (AtomicU64::new(0), sql.into());
        let mut count = |record| {
            rows.fetch_add(1, Relaxed);
            visit(record).map_err(Failure::Rejected)
        };
        let silence = std::pin::pin!(async {
            loop {
                tokio::time::sleep(LONGEST_SILENCE).await;
                if rows.swap(0, Relaxed) == 0 {
                    return format!("the database sent no row for {LONGEST_SILENCE:?}");
                }
            }
        });
        match select(self.0.link.for_each(&sql, &[], shape, &mut count), silence).await {
            Either::Left((read, _)) => read.map_err(Failure::into_error),
            Either::Right((why, _)) => Err(Error::new(ErrorKind::NotApplied, why)),
        }
    }
}
