//! `list`, `top` and `members`.

use anyhow::Result;
use counter_store::{Counters, Entry, Key, Selection};
use serde_json::json;

use crate::output::{Output, Report};

const PAGE_ROWS: usize = 10_000;

pub async fn list(
    counters: &Counters,
    selection: &Selection,
    output: &mut Output,
) -> Result<Report> {
    for_each(counters, selection, |entry| print(entry, output)).await?;
    Ok(Report::default())
}

pub async fn top(
    counters: &Counters,
    selection: &Selection,
    count: usize,
    output: &mut Output,
) -> Result<Report> {
    for entry in counters.top(selection, count).await? {
        print(&entry, output)?;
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

fn print(entry: &Entry, output: &mut Output) -> Result<()> {
    let (id, value) = (entry.id(), entry.value());
    let json = || json!({"id": id, "value": value});
    Ok(output.line(format_args!("{id}\t{value}"), json)?)
}
