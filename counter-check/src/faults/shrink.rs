//! Leaves out the steps of a schedule that a failure does not need.

use super::failure::Failure;

/// The steps that are left when no single one can go. `fails` tries some, and may fail by chance.
pub fn shrunk<T: Clone>(
    mut steps: Vec<T>,
    mut fails: impl FnMut(&[T]) -> Result<bool, Failure>,
) -> Result<Vec<T>, Failure> {
    let mut width = steps.len();
    while width > 0 {
        let (mut start, before) = (0, steps.len());
        while start < steps.len() {
            let rest = [&steps[..start], &steps[steps.len().min(start + width)..]].concat();
            match fails(&rest)? {
                true => steps = rest,
                false => start += width,
            }
        }
        // Once a step has gone, one that was tried earlier may be needless too.
        width = match width {
            1 => usize::from(steps.len() < before),
            _ => width.div_ceil(2),
        };
    }
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_needed_steps_stay_and_few_runs_find_them() {
        for needed in [&[][..], &[0], &[63], &[7, 40], &[1, 2, 62]] {
            let mut runs = 0;
            let found = shrunk(Vec::from_iter(0..64), |steps| {
                runs += 1;
                Ok(needed.iter().all(|it| steps.contains(it)))
            });
            assert_eq!(found.unwrap(), needed);
            assert!(runs <= 1 + 14 * needed.len(), "{runs} runs for {needed:?}");
        }
    }
}
