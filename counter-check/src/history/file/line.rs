//! The lines of our own format. Files are kept, so these shapes only grow unless the version changes.

use std::io;

use counter_core::{Batch, Key, Outcome, Reading, Reason, Refusal};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};

use super::step::{Step, is_default};
use crate::history::{Process, Request, Response, Time};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Line {
    CounterHistory(Header),
    Start {
        call: u64,
        process: Process,
        time: Time,
        request: Asked,
    },
    End {
        call: u64,
        time: Time,
        response: Told,
    },
    Crash {
        process: Process,
        time: Time,
    },
}

/// Takes unknown fields, so that a later version is refused for its version.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub version: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub imported: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Asked {
    Apply {
        operations: Vec<(Parts, Step)>,
        #[serde(skip_serializing_if = "is_default")]
        token: Option<String>,
    },
    Read(Vec<Parts>),
    FinalRead(Vec<Parts>),
    Flush,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Told {
    Outcome {
        readings: Vec<(Parts, Seen)>,
        #[serde(skip_serializing_if = "Option::is_none")]
        refused: Option<Refused>,
        #[serde(default, skip_serializing_if = "is_default")]
        replay: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        late: bool,
    },
    Readings(Vec<Seen>),
    Done,
    Failed,
    Unknown,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Seen {
    /// Null for an absent counter, but never left out.
    #[serde(deserialize_with = "Option::deserialize")]
    value: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    version: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    held: i64,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Refused {
    operation: usize,
    reason: String,
}

/// A key as `[name, period, id]`.
pub struct Parts(Key);

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.parts().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Parts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (name, period, id) = <(String, String, String)>::deserialize(deserializer)?;
        let key = Key::from_parts(&name, &period, &id);
        key.map(Self).map_err(|e| D::Error::custom(e.message()))
    }
}

impl Asked {
    pub fn new(request: &Request) -> io::Result<Self> {
        let parts = |keys: &[Key]| keys.iter().cloned().map(Parts).collect();
        Ok(match request {
            Request::Apply(batch) => Self::Apply {
                operations: (batch.operations().iter())
                    .map(|op| (Parts(op.key().clone()), Step::new(op.action())))
                    .collect(),
                token: batch.token_text().map(str::to_owned),
            },
            Request::Read(keys) => Self::Read(parts(keys)),
            Request::FinalRead(keys) => Self::FinalRead(parts(keys)),
            Request::Flush => Self::Flush,
        })
    }

    pub fn into_request(self) -> Request {
        let keys = |parts: Vec<Parts>| parts.into_iter().map(|parts| parts.0).collect();
        match self {
            Self::Apply { operations, token } => {
                let batch = token.map_or_else(Batch::new, |token| Batch::new().token(token));
                let then =
                    |batch: Batch, (key, step): (Parts, Step)| batch.then(&key.0, step.into());
                Request::Apply(operations.into_iter().fold(batch, then))
            }
            Self::Read(parts) => Request::Read(keys(parts)),
            Self::FinalRead(parts) => Request::FinalRead(keys(parts)),
            Self::Flush => Request::Flush,
        }
    }
}

impl Told {
    pub fn new(response: &Response) -> io::Result<Self> {
        Ok(match response {
            Response::Outcome(outcome) => Self::Outcome {
                readings: (outcome.readings().iter())
                    .map(|(key, reading)| (Parts(key.clone()), Seen::new(reading)))
                    .collect(),
                refused: outcome.refusal().map(Refused::new),
                replay: outcome.is_replay(),
                late: outcome.is_late(),
            },
            Response::Readings(readings) => {
                Self::Readings(readings.iter().map(Seen::new).collect())
            }
            Response::Done => Self::Done,
            Response::Failed => Self::Failed,
            Response::Unknown => Self::Unknown,
        })
    }

    pub fn into_response(self) -> Result<Response, String> {
        Ok(match self {
            Self::Outcome {
                readings,
                refused,
                replay,
                late,
            } => {
                let pair = |(key, seen): (Parts, Seen)| (key.0, seen.reading());
                let readings = readings.into_iter().map(pair).collect();
                let outcome = match refused {
                    Some(refused) => Outcome::refused(refused.refusal()?, readings),
                    None => Outcome::applied(readings),
                }
                .with_late(late);
                Response::Outcome(if replay {
                    outcome.into_replay()
                } else {
                    outcome
                })
            }
            Self::Readings(seen) => Response::Readings(seen.iter().map(Seen::reading).collect()),
            Self::Done => Response::Done,
            Self::Failed => Response::Failed,
            Self::Unknown => Response::Unknown,
        })
    }
}

impl Seen {
    fn new(reading: &Reading) -> Self {
        Self {
            value: reading.exists().then_some(reading.value()),
            version: reading.version(),
            held: reading.held(),
        }
    }

    fn reading(&self) -> Reading {
        let reading = match self.value {
            Some(value) => Reading::new(value, self.version),
            None => Reading::absent(self.version),
        };
        reading.with_held(self.held)
    }
}

impl Refused {
    fn new(refusal: Refusal) -> Self {
        Self {
            operation: refusal.operation(),
            reason: refusal.reason().code().into(),
        }
    }

    fn refusal(&self) -> Result<Refusal, String> {
        let known = Reason::from_code(&self.reason);
        let known = known.ok_or_else(|| format!("{:?} is no reason for a refusal", self.reason))?;
        Ok(Refusal::new(self.operation, known))
    }
}
