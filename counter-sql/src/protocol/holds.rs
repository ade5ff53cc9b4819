//! A writer's holds. They change under the lock on its row, together with the counters' sums.

use std::collections::BTreeMap;

use counter_core::{
    Key, Reading, Retirement,
    settle::{Chunk, WriterId},
};
use parking_lot::Mutex;

use super::{Row, Session, Step, Wait, Writes, workspace::sorted};

fn keys_of(chunk: &Chunk) -> Vec<Key> {
    chunk.holds().iter().map(|it| it.key().clone()).collect()
}

/// The keys of a chunk's deltas and requests, in order.
pub(super) fn all_keys(chunk: &Chunk) -> Vec<Key> {
    let changed = chunk.deltas().iter().map(|(key, _)| key.clone());
    sorted(changed.chain(keys_of(chunk)))
}

/// Whether a chunk's requests need rows that its deltas do not. All must then be locked in one
/// pass, or two writers could deadlock in the second.
pub(super) fn reach_further(chunk: &Chunk) -> bool {
    let has_delta = |key: &Key| chunk.deltas().binary_search_by(|it| it.0.cmp(key)).is_ok();
    !chunk.holds().iter().all(|it| has_delta(it.key()))
}

/// The writer's hold on the key of each of the chunk's requests.
pub(super) async fn stated(session: &mut dyn Session, chunk: &Chunk) -> Step<Vec<i64>> {
    let keys = keys_of(chunk);
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let found = BTreeMap::from_iter(session.holds(chunk.writer(), Some(&keys)).await?);
    let units = |key| found.get(key).copied().unwrap_or(0);
    Ok(keys.iter().map(units).collect())
}

/// Decides the chunk's requests, once its deltas are in, and returns the new holds.
pub(super) async fn grant(session: &mut dyn Session, chunk: &Chunk) -> Step<Vec<i64>> {
    let mut holds = stated(session, chunk).await?;
    change(session, chunk.writer(), keys_of(chunk), |index, reading| {
        let (units, reading) = chunk.holds()[index].grant(holds[index], reading);
        holds[index] = units;
        (units, reading)
    })
    .await?;
    Ok(holds)
}

/// One call's tries at retiring a writer.
pub(crate) struct Retiring {
    writer: WriterId,
    how: Retirement,
    /// The holds that the last COMMIT was to end. If its reply is lost, the next try finds none.
    ended: Mutex<Vec<(Key, i64)>>,
}

impl Retiring {
    pub(crate) fn new(writer: WriterId, how: Retirement) -> Self {
        let ended = Mutex::default();
        Self { writer, how, ended }
    }
}

pub(crate) async fn retire(session: &mut dyn Session, call: &Retiring) -> Step<Vec<(Key, i64)>> {
    let Retiring { writer, how, .. } = *call;
    session.begin(Wait::Long).await?;
    let row = session.lock_writer(writer).await?;
    let Some(mut row) = row.filter(|row| row.retired.is_none()) else {
        return session.rollback().await.map(|()| call.ended.lock().clone());
    };
    let holds = session.holds(writer, None).await?;
    let keys = holds.iter().map(|(key, _)| key.clone()).collect();
    let end = |index: usize, reading| (0, how.end_hold(holds[index].1, reading));
    change(session, writer, keys, end).await?;
    row.retired = Some(how);
    session.write_writer(writer, &row).await?;
    call.ended.lock().clone_from(&holds);
    session.commit().await?;
    Ok(holds)
}

/// `decide` gets each key's index and reading, and gives its new hold and reading.
async fn change(
    session: &mut dyn Session,
    writer: WriterId,
    keys: Vec<Key>,
    mut decide: impl FnMut(usize, Reading) -> (i64, Reading),
) -> Step<()> {
    if keys.is_empty() {
        return Ok(());
    }
    let rows = session.lock_rows(&keys).await?;
    let (mut writes, mut holds) = (Writes::default(), Vec::new());
    for (index, (key, row)) in keys.into_iter().zip(rows).enumerate() {
        let (units, reading) = decide(index, row.reading);
        if !reading.exists() && reading.held() == 0 {
            writes.sweep.push(key.clone());
        }
        if reading != row.reading {
            holds.push((key.clone(), units));
            writes.rows.push((key, Row { reading, ..row }));
        }
    }
    session.write(&writes).await?;
    session.write_holds(writer, &holds).await
}
