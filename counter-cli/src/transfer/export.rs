use std::io;

use anyhow::Result;

use super::cell;
use crate::{
    listing,
    output::{Output, Report},
    store::Store,
};

pub async fn export(
    store: &Store,
    name: Option<&str>,
    period: Option<&str>,
    output: &mut Output,
) -> Result<Report> {
    let sql = store.sql()?;
    let mut selections = sql.selections(name).await?;
    selections.retain(|selection| period.is_none_or(|label| selection.parts().1 == label));
    let mut table = csv::Writer::from_writer(output.raw());
    let mut write = |row: [&str; 4]| table.write_record(row).map_err(io_error);
    write(["name", "period", "id", "value"])?;
    let mut has_members = false;
    for selection in &selections {
        let (name, period, _) = selection.parts();
        let (name, period) = (cell::from_text(name), cell::from_period(period));
        listing::for_each(&store.counters, selection, |entry| {
            let (id, value) = (cell::from_text(entry.id()), entry.value().to_string());
            Ok(write([&name, &period, &id, &value])?)
        })
        .await?;
        has_members = has_members || sql.has_members(selection).await?;
    }
    table.flush()?;
    if has_members {
        eprintln!(
            "counter: warning: some of these counters have members, which an export does not carry; \
             after an import they can join again"
        );
    }
    Ok(Report::default())
}

/// Keeps the kind, by which a closed pipe is known.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
