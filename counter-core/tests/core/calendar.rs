use std::time::{Duration, SystemTime};

use counter_core::{Calendar, Period, Result};

use crate::complaint;

type Unit = fn(&Calendar, SystemTime) -> Result<Period>;

fn utc(time: &str) -> SystemTime {
    let time: jiff::Timestamp = format!("{time}Z").parse().unwrap();
    SystemTime::try_from(time).unwrap()
}

/// The labels just before this moment in UTC, and at it.
fn around(zone: &str, unit: Unit, time: &str) -> [String; 2] {
    let (calendar, at) = (Calendar::in_zone(zone).unwrap(), utc(time));
    [at - Duration::from_nanos(1), at].map(|at| unit(&calendar, at).unwrap().to_string())
}

#[test]
fn the_hour_that_repeats_has_two_labels() {
    let berlin = around("Europe/Berlin", Calendar::hour, "2024-10-27T01:00");
    assert_eq!(berlin, ["2024-10-27T02+02:00", "2024-10-27T02+01:00"]);
    let by_half = around("Australia/Lord_Howe", Calendar::hour, "2024-04-06T15:00");
    assert_eq!(by_half, ["2024-04-07T01+11:00", "2024-04-07T01+10:30"]);
}

#[test]
fn skipped_hours_and_days_have_no_label() {
    let berlin = around("Europe/Berlin", Calendar::hour, "2024-03-31T01:00");
    assert_eq!(berlin, ["2024-03-31T01+01:00", "2024-03-31T03+02:00"]);
    let no_midnight = around("America/Sao_Paulo", Calendar::hour, "2018-11-04T03:00");
    assert_eq!(no_midnight, ["2018-11-03T23-03:00", "2018-11-04T01-02:00"]);
    let no_friday = around("Pacific/Apia", Calendar::day, "2011-12-30T10:00");
    assert_eq!(no_friday, ["2011-12-29", "2011-12-31"]);
}

#[test]
fn a_day_has_as_many_hours_as_the_clock_gives_it() {
    let berlin = Calendar::in_zone("Europe/Berlin").unwrap();
    let start = utc("2024-03-01T00:00");
    let hours = (0..366 * 24).map(|hour| start + Duration::from_secs(hour * 3600));
    let days: Vec<Period> = hours.map(|at| berlin.day(at).unwrap()).collect();
    let length = |day| days.iter().filter(|it| it.as_str() == day).count();
    let lengths = ["2024-03-31", "2024-04-01", "2024-10-27"].map(length);
    assert_eq!(lengths, [23, 24, 25]);
}

#[test]
fn periods_turn_by_the_local_clock() {
    let hour = around("Asia/Kathmandu", Calendar::hour, "2024-06-01T00:15");
    assert_eq!(hour, ["2024-06-01T05+05:45", "2024-06-01T06+05:45"]);
    let leap_day = around("Asia/Shanghai", Calendar::day, "2024-02-29T16:00");
    assert_eq!(leap_day, ["2024-02-29", "2024-03-01"]);
    let week = around("Asia/Shanghai", Calendar::week, "2024-03-03T16:00");
    assert_eq!(week, ["2024-W09", "2024-W10"]);
    let month = around("America/Los_Angeles", Calendar::month, "2025-01-01T08:00");
    assert_eq!(month, ["2024-12", "2025-01"]);
}

#[test]
fn a_week_belongs_to_the_year_of_its_thursday() {
    for (time, labels) in [
        ("2021-01-01T00:00", ["2020-W53", "2020-W53"]),
        ("2021-01-04T00:00", ["2020-W53", "2021-W01"]),
        ("2024-12-30T00:00", ["2024-W52", "2025-W01"]),
        ("2027-01-04T00:00", ["2026-W53", "2027-W01"]),
    ] {
        assert_eq!(around("UTC", Calendar::week, time), labels);
    }
}

#[test]
fn times_before_1970_round_down() {
    let hours = around("UTC", Calendar::hour, "1970-01-01T00:00");
    assert_eq!(hours, ["1969-12-31T23+00:00", "1970-01-01T00+00:00"]);
}

#[test]
fn a_zone_may_be_typed_in_any_case() {
    let hours = |zone| around(zone, Calendar::hour, "2024-06-01T00:00");
    assert_eq!(hours("asia/shanghai"), hours("Asia/Shanghai"));
}

#[test]
fn an_unknown_zone_or_a_far_time_is_an_error() {
    for zone in ["Mars/Olympus", "Europe", ""] {
        let message = format!("unknown time zone {zone:?}");
        assert_eq!(complaint(Calendar::in_zone(zone)), message);
    }
    // Milliseconds taken for seconds.
    let far = Duration::from_secs(1_798_241_400_000);
    for at in [SystemTime::UNIX_EPOCH + far, SystemTime::UNIX_EPOCH - far] {
        let message = "the time is outside the calendar's range";
        assert_eq!(complaint(Calendar::utc().day(at)), message);
    }
}
