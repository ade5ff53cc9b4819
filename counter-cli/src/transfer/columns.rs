//! Which column of a table holds what.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use counter_store::Key;
use csv::ByteRecord;
use jiff::civil::Date;

use super::cell;
use crate::{arguments::Import, period};

/// How the titles of columns start that plainly hold no periods.
const REMARKS: [&str; 4] = ["comment", "description", "note", "remark"];

/// Where a part of each row's key comes from.
enum Source {
    Column(usize),
    Fixed(String),
}

pub struct Columns {
    name: Source,
    period: Source,
    id: Source,
    pub value: usize,
    /// Their places and titles.
    pub unused: Vec<(usize, String)>,
    /// Nothing says where the periods are, or that there are none.
    may_miss_periods: bool,
    /// The user has named the column of periods, so it is another tool's.
    reads_compact_dates: bool,
}

/// The titles that a header must have.
pub fn required(import: &Import) -> Vec<&str> {
    let given = &import.columns;
    let name = (given.name.is_none()).then(|| given.name_column.as_deref().unwrap_or("name"));
    let id = (given.fixed_id.is_none()).then(|| given.id_column.as_deref().unwrap_or("id"));
    let value = Some(given.value_column.as_deref().unwrap_or("value"));
    let titles = [name, given.period_column.as_deref(), id, value];
    titles.into_iter().flatten().collect()
}

/// Whether the user has said where anything is, as for another tool's file.
pub fn are_named(import: &Import) -> bool {
    required(import) != ["name", "id", "value"]
}

pub fn positions(header: &ByteRecord, title: &str) -> Vec<usize> {
    let title = title.trim().to_lowercase();
    let is_it = |at: &usize| title_at(header, *at).to_lowercase() == title;
    (0..header.len()).filter(is_it).collect()
}

fn title_at(header: &ByteRecord, at: usize) -> Cow<'_, str> {
    String::from_utf8_lossy(header[at].trim_ascii())
}

impl Columns {
    pub fn of(header: &ByteRecord, import: &Import) -> Result<Self> {
        let given = &import.columns;
        let mut used = Vec::<usize>::new();
        let mut column = |title: &str| {
            let found = positions(header, title);
            ensure!(found.len() <= 1, "the header has the column {title} twice");
            used.extend(found.first().copied());
            found.first().copied().with_context(|| {
                let titles = Vec::from_iter((0..header.len()).map(|at| title_at(header, at)));
                format!("the header has no column {title}; it has {titles:?}")
            })
        };
        let mut source = |fixed: Option<&str>, title: &Option<String>, usual: &str| match fixed {
            Some(text) => Ok(Source::Fixed(text.to_owned())),
            None => column(title.as_deref().unwrap_or(usual)).map(Source::Column),
        };
        let may_miss_periods = !given.all_time
            && given.period.is_none()
            && given.period_column.is_none()
            && positions(header, "period").is_empty();
        let no_period = (given.all_time || may_miss_periods).then_some("");
        let name = source(given.name.as_deref(), &given.name_column, "name")?;
        let id = source(given.fixed_id.as_deref(), &given.id_column, "id")?;
        let period = source(
            given.period.as_deref().or(no_period),
            &given.period_column,
            "period",
        )?;
        let value = column(given.value_column.as_deref().unwrap_or("value"))?;
        let unused = (0..header.len()).filter(|at| !used.contains(at));
        let unused = Vec::from_iter(unused.map(|at| (at, title_at(header, at).into_owned())));
        // Periods under another title would be stored over the all-time counts.
        for (_, title) in unused
            .iter()
            .filter(|_| may_miss_periods && !are_named(import))
        {
            let is_start = |start: &&str| title.to_lowercase().starts_with(start);
            ensure!(
                title.is_empty() || REMARKS.iter().any(is_start),
                "the header has the unknown column {title:?} and no column period; if it holds the \
                 periods, name it with --period-column, and otherwise give --all-time"
            );
        }
        Ok(Self {
            name,
            period,
            id,
            value,
            unused,
            may_miss_periods,
            reads_compact_dates: given.period_column.is_some(),
        })
    }

    /// The key and the value of a row, whose cells `cell` gives.
    pub fn read<'a>(&self, cell: impl Fn(usize) -> Result<&'a str>) -> Result<(Key, i64)> {
        for (at, title) in self.unused.iter().filter(|_| self.may_miss_periods) {
            let text = cell(*at).unwrap_or_default();
            ensure!(
                !period::has_calendar_shape(text) && period::advice(text).is_none(),
                "the column {title:?}, which is not imported, holds a date, {text:?}; name it with \
                 --period-column, or give --all-time"
            );
        }
        let text = |source: &Source| -> Result<String> {
            Ok(match source {
                Source::Column(at) => cell::to_text(&cell::unshield(cell(*at)?)).to_owned(),
                Source::Fixed(text) => text.clone(),
            })
        };
        let period = match &self.period {
            Source::Column(at) => self.label(&cell::unshield(cell(*at)?))?,
            Source::Fixed(label) => label.clone(),
        };
        let key = Key::from_parts(&text(&self.name)?, &period, &text(&self.id)?)?;
        Ok((key, cell::to_value(&cell::unshield(cell(self.value)?))?))
    }

    fn label(&self, cell: &str) -> Result<String> {
        let is_compact = self.reads_compact_dates && cell.len() == "20261225".len();
        match is_compact.then(|| cell.parse::<Date>()) {
            Some(Ok(date)) => Ok(date.to_string()),
            _ => cell::to_period(cell).map(str::to_owned),
        }
    }

    fn key_cells<'a>(&self, row: &'a ByteRecord) -> [Option<&'a [u8]>; 3] {
        [&self.name, &self.period, &self.id].map(|source| match source {
            Source::Column(at) => Some(row.get(*at).unwrap_or_default().trim_ascii()),
            Source::Fixed(_) => None,
        })
    }

    /// Whether a row has a name, an id and a value.
    pub fn resembles_a_counter(&self, row: &ByteRecord) -> bool {
        let [name, _, id] = self.key_cells(row);
        let value = String::from_utf8_lossy(row.get(self.value).unwrap_or_default());
        [name, id].iter().flatten().all(|it| !it.is_empty()) && cell::to_value(&value).is_ok()
    }

    /// Whether its first cell or its id is this word, or all the cells of its key are empty.
    pub fn is_total(&self, row: &ByteRecord, word: &str) -> bool {
        let word = word.to_lowercase();
        let is_word = |cell: &[u8]| {
            let text = String::from_utf8_lossy(cell).to_lowercase();
            let text = text.trim_end_matches(':');
            let text = text.strip_prefix("grand ").unwrap_or(text);
            text == word || text.strip_suffix('s') == Some(word.as_str())
        };
        let cells @ [.., id] = self.key_cells(row);
        let first = row.iter().map(<[u8]>::trim_ascii).find(|it| !it.is_empty());
        let longest = cells.iter().flatten().map(|it| it.len()).max();
        first.into_iter().chain(id).any(is_word) || longest == Some(0)
    }
}
