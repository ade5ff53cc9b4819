//! Knows a file by its content.
//!
//! Files with the same first line are numbered. Each has these counters, whose ids start with the
//! name that is counted, that line's checksum and the file's number:
//!
//! - `lines` is its position.
//! - `checksum` is that of all those lines.
//! - `N` is the checksum of its first N lines, for a few N. These tell a shorter file from an old copy.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
};

use anyhow::{Result, ensure};
use counter_store::{Batch, Key, Outcome, Selection, limits::SCAN_ROWS};

use super::reader::{Prefix, Reader};
use crate::{
    retry::{self, Repeating},
    store::Store,
};

const NAME: &str = "count:positions";
/// More than the marks that any stretch can set.
pub const MARK_OPERATIONS: usize = 48;

/// The counters of one file.
pub struct Marks {
    start_of_ids: String,
    first: Prefix,
}

pub enum Found {
    /// The reader is at the first line to count.
    Place {
        marks: Marks,
        reader: Box<Reader>,
        /// It is new, though it starts as a known file does.
        has_lookalike: bool,
    },
    /// It has no whole line.
    Empty { has_unfinished_line: bool },
    /// It has this many lines, and no mark tells it from the start of a longer file.
    Shorter(u64),
    /// It changed while it was read.
    Changed,
}

/// What is stored of a file.
#[derive(Default)]
struct Known {
    lines: u64,
    checksum: i64,
    milestones: BTreeMap<u64, i64>,
}

/// 48 bits, which even a spreadsheet keeps.
fn stored(prefix: Prefix) -> i64 {
    (prefix.checksum >> 16) as i64
}

fn is_milestone(lines: u64) -> bool {
    lines <= 16 || lines.is_power_of_two()
}

impl Marks {
    fn key(&self, part: impl std::fmt::Display) -> counter_store::Result<Key> {
        Key::new(NAME, format_args!("{} {part}", self.start_of_ids))
    }

    pub fn position(&self) -> counter_store::Result<Key> {
        self.key("lines")
    }

    /// Whether the file still has the first line by which these marks were chosen.
    pub fn fit(&self, reader: &Reader) -> bool {
        (reader.ends().next()).is_none_or(|end| end.lines > 1 || end == self.first)
    }

    /// Appends the marks of a stretch whose lines end at `ends`.
    pub fn set(&self, mut batch: Batch, ends: impl Iterator<Item = Prefix>) -> Result<Batch> {
        let mut last = Prefix::default();
        for end in ends {
            if is_milestone(end.lines) {
                batch = batch.set(&self.key(end.lines)?, stored(end));
            }
            last = end;
        }
        Ok(batch.set(&self.key("checksum")?, stored(last)))
    }

    /// Whether the checksum that a refused stretch found is that of these lines.
    pub fn agree(&self, refusal: &Outcome, prefix: Prefix) -> Result<bool> {
        let found = refusal.reading(&self.key("checksum")?);
        Ok(found.is_some_and(|it| it.value() == stored(prefix)))
    }
}

pub async fn find(store: &Store, name: &str, file: &File) -> Result<Found> {
    let mut reader = Reader::new(file)?;
    let Some(first) = reader.pass(1)? else {
        let has_unfinished_line = reader.has_unfinished_line();
        return Ok(Found::Empty {
            has_unfinished_line,
        });
    };
    let family = format!("{name} {:016x} ", first.checksum);
    let mut candidates = load(store, &family).await?;
    let unused_number = candidates
        .last_key_value()
        .map_or(0, |(last, _)| last.saturating_add(1));
    let stops =
        (candidates.values()).flat_map(|it| it.milestones.keys().copied().chain([it.lines]));
    // The longest known file that this one starts with.
    let mut longest = None;
    for stop in BTreeSet::from_iter(stops) {
        if candidates.is_empty() {
            break;
        }
        let Some(prefix) = reader.pass(stop)? else {
            let lines = reader.kept().lines;
            if longest.is_some_and(|(_, end): (u64, Prefix)| end.lines == lines) {
                break;
            }
            return Ok(Found::Shorter(lines));
        };
        candidates.retain(|number, known| {
            if known.lines == stop && known.checksum == stored(prefix) {
                longest = Some((*number, prefix));
            }
            let differs = known
                .milestones
                .get(&stop)
                .is_some_and(|it| *it != stored(prefix));
            known.lines > stop && !differs
        });
    }
    let (number, end) = longest.unwrap_or((unused_number, Prefix::default()));
    if reader.kept() != end {
        reader = Reader::new(file)?;
        if reader.pass(end.lines)? != Some(end) {
            return Ok(Found::Changed);
        }
    }
    Ok(Found::Place {
        marks: Marks {
            start_of_ids: format!("{family}{number}"),
            first,
        },
        reader: Box::new(reader),
        has_lookalike: longest.is_none() && number > 0,
    })
}

/// Each position comes with its own checksum, as one page of a SQL database is one moment.
async fn load(store: &Store, family: &str) -> Result<BTreeMap<u64, Known>> {
    let selection = Selection::new(NAME).with_prefix(family);
    let counters = store.counters.past_write_behind();
    let list = || counters.list_page(&selection, None, SCAN_ROWS);
    let entries = retry::persist(store.patience, Repeating::IsHarmless, list).await?;
    ensure!(
        entries.len() < SCAN_ROWS,
        "too many counted files have this first line; purge the ids of {NAME} that start with {family:?}"
    );
    let mut files = BTreeMap::<u64, Known>::new();
    for entry in entries {
        let parts = entry
            .key()
            .id()
            .strip_prefix(family)
            .and_then(|it| it.split_once(' '));
        let Some((Ok(number), part)) = parts.map(|(number, part)| (number.parse::<u64>(), part))
        else {
            continue;
        };
        let known = files.entry(number).or_default();
        match (part, part.parse::<u64>()) {
            ("lines", _) => known.lines = entry.value().unsigned_abs(),
            ("checksum", _) => known.checksum = entry.value(),
            (_, Ok(lines)) => known.milestones.extend([(lines, entry.value())]),
            _ => {}
        }
    }
    // In Redis only a read is one moment. No cache stands in front of it to answer with older values.
    if counters.stats().redis.is_some() {
        for (number, known) in &mut files {
            let key = |part| Key::new(NAME, format_args!("{family}{number} {part}"));
            let keys = [key("lines")?, key("checksum")?];
            let read = || counters.store().read(&keys);
            let readings = retry::persist(store.patience, Repeating::IsHarmless, read).await?;
            (known.lines, known.checksum) =
                (readings[0].value().unsigned_abs(), readings[1].value());
        }
    }
    // A purge that stopped halfway leaves marks without a position.
    files.retain(|_, known| known.lines > 0);
    Ok(files)
}
