//! The commands that act on one counter.

use anyhow::Result;
use counter_store::{Action, Batch, Counters, Entry, Reading, Reason};
use serde_json::json;

use crate::{arguments::OneCommand, listing, output::Report};

pub async fn run(counters: &Counters, command: OneCommand) -> Result<Report> {
    let quiet = matches!(command, OneCommand::Set { .. } | OneCommand::Remove(_));
    let mut batch = Batch::new();
    let (counter, action) = match command {
        OneCommand::Get { counter, units } if units.held => {
            let key = counter.key()?;
            let entry = counters.entry(&key).await?;
            let entry = entry.unwrap_or_else(|| Entry::new(key, 0));
            return Ok(listing::amounts(&entry, &units).report());
        }
        OneCommand::Get { counter, .. } => {
            let reading = counters.read(&counter.key()?).await?;
            let json = json!({"value": reading.value(), "exists": reading.exists()});
            return Ok(Report::new(reading.value(), json));
        }
        OneCommand::Add {
            counter,
            delta,
            cap,
            floor,
            token,
        } => {
            batch = token.into_iter().fold(batch, Batch::token);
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
    let outcome = counters.apply(batch.then(&counter.key()?, action)).await?;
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
