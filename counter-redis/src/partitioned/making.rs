//! Finds a store, or makes one. Partition 0 is made first, and says when all the others have been.

use counter_core::{
    Error, Partitions, StoreId,
    commit::{Failure, Step},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{
    names::{FIRST_PAGE, FLOOR, STORE},
    port::{Bytes, Change, Read, Request, Server, Status, Writes},
    rows::{Fields, damaged},
};

/// The version of the names and rows.
pub const FORMAT: u16 = 1;
/// How many partitions are asked at once, where all are.
pub(super) const PARTITIONS_AT_ONCE: usize = 16;

/// What each partition says of its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Identity {
    pub id: StoreId,
    pub partitions: Partitions,
}

/// How far a store has come. Only partition 0 is kept up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Some partitions may be missing. Whoever opens it makes them.
    Making = 0,
    /// A restore has begun, and must be run again.
    Restoring = 1,
    /// It can be used.
    Ready = 2,
}

impl Identity {
    pub(crate) fn encode(self, stage: Stage) -> Bytes {
        let (id, count) = (self.id.get().to_be_bytes(), self.partitions.count());
        let (format, count) = (FORMAT.to_be_bytes(), count.to_be_bytes());
        [&id[..], &format, &count, &[stage as u8]].concat()
    }

    fn decode(bytes: &[u8]) -> Step<(Self, Stage)> {
        let mut fields = Fields(bytes);
        let id = StoreId::new(u128::from_be_bytes(fields.bytes()?));
        let format = u16::from_be_bytes(fields.bytes()?);
        if format != FORMAT {
            return Err(Failure::Rejected(Error::invalid(format!(
                "the store in Redis has format {format}, and this release reads {FORMAT}; upgrade counter-store"
            ))));
        }
        let partitions = Partitions::new(u16::from_be_bytes(fields.bytes()?));
        let partitions = partitions.map_err(|_| damaged())?;
        let stages = [Stage::Making, Stage::Restoring, Stage::Ready];
        let stage = stages.get(usize::from(fields.byte()?));
        Ok((Self { id, partitions }, *stage.ok_or_else(damaged)?))
    }

    /// Makes a partition of this store unless there is one, of any store. Tells whether it did.
    pub async fn make(self, server: &dyn Server, partition: u16, stage: Stage) -> Step<bool> {
        let rows = [(STORE, self.encode(stage)), (FLOOR, vec![0; 8])];
        let writes = Writes {
            rows: rows.map(|(name, row)| (name.into(), Some(row))).into(),
            entries: [(FIRST_PAGE.into(), true)].into(),
            ..Writes::default()
        };
        write_if(server, partition, None, writes).await
    }

    /// Makes those of its partitions that are missing.
    pub async fn make_missing(self, server: &dyn Server) -> Step<()> {
        let make = |partition| self.make(server, partition, Stage::Ready);
        each(self.partitions, make).await.map(drop)
    }

    /// Moves the store on from one stage to another. Tells whether it was at the first.
    pub async fn advance(self, server: &dyn Server, from: Stage, to: Stage) -> Step<bool> {
        let writes = Writes {
            rows: [(STORE.into(), Some(self.encode(to)))].into(),
            ..Writes::default()
        };
        write_if(server, 0, Some(self.encode(from)), writes).await
    }
}

async fn write_if(
    server: &dyn Server,
    partition: u16,
    identity: Option<Bytes>,
    writes: Writes,
) -> Step<bool> {
    let request = Request {
        expected_rows: [(STORE.into(), identity)].into(),
        // A full server must open, or nobody could purge it.
        change: Some(Change::Writes(Writes {
            makes_room: true,
            ..writes
        })),
        ..Request::default()
    };
    Ok(server.run(partition, &request).await?.status == Status::Done)
}

/// The answers for all partitions, in their order.
pub async fn each<T, F: Future<Output = Step<T>>>(
    partitions: Partitions,
    step: impl FnMut(u16) -> F,
) -> Step<Vec<T>> {
    let steps = stream::iter(0..partitions.count()).map(step);
    steps.buffered(PARTITIONS_AT_ONCE).try_collect().await
}

/// What a partition says, if it exists.
pub async fn identify(server: &dyn Server, partition: u16) -> Step<Option<(Identity, Stage)>> {
    let request = Request {
        reads: vec![Read::Rows(vec![STORE.into()])],
        ..Request::default()
    };
    let row = server.run(partition, &request).await?.into_first().pop();
    row.flatten().map(|it| Identity::decode(&it)).transpose()
}

/// What to do where a store, or a part of one, is missing.
#[derive(Clone, Copy)]
pub struct Wish {
    /// The store to make if there is none.
    pub new: Identity,
    /// Whether it may be made.
    pub may_create: bool,
    /// Whether partitions that have vanished start again, empty.
    pub is_volatile: bool,
}

/// The store, and whether this call made it. `None` if there is none, and none may be made.
pub async fn open(server: &dyn Server, wish: Wish) -> Step<Option<(Identity, bool)>> {
    if identify(server, 0).await?.is_none() {
        let others = each(wish.new.partitions, |it| identify(server, it)).await?;
        match others.into_iter().flatten().next() {
            Some((rest, _)) if wish.is_volatile => rest.make(server, 0, Stage::Making).await?,
            // Either another process is making it, or a node has lost its data.
            Some(_) => false,
            None if wish.may_create => wish.new.make(server, 0, Stage::Making).await?,
            None => return Ok(None),
        };
    }
    let (identity, stage) = identify(server, 0).await?.ok_or_else(|| vanished(0))?;
    if stage == Stage::Restoring {
        return Err(Failure::Rejected(Error::invalid(
            "a restore into this store is running or was cut off; let it end, or run it again",
        )));
    }
    if stage == Stage::Making || wish.is_volatile {
        identity.make_missing(server).await?;
        (identity.advance(server, Stage::Making, Stage::Ready)).await?;
    }
    Ok(Some((identity, identity == wish.new)))
}

pub(super) fn vanished(partition: u16) -> Failure {
    Failure::Rejected(Error::invalid(format!(
        "partition {partition} of the store is no longer in Redis, as after a flush or a restart without \
         its files; bring its data back, or add volatile=true to the URL to go on without its counts"
    )))
}
