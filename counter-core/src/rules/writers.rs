//! A writer's chunks apply in order, each once, until the writer is retired.

use super::{WriterChange, WriterRow};
use crate::{
    Reading, Retirement,
    settle::{Chunk, Disposition, Settlement, WriterId},
};

/// The flushes done of a writer that has closed, and so has met every request that can come.
const ALL_FLUSHES: u64 = i64::MAX as u64;

/// What becomes of a chunk, unless a lock is in its way.
pub(crate) fn judge(chunk: &Chunk, row: Option<&WriterRow>) -> Disposition {
    match row.map(|row| (row.retired, row.mark)) {
        Some((Some(Retirement::Charge | Retirement::Close), _)) => Disposition::Charged,
        Some((Some(Retirement::Release), _)) | None => Disposition::Fenced,
        Some((None, mark)) if chunk.number() == mark + 1 => Disposition::Applied,
        Some((None, _)) => Disposition::Skipped,
    }
}

/// Moves the mark to a chunk that applies.
pub(crate) fn advance(row: &mut WriterRow, chunk: &Chunk, dropped: Vec<usize>) {
    (row.mark, row.tag, row.dropped) = (chunk.number(), chunk.tag(), dropped);
}

/// Undoes a retirement, in a store that fences no writer.
pub(crate) fn list_again(row: &mut WriterRow) {
    (row.retired, row.flushes_done) = (None, row.flushes_done.min(row.flushes_asked));
}

/// Keeps every earlier sending of the chunk from applying.
pub(crate) fn decline(row: &mut WriterRow, chunk: &Chunk) {
    row.declined = chunk.number();
}

/// Notes what a chunk says about a writer that is not retired, whether or not the chunk applies.
pub(crate) fn hear(row: &mut WriterRow, chunk: &Chunk) -> WriterChange {
    if let Some(origin) = chunk.origin() {
        row.origin = Some(origin.clone());
    }
    row.flushes_done = row
        .flushes_done
        .max(chunk.flush_done().min(row.flushes_asked));
    WriterChange {
        id: chunk.writer(),
        row: row.clone(),
        is_seen: true,
    }
}

pub(crate) fn answer(
    chunk: &Chunk,
    disposition: Disposition,
    mut row: WriterRow,
    readings: Vec<Reading>,
) -> Settlement {
    if chunk.number() != row.mark {
        row.dropped.clear();
    }
    Settlement::new(disposition, row.mark, row.dropped, readings)
        .with_flushes(row.flushes_asked, row.flushes_done)
        .with_tag(row.tag)
}

/// `None` if the writer is retired already. Its row is never written again, so the time at which it
/// was last seen is that of its retirement.
pub(crate) fn retire(id: WriterId, mut row: WriterRow, how: Retirement) -> Option<WriterChange> {
    let was_live = row.retired.replace(how).is_none();
    if how == Retirement::Close {
        (row.retired, row.flushes_done) = (Some(Retirement::Charge), ALL_FLUSHES);
    }
    was_live.then_some(WriterChange {
        id,
        row,
        is_seen: true,
    })
}

/// The number of a new request to flush, and the row that carries it to a writer that is known.
pub(crate) fn ask_to_flush(writer: Option<(WriterId, WriterRow)>) -> (u64, Option<WriterChange>) {
    let Some((id, mut row)) = writer else {
        return (1, None);
    };
    if row.flushes_done == ALL_FLUSHES {
        return (0, None);
    }
    row.flushes_asked += 1;
    let is_seen = false;
    (row.flushes_asked, Some(WriterChange { id, row, is_seen }))
}
