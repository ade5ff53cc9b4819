//! Raises and reservations: against brute force, and on deliberate bugs.

use std::time::Duration;

use counter_check::history::{Check, Checker, History, Request, Response, Time};
use counter_core::{Action, Batch, Outcome, Reading, Reason, Refusal, ReservationStep};
use fastrand::Rng;

use crate::{
    agreement::{SMALL, agree, disturb},
    brute_force,
    bugs::Story,
    simulate::{Draft, Run, history, key},
};

/// It is past its deadline at once.
const MOMENT: Duration = Duration::from_millis(1);
/// Its deadline comes 100 ticks after its call starts.
const SHORT: Duration = Duration::from_nanos(1_000_100);
const HOUR: Duration = Duration::from_secs(3_600);

/// Where `expires`, a lone abandon stands for an expiry. Where `is_capped`, so do capped adds.
fn anything(
    keys: usize,
    ids: usize,
    expires: bool,
    is_capped: bool,
) -> impl FnMut(&mut Rng) -> Request {
    let (ttl, mut sent) = (if expires { MOMENT } else { HOUR }, Vec::<Batch>::new());
    move |rng| {
        let mut batch = Batch::new();
        match rng.u8(..10) {
            0 => return Request::Read(vec![key(rng.usize(..keys))]),
            1 if !sent.is_empty() => return Request::Apply(rng.choice(&sent).unwrap().clone()),
            2 => {
                return Request::Apply(
                    batch.abandon(&key(rng.usize(..keys)), rng.usize(..ids).to_string()),
                );
            }
            _ => {}
        }
        for _ in 0..rng.choice([1, 1, 1, 2, 3]).unwrap() {
            let (key, id) = (&key(rng.usize(..keys)), rng.usize(..ids).to_string());
            batch = match rng.u8(..22) {
                0..4 => batch.reserve(key, id, rng.i64(2..=3), rng.i64(2..9), ttl),
                4..7 => batch.reserve_charging(key, id, 2, rng.i64(2..9), ttl),
                7..12 => batch.commit(key, id, rng.choice([None, Some(1), Some(4)]).unwrap()),
                12 => batch.cancel(key, id),
                13 => batch.extend(key, id, ttl),
                14 => batch.abandon(key, id),
                15 | 16 => batch.raise(key, rng.i64(-1..6)),
                17 if is_capped => batch.add_capped(key, 1, rng.i64(2..9)),
                17 | 18 => batch.add(key, rng.i64(-1..3)),
                19 => batch.join(key, id),
                20 => batch.set(key, rng.i64(0..3)),
                _ => batch.remove(key),
            };
        }
        if rng.u8(..8) == 0 {
            batch = batch.token(sent.len().to_string());
        }
        sent.push(batch.clone());
        Request::Apply(batch)
    }
}

fn hide_expiries(drafts: &mut Vec<Draft>) {
    let abandons = |action: &Action| {
        matches!(
            action,
            Action::Reservation {
                step: ReservationStep::Abandon,
                ..
            }
        )
    };
    drafts.retain(|it| !matches!(&it.request, Request::Apply(batch) if matches!(batch.operations(), [only] if abandons(only.action()))));
}

#[test]
fn linearizability_agrees_with_brute_force() {
    agree(3_000, false, |rng| {
        let expires = rng.bool();
        let mut drafts = SMALL.drafts(rng, 1, anything(1, 2, expires, false));
        if expires {
            hide_expiries(&mut drafts);
        }
        disturb(rng, &mut drafts);
        let expiry = |id| Draft {
            process: 9,
            start: 0,
            end: 0,
            request: Request::Apply(Batch::new().abandon(&key(0), id)),
            response: Response::Unknown,
        };
        let expiries = ["0", "1"].map(expiry).into_iter().filter(|_| expires);
        let holds = brute_force::linearizable(&Vec::from_iter(expiries.chain(drafts.clone())));
        (history(&drafts), Check::Linearizable, holds)
    });
}

#[test]
fn a_correct_store_passes_every_check() {
    agree(6_000, true, |rng| {
        let (calls, expires) = (rng.usize(4..30), rng.bool());
        let run = Run {
            calls,
            unknown: 0.15,
            ..SMALL
        };
        let mut drafts = run.drafts(rng, 2, anything(2, 1 + calls / 8, expires, true));
        if expires {
            hide_expiries(&mut drafts);
        }
        let rules = [
            Check::Caps,
            Check::CountedOnce,
            Check::NoTornBatch,
            Check::OwnWrites,
        ];
        let check = rng.choice([&Check::rungs(7)[..], &rules].concat()).unwrap();
        (history(&drafts), check, true)
    });
}

#[test]
fn our_format_keeps_everything() {
    let fixture = include_bytes!("format-1-reservations.jsonl");
    let stored = Story(History::parse(fixture).unwrap());
    assert_eq!((stored.0.calls().len(), stored.violated()), (3, vec![]));
    assert!(
        stored.0.calls()[2]
            .to_string()
            .ends_with("commit \"r\" on n \"a\" at 4 -> 6 (late)")
    );
    let random = (0..200).map(|seed| {
        history(&SMALL.drafts(&mut Rng::with_seed(seed), 2, anything(2, 1, false, true)))
    });
    for history in random.chain([stored.0]) {
        let mut bytes = Vec::new();
        history.write(&mut bytes).unwrap();
        assert_eq!(History::parse(&bytes).unwrap(), history);
    }
}

fn outcome(reason: Option<Reason>, value: i64, held: i64) -> Outcome {
    let readings = vec![(key(0), Reading::new(value, 0).with_held(held))];
    match reason {
        Some(reason) => Outcome::refused(Refusal::new(0, reason), readings),
        None => Outcome::applied(readings),
    }
}

fn told(value: i64, held: i64) -> Response {
    Response::Outcome(outcome(None, value, held))
}

fn late(value: i64, held: i64) -> Response {
    Response::Outcome(outcome(None, value, held).with_late(true))
}

/// 6 units under a cap of 10.
fn reserve(id: &str) -> Batch {
    Batch::new().reserve(&key(0), id, 6, 10, SHORT)
}

fn commit(id: &str, actual: i64) -> Batch {
    Batch::new().commit(&key(0), id, actual)
}

fn reserved() -> Story {
    Story::default().apply(1, [0, 1], reserve("a"), told(0, 6))
}

#[test]
fn units_are_given_twice_only_after_the_deadline() {
    let story = |at: Time| reserved().apply(2, [at, at + 1], reserve("b"), told(0, 6));
    assert_eq!(story(98).violated(), ["linearizable", "caps"]);
    assert_eq!(
        story(98).summary(Check::Caps),
        "n \"0\" passed its cap of 10 by 2"
    );
    assert_eq!(story(98).checker().figures().overspent, 2);
    assert!(story(99).violated().is_empty());
    let honest = reserved().apply(2, [200, 201], reserve("b"), told(0, 12));
    assert_eq!(honest.violated(), ["linearizable", "caps"]);
}

#[test]
fn only_a_late_commit_or_one_above_its_estimate_passes_a_cap() {
    let both = || {
        let story = reserved().apply(2, [200, 201], reserve("b"), told(0, 6));
        story.apply(2, [202, 203], commit("b", 6), told(6, 0))
    };
    let story = |told| {
        both()
            .apply(1, [300, 301], commit("a", 6), told)
            .ends_at(&[12])
    };
    assert!(story(late(12, 0)).violated().is_empty());
    assert_eq!(story(told(12, 0)).violated(), ["linearizable", "caps"]);
    let above = reserved().apply(1, [2, 3], commit("a", 15), told(15, 0));
    assert!(above.ends_at(&[15]).violated().is_empty());
    let add = Batch::new().add_capped(&key(0), 5, 10);
    assert_eq!(
        reserved().apply(2, [2, 3], add, told(5, 6)).violated(),
        ["linearizable", "caps"]
    );
}

#[test]
fn a_retried_commit_counts_once() {
    let lost = || reserved().apply(1, [2, 3], commit("a", 4), Response::Unknown);
    let retried = |told, end| {
        lost()
            .apply(1, [4, 5], commit("a", 4), told)
            .ends_at(&[end])
    };
    let repeat = || Response::Outcome(outcome(Some(Reason::AlreadyCommitted), 4, 0));
    for answer in [repeat(), told(4, 0), Response::Unknown] {
        assert!(retried(answer.clone(), 4).violated().is_empty());
        assert!(retried(answer, 8).violated().contains(&"counted-once"));
    }
    assert_eq!(retried(repeat(), 0).checker().figures().lost, 4);
    let twice = reserved().apply(1, [2, 3], commit("a", 4), told(4, 0));
    assert_eq!(
        twice
            .apply(1, [4, 5], commit("a", 4), told(8, 0))
            .summary(Check::CountedOnce),
        "the reservation \"a\" on n \"0\" was committed more than once"
    );
}

#[test]
fn a_charge_is_final_and_counts_once() {
    let story = |told, end| {
        let reserve = Batch::new().reserve_charging(&key(0), "a", 6, 10, SHORT);
        let charged = Story::default()
            .apply(1, [0, 1], reserve, self::told(0, 6))
            .read(2, [200, 201], 6);
        charged
            .apply(1, [300, 301], commit("a", 2), told)
            .ends_at(&[end])
    };
    assert!(story(late(6, 0), 6).violated().is_empty());
    for wrong in [2, 8] {
        assert_eq!(story(late(wrong, 0), wrong).violated(), ["linearizable"]);
    }
}

#[test]
fn a_step_out_of_turn_is_not_linearizable() {
    let cancel = || Batch::new().cancel(&key(0), "a");
    let absent = Response::Outcome(Outcome::applied(vec![(key(0), Reading::absent(0))]));
    let delayed = Story::default().apply(1, [0, 1], cancel(), absent);
    let extend = || Batch::new().extend(&key(0), "a", HOUR);
    for story in [
        delayed.apply(2, [2, 3], reserve("a"), told(0, 6)),
        reserved().apply(1, [2, 3], cancel(), told(0, 6)),
        reserved().apply(1, [2, 3], commit("a", 1), late(1, 0)),
        reserved()
            .apply(1, [2, 3], extend(), told(0, 6))
            .read(2, [200, 201], 0),
        reserved()
            .read(2, [200, 201], 0)
            .apply(1, [202, 203], extend(), told(0, 6)),
    ] {
        assert_eq!(story.violated(), ["linearizable"]);
    }
}

#[test]
fn a_raise_neither_lowers_nor_falls_short() {
    let story = |to, value| {
        let raise = Batch::new().raise(&key(0), to);
        Story::default()
            .add(1, [0, 1], 5)
            .apply(1, [2, 3], raise, told(value, 0))
            .ends_at(&[value])
    };
    assert!(story(3, 5).violated().is_empty() && story(8, 8).violated().is_empty());
    assert_eq!(story(3, 3).violated(), ["linearizable"]);
    assert_eq!(story(8, 5).violated(), ["linearizable"]);
    assert!(story(8, 13).violated().contains(&"counted-once"));
}

/// A crash leaves many reservations of unknown outcome, and only the last read to judge by.
#[test]
fn reservations_that_nobody_saw_do_not_use_up_the_search() {
    let unknown = |batch| Draft {
        process: 1,
        start: 10,
        end: 11,
        request: Request::Apply(batch),
        response: Response::Unknown,
    };
    let reserve = |id: u32| unknown(Batch::new().reserve(&key(0), id.to_string(), 10, 100, MOMENT));
    let commit = |(id, cost)| unknown(Batch::new().commit(&key(0), id, Some(cost)));
    let mut drafts = Vec::from_iter((0..40).map(reserve));
    drafts.extend([("0", 9), ("1", 7), ("2", 6)].map(commit));
    for (value, verdict) in [(13, "holds"), (14, "violated")] {
        let read = Draft {
            process: 2,
            start: 20,
            end: 21,
            request: Request::Read(vec![key(0)]),
            response: Response::Readings(vec![Reading::new(value, 9)]),
        };
        let history = history(&[&drafts[..], &[read]].concat());
        let checker = Checker::new(&history).budget(100_000);
        assert_eq!(checker.check(Check::Linearizable).name(), verdict);
    }
}
