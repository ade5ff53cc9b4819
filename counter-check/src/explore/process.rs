//! One life of one process: the shipped code, polled by hand.
//!
//! What it does depends only on the inputs that it has had, so those stand for its state.

use std::{
    mem,
    sync::{Arc, OnceLock},
    time::Duration,
};

use counter_core::commit::{Database, Failure, Wait, apply_in};
use counter_core::{
    Batch, Counters, ErrorKind, Guarantee, Origin, Outcome, Receipt, Result, Retirement,
    protocol::Clock, settle::Chunk,
};
use counter_memory::protocol::outgrow_journal;
use parking_lot::Mutex;

use super::{
    follower::Follower,
    machine::{Machine, Task},
    scenario::{Background, Operation},
    sim::{Reply, Request},
    stack::Stack,
};
use crate::history::Response;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// Always the first. No two lives share an `identity`.
    Boot {
        identity: u64,
        background: Background,
    },
    Start(usize, Arc<Operation>),
    Cancel(usize),
    /// Answers a request, or fires a timer.
    Reply(u32, Reply),
    ForgetCleanValues,
    OutgrowJournal,
}

/// What a process did after an input, until it could do no more.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    pub opened: Option<Result<Guarantee, String>>,
    pub sent: Vec<(u32, Arc<Request>)>,
    pub abandoned: Vec<u32>,
    pub closed_sessions: Vec<u32>,
    pub returned: Vec<(usize, Response)>,
    /// All that are set, not only the new ones.
    pub timers: Vec<(u32, Duration)>,
    pub has_clean_values: bool,
    pub has_failed_to_publish: bool,
    /// Whether write-behind has said that the store lost a flush.
    pub has_reported_a_loss: bool,
}

/// The program that makes a scenario's calls.
struct Application {
    machine: Machine,
    follower: Follower,
    store: OnceLock<Counters>,
    output: Mutex<Output>,
}

/// A lone capped add goes as applications send it, through escrow's hot path.
async fn apply(counters: &Counters, batch: &Batch) -> Result<Outcome> {
    if let ([only], None) = (batch.operations(), batch.token_text())
        && let counter_core::Action::Add {
            delta,
            floor: None,
            cap: Some(cap),
        } = *only.action()
    {
        return counters.add_capped(only.key(), delta, cap).await;
    }
    counters.apply(batch.clone()).await
}

impl Application {
    async fn perform(&self, operation: &Operation) -> Response {
        let Some(counters) = self.store.get() else {
            return Response::Failed;
        };
        match operation {
            Operation::Apply(batch) => apply(counters, batch).await.into(),
            Operation::Record(key, delta) => counters.record(key, *delta).await.into(),
            Operation::InTransaction { batch, commits } => {
                let outcome = self.in_transaction(counters, batch, *commits).await;
                outcome.transpose().map_or(Response::Failed, Response::from)
            }
            Operation::RecordIn {
                key,
                delta,
                commits,
            } => self.machine.mailbox.record_in(key, *delta, *commits).await,
            Operation::Feed(step) => self
                .follower
                .perform(*step, counters, &self.machine.mailbox)
                .await
                .into(),
            Operation::Maintain => counters.maintain().await.map(drop).into(),
            Operation::Merge(from, to) => {
                let merge = async { counters.store().records()?.merge(from, to).await };
                merge.await.map(drop).into()
            }
            Operation::Erase(member) => counters.erase_member(member, None).await.map(drop).into(),
            Operation::Read(keys) | Operation::FinalRead(keys) => {
                counters.store().read(keys).await.into()
            }
            Operation::Flush => counters.flush().await.into(),
            Operation::Overwrite(key, value) => counters.set(key, *value).await.into(),
            Operation::Renew => counters.store().refresh(&[]).await.map(drop).into(),
            Operation::Barrier => counters.barrier().await.into(),
            // The world has done it.
            Operation::Backup | Operation::Restore | Operation::Age => Response::Done,
            Operation::Close => counters.close().await.into(),
            Operation::Retire(writer) => {
                let retired = counters.retire_writer(*writer, Retirement::Charge).await;
                retired.map(drop).into()
            }
            Operation::Heartbeat(writer) => {
                let origin = Origin::new("host".into(), 1, None, Duration::from_secs(2));
                let beat = async {
                    let chunk = Chunk::new(*writer, 0, Vec::new(), Vec::new())?;
                    counters
                        .store()
                        .writers()?
                        .settle(&chunk.with_origin(origin))
                        .await
                };
                beat.await.map(drop).into()
            }
            Operation::Sleep(duration) => {
                self.machine.mailbox.sleep(*duration).await;
                Response::Done
            }
        }
    }

    /// The documented recipe for the caller's own transaction. `None` if it is rolled back.
    async fn in_transaction(
        &self,
        counters: &Counters,
        batch: &Batch,
        commits: bool,
    ) -> Result<Option<Outcome>> {
        let mut session = self
            .machine
            .mailbox
            .session()
            .await
            .map_err(Failure::into_error)?;
        let begun = session.begin(Wait::Callers).await;
        begun.map_err(Failure::into_error)?;
        let outcome = apply_in(session.as_mut(), batch).await?;
        if !commits {
            // Ends like a commit that the server refuses, after others have had their turn.
            let _ = session.read(&[]).await;
            return Ok(None);
        }
        let completed = async {
            session.commit().await.map_err(Failure::into_error)?;
            counters.refresh(Receipt::new(outcome.clone())).await
        };
        match completed.await {
            Ok(()) => Ok(Some(outcome)),
            Err(error) => Err(error.with_kind(ErrorKind::OutcomeUnknown)),
        }
    }
}

pub struct Process {
    stack: Stack,
    application: Option<Arc<Application>>,
    tasks: Vec<Task>,
}

impl Process {
    pub fn new(stack: Stack) -> Self {
        Self {
            stack,
            application: None,
            tasks: Vec::new(),
        }
    }

    pub fn step(&mut self, now: Duration, input: &Input) -> Output {
        if let Input::Boot {
            identity,
            background,
        } = *input
        {
            self.boot(identity, background);
        }
        let application = self.application.clone().expect("the first input is a boot");
        let machine = &application.machine;
        machine.mailbox.state().now = now;
        match input {
            Input::Boot { .. } => {}
            Input::Start(call, operation) => {
                let (call, operation, own) = (*call, operation.clone(), application.clone());
                machine.spawn_call(Some(call), async move {
                    let response = own.perform(&operation).await;
                    own.output.lock().returned.push((call, response));
                });
            }
            Input::Cancel(call) => self.tasks.retain(|task| task.call != Some(*call)),
            Input::Reply(id, reply) => machine.mailbox.deliver(*id, reply.clone()),
            Input::ForgetCleanValues => machine.clean.0.lock().clear(),
            Input::OutgrowJournal => {
                if let Some(store) = machine.write_behind.get() {
                    outgrow_journal(store);
                }
            }
        }
        while machine.poll_woken(&mut self.tasks) {}

        let is_watched =
            self.stack.has_redis() || matches!(self.stack, Stack::WriteBehindOverRedis(..));
        let stats = application
            .store
            .get()
            .filter(|_| is_watched)
            .map(Counters::stats)
            .unwrap_or_default();
        let mut state = machine.mailbox.state();
        let sent = state.sent.drain(..).map(|(id, it)| (id, Arc::new(it)));
        Output {
            sent: sent.collect(),
            abandoned: mem::take(&mut state.abandoned),
            closed_sessions: mem::take(&mut state.closed_sessions),
            timers: Vec::from_iter(state.timers.iter().map(|(id, due)| (*id, *due))),
            has_clean_values: !machine.clean.0.lock().is_empty(),
            has_failed_to_publish: stats.cache.is_some_and(|it| it.failed_publishes > 0),
            has_reported_a_loss: stats.write_behind.is_some_and(|it| it.lost_flushes > 0),
            ..mem::take(&mut application.output.lock())
        }
    }

    fn boot(&mut self, identity: u64, background: Background) {
        let application = Arc::new(Application {
            machine: Machine::new(identity, background),
            follower: Follower::new(identity),
            store: OnceLock::new(),
            output: Mutex::default(),
        });
        let (own, stack) = (application.clone(), self.stack);
        application.machine.spawn(async move {
            let opened = match stack.open(&own.machine).await {
                Ok(store) => Ok(own.store.get_or_init(|| store.into()).guarantee()),
                Err(error) => Err(error.to_string()),
            };
            own.output.lock().opened = Some(opened);
        });
        self.application = Some(application);
    }
}
