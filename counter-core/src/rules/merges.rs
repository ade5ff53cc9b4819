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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_target_takes_the_sources_value_and_what_it_was_charged() -> Result<()> {
        let row = |value, charged| Row {
            reading: Reading::new(value, 1),
            charged,
            ..Row::absent(0)
        };
        let (from, to) = (Key::new("n", "from")?, Key::new("n", "to")?);
        let (_, merged) = merge((&from, row(10, 3)), (&to, row(20, 4)), 1)?.counters[1];
        assert_eq!((merged.reading.value(), merged.charged), (29, 7));
        Ok(())
    }
}
