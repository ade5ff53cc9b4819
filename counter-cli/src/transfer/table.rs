//! Reads the rows of a table as spreadsheets and databases save it.

use std::{
    fs::File,
    io::{BufReader, Read, Seek},
};

use anyhow::{Context, Result, bail, ensure};
use counter_store::Key;
use csv::{ByteRecord, ReaderBuilder, Trim};

use super::{
    columns::{self, Columns},
    quotes::{self, Dialect},
};
use crate::{arguments::Import, text};

pub const SEPARATORS: [u8; 4] = *b",\t;|";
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
    pub columns: Columns,
    /// The word by which a row of totals is known, if they are looked for.
    total: Option<String>,
    skips_totals: bool,
}

/// A line below the header that is not empty.
pub struct Line {
    /// Absent if it is skipped.
    pub row: Option<Row>,
    /// Its offset, if it looks like a row of totals.
    pub total: Option<u64>,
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
    pub fn of(file: &File, import: &Import) -> Result<Self> {
        let required = columns::required(import);
        let required_in = |row: &ByteRecord| {
            let is_present = |title: &&&str| !columns::positions(row, title).is_empty();
            required.iter().filter(is_present).count()
        };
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
            bail!(
                "there is no header with the columns {}; `counter help import` tells how to name others",
                required.join(", ")
            );
        };
        let columns = Columns::of(&header, import)?;
        // What stands above the header is taken for a title, which a counter's row must not be.
        let above = records(&head[..], separator, Trim::All)
            .into_byte_records()
            .take(at);
        ensure!(
            !above
                .map_while(Result::ok)
                .any(|row| columns.resembles_a_counter(&row)),
            "there are rows of counters above the header, as after sorting; move the header to the top"
        );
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
            columns,
            total: (import.skip_totals.clone())
                .or_else(|| columns::are_named(import).then(|| "total".into())),
            skips_totals: import.skip_totals.is_some(),
        })
    }

    /// Whether the file stops in a value, which would look just the same if it was cut short there.
    pub fn may_be_cut(&self, file: &File) -> Result<bool> {
        let last = BufReader::new(text(file)?).bytes().last().transpose()?;
        Ok(self.columns.value + 1 == self.dialect.width
            && last.is_some_and(|it| it.is_ascii_digit()))
    }

    /// The rows of counters. An error names its line, and ends them.
    pub fn rows(&self, file: &File) -> Result<impl Iterator<Item = Result<Row>>> {
        Ok((self.lines(file)?).filter_map(|line| line.map(|it| it.row).transpose()))
    }

    pub fn lines(&self, file: &File) -> Result<impl Iterator<Item = Result<Line>>> {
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
                    return Some(self.line(&record, offset).or_else(|error| {
                        Err(error.context(format!("line {}", line_at(file, offset)?)))
                    }));
                }
            }
        }))
    }

    fn line(&self, record: &ByteRecord, offset: u64) -> Result<Line> {
        let is_total =
            (self.total.as_ref()).is_some_and(|word| self.columns.is_total(record, word));
        let row = match (is_total, self.skips_totals) {
            (true, true) => None,
            (true, false) => Some(
                self.row(record, offset)
                    .context("it looks like a row of totals, which --skip-totals leaves out")?,
            ),
            (false, _) => Some(self.row(record, offset)?),
        };
        let total = is_total.then_some(offset);
        Ok(Line { row, total })
    }

    fn row(&self, record: &ByteRecord, offset: u64) -> Result<Row> {
        let width = self.dialect.width;
        let surplus = record.iter().skip(width).any(|cell| !cell.is_empty());
        let cell = |at: usize| match record.get(at).filter(|_| !surplus) {
            Some(bytes) => str::from_utf8(bytes).ok().context("it is not UTF-8 text"),
            None => bail!("it has {} cells, and the header has {width}", record.len()),
        };
        let (key, value) = self.columns.read(cell)?;
        Ok(Row { offset, key, value })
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
