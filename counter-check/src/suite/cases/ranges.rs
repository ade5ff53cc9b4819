//! Counting in several periods at once, and the questions about them.

use counter_core::{Batch, Error, ErrorKind, Key, Period, Result, Span, limits};

use crate::suite::{
    fixture::{Fixture, expect_totals, failure, is_buffered, key, let_a_moment_pass, race, write},
    mirror::{Call, Mirror},
    model::CALENDAR,
    over_time::{Call::*, totals},
    texts::{awkward, incompressible},
};

/// Each looks like a calendar's label, and most sort between two days.
const LOOKALIKES: [&str; 7] = [
    "2026-11-31",
    "2026-12-01 ",
    "2026-12-01T05",
    "2026-12-01x",
    "2025-W53",
    "2026-1",
    "20261201",
];

fn periods(labels: &[&str]) -> Result<Vec<Period>> {
    labels.iter().map(|it| Period::new(it)).collect()
}

fn days() -> Result<Vec<Period>> {
    periods(CALENDAR[1])
}

fn rows(rows: &[(&str, i64)]) -> Vec<(String, i64)> {
    rows.iter().map(|&(id, sum)| (id.into(), sum)).collect()
}

/// A period that is named twice counts once, and a key that is named twice counts twice.
pub async fn one_event_counts_in_all_its_periods_or_none(fixture: &Fixture) -> Result<()> {
    let (processes, k, days) = (fixture.open_many::<2>().await?, key("k"), days()?);
    let (first, second) = (k.in_period(&days[0]), k.in_period(&days[1]));
    race(&processes, 20, async |store, task| {
        let days = self::days()?;
        let named = [days[task % 2].clone(), days[0].clone()];
        store.record_across(&key("k"), &named, 2).await
    })
    .await?;
    let store = &processes[0];
    store.record_all(&[k.clone(), k.clone()], 1).await?;
    let too_many = Vec::from_iter((0..=limits::BATCH_OPERATIONS).map(|_| k.clone()));
    let refused = store.record_all(&too_many, 1).await;
    assert_eq!(failure(refused), Some(ErrorKind::Invalid));
    // A buffer learns of an overflow only when it flushes.
    if !is_buffered(store) {
        store.set(&k.in_period(&days[2]), i64::MAX).await?;
        let overflow = store.record_across(&k, &days, 1).await;
        assert_eq!(failure(overflow), Some(ErrorKind::Invalid));
    }
    expect_totals(&processes, &[(&k, 42), (&first, 40), (&second, 20)]).await
}

/// Each event adds 1 to every day, so any other sum has seen only a part of one. A partitioned store
/// has no snapshots, and must only come to the right sum in the end.
pub async fn a_sum_sees_an_event_whole(fixture: &Fixture) -> Result<()> {
    let processes = fixture.open_many::<2>().await?;
    race(&processes, 6, async |store, task| {
        let (days, has_no_snapshots) = (days()?, store.store().records()?.partitions().is_some());
        for _ in 0..10 {
            let_a_moment_pass().await;
            if task < 4 {
                store.record_across(&key("k"), &days, 1).await?;
                continue;
            }
            for total in store.top_over(&Span::new("n", &days), 1).await? {
                let is_whole = total.value() % days.len() as i64 == 0;
                assert!(is_whole || has_no_snapshots, "an event was torn");
            }
        }
        store.flush().await
    })
    .await?;
    let sums = totals(&processes[0], &Span::new("n", &days()?), None).await?;
    assert_eq!(sums, rows(&[("k", 160)]));
    Ok(())
}

/// Somebody who comes every day is one visitor, which no sum of the days can tell.
pub async fn uniques_over_a_range_count_each_member_once(fixture: &Fixture) -> Result<()> {
    let (store, k, days) = (fixture.open().await?, key("k"), days()?);
    let mut visits = Batch::new().join(&k, "undated");
    for day in &days {
        let today = k.in_period(day);
        visits = (visits
            .join(&today, "ann")
            .join(&today, format!("only {day}")))
        .join(&key("other").in_period(day), "stranger");
    }
    for other in periods(&[CALENDAR[0], &LOOKALIKES].concat())? {
        visits = visits.join(&k.in_period(&other), "stranger");
    }
    write(&store, visits.join(&k.in_period(&days[3]), "Ann")).await?;
    for (range, visitors) in [(0..4, 6), (1..3, 3), (0..1, 2), (0..0, 0)] {
        assert_eq!(store.distinct(&k, &days[range]).await?, visitors);
    }
    assert_eq!(store.distinct(&key("absent"), &days).await?, 0);
    Ok(())
}

/// The week's best page is the best on none of its days. Other labels between those days stay out.
pub async fn popular_this_week_sums_whole_days_only(fixture: &Fixture) -> Result<()> {
    let (store, days) = (fixture.open().await?, days()?);
    for (number, day) in days.iter().enumerate() {
        let spike = key(format!("spike {number}"));
        store.record(&spike.in_period(day), 9).await?;
    }
    store.record_across(&key("steady"), &days, 3).await?;
    let others = [CALENDAR[0], CALENDAR[2], CALENDAR[3], &LOOKALIKES].concat();
    for id in ["spike 3", "stranger"] {
        store
            .record_across(&key(id), &periods(&others)?, 99)
            .await?;
    }
    // Nothing has flushed, as a question sees its own process's adds.
    let week = Span::new("n", &days);
    let best = rows(&[("steady", 12), ("spike 0", 9), ("spike 1", 9)]);
    for count in [1, 3, 0] {
        assert_eq!(totals(&store, &week, Some(count)).await?, best[..count]);
    }
    let twice = Span::new("n", &[&days[2..], &days[2..]].concat());
    let all = rows(&[("spike 2", 9), ("spike 3", 9), ("steady", 6)]);
    assert_eq!(totals(&store, &twice, None).await?, all);
    let spikes = twice.with_prefix("spike");
    assert_eq!(totals(&store, &spikes, None).await?, all[..2]);
    assert_eq!(totals(&store, &Span::new("n", &[]), None).await?, []);
    Ok(())
}

/// One that just fits is exact, and is ranked exactly.
pub async fn a_sum_that_overflows_is_an_error(fixture: &Fixture) -> Result<()> {
    let (store, days) = (fixture.open().await?, days()?);
    let mut values = Batch::new();
    for (id, terms) in [
        ("high a", [i64::MAX - 2, 1, 0]),
        ("high b", [i64::MAX - 1, 1, 1]),
        ("low", [i64::MIN + 1, -1, -1]),
    ] {
        for (day, value) in days.iter().zip(terms) {
            values = values.set(&key(id).in_period(day), value);
        }
    }
    write(&store, values).await?;
    for prefix in ["high", "low"] {
        for top in [None, Some(3)] {
            let sums = totals(&store, &Span::new("n", &days).with_prefix(prefix), top).await;
            assert_eq!(failure(sums), Some(ErrorKind::Invalid), "{prefix}");
        }
    }
    assert_eq!(
        totals(&store, &Span::new("n", &days[..2]), Some(3)).await?,
        rows(&[
            ("high b", i64::MAX),
            ("high a", i64::MAX - 1),
            ("low", i64::MIN)
        ])
    );
    Ok(())
}

/// Nor do they come back with the counter. A written 0 does count.
pub async fn removed_counters_and_their_members_do_not_count(fixture: &Fixture) -> Result<()> {
    let (store, days) = (fixture.open().await?, days()?);
    let [first, second] = [0, 1].map(|day| key("k").in_period(&days[day]));
    let [gone, zero] = ["gone", "zero"].map(|id| key(id).in_period(&days[0]));
    let (unnamed, span) = (Key::new("m", 1)?, Span::new("n", &days));
    let joins = Batch::new().join(&first, "ann").join(&second, "bo");
    write(&store, joins.add(&gone, 7).set(&zero, 0).add(&unnamed, 1)).await?;
    let removals = Batch::new().remove(&second).remove(&gone);
    write(&store, removals.remove(&unnamed)).await?;
    assert_eq!(store.names().await?, ["n"]);
    assert_eq!(store.periods("n").await?, days[..1]);
    let sums = totals(&store, &span, None).await?;
    assert_eq!(sums, rows(&[("k", 1), ("zero", 0)]));
    assert_eq!(store.distinct(&first, &days).await?, 1);
    write(&store, Batch::new().join(&second, "ann")).await?;
    assert_eq!(store.distinct(&first, &days).await?, 1, "visitors");
    Ok(())
}

/// Hours go by their time and not by their text, and the application's own labels stay.
pub async fn a_purge_takes_only_older_periods_of_one_kind(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let mut keys = Vec::new();
    for label in [&CALENDAR.concat()[..], &LOOKALIKES, &[""]].concat() {
        for (name, id) in [("n", "a"), ("n", "b"), ("nn", "a")] {
            keys.push(Key::from_parts(name, label, id)?);
        }
    }
    let all = RecordAll(keys.clone(), 1);
    mirror.expect(&store, Call::OverTime(all)).await;
    let [hours, days, weeks, months] = CALENDAR;
    let kept = [LOOKALIKES[0], days[2], hours[1], weeks[2], months[1]];
    for kept in periods(&kept)? {
        for call in [PurgeBefore("n".into(), kept), Periods("n".into())] {
            mirror.expect(&store, Call::OverTime(call)).await;
        }
    }
    mirror.expect(&store, Call::Read(keys)).await;
    Ok(())
}

/// As a name, a label, an id and a member.
pub async fn awkward_text_stays_distinct_in_ranges(fixture: &Fixture) -> Result<()> {
    let (store, mut mirror) = (fixture.open().await?, Mirror::default());
    let (texts, mut joins) = (awkward(), Batch::new());
    let (labels, mut calls) = (periods(&texts)?, vec![Names(String::new())]);
    let sums = |name: &str, periods: &[Period], prefix: Option<&str>| Totals {
        name: name.into(),
        periods: periods.to_vec(),
        prefix: prefix.map(str::to_owned),
        top: None,
    };
    for (text, label) in texts.iter().zip(&labels) {
        let own = Key::from_parts(text, text, text)?;
        joins = (joins
            .join(&own, *text)
            .join(&key("k").in_period(label), *text))
        .add(&key(text).in_period(label), 1);
        let label = std::slice::from_ref(label);
        calls.extend([sums(text, label, Some(text)), Distinct(own, label.into())]);
    }
    let longest = Key::from_parts(
        &incompressible(limits::NAME_BYTES, 'a'),
        &incompressible(limits::PERIOD_BYTES, 'a'),
        &incompressible(limits::ID_BYTES, 'a'),
    )?;
    let (name, label, id) = longest.parts();
    calls.push(sums(name, &periods(&[label])?, Some(id)));
    mirror
        .expect(&store, Call::Apply(joins.add(&longest, 1)))
        .await;
    let every_other = Vec::from_iter(labels.iter().step_by(2).cloned());
    calls.extend([sums("n", &every_other, None), Periods("n".into())]);
    calls.push(Distinct(key("k"), labels));
    for call in calls {
        mirror.expect(&store, Call::OverTime(call)).await;
    }
    Ok(())
}

/// A long range is answered. A visitor's error ends a list, and harms no later call.
pub async fn bad_ranges_are_invalid(fixture: &Fixture) -> Result<()> {
    let store = fixture.open().await?;
    let labels = (0..=limits::RANGE_PERIODS).map(|it| Period::new(&it.to_string()));
    let too_many = labels.collect::<Result<Vec<_>>>()?;
    let (most, [a, b]) = (&too_many[..2_000], ["a", "b"].map(key));
    let joins = [&a, &b].map(|key| key.in_period(&most[0]));
    let joins = Batch::new().join(&joins[0], "ann").join(&joins[1], "ann");
    write(&store, joins).await?;
    let span = Span::new("n", &most[..1]);
    let failures = [
        failure(store.top_over(&Span::new("n", &too_many), 1).await),
        failure(store.distinct(&a, &too_many).await),
        failure(store.top_over(&Span::new("", &most[..1]), 1).await),
        failure(store.top_over(&Span::new("n\0", &most[..1]), 1).await),
        failure(store.top_over(&span.clone().with_prefix("\0"), 1).await),
        failure(store.top_over(&span, limits::SCAN_ROWS + 1).await),
        failure(store.periods("").await),
    ];
    assert_eq!(failures, [Some(ErrorKind::Invalid); 7]);

    let mut visits = 0;
    let refuse = |_| {
        visits += 1;
        Err(Error::new(ErrorKind::Overloaded, "the visitor is full"))
    };
    let ended = failure(store.list_over(&span, refuse).await);
    assert_eq!((ended, visits), (Some(ErrorKind::Overloaded), 1));
    let sums = totals(&store, &Span::new("n", most), None).await?;
    assert_eq!(sums, rows(&[("a", 1), ("b", 1)]));
    assert_eq!(store.distinct(&a, most).await?, 1);
    Ok(())
}
