//! Guards are no narrower than they must be. A narrow one is still right, and only costs round trips,
//! so no comparison of answers notices it.

use std::time::Duration;

use counter_core::{
    Action, Batch, Reading, ReservationStep, Result,
    rules::Plan,
    settle::{Chunk, HoldRequest, WriterId},
};

use crate::key;

fn reserve(id: &str, units: i64) -> Batch {
    Batch::new().reserve(&key(1), id, units, 99, Duration::from_secs(1))
}

/// Only a cancel that names the amount reserved has a plan.
fn cancel(units: i64) -> Batch {
    let (id, reserved) = ("r".into(), Some(units));
    let step = ReservationStep::Cancel { reserved };
    Batch::new().then(&key(1), Action::Reservation { id, step })
}

#[test]
fn only_adds_without_bounds_are_plain() {
    let is_plain = |batch| Plan::of(&[&batch]).unwrap().is_plain();
    assert!(is_plain(Batch::new().add(&key(1), 1).add(&key(2), -1)));
    assert!(!is_plain(Batch::new().add_capped(&key(1), 1, 5)));
    assert!(!is_plain(Batch::new().join(&key(1), "ann")));
}

#[test]
fn members_share_a_plan_unless_one_comes_twice() {
    let join = |member| Batch::new().join(&key(1), member);
    assert!(Plan::of(&[&join("bo"), &join("ann")]).is_some());
    assert!(Plan::of(&[&join("ann"), &join("ann")]).is_none());
}

#[test]
fn bounds_are_those_of_the_state_after_the_sums() {
    let increment = |batch| Plan::of(&[&batch]).unwrap().increments.remove(0);
    let (k, batch) = (key(1), Batch::new);
    let capped = increment(batch().add_capped(&k, 3, 10)).bounds.unwrap();
    assert_eq!((capped.most, capped.most_with_held), (10, 10));
    let freed = increment(cancel(4));
    assert_eq!((freed.held, freed.bounds.unwrap().least_held), (-4, 0));
    // The raise alone meets the requirement.
    let raised = increment(batch().raise(&k, 5).require(&k, 5..));
    assert_eq!(raised.raise.unwrap().least, 5);
    assert_eq!(raised.bounds.unwrap().least, i64::MIN);
}

#[test]
fn each_batch_of_a_plan_is_told_the_reading_at_its_turn() {
    let batches = [&reserve("a", 2), &reserve("b", 3)];
    let stored = vec![Reading::new(0, 2).with_held(5)];
    let outcomes = Plan::of(&batches).unwrap().outcomes(&batches, stored);
    let readings = outcomes.into_iter().map(|it| it.unwrap().readings()[0].1);
    let expected = [
        Reading::new(0, 1).with_held(2),
        Reading::new(0, 2).with_held(5),
    ];
    assert_eq!(Vec::from_iter(readings), expected);
}

#[test]
fn a_chunks_guard_admits_exactly_the_rooms_that_give_the_expected_hold() -> Result<()> {
    const CAP: i64 = 100;
    for (need, target) in (0..4).flat_map(|need| (0..7).map(move |target| (need, target))) {
        let request = HoldRequest::keeping(key(1), 0).asking(need, target, CAP);
        for expected in need..60 {
            let chunk = Chunk::new(WriterId::new(1), 1, Vec::new(), Vec::new())?;
            let chunk = chunk.with_holds(vec![request.clone().expecting(expected)])?;
            let plan = Plan::of_chunk(&chunk).unwrap();
            let hold = &plan.chunk().unwrap().holds[0];
            for room in 0..80 {
                let (granted, _) = request.grant(0, Reading::new(CAP - room, 1));
                let total = CAP - room + hold.units;
                assert_eq!(
                    (hold.totals[0]..=hold.totals[1]).contains(&total),
                    granted == hold.units,
                    "{request:?} expects {expected} and finds {room}"
                );
            }
        }
    }
    Ok(())
}

#[test]
fn a_token_leaves_out_the_units_that_later_batches_hold() {
    let plan = Plan::of(&[&reserve("a", 2).token("t"), &reserve("b", 3)]).unwrap();
    assert_eq!(plan.tokens[0].readings[0].held, 3);
}

#[test]
fn a_chunk_moves_only_the_versions_of_the_counters_that_it_adds_to() -> Result<()> {
    let chunk = Chunk::new(WriterId::new(1), 1, vec![(key(1), 0)], Vec::new())?;
    let chunk = chunk.with_holds(vec![HoldRequest::keeping(key(2), 0)])?;
    let increments = Plan::of_chunk(&chunk).unwrap().increments;
    assert_eq!(
        Vec::from_iter(increments.iter().map(|it| it.versions)),
        [1, 0]
    );
    Ok(())
}

/// A server adds a hold to other sums, and must not overflow.
#[test]
fn a_hold_of_more_than_an_eighth_of_the_range_has_no_plan() -> Result<()> {
    for (target, has_plan) in [(i64::MAX / 8, true), (i64::MAX / 8 + 1, false)] {
        let request = HoldRequest::keeping(key(1), 0).asking(1, target, i64::MAX);
        let chunk = Chunk::new(WriterId::new(1), 1, Vec::new(), Vec::new())?;
        let chunk = chunk.with_holds(vec![request.expecting(i64::MAX)])?;
        assert_eq!(Plan::of_chunk(&chunk).is_some(), has_plan);
    }
    Ok(())
}

#[test]
fn a_counter_must_exist_unless_the_first_batch_makes_it() {
    let (cancel, add) = (cancel(1), Batch::new().add(&key(1), 1));
    let must_exist = |batches: [&Batch; 2]| Plan::of(&batches).unwrap().increments[0].must_exist;
    assert!(must_exist([&cancel, &add]));
    assert!(!must_exist([&add, &cancel]));
}

#[test]
fn reservations_share_a_plan_unless_one_comes_twice() {
    assert!(Plan::of(&[&reserve("b", 1), &reserve("a", 1)]).is_some());
    assert!(Plan::of(&[&reserve("a", 1), &reserve("a", 1)]).is_none());
}
