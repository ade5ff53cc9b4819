//! Series, amounts and bulk work on members.

use std::time::{Duration, SystemTime};

use counter_store::{Calendar, ErrorKind, Key, MinorUnits, Period, Reason, Selection, connect};

fn at(text: &str) -> SystemTime {
    text.parse::<jiff::Timestamp>().unwrap().try_into().unwrap()
}

fn labels(periods: counter_store::Result<Vec<Period>>) -> Vec<String> {
    periods.unwrap().iter().map(Period::to_string).collect()
}

#[test]
fn ranges_have_each_period_once_when_clocks_change() {
    let berlin = Calendar::in_zone("Europe/Berlin").unwrap();
    assert_eq!(
        labels(berlin.hours(at("2026-10-24T23:59Z")..=at("2026-10-25T02:00Z"))),
        [
            "2026-10-25T01+02:00",
            "2026-10-25T02+02:00",
            "2026-10-25T02+01:00",
            "2026-10-25T03+01:00"
        ]
    );
    let spring = ["2026-03-28", "2026-03-29", "2026-03-30"];
    assert_eq!(
        labels(berlin.days(at("2026-03-28T22:30Z")..=at("2026-03-29T22:00Z"))),
        spring
    );
    assert_eq!(labels(berlin.last_days(3, at("2026-03-29T22:00Z"))), spring);
    let winter = at("2026-12-27T22:00Z")..=at("2027-01-04T00:00Z");
    assert_eq!(
        labels(berlin.weeks(winter)),
        ["2026-W52", "2026-W53", "2027-W01"]
    );
    let months = berlin.months(at("2026-01-31T12:00Z")..=at("2026-03-01T00:00Z"));
    assert_eq!(labels(months), ["2026-01", "2026-02", "2026-03"]);
    assert!(berlin.yesterday().unwrap() < berlin.today().unwrap());
}

#[test]
fn a_backward_or_endless_range_is_refused() {
    let (utc, now) = (Calendar::utc(), at("2026-12-25T00:00Z"));
    assert!(utc.days(now..=now - Duration::from_secs(1)).is_err());
    assert!(utc.last_days(usize::MAX, now).is_err());
    let error = utc.days(now..=at("9000-01-01T00:00Z")).unwrap_err();
    assert_eq!(error.message(), "the range has more than 100000 periods");
}

#[tokio::test]
async fn a_series_has_zeros_for_quiet_days_and_a_sum_never_wraps() {
    let counters = connect("memory://").await.unwrap();
    let views = Key::new("views", 42).unwrap();
    let days = Calendar::utc()
        .last_days(3, at("2026-12-25T12:00Z"))
        .unwrap();
    counters.add(&views.in_period(&days[0]), 5).await.unwrap();
    counters.add(&views.in_period(&days[2]), 2).await.unwrap();
    assert_eq!(counters.series(&views, &days).await.unwrap(), [5, 0, 2]);
    assert_eq!(counters.sum(&views, &days).await.unwrap(), 7);
    counters
        .set(&views.in_period(&days[1]), i64::MAX)
        .await
        .unwrap();
    let error = counters.sum(&views, &days).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[test]
fn amounts_convert_exactly_or_not_at_all() {
    let cents = MinorUnits::new(2).unwrap();
    for (amount, units) in [
        ("0.29", 29),
        ("-.5", -50),
        ("+7.", 700),
        ("1.2300", 123),
        ("-0", 0),
    ] {
        assert_eq!(cents.parse(amount).unwrap(), units, "{amount}");
    }
    for amount in [
        "",
        ".",
        "-",
        "1.005",
        "1,50",
        "1e3",
        " 1",
        "--1",
        "1.-5",
        "92233720368547758.08",
    ] {
        assert!(cents.parse(amount).is_err(), "{amount}");
    }
    assert_eq!(cents.format(i64::MIN), "-92233720368547758.08");
    for decimals in [0, 1, 2, 18] {
        let scale = MinorUnits::new(decimals).unwrap();
        for units in [i64::MIN, -100, -1, 0, 7, 1_000, i64::MAX] {
            assert_eq!(scale.parse(&scale.format(units)).unwrap(), units);
        }
    }
    assert!(MinorUnits::new(19).is_err());
}

#[tokio::test]
async fn imported_members_cannot_join_again_and_do_not_raise_the_value() {
    let counters = connect("memory://").await.unwrap();
    let entrants = Key::new("entrants", 7).unwrap();
    counters.set(&entrants, 3).await.unwrap();
    assert!(
        counters
            .import_members(&entrants, &["a", ""])
            .await
            .is_err()
    );
    assert_eq!(
        counters
            .import_members(&entrants, &["a", "b", "a"])
            .await
            .unwrap(),
        2
    );
    assert_eq!(
        counters
            .import_members(&entrants, &["b", "c"])
            .await
            .unwrap(),
        1
    );
    let again = counters.join(&entrants, "c").await.unwrap();
    assert_eq!(
        (again.reason(), again.value()),
        (Some(Reason::AlreadyMember), 3)
    );
}

#[tokio::test]
async fn purging_members_keeps_the_counts_and_other_periods() {
    let counters = connect("memory://").await.unwrap();
    let [old, new] = ["old", "new"].map(|label| Period::new(label).unwrap());
    let key = |id: u32, period| Key::new("visitors", id).unwrap().in_period(period);
    for key in (0..1_500).map(|id| key(id, &old)).chain([key(0, &new)]) {
        assert!(counters.join(&key, "u").await.unwrap().is_applied());
    }
    let selection = Selection::new("visitors").in_period(&old);
    // Spawned, to show that the call can be.
    let handle = counters.clone();
    let purged = tokio::spawn(async move { handle.purge_members(&selection).await });
    assert_eq!(purged.await.unwrap().unwrap(), 1_500);
    assert_eq!(
        counters.join(&key(999, &old), "u").await.unwrap().value(),
        2
    );
    assert!(
        !counters
            .join(&key(0, &new), "u")
            .await
            .unwrap()
            .is_applied()
    );
}
