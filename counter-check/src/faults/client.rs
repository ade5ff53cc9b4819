//! A client process. It takes a line on stdin for each stage, and reports on stdout.

use std::{
    fs::File,
    io::{self, BufRead},
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use counter_core::{Batch, Counters, ErrorKind, Key};
use rustix::process::{Signal, getpgrp, getpid, kill_current_process_group};
use serde::{Deserialize, Serialize};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    clock::SharedClock,
    exec::{self, program::Program},
    failure::Failure,
    false_clock::{self, FalseClock},
    load::{self, application::Application, closing_key, draw, gateway, likes, worker::Worker},
    message::{Message, say},
    subject::{Database, Place, Subject},
    times::PATIENCE,
    workload::Workload,
};
use crate::history::{Process, Recorder, Request, Response};

/// Few enough for a read to end within a store's short deadline.
const FINAL_READ_KEYS: usize = 500;
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone, Serialize, Deserialize)]
pub struct Orders {
    pub subject: String,
    pub program: Option<Program>,
    pub database: Database,
    pub place: Place,
    pub workloads: Vec<Workload>,
    pub process: Process,
    pub clock: SharedClock,
    pub false_clock: Option<FalseClock>,
    pub seed: u64,
    pub rate: u32,
    pub history: PathBuf,
    /// An auditor makes no load. It prepares the data, and at the end reads it afresh.
    pub is_auditor: bool,
}

pub fn main(subjects: &[Subject], orders: &str) -> Result<(), Failure> {
    let orders: Orders = serde_json::from_str(orders)?;
    let subject = match &orders.program {
        Some(program) => Some(exec::subject(program, &orders.workloads)),
        None => (subjects.iter().find(|it| it.name == orders.subject)).cloned(),
    };
    let subject = subject.ok_or("a client was started with other subjects than its suite")?;
    let (cue, cues) = mpsc::channel(2);
    std::thread::spawn(move || {
        for _ in io::stdin().lock().lines().map_while(Result::ok) {
            let _ = cue.blocking_send(());
        }
        // The suite has ended, however it did. What the subject has started must not outlive it.
        if getpgrp() == getpid() {
            let _ = kill_current_process_group(Signal::KILL);
        }
        std::process::exit(2);
    });
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build()?;
    runtime.block_on(async {
        if let Err(error) = serve(&subject, &orders, cues).await {
            say(&Message::Failed(error.to_string()))?;
        }
        std::future::pending().await
    })
}

async fn serve(
    subject: &Subject,
    orders: &Orders,
    mut cues: mpsc::Receiver<()>,
) -> Result<(), Failure> {
    if orders.false_clock.is_some() {
        tokio::spawn(false_clock::tell_of_jumps());
    }
    let worker = Arc::new(open(subject, orders).await?);
    if let Some(it) = worker.application.as_ref().filter(|_| orders.is_auditor) {
        it.create_table(draw::ENTRANTS, ["entrant", "prize"])
            .await?;
        it.create_table(likes::LIKES, ["post", "weight"]).await?;
    }
    say(&Message::Opened(worker.counters.guarantee().into()))?;
    let reads = orders.workloads.contains(&Workload::Hits) && !orders.is_auditor;
    tokio::spawn(tell_when_warm(worker.counters.clone(), reads));
    let watch = tokio::spawn(watch_publishes(worker.counters.clone()));
    let (mut tasks, mut random) = (JoinSet::new(), fastrand::Rng::with_seed(orders.seed));
    for &workload in orders.workloads.iter().filter(|_| !orders.is_auditor) {
        let (count, rate) = workload.pace(orders.rate);
        for _ in 0..count {
            let (worker, random) = (worker.clone(), random.fork());
            tasks.spawn(load::run(worker, workload, rate, random));
        }
    }

    cues.recv().await;
    worker.is_stopping.store(true, Relaxed);
    tasks
        .join_all()
        .await
        .into_iter()
        .collect::<Result<(), _>>()?;
    let (counters, patience) = (worker.counters.clone(), Instant::now() + PATIENCE);
    let add = Batch::new().add(&closing_key()?, 1);
    while !orders.is_auditor && Instant::now() < patience {
        match worker.apply(add.clone()).await? {
            Response::Outcome(_) | Response::Done => break,
            _ => sleep(RETRY_PAUSE).await,
        }
    }
    if orders.workloads.contains(&Workload::Gateway) {
        gateway::wind_down(&worker, patience).await;
    }
    while Instant::now() < patience {
        let mut is_hopeless = false;
        let flush = async {
            let flushed = counters.flush().await;
            flushed.inspect_err(|error| is_hopeless = error.kind() == ErrorKind::Unsupported)
        };
        if worker.call(Request::Flush, flush).await? == Response::Done || is_hopeless {
            break;
        }
        sleep(RETRY_PAUSE).await;
    }
    say(&Message::Flushed)?;

    cues.recv().await;
    let keys = orders
        .workloads
        .iter()
        .map(|it| load::keys(*it, orders.clock.now()));
    let mut keys = keys.collect::<Result<Vec<_>, _>>()?.concat();
    keys.push(closing_key()?);
    let (mut mismatches, patience) = (Vec::new(), Instant::now() + PATIENCE);
    for keys in keys.chunks(FINAL_READ_KEYS) {
        mismatches.extend(read_finally(&worker, keys, patience).await?);
    }
    watch.abort();
    if let Some(cache) = counters.stats().cache {
        say(&Message::CacheHits(cache.hits))?;
        (cache.failed_publishes > 0)
            .then(|| say(&Message::PublishFailed))
            .transpose()?;
    }
    // All is flushed, and the final reads have shown what is stored.
    let _ = counters.close().await;
    Ok(say(&Message::Finished(mismatches))?)
}

async fn open(subject: &Subject, orders: &Orders) -> Result<Worker, Failure> {
    let patience = Instant::now() + PATIENCE;
    let (counters, sql) = loop {
        match (subject.open)(orders.place.clone()).await {
            Ok(opened) => break opened,
            Err(error) if Instant::now() > patience => return Err(error.into()),
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    };
    let sql = sql.filter(|_| orders.workloads.iter().any(|it| it.has_rows()));
    let application = sql.map(|sql| Application::new(sql, orders.database, &orders.place));
    Ok(Worker {
        counters,
        application: application.transpose()?,
        recorder: Recorder::new(File::create(&orders.history)?)?,
        process: orders.process,
        clock: orders.clock,
        repertoire: subject.repertoire,
        is_stopping: false.into(),
    })
}

async fn read_finally(
    worker: &Worker,
    keys: &[Key],
    patience: Instant,
) -> Result<Vec<String>, Failure> {
    loop {
        let read = worker.counters.store().read(keys);
        match (
            worker.call(Request::FinalRead(keys.into()), read).await?,
            &worker.application,
        ) {
            (Response::Readings(readings), Some(it)) => {
                let draw = it.audit_draw(keys, &readings).await?;
                return Ok([draw, it.audit_likes(keys, &readings).await?].concat());
            }
            (Response::Readings(_), None) => break,
            _ if Instant::now() > patience => break,
            _ => sleep(RETRY_PAUSE).await,
        }
    }
    Ok(Vec::new())
}

async fn tell_when_warm(counters: Counters, reads: bool) -> io::Result<()> {
    while reads && counters.stats().cache.is_some_and(|it| it.hits == 0) {
        sleep(RETRY_PAUSE).await;
    }
    if reads && counters.stats().cache.is_some() {
        say(&Message::FirstCacheHit)?;
    }
    say(&Message::Warm)
}

/// It tells at once, since the process may be killed before the end.
async fn watch_publishes(counters: Counters) -> io::Result<()> {
    while let Some(cache) = counters.stats().cache {
        if cache.failed_publishes > 0 {
            return say(&Message::PublishFailed);
        }
        sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}
