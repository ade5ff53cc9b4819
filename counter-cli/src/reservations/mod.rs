//! `reserve`, `commit`, `cancel` and `reservations`.

mod listing;
mod search;

use std::slice;

use anyhow::Result;
use counter_store::{Batch, Counters, Key, Reason};
use serde_json::json;

use crate::{
    arguments::{ReservationCommand, Reserve},
    output::{Output, Report},
    stderr,
};

pub async fn run(
    counters: &Counters,
    command: ReservationCommand,
    output: &mut Output,
) -> Result<Report> {
    match command {
        ReservationCommand::Reserve(options) => reserve(counters, options).await,
        ReservationCommand::Commit {
            counter,
            amount,
            reservation,
        } => commit(counters, counter.key()?, &reservation, amount).await,
        ReservationCommand::Cancel {
            counter,
            reservation,
        } => cancel(counters, counter.key()?, &reservation).await,
        ReservationCommand::Reservations { name, cancel_all } => match cancel_all {
            true => listing::cancel_all(counters, name.as_deref()).await,
            false => listing::print(counters, name.as_deref(), output).await,
        },
    }
}

async fn reserve(counters: &Counters, options: Reserve) -> Result<Report> {
    let (key, id) = (options.counter.key()?, options.reservation.as_str());
    let (amount, cap, ttl) = (options.amount, options.cap, options.ttl);
    let batch = match options.charge_on_expiry {
        true => Batch::new().reserve_charging(&key, id, amount, cap, ttl),
        false => Batch::new().reserve(&key, id, amount, cap, ttl),
    };
    let mut outcome = counters.apply(batch).await?;
    let is_repeat = outcome.reason() == Some(Reason::AlreadyReserved);
    if is_repeat {
        // It may be about to expire, and the script counts on its whole time.
        outcome = counters.apply(Batch::new().extend(&key, id, ttl)).await?;
    }
    let (value, held) = (
        outcome.value(),
        outcome.reading(&key).map_or(0, |it| it.held()),
    );
    let remaining = cap.saturating_sub(value).saturating_sub(held).max(0);
    let json = json!({
        "value": value,
        "held": held,
        "remaining": remaining,
        "refused": outcome.reason().map(Reason::code),
        "replay": is_repeat,
    });
    let explain = |reason| match reason {
        Reason::ReservationEnded => format!("{reason}; new work needs a new id after --as"),
        _ => reason.to_string(),
    };
    Ok(Report {
        refusal: outcome.reason().map(explain),
        ..Report::new(remaining, json)
    })
}

async fn commit(
    counters: &Counters,
    mut key: Key,
    id: &str,
    amount: Option<i64>,
) -> Result<Report> {
    let mut outcome = counters.commit(slice::from_ref(&key), id, amount).await?;
    if outcome.reason() == Some(Reason::NotReserved)
        && let Some(reserved) = search::in_other_periods(counters, &key, id).await?
    {
        key = reserved;
        outcome = counters.commit(slice::from_ref(&key), id, amount).await?;
    }
    if outcome.is_late() {
        stderr::say(format_args!(
            "warning: the commit is late; it counts, but the reservation had expired, so the cap may be passed"
        ));
    }
    let json = json!({
        "value": outcome.value(),
        "period": key.period(),
        "late": outcome.is_late(),
        "refused": outcome.reason().map(Reason::code),
        "replay": outcome.is_replay(),
    });
    let explain = |reason| match reason {
        Reason::ReservationEnded => "the reservation was cancelled, so nothing was counted".into(),
        _ => format!("{reason} on {key}, or it ended too long ago, so nothing was counted"),
    };
    Ok(Report {
        refusal: outcome.reason().map(explain),
        ..Report::new(outcome.value(), json)
    })
}

async fn cancel(counters: &Counters, mut key: Key, id: &str) -> Result<Report> {
    // A cancel in the wrong period would succeed, and leave the reservation open.
    if !search::has_reservation(counters, &key, id).await? {
        key = (search::in_other_periods(counters, &key, id).await?).unwrap_or(key);
    }
    counters.cancel(slice::from_ref(&key), id).await?;
    Ok(Report {
        json: Some(json!({"period": key.period()})),
        ..Report::default()
    })
}
