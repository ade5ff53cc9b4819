//! Reads the rows of a table as spreadsheets and databases save it.

use std::{
    fs::File,
    io::{BufReader, Read, Seek},
};

use anyhow::{Context, Result, bail, ensure};
use counter_store::Key;
use csv::{ByteRecord, ReaderBuilder, Trim};

use super::{
    cell,
    quotes::{self, Dialect},
};
use crate::{period, text};

pub const SEPARATORS: [u8; 4] = *b",\t;|";
/// How the titles of columns start that plainly hold no periods.
const REMARKS: [&str; 4] = ["comment", "description", "note", "remark"];
/// The header is looked for in this much of the file.
const HEAD_BYTES: u64 = 64 << 10;

pub struct Row {
    /// See [`line_at`].
    pub offset: u64,
    pub key: Key,
    pub value: i64,
}

/// Where the header is, and what it says.
pub struct Layout {
    dialect: Dialect,
    /// Rows up to and including the header.
    skipped_rows: usize,
    name: usize,
    period: Option<usize>,
    id: usize,
    value: usize,
    /// The columns of remarks or with no title, if there is none for periods.
    ignored: Vec<usize>,
}

/// UTF-8, or UTF-16 after a byte order mark.
fn text(mut file: &File) -> Result<impl Read> {
    file.rewind()?;
    Ok(text::decoded(file)?)
}

fn records<R: Read>(input: R, separator: u8, trim: Trim) -> csv::Reader<R> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true);
    reader.delimiter(separator).trim(trim).from_reader(input)
}

impl Layout {
    /// Also checks the quotes of the whole file, without which its rows cannot be trusted.
    pub fn of(file: &File) -> Result<Self> {
        let mut head = Vec::new();
        text(file)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        let mut headers = Vec::new();
        for separator in SEPARATORS {
            let mut rows = records(&head[..], separator, Trim::None).into_byte_records();
            let header = (rows.by_ref().map_while(Result::ok).enumerate())
                .max_by_key(|(at, row)| (required_in(row), std::cmp::Reverse(*at)));
            headers.extend(header.map(|(at, row)| (separator, at, row)));
        }
        let best = (headers.into_iter())
            .max_by_key(|(_, at, row)| (required_in(row), std::cmp::Reverse(*at)));
        let Some((separator, at, header)) = best.filter(|(.., row)| required_in(row) > 0) else {
            bail!("there is no header with the columns name, id and value");
        };
        let column = |title: &str| {
            let found = Vec::from_iter(positions(&header, title));
            ensure!(found.len() <= 1, "the header has the column {title} twice");
            Ok(found.first().copied())
        };
        let required =
            |title| column(title)?.with_context(|| format!("the header has no column {title}"));
        let (name, id, value) = (required("name")?, required("id")?, required("value")?);
        let period = column("period")?;
        // What stands above the header is taken for a title, which a counter's row must not be.
        let is_row = |row: &ByteRecord| {
            let cell = |at| {
                row.get(at)
                    .and_then(|it| str::from_utf8(it).ok())
                    .unwrap_or_default()
            };
            !cell(name).is_empty() && !cell(id).is_empty() && cell::to_value(cell(value)).is_ok()
        };
        let above = records(&head[..], separator, Trim::All)
            .into_byte_records()
            .take(at);
        ensure!(
            !above.map_while(Result::ok).any(|row| is_row(&row)),
            "there are rows of counters above the header, as after sorting; move the header to the top"
        );
        let mut ignored = Vec::new();
        // Periods under another title would be stored over the all-time counts.
        for (at, title) in header.iter().enumerate() {
            if period.is_none() && ![name, id, value].contains(&at) {
                let title = String::from_utf8_lossy(title.trim_ascii());
                let is_start = |start: &&str| title.to_lowercase().starts_with(start);
                ensure!(
                    title.is_empty() || REMARKS.iter().any(is_start),
                    "the header has the unknown column {title:?} and no column period; if it holds the \
                     periods, call it period, and otherwise remove it or add an empty column period"
                );
                ignored.push(at);
            }
        }
        let start = header.position().map_or(0, csv::Position::byte);
        let is_quoted = (head
            .get(start as usize..)
            .unwrap_or_default()
            .trim_ascii_start())
        .split(|byte| b"\r\n".contains(byte))
        .next()
        .is_some_and(|line| line.contains(&b'"'));
        let dialect = Dialect {
            separator,
            width: header.len(),
            padded: (header.iter().skip(1)).all(|title| title.starts_with(b" ")),
            may_not_quote: separator == b'\t' && !is_quoted,
        };
        quotes::check(text(file)?, start, &dialect)?;
        Ok(Self {
            dialect,
            skipped_rows: at + 1,
            name,
            period,
            id,
            value,
            ignored,
        })
    }

    /// Whether the file stops in a value, which would look just the same if it was cut short there.
    pub fn may_be_cut(&self, file: &File) -> Result<bool> {
        let last = BufReader::new(text(file)?).bytes().last().transpose()?;
        Ok(self.value + 1 == self.dialect.width && last.is_some_and(|it| it.is_ascii_digit()))
    }

    /// The rows below the header, but for empty ones. An error names its line, and ends them.
    pub fn rows(&self, file: &File) -> Result<impl Iterator<Item = Result<Row>>> {
        let trim = if self.dialect.padded {
            Trim::All
        } else {
            Trim::None
        };
        let mut reader = records(text(file)?, self.dialect.separator, trim);
        let mut record = ByteRecord::new();
        let mut skipped = 0;
        Ok(std::iter::from_fn(move || {
            loop {
                match reader.read_byte_record(&mut record) {
                    Ok(true) => {}
                    Ok(false) => return None,
                    Err(error) => return Some(Err(error.into())),
                }
                skipped += 1;
                let empty = record.iter().all(|cell| cell.trim_ascii().is_empty());
                if skipped > self.skipped_rows && !empty {
                    let offset = record.position().map_or(0, csv::Position::byte);
                    let row = self.row(&record, offset);
                    return Some(row.or_else(|error| {
                        Err(error.context(format!("line {}", line_at(file, offset)?)))
                    }));
                }
            }
        }))
    }

    fn row(&self, record: &ByteRecord, offset: u64) -> Result<Row> {
        let width = self.dialect.width;
        let surplus = record.iter().skip(width).any(|cell| !cell.is_empty());
        let cell = |at: usize| match record.get(at).filter(|_| !surplus) {
            Some(bytes) => str::from_utf8(bytes).ok().context("it is not UTF-8 text"),
            None => bail!("it has {} cells, and the header has {width}", record.len()),
        };
        for text in self.ignored.iter().filter_map(|&at| cell(at).ok()) {
            ensure!(
                !period::has_calendar_shape(text) && period::advice(text).is_none(),
                "a column that is not imported holds a date, {text:?}; call it period, or add an \
                 empty column period"
            );
        }
        let period = cell::to_period(self.period.map_or(Ok(""), cell)?)?;
        let (name, id) = (
            cell::to_text(cell(self.name)?),
            cell::to_text(cell(self.id)?),
        );
        Ok(Row {
            offset,
            key: Key::from_parts(name, period, id)?,
            value: cell::to_value(cell(self.value)?)?,
        })
    }
}

/// The line of the row that the reader began to look for at `offset`. The reader's own number is
/// too low after CRLF and after empty lines. It moves the file's position, so no rows may follow.
pub fn line_at(file: &File, offset: u64) -> Result<u64> {
    let (mut line, mut previous) = (1, 0);
    for (at, byte) in (0..).zip(BufReader::new(text(file)?).bytes()) {
        let byte = byte?;
        match byte {
            b'\n' if previous == b'\r' => {}
            b'\n' | b'\r' => line += 1,
            _ if at >= offset => break,
            _ => {}
        }
        previous = byte;
    }
    Ok(line)
}

fn positions(header: &ByteRecord, title: &str) -> impl Iterator<Item = usize> {
    let is_it = move |cell: &[u8]| cell.trim_ascii().eq_ignore_ascii_case(title.as_bytes());
    (header.iter().enumerate()).filter_map(move |(at, cell)| is_it(cell).then_some(at))
}

fn required_in(row: &ByteRecord) -> usize {
    let present = |title: &&str| positions(row, title).next().is_some();
    ["name", "id", "value"].into_iter().filter(present).count()
}
