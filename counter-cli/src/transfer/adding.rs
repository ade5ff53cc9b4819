//! `import --add`. The rows are a log with a position, so that a repeat adds none of them twice.

use anyhow::{Result, bail};
use counter_store::{
    Batch, Counters, Key,
    offsets::{Advance, Position, STRETCH_OPERATIONS},
};
use indicatif::ProgressBar;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::sheet::Sheet;
use crate::stderr;

const NAME: &str = "import:positions";

pub struct Addition {
    position: Position,
    /// How many counters of the file are already added.
    pub done: usize,
}

impl Addition {
    /// Files are the same if they give the same counters and values, in the same order.
    pub async fn find(counters: &Counters, sheet: &Sheet) -> Result<Self> {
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
        let key = Key::new(NAME, format_args!("{checksum:016x}"))?;
        // Unlike a batch, a listing needs no right to write, which a dry run may lack.
        let entry = counters.entry(&key).await?;
        let done = usize::try_from(entry.map_or(0, |it| it.value()))?;
        if done > 0 {
            stderr::say(format_args!(
                "{done} of these {} values were added by an earlier import, and are left out; to add \
                 them again, first run `counter remove {NAME} {}`",
                sheet.count,
                key.id()
            ));
        }
        let position = Position::new(counters, key);
        Ok(Self { position, done })
    }

    /// Tells how many values it added.
    pub async fn finish(self, sheet: &Sheet) -> Result<usize> {
        let progress = ProgressBar::new(sheet.count as u64);
        let (mut next, mut added) = (self.done, 0);
        'from_the_position: loop {
            let mut rows = sheet.rows()?.skip(next);
            loop {
                let mut batch = Batch::new();
                for row in rows.by_ref().take(STRETCH_OPERATIONS) {
                    let row = row?;
                    batch = batch.add(&row.key, row.value);
                }
                let count = batch.operations().len();
                if count == 0 {
                    return Ok(added);
                }
                let stretch = i64::try_from(next)?..i64::try_from(next + count)?;
                match self.position.advance(stretch, batch).await? {
                    Advance::Applied(_) => (next, added) = (next + count, added + count),
                    Advance::Elsewhere { next: stored, .. } => {
                        next = stored.try_into()?;
                        continue 'from_the_position;
                    }
                    Advance::Refused(outcome) => bail!("the store refused: {:?}", outcome.reason()),
                }
                progress.set_position(next as u64);
            }
        }
    }
}
