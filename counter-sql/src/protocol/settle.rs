//! Applies write-behind chunks. The deltas and the writer's mark commit together, so every
//! function here is safe to repeat.

mod locked;

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{
    Batch, Error, ErrorKind, Key, Retirement,
    settle::{Chunk, Disposition, Settlement, WriterId},
};

use self::locked::find_locked;
use super::{
    Failure, Session, Step, Wait, WriterRow, holds,
    workspace::{Workspace, sorted},
};

/// How long [`Wait::Long`] is.
const LONG_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn open_writer(session: &mut dyn Session) -> Step<WriterId> {
    session.begin(Wait::Long).await?;
    let writer = session.insert_writer(None).await?;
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
    let mut locked = find_locked(session, chunk.probes(), Wait::Long).await?;
    // A brief wait, as the chunk's other rows stay locked meanwhile.
    let wait = if is_hurried(chunk) {
        Wait::Never
    } else {
        Wait::Brief
    };
    let (disposition, mut row, holds) = match apply(session, delivery, wait).await {
        Err(Failure::Blocked(_)) if !delivery.in_doubt.load(Relaxed) => {
            session.rollback().await?;
            let wait = if is_hurried(chunk) {
                Wait::Brief
            } else {
                Wait::Long
            };
            let found = find_locked(session, &holds::all_keys(chunk), wait).await?;
            match found.first() {
                // The locks come and go, and only a place in their queues gets past a busy row.
                None => apply(session, delivery, Wait::Long).await?,
                Some(key) if chunk.patience().is_none() => {
                    let message = format!("{key} is locked by another transaction");
                    return Err(Failure::Blocked(Error::new(ErrorKind::NotApplied, message)));
                }
                Some(_) => {
                    locked = found;
                    advance(session, delivery, Wait::Long, Way::Decline).await?
                }
            }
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
    let settlement = Settlement::new(disposition, row.mark, row.dropped, readings);
    let settlement = settlement.with_flushes(row.flushes_asked, row.flushes_done);
    Ok(settlement
        .with_tag(row.tag)
        .with_holds(holds)
        .with_locked(locked))
}

fn is_hurried(chunk: &Chunk) -> bool {
    chunk.patience().is_some_and(|it| it < LONG_WAIT)
}

/// What to do with a chunk that turns out to be the writer's next.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    InBulk,
    KeyByKey,
    /// An earlier sending that can still commit holds the writer's row. So whoever gets that row
    /// and finds the old mark knows that there is none.
    Decline,
}

/// The disposition, the writer's row, and the holds to state.
type Advance = (Disposition, WriterRow, Vec<i64>);

async fn apply(session: &mut dyn Session, delivery: &Delivery<'_>, wait: Wait) -> Step<Advance> {
    match advance(session, delivery, wait, Way::InBulk).await {
        Err(Failure::Overflow) => {
            session.rollback().await?;
            advance(session, delivery, wait, Way::KeyByKey).await
        }
        other => other,
    }
}

async fn advance(
    session: &mut dyn Session,
    delivery: &Delivery<'_>,
    wait: Wait,
    way: Way,
) -> Step<Advance> {
    let chunk = delivery.chunk;
    session.begin(wait).await?;
    if chunk.opens_writer() {
        session.insert_writer(Some(chunk.writer())).await?;
    }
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
    let (disposition, holds) = if chunk.number() != row.mark + 1 {
        (Disposition::Skipped, holds::stated(session, chunk).await?)
    } else if way == Way::Decline {
        (Disposition::Declined, holds::stated(session, chunk).await?)
    } else {
        row.mark += 1;
        row.tag = chunk.tag();
        row.dropped.clear();
        // On some servers a bulk add waits long, whatever the transaction was told.
        if !chunk.deltas().is_empty() && (wait == Wait::Never || holds::reach_further(chunk)) {
            session.lock_rows(&holds::all_keys(chunk)).await?;
        }
        if way == Way::KeyByKey {
            row.dropped = add_key_by_key(session, chunk.deltas()).await?;
        } else if !chunk.deltas().is_empty() {
            session.add_in_bulk(chunk.deltas()).await?;
        }
        (Disposition::Applied, holds::grant(session, chunk).await?)
    };
    if let Some(origin) = chunk.origin() {
        row.origin = Some(origin.clone());
    }
    row.flushes_done = chunk
        .flush_done()
        .min(row.flushes_asked)
        .max(row.flushes_done);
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
