//! Looks a name up in a short list.

use counter_core::{Error, Result};

/// The choice with this name, in any letter case, or an error that lists the names.
pub(crate) fn find<T, N: AsRef<str>>(
    what: &str,
    wanted: &str,
    choices: impl IntoIterator<Item = T>,
    name: impl Fn(&T) -> N,
) -> Result<T> {
    let mut names = Vec::new();
    for choice in choices {
        match name(&choice).as_ref() {
            found if found.eq_ignore_ascii_case(wanted.trim()) => return Ok(choice),
            other => names.push(other.to_owned()),
        }
    }
    let names = names.join(", ");
    Err(Error::invalid(format!(
        "there is no {what} {wanted:?}; choose from {names}"
    )))
}
