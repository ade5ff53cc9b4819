//! The two connections to one primary. Reads have their own, as a wait for replicas holds the other up.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use counter_core::{Durability, Finding, Severity};
use futures_util::{StreamExt, stream};
use redis::{
    Cmd, Pipeline, Value,
    aio::{ConnectionLike, MultiplexedConnection},
};
use tokio::{
    sync::{Mutex, mpsc, oneshot},
    time::Instant,
};

use super::{
    dialer::shown,
    facts::Facts,
    keys::keys,
    replicas::{Replicas, Verdict},
    script::{RIGHTS, SOURCES},
};
use crate::server::fault::{Fault, Outlook};

/// The most writes that share one wait for the replicas. As many more can queue.
const PIPELINE_WRITES: usize = 256;
/// With two in flight, the server works on one while the callers of the other are answered.
const PIPELINES: usize = 2;

/// Why a command has no answer.
#[derive(Clone)]
pub(super) enum Silence {
    Unsent,
    Lost(String),
}

type Answer = Result<Value, Silence>;

struct Write {
    command: Cmd,
    is_asking: bool,
    reply: oneshot::Sender<Answer>,
}

pub(super) struct Node {
    reads: Line,
    writes: mpsc::Sender<Write>,
    pub(super) durability: Durability,
    pub(super) warnings: Vec<Finding>,
}

#[derive(Clone)]
struct Line {
    connection: MultiplexedConnection,
    replicas: Arc<Replicas>,
    /// Shared by both lines of a node.
    is_broken: Arc<AtomicBool>,
    /// Held during a `WAIT`. Valkey 9 never finishes a command that has only partly arrived when the
    /// `WAIT` before it begins, so nothing is sent behind one.
    waiting: Arc<Mutex<()>>,
}

impl Node {
    /// Connects, and refuses a server on which counts are not safe.
    pub(super) async fn connect(replicas: Arc<Replicas>) -> Result<Self, Fault> {
        let (locator, is_broken) = (&replicas.locator, Arc::<AtomicBool>::default());
        let (dialer, setup) = (&locator.dialer, &locator.dialer.setup);
        let node = dialer.node(&replicas.place).await?;
        let mut reads = dialer.connect(&node, is_broken.clone()).await?;
        let facts = Facts::read(&mut reads).await?;
        let mut warnings = Vec::from(facts.findings(setup));
        warnings.retain(|it| it.severity() != Severity::Fine);
        if let Some(finding) = warnings
            .iter()
            .find(|it| it.severity() == Severity::Problem)
        {
            let (outlook, finding) = (Outlook::Lasting, finding.clone());
            return Err(Fault { outlook, finding });
        }
        if facts.field("role") != "master" {
            return Err(Fault::replica());
        }
        replicas.note_present(facts.replicas());
        prepare(&mut reads, &replicas).await?;
        let line = |connection| Line {
            connection,
            replicas: replicas.clone(),
            is_broken: is_broken.clone(),
            waiting: Arc::default(),
        };
        let for_writes = line(dialer.connect(&node, is_broken.clone()).await?);
        let (writes, mut queue) = mpsc::channel(PIPELINE_WRITES);
        let groups =
            stream::poll_fn(move |task| queue.poll_recv(task)).ready_chunks(PIPELINE_WRITES);
        tokio::spawn(groups.for_each_concurrent(PIPELINES, move |it| for_writes.clone().write(it)));
        Ok(Self {
            reads: line(reads),
            writes,
            durability: facts.durability(setup, locator.has_failover()),
            warnings,
        })
    }

    pub(super) fn is_broken(&self) -> bool {
        self.reads.is_broken.load(Relaxed)
    }

    pub(super) fn give_up(&self) {
        self.reads.is_broken.store(true, Relaxed);
    }

    /// `is_asking` follows a redirection to a node that is taking a slot over.
    pub(super) async fn read(&self, command: Cmd, is_asking: bool) -> Answer {
        let mut pipeline = Pipeline::with_capacity(2);
        add(&mut pipeline, command, is_asking);
        let answers = self.reads.clone().send(&pipeline).await;
        Ok(answers?.pop().unwrap_or(Value::Nil))
    }

    /// As [`read`](Self::read), and it answers once the replicas have the write.
    pub(super) async fn write(&self, command: Cmd, is_asking: bool) -> Answer {
        let (reply, answer) = oneshot::channel();
        let write = Write {
            command,
            is_asking,
            reply,
        };
        self.writes.send(write).await.map_err(|_| Silence::Unsent)?;
        let ended =
            |_| Silence::Lost("the runtime in which the store was opened has stopped".into());
        answer.await.map_err(ended)?
    }
}

/// Loads the script, and tries the commands whose refusal would otherwise come after a write.
pub(super) async fn prepare(
    server: &mut MultiplexedConnection,
    replicas: &Replicas,
) -> Result<(), Fault> {
    let (setup, mut pipeline) = (&replicas.locator.dialer.setup, Pipeline::new());
    pipeline
        .cmd("EVAL")
        .arg(RIGHTS)
        .arg(0)
        .arg(&keys(&setup.prefix, 0)[0]);
    for source in &*SOURCES {
        pipeline.cmd("SCRIPT").arg("LOAD").arg(source).ignore();
    }
    if setup.replicas != Some(0) {
        pipeline.cmd("WAIT").arg(0).arg(1).ignore();
    }
    if setup.replicas.is_none() {
        pipeline.cmd("ROLE").ignore();
    }
    if replicas.locator.is_cluster {
        pipeline.cmd("ASKING").ignore().cmd("PING").ignore();
    }
    let (lacking,): (Vec<String>,) = pipeline.query_async(server).await?;
    match lacking.is_empty() {
        true => Ok(()),
        false => Err(Fault::from_text(&format!(
            "NOPERM for {}",
            lacking.join(", ")
        ))),
    }
}

fn add(pipeline: &mut Pipeline, command: Cmd, is_asking: bool) {
    if is_asking {
        pipeline.cmd("ASKING");
    }
    pipeline.add_command(command);
}

impl Line {
    async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Silence> {
        if self.is_broken.load(Relaxed) {
            return Err(Silence::Unsent);
        }
        let (dialer, place) = (&self.replicas.locator.dialer, &self.replicas.place);
        let sent = self
            .connection
            .req_packed_commands(pipeline, 0, pipeline.len());
        let answers = dialer.in_time(place, async { Ok(sent.await?) }).await;
        answers.map_err(|fault| {
            self.is_broken.store(true, Relaxed);
            Silence::Lost(fault.finding.message().to_owned())
        })
    }

    async fn send_and_ask(&mut self, mut pipeline: Pipeline) -> Result<Vec<Value>, Silence> {
        let turn = self.waiting.clone().lock_owned().await;
        let _turn = self.replicas.ask(&mut pipeline).then_some(turn);
        self.send(&pipeline).await
    }

    async fn write(mut self, mut writes: Vec<Write>) {
        writes.retain(|it| !it.reply.is_closed());
        let (mut pipeline, mut replies) = (Pipeline::with_capacity(writes.len() + 2), Vec::new());
        for write in writes {
            add(&mut pipeline, write.command, write.is_asking);
            replies.push((pipeline.len() - 1, write.reply));
        }
        let Some(count) = replies.last().map(|it| it.0 + 1) else {
            return;
        };
        let (mut answers, safety) = match self.send_and_ask(pipeline).await {
            Ok(mut answers) => {
                let waited = answers.split_off(count.min(answers.len()));
                (answers, self.wait_for_replicas(waited).await)
            }
            Err(silence) => (Vec::new(), Err(silence)),
        };
        for (at, reply) in replies {
            let answer = answers.get_mut(at).map(std::mem::take).unwrap_or_default();
            // A command that was turned down has nothing to be replicated.
            let _ = reply.send(match answer {
                Value::ServerError(_) => Ok(answer),
                _ => safety.clone().map(|()| answer),
            });
        }
    }

    async fn wait_for_replicas(&mut self, mut answers: Vec<Value>) -> Result<(), Silence> {
        let (started, replicas) = (Instant::now(), self.replicas.clone());
        let lost = |what: &str| Silence::Lost(format!("{} {what}", shown(&replicas.place)));
        loop {
            match replicas.judge(&answers).await {
                Verdict::Safe => return Ok(()),
                Verdict::Deposed => {
                    self.is_broken.store(true, Relaxed);
                    return Err(lost("has the write, but may no longer be a primary"));
                }
                Verdict::NotYet(confirmed, wanted)
                    if started.elapsed() > replicas.locator.dialer.setup.timeout =>
                {
                    return Err(lost(&format!(
                        "has the write, but only {confirmed} of {wanted} replicas have confirmed it"
                    )));
                }
                Verdict::NotYet(..) => {
                    let waited = self.send_and_ask(Pipeline::new()).await;
                    answers = waited
                        .map_err(|_| lost("was lost before its replicas confirmed the write"))?;
                }
            }
        }
    }
}
