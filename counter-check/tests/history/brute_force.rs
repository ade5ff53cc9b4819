//! Each rung by its definition, trying everything.

use counter_check::{
    history::{Request, Response, Time},
    suite::model::Model,
};
use counter_core::Key;

use crate::simulate::{Draft, answer};

pub fn linearizable(drafts: &[Draft]) -> bool {
    let live = drafts.iter().filter(|it| it.response != Response::Failed);
    has_order(&Model::new(), &Vec::from_iter(live))
}

fn has_order(model: &Model, left: &[&Draft]) -> bool {
    let answered = left.iter().filter(|it| it.response != Response::Unknown);
    let Some(horizon) = answered.map(|it| it.end).min() else {
        return true;
    };
    (0..left.len()).any(|index| {
        let (mut model, mut rest) = (model.clone(), left.to_vec());
        let next = rest.remove(index);
        next.start <= horizon
            && match (&next.response, answer(&mut model, &next.request)) {
                (Response::Unknown, _) => true,
                (Response::Done, Response::Outcome(outcome)) => outcome.is_applied(),
                // Whether a repeated commit is told of lateness is the shared suite's business.
                (Response::Outcome(told), Response::Outcome(right)) if !told.is_applied() => {
                    let right = right.with_late(told.is_late());
                    *told
                        == if told.is_replay() {
                            right.into_replay()
                        } else {
                            right
                        }
                }
                // A store that resends under the token may get the replay of its own attempt.
                (Response::Outcome(told), Response::Outcome(right)) if told.is_replay() => {
                    *told == right.into_replay()
                }
                (told, right) => *told == right,
            }
            && has_order(&model, &rest)
    })
}

fn delta(draft: &Draft, key: &Key) -> i64 {
    match &draft.request {
        Request::Apply(batch) if draft.response != Response::Failed => (batch.operations().iter())
            .filter(|operation| operation.key() == key)
            .filter_map(|operation| operation.action().plain_delta())
            .sum(),
        _ => 0,
    }
}

/// For plain adds.
pub fn within_bounds(drafts: &[Draft], key: &Key, lag: Time, own_only: bool) -> bool {
    drafts.iter().enumerate().all(|(index, reader)| {
        let found = match &reader.response {
            Response::Readings(readings) => readings[0].value(),
            Response::Outcome(outcome) => outcome.value() - delta(reader, key),
            _ => return true,
        };
        let (mut low, mut high) = (0, 0);
        for (_, add) in drafts.iter().enumerate().filter(|it| it.0 != index) {
            let is_owed = add.response != Response::Unknown
                && add.end + lag < reader.start
                && (!own_only || add.process == reader.process);
            let delta = delta(add, key);
            if is_owed {
                (low, high) = (low + delta, high + delta);
            } else if add.start <= reader.end {
                (low, high) = (low + delta.min(0), high + delta.max(0));
            }
        }
        (low..=high).contains(&found)
    })
}

/// For plain adds: whether one choice of unknown batches explains the last call's readings.
pub fn adds_up(drafts: &[Draft], keys: &[usize]) -> bool {
    let last = drafts.last().unwrap();
    let (Request::FinalRead(read), Response::Readings(readings)) = (&last.request, &last.response)
    else {
        panic!("a run ends with a final read");
    };
    (0..1_u32 << drafts.len()).any(|choice| {
        keys.iter().all(|&key| {
            let applied = (drafts.iter().enumerate())
                .filter(|(index, it)| it.response != Response::Unknown || choice >> index & 1 == 1);
            applied.map(|(_, it)| delta(it, &read[key])).sum::<i64>() == readings[key].value()
        })
    })
}
