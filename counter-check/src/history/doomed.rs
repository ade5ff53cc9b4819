//! Drops the writes of unknown outcome that cannot have applied.

use counter_core::{Action, Batch, Key, Operation, ReservationStep};
use foldhash::{HashMap, HashSet};

use super::{History, Response, Time, tokens::Write};

/// What only one batch can do, unless another undoes it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Deed<'h> {
    Join(&'h str),
    Reserve(&'h str),
    Commit(&'h str),
}

fn deed(operation: &Operation) -> Option<(&Key, Deed<'_>)> {
    let deed = match operation.action() {
        Action::Join { member, .. } => Deed::Join(member),
        Action::Reservation {
            id,
            step: ReservationStep::Reserve { .. },
        } => Deed::Reserve(id),
        Action::Reservation {
            id,
            step: ReservationStep::Commit { .. },
        } => Deed::Commit(id),
        _ => return None,
    };
    Some((operation.key(), deed))
}

/// One never applied if another call did its deed, and nothing could undo that. Of the attempts at one
/// reserve or commit only one can apply, so the first stands for all.
pub fn drop_doomed<'h>(history: &History, writes: &mut Vec<Write<'h>>) {
    let (mut done, mut undone) = (HashSet::default(), HashSet::default());
    let mut first_attempts: HashMap<&Batch, (Time, usize)> = HashMap::default();
    for write in writes.iter() {
        let call = &history.calls[write.call];
        let applied = match &call.response {
            Response::Outcome(outcome) => outcome.is_applied(),
            response => *response == Response::Done,
        };
        for operation in write.batch.operations() {
            if let Action::Leave { .. } | Action::Remove = operation.action() {
                undone.insert((operation.key(), operation.action().member()));
            }
            match deed(operation) {
                Some(deed) if applied => drop(done.insert(deed)),
                Some((_, Deed::Reserve(_) | Deed::Commit(_))) if !call.is_answered() => {
                    let first = first_attempts
                        .entry(write.batch)
                        .or_insert((write.start, write.call));
                    *first = (write.start, write.call).min(*first);
                }
                _ => {}
            }
        }
    }
    let is_done = |(key, deed): (&'h Key, Deed<'h>)| {
        let is_undone =
            |member| undone.contains(&(key, Some(member))) || undone.contains(&(key, None));
        done.contains(&(key, deed)) && !matches!(deed, Deed::Join(member) if is_undone(member))
    };
    let is_doomed = |write: &Write<'h>| {
        write
            .batch
            .operations()
            .iter()
            .filter_map(deed)
            .any(is_done)
            || first_attempts
                .get(write.batch)
                .is_some_and(|first| first.1 != write.call)
    };
    writes.retain(|write| history.calls[write.call].is_answered() || !is_doomed(write));
}
