//! Random histories, right and slightly wrong, get the verdicts that other checkers give.

use std::env;

use counter_check::history::{Check, Checker, History, Request, Response};
use counter_core::{Batch, Outcome, Reading, Reason, Refusal};
use fastrand::Rng;

use crate::{
    brute_force, porcupine,
    simulate::{Draft, Run, add_or_read, history, key},
};

pub const SMALL: Run = Run {
    calls: 6,
    clients: 3,
    unknown: 0.25,
    silent: 0.3,
    latency: 6,
};

/// `case` gives a history, a check and the right verdict. Both verdicts must be common, unless
/// `only_holds`.
pub fn agree(cases: u64, only_holds: bool, case: impl Fn(&mut Rng) -> (History, Check, bool)) {
    let setting = |name| env::var(name).ok().map(|text| text.parse().unwrap());
    let first: u64 = setting("COUNTER_CHECK_SEED").unwrap_or(1);
    let cases = setting("COUNTER_CHECK_CASES").unwrap_or(cases);
    let mut held = 0;
    for seed in first..first + cases {
        let (history, check, holds) = case(&mut Rng::with_seed(seed));
        let verdict = Checker::new(&history).check(check);
        let lines = || Vec::from_iter(history.calls().iter().map(ToString::to_string)).join("\n");
        assert!(
            verdict.name() == if holds { "holds" } else { "violated" },
            "{check:?} {verdict}\nis the wrong verdict on\n{}\n\
             to repeat this, set COUNTER_CHECK_SEED={seed} COUNTER_CHECK_CASES=1",
            lines()
        );
        held += u64::from(holds);
    }
    let is_mixed = (cases / 20..=cases - cases / 20).contains(&held);
    assert!(only_holds || cases < 100 || is_mixed, "{held} held");
}

/// Any request on the first `keys` keys. A token is sometimes a retry of an earlier batch.
fn anything(keys: usize) -> impl FnMut(&mut Rng) -> Request {
    let mut tokened: Vec<Batch> = Vec::new();
    move |rng| {
        match rng.u8(..10) {
            0..2 => return Request::Read(vec![key(rng.usize(..keys))]),
            2 if !tokened.is_empty() => {
                return Request::Apply(rng.choice(&tokened).unwrap().clone());
            }
            _ => {}
        }
        let mut batch = Batch::new();
        for _ in 0..rng.choice([1, 1, 2, 3]).unwrap() {
            let (key, member) = (&key(rng.usize(..keys)), rng.char('a'..='c'));
            batch = match rng.u8(..14) {
                0..4 => batch.add(key, rng.i64(-1..=3)),
                4..6 => batch.add_capped(key, rng.i64(1..=2), rng.i64(1..5)),
                6 => batch.add_floored(key, -1, rng.i64(0..2)),
                7 => batch.require(key, rng.i64(0..3)..),
                8 | 9 => batch.join(key, member),
                10 => batch.join_capped(key, member, rng.i64(1..4)),
                11 => batch.leave(key, member),
                12 => batch.set(key, rng.i64(-1..4)),
                _ => batch.remove(key),
            };
        }
        if rng.u8(..4) == 0 {
            batch = batch.token(tokened.len().to_string());
            tokened.push(batch.clone());
        }
        Request::Apply(batch)
    }
}

/// Changes one call, which may or may not make the history wrong.
pub fn disturb(rng: &mut Rng, drafts: &mut [Draft]) {
    let draft = &mut drafts[rng.usize(..drafts.len())];
    let by = rng.choice([-2, -1, 1, 2]).unwrap();
    let shifted =
        |reading: &Reading| Reading::new(reading.value() + by, 0).with_held(reading.held());
    match (rng.u8(..6), &draft.response) {
        (0, _) => draft.end = draft.start,
        (1, _) => draft.start = draft.end,
        (2, _) if matches!(draft.request, Request::Apply(_)) => draft.response = Response::Failed,
        (_, Response::Readings(readings)) => {
            let (mut readings, which) = (readings.clone(), rng.usize(..readings.len()));
            readings[which] = shifted(&readings[which]);
            draft.response = Response::Readings(readings);
        }
        (choice, Response::Outcome(outcome)) => {
            let (mut readings, mut refusal) = (outcome.readings().to_vec(), outcome.refusal());
            let is_plain = matches!(&draft.request, Request::Apply(batch) if batch.is_plain());
            if choice == 3 && !is_plain {
                let reason = rng.choice([Reason::Cap, Reason::AlreadyMember, Reason::NotMember]);
                refusal = refusal.xor(reason.map(|reason| Refusal::new(0, reason)));
            } else {
                readings[0].1 = shifted(&readings[0].1);
            }
            let changed = match refusal {
                Some(refusal) => Outcome::refused(refusal, readings),
                None => Outcome::applied(readings),
            };
            draft.response = Response::Outcome(match outcome.is_replay() {
                true => changed.into_replay(),
                false => changed,
            });
        }
        _ => {}
    }
}

#[test]
fn linearizability_agrees_with_brute_force() {
    agree(4_000, false, |rng| {
        let mut drafts = SMALL.drafts(rng, 1, anything(1));
        disturb(rng, &mut drafts);
        let holds = brute_force::linearizable(&drafts);
        (history(&drafts), Check::Linearizable, holds)
    });
}

#[test]
fn linearizability_agrees_with_porcupine() {
    agree(1_000, false, |rng| {
        let run = Run {
            calls: 40,
            clients: 4,
            unknown: 0.1,
            silent: rng.choice([0.0, 0.5, 1.0]).unwrap(),
            ..SMALL
        };
        let least = rng.choice([-3, 1]).unwrap();
        let mut drafts = run.drafts(rng, 1, |rng| add_or_read(rng, least..=3));
        disturb(rng, &mut drafts);
        // The other checker's model has no absent counter, so this one is written from the start.
        for draft in &mut drafts {
            if let Response::Readings(readings) = &mut draft.response {
                readings[0] = Reading::new(readings[0].value(), 0);
            }
        }
        let mut written = History::new();
        let first = written.begin(9, 0, Request::Apply(Batch::new().add(&key(0), 0)));
        written.end(first, 0, Response::Done);
        for draft in drafts {
            let call = written.begin(draft.process, draft.start, draft.request);
            written.end(call, draft.end, draft.response);
        }
        let holds = porcupine_rs::check_operations(&porcupine::operations(&written));
        (written, Check::Linearizable, holds)
    });
}

#[test]
fn bounds_agree_with_their_definition() {
    agree(3_000, false, |rng| {
        let run = Run { calls: 10, ..SMALL };
        let mut drafts = run.drafts(rng, 1, |rng| add_or_read(rng, -2..=3));
        disturb(rng, &mut drafts);
        disturb(rng, &mut drafts);
        let (check, lag) = match rng.u64(..12) {
            0..3 => (Check::Bounds, 0),
            3..6 => (Check::OwnWrites, 0),
            lag => (Check::Stale(lag), lag),
        };
        let holds = brute_force::within_bounds(&drafts, &key(0), lag, check == Check::OwnWrites);
        (history(&drafts), check, holds)
    });
}

fn unknown_batches(rng: &mut Rng) -> Vec<Draft> {
    let (calls, unknown, silent) = (7, 0.7, 1.0);
    let run = Run {
        calls,
        unknown,
        silent,
        ..SMALL
    };
    let mut drafts = run.drafts(rng, 3, |rng| {
        let add = |batch: Batch, _| batch.add(&key(rng.usize(..3)), rng.i64(-2..=4));
        Request::Apply((0..3).fold(Batch::new(), add))
    });
    disturb(rng, &mut drafts[calls..]);
    drafts
}

#[test]
fn convergence_agrees_with_brute_force() {
    agree(1_000, false, |rng| {
        let drafts = unknown_batches(rng);
        let holds = (0..3).all(|key| brute_force::adds_up(&drafts, &[key]));
        (history(&drafts), Check::Converged, holds)
    });
}

#[test]
fn torn_batches_agree_with_brute_force() {
    agree(1_000, false, |rng| {
        loop {
            let drafts = unknown_batches(rng);
            if (0..3).all(|key| brute_force::adds_up(&drafts, &[key])) {
                let holds = brute_force::adds_up(&drafts, &[0, 1, 2]);
                return (history(&drafts), Check::NoTornBatch, holds);
            }
        }
    });
}

#[test]
fn a_correct_store_passes_every_check() {
    agree(6_000, true, |rng| {
        let run = Run {
            calls: rng.usize(4..40),
            unknown: 0.15,
            ..SMALL
        };
        let drafts = run.drafts(rng, 3, anything(3));
        let rules = [Check::Caps, Check::CountedOnce, Check::NoTornBatch];
        let checks = [
            &Check::rungs(7)[..],
            &rules,
            &[Check::OwnWrites, Check::Delivers],
        ]
        .concat();
        (history(&drafts), rng.choice(checks).unwrap(), true)
    });
}

#[test]
fn our_format_keeps_everything() {
    for seed in 0..200 {
        let mut history = history(&SMALL.drafts(&mut Rng::with_seed(seed), 2, anything(2)));
        history.crash(1, seed);
        history.begin(2, seed, Request::Flush);
        let mut bytes = Vec::new();
        history.write(&mut bytes).unwrap();
        assert_eq!(History::parse(&bytes).unwrap(), history, "seed {seed}");
    }
}

#[test]
fn an_export_to_jepsen_keeps_the_verdict() {
    agree(1_000, false, |rng| {
        let (calls, silent) = (12, 1.0);
        let run = Run {
            calls,
            silent,
            ..SMALL
        };
        let mut drafts = run.drafts(rng, 1, |rng| add_or_read(rng, 1..=3));
        disturb(rng, &mut drafts);
        let (ours, mut edn) = (history(&drafts), Vec::new());
        ours.write_jepsen(&key(0), &mut edn).unwrap();
        let check = rng.choice([Check::Bounds, Check::Converged]).unwrap();
        let holds = Checker::new(&ours).check(check).holds();
        (History::parse(&edn).unwrap(), check, holds)
    });
}
