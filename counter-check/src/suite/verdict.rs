//! Whether an answer is the expected one.

use std::fmt::Debug;

use counter_core::ErrorKind;

/// `Err` says how the store and the model differ.
pub(super) type Verdict<T = ()> = Result<T, String>;

pub(super) fn same<T: PartialEq + Debug>(answer: T, expected: T) -> Verdict {
    if answer == expected {
        return Ok(());
    }
    Err(format!(
        "the store says {answer:?}\nthe model says {expected:?}"
    ))
}

pub(super) fn answered<T>(result: counter_core::Result<T>) -> Verdict<T> {
    result.map_err(|error| format!("the call failed: {error}"))
}

pub(super) fn unless_invalid<T>(result: counter_core::Result<T>) -> Verdict<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(None),
        result => answered(result).map(Some),
    }
}
