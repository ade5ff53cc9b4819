//! Labels and values: as lines for a program, or with bars for a person at a terminal.

use std::io::{self, IsTerminal};

use serde_json::{Value, json};

use crate::output::{Output, plain};

const LONGEST_BAR: i128 = 30;
/// A longer label pushes only its own bar aside.
const WIDEST_LABEL: usize = 40;

/// `field` names the labels in JSON.
pub fn print(field: &str, rows: &[(&str, i64)], output: &mut Output) -> io::Result<()> {
    let lines = match io::stdout().is_terminal() {
        true => drawn(rows),
        false => rows
            .iter()
            .map(|(label, value)| format!("{label}\t{value}"))
            .collect(),
    };
    let mut rows = rows.iter().zip(lines);
    rows.try_for_each(|((label, value), line)| {
        output.line(line, || json!({field: label, "value": value}))
    })
}

fn drawn(rows: &[(&str, i64)]) -> Vec<String> {
    let widest = |width: fn(&(&str, i64)) -> usize| rows.iter().map(width).max().unwrap_or(0);
    let labels = widest(|it| it.0.chars().count()).min(WIDEST_LABEL);
    let digits = widest(|it| it.1.to_string().len());
    let highest = i128::from(rows.iter().map(|it| it.1).max().unwrap_or(0).max(1));
    let line = |&(label, value): &(&str, i64)| {
        // Rounded up, so that only a value of 0 or less has no bar.
        let length = (i128::from(value.max(0)) * LONGEST_BAR + highest - 1) / highest;
        let (label, bar) = (plain(&Value::from(label)), "█".repeat(length as usize));
        format!("{label:labels$}  {value:digits$}  {bar}")
            .trim_end()
            .to_owned()
    };
    rows.iter().map(line).collect()
}

#[test]
fn bars_are_to_scale_and_labels_cannot_steer_the_terminal() {
    let lines = drawn(&[
        ("top", i64::MAX),
        ("\u{1b}[2J", 1),
        ("none", 0),
        ("debt", i64::MIN),
    ]);
    let lengths = Vec::from_iter(lines.iter().map(|it| it.matches('█').count()));
    assert_eq!(lengths, [30, 1, 0, 0]);
    assert!(!lines.concat().contains('\u{1b}'));
}
