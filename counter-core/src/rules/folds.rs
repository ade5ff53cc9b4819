//! Pending adds go into their counters one by one, so that one which overflows blocks no other.

use super::{Effects, Pending, Row};
use crate::{Key, Reading};

/// The effects of these adds on the rows of these sorted keys, and the adds that are dropped.
pub(crate) fn fold(
    keys: Vec<Key>,
    rows: Vec<Row>,
    mut adds: Vec<Pending>,
) -> (Effects, Vec<Pending>) {
    let (mut effects, mut dropped, mut sums) =
        (Effects::default(), Vec::new(), vec![None; keys.len()]);
    adds.sort_unstable();
    for add in adds {
        let Ok(at) = keys.binary_search(&add.key) else {
            continue;
        };
        effects.folded.push(add.seq);
        match sums[at]
            .unwrap_or(rows[at].reading.value())
            .checked_add(add.delta)
        {
            Some(sum) => sums[at] = Some(sum),
            None => dropped.push(add),
        }
    }
    for ((key, row), sum) in keys.into_iter().zip(rows).zip(sums) {
        match sum {
            Some(sum) => {
                let reading =
                    Reading::new(sum, row.reading.version() + 1).with_held(row.reading.held());
                effects.counters.push((key, Row { reading, ..row }));
            }
            None => effects.sweep.extend((!row.reading.exists()).then_some(key)),
        }
    }
    (effects, dropped)
}
