//! Reads the history of Jepsen's or Maelstrom's counter workload.

use std::fmt;

use counter_core::{Batch, Key, Reading};
use foldhash::HashMap;

use super::{
    ReadError,
    syntax::{self, Event, Field},
};
use crate::history::{CallId, History, Process, Request, Response, Time};

struct Import {
    history: History,
    key: Key,
    /// The order in the file is the order of events; their own times may tie.
    position: Time,
    in_flight: HashMap<Field, CallId>,
    /// Numbers for the processes that have a name instead.
    named: HashMap<Field, Process>,
}

pub fn read(text: &str) -> Result<History, ReadError> {
    let mut import = Import {
        history: History::new(),
        key: Key::new("counter", "jepsen").map_err(ReadError::new)?,
        position: 0,
        in_flight: HashMap::default(),
        named: HashMap::default(),
    };
    import.history.imported = true;
    syntax::each_event(text, |event| {
        import.note(event)?;
        import.position += 1;
        Ok(())
    })?;
    if import.history.calls.is_empty() {
        return Err(ReadError::new("the history has no add and no read"));
    }
    Ok(import.history)
}

impl Import {
    fn note(&mut self, [kind, f, value, process, is_final]: Event) -> Result<(), String> {
        let Some(kind @ ("invoke" | "ok" | "fail" | "info")) = kind.name() else {
            return Err(format!("the type is {kind}, not invoke, ok, fail or info"));
        };
        let is_add = match (f.name(), &process) {
            (_, Field::Missing) => return Err("the process is missing".to_owned()),
            _ if process.name() == Some("nemesis") => return Ok(()),
            (Some("add"), _) => true,
            (Some("read"), _) => false,
            // Skipping a client's other operations could turn a verdict either way.
            _ => {
                return Err(format!(
                    "f is {f}, but a counter's clients only add and read"
                ));
            }
        };
        let integer = |what: &str| match value {
            Field::Integer(number) => Ok(number),
            _ => Err(format!("the value of {what} is {value}, not an integer")),
        };

        let call = if kind == "invoke" {
            let request = match is_add {
                true => Request::Apply(Batch::new().add(&self.key, integer("an add")?)),
                false => Request::Read(vec![self.key.clone()]),
            };
            let number = self.number(&process);
            let call = self.history.begin(number, self.position, request);
            self.in_flight.insert(process, call);
            call
        } else {
            let matches = |call: &CallId| {
                is_add == matches!(self.history.calls[call.index()].request, Request::Apply(_))
            };
            let Some(call) = self.in_flight.remove(&process).filter(matches) else {
                return Err(format!(
                    "process {process} completes {f} without having invoked it"
                ));
            };
            let response = match kind {
                "fail" => Response::Failed,
                "info" => Response::Unknown,
                _ if is_add => Response::Done,
                _ => Response::Readings(vec![Reading::new(integer("a read")?, 0)]),
            };
            self.history.end(call, self.position, response);
            call
        };
        if is_final == Field::True && !is_add {
            self.history.calls[call.index()].request = Request::FinalRead(vec![self.key.clone()]);
        }
        Ok(())
    }

    fn number(&mut self, process: &Field) -> Process {
        if let Field::Integer(number) = *process
            && let Ok(number) = Process::try_from(number)
        {
            return number;
        }
        let next = Process::MAX - self.named.len() as Process;
        *self.named.entry(process.clone()).or_insert(next)
    }
}

impl Field {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("missing"),
            Self::True => f.write_str("true"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Name(name) => write!(f, "{:?}", &name[..name.floor_char_boundary(60)]),
            Self::Other(what) => f.write_str(what),
        }
    }
}
