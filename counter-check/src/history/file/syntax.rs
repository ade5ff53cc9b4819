//! Finds Jepsen's events in EDN or JSON, one after another or inside one collection.

use std::mem;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, value::RawValue};

use super::{ReadError, edn, form::Form};

/// The fields that matter.
#[derive(Default, Deserialize)]
#[serde(default, bound = "")]
pub struct Event<'t> {
    #[serde(rename = "type")]
    pub kind: Form<'t>,
    pub f: Form<'t>,
    pub value: Form<'t>,
    pub process: Form<'t>,
    pub key: Form<'t>,
    #[serde(rename = "final?")]
    pub is_final: Form<'t>,
}

const NOT_AN_EVENT: &str = "an event must be a map with a type, an f, a value and a process, \
                            as in Jepsen's history.edn";

/// Hands each event to `note`, and places its complaints.
pub fn each_event<'t>(
    text: &'t str,
    mut note: impl FnMut(Event<'t>) -> Result<(), String>,
) -> Result<(), ReadError> {
    let mut note = |offset: usize, event: Result<Event<'t>, String>| {
        let result = event.and_then(&mut note);
        result.map_err(|message| ReadError::at(text, offset, message))
    };
    let first_key = text.trim_start_matches(|c: char| c.is_whitespace() || "[{".contains(c));
    match first_key.starts_with('"') {
        true => each_json(text, |offset, event| note(offset, json_event(event))),
        false => edn::each_form(text, |offset, form| note(offset, edn_event(form))),
    }
}

fn each_json(
    text: &str,
    mut note: impl FnMut(usize, &str) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let offset = |part: &RawValue| part.get().as_ptr().addr() - text.as_ptr().addr();
    for top in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        let top = top.map_err(|error| ReadError::of_json(&error))?;
        // What is no array is one event.
        for event in serde_json::from_str(top.get()).unwrap_or_else(|_| vec![top]) {
            note(offset(event), event.get())?;
        }
    }
    Ok(())
}

fn json_event(text: &str) -> Result<Event<'static>, String> {
    match text.starts_with('{') {
        true => serde_json::from_str(text).map_err(|error| ReadError::of_json(&error).message),
        false => Err(NOT_AN_EVENT.into()),
    }
}

/// A nemesis's value need not be one that Rust can hold.
impl<'de> Deserialize<'de> for Form<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::from_str(<&RawValue>::deserialize(deserializer)?.get());
        Ok(value.map_or(Self::Other("a value that cannot be decoded"), json_form))
    }
}

fn json_form<'t>(value: Value) -> Form<'t> {
    match value {
        Value::Null => Form::Nil,
        Value::Bool(truth) => Form::Bool(truth),
        Value::Number(number) => Form::number(&number.to_string()),
        Value::String(text) => Form::Text(text.into()),
        Value::Array(items) => Form::List(items.into_iter().map(json_form).collect()),
        Value::Object(_) => Form::Other("a map"),
    }
}

fn edn_event(form: Form) -> Result<Event, String> {
    let Form::Map(mut items) = form else {
        return Err(NOT_AN_EVENT.into());
    };
    let (pairs, []) = items.as_chunks_mut() else {
        return Err("a key of this event has no value".into());
    };
    let mut field = |name: &str| {
        let mut named = pairs
            .iter_mut()
            .filter(|[key, _]| *key == Form::Keyword(name));
        match (named.next(), named.next()) {
            (first, None) => Ok(first.map_or(Form::Nil, |[_, value]| mem::take(value))),
            _ => Err(format!("duplicate field {name}")),
        }
    };
    Ok(Event {
        kind: field(":type")?,
        f: field(":f")?,
        value: field(":value")?,
        process: field(":process")?,
        key: field(":key")?,
        is_final: field(":final?")?,
    })
}
