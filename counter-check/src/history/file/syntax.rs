//! Finds Jepsen's events in EDN or JSON, one after another or inside one collection.

use clojure_reader::{
    edn::{self, Edn},
    error::Code,
};
use serde_json::{Value, value::RawValue};

use super::ReadError;

/// The keys that matter, in the order of an [`Event`]'s fields.
const KEYS: [&str; 5] = ["type", "f", "value", "process", "final?"];

pub type Event = [Field; KEYS.len()];

/// As much of a value as a counter's history needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Missing,
    True,
    Integer(i64),
    /// A keyword or a string.
    Name(String),
    /// Anything else, described.
    Other(&'static str),
}

const A_NUMBER: Field = Field::Other("a number that is no 64-bit integer");
const NOT_AN_EVENT: &str = "an event must be a map with a type, an f, a value and a process";

/// Hands each event to `note`, and places its complaints.
pub fn each_event(
    text: &str,
    mut note: impl FnMut(Event) -> Result<(), String>,
) -> Result<(), ReadError> {
    let mut note = |from: &str, event: Option<Event>| {
        let result = event.map_or(Err(NOT_AN_EVENT.to_owned()), &mut note);
        result.map_err(|message| ReadError::at(text, offset(text, from), message))
    };
    let first_key = text.trim_start_matches(|c: char| c.is_whitespace() || "[{".contains(c));
    match first_key.starts_with('"') {
        true => json(text, &mut note),
        false => edn(text, &mut note),
    }
}

type Note<'a> = &'a mut dyn FnMut(&str, Option<Event>) -> Result<(), ReadError>;

fn offset(text: &str, part: &str) -> usize {
    part.as_ptr().addr() - text.as_ptr().addr()
}

fn json(text: &str, note: Note) -> Result<(), ReadError> {
    let invalid = |part: &str, error| ReadError::at(text, offset(text, part), error);
    for top in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let top = top.map_err(|error| ReadError::of_json(&error))?;
        let events = match top.get().starts_with('[') {
            true => serde_json::from_str(top.get()).map_err(|error| invalid(top.get(), error))?,
            false => vec![top],
        };
        for event in events.iter().map(|event| event.get()) {
            let value: Value = serde_json::from_str(event).map_err(|e| invalid(event, e))?;
            let fields = value.as_object();
            note(
                event,
                fields.map(|map| KEYS.map(|key| json_field(map.get(key)))),
            )?;
        }
    }
    Ok(())
}

fn json_field(value: Option<&Value>) -> Field {
    match value {
        None | Some(Value::Null) => Field::Missing,
        Some(Value::Bool(true)) => Field::True,
        Some(Value::Bool(false)) => Field::Other("false"),
        Some(Value::Number(number)) => number.as_i64().map_or(A_NUMBER, Field::Integer),
        Some(Value::String(name)) => Field::Name(name.trim_start_matches(':').to_owned()),
        Some(_) => Field::Other("a collection"),
    }
}

/// Steps into the outer collection by hand, so that each event has a place and is dropped early.
fn edn(text: &str, note: Note) -> Result<(), ReadError> {
    let (mut rest, mut closer) = (text, None);
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        match (rest.chars().next(), closer) {
            (None, None) => return Ok(()),
            (None, Some(closer)) => {
                let message = format!("the file ends before the closing {closer}");
                return Err(ReadError::at(text, text.len(), message));
            }
            (Some(';'), _) => rest = rest.trim_start_matches(|c| c != '\n' && c != '\r'),
            (Some('['), None) => (rest, closer) = (&rest[1..], Some(']')),
            (Some('('), None) => (rest, closer) = (&rest[1..], Some(')')),
            (next, _) if next == closer => (rest, closer) = (&rest[1..], None),
            _ => {
                let discarded = rest.strip_prefix("#_");
                rest = discarded.unwrap_or(rest);
                let (form, after) = edn::read(rest).map_err(|error| {
                    let (at, problem) = match error.code {
                        Code::UnexpectedEOF => (0, "the file ends inside this event".to_owned()),
                        code => (
                            error.ptr.unwrap_or(0),
                            format!("this is not EDN ({code:?})"),
                        ),
                    };
                    ReadError::at(text, offset(text, rest) + at, problem)
                })?;
                if discarded.is_none() {
                    note(rest, edn_event(&form))?;
                }
                rest = after;
            }
        }
    }
}

fn edn_event(mut form: &Edn) -> Option<Event> {
    // Newer Jepsens print each event as a record.
    while let Edn::Tagged(_, inner) = form {
        form = inner;
    }
    let Edn::Map(map) = form else {
        return None;
    };
    Some(KEYS.map(|key| match map.get(&Edn::key(key)) {
        None | Some(Edn::Nil) => Field::Missing,
        Some(Edn::Bool(true)) => Field::True,
        Some(Edn::Bool(false)) => Field::Other("false"),
        Some(Edn::Int(number)) => Field::Integer(*number),
        Some(Edn::BigInt(number)) => i64::try_from(number).map_or(A_NUMBER, Field::Integer),
        Some(Edn::Double(_) | Edn::Rational(_) | Edn::BigDec(_)) => A_NUMBER,
        Some(Edn::Key(name) | Edn::Str(name)) => Field::Name(name.to_string()),
        Some(Edn::Vector(_) | Edn::List(_) | Edn::Set(_) | Edn::Map(_)) => {
            Field::Other("a collection")
        }
        Some(_) => Field::Other("something else"),
    }))
}
