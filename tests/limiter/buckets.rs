//! Rates, buckets, and what a check accepts.

use std::time::{Duration, SystemTime};

use counter_store::{
    Calendar, ErrorKind, Result,
    limiter::{Check, Limit, Limiter, Rate, Window},
};

use crate::rig::*;

#[track_caller]
fn assert_invalid<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.message().contains(words), "{error}");
}

#[test]
fn a_rate_is_read_from_text_and_written_back() {
    for (text, count, period) in [
        ("5/1h", 5, HOUR),
        ("10/s", 10, SECOND),
        ("100 / day", 100, 24 * HOUR),
        ("3/min", 3, MINUTE),
        ("300/15m", 300, 15 * MINUTE),
        ("1/1h 30m", 1, 90 * MINUTE),
        ("2/250ms", 2, SECOND / 4),
        ("7/30d", 7, 720 * HOUR),
    ] {
        let rate: Rate = text.parse().unwrap();
        assert_eq!((rate.count(), rate.period()), (count, period));
        assert_eq!(rate.to_string().parse::<Rate>().unwrap(), rate);
    }
    let rate: Rate = serde_json::from_str("\"5/60m\"").unwrap();
    assert_eq!(serde_json::to_string(&rate).unwrap(), "\"5/1h\"");
}

#[test]
fn a_wrong_rate_is_told_what_is_wrong() {
    for (text, words) in [
        ("", "a count, a slash and a time"),
        ("5", "a count, a slash and a time"),
        ("/s", "whole number"),
        ("1.5/s", "whole number"),
        ("-1/s", "whole number"),
        ("0/s", "at least 1"),
        ("5/", "fixed length"),
        ("5/10", "fixed length"),
        ("5/-1s", "fixed length"),
        ("5/month", "fixed length"),
        ("5/0s", "above zero"),
        ("5/40000d", "100 years"),
        ("1000000001/s", "a billion a second"),
    ] {
        assert_invalid(text.parse::<Rate>(), words);
    }
}

#[tokio::test]
async fn each_answer_tells_what_remains_and_when_to_come_back() {
    let (rig, limit, unit) = (Rig::new(), bucket("5/1m"), 12 * SECOND);
    let now = Some(Duration::ZERO);
    assert_eq!(
        told(&rig.check(&limit, 0).await),
        (true, 5, now, Duration::ZERO)
    );
    assert_eq!(rows(&rig.counters).await, []);
    assert_eq!(told(&rig.check(&limit, 1).await), (true, 4, now, unit));
    let answer = rig.check(&limit, 3).await;
    assert_eq!(told(&answer), (true, 1, Some(2 * unit), 4 * unit));
    let answer = rig.check(&limit, 2).await;
    assert_eq!(told(&answer), (false, 1, Some(unit), 4 * unit));

    rig.clock.advance(unit - NANO);
    assert_eq!(rig.check(&limit, 2).await.retry_after(), Some(NANO));
    rig.clock.advance(NANO);
    let answer = rig.check(&limit, 2).await;
    assert_eq!(told(&answer), (true, 0, Some(2 * unit), MINUTE));
    let other = rig.limiter.check(&limit, "bo", 5).await.unwrap();
    assert!(other.is_admitted());
}

#[tokio::test]
async fn a_bucket_admits_exactly_its_burst_and_its_rate_whatever_the_rounding() {
    for rate in ["3/s", "7/1h", "11/13ms", "97/101ns", "1/36500d"] {
        let (rig, limit) = (Rig::new(), bucket(rate));
        rig.clock.advance(17 * NANO);
        assert_eq!(rig.drain(&limit).await, limit.allowance(), "{rate}");
        rig.clock.advance(rate.parse::<Rate>().unwrap().period());
        assert_eq!(rig.drain(&limit).await, limit.allowance(), "{rate}");
    }
    let rig = Rig::new();
    let bytes = Limit::bucket_with_burst("bytes", "300000000/s".parse().unwrap(), 1 << 40).unwrap();
    assert_eq!(rig.check(&bytes, 1 << 40).await.remaining(), 0);
    rig.clock.advance(10 * SECOND);
    assert_eq!(rig.check(&bytes, 0).await.remaining(), 3_000_000_000);
}

#[tokio::test]
async fn a_cost_that_can_never_fit_says_so_and_charges_nothing() {
    let (rig, limit) = (Rig::new(), bucket("5/1m"));
    let closed = Limit::window("closed", 0, Window::Day, &Calendar::utc()).unwrap();
    for cost in [6, u64::MAX] {
        let answer = rig.check(&limit, cost).await;
        assert_eq!(told(&answer), (false, 5, None, Duration::ZERO));
        assert!(answer.can_never_fit());
    }
    let both = Check::new().of(&limit, "ann", 1).of(&closed, "ann", 1);
    assert!(rig.limiter.check_all(&both).await.unwrap().can_never_fit());
    assert_eq!(rig.drain(&limit).await, 5);
    assert!(!rig.check(&limit, 5).await.can_never_fit());
}

#[tokio::test]
async fn a_changed_limit_takes_effect_at_the_next_call() {
    let rig = Rig::new();
    let burst = |it| Limit::bucket_with_burst("requests", "5/1h".parse().unwrap(), it).unwrap();
    assert_eq!(rig.drain(&bucket("5/1h")).await, 5);
    assert_eq!(rig.drain(&bucket("5/60m")).await, 0);
    assert_eq!(rig.drain(&burst(7)).await, 2);
    let lowered = rig.check(&burst(2), 1).await;
    assert_eq!(told(&lowered), (false, 0, Some(72 * MINUTE), 84 * MINUTE));
    assert!(rig.check(&burst(2), 0).await.is_admitted());
    assert_eq!(rig.drain(&bucket("8/1h")).await, 8);

    let daily = |it| Limit::window("requests", it, Window::Day, &Calendar::utc()).unwrap();
    assert_eq!(rig.drain(&daily(3)).await, 3);
    assert_eq!(rig.drain(&daily(10)).await, 7);
    assert_eq!(rig.check(&daily(4), 1).await.remaining(), 0);
}

#[tokio::test]
async fn a_check_that_is_overtaken_still_gets_the_last_unit_of_a_burst() {
    let (rig, limit) = (Rig::new(), bucket("2/1h"));
    let (other, same) = (rig.other_process(), limit.clone());
    rig.store.before_next_batch(async move {
        other.clock.advance(SECOND / 1000);
        assert!(other.check(&same, 1).await.is_admitted());
    });
    assert_eq!(rig.drain(&limit).await, 1);
}

#[tokio::test]
async fn names_and_ids_never_run_together() {
    let rig = Rig::new();
    for (name, id) in [
        ("a b", "c"),
        ("a", "b c"),
        ("a", "c"),
        ("1:a", "c"),
        ("é'%", "\\"),
    ] {
        let window = Limit::window(name, 1, Window::Day, &Calendar::utc()).unwrap();
        let bucket = Limit::bucket(name, "1/1h".parse().unwrap()).unwrap();
        let check = Check::new().of(&window, id, 1).of(&bucket, id, 1);
        assert!(rig.limiter.check_all(&check).await.unwrap().is_admitted());
    }
}

/// Another release must find what this one has stored.
#[tokio::test]
async fn the_stored_form_stays() {
    let rig = Rig::new();
    let daily = Limit::window("mail", 9, Window::Day, &Calendar::utc()).unwrap();
    let check = Check::new()
        .of(&bucket("5/1m"), "abc", 1)
        .of(&daily, "abc", 2);
    assert!(rig.limiter.check_all(&check).await.unwrap().is_admitted());
    let rows = rows(&rig.counters).await;
    assert_eq!(
        Vec::from_iter(rows.iter().map(|it| (it.id(), it.value()))),
        [
            (
                "ba7816bf 5/60000000000 {3524} 8:requests abc",
                1_798_200_012_000_000_000
            ),
            ("1798243200 day {3524} 4:mail abc", 2)
        ]
    );
}

#[tokio::test]
async fn bad_input_is_named_and_reaches_no_store() {
    let (rig, limit, rate) = (Rig::new(), bucket("5/1m"), "1/1d".parse().unwrap());
    assert_invalid(Limit::bucket("", rate), "name is empty");
    assert_invalid(Limit::bucket_with_burst("a", rate, 0), "at least 1");
    assert_invalid(Limit::bucket_with_burst("a", rate, u64::MAX), "100 years");
    let endless = Limit::window("a", u64::MAX, Window::Day, &Calendar::utc());
    assert_invalid(endless, "the limit is 9223372036854775807");

    let one = |id: &str| Check::new().of(&limit, id, 1);
    let many = (0..101).fold(Check::new(), |it, id| it.of(&limit, id, 1));
    for (check, words) in [
        (one(""), "id is empty"),
        (one("a\0"), "NUL"),
        (one(&"a".repeat(1025)), "the limit is 1024"),
        (one("a").of(&limit, "a", 2), "twice"),
        (one("a").token(""), "token is empty"),
        (many, "101 limits"),
    ] {
        assert_invalid(rig.limiter.check_all(&check).await, words);
    }
    for time in [
        SystemTime::UNIX_EPOCH - SECOND,
        SystemTime::now() + 2_000_000 * HOUR,
    ] {
        let limiter = Limiter::with_clock(&rig.counters, move || time);
        assert_invalid(limiter.check(&limit, "a", 1).await, "1970 to 2149");
    }
    assert!(
        rig.limiter
            .check_all(&Check::new())
            .await
            .unwrap()
            .is_admitted()
    );
    assert_eq!(rig.store.batches(), 0);
}

#[tokio::test]
async fn the_largest_limits_do_not_overflow() {
    let (rig, most) = (Rig::new(), i64::MAX as u64);
    rig.clock.set("2149-12-01T00:00:00Z");
    let name = "n".repeat(256);
    let fast = Limit::bucket_with_burst(&name, "1/ns".parse().unwrap(), 3 * 10_u64.pow(18));
    let large = Limit::window(&name, most, Window::Month, &Calendar::utc());
    for limit in [fast.unwrap(), large.unwrap()] {
        let check = Check::new().of(&limit, "i".repeat(1024), limit.allowance());
        assert!(rig.limiter.check_all(&check).await.unwrap().is_admitted());
        let again = rig.limiter.check_all(&check).await.unwrap();
        assert_eq!(again.retry_after(), Some(again.whole_after()));
        assert!(!again.is_admitted());
    }
}
