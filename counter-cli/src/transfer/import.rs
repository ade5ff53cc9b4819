use std::{
    collections::HashMap,
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    path::Path,
};

use anyhow::{Context, Result, bail};
use counter_store::{Batch, Counters, limits::BATCH_OPERATIONS};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use serde_json::json;

use super::table::{Layout, Row, line_at};
use crate::output::Report;

/// Batches in flight together share a transaction.
const BATCHES_IN_FLIGHT: usize = 8;

pub async fn import(counters: &Counters, path: &Path) -> Result<Report> {
    let file = open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let checked = Layout::of(&file).and_then(|layout| Ok((check(&layout, &file)?, layout)));
    let (count, layout) =
        checked.with_context(|| format!("nothing was imported from {}", path.display()))?;

    let mut rows = layout.rows(&file)?;
    let batches = std::iter::from_fn(|| {
        let set = |batch: Batch, row: Result<Row>| row.map(|row| batch.set(&row.key, row.value));
        let batch = rows
            .by_ref()
            .take(BATCH_OPERATIONS)
            .try_fold(Batch::new(), set);
        Some(batch).filter(|batch| !batch.as_ref().is_ok_and(|it| it.operations().is_empty()))
    });
    let apply = async |batch: Result<Batch>| anyhow::Ok(counters.apply(batch?).await?);
    let mut outcomes = stream::iter(batches).map(apply).buffered(BATCHES_IN_FLIGHT);
    let progress = ProgressBar::new(count as u64);
    while let Some(outcome) = outcomes.next().await {
        let outcome =
            outcome.context("the import stopped part of the way; it is safe to repeat")?;
        progress.inc(outcome.readings().len() as u64);
    }
    Ok(Report::new(count, json!({"imported": count})))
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
