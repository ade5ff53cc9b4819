//! The commands of an operator.

use anyhow::Result;
use counter_store::Counters;
use serde_json::json;

use crate::{arguments::Purge, listing, output::Report, stderr, store::Store};

pub async fn purge(store: &Store, purge: Purge) -> Result<Report> {
    let (counters, selection) = (&store.counters, purge.counters.selection()?);
    selection.validate_for_change()?;
    let mut count = 0;
    if purge.dry_run {
        let tally = |_: &_| {
            count += 1;
            Ok(())
        };
        listing::for_each(counters, &selection, tally).await?;
    } else {
        count = match purge.members {
            true => counters.purge_members(&selection).await?,
            false => counters.purge(&selection).await?,
        };
        // No long-running store may ever come by to free the rows.
        if let Err(error) = maintain(counters).await {
            stderr::say(format_args!(
                "warning: the purge is done, but `counter maintain` has yet to free its rows: {error}"
            ));
        }
    }
    let json = json!({"counters": count, "dry_run": purge.dry_run});
    Ok(Report::new(count, json))
}

pub async fn maintain(counters: &Counters) -> Result<Report> {
    let (mut tokens, mut members, mut tombstones) = (0, 0, 0);
    loop {
        let round = counters.maintain().await?;
        tokens += round.tokens;
        members += round.members;
        tombstones += round.tombstones;
        if !round.unfinished {
            break;
        }
    }
    Ok(Report::of_fields([
        ("tokens", tokens.into()),
        ("members", members.into()),
        ("tombstones", tombstones.into()),
    ]))
}

pub async fn status(store: &Store) -> Result<Report> {
    let status = store.sql()?.status().await?;
    Ok(Report::of_fields([
        ("format", status.format.into()),
        ("store_id", status.store_id.to_string().into()),
        ("counters", status.counters.into()),
        ("tombstones", status.tombstones.into()),
        ("members", status.members.into()),
        ("tokens", status.tokens.into()),
        ("writers", status.writers.into()),
        ("silent_writers", status.silent_writers.into()),
    ]))
}
