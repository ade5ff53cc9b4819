//! A file whose every row has been checked, as a list of counters that are each named once.

use std::{
    collections::HashMap,
    fs::File,
    hash::{BuildHasher, RandomState},
};

use anyhow::{Context, Result, bail};
use counter_store::Key;

use super::table::{Layout, Line, Row, line_at};
use crate::{arguments::Import, stderr};

const TOTALS_NAMED: usize = 10;

pub struct Sheet {
    file: File,
    layout: Layout,
    /// How many counters it has.
    pub count: usize,
    /// For each counter that has several rows, the first one's offset and the sum of them all.
    sums: HashMap<Key, (u64, i128)>,
    /// How many rows look like totals, and the offsets of the first.
    totals: (usize, Vec<u64>),
}

impl Sheet {
    /// Reads every row, in 8 bytes of memory each. Only counters with several rows take more.
    pub fn check(file: File, import: &Import) -> Result<Self> {
        let (layout, hasher) = (Layout::of(&file, import)?, RandomState::new());
        let (mut hashes, mut totals) = (Vec::<u64>::new(), (0, Vec::<u64>::new()));
        for line in layout.lines(&file)? {
            let Line { row, total } = line?;
            hashes.extend(row.map(|row| hasher.hash_one(row.key)));
            totals.0 += usize::from(total.is_some());
            totals.1.extend(total.filter(|_| totals.0 <= TOTALS_NAMED));
        }
        hashes.sort_unstable();
        let repeated = hashes.windows(2).filter(|pair| pair[0] == pair[1]);
        let repeated = Vec::from_iter(repeated.map(|pair| pair[0]));
        let (mut count, mut sums) = (hashes.len(), HashMap::<Key, (u64, i128)>::new());
        for row in layout.rows(&file)?.take_while(|_| !repeated.is_empty()) {
            let Row { offset, key, value } = row?;
            if repeated.binary_search(&hasher.hash_one(&key)).is_err() {
                continue;
            }
            let (first, sum) = sums.entry(key.clone()).or_insert((offset, 0));
            // Two rows for one counter may be a mistake or a sum, and keeping either would lose a count.
            if *first != offset && !import.sum {
                let (line, first) = (line_at(&file, offset)?, line_at(&file, *first)?);
                bail!("line {line}: {key} is also on line {first}; --sum adds such rows up");
            }
            count -= usize::from(*first != offset);
            *sum += i128::from(value);
        }
        if let Some((key, _)) = sums.iter().find(|(_, it)| i64::try_from(it.1).is_err()) {
            bail!("the sum of the rows of {key} would overflow a 64-bit integer");
        }
        Ok(Self {
            file,
            layout,
            count,
            sums,
            totals,
        })
    }

    /// In the file's order. No two of these may be read at once.
    pub fn rows(&self) -> Result<impl Iterator<Item = Result<Row>>> {
        let summed = move |row: Row| -> Result<Option<Row>> {
            let Some(&(first, sum)) = self.sums.get(&row.key) else {
                return Ok(Some(row));
            };
            let value = i64::try_from(sum).context("a sum overflows")?;
            Ok((first == row.offset).then_some(Row { value, ..row }))
        };
        let rows = self.layout.rows(&self.file)?;
        Ok(rows.filter_map(move |row| row.and_then(summed).transpose()))
    }

    /// Says what of the file is not imported, or may be misread.
    pub fn remark(&self, import: &Import) -> Result<()> {
        let title = |(at, title): &(usize, String)| match title.is_empty() {
            true => format!("column {}", at + 1),
            false => format!("{title:?}"),
        };
        let unused = Vec::from_iter(self.layout.columns.unused.iter().map(title));
        if !unused.is_empty() {
            stderr::say(format_args!(
                "these columns are not used: {}",
                unused.join(", ")
            ));
        }
        let (count, offsets) = &self.totals;
        let line = |offset: &u64| line_at(&self.file, *offset).map(|it| format!("line {it}"));
        let lines = offsets
            .iter()
            .map(line)
            .collect::<Result<Vec<_>>>()?
            .join(", ");
        let more = if *count > TOTALS_NAMED {
            ", and so on"
        } else {
            ""
        };
        match (count, &import.skip_totals) {
            (0, None) => {}
            (0, Some(_)) => stderr::say("warning: no row looks like one of totals"),
            (_, Some(_)) => stderr::say(format_args!(
                "skipped {count} rows of totals: {lines}{more}"
            )),
            (_, None) => stderr::say(format_args!(
                "warning: these are imported, but look like totals, which --skip-totals leaves out: {lines}{more}"
            )),
        }
        if self.layout.may_be_cut(&self.file)? {
            stderr::say(
                "warning: the last row has no line end; if the file was cut short, its value is too low",
            );
        }
        Ok(())
    }
}
