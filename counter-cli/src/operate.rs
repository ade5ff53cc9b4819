//! The commands of an operator.

use std::time::SystemTime;

use anyhow::Result;
use counter_store::{Counters, Error, ErrorKind, Maintenance, Period, Selection, limiter::Limiter};
use serde_json::json;

use crate::{arguments::Purge, listing, output::Report, stderr, store::Store};

pub async fn purge(store: &Store, purge: Purge) -> Result<Report> {
    let (counters, mut count) = (&store.counters, 0);
    for selection in selections(counters, &purge).await? {
        let tally = |_: &_| {
            count += 1;
            Ok(())
        };
        match (purge.dry_run, purge.members) {
            (true, _) => listing::for_each(counters, &selection, tally).await?,
            (false, true) => {
                count += unfinished_after(count, counters.purge_members(&selection).await)?
            }
            (false, false) => count += unfinished_after(count, counters.purge(&selection).await)?,
        }
    }
    if !purge.dry_run {
        free_rows(counters).await;
    }
    let json = json!({"counters": count, "dry_run": purge.dry_run});
    Ok(Report::new(count, json))
}

async fn selections(counters: &Counters, purge: &Purge) -> Result<Vec<Selection>> {
    let (selection, calendar) = (purge.counters.selection()?, purge.zone.calendar()?);
    selection.validate_for_change()?;
    let oldest_kept = match (&purge.before, purge.keep) {
        (Some(label), _) => Period::new(label).and_then(|it| calendar_period(&it))?,
        (None, Some(keep)) => calendar.last(keep, SystemTime::now())?.swap_remove(0),
        (None, None) => return Ok(vec![selection]),
    };
    let periods = counters.periods(selection.parts().0).await?;
    let old = periods.iter().filter(|it| it.is_before(&oldest_kept));
    Ok(old.map(|it| selection.clone().in_period(it)).collect())
}

fn calendar_period(period: &Period) -> counter_store::Result<Period> {
    let message = || {
        format!(
            "--before needs an hour, a day, a week or a month, and {:?} is none",
            period.as_str()
        )
    };
    period
        .kind()
        .map(|_| period.clone())
        .ok_or_else(|| Error::invalid(message()))
}

/// The error of one period would say that nothing has changed, though earlier ones are gone.
fn unfinished_after(done: u64, purged: counter_store::Result<u64>) -> counter_store::Result<u64> {
    purged.map_err(|error| match done {
        0 => error,
        _ => error.with_kind(ErrorKind::OutcomeUnknown),
    })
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
        ("counters", cleared.counters.into()),
    ]))
}

/// Maintains until nothing is left, and gives the sums.
async fn clear_up(counters: &Counters) -> Result<Maintenance> {
    let mut all = Maintenance::default();
    loop {
        let round = counters.maintain().await?;
        all.tokens += round.tokens;
        all.counters += round.counters;
        all.members += round.members;
        all.tombstones += round.tombstones;
        all.reservations += round.reservations;
        if !round.unfinished {
            return Ok(all);
        }
    }
}
