use std::io;

use anyhow::{Result, ensure};

use super::cell;
use crate::{
    arguments::Export,
    listing,
    output::{Output, Report},
    store::Store,
};

pub async fn export(store: &Store, export: &Export, output: &mut Output) -> Result<Report> {
    let sql = store.sql()?;
    let mut selections = sql.selections(export.name.as_deref()).await?;
    if let Some(label) = &export.period {
        selections.retain(|selection| selection.parts().1 == label);
    }
    for selection in selections.iter().filter(|_| !export.values_only) {
        ensure!(
            !sql.has_members(selection).await?,
            "counters of {:?} have members, which an export cannot carry, so after an import they \
             could join again; give --values-only to export the values without them",
            selection.parts().0
        );
    }
    let mut table = csv::Writer::from_writer(output.raw());
    let mut write = |row: [&str; 4]| table.write_record(row).map_err(io_error);
    write(["name", "period", "id", "value"])?;
    for selection in &selections {
        let (name, period, _) = selection.parts();
        let (name, period) = (cell::from_text(name), cell::from_period(period));
        listing::for_each(&store.counters, selection, |entry| {
            let (id, value) = (cell::from_text(entry.id()), entry.value().to_string());
            Ok(write([&name, &period, &id, &value])?)
        })
        .await?;
    }
    table.flush()?;
    Ok(Report::default())
}

/// Keeps the kind, by which a closed pipe is known.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => error.into(),
    }
}
