//! A running program, seen as a store.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{
    Action, Batch, CounterStore, Counters, Error, ErrorKind, Guarantee, Key, Outcome, Reading,
    Reason, Refusal, Result,
};

use super::{
    pipe::Pipe,
    program::Program,
    wire::{Answer, Request, Status, key_text},
};
use crate::faults::{subject::Place, times::PATIENCE};

pub struct ProgramStore {
    program: Program,
    pipe: Arc<Pipe>,
}

impl ProgramStore {
    pub async fn open(program: Program, place: Place) -> Result<Counters> {
        let pipe = Pipe::start(&program.command)
            .map_err(|error| Error::invalid(format!("cannot start /bin/sh: {error}")))?;
        // A program may have to be compiled first.
        let limit = program.answer_within.max(PATIENCE);
        let opened = pipe.ask(&Request::Open(place), limit).await;
        opened.map_err(unsendable)?;
        Ok(Counters::new(Self { program, pipe }))
    }

    /// An answer that is `ok` or `refused`.
    async fn ask(&self, request: Request) -> Result<Answer> {
        let answer = self.pipe.ask(&request, self.program.answer_within).await;
        let answer = answer.map_err(unsendable)?;
        let kind = match answer.status {
            Status::Ok | Status::Refused => return Ok(answer),
            Status::Failed => ErrorKind::NotApplied,
            Status::Unknown => ErrorKind::OutcomeUnknown,
        };
        Err(Error::new(kind, answer.error.unwrap_or_default()))
    }
}

fn unsendable(error: serde_json::Error) -> Error {
    Error::invalid(format!("a request cannot be written as JSON: {error}"))
}

/// The workloads only add, so a counter is absent for as long as it is 0.
fn reading(value: i64) -> Reading {
    Reading::of((value != 0).then_some(value), 0)
}

#[async_trait]
impl CounterStore for ProgramStore {
    /// The outcome has no reading if the program told no value.
    async fn apply(&self, batch: Batch) -> Result<Outcome> {
        let ([operation], None) = (batch.operations(), batch.token_text()) else {
            return Err(Error::unsupported("take batches or tokens"));
        };
        let &Action::Add {
            delta,
            cap,
            floor: None,
        } = operation.action()
        else {
            return Err(Error::unsupported("do anything but add"));
        };
        let key = key_text(operation.key());
        let answer = self.ask(Request::Add { key, delta, cap }).await?;
        let readings =
            Vec::from_iter((answer.value).map(|it| (operation.key().clone(), reading(it))));
        Ok(match answer.status {
            Status::Refused => Outcome::refused(Refusal::new(0, Reason::Cap), readings),
            _ => Outcome::applied(readings),
        })
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for key in keys.iter().map(key_text) {
            readings.extend(self.ask(Request::Read { key }).await?.value.map(reading));
        }
        Ok(readings)
    }

    async fn flush(&self) -> Result<()> {
        self.ask(Request::Flush).await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.pipe.close().await;
        Ok(())
    }

    fn guarantee(&self) -> Guarantee {
        self.program.guarantee()
    }
}
