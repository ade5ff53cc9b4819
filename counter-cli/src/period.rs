//! Tells a period's label that is nearly a date, which would name other counters than the date's.

use anyhow::{Result, bail};
use jiff::civil::Date;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const SEPARATORS: &str = "-/\\.,:_+‐‑–—−年月日";
/// The labels that a calendar makes, with a 0 for each digit.
const SHAPES: [&str; 5] = [
    "0000-00-00",
    "0000-00",
    "0000-W00",
    "0000-00-00T00+00:00",
    "0000-00-00T00-00:00",
];

/// The label that an argument stands for.
pub fn from_argument(text: &str) -> Result<String> {
    check(text)?;
    if is_relative(text) {
        bail!(
            "the period {text:?} would never move on; write the date, as 2026-12-25 or 2026-12, or \
             put an apostrophe in front to keep it as it is"
        );
    }
    let needs_mark = |label: &str| advice(label).is_some() || is_relative(label);
    let is_marked = |rest: &&str| needs_mark(rest.trim_start_matches('\''));
    Ok(text
        .strip_prefix('\'')
        .filter(is_marked)
        .unwrap_or(text)
        .to_owned())
}

fn is_relative(label: &str) -> bool {
    matches!(
        words(&label.to_lowercase()).as_deref(),
        Some(
            ["today" | "yesterday" | "now"] | ["this" | "last", "hour" | "day" | "week" | "month"]
        )
    )
}

pub fn check(label: &str) -> Result<()> {
    match advice(label) {
        Some(advice) => bail!(
            "the period {label:?} is nearly a date; {advice}, or put an apostrophe in front to \
             keep it as it is"
        ),
        None => Ok(()),
    }
}

pub fn has_calendar_shape(label: &str) -> bool {
    SHAPES.contains(&&*label.replace(|c: char| c.is_ascii_digit(), "0"))
}

/// What to write instead, if the label is nearly a date.
pub fn advice(label: &str) -> Option<String> {
    let label_in_lower_case = label.to_lowercase();
    let words = words(&label_in_lower_case)?;
    let (date, time) = words.split_at(words.len().min(3));
    let is_time =
        |word: &&str| number(word, 9).is_some() || "t z am pm utc".split(' ').any(|it| it == *word);
    if !time.iter().all(is_time) {
        return None;
    }
    let mut spellings = spellings(date)?;
    spellings.dedup();
    let Some(first) = spellings.first() else {
        return Some("the calendar has no such day or week, so correct it".into());
    };
    if has_calendar_shape(label) {
        return None;
    }
    let mut advice = format!("write {}", spellings.join(" or "));
    if let Some(hour) = time.iter().find_map(|word| number(word, 2)) {
        advice += &format!(" for the day, or an hour with its offset, as {first}T{hour:02}+00:00");
    }
    Some(advice)
}

/// The labels that the words can mean: `None` if they are no date, and empty for one that does
/// not exist.
fn spellings(words: &[&str]) -> Option<Vec<String>> {
    let days = |readings: &[(i16, &str, &str)]| {
        let day = |&(year, month_word, day): &(i16, &str, &str)| {
            let date = Date::new(year, month(month_word)?, number(day, 2)?.try_into().ok()?);
            Some(date.ok()?.to_string())
        };
        Vec::from_iter(readings.iter().filter_map(day))
    };
    let is_part = |word| month(word).is_some() || number(word, 2).is_some();
    match *words {
        [first, "w", week] => {
            let (year, week) = (year(first)?, number(week, 2)?);
            let exists = (1..=53).contains(&week);
            Some(Vec::from_iter(exists.then(|| format!("{year}-W{week:02}"))))
        }
        [first, second] => {
            let read = |(a, b)| Some(vec![format!("{}-{:02}", year(a)?, month(b)?)]);
            read((first, second)).or_else(|| read((second, first)))
        }
        [a, b, c] if is_part(b) => match (year(a), year(c)) {
            (Some(year), _) if is_part(c) => {
                let in_order = days(&[(year, b, c)]);
                Some(if in_order.is_empty() {
                    days(&[(year, c, b)])
                } else {
                    in_order
                })
            }
            (_, Some(year)) if is_part(a) => Some(days(&[(year, a, b), (year, b, a)])),
            _ => {
                let short = |word: &str| (word.len() == 2).then(|| year(&format!("20{word}")))?;
                let last = short(c).into_iter().flat_map(|it| [(it, a, b), (it, b, a)]);
                let readings = Vec::from_iter(last.chain(short(a).map(|it| (it, b, c))));
                Some(days(&readings)).filter(|days| !days.is_empty())
            }
        },
        _ => None,
    }
}

/// The runs of digits and of letters, unless something that no date has stands between them.
fn words(label: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    for part in label.split(|c: char| c.is_whitespace() || SEPARATORS.contains(c)) {
        if !part.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            return None;
        }
        let runs = (part.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        words.extend(runs.flat_map(str::from_utf8));
    }
    Some(words)
}

fn number(word: &str, most_digits: usize) -> Option<i32> {
    word.parse().ok().filter(|_| word.len() <= most_digits)
}

fn year(word: &str) -> Option<i16> {
    word.parse().ok().filter(|year| (1900..2200).contains(year))
}

/// The number of a month, from digits or from the start of its English name in lower case.
pub fn month(word: &str) -> Option<i8> {
    let named = || {
        let mut months = (1..).zip(MONTHS.split(' '));
        months.find_map(|(at, name)| (word.len() >= 3 && name.starts_with(word)).then_some(at))
    };
    let month = number(word, 2).or_else(named)?;
    month.try_into().ok().filter(|it| (1..=12).contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_is_nearly_a_date_gets_its_right_spelling() {
        for (label, right) in [
            ("2026-12-5", "write 2026-12-05"),
            ("2026/12/05", "write 2026-12-05"),
            ("2026_12_05", "write 2026-12-05"),
            ("2026–12–05", "write 2026-12-05"),
            ("2026年12月5日", "write 2026-12-05"),
            (" 2026-12-05\r", "write 2026-12-05"),
            ("25.12.2026", "write 2026-12-25"),
            ("12/25/26", "write 2026-12-25"),
            ("12/5/2026", "write 2026-12-05 or 2026-05-12"),
            ("Dec 5, 2026", "write 2026-12-05"),
            ("2026-1", "write 2026-01"),
            ("December 2026", "write 2026-12"),
            ("2026-W5", "write 2026-W05"),
            ("2026w52", "write 2026-W52"),
            ("2026-12-05T9", "as 2026-12-05T09+00:00"),
            ("2026-12-05T09Z", "as 2026-12-05T09+00:00"),
            ("2026-02-30", "so correct it"),
            ("2026-W54", "so correct it"),
        ] {
            let advice = advice(label).unwrap_or_default();
            assert!(advice.ends_with(right), "{label}: {advice}");
            assert!(from_argument(label).is_err());
            assert_eq!(from_argument(&format!("'{label}")).unwrap(), label);
        }
    }

    #[test]
    fn a_word_for_the_present_is_no_label() {
        for label in ["today", "This-Month"] {
            assert!(from_argument(label).is_err());
            assert_eq!(from_argument(&format!("'{label}")).unwrap(), label);
        }
    }

    #[test]
    fn other_labels_stay_as_they_are() {
        let calendar = "2026-12-25 2026-12 2026-W53 2026-12-26T00+01:00 2026-12-26T23-09:30";
        let own = "2026 202612 2026-27 2026-Q4 bill-2026-12-5 1.2.3 46381 'x 第1期";
        for label in calendar.split(' ').chain(own.split(' ')) {
            assert_eq!(from_argument(label).unwrap(), label);
        }
    }
}
