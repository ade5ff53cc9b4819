use std::{
    collections::HashMap,
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    path::Path,
};

use anyhow::{Context, Result, bail};
use counter_store::{Counters, Reason, limits::BATCH_OPERATIONS};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;

use super::{
    load::{self, Conflict},
    table::{Layout, Row, line_at},
};
use crate::{
    failure::{self, Partial},
    output::Report,
    stderr,
};

/// Batches in flight together share a transaction.
const BATCHES_IN_FLIGHT: usize = 16;
/// A row can take two operations.
const BATCH_ROWS: usize = BATCH_OPERATIONS / 2;
const CONFLICTS_NAMED: usize = 10;

pub async fn import(counters: &Counters, path: &Path, overwrite: bool) -> Result<Report> {
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let nothing = || format!("nothing was imported from {}", path.display());
    let checked = Layout::of(&file).and_then(|layout| Ok((check(&layout, &file)?, layout)));
    let (count, layout) = checked.with_context(nothing)?;
    if layout.may_be_cut(&file)? {
        stderr::say(
            "warning: the last row has no line end; if the file was cut short, its value is too low",
        );
    }

    if !overwrite {
        let compare = async |rows| Ok(load::compare(counters, rows).await?.conflicts);
        let conflicts = in_batches(layout.rows(&file)?, count, compare).await;
        if let Some(refusal) = conflicts.with_context(nothing)?.refusal(&nothing()) {
            return Ok(refusal);
        }
    }
    let write = async |rows| match overwrite {
        true => load::overwrite(counters, rows).await.map(|()| Vec::new()),
        false => load::create(counters, rows).await,
    };
    let conflicts = in_batches(layout.rows(&file)?, count, write).await;
    let conflicts = conflicts.map_err(|error| {
        let cause = failure::describe(&error);
        let message = format!("the import stopped part of the way; it is safe to repeat: {cause}");
        Partial::new(message, failure::kind(&error), true, json!({}))
    })?;
    let refusal = conflicts.refusal("counters changed during the import, which is incomplete");
    Ok(refusal.unwrap_or_else(|| Report::new(count, json!({"imported": count}))))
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

/// Reads every row, in 8 bytes of memory each, and tells how many there are.
fn check(layout: &Layout, file: &File) -> Result<usize> {
    let hasher = RandomState::new();
    let hashes = layout.rows(file)?.map(|row| Ok(hasher.hash_one(row?.key)));
    let mut hashes = hashes.collect::<Result<Vec<u64>>>()?;
    hashes.sort_unstable();
    let repeated = hashes.windows(2).filter(|pair| pair[0] == pair[1]);
    let repeated = Vec::from_iter(repeated.map(|pair| pair[0]));
    if repeated.is_empty() {
        return Ok(hashes.len());
    }
    // Two rows for one counter may be meant as a sum, and keeping either would lose a count.
    let mut first_offsets = HashMap::new();
    for row in layout.rows(file)? {
        let Row { offset, key, .. } = row?;
        if repeated.binary_search(&hasher.hash_one(&key)).is_ok()
            && let Some(first) = first_offsets.insert(key.clone(), offset)
        {
            let (line, first) = (line_at(file, offset)?, line_at(file, first)?);
            bail!("line {line}: {key} is also on line {first}");
        }
    }
    Ok(hashes.len())
}
