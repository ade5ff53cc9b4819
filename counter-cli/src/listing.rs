//! `list`, `top` and `members`.

use anyhow::Result;
use counter_store::{Counters, Entry, Key, Selection};
use serde_json::json;

use crate::{
    arguments::{Many, Range, Top, Units},
    bars,
    output::{Columns, Output, Report},
    over_time, stderr,
};

const PAGE_ROWS: usize = 10_000;

pub async fn list(
    counters: &Counters,
    many: &Many,
    range: &Range,
    units: &Units,
    output: &mut Output,
) -> Result<Report> {
    if let Some(periods) = range.periods()? {
        units.refuse_for_a_range()?;
        return over_time::list(counters, &many.span(&periods), output).await;
    }
    let (selection, mut is_empty) = (many.selection()?, true);
    let print = |entry: &Entry| {
        is_empty = false;
        print(entry, units, output)
    };
    for_each(counters, &selection, print).await?;
    if is_empty {
        explain_emptiness(counters, &selection).await?;
    }
    Ok(Report::default())
}

pub async fn top(counters: &Counters, top: &Top, output: &mut Output) -> Result<Report> {
    if let Some(periods) = top.range.periods()? {
        let totals = counters
            .top_over(&top.counters.span(&periods), top.count)
            .await?;
        bars::print(
            "id",
            &Vec::from_iter(totals.iter().map(|it| (it.id(), it.value()))),
            output,
        )?;
        return Ok(Report::default());
    }
    let (selection, after) = (
        top.counters.selection()?,
        top.after.as_ref().map(|(value, id)| (*value, id.as_str())),
    );
    let entries = counters.top_page(&selection, after, top.count).await?;
    if entries.is_empty() && after.is_none() && top.count > 0 {
        explain_emptiness(counters, &selection).await?;
    }
    bars::print(
        "id",
        &Vec::from_iter(entries.iter().map(|it| (it.id(), it.value()))),
        output,
    )?;
    Ok(Report::default())
}

async fn explain_emptiness(counters: &Counters, selection: &Selection) -> Result<()> {
    let (name, period, _) = selection.parts();
    if period.is_empty()
        && let Some(example) = counters.periods(name).await?.pop()
    {
        stderr::say(format_args!(
            "note: there are no such counters without a period, but {name:?} has some in periods such as {:?}; \
             give --period, --from or --last",
            example.as_str()
        ));
    }
    Ok(())
}

pub async fn members(counters: &Counters, key: &Key, output: &mut Output) -> Result<Report> {
    let mut page = Vec::new();
    loop {
        let after = page.last().map(String::as_str);
        page = counters.members_page(key, after, PAGE_ROWS).await?;
        for member in &page {
            // A line break in a member must not pass for a second member.
            output.line(
                member.replace(char::is_control, " "),
                || json!({"member": member}),
            )?;
        }
        if page.len() < PAGE_ROWS {
            return Ok(Report::default());
        }
    }
}

/// Visits the selected counters by id, a page in memory at a time.
pub async fn for_each(
    counters: &Counters,
    selection: &Selection,
    mut visit: impl FnMut(&Entry) -> Result<()>,
) -> Result<()> {
    let mut page = Vec::new();
    loop {
        let after = page.last().map(Entry::id);
        page = counters.list_page(selection, after, PAGE_ROWS).await?;
        page.iter().try_for_each(&mut visit)?;
        if page.len() < PAGE_ROWS {
            return Ok(());
        }
    }
}

/// A counter's value, and its held and charged units if those are asked for.
pub fn amounts(entry: &Entry, units: &Units) -> Columns {
    let value = Columns::default().and("value", entry.value());
    match units.held {
        true => value
            .and("held", entry.held())
            .and("charged", entry.charged()),
        false => value,
    }
}

fn print(entry: &Entry, units: &Units, output: &mut Output) -> Result<()> {
    let (id, amounts) = (entry.id(), amounts(entry, units));
    let json = || amounts.clone().and("id", id).json();
    Ok(output.line(format_args!("{id}\t{amounts}"), json)?)
}
