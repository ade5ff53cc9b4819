//! What a feed delivers, and what an acknowledgement changes.

use std::collections::BTreeMap;

use crate::{
    Key, Reading,
    feed::{Mark, Window},
};

/// No delivery has this number, so only a new one clears such a mark.
const UNKNOWN: Mark = Mark::Offered(1);

/// The keys that differ from their marks, and the last key that both lists cover unless they cover
/// all. Each list was cut off after `limit` rows.
pub(crate) fn differing(
    window: Window,
    limit: usize,
    until: Option<&Key>,
) -> (Vec<Key>, Option<Key>) {
    let ends = [
        window.values.get(limit - 1).map(|it| &it.0),
        window.marks.get(limit - 1).map(|it| &it.0),
    ];
    let last = ends
        .into_iter()
        .flatten()
        .min()
        .filter(|it| until.is_none_or(|until| *it < until))
        .cloned();
    let mut marks = BTreeMap::from_iter(window.marks);
    let changed = |(key, value): &(Key, i64)| marks.remove(key) != Some(Mark::Acknowledged(*value));
    let mut keys = Vec::from_iter(
        window
            .values
            .into_iter()
            .filter(changed)
            .map(|(key, _)| key),
    );
    keys.extend(marks.into_keys());
    keys.retain(|key| last.as_ref().or(until).is_none_or(|end| key <= end));
    keys.sort_unstable();
    (keys, last)
}

/// The marks that change when the delivery with this number is acknowledged.
///
/// An old delivery that is acknowledged late may have been applied on top of a newer one. Nobody then
/// knows what the consumer has, so the counter is delivered again.
pub(crate) fn acknowledge(
    number: u64,
    delivered: &[(Key, Reading)],
    marks: &BTreeMap<Key, Mark>,
) -> Vec<(Key, Option<Mark>)> {
    let change = |(key, reading): &(Key, Reading)| {
        let (stored, known) = (
            marks.get(key).copied(),
            reading
                .exists()
                .then_some(Mark::Acknowledged(reading.value())),
        );
        let new = if stored == Some(Mark::Offered(number)) || stored == known {
            known
        } else {
            Some(UNKNOWN)
        };
        (new != stored).then(|| (key.clone(), new))
    };
    delivered.iter().filter_map(change).collect()
}
