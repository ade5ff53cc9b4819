//! Applies write-behind chunks. The deltas and the writer's mark commit together, so every
//! function here is safe to repeat.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use counter_core::{
    Batch, Key, Retirement,
    settle::{Chunk, Disposition, Settlement, WriterId},
};

use super::{
    Failure, Session, Step, Wait, WriterRow, holds,
    workspace::{Workspace, sorted},
};

pub(super) async fn open_writer(session: &mut dyn Session) -> Step<WriterId> {
    session.begin(Wait::Long).await?;
    let writer = session.insert_writer().await?;
    session.commit().await?;
    Ok(writer)
}

/// One call's tries at a chunk.
pub(super) struct Delivery<'a> {
    pub(super) chunk: &'a Chunk,
    /// A COMMIT that applies the chunk has been sent.
    pub(super) in_doubt: AtomicBool,
}

#[tracing::instrument(level = "debug", skip_all, fields(writer = %delivery.chunk.writer(), chunk = delivery.chunk.number(), keys = delivery.chunk.deltas().len()))]
pub(super) async fn settle(session: &mut dyn Session, delivery: &Delivery<'_>) -> Step<Settlement> {
    // Another try would answer "skipped" for a chunk that this very call applied.
    try_to_settle(session, delivery).await.map_err(|failure| {
        match delivery.in_doubt.load(Relaxed) {
            true => Failure::Rejected(failure.into_error()),
            false => failure,
        }
    })
}

async fn try_to_settle(session: &mut dyn Session, delivery: &Delivery<'_>) -> Step<Settlement> {
    let chunk = delivery.chunk;
    let (disposition, mut row, holds) = match advance(session, delivery, false).await {
        Err(Failure::Overflow) => {
            session.rollback().await?;
            advance(session, delivery, true).await?
        }
        other => other?,
    };
    if chunk.number() != row.mark {
        row.dropped.clear();
    }
    let keys = sorted(chunk.reads().iter().cloned());
    let found = match keys.is_empty() {
        true => Vec::new(),
        false => session.read(&keys).await?,
    };
    let reading = |key: &Key| found[keys.partition_point(|other| other < key)];
    let readings = chunk.reads().iter().map(reading).collect();
    Ok(Settlement::new(disposition, row.mark, row.dropped, readings).with_holds(holds))
}

async fn advance(
    session: &mut dyn Session,
    delivery: &Delivery<'_>,
    key_by_key: bool,
) -> Step<(Disposition, WriterRow, Vec<i64>)> {
    let chunk = delivery.chunk;
    session.begin(Wait::Long).await?;
    let mut row = match session.lock_writer(chunk.writer()).await? {
        Some(row) if row.retired.is_none() => row,
        fenced => {
            session.rollback().await?;
            let row = fenced.unwrap_or_default();
            let disposition = match row.retired {
                Some(Retirement::Charge) => Disposition::Charged,
                _ => Disposition::Fenced,
            };
            return Ok((disposition, row, vec![0; chunk.holds().len()]));
        }
    };
    let (disposition, holds) = if chunk.number() == row.mark + 1 {
        row.mark += 1;
        row.dropped.clear();
        holds::lock_ahead(session, chunk).await?;
        if key_by_key {
            row.dropped = add_key_by_key(session, chunk.deltas()).await?;
        } else if !chunk.deltas().is_empty() {
            session.add_in_bulk(chunk.deltas()).await?;
        }
        (Disposition::Applied, holds::grant(session, chunk).await?)
    } else {
        (Disposition::Skipped, holds::stated(session, chunk).await?)
    };
    if let Some(origin) = chunk.origin() {
        row.origin = Some(origin.clone());
    }
    session.write_writer(chunk.writer(), &row).await?;
    delivery
        .in_doubt
        .store(disposition == Disposition::Applied, Relaxed);
    session.commit().await?;
    Ok((disposition, row, holds))
}

/// Returns the indexes of the deltas that would overflow.
async fn add_key_by_key(session: &mut dyn Session, deltas: &[(Key, i64)]) -> Step<Vec<usize>> {
    let add = |(key, delta): &(Key, i64)| Batch::new().add(key, *delta);
    let batches: Vec<Batch> = deltas.iter().map(add).collect();
    let mut workspace = Workspace::lock(session, &Vec::from_iter(&batches)).await?;
    let overflows = |index: &usize| workspace.apply(&batches[*index]).is_err();
    let dropped = (0..batches.len()).filter(overflows).collect();
    session.write(&workspace.into_writes()).await?;
    Ok(dropped)
}
