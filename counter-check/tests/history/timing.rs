//! A store is held to its stated times, and only the time that is excused does not count.

use counter_check::history::{Check, Time};

use crate::bugs::Story;

#[test]
fn a_crash_may_lose_only_the_latest_adds() {
    let story = |left| {
        let adds = Story::default().add(1, [0, 10], 1).add(1, [80, 90], 2);
        adds.crash(1, 100).ends_at(&[left])
    };
    let holds = |left, limit: Time, excused: [Time; 2]| {
        let story = story(left);
        let checker = story.checker().losing_at_most(limit);
        let checker = checker.excusing(Some(excused[0]..excused[1]));
        checker.judge(Check::CrashLoss).unwrap().holds()
    };
    assert!(holds(0, 90, [0, 0]) && !holds(0, 89, [0, 0]));
    assert!(holds(1, 10, [0, 0]) && !holds(1, 9, [0, 0]));
    assert!(holds(0, 50, [20, 60]) && !holds(0, 50, [20, 59]));
    assert!(
        !holds(0, 50, [100, 900]),
        "time after the crash is no excuse"
    );
}

#[test]
fn excused_time_lengthens_a_lag_by_no_more_than_itself() {
    let story = Story::default()
        .add(1, [0, 10], 1)
        .read(2, [100, 101], 0)
        .read(2, [900, 901], 1);
    let verdict = |from: Time, to: Time| {
        let checker = story.checker().excusing(Some(from..to));
        checker.judge(Check::Stale(50)).map(|it| it.holds()).ok()
    };
    assert_eq!(verdict(20, 60), Some(true));
    assert_eq!(verdict(20, 59), Some(false));
    assert_eq!(verdict(100, 500), Some(false));
    assert_eq!(verdict(0, 1_000), None, "nothing is left to judge");
}
