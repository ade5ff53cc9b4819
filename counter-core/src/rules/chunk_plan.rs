//! Most chunks are their writer's next, and get the holds that it expects. So they have a plan too.

use super::{Increment, NewHold, NextChunk, Plan, WritersPart, holds};
use crate::{
    Key, Reading,
    settle::{Chunk, Disposition, HoldRequest, Settlement},
};

/// For more keys, a few round trips cost less than the statements that add in bulk save.
const MOST_KEYS: usize = 128;

impl NewHold {
    fn expected(counter: usize, request: &HoldRequest) -> Option<Self> {
        let ((units, [least_room, most_room]), (.., cap)) =
            (request.expected_grant()?, request.ask());
        // Only the locked path expires the reservations that may be in the way.
        if units < request.ask().0 {
            return None;
        }
        let total = |room: Option<i64>, otherwise| match room {
            Some(room) => cap.checked_sub(room)?.checked_add(units),
            None => Some(otherwise),
        };
        Some(Self {
            counter,
            units,
            is_lent: request.lends() && units > 0,
            totals: [total(most_room, i64::MIN)?, total(least_room, i64::MAX)?],
        })
    }
}

impl Plan {
    /// `None` for a chunk that needs the locked path: one that is empty or large, that says more about
    /// its writer, or that reads other counters than it changes.
    pub fn of_chunk(chunk: &Chunk) -> Option<Self> {
        let says_more = chunk.opens_writer() || chunk.origin().is_some() || chunk.flush_done() > 0;
        if says_more
            || chunk.number() == 0
            || chunk.deltas().len().max(chunk.holds().len()) > MOST_KEYS
        {
            return None;
        }
        let (keys, deltas) = (holds::all_keys(chunk), chunk.deltas());
        let position = |key: &Key| keys.binary_search(key).ok();
        if keys.is_empty() || !chunk.reads().iter().all(|key| position(key).is_some()) {
            return None;
        }
        let hold = |it: &HoldRequest| NewHold::expected(position(it.key())?, it);
        let next = NextChunk {
            number: chunk.number(),
            tag: chunk.tag(),
            holds: chunk.holds().iter().map(hold).collect::<Option<_>>()?,
        };
        let increment = |key: Key| {
            let at = deltas.binary_search_by(|it| it.0.cmp(&key)).ok();
            Increment {
                versions: at.is_some().into(),
                ..Increment::plain(key, at.map_or(0, |at| deltas[at].1))
            }
        };
        Some(Self {
            increments: keys.into_iter().map(increment).collect(),
            writer: Some((chunk.writer(), WritersPart::Chunk(next))),
            ..Self::default()
        })
    }

    /// What it does as a chunk, if it is one.
    pub fn chunk(&self) -> Option<&NextChunk> {
        match &self.writer {
            Some((_, WritersPart::Chunk(chunk))) => Some(chunk),
            Some((_, WritersPart::Draws)) | None => None,
        }
    }

    /// The answer to the chunk of this plan, given the readings that the plan left.
    pub fn settlement(&self, chunk: &Chunk, readings: &[Reading]) -> Settlement {
        let reading = |key: &Key| readings[self.increments.partition_point(|it| it.key < *key)];
        let readings = chunk.reads().iter().map(reading).collect();
        let holds = self.chunk().into_iter().flat_map(|it| &it.holds);
        Settlement::new(Disposition::Applied, chunk.number(), Vec::new(), readings)
            .with_tag(chunk.tag())
            .with_holds(holds.map(|it| it.units).collect())
    }
}
