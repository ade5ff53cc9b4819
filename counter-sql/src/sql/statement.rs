//! A statement whose text is the same for any number of input rows, so that it is prepared once.
//!
//! In a template `<0>`, `<1>`, ... are the cells of an input row and `<rows>` is the table of those
//! rows: arrays on PostgreSQL, one JSON document elsewhere. With plain parameters a statement is
//! faster, so a template that makes sense without the part in `[...]`, or has no `<rows>` at all,
//! gets a text for a single row.

use std::sync::Arc;

use counter_core::limits;

use super::{
    Dialect, Family,
    wire::{Cell, Parameter, Record, Shape, Wire, malformed},
};
use crate::protocol::Step;

/// What a request needs beside its input.
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// The type of an input cell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    Int,
    /// Text of at most this many bytes.
    Text(usize),
    LongText,
}

pub(crate) const KEY_INPUTS: [Input; 3] = [
    Input::Text(limits::NAME_BYTES),
    Input::Text(limits::PERIOD_BYTES),
    Input::Text(limits::ID_BYTES),
];

pub(crate) struct Statement {
    inputs: Vec<Input>,
    shape: Shape,
    /// The text, and the input cell that each of its parameters takes.
    for_one: Option<(Arc<str>, Vec<usize>)>,
    for_many: Arc<str>,
}

impl Statement {
    pub(crate) fn new(dialect: Dialect, inputs: &[Input], template: &str) -> Self {
        let family = dialect.family();
        // MySQL's list of sessions has no place for a client's name, but it shows the statement.
        let name = if family == Family::Mysql {
            "/* counter-store */ "
        } else {
            ""
        };
        let template = &format!("{name}{template}");
        let single = match template.split_once('[') {
            Some((before, rest)) => {
                (rest.split_once(']')).map(|(_, after)| [before, after].concat())
            }
            None => Some(template.to_owned()).filter(|text| !text.contains("<rows>")),
        };
        let mut many = template.replace(['[', ']'], "");
        for index in 0..inputs.len() {
            many = many.replace(&format!("<{index}>"), &cell_of_rows(family, index));
        }
        Self {
            inputs: inputs.to_vec(),
            shape: Shape::default(),
            for_one: single.map(|text| with_parameters(dialect, inputs, &text)),
            for_many: many.replace("<rows>", &rows_table(family, inputs)).into(),
        }
    }

    pub(super) fn returning(self, texts: usize, ints: usize) -> Self {
        let shape = Shape { texts, ints };
        Self { shape, ..self }
    }

    /// Runs the statement on rows laid end to end, as often as their size requires.
    pub(crate) async fn run(&self, wire: &mut dyn Wire, cells: &[Cell<'_>]) -> Step<Vec<Record>> {
        let mut records = Vec::new();
        let mut rest = cells;
        while !rest.is_empty() {
            let part;
            (part, rest) = rest.split_at(self.fitting(wire, rest));
            records.append(&mut self.run_once(wire, part).await?);
        }
        Ok(records)
    }

    /// How many of the cells go into one request: whole rows, and at least one.
    pub(super) fn fitting(&self, wire: &dyn Wire, cells: &[Cell<'_>]) -> usize {
        let (width, mut bytes) = (self.inputs.len(), REQUEST_OVERHEAD_BYTES);
        let limit = wire.packet_bytes();
        let fits = |row: &&[Cell<'_>]| {
            bytes += row.iter().map(bytes_in_json).sum::<usize>();
            bytes <= limit
        };
        width * cells.chunks(width).take_while(fits).count().max(1)
    }

    /// Runs the statement exactly once.
    pub(super) async fn run_once(
        &self,
        wire: &mut dyn Wire,
        cells: &[Cell<'_>],
    ) -> Step<Vec<Record>> {
        let width = self.inputs.len();
        if let Some((sql, order)) = self.for_one.as_ref().filter(|_| cells.len() == width) {
            let parameters: Vec<_> = order.iter().map(|&at| Parameter::One(cells[at])).collect();
            return wire.query(sql, &parameters, self.shape).await;
        }
        let json;
        let parameters = if wire.family() == Family::Postgres {
            (0..width).map(|index| self.array(cells, index)).collect()
        } else {
            let rows: Vec<_> = cells.chunks(width).collect();
            json = serde_json::to_string(&rows).map_err(malformed)?;
            vec![Parameter::One(Cell::Text(&json))]
        };
        wire.query(&self.for_many, &parameters, self.shape).await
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
            _ => Parameter::Texts(texts),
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

/// Gives each use of a cell a parameter of its own, as MySQL cannot name one twice.
fn with_parameters(dialect: Dialect, inputs: &[Input], template: &str) -> (Arc<str>, Vec<usize>) {
    let empty = dialect.family().empty_text();
    let (mut text, mut order) = (String::new(), Vec::new());
    for (position, piece) in template.split('<').enumerate() {
        let cell = piece.split_once('>');
        match cell.and_then(|(index, rest)| Some((index.parse().ok()?, rest))) {
            Some((index, rest)) => {
                order.push(index);
                match dialect {
                    Dialect::Postgres => text += &format!("${}{rest}", order.len()),
                    // The mode `EMPTY_STRING_IS_NULL` applies to parameters too.
                    Dialect::Mariadb if inputs.get(index) != Some(&Input::Int) => {
                        text += &format!("IFNULL(?, {empty}){rest}");
                    }
                    _ => text += &format!("?{rest}"),
                }
            }
            None if position == 0 => text += piece,
            None => text += &format!("<{piece}"),
        }
    }
    (text.into(), order)
}

fn cell_of_rows(family: Family, index: usize) -> String {
    match family {
        Family::Sqlite => format!("(r.value ->> {index})"),
        _ => format!("r.c{index}"),
    }
}

fn rows_table(family: Family, inputs: &[Input]) -> String {
    let list = |item: &dyn Fn(usize, Input) -> String| {
        let items = inputs
            .iter()
            .enumerate()
            .map(|(at, input)| item(at, *input));
        items.collect::<Vec<_>>().join(", ")
    };
    match family {
        Family::Sqlite => "json_each(?) r".to_owned(),
        Family::Postgres => format!(
            "unnest({}) r ({})",
            list(&|at, _| format!("${}", at + 1)),
            list(&|at, _| format!("c{at}"))
        ),
        Family::Mysql => {
            let column = |at, input| match input {
                Input::Int => format!("c{at} BIGINT PATH '$[{at}]'"),
                Input::Text(bytes) => format!("c{at} VARBINARY({bytes}) PATH '$[{at}]'"),
                Input::LongText => format!("c{at} MEDIUMTEXT CHARSET ascii PATH '$[{at}]'"),
            };
            format!("JSON_TABLE(?, '$[*]' COLUMNS ({})) r", list(&column))
        }
    }
}

/// The cells of a key.
pub(super) fn key_cells(key: &counter_core::Key) -> [Cell<'_>; 3] {
    <[&str; 3]>::from(key.parts()).map(Cell::Text)
}

/// The cells of a key and some numbers.
pub(super) fn key_with<const N: usize>(
    key: &counter_core::Key,
    numbers: [i64; N],
) -> impl Iterator<Item = Cell<'_>> {
    key_cells(key).into_iter().chain(numbers.map(Cell::Int))
}
