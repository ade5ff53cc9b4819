//! Counts one open file, stretch by stretch.

use std::{
    fs::{File, Metadata},
    io, iter,
    time::{Instant, SystemTime},
};

use anyhow::{Result, bail};
use counter_store::offsets::{Advance, Position, STRETCH_OPERATIONS};

use super::{
    Job,
    marks::{self, Found, MARK_OPERATIONS, Marks},
    reader::{self, Reader},
};
use crate::{
    count::{progress::Progress, run::Run},
    retry::{self, Repeating},
    stderr,
};

/// It leaves room for the marks, and for the keys of a last line.
const STRETCH_KEYS: usize = STRETCH_OPERATIONS - MARK_OPERATIONS - 4;

/// Changes whenever a file does.
pub type Stamp = (u64, Option<SystemTime>, u64);

pub fn stamp(metadata: &Metadata) -> Stamp {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(metadata);
    #[cfg(not(unix))]
    let inode = 0;
    (metadata.len(), metadata.modified().ok(), inode)
}

pub struct Log {
    file: File,
    /// Absent until the file has been recognised.
    place: Option<(Marks, Box<Reader>)>,
    /// The file as it was when it was last looked for among the known ones.
    examined: Option<Stamp>,
    /// What is left uncounted at its end.
    pub remark: Option<String>,
    pub last_active: Instant,
}

const UNFINISHED: &str = "the last line has no line end, so it waits for the next run";

impl Log {
    pub fn new(file: File) -> Self {
        Self {
            file,
            place: None,
            examined: None,
            remark: None,
            last_active: Instant::now(),
        }
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        Ok(stamp(&self.file.metadata()?))
    }

    /// Does a bounded piece of the counting, and tells whether there may be more.
    pub async fn step(&mut self, job: &Job<'_>, progress: &mut Progress) -> Result<bool> {
        let step = match self.place.take() {
            Some((marks, reader)) => self.count_stretch(marks, reader, job, progress).await,
            None => self.recognise(job, progress).await,
        };
        match step {
            Err(error) if reader::is_rewritten(&error) => Ok(self.start_over()),
            step => step,
        }
    }

    fn start_over(&mut self) -> bool {
        self.examined = None;
        true
    }

    async fn recognise(&mut self, job: &Job<'_>, progress: &mut Progress) -> Result<bool> {
        let stamp = self.stamp()?;
        if self.examined.replace(stamp) == Some(stamp) {
            return Ok(false);
        }
        match marks::find(job.store, &job.name, &self.file).await? {
            Found::Place {
                marks,
                reader,
                has_lookalike,
            } => {
                if has_lookalike {
                    stderr::say(
                        "a file with the same first line was counted before, but this one differs, \
                         so it is counted from its start",
                    );
                }
                progress.lines = reader.kept().lines;
                self.place = Some((marks, reader));
                return Ok(true);
            }
            Found::Changed => return Ok(self.start_over()),
            Found::Empty {
                has_unfinished_line,
            } => {
                self.remark = has_unfinished_line.then(|| UNFINISHED.into());
            }
            Found::Shorter(lines) => {
                progress.lines = lines;
                self.remark = Some(format!(
                    "its {lines} lines are taken for the start of a longer file that is already counted"
                ));
            }
        }
        Ok(false)
    }

    async fn count_stretch(
        &mut self,
        marks: Marks,
        mut reader: Box<Reader>,
        job: &Job<'_>,
        progress: &mut Progress,
    ) -> Result<bool> {
        let lines = iter::from_fn(|| reader.line().transpose());
        let lines = lines.map(|line| line.map(|line| job.rules.event(&line)));
        let run = Run::gather(lines, STRETCH_KEYS, job.skips_bad);
        if run.bad_line.as_ref().is_some_and(reader::is_rewritten) || !marks.fit(&reader) {
            return Ok(self.start_over());
        }
        let (from, has_lines) = (reader.kept().lines, run.lines > 0);
        progress.lines = from;
        if has_lines {
            progress.lines_in_doubt = run.lines;
            let advance = apply(&run, &marks, &reader, job).await?;
            (progress.lines_in_doubt, self.last_active) = (0, Instant::now());
            match advance {
                Advance::Applied(_) => {}
                Advance::Elsewhere { next, outcome } => {
                    // Whoever moved it may have had another file with the same start.
                    match reader.pass(next.unsigned_abs())? {
                        Some(end) if run.bad_line.is_none() && marks.agree(&outcome, end)? => {
                            progress.lines = end.lines;
                            self.place = Some((marks, reader));
                            return Ok(true);
                        }
                        _ => return Ok(self.start_over()),
                    }
                }
                Advance::Refused(outcome) => bail!("the store refused: {:?}", outcome.reason()),
            }
        }
        progress.pass(run, 0)?;
        reader.pass(progress.lines)?;
        self.remark = reader.has_unfinished_line().then(|| UNFINISHED.into());
        if has_lines || reader.can_follow {
            self.place = Some((marks, reader));
        }
        Ok(has_lines)
    }
}

/// The members join first. If the position then stays where it is, they join again to no effect.
async fn apply(run: &Run, marks: &Marks, reader: &Reader, job: &Job<'_>) -> Result<Advance> {
    let (store, from) = (job.store, reader.kept().lines);
    run.store_joins(store).await?;
    let batch = marks.set(run.batch(), reader.ends().take(run.lines as usize))?;
    let position = Position::new(&store.counters, marks.position()?);
    let stretch = i64::try_from(from)?..i64::try_from(from + run.lines)?;
    let advance = || position.advance(stretch.clone(), batch.clone());
    Ok(retry::persist(store.patience, Repeating::IsHarmless, advance).await?)
}
