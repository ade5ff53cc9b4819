//! `counter reservations`.

use anyhow::Result;
use counter_store::{Batch, Counters, OnExpiry, OpenReservation, limits::BATCH_OPERATIONS};
use jiff::Timestamp;
use serde_json::json;

use crate::{
    failure::{self, Partial},
    output::{Columns, Output, Report},
};

pub async fn print(counters: &Counters, name: Option<&str>, output: &mut Output) -> Result<Report> {
    let print_page = async |page: &[OpenReservation]| {
        let now = Timestamp::now();
        for open in page {
            describe(open, now)?.print(output)?;
        }
        Ok(())
    };
    for_each_page(counters, name, print_page).await?;
    Ok(Report::default())
}

pub async fn cancel_all(counters: &Counters, name: Option<&str>) -> Result<Report> {
    let mut count = 0;
    let cancel_page = async |page: &[OpenReservation]| {
        for part in counters
            .partitions()
            .split(page, |it| it.key())
            .into_values()
        {
            let cancel = |batch: Batch, it: &&OpenReservation| batch.cancel(it.key(), it.id());
            drop(
                counters
                    .apply(part.iter().fold(Batch::new(), cancel))
                    .await?,
            );
            count += part.len();
        }
        Ok(())
    };
    let ended = for_each_page(counters, name, cancel_page).await;
    let json = json!({"cancelled": count});
    match ended {
        Ok(()) => Ok(Report::new(count, json)),
        Err(error) => {
            let why = failure::describe(&error);
            let message = format!("stopped after {count} reservations, and safe to repeat: {why}");
            Err(Partial::new(message, failure::kind(&error), count > 0, json).into())
        }
    }
}

async fn for_each_page(
    counters: &Counters,
    name: Option<&str>,
    mut visit: impl AsyncFnMut(&[OpenReservation]) -> Result<()>,
) -> Result<()> {
    let mut page = Vec::new();
    loop {
        page = (counters.reservations_page(name, page.last(), BATCH_OPERATIONS)).await?;
        if page.is_empty() {
            return Ok(());
        }
        visit(&page).await?;
    }
}

fn describe(open: &OpenReservation, now: Timestamp) -> Result<Columns> {
    let on_expiry = match open.on_expiry() {
        OnExpiry::Release => "release",
        OnExpiry::Charge => "charge",
    };
    let until = match open.time_left() {
        left if left.is_zero() => "overdue".to_owned(),
        left => format!("{:.0}", now.checked_add(left)?),
    };
    Ok(Columns::of_key(open.key())
        .and("as", open.id())
        .and("amount", open.amount())
        .and("on_expiry", on_expiry)
        .and("until", until))
}
