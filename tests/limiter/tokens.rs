//! Checks that are safe to repeat.

use counter_store::{
    Calendar, ErrorKind, FailingStore,
    limiter::{Check, Limit, Window},
};

use crate::rig::*;

#[tokio::test]
async fn a_retry_after_a_lost_reply_counts_once_and_gets_the_first_answer() {
    let (rig, limit) = (Rig::new(), bucket("2/1h"));
    let failing = FailingStore::new(rig.counters.clone());
    let limiter = rig.clock.limiter(&failing.counters());
    let check = Check::new().of(&limit, "ann", 1).token("request-1");
    failing.fail_next_after_applying(ErrorKind::OutcomeUnknown);
    let error = limiter.check_all(&check).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);

    // The limiter now remembers that the bucket is empty, which says nothing about the token.
    rig.clock.advance(SECOND / 2);
    assert!(limiter.check(&limit, "ann", 1).await.unwrap().is_admitted());
    assert!(!limiter.check(&limit, "ann", 1).await.unwrap().is_admitted());
    let retry = limiter.check_all(&check.clone()).await.unwrap();
    assert_eq!(
        told(&retry),
        (true, 1, Some(std::time::Duration::ZERO), 30 * MINUTE)
    );
    assert!(retry.is_replay());
}

#[tokio::test]
async fn another_process_can_repeat_a_token_even_in_the_next_window() {
    let (rig, limit) = (Rig::new(), bucket("9/1h"));
    let window = Limit::window("calls", 1, Window::Minute, &Calendar::utc()).unwrap();
    let check = async |token| {
        let check = Check::new().of(&limit, "ann", 1).of(&window, "ann", 1);
        let limiter = rig.other_process().limiter;
        let answer = limiter.check_all(&check.token(token)).await.unwrap();
        (answer.is_admitted(), answer.is_replay())
    };
    assert_eq!(
        [check("a").await, check("b").await],
        [(true, false), (false, false)]
    );
    rig.clock.advance(MINUTE);
    assert_eq!(
        [check("a").await, check("b").await],
        [(true, true), (false, true)]
    );
    assert_eq!((rig.drain(&limit).await, rig.drain(&window).await), (8, 1));
}

#[tokio::test]
async fn a_token_lets_no_other_check_through() {
    let (rig, limit) = (Rig::new(), bucket("3/1h"));
    let check = async |limit, id, cost| {
        let check = Check::new().of(limit, id, cost).token_for("same", HOUR);
        let answer = rig.limiter.check_all(&check).await.unwrap();
        (answer.is_admitted(), answer.remaining())
    };
    assert_eq!(check(&limit, "ann", 1).await, (true, 2));
    assert_eq!(check(&limit, "ann", 3).await, (false, 2));
    assert_eq!(check(&limit, "bo", 3).await, (true, 0));

    let larger = Limit::bucket_with_burst("requests", "3/1h".parse().unwrap(), 9).unwrap();
    assert_eq!(check(&limit, "cy", 4).await, (false, 3));
    assert_eq!(check(&larger, "cy", 4).await, (false, 9));
}

#[tokio::test]
async fn a_late_retry_of_an_attempt_that_did_nothing_is_charged_in_the_present() {
    let (rig, limit) = (Rig::new(), bucket("2/s"));
    let failing = FailingStore::new(rig.counters.clone());
    let limiter = rig.clock.limiter(&failing.counters());
    let check = Check::new().of(&limit, "ann", 1).token("request-1");
    failing.fail_next(ErrorKind::NotApplied);
    limiter.check_all(&check).await.unwrap_err();
    rig.clock.advance(HOUR);
    assert!(limiter.check_all(&check).await.unwrap().is_admitted());
    assert_eq!(rig.drain(&limit).await, 1);
}
