//! Batches that only the backing store can decide.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use counter_core::{
    Batch, Error, ErrorKind, Key, Outcome, Partitions, Reading, Result,
    limits::BATCH_OPERATIONS,
    protocol::{Backoff, Clock, QUEUE_CAPACITY},
};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::{
    backing::late,
    claims::{Claimer, Claims},
    doubts::{Doubts, LONGEST_DOUBT},
    flusher::Flusher,
    ledger::Role,
    shared::Shared,
};

/// Batches in flight at once; the backing store groups them.
const CONCURRENT_BATCHES: usize = 4_096;

/// Tokens past this many are left to expire.
const MOST_SPENT_TOKENS: usize = 1_000_000;
const TOKENS_AT_ONCE: usize = 5_000;

pub(crate) struct Direct {
    shared: Arc<Shared>,
    flusher: Arc<Flusher>,
    claimer: Claimer,
    doubts: Doubts,
    jobs: mpsc::Sender<Job>,
    token_prefix: String,
    /// How long the backing store remembers a caller's token, if it says.
    retention: Option<Duration>,
    tokens_made: AtomicU64,
    /// The numbers and partitions of our tokens whose one attempt was answered, so that nobody needs them.
    spent: Mutex<Vec<(u64, u16)>>,
    in_flight: AtomicUsize,
}

pub(crate) struct Job {
    batch: Batch,
    claims: Claims,
    /// Set by whoever comes first: the lane to run the batch, or the caller to withdraw it.
    is_taken: Arc<AtomicBool>,
    reply: oneshot::Sender<Result<Outcome>>,
}

impl Direct {
    pub(crate) fn new(
        flusher: Arc<Flusher>,
        token_prefix: String,
        retention: Option<Duration>,
    ) -> (Self, mpsc::Receiver<Job>) {
        let (jobs, queue) = mpsc::channel(QUEUE_CAPACITY);
        let direct = Self {
            shared: Arc::clone(&flusher.sender.shared),
            claimer: Claimer::new(Arc::clone(&flusher)),
            doubts: Doubts::default(),
            flusher,
            jobs,
            token_prefix,
            retention,
            tokens_made: AtomicU64::new(0),
            spent: Mutex::default(),
            in_flight: AtomicUsize::new(0),
        };
        (direct, queue)
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.in_flight.load(Ordering::SeqCst) == 0
    }

    fn partitions(&self) -> Partitions {
        self.shared.backing.partitions.unwrap_or(Partitions::ONE)
    }

    fn token(&self, (number, partition): (u64, u16)) -> String {
        (self.partitions()).placed_token(format!("{}{number}", self.token_prefix), partition)
    }

    fn note_spent(&self, token: (u64, u16)) {
        let mut spent = self.spent.lock();
        if spent.len() < MOST_SPENT_TOKENS {
            spent.push(token);
        }
    }

    /// Blocks the batch's keys, flushes them, and has the lane apply it. The claims go with the
    /// job, so a caller that is cancelled neither frees the keys early nor leaves them blocked.
    pub(crate) async fn apply(&self, batch: Batch, role: Role, start: Duration) -> Result<Outcome> {
        self.shared.ledger.check_open()?;
        let claims = self.claimer.claim(&batch, role, start).await?;

        let overloaded = || {
            let message = "too many batches are waiting for the backing store";
            Error::new(ErrorKind::Overloaded, message)
        };
        let room = self.shared.in_time(start, self.jobs.reserve()).await;
        let room = room.ok_or_else(overloaded)?.map_err(|_| Error::closed())?;
        let (reply, answer) = oneshot::channel();
        let is_taken = Arc::new(AtomicBool::new(false));
        let withdraw = || !is_taken.swap(true, Ordering::SeqCst);
        room.send(Job {
            batch,
            claims,
            is_taken: Arc::clone(&is_taken),
            reply,
        });
        // A job sent just as the lane ends is neither run nor dropped.
        if self.shared.stopped.get().is_some() && withdraw() {
            return Err(Error::closed());
        }
        match self.shared.in_time(start, answer).await {
            Some(Ok(result)) => result,
            Some(Err(_)) if withdraw() => Err(Error::closed()),
            None if withdraw() => Err(overloaded()),
            Some(Err(_)) => Err(Error::closed().with_kind(ErrorKind::OutcomeUnknown)),
            None => Err(late(ErrorKind::OutcomeUnknown, self.shared.config.deadline)),
        }
    }

    /// Right whatever else is going on, as the store then holds all that came before the call.
    pub(crate) async fn read(&self, keys: &[Key], start: Duration) -> Result<Vec<Reading>> {
        self.shared.ledger.check_open()?;
        let lent = self.read_lent(keys, start).await;
        let others = Vec::from_iter(keys.iter().filter(|key| !lent.contains_key(key)).cloned());
        let mut loaded = Vec::new().into_iter();
        if !others.is_empty() {
            loaded = self.flush_and_load(&others, start).await?.into_iter();
        }
        let reading = |key| lent.get(key).copied().or_else(|| loaded.next());
        Ok(keys.iter().filter_map(reading).collect())
    }

    /// As [`read`](Self::read), and it brings a cache behind this store up to date.
    pub(crate) async fn flush_and_load(
        &self,
        keys: &[Key],
        start: Duration,
    ) -> Result<Vec<Reading>> {
        self.shared.ledger.check_open()?;
        self.flusher.flush_keys(keys, start).await?;
        self.shared.backing.load(keys).await
    }

    /// Reads counters together with their lent holds, which needs no flush and no lock on them. After
    /// a failure it has read none.
    async fn read_lent(&self, keys: &[Key], start: Duration) -> BTreeMap<Key, Reading> {
        let (ledger, is_lent) = (&self.shared.ledger, |key: &&Key| {
            self.shared.ledger.is_lent_and_flushed(key)
        });
        let lent = BTreeSet::from_iter(keys.iter().filter(is_lent).take(BATCH_OPERATIONS).cloned());
        if lent.is_empty() {
            return BTreeMap::new();
        }
        let batch = lent
            .iter()
            .fold(Batch::new(), |all, key| all.require(key, ..));
        let read = self
            .shared
            .backing
            .apply(batch.drawing_on(ledger.writer(), lent));
        match self.shared.in_time(start, read).await {
            Some(Ok(outcome)) => outcome.readings().iter().cloned().collect(),
            Some(Err(_)) | None => BTreeMap::new(),
        }
    }

    /// A token that cannot be forgotten now expires soon.
    pub(crate) async fn forget_spent_tokens(&self) {
        self.doubts.expire(self.shared.clock.now());
        let spent = std::mem::take(&mut *self.spent.lock());
        for some in spent.chunks(TOKENS_AT_ONCE) {
            let tokens = Vec::from_iter(some.iter().map(|it| self.token(*it)));
            let forget = async {
                self.shared
                    .backing
                    .store
                    .records()?
                    .forget_tokens(&tokens)
                    .await
            };
            let forgotten = self.shared.in_time(self.shared.clock.now(), forget);
            if !matches!(forgotten.await, Some(Ok(()))) {
                return;
            }
        }
    }

    pub(crate) async fn run(&self, mut queue: mpsc::Receiver<Job>) {
        let jobs = stream::poll_fn(|context| queue.poll_recv(context));
        let ended = jobs
            .map(|job| self.run_job(job))
            .buffer_unordered(CONCURRENT_BATCHES);
        let mut ended = pin!(ended.ready_chunks(CONCURRENT_BATCHES));
        while let Some(together) = ended.next().await {
            if together.len() > 1 {
                // Those just answered often write again at once; let them reach the store together.
                self.shared.clock.yield_now().await;
            }
        }
    }

    async fn run_job(&self, mut job: Job) {
        if job.reply.is_closed() || job.is_taken.swap(true, Ordering::SeqCst) {
            return;
        }
        // Counted before the check, so that `close` either waits for the batch or refuses it.
        self.in_flight.fetch_add(1, Ordering::SeqCst);
        let result = match self.shared.ledger.check_open() {
            Ok(()) => self.send(job.batch, &mut job.claims).await,
            Err(closed) => Err(closed),
        };
        drop(job.claims);
        // A caller that has gone needs no answer.
        let _ = job.reply.send(result);
        self.in_flight.fetch_sub(1, Ordering::SeqCst);
        if self.shared.ledger.check_open().is_err() {
            self.shared.ledger.progress.notify_waiters();
        }
    }

    /// Memory must not answer for the keys while the batch may still apply behind its back. A token
    /// settles that soon, but would cost a batch that draws more than escrow saves it.
    async fn send(&self, batch: Batch, claims: &mut Claims) -> Result<Outcome> {
        let now = || self.shared.clock.now();
        while batch.token_text().is_none()
            && claims.can_be_left_in_doubt(&batch, &self.shared.config)
            && self.doubts.expire(now())
        {
            match self.attempt(&batch, claims).await {
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                    self.doubts.keep(claims.take_ordinary(), now());
                    return Err(error);
                }
                Err(error) if error.is_overdrawn() => self.claimer.prepare(claims, now()).await?,
                answer => return answer,
            }
        }
        self.apply_until_known(batch, claims).await
    }

    async fn attempt(&self, batch: &Batch, claims: &mut Claims) -> Result<Outcome> {
        let tickets = claims.tickets(self.shared.clock.now());
        let drawing = (batch.clone()).drawing_on(self.shared.ledger.writer(), claims.drawn_keys());
        let answer = self.shared.backing.apply(drawing).await;
        match &answer {
            Ok(outcome) => claims.install(&tickets, outcome),
            Err(error) if error.is_overdrawn() => claims.note_overdrawn(),
            Err(_) => {}
        }
        answer
    }

    async fn apply_until_known(&self, mut batch: Batch, claims: &mut Claims) -> Result<Outcome> {
        let mut own_token = None;
        if batch.token_text().is_none() {
            let number = self.tokens_made.fetch_add(1, Ordering::Relaxed);
            let token = *own_token.insert((number, self.partitions().of_batch(&batch)?));
            // It outlasts the last attempt too, whatever the store's own retention time.
            let life = LONGEST_DOUBT + LONGEST_DOUBT.max(self.shared.config.deadline);
            batch = batch.token_for(self.token(token), life);
        }
        // A caller's token may be forgotten sooner, and the batch would then apply again.
        let life = batch.token_life().or(self.retention);
        let longest_doubt = life.map_or(LONGEST_DOUBT, |life| LONGEST_DOUBT.min(life / 2));
        let (start, mut backoff, mut in_doubt) =
            (self.shared.clock.now(), Backoff::default(), false);
        loop {
            let mut error = match self.attempt(&batch, claims).await {
                Ok(outcome) => {
                    if let Some(token) = own_token.filter(|_| !in_doubt) {
                        self.note_spent(token);
                    }
                    let is_first_news = own_token.is_some() && outcome.is_replay();
                    return Ok(if is_first_news {
                        as_news(&outcome)
                    } else {
                        outcome
                    });
                }
                Err(error) => error,
            };
            in_doubt |= error.kind() == ErrorKind::OutcomeUnknown;
            if error.is_overdrawn() {
                match self.claimer.prepare(claims, self.shared.clock.now()).await {
                    Ok(()) if !in_doubt => continue,
                    Ok(()) => {}
                    Err(cause) => error = cause,
                }
            }
            if !in_doubt {
                return Err(error);
            }
            let is_lasting = matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Closed);
            if !is_lasting {
                backoff.pause(&self.shared.clock).await;
            }
            // Judged just before the next attempt, as the process may have been stopped meanwhile.
            if is_lasting || self.shared.clock.now().saturating_sub(start) > longest_doubt {
                return Err(error.with_kind(ErrorKind::OutcomeUnknown));
            }
        }
    }
}

/// The outcome without its replay flag, for a caller that gave no token.
fn as_news(outcome: &Outcome) -> Outcome {
    let readings = outcome.readings().to_vec();
    let news = match outcome.refusal() {
        Some(refusal) => Outcome::refused(refusal, readings),
        None => Outcome::applied(readings),
    };
    news.with_late(outcome.is_late())
}
