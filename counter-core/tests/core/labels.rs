use std::time::SystemTime;

use counter_core::{Calendar, Period, PeriodKind::*, Recent, Retention};

fn period(label: &str) -> Period {
    Period::new(label).unwrap()
}

fn range(calendar: &Calendar, from: &str, to: &str) -> Result<String, String> {
    let periods = calendar
        .range(&period(from), &period(to))
        .map_err(|it| it.to_string())?;
    Ok(Vec::from_iter(periods.iter().map(Period::as_str)).join(" "))
}

#[test]
fn only_a_calendars_own_spelling_has_a_kind() {
    for (label, kind) in [
        ("2026-12-02T05+00:00", Hour),
        ("2026-12-02T05-09:30", Hour),
        ("2024-02-29", Day),
        ("2026-W53", Week),
        ("2026-12", Month),
    ] {
        assert_eq!(period(label).kind(), Some(kind), "{label}");
    }
    let own = "2026-13 2026-02-29 2025-W53 2026-W1 +026-W01 20261202 2026-12-2 2026-12-02T05 2026-12-02T24+00:00 \
               2026-12-02t05+00:00 2026-12-02T05-00:00 bill-2026-12-15 2026-12-02T0é+0:00 日本語日本語1 2026";
    for label in own.split(' ') {
        assert_eq!(period(label).kind(), None, "{label}");
    }
}

#[test]
fn periods_compare_by_time_and_only_within_a_kind() {
    let is_before = |a, b| period(a).is_before(&period(b));
    // As text, the later of these two hours comes first.
    assert!(is_before("2024-10-27T02+02:00", "2024-10-27T02+01:00"));
    assert!(is_before("2026-W52", "2027-W01"));
    for other in [
        "2026-12-02T05+00:00",
        "2026-11",
        "2026-W01",
        "2026",
        "2026-12-03",
    ] {
        assert!(!is_before(other, "2026-12-03"), "{other}");
    }
}

#[test]
fn a_range_has_both_ends_and_every_label_between() {
    let (utc, berlin) = (
        &Calendar::utc(),
        &Calendar::in_zone("Europe/Berlin").unwrap(),
    );
    for calendar in [utc, berlin, &Calendar::in_zone("America/Adak").unwrap()] {
        assert_eq!(
            range(calendar, "2024-02-28", "2024-03-01").unwrap(),
            "2024-02-28 2024-02-29 2024-03-01"
        );
        assert_eq!(
            range(calendar, "2026-W52", "2027-W01").unwrap(),
            "2026-W52 2026-W53 2027-W01"
        );
        assert_eq!(
            range(calendar, "2026-12", "2027-02").unwrap(),
            "2026-12 2027-01 2027-02"
        );
    }
    let (from, to) = ("2024-10-27T02+02:00", "2024-10-27T03+01:00");
    assert_eq!(
        range(berlin, from, to).unwrap(),
        format!("{from} 2024-10-27T02+01:00 {to}")
    );
    let half = "2024-10-06T02+11:00";
    assert_eq!(
        range(
            &Calendar::in_zone("Australia/Lord_Howe").unwrap(),
            half,
            half
        )
        .unwrap(),
        half
    );

    for (from, to, cause) in [
        (from, to, "name the zone"),
        ("2026-12", "2026-12-31", "one kind"),
        ("2026-12", "2026-11", "ends before"),
        ("q1", "q2", "not the label"),
        ("0001-01-01", "9999-01-01", "more than 100000"),
    ] {
        let error = range(utc, from, to).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn recent_periods_end_with_the_current_one() {
    let at = SystemTime::try_from("2027-03-31T00:10Z".parse::<jiff::Timestamp>().unwrap()).unwrap();
    for (text, first) in [
        ("1h", "2027-03-31T00+00:00"),
        ("2 Days", "2027-03-30"),
        ("14w", "2026-W53"),
        ("4mo", "2026-12"),
    ] {
        let recent: Recent = text.parse().unwrap();
        let periods = Calendar::utc().last(recent, at).unwrap();
        assert_eq!(
            (periods.len(), periods[0].as_str()),
            (recent.count(), first)
        );
    }
    // A bare `m` could be minutes.
    for wrong in ["", "7", "d", "0d", "-1d", "5m", "1.5d", "100001h"] {
        assert!(wrong.parse::<Recent>().is_err(), "{wrong}");
        assert!(
            format!("views={wrong}").parse::<Retention>().is_err(),
            "{wrong}"
        );
    }
}
