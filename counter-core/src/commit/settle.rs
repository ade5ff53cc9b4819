//! Applies a write-behind chunk. Its deltas and the writer's mark commit together, so it is safe to
//! send a chunk again.

use std::{iter, time::Duration};

use super::{
    Failure, Session, Step, Wait,
    doubt::{Doubt, commit_on, risk},
    loading::{expire_due, load, workspace},
    locked::find_locked,
};
use crate::{
    Batch, Error, ErrorKind, Key, Reading,
    rules::{Effects, Plan, Row, Wanted, WriterRow, holds, workspace::Workspace, writers},
    settle::{Chunk, Disposition, Settlement},
    sorted::sorted,
};

/// How long [`Wait::Long`] is.
const LONG_WAIT: Duration = Duration::from_secs(1);

/// One call's tries at a chunk.
pub(super) struct Delivery<'a> {
    pub(super) chunk: &'a Chunk,
    pub(super) doubt: Doubt,
}

impl Delivery<'_> {
    /// Another try would answer "skipped" for a chunk that this very call applied.
    pub(super) fn given_up_if_sent(&self, failure: Failure) -> Failure {
        match self.doubt.may_be_stored() {
            true => Failure::Rejected(failure.into_error()),
            false => failure,
        }
    }
}

#[tracing::instrument(level = "debug", skip_all, fields(writer = %delivery.chunk.writer(), chunk = delivery.chunk.number(), keys = delivery.chunk.deltas().len()))]
pub(super) async fn settle(session: &mut dyn Session, delivery: &Delivery<'_>) -> Step<Settlement> {
    let settled = try_to_settle(session, delivery).await;
    settled.map_err(|failure| delivery.given_up_if_sent(failure))
}

async fn try_to_settle(session: &mut dyn Session, delivery: &Delivery<'_>) -> Step<Settlement> {
    let chunk = delivery.chunk;
    let mut locked = find_locked(session, chunk.probes(), Wait::Long).await?;
    // The first wait is short, as the chunk's other rows stay locked meanwhile.
    let (wait, wait_for_one) = match chunk.patience().is_some_and(|it| it < LONG_WAIT) {
        true => (Wait::Never, Wait::Brief),
        false => (Wait::Brief, Wait::Long),
    };
    if wait == Wait::Brief
        && let Some(settlement) = apply_guarded(session, delivery).await?
    {
        return Ok(settlement.with_locked(locked));
    }
    let (disposition, row, holds) = match apply(session, delivery, wait).await {
        Err(Failure::Blocked(_)) => {
            session.rollback().await?;
            let found = find_locked(session, &holds::all_keys(chunk), wait_for_one).await?;
            match found.first() {
                // The locks come and go, and only a place in their queues gets past a busy row.
                None => apply(session, delivery, Wait::Long).await?,
                Some(key) if chunk.patience().is_none() => {
                    let message = format!("{key} is locked by another transaction");
                    return Err(Failure::Blocked(Error::new(ErrorKind::NotApplied, message)));
                }
                Some(_) => {
                    locked = found;
                    transact(session, delivery, Wait::Long, Way::Decline).await?
                }
            }
        }
        other => other?,
    };
    let readings = read(session, chunk.reads()).await?;
    let settlement = writers::answer(chunk, disposition, row, readings);
    Ok(settlement.with_holds(holds).with_locked(locked))
}

/// `None` if the chunk needs the locked path. Nothing has changed then.
async fn apply_guarded(
    session: &mut dyn Session,
    Delivery { chunk, doubt }: &Delivery<'_>,
) -> Step<Option<Settlement>> {
    let Some(plan) = Plan::of_chunk(chunk).filter(|it| session.can_apply(it)) else {
        return Ok(None);
    };
    match risk(iter::once(doubt), session.apply(&plan)).await {
        Ok(readings) => Ok(Some(plan.settlement(chunk, &readings))),
        Err(Failure::Missed | Failure::Blocked(_)) => session.rollback().await.map(|()| None),
        Err(failure) => Err(failure),
    }
}

async fn read(session: &mut dyn Session, wanted: &[Key]) -> Step<Vec<Reading>> {
    let keys = sorted(wanted.iter().cloned());
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let found = session.read(&keys).await?;
    let reading = |key: &Key| found.get(keys.binary_search(key).ok()?).copied();
    let readings: Option<_> = wanted.iter().map(reading).collect();
    readings.ok_or_else(|| Failure::Rejected(Error::invalid("the backend gave too few readings")))
}

/// What to do with a chunk that turns out to be the writer's next.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    InBulk,
    KeyByKey,
    /// An earlier sending that can still commit either holds the writer's row, or is a guarded commit
    /// that has yet to arrive. So whoever gets that row, finds the old mark and notes the number there
    /// knows that none will.
    Decline,
}

/// The disposition, the writer's row, and the holds to state.
type Settled = (Disposition, WriterRow, Vec<i64>);

async fn apply(session: &mut dyn Session, delivery: &Delivery<'_>, wait: Wait) -> Step<Settled> {
    match transact(session, delivery, wait, Way::InBulk).await {
        Err(Failure::Overflow) => {
            session.rollback().await?;
            transact(session, delivery, wait, Way::KeyByKey).await
        }
        other => other,
    }
}

async fn transact(
    session: &mut dyn Session,
    Delivery { chunk, doubt }: &Delivery<'_>,
    wait: Wait,
    way: Way,
) -> Step<Settled> {
    let writer = match chunk.opens_writer() {
        true => Wanted::NewWriter(Some(chunk.writer())),
        false => Wanted::Writer(chunk.writer()),
    };
    session.begin(wait).await?;
    let row = load(session, &writer).await?.writer.map(|(_, row)| row);
    let disposition = match writers::judge(chunk, row.as_ref()) {
        fenced @ (Disposition::Fenced | Disposition::Charged) => {
            session.rollback().await?;
            return Ok((
                fenced,
                row.unwrap_or_default(),
                vec![0; chunk.holds().len()],
            ));
        }
        Disposition::Applied if way == Way::Decline => Disposition::Declined,
        other => other,
    };
    let (mut row, applies) = (row.unwrap_or_default(), disposition == Disposition::Applied);
    if applies {
        writers::advance(&mut row, chunk, add(session, chunk, wait, way).await?);
    }
    if disposition == Disposition::Declined {
        writers::decline(&mut row, chunk);
    }
    let (keys, mut effects) = (holds::requested(chunk), Effects::default());
    let rows = match applies {
        true => Some(rows_for_grants(session, chunk).await?),
        false => None,
    };
    let held = load(session, &Wanted::Holds(chunk.writer(), keys))
        .await?
        .holds;
    let mut held = holds::stated(chunk, &held);
    if let Some(rows) = rows {
        effects = holds::grant(chunk, &mut held, rows);
    }
    effects.writer = Some(writers::hear(&mut row, chunk));
    session.store(&effects).await?;
    match applies {
        true => risk(iter::once(doubt), commit_on(session)).await?,
        false => commit_on(session).await?,
    }
    Ok((disposition, row, held.iter().map(|it| it.units).collect()))
}

/// Locks the counters of the chunk's requests, and expires the reservations that are in their way.
async fn rows_for_grants(session: &mut dyn Session, chunk: &Chunk) -> Step<Vec<Row>> {
    let keys = holds::requested(chunk);
    let rows = load(session, &Wanted::Counters(keys.clone()))
        .await?
        .counters;
    if holds::crowded(chunk, &rows).is_empty() {
        return Ok(rows);
    }
    let mut workspace = Workspace::of_rows(keys, rows);
    expire_due(session, &mut workspace, |it| {
        holds::crowded(chunk, it.rows())
    })
    .await?;
    let (rows, effects) = (workspace.rows().to_vec(), workspace.into_effects());
    if effects.changes_a_count() {
        session.store(&effects).await?;
    }
    Ok(rows)
}

/// Adds the chunk's deltas, and returns the indexes of those that would overflow.
async fn add(session: &mut dyn Session, chunk: &Chunk, wait: Wait, way: Way) -> Step<Vec<usize>> {
    if chunk.deltas().is_empty() {
        return Ok(Vec::new());
    }
    // On some servers a bulk add waits long, whatever the transaction was told. And two writers that
    // locked their rows in two passes could deadlock in the second.
    if wait == Wait::Never || holds::reach_further(chunk) {
        load(session, &Wanted::Counters(holds::all_keys(chunk))).await?;
    }
    if way == Way::InBulk && session.add_in_bulk(chunk.deltas()).await? {
        return Ok(Vec::new());
    }
    let add = |(key, delta): &(Key, i64)| Batch::new().add(key, *delta);
    let batches: Vec<Batch> = chunk.deltas().iter().map(add).collect();
    let mut workspace = workspace(session, &Vec::from_iter(&batches)).await?;
    let overflows = |index: &usize| workspace.apply(&batches[*index]).is_err();
    let dropped = (0..batches.len()).filter(overflows).collect();
    session.store(&workspace.into_effects()).await?;
    Ok(dropped)
}
