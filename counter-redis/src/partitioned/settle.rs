//! Takes write-behind's chunks. The writer's row claims a chunk's number, and then each partition takes
//! its part, once, under a mark of its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use counter_core::{
    Error, ErrorKind, Key, Laggards, Result, Retirement, Writer, Writers, async_trait,
    commit::{Failure, Session, Step, Transactions, retrying},
    settle::{Chunk, Disposition, Settlement, Standing, WriterId},
};
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::{
    link::Link,
    making::each,
    names::{self, REMOVALS_FORGOTTEN, Table, WRITERS_FORGOTTEN},
    port::{Bytes, Change, Read, Request},
    queries,
    rows::{self, Fields, damaged},
    transaction::Transaction,
};

pub(super) struct Settler {
    link: Arc<Link>,
    whole: Arc<Transactions>,
    /// The last chunk that each partition has confirmed to each of this process's writers. A chunk goes
    /// only where it has deltas, so nothing else tells a mark that has fallen from one that is merely old.
    confirmed: Mutex<BTreeMap<WriterId, BTreeMap<u16, u64>>>,
}

/// What a partition did with its part.
struct Taken {
    partition: u16,
    mark: u64,
    previous: u64,
    dropped: Vec<usize>,
}

impl Settler {
    pub(super) fn new(link: Arc<Link>, whole: Arc<Transactions>) -> Self {
        Self {
            link,
            whole,
            confirmed: Mutex::default(),
        }
    }

    async fn send_parts(&self, chunk: &Chunk) -> Step<Vec<Taken>> {
        let deltas = chunk.deltas().iter().enumerate();
        let parts = self.link.identity.partitions.split(deltas, |it| &it.1.0);
        let send = |(partition, deltas)| self.send_part(chunk, partition, deltas);
        // A partition that is down must not keep the others from their parts.
        join_all(parts.into_iter().map(send))
            .await
            .into_iter()
            .collect()
    }

    /// Nothing may fail after this, or the next sending would not tell of a loss that this one has found.
    fn confirm(&self, chunk: &Chunk, mut answer: Settlement, taken: Vec<Taken>) -> Settlement {
        let highest = taken.iter().map(|it| it.mark).max().unwrap_or(0);
        if highest > chunk.number() {
            // The writer's row has lost later claims, of this journal or of a copy.
            return Settlement::new(Disposition::Skipped, highest, Vec::new(), Vec::new());
        }
        let (mut confirmed, mut dropped) = (self.confirmed.lock(), Vec::new());
        for taken in taken {
            let confirmed = confirmed.entry(chunk.writer()).or_default();
            let earlier = confirmed.insert(taken.partition, taken.mark);
            // A part that was lost and has now been sent again is there.
            let earlier = earlier.filter(|it| *it < taken.mark).unwrap_or(0);
            answer = answer.with_mark_behind(taken.previous, earlier);
            dropped.extend(taken.dropped);
        }
        dropped.sort_unstable();
        answer.with_dropped(dropped)
    }

    async fn send_part(
        &self,
        chunk: &Chunk,
        partition: u16,
        deltas: Vec<(usize, &(Key, i64))>,
    ) -> Step<Taken> {
        let request = Request {
            change: Some(Change::Part {
                mark: names::of_writer(Table::WritersMarks, chunk.writer()),
                number: chunk.number(),
                deltas: deltas.iter().map(|it| it.1.clone()).collect(),
            }),
            ..Request::default()
        };
        let row = self
            .link
            .persist(partition, request)
            .await?
            .into_first()
            .pop();
        let (mark, previous, dropped) =
            rows::decode_writers_mark(&row.flatten().ok_or_else(damaged)?)?;
        Ok(Taken {
            partition,
            mark,
            previous,
            dropped: (dropped.into_iter().filter_map(|at| deltas.get(at)))
                .map(|it| it.0)
                .collect(),
        })
    }

    async fn complete(&self, chunk: &Chunk, answer: Settlement) -> Result<Settlement> {
        let is_own = chunk
            .tag()
            .zip(answer.tag())
            .is_none_or(|(own, stored)| own == stored);
        let mut taken = Vec::new();
        if chunk.number() == answer.mark() && chunk.number() > 0 && is_own {
            taken = self.send_parts(chunk).await.map_err(Failure::into_error)?;
        }
        let link = &self.link;
        let read = || async {
            Transaction::new(link.clone(), None)
                .read(chunk.reads())
                .await
        };
        let readings = retrying(&link.ports.clock, link.times.deadline, read).await?;
        Ok(self.confirm(chunk, answer, taken).with_readings(readings))
    }
}

#[async_trait]
impl Writers for Settler {
    async fn open_writer(&self) -> Result<WriterId> {
        self.whole.open_writer().await
    }

    async fn settle(&self, chunk: &Chunk) -> Result<Settlement> {
        if !chunk.holds().is_empty() {
            return Err(Error::unsupported("grant escrow"));
        }
        let claimed = self.whole.claim(chunk).await?;
        let completed = self.complete(chunk, claimed).await;
        completed.map_err(|error| error.with_kind(ErrorKind::OutcomeUnknown))
    }

    async fn retire_writer(&self, writer: WriterId, how: Retirement) -> Result<Vec<(Key, i64)>> {
        // Any other may be alive, and go on under the same id.
        if how == Retirement::Close {
            self.confirmed.lock().remove(&writer);
        }
        self.whole.retire_writer(writer, how).await
    }

    async fn standing(&self, writer: WriterId, keys: &[Key], opened: Duration) -> Result<Standing> {
        self.whole.standing(writer, keys, opened).await
    }

    async fn list_writers(&self) -> Result<Vec<Writer>> {
        self.whole.list_writers().await
    }

    async fn ask_to_flush(&self, writer: WriterId) -> Result<u64> {
        self.whole.ask_to_flush(writer).await
    }

    async fn wait_for_writers(&self) -> Result<Laggards> {
        self.whole.wait_for_writers().await
    }
}

pub(super) async fn standing(
    link: &Link,
    writer: WriterId,
    keys: &[Key],
    opened: Duration,
) -> Step<Standing> {
    let time = |row: Option<Bytes>| row.map(|it| Fields(&it).time()).transpose();
    let wanted = vec![
        names::of_writer(Table::Writers, writer),
        WRITERS_FORGOTTEN.into(),
    ];
    let reply = link.ask(0, vec![Read::Rows(wanted)]).await?;
    let mut standing = Standing::default();
    (standing.place, standing.now) = (link.place.clone(), reply.now);
    standing.token_retention = Some(link.times.token_retention);
    let mut found = reply.into_first().into_iter();
    let row = found.next().flatten().map(|it| rows::decode_writer(&it));
    let since = match row.transpose()? {
        // A retired writer was last seen at its retirement.
        Some((row, seen)) => row.retired.map(|_| seen),
        None => {
            standing.forgotten_until = time(found.next().flatten())?;
            Some(opened)
        }
    };
    let Some(since) = since.filter(|_| !keys.is_empty()) else {
        return Ok(standing);
    };
    let stored = BTreeMap::from_iter(queries::counters(link, keys).await?);
    let swept = |at| async move {
        let row = link.read(at, Read::Rows(vec![REMOVALS_FORGOTTEN.into()]));
        Ok(time(row.await?.pop().flatten())?.is_some_and(|it| it >= since))
    };
    let has_swept = each(link.identity.partitions, swept).await?;
    let is_overwritten = |key: &&Key| {
        // A removal whose row has been swept may be that of any counter which is absent or newer.
        let has_swept = has_swept[usize::from(link.identity.partitions.of(key))];
        (stored.get(*key)).map_or(has_swept, |it| {
            it.since >= since && (it.is_overwritten || has_swept)
        })
    };
    standing.overwritten = keys.iter().filter(is_overwritten).cloned().collect();
    Ok(standing)
}
