//! Keeps text as text in a spreadsheet.
//!
//! Text that a spreadsheet or `import` would take for something else is written after an
//! apostrophe. So is such text that already starts with apostrophes, which makes reading exact.

use std::{borrow::Cow, ops::Range};

use anyhow::{Result, bail, ensure};

use super::table::SEPARATORS;
use crate::period;

/// The years 2000 to 2063, as a spreadsheet saves a date whose format was cleared.
const SERIAL_DAYS: Range<f64> = 36_526.0..59_902.0;

/// Excel allows 255 UTF-16 units between the quotes of a formula.
const SHIELDED_CHARACTERS: usize = 120;
/// A spreadsheet shows a longer number rounded, and saves it so.
const PLAIN_DIGITS: usize = 11;

/// A cell as a formula whose result is its text, which a spreadsheet then leaves alone. Text with a
/// control character can be in no formula, and is taken for nothing else.
pub fn shield(cell: &str) -> Cow<'_, str> {
    if cell.is_empty() || cell.contains(char::is_control) {
        return cell.into();
    }
    let characters = Vec::from_iter(cell.chars());
    let quoted = |piece: &[char]| format!("\"{}\"", String::from_iter(piece).replace('"', "\"\""));
    let pieces = Vec::from_iter(characters.chunks(SHIELDED_CHARACTERS).map(quoted));
    format!("={}", pieces.join("&")).into()
}

pub fn shield_value(value: &str) -> Cow<'_, str> {
    match value.len() > PLAIN_DIGITS {
        true => shield(value),
        false => value.into(),
    }
}

/// The text of a formula that [`shield`] writes. Any other cell stays as it is.
pub fn unshield(cell: &str) -> Cow<'_, str> {
    let text = || {
        let (mut text, mut rest) = (String::new(), cell.strip_prefix("=\"")?);
        loop {
            let (piece, after) = rest.split_once('"')?;
            text += piece;
            if after.is_empty() {
                return Some(text);
            }
            text.extend(after.starts_with('"').then_some('"'));
            rest = after.strip_prefix('"').or(after.strip_prefix("&\""))?;
        }
    };
    text().map_or(cell.into(), Cow::Owned)
}

/// A name or an id, as it is written.
pub fn from_text(text: &str) -> Cow<'_, str> {
    mark(text, is_special_text)
}

pub fn from_period(label: &str) -> Cow<'_, str> {
    mark(label, is_special_period)
}

pub fn to_text(cell: &str) -> &str {
    unmark(cell, is_special_text)
}

/// The period's label; empty for none.
pub fn to_period(cell: &str) -> Result<&str> {
    period::check(cell)?;
    ensure!(
        !is_respelled_date(cell),
        "the period {cell:?} may be a date that a spreadsheet has respelled; \
         write it as 2026-12-25 or 2026-12, or after an apostrophe to keep it as it is"
    );
    Ok(if is_null(cell) {
        ""
    } else {
        unmark(cell, is_special_period)
    })
}

pub fn to_value(cell: &str) -> Result<i64> {
    let number = cell.trim();
    // One or two zeros are a number format's; three may be thousands.
    let decimals = [".0", ".00", ",0", ",00"];
    let whole = decimals.iter().find_map(|zeros| number.strip_suffix(zeros));
    match whole.unwrap_or(number).parse() {
        Ok(value) => Ok(value),
        Err(_) => bail!(
            "the value {cell:?} is not a whole number of 64 bits, in plain digits with no separators"
        ),
    }
}

fn mark(text: &str, is_special: fn(&str) -> bool) -> Cow<'_, str> {
    match is_special(text.trim_start_matches('\'')) {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}

fn unmark(cell: &str, is_special: fn(&str) -> bool) -> &str {
    let marked = |rest: &&str| is_special(rest.trim_start_matches('\''));
    cell.strip_prefix('\'').filter(marked).unwrap_or(cell)
}

fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@'])
}

/// Text that could be rows which a stray quote has swallowed.
fn resembles_rows(text: &str) -> bool {
    let separators = text.bytes().filter(|byte| SEPARATORS.contains(byte));
    text.contains(['\r', '\n']) && separators.count() >= 2
}

fn is_special_text(text: &str) -> bool {
    is_formula(text) || resembles_rows(text)
}

fn is_special_period(label: &str) -> bool {
    is_special_text(label)
        || is_null(label)
        || is_respelled_date(label)
        || period::advice(label).is_some()
}

/// How database dumps spell a missing value.
fn is_null(cell: &str) -> bool {
    matches!(cell, "\\N" | "NULL")
}

/// A day or a month, perhaps with a time, that is not spelled as a calendar's labels are.
fn is_respelled_date(label: &str) -> bool {
    if label.parse().is_ok_and(|day| SERIAL_DAYS.contains(&day)) {
        return true;
    }
    let parts = label.split(['-', '/', '.', ',', ' ', ':']);
    let parts = Vec::from_iter(parts.filter(|part| !part.is_empty()));
    let is_number = |part: &&str| part.len() <= 4 && part.bytes().all(|b| b.is_ascii_digit());
    let is_month = |part: &&str| period::month(&part.to_ascii_lowercase()).is_some();
    let is_date_part =
        |part: &&str| is_number(part) || is_month(part) || ["AM", "PM"].contains(part);
    parts.len() >= 2 && parts.iter().all(is_date_part) && !period::has_calendar_shape(label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_text_comes_back_and_none_is_a_formula() {
        let starts = ["", "'", "''", " ", "' "];
        let texts = [
            "=1+1",
            "-5",
            "@a",
            "\tx",
            "a",
            "",
            "NULL",
            "\\N",
            "25/12/2026",
            "Dec-26",
            "46381",
            "2026-W5",
            "a,1\nviews,,b",
        ];
        for text in starts
            .iter()
            .flat_map(|start| texts.map(|text| format!("{start}{text}")))
        {
            assert_eq!(to_text(&from_text(&text)), text);
            assert_eq!(to_period(&from_period(&text)).unwrap(), text);
            assert!(!is_formula(&from_text(&text)), "{text:?}");
        }
    }

    #[test]
    fn calendar_labels_pass_and_respelled_dates_do_not() {
        for label in [
            "2026-12-25",
            "2026-12",
            "2026-W52",
            "2026-12-26T00+01:00",
            "2026",
            "202612",
            "bill-2026-12",
        ] {
            assert_eq!(to_period(label).unwrap(), label);
            assert_eq!(from_period(label), label);
        }
        for date in [
            "12/25/2026",
            "25.12.26",
            "2026/12/25",
            "25 Dec 2026",
            "December 25, 2026",
            "2026-12-25 00:00:00",
            "2026-1-5",
            "46381",
            "46381.5",
        ] {
            assert!(to_period(date).is_err(), "{date}");
        }
    }

    #[test]
    fn values_are_exact_or_refused() {
        for (cell, value) in [(" 7 ", 7), ("+7", 7), ("-7.00", -7), ("7,0", 7)] {
            assert_eq!(to_value(cell).unwrap(), value);
        }
        for cell in [
            "",
            "1.000",
            "1,000",
            "1.5",
            "1.23E+18",
            "9223372036854775808",
        ] {
            assert!(to_value(cell).is_err(), "{cell}");
        }
    }
}
