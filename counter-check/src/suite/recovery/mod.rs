//! Random writes between lost messages and crashes, judged by the store's declared guarantee.

mod process;
mod worlds;

use std::time::{Duration, Instant};

use counter_core::{Batch, Counters, Durability, ErrorKind, Freshness, Key, Result};
use proptest::{collection::vec, option, prelude::*, sample::select};

use self::{
    process::Running,
    worlds::{Told, Worlds},
};
use super::{
    fixture::Fixture,
    link::Fault,
    mirror::Call,
    model::without_versions,
    random::{
        names::Names,
        steps::{self, Step},
    },
    search::{Story, search},
    verdict::{Verdict, answered, unless_invalid},
};

const SEQUENCES: u64 = 8;
const MOST_EVENTS: usize = 30;
/// Each unflushed add doubles the possible states, so past this many the test flushes.
const MOST_WORLDS: usize = 64;
const FLUSH_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
enum Event {
    /// The fault hits the next write on the link, which may be a later flush.
    Call(Step, Option<Fault>),
    Crash,
}

/// A lost request or reply makes a write's outcome unknown, and never makes it count twice.
pub async fn random_lost_messages_count_once(fixture: &Fixture) -> Result<()> {
    let fault = select(vec![Fault::LoseReply, Fault::LoseRequest]);
    run(fixture, call(option::weighted(0.3, fault))).await
}

/// A crash, between calls or in one, loses only what the store's `Durability` allows.
pub async fn random_crashes_keep_the_guarantee(fixture: &Fixture) -> Result<()> {
    let fault = select(vec![Fault::DieBeforeReply, Fault::LoseReply]);
    let call = call(option::weighted(0.15, fault));
    run(fixture, prop_oneof![8 => call, 1 => Just(Event::Crash)]).await
}

/// Both kinds of fault, on the steps of reservations.
pub async fn random_faults_end_each_reservation_once(fixture: &Fixture) -> Result<()> {
    let faults = vec![
        Fault::LoseReply,
        Fault::LoseReply,
        Fault::LoseRequest,
        Fault::DieBeforeReply,
    ];
    let fault = || option::weighted(0.3, select(faults.clone()));
    let step = (steps::small_reserving_write(), fault())
        .prop_map(|(step, fault)| Event::Call(step, fault));
    run(fixture, prop_oneof![4 => step, 1 => call(fault())]).await
}

fn call(fault: impl Strategy<Value = Option<Fault>>) -> impl Strategy<Value = Event> {
    let step = prop_oneof![
        4 => (steps::slot(), 1..9_i64).prop_map(|(slot, delta)| Step::Record(slot, delta)),
        6 => steps::small_write(),
        2 => Just(Step::Flush),
        1 => vec(steps::slot(), 1..3).prop_map(Step::Read),
    ];
    (step, fault).prop_map(|(step, fault)| Event::Call(step, fault))
}

async fn run(fixture: &Fixture, event: impl Strategy<Value = Event>) -> Result<()> {
    fixture.require_processes();
    assert_faults_fire(fixture)
        .await
        .unwrap_or_else(|failure| panic!("{failure}"));
    search(
        SEQUENCES,
        vec(event, 0..=MOST_EVENTS),
        async |events, run| {
            let mut story = Story::default();
            let verdict = Trial::run(fixture, run, &events, &mut story).await;
            verdict.map_err(|failure| story.ending_in(&failure))
        },
    )
    .await;
    Ok(())
}

async fn assert_faults_fire(fixture: &Fixture) -> Verdict {
    let process = Running::start(&fixture.subject, 0).await?;
    if process.counters.guarantee().durability() == Durability::Volatile {
        return Err("a volatile store promises nothing across a crash".into());
    }
    process.wire.arm(Some(Fault::LoseReply));
    let set = async |store: Counters| store.set(&super::fixture::key("probe"), 1).await;
    drop(process.call(set).await);
    if process.wire.fired() == 0 {
        return Err("no fault fired: pass the lowest store through `Process::link`".into());
    }
    process
        .call(async |store| store.close().await)
        .await
        .map_or(Ok(()), answered)
}

/// One run of one sequence.
struct Trial<'a> {
    process: Running,
    worlds: Worlds,
    story: &'a mut Story,
}

/// Whether the process survived a call.
#[derive(PartialEq)]
enum Life {
    Alive,
    Dead,
}

impl Trial<'_> {
    async fn run(fixture: &Fixture, run: usize, events: &[Event], story: &mut Story) -> Verdict {
        // A number of its own keeps what a failed run left in its journal from the next.
        let process = Running::start(&fixture.subject, run).await?;
        let mut names = Names::new(run, 0, process.counters.partitions());
        let may_lose = process.counters.guarantee().durability() == Durability::Flushed;
        let worlds = Worlds::new(may_lose);
        let mut trial = Trial {
            process,
            worlds,
            story,
        };
        for event in events {
            let life = match event {
                Event::Call(step, fault) => trial.step(names.call(step), *fault).await?,
                Event::Crash => Life::Dead,
            };
            if life == Life::Dead {
                trial
                    .story
                    .tell("the process crashes and starts again".into());
                trial.process.crash().await;
                trial.worlds.crash();
                trial.process = Running::start(&fixture.subject, run).await?;
                trial.look_again(names.all_keys()).await?;
            }
        }
        // At the end the data must be right for a process that never met a fault.
        trial.process.wire.arm(None);
        if trial.flush().await? == Life::Alive {
            let closed = trial.process.call(async |store| store.close().await).await;
            closed.map_or(Ok(()), answered)?;
        }
        trial.story.tell("the process ends and starts again".into());
        trial.process.crash().await;
        trial.worlds.crash();
        trial.process = Running::start(&fixture.subject, run).await?;
        trial.look_again(names.all_keys()).await?;
        let closed = trial.process.call(async |store| store.close().await).await;
        closed.map_or(Ok(()), answered)
    }

    async fn step(&mut self, call: Call, fault: Option<Fault>) -> Verdict<Life> {
        if self.worlds.count() > MOST_WORLDS && self.flush().await? == Life::Dead {
            return Ok(Life::Dead);
        }
        if let Some(fault) = fault {
            self.story
                .tell(format!("the next write on the link meets {fault:?}"));
            self.process.wire.arm(Some(fault));
        }
        match call {
            Call::Read(keys) => self.read(keys, false).await,
            Call::Apply(batch) => self.write(batch, false).await,
            Call::Record(key, delta) => self.write(Batch::new().add(&key, delta), true).await,
            _ => self.flush().await,
        }
    }

    async fn write(&mut self, batch: Batch, as_record: bool) -> Verdict<Life> {
        let verb = if as_record { "record" } else { "apply" };
        loop {
            self.story.tell(format!("{verb} {batch:?}"));
            let (sent, fired) = (batch.clone(), self.process.wire.fired());
            let answer = self
                .process
                .call(move |store| send(store, sent, as_record))
                .await;
            let Some(answer) = answer else {
                self.worlds.write(&batch, &Told::Unknown, false)?;
                return Ok(Life::Dead);
            };
            let faulted = self.process.wire.fired() > fired;
            match answer {
                Err(error) if faulted && error.kind() != ErrorKind::Invalid => {
                    self.story.tell(format!("it fails: {error}"));
                    if error.kind() == ErrorKind::OutcomeUnknown {
                        self.worlds.write(&batch, &Told::Unknown, false)?;
                    }
                    if batch.token_text().is_none() {
                        return self.look_again(batch.keys()).await;
                    }
                }
                answer => {
                    let told = unless_invalid(answer)?.unwrap_or(Told::Answer(None));
                    self.worlds.write(&batch, &told, faulted)?;
                    return Ok(Life::Alive);
                }
            }
        }
    }

    /// A cache may lag behind a write of unknown outcome until it is refreshed.
    async fn look_again(&mut self, keys: Vec<Key>) -> Verdict<Life> {
        let freshness = self.process.counters.guarantee().freshness();
        self.read(keys, matches!(freshness, Freshness::Cached { .. }))
            .await
    }

    async fn read(&mut self, keys: Vec<Key>, past_the_cache: bool) -> Verdict<Life> {
        self.story.tell(format!("read {} keys", keys.len()));
        let asked = keys.clone();
        let read = move |counters: Counters| async move {
            if past_the_cache {
                return counters.store().refresh(&asked).await;
            }
            counters.store().read(&asked).await
        };
        let Some(readings) = self.process.call(read).await else {
            return Ok(Life::Dead);
        };
        self.worlds.read(&keys, &answered(readings)?)?;
        Ok(Life::Alive)
    }

    /// A flush may report a lost message, but must then get through.
    async fn flush(&mut self) -> Verdict<Life> {
        self.story.tell("flush".into());
        let start = Instant::now();
        loop {
            match self.process.call(async |store| store.flush().await).await {
                None => return Ok(Life::Dead),
                Some(Err(_)) if start.elapsed() < FLUSH_TIME => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                Some(flushed) => break answered(flushed)?,
            }
        }
        self.worlds.flush();
        Ok(Life::Alive)
    }
}

async fn send(store: Counters, batch: Batch, as_record: bool) -> Result<Told> {
    if let (true, [operation]) = (as_record, batch.operations())
        && let Some(delta) = operation.action().plain_delta()
    {
        store.record(operation.key(), delta).await?;
        return Ok(Told::Recorded);
    }
    let outcome = store.apply(batch).await?;
    Ok(Told::Answer(Some(without_versions(&outcome))))
}
