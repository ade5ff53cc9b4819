//! Long histories. The budget counts dead ends, so these bound the work on any machine.

use counter_check::history::{Check, Checker, Request, Response, Verdict};
use counter_core::{Batch, Reading};
use fastrand::Rng;

use crate::simulate::{Draft, Run, add_or_read, history, key};

const BUSY: Run = Run {
    calls: 20_000,
    clients: 16,
    unknown: 0.01,
    silent: 0.0,
    latency: 1_000,
};

#[test]
fn unknown_adds_that_no_read_saw_cost_nothing() {
    let mut rng = Rng::with_seed(1);
    let draft = |index: u64| {
        let add = Request::Apply(Batch::new().add(&key(0), rng.i64(1..5)));
        let nothing = Response::Readings(vec![Reading::absent(0)]);
        let (request, response) = match index < 3 * 443 && index.is_multiple_of(3) {
            true => (add, Response::Unknown),
            false => (Request::Read(vec![key(0)]), nothing),
        };
        Draft {
            process: index as u32 % 5,
            start: index,
            end: index + 4,
            request,
            response,
        }
    };
    let history = history(&Vec::from_iter((0..1_681).map(draft)));
    let checker = Checker::new(&history).budget(0);
    assert_eq!(checker.figures().unknown, 443);
    assert_eq!(checker.check(Check::Linearizable), Verdict::Holds);
}

/// As on a full disk: many commits are in doubt and few apply, while the others show late.
#[test]
fn unknown_adds_do_not_stand_in_for_acknowledged_ones() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let (mut drafts, mut unfolded, mut value) = (Vec::new(), Vec::new(), 0);
        for start in 0..3_000 {
            let delta = rng.i64(1..=2);
            let add = Request::Apply(Batch::new().add(&key(0), delta));
            let (request, response, end) = match rng.u8(..5) {
                _ if start >= 2_900 => (Request::Read(vec![key(0)]), None, start),
                0 => (Request::Read(vec![key(0)]), None, start),
                1 | 2 => {
                    unfolded.extend((rng.u8(..100) == 0).then_some(delta));
                    (add, Some(Response::Unknown), start)
                }
                _ => {
                    unfolded.push(delta);
                    (add, Some(Response::Done), start + rng.u64(10..100))
                }
            };
            let reading = Response::Readings(vec![match value {
                0 => Reading::absent(0),
                _ => Reading::new(value, value as u64),
            }]);
            drafts.push(Draft {
                process: start as u32,
                start,
                end,
                request,
                response: response.unwrap_or(reading),
            });
            if start % 10 == 0 {
                value += unfolded.drain(..).sum::<i64>();
            }
        }
        let history = history(&drafts);
        let checker = Checker::new(&history).budget(10 * drafts.len() as u64);
        let verdict = checker.check(Check::Linearizable);
        assert_eq!(verdict, Verdict::Holds, "seed {seed}");
    }
}

#[test]
fn long_runs_take_work_in_proportion() {
    for (silent, deltas) in [(0.0, 1..=1), (0.5, 1..=1), (1.0, 1..=1), (0.0, 1..=5)] {
        let request = |rng: &mut Rng| add_or_read(rng, deltas.clone());
        let history = history(&Run { silent, ..BUSY }.drafts(&mut Rng::with_seed(1), 1, request));
        let checker = Checker::new(&history).budget(BUSY.calls as u64);
        for check in [&Check::rungs(9)[..], &Check::RULES].concat() {
            let verdict = checker.check(check);
            assert_eq!(verdict, Verdict::Holds, "{check:?} {silent} {deltas:?}");
        }
    }
}

#[test]
fn one_wrong_answer_deep_in_a_long_run_gets_a_small_witness() {
    let mut drafts = BUSY.drafts(&mut Rng::with_seed(2), 1, |rng| add_or_read(rng, 1..=1));
    // A lost update: two adds tell the same value. The unknown adds keep it within bounds.
    let is_add = |&index: &usize| matches!(drafts[index].response, Response::Outcome(_));
    let adds = Vec::from_iter((15_000..15_100).filter(is_add));
    drafts[adds[1]].response = drafts[adds[0]].response.clone();
    let verdict = Checker::new(&history(&drafts)).check(Check::Linearizable);
    let witness = verdict.witness().expect("a violation");
    let shown = Vec::from_iter(witness.calls().iter().map(|(id, _)| id.index()));
    assert!(shown.contains(&adds[1]), "{witness}");
}

#[test]
fn a_spent_budget_is_never_a_pass() {
    let mut rng = Rng::with_seed(3);
    let (calls, unknown) = (60, 1.0);
    let run = Run {
        calls,
        unknown,
        ..BUSY
    };
    let add = |rng: &mut Rng| Request::Apply(Batch::new().add(&key(0), rng.i64(1..1 << 50)));
    let history = history(&run.drafts(&mut rng, 1, add));
    for check in [Check::Linearizable, Check::Converged] {
        let verdict = Checker::new(&history).budget(1_000).check(check);
        assert_eq!(verdict, Verdict::Undecided(key(0)));
    }
}
