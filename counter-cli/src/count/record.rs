//! The fields of one line, in any format.

use std::{borrow::Cow, time::SystemTime};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::web_log::{self, Hit};
use crate::arguments::Format;

pub enum Record<'a> {
    Line(&'a str),
    Hit(Hit<'a>),
    Json(Value),
}

impl<'a> Record<'a> {
    pub fn parse(line: &'a str, format: Format) -> Result<Self> {
        Ok(match format {
            Format::Lines => Self::Line(line),
            Format::Common => {
                Self::Hit(Hit::parse(line, false).context("it is not in the common log format")?)
            }
            Format::Combined => {
                Self::Hit(Hit::parse(line, true).context("it is not in the combined log format")?)
            }
            Format::Json => match serde_json::from_str(line) {
                Ok(object @ Value::Object(_)) => Self::Json(object),
                Ok(_) => bail!("it is not a JSON object"),
                Err(error) => bail!("it is not JSON, from column {} on", error.column()),
            },
        })
    }

    /// A field whose every character matters.
    pub fn text(&self, name: &str) -> Result<Cow<'_, str>> {
        Ok(match self {
            Self::Line(line) => Cow::Borrowed(*line),
            Self::Hit(hit) => hit.field(name)?.into(),
            Self::Json(object) => match find(object, name) {
                Some(Value::String(text)) => text.as_str().into(),
                Some(Value::Bool(truth)) => truth.to_string().into(),
                // Any other number has been rounded.
                Some(Value::Number(number)) if !number.is_f64() => number.to_string().into(),
                None | Some(Value::Null) => bail!("it has no field {name:?}"),
                Some(_) => {
                    bail!("its field {name:?} is neither text nor a whole number of 64 bits")
                }
            },
        })
    }

    pub fn amount(&self, name: &str) -> Result<i64> {
        let text = self.text(name)?;
        (text.trim().parse().ok())
            .with_context(|| format!("the amount {text:?} is not a whole number of 64 bits"))
    }

    pub fn time(&self, name: &str) -> Result<SystemTime> {
        let text = match self {
            Self::Json(object) => find(object, name).filter(|it| it.is_number()),
            _ => None,
        };
        let text = text.map_or_else(|| self.text(name), |it| Ok(it.to_string().into()))?;
        let time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", &*text).ok();
        let time = (time.or_else(|| text.parse().ok())).or_else(|| since_1970(&text));
        time.and_then(|it| SystemTime::try_from(it).ok())
            .with_context(|| {
                format!(
                    "the time {text:?} is not like 2026-12-25T14:30:00+01:00, \
                 25/Dec/2026:14:30:00 +0100 or 1798205400"
                )
            })
    }
}

/// Refuses a field that no line of this format can have.
pub fn check_field(format: Format, name: &str) -> Result<()> {
    let fields: &[&str] = match format {
        Format::Json => return Ok(()),
        Format::Lines => &["line"],
        Format::Common => &web_log::FIELDS[..web_log::COMMON_FIELDS],
        Format::Combined => &web_log::FIELDS,
    };
    ensure!(
        fields.contains(&name),
        "this --format has no field {name:?}; it has {}",
        fields.join(", ")
    );
    Ok(())
}

/// A key that has dots itself comes before a path.
fn find<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let inner = || {
        name.split('.')
            .try_fold(object, |outer, key| outer.get(key))
    };
    object.get(name).or_else(inner)
}

/// Seconds, or their thousandths, millionths or billionths. From 2002 to 2286, the number of digits
/// tells which, and a date such as 20261225 or 20261225143000 is none of them.
fn since_1970(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if !digits.all(|it| it.is_ascii_digit()) || ![10, 13, 16, 19].contains(&whole.len()) {
        return None;
    }
    Timestamp::from_second(whole[..10].parse().ok()?).ok()
}
