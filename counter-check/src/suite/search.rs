//! Runs a property on seeded inputs and shrinks a failure. proptest's own runner cannot await.

use std::{
    env,
    time::{Duration, Instant},
};

use proptest::{
    strategy::{Strategy, ValueTree},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::verdict::Verdict;

const SEED: &str = "COUNTER_CHECK_SEED";
const CASES: &str = "COUNTER_CHECK_CASES";
const SHRINK_TIME: Duration = Duration::from_secs(20);

fn setting(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok().filter(|text| !text.is_empty())?;
    let Ok(number) = text.parse() else {
        panic!("{variable} must be a whole number, not {text:?}");
    };
    Some(number)
}

/// How many times longer than usual a test may take, given the number of sequences asked for.
pub(super) fn time_factor() -> u32 {
    let cases = setting(CASES).unwrap_or(0);
    u32::try_from(cases / 10).unwrap_or(u32::MAX).max(1)
}

/// `property` also gets a number that no other run has, to keep its keys apart from theirs.
///
/// # Panics
/// With the smallest failure found, and how to repeat it.
pub(super) async fn search<S: Strategy>(
    default_cases: u64,
    strategy: S,
    mut property: impl AsyncFnMut(S::Value, usize) -> Verdict,
) {
    let cases = setting(CASES).unwrap_or(default_cases);
    assert!(cases > 0, "{CASES} must be at least 1");
    let first_seed = setting(SEED).unwrap_or(1);
    let mut runs = 0;
    for seed in (0..cases).map(|case| first_seed.wrapping_add(case)) {
        let mut runner = TestRunner::new(Config {
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        });
        let mut tree = strategy
            .new_tree(&mut runner)
            .expect("no input is rejected");
        runs += 1;
        let Err(mut failure) = property(tree.current(), runs).await else {
            continue;
        };
        let start = Instant::now();
        let mut has_more = tree.simplify();
        while has_more && start.elapsed() < SHRINK_TIME {
            runs += 1;
            has_more = match property(tree.current(), runs).await {
                Ok(()) => tree.complicate(),
                Err(smaller) => {
                    failure = smaller;
                    tree.simplify()
                }
            };
        }
        panic!("{failure}\nto repeat this, run the same test with {SEED}={seed} {CASES}=1");
    }
}

/// The steps of a run, to be told if it fails.
#[derive(Default)]
pub(super) struct Story(Vec<String>);

impl Story {
    pub fn tell(&mut self, step: String) {
        self.0.push(format!("{:3}. {step}\n", self.0.len() + 1));
    }

    pub fn ending_in(&self, failure: &str) -> String {
        format!("after these steps:\n{}{failure}", self.0.concat())
    }
}
