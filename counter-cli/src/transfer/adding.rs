//! `import --add`. The rows are a log with a position, so that a repeat adds none of them twice.
//!
//! A position moves in one batch with its rows, so each partition has its own. It says that the rows
//! of that partition's ids are added up to that number. That stays true in a store that was restored with
//! other partitions, so a position's id tells among how many it was made.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use counter_store::{
    Batch, Counters, Key, Partitions, Selection,
    offsets::{Advance, Position, STRETCH_OPERATIONS},
};
use futures_util::future::try_join_all;
use indicatif::ProgressBar;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{sheet::Sheet, table::Row};
use crate::{listing, stderr};

const NAME: &str = "import:positions";
/// The most rows in memory.
const WINDOW_ROWS: usize = 16 * STRETCH_OPERATIONS;

/// A row and its number, from 0.
type Numbered = (i64, Row);

pub struct Addition<'a> {
    counters: &'a Counters,
    checksum: String,
    /// The positions that earlier imports of the file have left, by their partitions.
    earlier: Vec<(Partitions, BTreeMap<u16, i64>)>,
}

impl<'a> Addition<'a> {
    /// Files are the same if they give the same counters and values, in the same order.
    pub async fn find(counters: &'a Counters, sheet: &Sheet) -> Result<Self> {
        let mut checksum = 0;
        for row in sheet.rows()? {
            let row = row?;
            let (name, period, id) = row.key.parts();
            if [NAME, "count:positions"].contains(&name) {
                bail!(
                    "the file has counters of {name:?}, which are places in files; added up, they would have \
                     lines counted twice, so export only the names that you want to add"
                );
            }
            let text = format!("{name}\0{period}\0{id}\0{}", row.value);
            checksum = xxh3_64_with_seed(text.as_bytes(), checksum);
        }
        let checksum = format!("{checksum:016x}");
        let mut by_count = BTreeMap::<u16, BTreeMap<_, _>>::new();
        // Unlike a batch, a listing needs no right to write, which a dry run may lack.
        let selection = Selection::new(NAME).with_prefix(&checksum);
        listing::for_each(counters, &selection, |entry| {
            let count = entry.id().split(' ').nth(1).map_or(Ok(1), str::parse)?;
            let partition = Partitions::new(count)?.of(entry.key());
            by_count
                .entry(count)
                .or_default()
                .insert(partition, entry.value());
            Ok(())
        })
        .await?;
        let earlier = (by_count.into_iter()).map(|(count, it)| Ok((Partitions::new(count)?, it)));
        let addition = Self {
            counters,
            checksum,
            earlier: earlier.collect::<Result<_>>()?,
        };
        addition.remark(sheet)?;
        Ok(addition)
    }

    fn remark(&self, sheet: &Sheet) -> Result<()> {
        let forget = match self.earlier[..] {
            [] => return Ok(()),
            [(Partitions::ONE, _)] => format!("remove {NAME}"),
            _ => format!("purge {NAME} --all-time --prefix"),
        };
        let left = (self.rows_left(sheet)?).try_fold(0, |count, row| row.map(|_| count + 1))?;
        if let done @ 1.. = sheet.count.saturating_sub(left) {
            stderr::say(format_args!(
                "{done} of these {} values were added by an earlier import, and are left out; to add \
                 them again, first run `counter {forget} {}`",
                sheet.count, self.checksum
            ));
        }
        Ok(())
    }

    /// The rows that no earlier import has added.
    pub fn rows_left(&self, sheet: &Sheet) -> Result<impl Iterator<Item = Result<Numbered>>> {
        let is_done = |(number, row): &Numbered| {
            (self.earlier.iter()).any(|(partitions, positions)| {
                (positions.get(&partitions.of(&row.key))).is_some_and(|next| number < next)
            })
        };
        let rows = (0..)
            .zip(sheet.rows()?)
            .map(|(number, row)| Ok((number, row?)));
        Ok(rows.filter(move |row| !row.as_ref().is_ok_and(is_done)))
    }

    /// Tells how many values it added.
    pub async fn finish(self, sheet: &Sheet) -> Result<usize> {
        let (partitions, mut lanes) = (self.counters.partitions(), self.lanes()?);
        let window_rows = WINDOW_ROWS.min(STRETCH_OPERATIONS * lanes.len());
        let (progress, mut rows) = (ProgressBar::new(sheet.count as u64), self.rows_left(sheet)?);
        let mut added = 0;
        loop {
            let window = rows
                .by_ref()
                .take(window_rows)
                .collect::<Result<Vec<_>>>()?;
            let Some(&(last, _)) = window.last() else {
                return Ok(added);
            };
            let mut parts = partitions.split(window, |it| &it.1.key);
            let add = |(at, lane)| Some(Lane::add(lane, parts.remove(at)?));
            added += try_join_all(lanes.iter_mut().filter_map(add))
                .await?
                .iter()
                .sum::<usize>();
            progress.set_position(last.unsigned_abs());
        }
    }

    /// Each partition's position has the lowest number as its tag that puts it there.
    fn lanes(&self) -> Result<BTreeMap<u16, Lane>> {
        let (partitions, mut lanes) = (self.counters.partitions(), BTreeMap::new());
        let (checksum, count) = (&self.checksum, partitions.count());
        let earlier = self.earlier.iter().find(|it| it.0 == partitions);
        for tag in 0_u32.. {
            let key = match partitions {
                Partitions::ONE => Key::new(NAME, checksum)?,
                _ => Key::new(NAME, format_args!("{checksum} {count} {{{tag}}}"))?,
            };
            let partition = partitions.of(&key);
            lanes.entry(partition).or_insert_with(|| Lane {
                position: Position::new(self.counters, key),
                next: earlier
                    .and_then(|it| it.1.get(&partition).copied())
                    .unwrap_or(0),
            });
            if lanes.len() == usize::from(count) {
                break;
            }
        }
        Ok(lanes)
    }
}

/// The rows of one partition.
struct Lane {
    position: Position,
    next: i64,
}

impl Lane {
    /// Tells how many of these it added, and another import did not.
    async fn add(&mut self, rows: Vec<Numbered>) -> Result<usize> {
        let mut added = 0;
        loop {
            let left = &rows[rows.partition_point(|it| it.0 < self.next)..];
            let stretch = &left[..left.len().min(STRETCH_OPERATIONS)];
            let Some(end) = stretch.last().map(|it| it.0 + 1) else {
                return Ok(added);
            };
            let add = |batch: Batch, (_, row): &Numbered| batch.add(&row.key, row.value);
            let batch = stretch.iter().fold(Batch::new(), add);
            match self.position.advance(self.next..end, batch).await? {
                Advance::Applied(_) => (self.next, added) = (end, added + stretch.len()),
                Advance::Elsewhere { next, .. } => {
                    ensure!(
                        next > self.next,
                        "its position was removed, or the store has lost writes"
                    );
                    self.next = next;
                }
                Advance::Refused(outcome) => bail!("the store refused: {:?}", outcome.reason()),
            }
        }
    }
}
