use std::io::{self, Write};

use anyhow::{Result, bail};
use counter_store::{Entry, Error, Period};

use super::cell;
use crate::{
    arguments::Export,
    output::{Output, Report},
    store::Store,
};

pub async fn export(store: &Store, export: &Export, output: &mut Output) -> Result<Report> {
    let (name, period) = (
        export.name.as_deref(),
        export.period.as_deref().map(Period::new).transpose()?,
    );
    if !export.values_only
        && let Some(key) = store.bottom.find_members(name, period.as_ref()).await?
    {
        bail!(
            "counters of {:?} have members, which an export cannot carry, so after an import they \
             could join again; move a store with `counter dump`, or give --values-only to export the values alone",
            key.name()
        );
    }
    if export.spreadsheet {
        // Without a byte order mark, Excel takes UTF-8 for the system's own encoding.
        output.raw().write_all("\u{feff}".as_bytes())?;
    }
    let (mut table, mut unwritten) = (csv::Writer::from_writer(output.raw()), None);
    table
        .write_record(["name", "period", "id", "value"])
        .map_err(io_error)?;
    let write = |entry: Entry| {
        let ((name, period, id), value) = (entry.key().parts(), entry.value().to_string());
        let (name, period, id) = (
            cell::from_text(name),
            cell::from_period(period),
            cell::from_text(id),
        );
        let row = match export.spreadsheet {
            true => [
                cell::shield(&name),
                cell::shield(&period),
                cell::shield(&id),
                cell::shield_value(&value),
            ],
            false => [name, period, id, value.as_str().into()],
        };
        table
            .write_record(row.iter().map(|cell| cell.as_bytes()))
            .map_err(|cause| {
                unwritten = Some(io_error(cause));
                Error::invalid("cannot write")
            })
    };
    let exported = (store.bottom)
        .export((name, period.as_ref()), export.anyway, write)
        .await;
    unwritten.map_or(Ok(()), Err)?;
    exported?;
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
