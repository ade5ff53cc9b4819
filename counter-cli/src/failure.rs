//! Why a command failed, for people and for scripts.

use std::{fmt, io};

use counter_store::{Error, ErrorKind, Key};
use serde_json::Value;

use crate::{output, secrets, stderr};

/// The failure of a command that had changed something by then, or may have.
#[derive(Debug)]
pub struct Partial {
    message: String,
    kind: ErrorKind,
    /// An object whose fields say how far the command came.
    fields: Value,
    /// A line for each count that is left in nobody's hands.
    leftovers: Vec<String>,
}

impl Partial {
    /// `changed` rules out the kinds on which a script would repeat the whole command.
    pub fn new(message: String, kind: ErrorKind, changed: bool, fields: Value) -> Self {
        let kind = match changed && kind != ErrorKind::Invalid {
            true => ErrorKind::OutcomeUnknown,
            false => kind,
        };
        Self {
            message,
            kind,
            fields,
            leftovers: Vec::new(),
        }
    }

    /// Lists the counts that the store's error carries.
    pub fn handing_back(mut self, error: &Error) -> Self {
        for (field, state, deltas) in [
            ("unsent", "not stored", error.unsent()),
            ("in_doubt", "in doubt", error.in_doubt()),
        ] {
            self.fields[field] = output::keyed("delta", deltas);
            let line = |(key, delta): &(Key, i64)| format!("{state}: {key} {delta:+}");
            self.leftovers.extend(deltas.iter().map(line));
        }
        self
    }
}

impl fmt::Display for Partial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Partial {}

/// What is not the store's error is about the input or the set-up.
pub fn kind(error: &anyhow::Error) -> ErrorKind {
    let of_store = || {
        error
            .chain()
            .find_map(|it| it.downcast_ref())
            .map(Error::kind)
    };
    let of_partial = error.downcast_ref::<Partial>().map(|partial| partial.kind);
    of_partial.or_else(of_store).unwrap_or(ErrorKind::Invalid)
}

/// The causes down to the store's error, whose message already holds its driver's.
pub fn describe(error: &anyhow::Error) -> String {
    let mut causes = Vec::new();
    for cause in error.chain() {
        causes.push(cause.to_string());
        if cause.is::<Error>() {
            break;
        }
    }
    secrets::hide_in(&causes.join(": "))
}

/// Says each error on stderr, and returns one object for all, with the kind of the last.
pub fn report(errors: &[anyhow::Error]) -> Value {
    let (mut object, mut messages) = (serde_json::Map::new(), Vec::new());
    for error in errors {
        let message = describe(error);
        stderr::say(&message);
        messages.push(message);
        if let Some(partial) = error.downcast_ref::<Partial>() {
            partial.leftovers.iter().for_each(stderr::say);
            object.extend(partial.fields.as_object().cloned().unwrap_or_default());
        }
        object.insert("kind".into(), kind(error).code().into());
    }
    object.insert("error".into(), messages.join("; ").into());
    object.into()
}

/// The reader has all that it wants, as in `counter list views | head`.
pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let cause = error.downcast_ref::<io::Error>();
    cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
