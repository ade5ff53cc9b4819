//! A check does not pass for want of anything to judge, nor because a few outcomes are unknown.

use counter_check::history::{Check, Request, Response};
use counter_core::{Batch, Outcome, Reading, Reason, Refusal};

use crate::{bugs::Story, simulate::key};

/// The checks that hold, and had something to judge.
fn held(story: &Story) -> String {
    let others = [Check::OwnWrites, Check::Delivers];
    let checks = [&Check::rungs(50)[..], &others, &Check::RULES].concat();
    let holds = |check: &Check| story.checker().judge(*check).is_ok_and(|it| it.holds());
    Vec::from_iter(checks.into_iter().filter(holds).map(Check::name)).join(" ")
}

fn added() -> Story {
    Story::default().add(1, [0, 1], 1)
}

fn capped(delta: i64) -> Batch {
    Batch::new().add_capped(&key(0), delta, 5)
}

#[test]
fn a_check_holds_only_if_it_could_have_failed() {
    let one = |batch, told| Story::default().apply(1, [0, 1], batch, told);
    let values = "linearizable bounds counted-once progress";
    assert_eq!(held(&Story::default()), "");
    assert_eq!(held(&one(capped(1), Response::Unknown)), "");
    assert_eq!(held(&added()), "progress");
    assert_eq!(held(&added().read(2, [51, 52], 1)), values);
    assert_eq!(held(&added().read(1, [1, 2], 1)), values);
    assert_eq!(held(&added().crash(1, 2).read(1, [3, 4], 1)), values);
    assert_eq!(
        held(&added().read(1, [52, 53], 1)),
        "linearizable bounds stale own-writes counted-once progress"
    );
    assert_eq!(
        held(&added().ends_at(&[1])),
        "linearizable bounds stale crash-loss final counted-once progress"
    );
    assert_eq!(
        held(&one(capped(1), Response::Done)),
        "linearizable caps progress"
    );
}

#[test]
fn a_torn_batch_shows_only_in_two_final_reads() {
    let judged = |values: &[i64]| {
        let both = Batch::new().add(&key(0), 1).add(&key(1), 1);
        let story = Story::default().apply(1, [0, 1], both, Response::Done);
        held(&story.ends_at(values)).contains("no-torn-batch")
    };
    assert!(judged(&[1, 1]));
    assert!(!judged(&[1]) && !judged(&[1, 7]));
}

#[test]
fn a_key_whose_final_read_failed_is_not_passed_over() {
    let last = Request::FinalRead(vec![key(1)]);
    let story = added()
        .ends_at(&[1])
        .call(1, [902, 903], last, Response::Failed);
    for check in [Check::Converged, Check::CrashLoss] {
        let lack = story.checker().judge(check).unwrap_err();
        assert_eq!(lack.reason(), "no final read of n \"1\" was answered");
    }
}

#[test]
fn a_few_answers_are_no_progress() {
    let add = Request::Apply(Batch::new().add(&key(0), 1));
    for (request, kind) in [(add, "writes"), (Request::Read(vec![key(0)]), "reads")] {
        for told in [Response::Failed, Response::Unknown] {
            let story = |unanswered| {
                let fail = |story: Story, _| story.call(2, [4, 5], request.clone(), told.clone());
                (0..unanswered).fold(added().read(1, [2, 3], 1), fail)
            };
            assert_eq!(
                story(1_000).summary(Check::Progress),
                format!("1 of 1001 {kind} were answered, which is less than 10%")
            );
            assert_eq!(story(10).violated(), ["progress"]);
            assert!(story(9).violated().is_empty());
            assert!(
                !story(1)
                    .checker()
                    .answering(51)
                    .check(Check::Progress)
                    .holds()
            );
        }
    }
}

#[test]
fn an_unknown_outcome_excuses_only_its_own_units() {
    let verdict = |others: &[(Batch, Response)], reason| {
        let readings = vec![(key(0), Reading::new(5, 0))];
        let refused = Response::Outcome(Outcome::refused(Refusal::new(0, reason), readings));
        let mut story = added().apply(1, [8, 9], capped(2), refused);
        for (batch, told) in others.iter().cloned() {
            story = story.apply(2, [2, 3], batch, told);
        }
        let verdict = story.checker().judge(Check::Delivers);
        verdict.map_or("nothing", |it| it.name())
    };
    let unknown = |batch| (batch, Response::Unknown);
    assert_eq!(verdict(&[unknown(capped(2))], Reason::Cap), "violated");
    assert_eq!(verdict(&[unknown(capped(3))], Reason::Cap), "holds");
    assert_eq!(
        verdict(&[(capped(3), Response::Failed)], Reason::Cap),
        "violated"
    );
    let retry = || unknown(capped(2).token("t"));
    assert_eq!(verdict(&[retry(), retry()], Reason::Cap), "violated");
    assert_eq!(verdict(&[], Reason::HeldElsewhere), "nothing");
}
