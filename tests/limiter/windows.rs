//! Windows of the calendar, and several limits in one check.

use std::time::Duration;

use counter_store::{
    Calendar,
    limiter::{Check, Limit, Window},
};

use crate::rig::*;

#[tokio::test]
async fn a_window_is_whole_again_at_its_end_and_no_sooner() {
    use Window::*;
    for (zone, window, now, end) in [
        (
            "UTC",
            Second,
            "2026-12-25T12:00:00.25Z",
            "2026-12-25T12:00:01Z",
        ),
        (
            "UTC",
            Minute,
            "2026-12-25T12:00:00Z",
            "2026-12-25T12:01:00Z",
        ),
        (
            "Asia/Kathmandu",
            Hour,
            "2026-12-25T12:10+05:45",
            "2026-12-25T13:00+05:45",
        ),
        // Clocks go back, so that an hour comes twice and the day has 25.
        (
            "Europe/Berlin",
            Hour,
            "2026-10-25T02:30+02:00",
            "2026-10-25T02:00+01:00",
        ),
        (
            "Europe/Berlin",
            Day,
            "2026-10-25T00:00+02:00",
            "2026-10-26T00:00+01:00",
        ),
        // They go forward at a quarter to the hour, and at midnight.
        (
            "Pacific/Chatham",
            Hour,
            "2026-09-27T02:10+12:45",
            "2026-09-27T03:45+13:45",
        ),
        (
            "America/Havana",
            Day,
            "2026-03-07T12:00-05:00",
            "2026-03-08T01:00-04:00",
        ),
        // They went back across midnight, and a whole day was left out.
        (
            "America/St_Johns",
            Day,
            "2010-11-06T23:30-03:30",
            "2010-11-08T00:00-03:30",
        ),
        (
            "Pacific/Apia",
            Day,
            "2011-12-29T12:00-10:00",
            "2011-12-31T00:00+14:00",
        ),
        ("UTC", Week, "2026-12-28T00:00Z", "2027-01-04T00:00Z"),
        (
            "Asia/Shanghai",
            Week,
            "2026-12-27T23:59+08:00",
            "2026-12-28T00:00+08:00",
        ),
        ("UTC", Month, "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        (
            "America/New_York",
            Month,
            "2026-12-31T20:00-05:00",
            "2027-01-01T00:00-05:00",
        ),
    ] {
        let rig = Rig::new();
        let limit = Limit::window("calls", 3, window, &Calendar::in_zone(zone).unwrap()).unwrap();
        rig.clock.set(end);
        let end = rig.clock.now();
        rig.clock.set(now);
        let left = end.duration_since(rig.clock.now()).unwrap();

        let (first, second) = (rig.check(&limit, 2).await, rig.check(&limit, 2).await);
        assert_eq!(told(&first), (true, 1, Some(left), left), "{zone} {now}");
        assert_eq!(told(&second), (false, 1, Some(left), left));
        rig.clock.advance(left - NANO);
        assert_eq!(rig.drain(&limit).await, 1, "{zone} {now}");
        rig.clock.advance(NANO);
        assert_eq!(rig.drain(&limit).await, 3, "{zone} {now}");
    }
}

#[tokio::test]
async fn windows_that_end_together_count_apart() {
    let rig = Rig::new();
    rig.clock.set("2026-05-31T23:59:59Z");
    for window in [Window::Second, Window::Day, Window::Week, Window::Month] {
        let limit = Limit::window("calls", 2, window, &Calendar::utc()).unwrap();
        assert_eq!(rig.drain(&limit).await, 2);
    }
}

#[tokio::test]
async fn several_limits_are_charged_together_or_not_at_all() {
    let (rig, requests) = (Rig::new(), bucket("2/s"));
    let words = Limit::window("words", 100, Window::Month, &Calendar::utc()).unwrap();
    let check = async |cost| {
        let check = Check::new()
            .of(&requests, "ann", 1)
            .of(&words, "team", cost);
        let answer = rig.limiter.check_all(&check).await.unwrap();
        let remaining = Vec::from_iter(answer.standings().iter().map(|it| it.remaining()));
        (
            answer.is_admitted(),
            remaining,
            answer.retry_after().unwrap(),
        )
    };
    let month_left = (6 * 24 + 12) * HOUR;
    assert_eq!(check(40).await, (true, vec![1, 60], Duration::ZERO));
    assert_eq!(check(61).await, (false, vec![1, 60], month_left));
    assert_eq!(check(10).await, (true, vec![0, 50], SECOND / 2));
    assert_eq!(check(10).await, (false, vec![0, 50], SECOND / 2));
    // The bucket refuses first, but the wait is that of the limit which takes longer.
    assert_eq!(check(51).await, (false, vec![0, 50], month_left));
    rig.clock.advance(SECOND);
    assert_eq!(check(50).await, (true, vec![1, 0], month_left - SECOND));
}
