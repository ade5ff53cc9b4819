//! Times the linearizability check beside porcupine-rs, on simulated runs of one hot key.

#[path = "../tests/history/porcupine.rs"]
mod porcupine;
#[path = "../tests/history/simulate.rs"]
mod simulate;

use std::time::{Duration, Instant};

use counter_check::history::{Check, Checker};
use fastrand::Rng;
use porcupine_rs::CheckResult;
use simulate::{Run, add_or_read, history};

const PATIENCE: Duration = Duration::from_secs(1);
/// porcupine-rs keeps a set of all calls for each step, so its memory grows with their square.
const MOST_FOR_PORCUPINE: usize = 10_000;

/// The least of three times, or one long one.
fn time<T>(work: impl Fn() -> T) -> (T, Duration) {
    let once = || {
        let start = Instant::now();
        (work(), start.elapsed())
    };
    let (result, first) = once();
    let again = (0..2).take_while(|_| first < PATIENCE / 2);
    (result, again.map(|_| once().1).fold(first, Duration::min))
}

fn main() {
    println!("| calls | clients | unknown | adds | ours | a call | porcupine-rs | ratio |");
    println!("|---:|---:|---:|---|---:|---:|---:|---:|");
    let shapes = [
        (4, 0.0, 0.0, 1..=1, "of 1, told"),
        (16, 0.0, 0.0, 1..=1, "of 1, told"),
        (4, 0.0, 1.0, 1..=1, "of 1, silent"),
        (16, 0.01, 0.0, 1..=1, "of 1, told"),
        (16, 0.01, 1.0, 1..=1, "of 1, silent"),
        (16, 0.01, 0.0, -2..=4, "of -2 to 4, told"),
        (16, 0.01, 1.0, 1..=4, "of 1 to 4, silent"),
    ];
    for (clients, unknown, silent, deltas, adds) in shapes {
        let sizes = [100, 1_000, 10_000, 100_000, 1_000_000];
        for &calls in &sizes[..if unknown > 0.0 { 5 } else { 3 }] {
            let run = Run {
                calls,
                clients,
                unknown,
                silent,
                latency: 1_000,
            };
            let history = history(&run.drafts(&mut Rng::with_seed(1), 1, |rng| {
                add_or_read(rng, deltas.clone())
            }));
            let (verdict, ours) = time(|| Checker::new(&history).check(Check::Linearizable));
            assert!(verdict.witness().is_none(), "{verdict}");
            let share = unknown * 100.0;
            if !verdict.holds() {
                println!(
                    "| {calls} | {clients} | {share}% | {adds} | undecided after {ours:.1?} | | | |"
                );
                break;
            }

            let operations = porcupine::operations(&history);
            let theirs = || porcupine_rs::check_operations_timeout(&operations, PATIENCE);
            let theirs = match (calls <= MOST_FOR_PORCUPINE).then(|| time(theirs)) {
                None => "not run | ".to_owned(),
                Some((CheckResult::Unknown, _)) => format!("over {PATIENCE:?} | "),
                Some((result, time)) => {
                    assert_eq!(result, CheckResult::Ok);
                    format!("{time:.1?} | {:.1}", time.div_duration_f64(ours))
                }
            };
            let each = ours / calls as u32;
            println!(
                "| {calls} | {clients} | {share}% | {adds} | {ours:.1?} | {each:.0?} | {theirs} |"
            );
        }
    }
}
