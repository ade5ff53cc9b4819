//! `list`, `top` and `members`.

use anyhow::Result;
use counter_store::{Counters, Entry, Key, Selection};
use serde_json::json;

use crate::{
    arguments::{Top, Units},
    output::{Columns, Output, Report},
};

const PAGE_ROWS: usize = 10_000;

pub async fn list(
    counters: &Counters,
    selection: &Selection,
    units: &Units,
    output: &mut Output,
) -> Result<Report> {
    for_each(counters, selection, |entry| print(entry, units, output)).await?;
    Ok(Report::default())
}

pub async fn top(counters: &Counters, top: &Top, output: &mut Output) -> Result<Report> {
    let after = top.after.as_ref().map(|(value, id)| (*value, id.as_str()));
    for entry in (counters.top_page(&top.counters.selection()?, after, top.count)).await? {
        print(&entry, &Units { held: false }, output)?;
    }
    Ok(Report::default())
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
