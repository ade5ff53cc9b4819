use std::{fs::File, io, path::Path};

use anyhow::{Context, Result};
use counter_store::{Reason, limits::BATCH_OPERATIONS};
use futures_util::{StreamExt, future::try_join_all, stream};
use indicatif::ProgressBar;
use serde_json::json;

use super::{
    adding::Addition,
    load::{self, Conflict},
    sheet::Sheet,
    table::Row,
};
use crate::{
    arguments::Import,
    failure::{self, Partial},
    output::{Columns, Output, Report},
    stderr,
    store::Store,
};

/// Batches in flight together share a transaction.
const BATCHES_IN_FLIGHT: usize = 16;
/// A row can take two operations.
const BATCH_ROWS: usize = BATCH_OPERATIONS / 2;
const CONFLICTS_NAMED: usize = 10;

pub async fn import(store: &Store, import: &Import, output: &mut Output) -> Result<Report> {
    let (counters, path) = (&store.counters, &import.file);
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let nothing = || format!("nothing was imported from {}", path.display());
    let sheet = Sheet::check(file, import).with_context(nothing)?;
    sheet.remark(import)?;
    let count = sheet.count;
    let imported = |count: usize| Report::new(count, json!({"imported": count}));

    if import.add {
        let addition = Addition::find(counters, &sheet)
            .await
            .with_context(nothing)?;
        return match import.dry_run {
            true => preview(addition.rows_left(&sheet)?.map(|it| Ok(it?.1)), output),
            false => Ok(imported(addition.finish(&sheet).await.map_err(stopped)?)),
        };
    }
    if !import.overwrite {
        let compare = async |rows| Ok(load::compare(counters, rows).await?.conflicts);
        let conflicts = in_batches(sheet.rows()?, count, compare).await;
        if let Some(refusal) = conflicts.with_context(nothing)?.refusal(&nothing()) {
            return Ok(refusal);
        }
    }
    if import.dry_run {
        return preview(sheet.rows()?, output);
    }
    let write_part = async |rows| match import.overwrite {
        true => load::overwrite(counters, rows).await.map(|()| Vec::new()),
        false => load::create(counters, rows).await,
    };
    let write = async |rows: Vec<Row>| {
        let parts = counters.partitions().split(rows, |row| &row.key);
        let conflicts = try_join_all(parts.into_values().map(&write_part)).await?;
        Ok(conflicts.into_iter().flatten().collect())
    };
    let conflicts = in_batches(sheet.rows()?, count, write)
        .await
        .map_err(stopped)?;
    let refusal = conflicts.refusal("counters changed during the import, which is incomplete");
    Ok(refusal.unwrap_or_else(|| imported(count)))
}

fn stopped(error: anyhow::Error) -> Partial {
    let cause = failure::describe(&error);
    let message = format!("the import stopped part of the way; it is safe to repeat: {cause}");
    Partial::new(message, failure::kind(&error), true, json!({}))
}

fn preview(rows: impl Iterator<Item = Result<Row>>, output: &mut Output) -> Result<Report> {
    let mut count = 0_usize;
    for row in rows {
        count += 1;
        let Row { key, value, .. } = row?;
        Columns::of_key(&key).and("value", value).print(output)?;
    }
    stderr::say(format_args!(
        "{count} values would be imported; nothing has changed"
    ));
    Ok(Report::default())
}

#[derive(Default)]
struct Conflicts {
    count: usize,
    first: Vec<Conflict>,
}

impl Conflicts {
    fn refusal(&self, outcome: &str) -> Option<Report> {
        let named = String::from_iter(self.first.iter().map(|it| format!("\n  {it}")));
        (self.count > 0).then(|| Report {
            text: None,
            json: Some(json!({"refused": Reason::OutOfRange.code(), "conflicts": self.count})),
            refusal: Some(format!(
                "{outcome}: {} counters have other values, which only --overwrite replaces{named}",
                self.count
            )),
        })
    }
}

async fn in_batches(
    mut rows: impl Iterator<Item = Result<Row>>,
    count: usize,
    visit: impl AsyncFn(Vec<Row>) -> counter_store::Result<Vec<Conflict>>,
) -> Result<Conflicts> {
    let batches = std::iter::from_fn(|| {
        let batch: Result<Vec<Row>> = rows.by_ref().take(BATCH_ROWS).collect();
        Some(batch).filter(|batch| !batch.as_ref().is_ok_and(Vec::is_empty))
    });
    let visit = async |batch: Result<_>| anyhow::Ok(visit(batch?).await?);
    let mut results = stream::iter(batches).map(visit).buffered(BATCHES_IN_FLIGHT);
    let (progress, mut all) = (ProgressBar::new(count as u64), Conflicts::default());
    while let Some(conflicts) = results.next().await.transpose()? {
        all.count += conflicts.len();
        all.first.extend(conflicts);
        all.first.truncate(CONFLICTS_NAMED);
        progress.inc(BATCH_ROWS as u64);
    }
    Ok(all)
}

/// The input is read more than once, so a pipe is kept in a temporary file.
fn open(path: &Path) -> io::Result<File> {
    let mut stream: Box<dyn io::Read> = match path == Path::new("-") {
        true => Box::new(io::stdin()),
        false if path.metadata()?.is_file() => return File::open(path),
        false => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut stream, &mut copy)?;
    Ok(copy)
}
