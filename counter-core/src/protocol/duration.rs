//! Durations as users write them, in settings, URLs and options.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use serde::{Deserialize, Deserializer, de::Error as _};

/// Reads `250ms`, `1h 30m`, `7d` or `PT5S`. A day is 24 hours.
///
/// # Errors
/// If it has no unit, is negative, or counts months or years, whose lengths vary.
pub fn parse(text: &str) -> Result<Duration, String> {
    let length = |span: Span| span.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = text.parse().and_then(length).and_then(Duration::try_from);
    duration.map_err(|_| {
        format!("{text:?} is no length of time; write one such as 250ms, 10s, 5m, 12h or 7d")
    })
}

/// For serde's `deserialize_with`.
pub fn required<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

/// The same, for a setting that may be null.
pub fn optional<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.as_deref()
        .map(parse)
        .transpose()
        .map_err(D::Error::custom)
}
