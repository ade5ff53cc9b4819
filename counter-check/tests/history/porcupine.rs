//! The same question, put to porcupine-rs. For adds and reads of one key.

use counter_check::history::{History, Request, Response};
use porcupine_rs::{Model, Operation};

#[derive(Clone)]
pub struct Counter;

impl Model for Counter {
    type State = i64;
    /// What it adds, and the value that it told.
    type Op = (i64, Option<i64>);
    type Metadata = ();

    fn init() -> i64 {
        0
    }

    fn step(value: &i64, &(delta, told): &Self::Op) -> (bool, i64) {
        (told.is_none_or(|told| told == value + delta), value + delta)
    }
}

pub fn operations(history: &History) -> Vec<Operation<Counter>> {
    let operations = history.calls().iter().filter_map(|call| {
        let delta = match call.request() {
            Request::Apply(batch) => batch.operations()[0].action().plain_delta(),
            _ => None,
        };
        let (end, told) = match call.response() {
            Response::Outcome(outcome) => (call.end()?, Some(outcome.value())),
            Response::Readings(readings) => (call.end()?, Some(readings[0].value())),
            Response::Done => (call.end()?, None),
            // Ordered after everything else, an add has never happened.
            Response::Unknown if delta.is_some() => (1 << 60, None),
            _ => return None,
        };
        Some(Operation {
            client_id: None,
            // Calls that touch are concurrent.
            call_time: 2 * call.start().cast_signed(),
            return_time: 2 * end.cast_signed() + 1,
            op: (delta.unwrap_or(0), told),
            metadata: None,
        })
    });
    operations.collect()
}
