//! The model, with no store.

mod calendar;
mod durations;
mod fingerprint;
mod gather;
mod groups;
mod keys;
mod labels;
mod limits;
mod pauses;
mod plans;
mod redact;
mod rules;

use std::fmt::{Debug, Display};

use counter_core::{ErrorKind, Key, Result};

fn key(id: impl Display) -> Key {
    Key::new("n", id).unwrap()
}

/// The message of an `Invalid` error.
#[track_caller]
fn complaint<T: Debug>(result: Result<T>) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    error.message().to_owned()
}
