//! Finds the quotes that the CSV reader would forgive, though they merge rows or change a cell.

use std::io::{BufReader, Read};

use anyhow::{Result, anyhow};

/// Far above the longest key, and it keeps a row that never ends out of memory.
const ROW_BYTES: usize = 1 << 20;
const REMEDY: &str =
    "a cell that starts with a quote is written in quotes, with each of its own doubled";

/// How a table is written.
pub struct Dialect {
    pub separator: u8,
    pub width: usize,
    /// The header has spaces around its cells, so those in the rows are padding too.
    pub padded: bool,
    /// Many programs write tabs with no quoting at all, and this header does not show otherwise.
    pub may_not_quote: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    CellStart,
    Padding,
    Plain,
    Quoted,
    AfterQuote,
}

/// Checks the rows of `text` that begin at the offset `start` or later.
pub fn check(text: impl Read, start: u64, dialect: &Dialect) -> Result<()> {
    let (mut line, mut row_line, mut row_bytes, mut previous) = (1_u64, 1, 0, 0);
    let (mut place, mut quoted) = (Place::CellStart, Vec::new());
    for (at, byte) in (0..).zip(BufReader::new(text).bytes().chain([Ok(b'\n')])) {
        let byte = byte?;
        let ends_line = matches!(byte, b'\n' | b'\r');
        line += u64::from(ends_line && (previous, byte) != (b'\r', b'\n'));
        previous = byte;
        if at >= start {
            let next = step(place, byte, &mut quoted, dialect);
            place = next.map_err(|cause| anyhow!("line {row_line}: {cause}"))?;
            row_bytes += 1;
        }
        if ends_line && place == Place::CellStart {
            (row_line, row_bytes) = (line, 0);
        } else if row_bytes > ROW_BYTES {
            let cause = format!("it is over {ROW_BYTES} bytes long, or a quote is never closed");
            return Err(anyhow!("line {row_line}: {cause}"));
        }
    }
    match place {
        Place::Quoted => Err(anyhow!(
            "line {row_line}: a quote is never closed; {REMEDY}"
        )),
        _ => Ok(()),
    }
}

/// `quoted` collects the text between a cell's quotes.
fn step(place: Place, byte: u8, quoted: &mut Vec<u8>, dialect: &Dialect) -> Result<Place, String> {
    let ends_cell = byte == dialect.separator || matches!(byte, b'\n' | b'\r');
    Ok(match (place, byte) {
        (Place::Quoted, b'"') => Place::AfterQuote,
        (Place::Quoted, _) | (Place::AfterQuote, b'"') => {
            quoted.push(byte);
            Place::Quoted
        }
        (Place::AfterQuote, _) if ends_cell => {
            check_quoted(quoted, dialect)?;
            Place::CellStart
        }
        (Place::AfterQuote, _) => return Err(format!("text follows a closing quote; {REMEDY}")),
        _ if ends_cell => Place::CellStart,
        (Place::CellStart, b'"') => {
            quoted.clear();
            Place::Quoted
        }
        (Place::CellStart | Place::Padding, b' ') if dialect.padded => Place::Padding,
        (Place::Padding, b'"') => return Err("a space stands before a quote; remove it".into()),
        _ => Place::Plain,
    })
}

fn check_quoted(cell: &[u8], dialect: &Dialect) -> Result<(), String> {
    let is_line_end = |byte: &u8| matches!(byte, b'\n' | b'\r');
    let separators = cell.iter().filter(|byte| **byte == dialect.separator);
    let mut pieces = cell.split(|byte| *byte == dialect.separator || is_line_end(byte));
    let is_value = |piece| super::cell::to_value(&String::from_utf8_lossy(piece)).is_ok();
    if cell.iter().any(is_line_end)
        && separators.count() + 1 >= dialect.width
        && !cell.starts_with(b"'")
        && pieces.any(is_value)
    {
        return Err(format!(
            "a quoted cell holds what look like further rows; {REMEDY}, and one that is meant to \
             hold them starts with an apostrophe"
        ));
    }
    let calls_for_quotes = |byte| b"\t\n\r\",;".contains(byte);
    if dialect.may_not_quote && !cell.is_empty() && !cell.iter().any(calls_for_quotes) {
        return Err(format!(
            "the quotes around {:?} may be part of the text, as the file has tabs; if they are \
             not, remove them or quote the header too; if they are, write three on each side",
            String::from_utf8_lossy(cell)
        ));
    }
    Ok(())
}
