//! The values of a URL's options.

use std::{str::FromStr, time::Duration};

use counter_core::protocol::duration;

/// Why an option is refused, as the end of a sentence that names it.
pub(super) type Refused = String;

/// `sslMode`, `ssl-mode` and `ssl_mode` are one name.
pub(super) fn fold(word: &str) -> String {
    word.replace(['-', '_', ' '], "").to_lowercase()
}

pub(super) fn must_be(what: &str) -> Refused {
    format!("whose value must be {what}")
}

/// The value's place among the words.
pub(super) fn one_of(value: &str, words: &[&str]) -> Result<usize, Refused> {
    let place = words.iter().position(|word| fold(word) == fold(value));
    place.ok_or_else(|| must_be(&words.join(" or ")))
}

pub(super) fn flag(value: &str) -> Result<bool, Refused> {
    Ok(one_of(value, &["true", "1", "false", "0"])? < 2)
}

pub(super) fn number<T: FromStr>(value: &str) -> Result<T, Refused> {
    value.parse().map_err(|_| must_be("a whole number"))
}

/// By every driver's convention, 0 sets no limit.
pub(super) fn time(value: &str, unit_ms: u64) -> Result<Option<Duration>, Refused> {
    let count = u64::from(number::<u32>(value)?);
    Ok((count > 0).then(|| Duration::from_millis(count * unit_ms)))
}

/// A time with its unit.
pub(super) fn span(value: &str) -> Result<Duration, Refused> {
    let span = duration::parse(value).ok().filter(|it| !it.is_zero());
    span.ok_or_else(|| must_be("a time, such as 5s"))
}
