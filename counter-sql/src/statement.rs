//! A statement whose text is the same for any number of input rows, so that it is prepared once.
//!
//! Many rows arrive as a table, which the dialect makes of arrays or of one JSON document. Plain
//! parameters are faster, so a statement can have a second text for a single row.

use std::{marker::PhantomData, sync::Arc};

use counter_core::{Key, commit::Step, limits};

use crate::{
    columns::Columns,
    dialect::{Dialect, Input},
    failures::malformed,
    link::{Link, collect},
    wire::{Cell, Parameter, Request},
};

/// What a request needs beside its input.
const REQUEST_OVERHEAD_BYTES: usize = 1024;
/// Stands on both sides of a cell's index until the whole text is known, and the parameters can be
/// numbered. No name or literal of ours holds it.
const MARK: char = '\0';

/// The columns of a counter's key, in every table that has one.
pub(crate) const KEY: [&str; 3] = ["name", "period", "id"];
pub(crate) const KEY_INPUTS: [Input; 3] = [
    Input::Text(limits::NAME_BYTES),
    Input::Text(limits::PERIOD_BYTES),
    Input::Text(limits::ID_BYTES),
];

/// The inputs of a key, and then these.
pub(crate) fn keyed(more: &[Input]) -> Vec<Input> {
    [&KEY_INPUTS, more].concat()
}

/// The cells of a key, and then of some numbers.
pub(crate) fn key_with<const N: usize>(
    key: &Key,
    numbers: [i64; N],
) -> impl Iterator<Item = Cell<'_>> {
    let parts = <[&str; 3]>::from(key.parts()).map(Cell::Text);
    parts.into_iter().chain(numbers.map(Cell::Int))
}

/// The input, as the text of a statement names it.
pub(crate) struct Given {
    pub(crate) dialect: &'static Dialect,
    cells: Vec<String>,
    /// The table of the rows, unless there is only one.
    rows: Option<String>,
}

impl Given {
    /// The input of one step of a program, whose cells are these expressions.
    pub(crate) fn new(dialect: &'static Dialect, cells: Vec<String>, rows: Option<String>) -> Self {
        Self {
            dialect,
            cells,
            rows,
        }
    }

    pub(crate) fn all(&self) -> &[String] {
        &self.cells
    }

    /// The first cells of a row.
    pub(crate) fn cells<const N: usize>(&self) -> [&str; N] {
        std::array::from_fn(|index| &*self.cells[index])
    }

    /// The first cells of a row, with commas between.
    pub(crate) fn list(&self, count: usize) -> String {
        self.cells[..count].join(", ")
    }

    pub(crate) fn rows(&self) -> Option<&str> {
        self.rows.as_deref()
    }

    /// Ends a `SELECT` of the cells. SQLite needs the `WHERE` to parse an upsert, and MariaDB takes
    /// none without a table.
    pub(crate) fn from(&self) -> String {
        (self.rows.iter())
            .map(|rows| format!("FROM {rows} WHERE true"))
            .collect()
    }

    /// The condition that these columns of `t` equal the first cells of the row.
    pub(crate) fn matches(&self, columns: &[&str]) -> String {
        let equal = |(column, cell)| format!("t.{column} = {cell}");
        Vec::from_iter(columns.iter().zip(&self.cells).map(equal)).join(" AND ")
    }

    /// Joins many rows to `table`, as `t`, by one look-up each.
    pub(crate) fn looked_up_in(&self, table: &str, condition: &str) -> String {
        let join = (self.dialect.joins.inner)(table, condition);
        format!("{} {join}", self.rows().unwrap_or_default())
    }
}

/// `R` is a row of its result.
pub(crate) struct Statement<R = ()> {
    inputs: Vec<Input>,
    /// The text, and the input cell that each of its parameters takes.
    for_one: Option<(Arc<str>, Vec<usize>)>,
    for_many: Option<Arc<str>>,
    stays_prepared: bool,
    result: PhantomData<fn() -> R>,
}

impl Statement {
    /// Deletes the rows of `table` whose `key` columns equal an input row.
    pub(crate) fn delete(
        dialect: &'static Dialect,
        inputs: &[Input],
        table: &str,
        key: &[&str],
    ) -> Self {
        let delete = Self::for_many(dialect, inputs, |given| match dialect.joins.deletes {
            true => format!(
                "DELETE t FROM {}",
                given.looked_up_in(table, &given.matches(key))
            ),
            false => format!(
                "DELETE FROM {table} WHERE ({}) IN (SELECT {} {})",
                key.join(", "),
                given.list(key.len()),
                given.from()
            ),
        });
        Self {
            stays_prepared: !dialect.joins.plans_each_delete,
            ..delete
        }
    }
}

impl<R: Columns> Statement<R> {
    /// A statement that takes exactly one input row, which may have no cells.
    pub(crate) fn for_one(
        dialect: &'static Dialect,
        inputs: &[Input],
        text: impl Fn(&Given) -> String,
    ) -> Self {
        let cells = (0..inputs.len())
            .map(|index| format!("{MARK}{index}{MARK}"))
            .collect();
        let marked = text(&Given {
            dialect,
            cells,
            rows: None,
        });
        // Each use of a cell gets a parameter of its own, as MySQL cannot name one twice.
        let (mut sql, mut order) = (dialect.label.to_owned(), Vec::new());
        for (position, piece) in marked.split(MARK).enumerate() {
            match piece.parse().ok().filter(|_| position % 2 == 1) {
                Some(index) => {
                    order.push(index);
                    sql += &(dialect.inputs.parameter)(order.len(), inputs[index]);
                }
                None => sql += piece,
            }
        }
        Self {
            inputs: inputs.to_vec(),
            for_one: Some((sql.into(), order)),
            for_many: None,
            stays_prepared: true,
            result: PhantomData,
        }
    }

    /// A statement that always takes its input as a table.
    pub(crate) fn for_many(
        dialect: &'static Dialect,
        inputs: &[Input],
        text: impl Fn(&Given) -> String,
    ) -> Self {
        let cells = (0..inputs.len()).map(dialect.inputs.column).collect();
        let rows = Some((dialect.inputs.table)(inputs));
        let sql = dialect.label.to_owned()
            + &text(&Given {
                dialect,
                cells,
                rows,
            });
        Self {
            inputs: inputs.to_vec(),
            for_one: None,
            for_many: Some(sql.into()),
            stays_prepared: true,
            result: PhantomData,
        }
    }

    /// A statement with both texts.
    pub(crate) fn for_any(
        dialect: &'static Dialect,
        inputs: &[Input],
        text: impl Fn(&Given) -> String,
    ) -> Self {
        Self {
            for_many: Self::for_many(dialect, inputs, &text).for_many,
            ..Self::for_one(dialect, inputs, &text)
        }
    }

    /// Runs the statement on rows laid end to end, as often as their size requires.
    pub(crate) async fn run(&self, link: &mut dyn Link, cells: &[Cell<'_>]) -> Step<Vec<R>> {
        let (mut rows, mut rest) = (Vec::new(), cells);
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(self.fitting(link, rest));
            rows.append(&mut self.run_once(link, part).await?);
        }
        Ok(rows)
    }

    /// How many of the cells go into one request: whole rows, and at least one.
    pub(crate) fn fitting(&self, link: &dyn Link, cells: &[Cell<'_>]) -> usize {
        let (width, mut bytes) = (self.inputs.len(), REQUEST_OVERHEAD_BYTES);
        let limit = link.packet_bytes();
        let fits = |row: &&[Cell<'_>]| {
            bytes += row.iter().map(bytes_in_json).sum::<usize>();
            bytes <= limit
        };
        width * cells.chunks(width).take_while(fits).count().max(1)
    }

    /// Runs the statement exactly once.
    pub(crate) async fn run_once(&self, link: &mut dyn Link, cells: &[Cell<'_>]) -> Step<Vec<R>> {
        self.send(link, cells).await?.into_iter().collect()
    }

    /// The same, and tells a statement that failed from one that ran and gave a malformed row.
    pub(crate) async fn send(&self, link: &mut dyn Link, cells: &[Cell<'_>]) -> Step<Vec<Step<R>>> {
        let mut rows = Vec::new();
        self.send_into(link, cells, &mut rows).await.map(|()| rows)
    }

    /// The same, and keeps the rows that came before a failure.
    pub(crate) async fn send_into(
        &self,
        link: &mut dyn Link,
        cells: &[Cell<'_>],
        rows: &mut Vec<Step<R>>,
    ) -> Step<()> {
        let (width, json) = (self.inputs.len(), &mut String::new());
        let (sql, parameters): (_, Vec<_>) = match (&self.for_one, &self.for_many) {
            (Some((sql, order)), _) if cells.len() == width => (
                sql,
                order.iter().map(|&at| Parameter::One(cells[at])).collect(),
            ),
            (_, Some(sql)) if link.dialect().inputs.are_arrays => (
                sql,
                (0..width).map(|index| self.array(cells, index)).collect(),
            ),
            (_, Some(sql)) => {
                *json = serde_json::to_string(&Vec::from_iter(cells.chunks(width)))
                    .map_err(malformed)?;
                (sql, vec![Parameter::One(Cell::Text(json))])
            }
            (_, None) => return Err(malformed("input for a statement of one row")),
        };
        let request = Request {
            sql,
            parameters: &parameters,
            stays_prepared: self.stays_prepared,
        };
        collect(link, request, rows).await
    }

    fn array<'a>(&self, cells: &[Cell<'a>], index: usize) -> Parameter<'a> {
        let (mut ints, mut texts) = (Vec::new(), Vec::new());
        for cell in cells.iter().skip(index).step_by(self.inputs.len()) {
            match *cell {
                Cell::Int(number) => ints.push(number),
                Cell::Text(text) => texts.push(text),
            }
        }
        match self.inputs[index] {
            Input::Int => Parameter::Ints(ints),
            Input::Text(_) | Input::LongText => Parameter::Texts(texts),
        }
    }
}

/// At most; the brackets and commas around it are counted too.
fn bytes_in_json(cell: &Cell<'_>) -> usize {
    match cell {
        Cell::Int(_) => 23,
        Cell::Text(text) => {
            let escaped = text
                .bytes()
                .filter(|byte| matches!(byte, ..0x20 | b'"' | b'\\'));
            5 + text.len() + 5 * escaped.count()
        }
    }
}

/// Puts rows in the order of the sorted input that they answer, one each.
pub(crate) fn in_order<K: Ord, V>(mut rows: Vec<(K, V)>, count: usize) -> Step<Vec<V>> {
    if rows.len() != count {
        return Err(malformed("set of rows"));
    }
    rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(rows.into_iter().map(|(_, row)| row).collect())
}
