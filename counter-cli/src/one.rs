//! The commands that act on one counter.

use std::time::SystemTime;

use anyhow::Result;
use counter_store::{Action, Batch, Calendar, Counters, Entry, Error, Key, Reading, Reason};
use serde_json::json;

use crate::{
    arguments::{OneCommand, Units},
    listing,
    output::{Output, Report},
    over_time,
};

pub async fn run(counters: &Counters, command: OneCommand, output: &mut Output) -> Result<Report> {
    let quiet = matches!(command, OneCommand::Set { .. } | OneCommand::Remove(_));
    let (mut batch, mut kinds, mut calendar) = (Batch::new(), Vec::new(), Calendar::utc());
    let (counter, action) = match command {
        OneCommand::Get {
            counter,
            units,
            range,
            series,
        } => {
            let key = counter.key()?;
            return match range.periods()? {
                Some(periods) => {
                    units.refuse_for_a_range()?;
                    over_time::get(counters, &key, &periods, series, output).await
                }
                None if series => {
                    Err(Error::invalid("--series needs a range: give --from or --last").into())
                }
                None => get(counters, key, &units).await,
            };
        }
        OneCommand::Add {
            counter,
            delta,
            cap,
            floor,
            token,
            per,
        } => {
            batch = token.into_iter().fold(batch, Batch::token);
            (kinds, calendar) = (per.kinds(), per.zone.calendar()?);
            (counter, Action::Add { delta, floor, cap })
        }
        OneCommand::Set { counter, value } => (counter, Action::Set { value }),
        OneCommand::Remove(counter) => (counter, Action::Remove),
        OneCommand::Join {
            counter,
            member,
            cap,
        } => (counter, Action::Join { member, cap }),
        OneCommand::Leave { counter, member } => (counter, Action::Leave { member }),
    };
    let (key, now) = (counter.key()?, SystemTime::now());
    if kinds.is_empty() {
        kinds.push(None);
    }
    for kind in kinds {
        let period = kind.map(|kind| calendar.period(kind, now)).transpose()?;
        batch = batch.then(
            &period.map_or_else(|| key.clone(), |it| key.in_period(&it)),
            action.clone(),
        );
    }
    let outcome = counters.apply(batch).await?;
    Ok(Report {
        text: (!quiet).then(|| outcome.value().to_string()),
        json: Some(json!({
            "value": outcome.value(),
            "refused": outcome.reason().map(Reason::code),
            "replay": outcome.is_replay(),
        })),
        refusal: outcome.reason().map(|reason| reason.to_string()),
    })
}

async fn get(counters: &Counters, key: Key, units: &Units) -> Result<Report> {
    if units.held {
        let entry = counters.entry(&key).await?;
        return Ok(listing::amounts(&entry.unwrap_or_else(|| Entry::new(key, 0)), units).report());
    }
    let reading = counters.read(&key).await?;
    let json = json!({"value": reading.value(), "exists": reading.exists()});
    Ok(Report::new(reading.value(), json))
}

pub async fn look_up(counters: &Counters, token: &str) -> Result<Report> {
    let Some(first) = counters.token_use(token).await? else {
        return Ok(Report::new("unused, or forgotten", json!({"used": false})));
    };
    let values = Vec::from_iter(first.readings().iter().map(Reading::value));
    let refused = first.refusal().map(|it| it.reason().code());
    Ok(Report::new(
        first,
        json!({"used": true, "refused": refused, "values": values}),
    ))
}
