//! Holds the bucket to the decisions of the governor crate.

use std::{num::NonZeroU32, time::Duration};

use counter_store::limiter::{Limit, Rate};
use governor::{
    Quota, RateLimiter,
    clock::{Clock as _, FakeRelativeClock},
    middleware::StateInformationMiddleware,
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngAlgorithm, TestRng, TestRunner},
};

use crate::rig::*;

#[derive(Clone, Debug)]
enum Step {
    /// Lets this many hundredths of a unit's time pass.
    Wait(u32),
    /// Waits for as long as the last answer said, or a grain of time less.
    ComeBack {
        early: bool,
    },
    Check {
        process: usize,
        cost: u32,
    },
    CleanUp,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let cost = prop_oneof![3 => Just(1), 1 => 1..14_u32];
    let step = prop_oneof![
        2 => prop_oneof![4 => 0..250_u32, 1 => 0..2_000_u32].prop_map(Step::Wait),
        2 => any::<bool>().prop_map(|early| Step::ComeBack { early }),
        9 => (0..2_usize, cost).prop_map(|(process, cost)| Step::Check { process, cost }),
        1 => Just(Step::CleanUp),
    ];
    prop::collection::vec(step, 1..120)
}

/// governor rounds a unit's time to nanoseconds. So its clock runs `count` times as fast as ours, and
/// its unit takes the whole period, which is the same rate with no rounding. Ours may differ from that
/// by a tick, so time passes in grains that are too coarse for a tick to decide anything.
async fn compare(count: u32, period: Duration, burst: u32, grain: Duration, steps: Vec<Step>) {
    let (clock, rig) = (FakeRelativeClock::default(), Rig::new());
    let quota = Quota::with_period(period).unwrap();
    let quota = quota.allow_burst(NonZeroU32::new(burst).unwrap());
    let theirs = RateLimiter::direct_with_clock(quota, clock.clone())
        .with_middleware::<StateInformationMiddleware>();
    let rate = Rate::new(count.into(), period).unwrap();
    let limit = Limit::bucket_with_burst("requests", rate, burst.into()).unwrap();
    let processes = [rig.clone(), rig.other_process()];
    let pass = |time: Duration| {
        let time =
            Duration::from_nanos((time.as_nanos() / grain.as_nanos() * grain.as_nanos()) as u64);
        rig.clock.advance(time);
        clock.advance(time * count);
    };
    let (mut wait, tolerance) = (
        Duration::ZERO,
        if grain == NANO {
            Duration::ZERO
        } else {
            2 * NANO
        },
    );
    for step in steps {
        let (process, cost) = match step {
            Step::Check { process, cost } => (&processes[process], cost),
            Step::Wait(hundredths) => {
                pass(period / count * hundredths / 100);
                continue;
            }
            Step::ComeBack { early } => {
                let wait = std::mem::take(&mut wait);
                pass(if early {
                    wait.saturating_sub(NANO)
                } else {
                    wait + grain - NANO
                });
                continue;
            }
            Step::CleanUp => {
                rig.limiter.clean_up().await.unwrap();
                continue;
            }
        };
        let batches = rig.store.batches();
        let ours = process.check(&limit, cost.into()).await;
        match theirs.check_n(NonZeroU32::new(cost).unwrap()) {
            Err(_) => assert!(!ours.is_admitted() && ours.can_never_fit(), "{ours:?}"),
            Ok(Ok(state)) => {
                assert!(ours.is_admitted(), "{ours:?}");
                assert_eq!(
                    ours.remaining(),
                    u64::from(state.remaining_burst_capacity())
                );
            }
            Ok(Err(until)) => {
                assert!(!ours.is_admitted(), "{ours:?}");
                let (ours, theirs) = (
                    ours.retry_after().unwrap(),
                    until.wait_time_from(clock.now()) / count,
                );
                // A remembered refusal does not know what the other process has spent since.
                let is_fresh = rig.store.batches() > batches;
                assert!(ours <= theirs + tolerance, "{ours:?}, not {theirs:?}");
                assert!(
                    !is_fresh || theirs <= ours + tolerance,
                    "{ours:?}, not {theirs:?}"
                );
            }
        }
        wait = ours.retry_after().unwrap_or_default();
    }
}

fn run(rates: impl Strategy<Value = (u32, Duration)>, grain: Duration) {
    let config = Config {
        cases: 300,
        failure_persistence: None,
        ..Config::default()
    };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let outcome = runner.run(
        &(rates, 1..12_u32, steps()),
        |((count, period), burst, steps)| {
            runtime.block_on(compare(count, period, burst, grain, steps));
            Ok(())
        },
    );
    outcome.unwrap();
}

#[test]
fn it_decides_as_governor_does_to_the_nanosecond() {
    let unit = prop_oneof![1..100_u64, 1..1_000_000_000_u64, 1..100_000_000_000_u64];
    let rates =
        (1..50_u32, unit).prop_map(|(count, unit)| (count, count * Duration::from_nanos(unit)));
    run(rates, NANO);
}

#[test]
fn it_decides_as_governor_does_where_a_unit_takes_no_whole_nanoseconds() {
    let rates = (1..50_u32, (1..600_000_u64).prop_map(Duration::from_millis));
    run(rates, Duration::from_micros(1));
}
