//! One counter moves into another.

use super::{Effects, Row, overflow};
use crate::{Key, Reading, Result};

/// The new rows of both, given how many members they have in common. Nothing of `from` is held.
pub(crate) fn merge(
    (from, source): (&Key, Row),
    (to, target): (&Key, Row),
    common: usize,
) -> Result<Effects> {
    let sum =
        i128::from(source.reading.value()) + i128::from(target.reading.value()) - common as i128;
    let sum = sum.try_into().map_err(|_| overflow(to))?;
    let merged = Row {
        reading: Reading::new(sum, target.reading.version() + 1).with_held(target.reading.held()),
        charged: target.charged.saturating_add(source.charged),
        ..target
    };
    let removed = Row::absent(source.reading.version() + 1);
    let mut counters = vec![(from.clone(), removed), (to.clone(), merged)];
    counters.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(Effects {
        counters,
        overwritten: [to.clone()].into(),
        sweep: vec![from.clone()],
        ..Effects::default()
    })
}
