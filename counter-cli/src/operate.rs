//! The commands of an operator.

use anyhow::Result;
use counter_store::{Counters, Maintenance, limiter::Limiter};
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
        free_rows(counters).await;
    }
    let json = json!({"counters": count, "dry_run": purge.dry_run});
    Ok(Report::new(count, json))
}

/// No long-running store may ever come by to free the rows of removed counters.
pub async fn free_rows(counters: &Counters) {
    if let Err(error) = clear_up(counters).await {
        stderr::say(format_args!(
            "warning: the work is done, but `counter maintain` has yet to free its rows: {error}"
        ));
    }
}

pub async fn maintain(counters: &Counters) -> Result<Report> {
    // The limiter does some maintenance of its own, which would then be missing from these figures.
    let cleared = clear_up(counters).await?;
    let limits = Limiter::new(counters).clean_up_all().await?;
    Ok(Report::of_fields([
        ("tokens", cleared.tokens.into()),
        ("members", cleared.members.into()),
        ("tombstones", cleared.tombstones.into()),
        ("reservations", cleared.reservations.into()),
        ("limits", limits.into()),
    ]))
}

/// Maintains until nothing is left, and gives the sums.
async fn clear_up(counters: &Counters) -> Result<Maintenance> {
    let mut all = Maintenance::default();
    loop {
        let round = counters.maintain().await?;
        all.tokens += round.tokens;
        all.members += round.members;
        all.tombstones += round.tombstones;
        all.reservations += round.reservations;
        if !round.unfinished {
            return Ok(all);
        }
    }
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
        ("open_reservations", status.reservations.open.into()),
        ("expired_reservations", status.reservations.expired.into()),
        ("late_reservations", status.reservations.late.into()),
        ("pending_adds", status.pending.into()),
    ]))
}
