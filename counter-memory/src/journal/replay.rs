//! Rebuilds a ledger from a journal's records.

use crate::{
    frozen::Deltas,
    ledger::{Ledger, Place},
    records::{Contents, HEADER_BYTES, Record, Unreadable},
};

/// What the records told, besides the ledger's state.
pub(crate) struct Replayed {
    /// The number of the last chunk.
    pub(super) last: u64,
    /// The deltas of the chunk at the mark, if the file has it.
    pub(super) last_stored: Option<Deltas>,
}

/// The chunks up to `mark` are taken as stored.
pub(crate) fn replay(
    contents: &Contents<'_>,
    ledger: &Ledger,
    mark: u64,
) -> Result<Replayed, Unreadable> {
    let (mut last, mut last_stored) = (contents.header.confirmed, None);
    for record in contents.records() {
        let (offset, record) = record?;
        let damaged = Unreadable::Damaged(offset);
        match record {
            Record::Add(add) => ledger.replay_adds(&[add]).ok_or(damaged)?,
            Record::Batch(adds) => ledger.replay_adds(&adds).ok_or(damaged)?,
            Record::Spent((key, units)) => ledger.replay_spent(&key, units).ok_or(damaged)?,
            Record::Chunk(number, frozen) if Some(number) == last.checked_add(1) => {
                // The snapshot of format 1 does not tell a chunk's batches, so it may be all one.
                if contents.header.format == 1 && offset == HEADER_BYTES {
                    ledger.replay_adds(&frozen.deltas).ok_or(damaged)?;
                }
                if number == mark {
                    last_stored = Some(frozen.deltas.clone());
                }
                let place = if number <= mark {
                    Place::Stored
                } else {
                    Place::Queue
                };
                ledger.replay_chunk(frozen.into_owned(), place);
                last = number;
            }
            Record::Aside(frozen) => ledger.replay_chunk(frozen.into_owned(), Place::Aside),
            Record::Confirmed(_) | Record::Place(..) | Record::Sealed | Record::Boot(_) => {}
            Record::Chunk(..) => return Err(damaged),
            Record::Usurped => return Err(Unreadable::Usurped),
        }
    }
    Ok(Replayed { last, last_stored })
}
