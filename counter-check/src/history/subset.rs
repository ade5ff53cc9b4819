//! Whether some of the given deltas sum to a target.

use super::Budget;

/// `None` if the budget runs out: in general this is as hard as it sounds.
pub fn some_sum_to(mut deltas: Vec<i128>, mut target: i128, budget: &Budget) -> Option<bool> {
    // Taking a negative delta is leaving out its opposite.
    for delta in &mut deltas {
        target -= (*delta).min(0);
        *delta = delta.abs();
    }
    let total: i128 = deltas.iter().sum();
    let target = target.min(total - target);
    if target <= 0 {
        return Some(target == 0);
    }
    let unit = deltas.iter().fold(0, |unit, &delta| gcd(delta, unit));
    if target % unit != 0 {
        return Some(false);
    }
    let target = target / unit;
    deltas.sort_unstable();

    // Sorted ranges of the sums so far. With small deltas they soon merge into one.
    let mut sums = vec![(0, 0)];
    for same in deltas.chunk_by(|a, b| a == b) {
        // Bundles of 1, 2, 4 and so on make up any count.
        let (mut left, mut bundle) = (same.len() as i128, 1);
        while left > 0 {
            let shift = same[0] / unit * bundle.min(left);
            (left, bundle) = (left - bundle, bundle * 2);
            budget.spend(sums.len() as u64 / 2)?;
            let shifted = sums.iter().map(|&(low, high)| (low + shift, high + shift));
            let shifted: Vec<_> = shifted.take_while(|&(low, _)| low <= target).collect();
            if shifted.last().is_some_and(|&(_, high)| high >= target) {
                return Some(true);
            }
            sums.extend(shifted);
            sums.sort();
            sums.dedup_by(|next, kept| {
                let touches = next.0 <= kept.1 + 1;
                if touches {
                    kept.1 = kept.1.max(next.1);
                }
                touches
            });
        }
    }
    Some(false)
}

fn gcd(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
