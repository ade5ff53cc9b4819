//! The commands that ask about several periods, or follow what changes.

use std::io::Write;

use anyhow::{Result, bail};
use counter_store::{Consumer, Counters, Error, Key, Period, Span};
use serde_json::json;

use crate::{
    arguments::TimeCommand,
    bars,
    output::{Columns, Output, Report},
};

pub async fn run(counters: &Counters, command: TimeCommand, output: &mut Output) -> Result<Report> {
    match command {
        TimeCommand::Distinct { counter, range } => {
            let periods = range
                .periods()?
                .or(counter.named.period()?.map(|it| vec![it]));
            let count = counters
                .distinct(&counter.key()?, &periods.unwrap_or_default())
                .await?;
            return Ok(Report::new(count, json!({"members": count})));
        }
        TimeCommand::Names => {
            for name in counters.names().await? {
                Columns::default().and("name", name).print(output)?;
            }
        }
        TimeCommand::Periods { name } => {
            for period in counters.periods(&name).await? {
                Columns::default()
                    .and("period", period.as_str())
                    .print(output)?;
            }
        }
        TimeCommand::Changes {
            named,
            consumer,
            range,
        } => {
            let periods = range.periods()?.or(named.period()?.map(|it| vec![it]));
            changes(
                counters,
                &Consumer::new(&named.name, &consumer)?,
                periods,
                output,
            )
            .await?;
        }
        TimeCommand::Consumers {
            name: Some(name),
            delete: Some(id),
        } => {
            if !counters
                .delete_consumer(&Consumer::new(&name, &id)?)
                .await?
            {
                bail!(Error::invalid(format!("{name:?} has no consumer {id:?}")));
            }
        }
        TimeCommand::Consumers { name, .. } => {
            let all = counters.consumers().await?.into_iter();
            for status in all.filter(|it| {
                name.as_ref()
                    .is_none_or(|name| name == it.consumer().name())
            }) {
                let (consumer, state) = (
                    status.consumer(),
                    if status.is_open() { "open" } else { "idle" },
                );
                let named = Columns::default()
                    .and("name", consumer.name())
                    .and("consumer", consumer.id());
                named
                    .and("state", state)
                    .and("idle_seconds", status.idle().as_secs())
                    .print(output)?;
            }
        }
    }
    Ok(Report::default())
}

async fn changes(
    counters: &Counters,
    consumer: &Consumer,
    periods: Option<Vec<Period>>,
    output: &mut Output,
) -> Result<()> {
    counters.flush().await?;
    let mut feed = counters.feed(consumer).await?;
    if let Some(periods) = periods {
        feed = feed.in_periods(&periods);
    }
    let printed = async {
        while let Some(changes) = feed.next_changes().await? {
            for (key, reading) in changes.readings() {
                let place = Columns::default()
                    .and("period", key.period())
                    .and("id", key.id());
                place
                    .and("value", reading.exists().then_some(reading.value()))
                    .print(output)?;
            }
            output.raw().flush()?;
            changes.acknowledge().await?;
        }
        anyhow::Ok(())
    };
    let printed = printed.await;
    // Even after a failure, or the next run would have to wait for the lease.
    printed.and(feed.close().await.map_err(Into::into))
}

pub async fn get(
    counters: &Counters,
    key: &Key,
    periods: &[Period],
    is_series: bool,
    output: &mut Output,
) -> Result<Report> {
    if !is_series {
        let sum = counters.sum(key, periods).await?;
        return Ok(Report::new(sum, json!({"value": sum})));
    }
    let values = counters.series(key, periods).await?;
    bars::print(
        "period",
        &Vec::from_iter(periods.iter().map(Period::as_str).zip(values)),
        output,
    )?;
    Ok(Report::default())
}

pub async fn list(counters: &Counters, span: &Span, output: &mut Output) -> Result<Report> {
    let mut printed = Ok(());
    let print = |total: counter_store::Total| {
        let (id, value) = (total.id(), total.value());
        printed = output.line(
            format_args!("{id}\t{value}"),
            || json!({"id": id, "value": value}),
        );
        // The cause is told below.
        (printed.as_ref().copied()).map_err(|_| Error::closed())
    };
    let listed = counters.list_over(span, print).await;
    printed?;
    Ok(listed.map(|()| Report::default())?)
}
