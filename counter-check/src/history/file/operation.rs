//! What the operations of Jepsen's counter workloads mean. Each test suite has its own names for them.

use counter_core::{Batch, Key, Outcome, Reading};

use super::{form::Form, syntax::Event};
use crate::history::{Request, Response};

const KNOWN: &str = "add, inc, incr, increment, dec, decr, decrement, any of those with -and-get, \
                     read, get and final-read";

const ADD: Function = Function::Write {
    verb: Verb::Add,
    tells: false,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Function {
    Read,
    /// Its answer may tell the new value.
    Write {
        verb: Verb,
        tells: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Increment,
    Decrement,
}

impl Function {
    pub fn of(f: &Form) -> Result<Self, String> {
        let name = f.name().unwrap_or_default();
        let stem = name.strip_suffix("-and-get");
        let verb = match (stem.unwrap_or(name), stem) {
            ("read" | "get" | "final-read", None) => return Ok(Self::Read),
            ("add", _) => Verb::Add,
            ("inc" | "incr" | "increment", _) => Verb::Increment,
            ("dec" | "decr" | "decrement", _) => Verb::Decrement,
            _ => {
                return Err(format!(
                    "f is {f}, but a counter's clients only add and read: {KNOWN}"
                ));
            }
        };
        let tells = stem.is_some();
        Ok(Self::Write { verb, tells })
    }
}

impl Verb {
    fn delta(self, amount: &Form) -> Result<i64, String> {
        let amount = match (self, amount) {
            (Self::Increment | Self::Decrement, Form::Nil) => 1,
            _ => integer("an add", amount)?,
        };
        match self {
            Self::Decrement if amount < 0 => Err(format!(
                "a decrement by {amount} could mean either direction; write it as an add"
            )),
            Self::Decrement => Ok(-amount),
            _ => Ok(amount),
        }
    }
}

/// An invocation, as much as its completion needs.
pub struct Operation<'t> {
    pub function: Function,
    pub key: Key,
    /// Whether it names its counter.
    pub is_keyed: bool,
    /// The key of its `[key value]` tuple, which `jepsen.independent` makes of every value.
    tuple_key: Option<Form<'t>>,
    /// Its field `key`.
    named_key: Form<'t>,
    delta: i64,
    is_final: bool,
}

impl<'t> Operation<'t> {
    pub fn new(function: Function, event: &Event<'t>) -> Result<Self, String> {
        let (tuple_key, value) = match pair(&event.value) {
            Some([key, value]) => (Some(key.clone()), value),
            None => (None, &event.value),
        };
        let name = match (tuple_key.clone(), event.key.clone()) {
            (None, Form::Nil) => None,
            (Some(name), Form::Nil) | (None, name) => Some(name),
            (Some(outer), inner) => Some(Form::List(vec![outer, inner])),
        };
        let id = match &name {
            Some(name) => identity("the key", name)?,
            None => "jepsen".into(),
        };
        Ok(Self {
            function,
            key: Key::new("counter", id).map_err(|error| error.message().to_owned())?,
            is_keyed: name.is_some(),
            tuple_key,
            named_key: event.key.clone(),
            delta: match function {
                Function::Write { verb, .. } => verb.delta(value)?,
                Function::Read => 0,
            },
            is_final: is_final(event),
        })
    }

    /// The invocation or the completion may be the one that calls a read final.
    pub fn request(&self, latest: &Event) -> Request {
        let keys = || vec![self.key.clone()];
        match self.function {
            Function::Read if self.is_final || is_final(latest) => Request::FinalRead(keys()),
            Function::Read => Request::Read(keys()),
            Function::Write { .. } => Request::Apply(Batch::new().add(&self.key, self.delta)),
        }
    }

    /// A completion of any type must not name another counter.
    pub fn check_key(&self, Event { key, value, .. }: &Event) -> Result<(), String> {
        match (&self.tuple_key, pair(value)) {
            (Some(asked), Some([key, _])) if key != asked => Err(format!(
                "the key is {key}, and not the invoked key, {asked}"
            )),
            _ if *key != Form::Nil && *key != self.named_key => {
                Err(format!("the key is {key}, and not the invoked one"))
            }
            _ => Ok(()),
        }
    }

    /// What a completion of the type `ok` tells.
    pub fn response(&self, Event { value, .. }: &Event) -> Result<Response, String> {
        let is_silent = matches!(self.function, Function::Write { tells: false, .. });
        let value = match (&self.tuple_key, pair(value)) {
            (None, _) => value,
            (Some(_), Some([_, value])) => value,
            (Some(_), None) if is_silent => value,
            (Some(asked), _) => {
                return Err(format!("the value is no tuple of the invoked key, {asked}"));
            }
        };
        Ok(match (self.function, value) {
            // Jepsen's own checker counts the completion's amount.
            (ADD, Form::Integer(amount)) if *amount != self.delta => {
                return Err(format!("an add of {} completes with {amount}", self.delta));
            }
            _ if is_silent => Response::Done,
            // To take it for no answer would hide a counter that has vanished.
            (Function::Read, Form::Nil) => Response::Readings(vec![Reading::absent(0)]),
            (Function::Read, _) => {
                Response::Readings(vec![Reading::new(integer("a read", value)?, 0)])
            }
            (Function::Write { verb, .. }, _) => {
                let Some([amount, Form::Integer(new)]) = pair(value) else {
                    return Err(format!("the value is {value}, not [amount new-value]"));
                };
                if verb == Verb::Add && verb.delta(amount) != Ok(self.delta) {
                    return Err(format!("an add of {} completes with {amount}", self.delta));
                }
                let reading = (self.key.clone(), Reading::new(*new, 0));
                Response::Outcome(Outcome::applied(vec![reading]))
            }
        })
    }
}

pub fn identity(what: &str, form: &Form) -> Result<String, String> {
    let wanted = "not an integer, a keyword, a string or a list of those";
    (form.identity()).ok_or_else(|| format!("{what} is {form}, {wanted}"))
}

fn is_final(event: &Event) -> bool {
    event.is_final == Form::Bool(true) || event.f.name() == Some("final-read")
}

fn pair<'f, 't>(form: &'f Form<'t>) -> Option<&'f [Form<'t>; 2]> {
    match form {
        Form::List(items) => items.as_slice().try_into().ok(),
        _ => None,
    }
}

fn integer(what: &str, value: &Form) -> Result<i64, String> {
    match value {
        Form::Integer(number) => Ok(*number),
        _ => Err(format!("the value of {what} is {value}, not an integer")),
    }
}
