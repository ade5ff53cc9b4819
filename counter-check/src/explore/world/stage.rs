//! What all the schedules of one scenario share.

use std::{sync::Arc, time::Duration};

use counter_core::{Guarantee, settle::WriterId};

use crate::explore::{
    Scenario, Subject,
    feed_step::FeedStep,
    memo::Memo,
    scenario::{DIRECT, Operation, PROCESSES},
    sim::primaries::first_writer,
    stack::Stack,
};

/// How long after the last call or fault the final reads are made. Every staleness bound is less.
pub(super) const SETTLING: Duration = Duration::from_secs(4);

pub struct Stage {
    pub subject: Subject,
    pub scenario: Scenario,
    /// Those of the scenario, and then a final read for each process.
    pub(super) calls: Vec<Call>,
    pub(super) memos: Vec<Memo>,
    /// Whether the database's clock runs. Only reservations need it, and it multiplies the states.
    pub(super) keeps_time: bool,
    pub guarantee: Option<Guarantee>,
    /// Kept only while a schedule is being told.
    pub story: Option<Vec<String>>,
}

pub(super) struct Call {
    pub process: usize,
    pub operation: Arc<Operation>,
    /// Whether it waits for the call before it in the list.
    pub follows: bool,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Opening,
    Searched,
    Final,
}

impl Stage {
    pub fn new(subject: Subject, scenario: &Scenario) -> Self {
        let mut calls = Vec::new();
        for client in &scenario.clients {
            for (index, (_, operation)) in client.operations.iter().enumerate() {
                calls.push(Call {
                    process: client.process,
                    operation: Arc::new(with_real_writer(subject, scenario, operation)),
                    follows: index > 0,
                    part: match client.is_first {
                        true => Part::Opening,
                        false => Part::Searched,
                    },
                });
            }
        }
        // Somebody folds what is left, and the others get time to see that.
        let last_fold = [Operation::Flush, Operation::Sleep(SETTLING)].map(|operation| Call {
            process: scenario.process_numbers()[0],
            operation: Arc::new(operation),
            follows: false,
            part: Part::Final,
        });
        calls.extend(
            last_fold
                .into_iter()
                .filter(|_| scenario.background().folds),
        );
        let clean_round = FeedStep::CLEAN_ROUND.map(|step| Call {
            process: scenario.process_numbers()[0],
            operation: Arc::new(Operation::Feed(step)),
            follows: false,
            part: Part::Final,
        });
        calls.extend(
            clean_round
                .into_iter()
                .filter(|_| scenario.follows_a_feed()),
        );
        calls.extend(scenario.process_numbers().into_iter().map(|process| Call {
            process,
            operation: Arc::new(Operation::FinalRead(scenario.keys())),
            follows: false,
            part: Part::Final,
        }));
        let mut stage = Self {
            subject,
            scenario: scenario.clone(),
            calls,
            memos: Vec::new(),
            keeps_time: scenario.has_reservations(),
            guarantee: None,
            story: None,
        };
        stage.memos = Vec::from_iter((0..PROCESSES.len()).map(|it| Memo::new(stage.stack(it))));
        stage
    }

    /// How many states of single processes are remembered.
    pub fn size(&self) -> usize {
        self.memos.iter().map(Memo::len).sum()
    }

    pub(super) fn stack(&self, process: usize) -> Stack {
        match (process, self.subject.stack.partitions()) {
            (DIRECT, Some(partitions)) => Stack::Redis(partitions.count()),
            (DIRECT, None) => Stack::LockedSql,
            _ => self.subject.stack,
        }
    }

    /// Whether the process is one client of the Redis store, and so does nothing while it awaits a reply.
    /// A slow reply is then the same as a slow next request.
    pub(super) fn only_waits(&self, process: usize) -> bool {
        let clients = self.scenario.clients.iter();
        matches!(self.stack(process), Stack::Redis(_))
            && clients
                .filter(|it| it.process == process && !it.is_first)
                .count()
                == 1
    }

    pub(super) fn tell(&mut self, line: impl FnOnce() -> String) {
        if let Some(story) = &mut self.story {
            story.push(line());
        }
    }
}

/// Tells one life of one process from every other.
pub(super) fn identity(process: usize, life: u32) -> u64 {
    u64::from(life) << 8 | process as u64
}

/// A scenario numbers the writers as they are opened, and the Redis store draws their ids.
fn with_real_writer(subject: Subject, scenario: &Scenario, operation: &Operation) -> Operation {
    let real = |number: WriterId| {
        let mut processes = (1..).zip(scenario.process_numbers());
        let found = processes
            .find(|it| it.0 == number.get())
            .filter(|_| subject.stack.partitions().is_some());
        found.map_or(number, |(_, process)| first_writer(identity(process, 1)))
    };
    match operation {
        Operation::Retire(writer) => Operation::Retire(real(*writer)),
        Operation::Heartbeat(writer) => Operation::Heartbeat(real(*writer)),
        other => other.clone(),
    }
}
