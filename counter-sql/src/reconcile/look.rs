//! Reads the query's rows and the counters side by side, sorted by id, in one statement.

use counter_core::{
    Error,
    commit::{Failure, Step},
};

use super::{
    differences::Differences,
    merger::Merger,
    statement::{columns, statement},
};
use crate::{
    Recount,
    link::{Link, for_each, rows},
    pool::Pool,
    recount::{Argument, Scope},
    tables::Layout,
    wire::{Cell, Parameter},
};

pub(super) async fn take(pool: &Pool, recount: &Recount) -> Step<Differences> {
    let mut session = pool.long_snapshot(recount.deadline).await?;
    let (link, layout) = (&mut session.link, pool.layout());
    check_period(link, layout, recount).await?;
    let parameters = Vec::from_iter(recount.arguments.iter().map(|argument| match argument {
        Argument::Integer(number) => Parameter::One(Cell::Int(*number)),
        Argument::Text(text) => Parameter::One(Cell::Text(text)),
    }));
    let mut merger = Merger::new(recount);
    let (sql, mut wrong_row) = (statement(layout, recount), None);
    let visit = |record| {
        let taken = merger
            .take(record)
            .inspect_err(|it| wrong_row = Some(it.clone()));
        taken.map_err(Failure::Rejected)
    };
    match for_each(link, &sql, &parameters, visit).await {
        Ok(()) => merger.finish().map_err(Failure::Rejected),
        Err(failure @ (Failure::Rejected(_) | Failure::Overflow)) => {
            Err(Failure::Rejected(wrong_row.unwrap_or_else(|| {
                let (columns, why) = (columns(recount), failure.into_error());
                Error::invalid(format!(
                    "the recount's query, which must give ({columns}), failed: {}",
                    why.message()
                ))
            })))
        }
        Err(failure) => Err(failure),
    }
}

/// Rows without a period would be taken for all-time counts, of a name that has never had any.
async fn check_period(link: &mut dyn Link, layout: &Layout, recount: &Recount) -> Step<()> {
    let Scope::Selection(selection) = &recount.scope else {
        return Ok(());
    };
    let (name, period, _) = selection.parts();
    if !period.is_empty() || recount.is_all_time {
        return Ok(());
    }
    let sql = format!(
        "SELECT period FROM {} WHERE name = {} AND created_ms IS NOT NULL ORDER BY period LIMIT 1",
        layout.names.of("values"),
        layout.dialect.literal(name)
    );
    match rows::<String>(link, &sql, &[]).await?.pop().as_deref() {
        None | Some("") => Ok(()),
        Some(period) => Err(Failure::Rejected(Error::invalid(format!(
            "every counter of {name:?} is in a period, such as {period:?}, and a row could stand for any of \
             them; name the period, or ask for all-time counters (`--all-time`, `Recount::all_time`)"
        )))),
    }
}
