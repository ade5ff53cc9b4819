//! The lines that a program is sent, and those that it answers with.

use counter_core::Key;
use serde::{Deserialize, Serialize};

use crate::faults::subject::Place;

#[derive(Serialize)]
pub struct Numbered<'a> {
    pub id: u64,
    #[serde(flatten)]
    pub request: &'a Request,
}

#[derive(Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Request {
    Open(Place),
    Add {
        key: String,
        delta: i64,
        #[serde(skip_serializing_if = "Option::is_none")]
        cap: Option<i64>,
    },
    Read {
        key: String,
    },
    Flush,
}

/// A misspelt `value` must not pass for an add that tells none.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with an id and a status")]
pub struct Answer {
    pub id: u64,
    pub status: Status,
    pub value: Option<i64>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    Refused,
    Failed,
    Unknown,
}

pub fn key_text(key: &Key) -> String {
    format!("{}:{}", key.name(), key.id())
}

impl Request {
    /// What is wrong with this answer to it, if anything is.
    pub fn objection(&self, answer: &Answer) -> Option<&'static str> {
        let is_capped = matches!(self, Self::Add { cap: Some(_), .. });
        let needs_value = is_capped || matches!(self, Self::Read { .. });
        match answer.status {
            Status::Refused if !is_capped => Some("only an add with a cap can be refused"),
            Status::Ok | Status::Refused if needs_value && answer.value.is_none() => {
                Some("it needs a value")
            }
            Status::Failed | Status::Unknown if matches!(self, Self::Open(_)) => {
                Some("it could not open")
            }
            _ => None,
        }
    }
}
