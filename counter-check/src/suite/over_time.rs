//! The calls about periods and feeds, each made on a store and on the model.

use counter_core::{Batch, Changes, Consumer, Counters, Feed, Key, Period, Result, Span, Total};

use super::{
    fixture::is_buffered,
    model::Model,
    verdict::{Verdict, answered, same, unless_invalid},
};

/// A counter with its value, unless it has been removed.
pub(super) type Change = (Key, Option<i64>);

#[derive(Clone, Debug)]
pub(super) enum Call {
    RecordAll(Vec<Key>, i64),
    RecordAcross(Key, Vec<Period>, i64),
    /// Only those that start with this text are compared, as other runs share the store.
    Names(String),
    Periods(String),
    Totals {
        name: String,
        periods: Vec<Period>,
        prefix: Option<String>,
        top: Option<usize>,
    },
    Distinct(Key, Vec<Period>),
    PurgeBefore(String, Period),
    /// Opens a feed for one whole round.
    Poll {
        consumer: Consumer,
        periods: Option<Vec<Period>>,
        acknowledges: bool,
    },
    /// Only those whose names start with this text are compared.
    Consumers(String),
    DeleteConsumer(Consumer),
}

pub(super) async fn check(model: &mut Model, store: &Counters, call: &Call) -> Verdict {
    match call {
        Call::RecordAll(keys, delta) => {
            let mut parts = store.partitions().split(keys.clone(), |key| key);
            // A call without keys has no part, and must be made too.
            parts.entry(0).or_default();
            for keys in parts.values() {
                record(model, store, keys, *delta, store.record_all(keys, *delta)).await?;
            }
            Ok(())
        }
        Call::RecordAcross(key, periods, delta) => {
            let mut keys = vec![key.clone()];
            for other in periods.iter().map(|it| key.in_period(it)) {
                if !keys.contains(&other) {
                    keys.push(other);
                }
            }
            let call = store.record_across(key, periods, *delta);
            record(model, store, &keys, *delta, call).await
        }
        Call::Names(start) => {
            let mut names = answered(store.names().await)?;
            names.retain(|name| name.starts_with(start));
            same(names, model.names())
        }
        Call::Periods(name) => same(answered(store.periods(name).await)?, model.periods(name)),
        Call::Totals {
            name,
            periods,
            prefix,
            top,
        } => {
            let span = prefix
                .iter()
                .fold(Span::new(name, periods), Span::with_prefix);
            let answer = unless_invalid(totals(store, &span, *top).await)?;
            let prefix = prefix.as_deref().unwrap_or_default();
            let terms = model.terms(name, periods, prefix);
            if answer.is_none() && terms.values().any(|it| overflows_in_some_order(it)) {
                return Ok(());
            }
            same(answer, model.totals(name, periods, prefix, *top))
        }
        Call::Distinct(key, periods) => same(
            answered(store.distinct(key, periods).await)?,
            model.distinct(key, periods),
        ),
        Call::PurgeBefore(name, period) => same(
            unless_invalid(store.purge_before(name, period).await)?,
            model.purge_before(name, period),
        ),
        Call::Poll {
            consumer,
            periods,
            acknowledges,
        } => {
            let expected = model.poll(consumer, periods.as_deref());
            if *acknowledges {
                model.acknowledge(consumer, &expected);
            }
            let delivered = poll(store, consumer, periods.as_deref(), *acknowledges).await;
            same(answered(delivered)?, expected)
        }
        Call::Consumers(start) => {
            let all = answered(store.consumers().await)?;
            let mut listed = Vec::from_iter(all.iter().map(|it| it.consumer().clone()));
            listed.retain(|it| it.name().starts_with(start));
            same(listed, model.consumers())
        }
        Call::DeleteConsumer(consumer) => same(
            answered(store.delete_consumer(consumer).await)?,
            model.delete_consumer(consumer),
        ),
    }
}

async fn record(
    model: &mut Model,
    store: &Counters,
    keys: &[Key],
    delta: i64,
    call: impl Future<Output = Result<()>>,
) -> Verdict {
    let adds = keys.iter().fold(Batch::new(), |all, it| all.add(it, delta));
    let expected = model.apply(&adds).map(drop);
    // A buffer learns of an overflow only when it flushes.
    if expected.is_none() && is_buffered(store) {
        return Ok(());
    }
    same(unless_invalid(call.await)?, expected)
}

/// A store that sums in 64 bits may then refuse, even if the sum fits or is not among the top.
fn overflows_in_some_order(values: &[i64]) -> bool {
    let sum = |sign: i64| {
        let mut alike = values.iter().filter(|it| it.signum() == sign);
        alike.try_fold(0_i64, |sum, it| sum.checked_add(*it))
    };
    sum(1).is_none() || sum(-1).is_none()
}

/// What `top_over` or `list_over` gives.
pub(super) async fn totals(
    store: &Counters,
    span: &Span,
    top: Option<usize>,
) -> Result<Vec<(String, i64)>> {
    let mut totals = Vec::new();
    if let Some(count) = top {
        totals = store.top_over(span, count).await?;
    } else {
        let keep = |total| {
            totals.push(total);
            Ok(())
        };
        store.list_over(span, keep).await?;
    }
    let row = |it: &Total| (it.id().to_owned(), it.value());
    Ok(totals.iter().map(row).collect())
}

pub(super) fn values(changes: &Changes) -> Vec<Change> {
    let readings = changes.readings().iter();
    readings
        .map(|(key, it)| (key.clone(), it.exists().then_some(it.value())))
        .collect()
}

/// The rest of a round, in the order of its delivery.
pub(super) async fn round(feed: &mut Feed, acknowledges: bool) -> Result<Vec<Change>> {
    let mut delivered = Vec::new();
    while let Some(changes) = feed.next_changes().await? {
        delivered.extend(values(&changes));
        if acknowledges {
            changes.acknowledge().await?;
        }
    }
    Ok(delivered)
}

async fn poll(
    store: &Counters,
    consumer: &Consumer,
    periods: Option<&[Period]>,
    acknowledges: bool,
) -> Result<Vec<Change>> {
    // A feed sees committed values.
    store.flush().await?;
    let feed = store.feed(consumer).await?;
    let mut feed = periods.into_iter().fold(feed, Feed::in_periods);
    let delivered = round(&mut feed, acknowledges).await?;
    feed.close().await.map(|()| delivered)
}
