//! Histories of a correct store: concurrent clients around the reference model.

use std::{cmp::Reverse, collections::BinaryHeap};

use counter_check::{
    history::{History, Request, Response, Time},
    suite::model::Model,
};
use counter_core::{Batch, Key};
use fastrand::Rng;

pub fn key(id: usize) -> Key {
    Key::new("n", id).unwrap()
}

/// A call as a test can change it.
#[derive(Clone, Debug)]
pub struct Draft {
    pub process: u32,
    pub start: Time,
    pub end: Time,
    pub request: Request,
    pub response: Response,
}

pub fn history(drafts: &[Draft]) -> History {
    let mut history = History::new();
    for draft in drafts {
        let call = history.begin(draft.process, draft.start, draft.request.clone());
        history.end(call, draft.end, draft.response.clone());
    }
    history
}

#[derive(Clone, Copy)]
pub struct Run {
    pub calls: usize,
    pub clients: u32,
    /// The share of calls that get no answer. Half of them apply, some after their client gave up.
    pub unknown: f32,
    /// The share of plain adds that tell no value.
    pub silent: f32,
    /// The longest way to the store, and back.
    pub latency: Time,
}

impl Run {
    /// The calls, and then a final read of the first `keys` keys.
    pub fn drafts(
        self,
        rng: &mut Rng,
        keys: usize,
        mut request: impl FnMut(&mut Rng) -> Request,
    ) -> Vec<Draft> {
        let mut idle: BinaryHeap<_> = (0..self.clients).map(|it| Reverse((0, it))).collect();
        let (mut drafts, mut arrivals) = (Vec::new(), Vec::new());
        for index in 0..self.calls {
            let Reverse((free, process)) = idle.pop().unwrap();
            let start = free + rng.u64(1..4);
            let arrival = start + rng.u64(0..self.latency);
            let end = arrival + rng.u64(0..self.latency);
            let is_unknown = rng.f32() < self.unknown;
            match is_unknown {
                false => arrivals.push((arrival, index, true)),
                true if rng.bool() => {
                    arrivals.push((arrival + rng.u64(0..3 * self.latency), index, false));
                }
                true => {}
            }
            drafts.push(Draft {
                process,
                start,
                end,
                request: request(rng),
                response: Response::Unknown,
            });
            idle.push(Reverse((end, process)));
        }
        arrivals.sort_unstable();

        let mut model = Model::new();
        for &(_, index, is_answered) in &arrivals {
            let draft = &mut drafts[index];
            let response = match (&draft.request, answer(&mut model, &draft.request)) {
                (Request::Apply(batch), Response::Outcome(_))
                    if batch.is_plain() && rng.f32() < self.silent =>
                {
                    Response::Done
                }
                (_, response) => response,
            };
            if is_answered {
                draft.response = response;
            }
        }
        let quiet = drafts.iter().map(|it| it.end).max().unwrap_or(0) + 4 * self.latency;
        let request = Request::FinalRead((0..keys).map(key).collect());
        drafts.push(Draft {
            process: 0,
            start: quiet,
            end: quiet + 1,
            response: answer(&mut model, &request),
            request,
        });
        drafts
    }
}

pub fn answer(model: &mut Model, request: &Request) -> Response {
    match request {
        Request::Apply(batch) => (model.apply(batch)).map_or(Response::Failed, Response::Outcome),
        Request::Read(keys) | Request::FinalRead(keys) => {
            Response::Readings(keys.iter().map(|key| model.read(key)).collect())
        }
        _ => Response::Done,
    }
}

/// Half reads and half adds, on one key.
pub fn add_or_read(rng: &mut Rng, deltas: std::ops::RangeInclusive<i64>) -> Request {
    match rng.bool() {
        true => Request::Apply(Batch::new().add(&key(0), rng.i64(deltas))),
        false => Request::Read(vec![key(0)]),
    }
}
