//! The driver of group commit.
//!
//! A *lane* runs one transaction at a time. A main lane commits whatever arrived while its last
//! transaction was in flight. Where that takes long, a few main lanes run at once, on different keys.
//! Jobs that need a lock which somebody else holds for long are parked under that lock, and a few slow
//! lanes wait for those locks in turn, so that no main lane does. No lane waits for a lock while it
//! holds a later one, so no number of processes can deadlock.

use std::{
    collections::{BTreeMap, VecDeque},
    future::poll_fn,
    task::Poll,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use super::{
    Failure, Session, Wait,
    attempt::{self, Leftovers, Start},
    blockers::{self, Lock, locks_of},
    flights::Flights,
    job::Job,
    retry::Context,
};
use crate::{
    Error, ErrorKind,
    protocol::{Clock, QUEUE_CAPACITY},
};

const GROUP_OPERATIONS: usize = 4096;
/// Lets a group's plain adds go in one request, as a rule.
const GROUP_KEY_BYTES: usize = 1 << 20;

pub(super) enum Message {
    Job(Job),
    /// Finish what was accepted, and then drop this sender.
    Close(oneshot::Sender<()>),
}

enum Event {
    Received(Option<Message>),
    /// With the lane's number and the time that it took.
    MainLaneDone(usize, Duration, Leftovers),
    Acquired(Lock, Box<dyn Session>),
    StillHeld(Lock),
    CannotWait(Lock),
    SlowLaneDone(Leftovers),
}

struct Committer<'a> {
    context: &'a Context,
    queue: mpsc::Receiver<Message>,
    queue_ended: bool,
    closers: Vec<oneshot::Sender<()>>,
    /// Taken from the queue, or back from an attempt.
    ready: VecDeque<Job>,
    /// Every lock here is in `turns` or has a slow lane.
    parked: BTreeMap<Lock, VecDeque<Job>>,
    parked_jobs: usize,
    turns: VecDeque<Lock>,
    lanes: FuturesUnordered<BoxFuture<'a, Event>>,
    flights: Flights,
    has_several_main_lanes: bool,
}

/// Commits jobs until the queue is closed and all are answered.
pub(super) async fn drive(context: &Context, queue: mpsc::Receiver<Message>) {
    let mut committer = Committer {
        context,
        queue,
        queue_ended: false,
        closers: Vec::new(),
        ready: VecDeque::new(),
        parked: BTreeMap::new(),
        parked_jobs: 0,
        turns: VecDeque::new(),
        lanes: FuturesUnordered::new(),
        flights: Flights::default(),
        has_several_main_lanes: context.database.takes_several_groups(Duration::ZERO),
    };
    loop {
        committer.start_main_lane();
        committer.start_slow_lanes();
        if committer.queue_ended && committer.lanes.is_empty() {
            return;
        }
        let event = committer.next_event().await;
        committer.handle(event);
    }
}

impl Committer<'_> {
    fn next_event(&mut self) -> impl Future<Output = Event> {
        poll_fn(|task| match self.lanes.poll_next_unpin(task) {
            Poll::Ready(Some(event)) => Poll::Ready(event),
            _ if self.queue_ended || !self.can_start_main_lane() => Poll::Pending,
            _ => self.queue.poll_recv(task).map(Event::Received),
        })
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Received(Some(message)) => self.accept(message),
            Event::Received(None) => self.queue_ended = true,
            Event::MainLaneDone(lane, took, leftovers) => {
                self.has_several_main_lanes = self.context.database.takes_several_groups(took);
                for job in self.flights.land(lane).into_iter().rev() {
                    self.ready.push_front(job);
                }
                self.take_back(leftovers);
            }
            Event::Acquired(lock, session) => {
                let (mut group, mut size) = (Vec::new(), GroupSize::default());
                for job in self.release(&lock) {
                    match self.park(job) {
                        Some(job) if size.admit(&job) => group.push(job),
                        Some(job) => self.ready.push_back(job),
                        None => {}
                    }
                }
                let attempt = commit_holding(self.context, group, session);
                self.lanes.push(attempt.map(Event::SlowLaneDone).boxed());
            }
            Event::StillHeld(lock) => self.turns.push_back(lock),
            Event::CannotWait(lock) => {
                let waiting = self.release(&lock);
                self.ready.extend(waiting);
            }
            Event::SlowLaneDone(leftovers) => self.take_back(leftovers),
        }
    }

    /// Takes out the jobs that are parked under a lock which may be free.
    fn release(&mut self, lock: &Lock) -> VecDeque<Job> {
        let waiting = self.parked.remove(lock).unwrap_or_default();
        self.parked_jobs -= waiting.len();
        waiting
    }

    fn accept(&mut self, message: Message) {
        match message {
            Message::Job(job) => self.ready.push_back(job),
            Message::Close(closer) => {
                self.queue.close();
                self.closers.push(closer);
            }
        }
    }

    fn take_back(&mut self, leftovers: Leftovers) {
        for lock in leftovers.blockers {
            if !self.parked.contains_key(&lock) {
                self.parked.insert(lock.clone(), VecDeque::new());
                self.turns.push_back(lock);
            }
        }
        for job in leftovers.jobs.into_iter().rev() {
            if let Some(job) = self.park(job) {
                self.ready.push_front(job);
            }
        }
    }

    /// Parks the job if it needs a lock that is known to be held; otherwise gives it back.
    fn park(&mut self, job: Job) -> Option<Job> {
        if self.parked.is_empty() {
            return Some(job);
        }
        let Some(lock) = locks_of(&job.batch).find(|lock| self.parked.contains_key(lock)) else {
            return Some(job);
        };
        if self.parked_jobs < QUEUE_CAPACITY {
            self.parked_jobs += 1;
            self.parked.entry(lock).or_default().push_back(job);
        } else {
            let message = "too many writes are waiting for rows that other transactions hold";
            job.fail(&Error::new(ErrorKind::Overloaded, message));
        }
        None
    }

    /// Further main lanes use the sessions that no slow lane needs.
    fn can_start_main_lane(&self) -> bool {
        self.flights.is_empty()
            || (self.has_several_main_lanes
                && self.parked.is_empty()
                && self.flights.can_take_more()
                && self.lanes.len() <= self.context.database.spare_sessions())
    }

    fn start_main_lane(&mut self) {
        if !self.can_start_main_lane() {
            return;
        }
        // The group is fixed here, before anything is sent.
        let (mut group, mut size) = (Vec::new(), GroupSize::default());
        while self.flights.can_take_more() {
            let Some(job) = self.ready.pop_front() else {
                match self.queue.try_recv() {
                    Ok(message) => self.accept(message),
                    Err(_) => break,
                }
                continue;
            };
            let job = Some(job)
                .filter(Job::is_wanted)
                .and_then(|it| self.park(it));
            match job.and_then(|it| self.flights.hold_back(it)) {
                Some(job) if size.admit(&job) => group.push(job),
                Some(job) => {
                    self.ready.push_front(job);
                    break;
                }
                None => {}
            }
        }
        if !group.is_empty() {
            let lane = self.flights.start(&group, self.has_several_main_lanes);
            let (context, start) = (self.context, self.context.clock.now());
            self.lanes.push(Box::pin(async move {
                let leftovers = attempt::commit(context, group, Start::Fresh).await;
                Event::MainLaneDone(lane, context.clock.now().saturating_sub(start), leftovers)
            }));
        }
    }

    fn start_slow_lanes(&mut self) {
        if self.turns.is_empty() {
            return;
        }
        let spare = self.context.database.spare_sessions();
        while self.lanes.len() < spare.max(1) + usize::from(!self.flights.is_empty())
            && let Some(lock) = self.turns.pop_front()
        {
            let waiting = self.parked.entry(lock.clone()).or_default();
            self.parked_jobs -= waiting.len();
            waiting.retain(Job::is_wanted);
            self.parked_jobs += waiting.len();
            // A job that is parked under another lock may need this one next.
            if self.parked_jobs == 0 {
                self.parked.remove(&lock);
                continue;
            }
            // With more locks than lanes, short turns keep a freed lock from waiting long.
            let crowded = self.parked.len() > spare;
            let wait = if crowded { Wait::Brief } else { Wait::Long };
            self.lanes.push(wait_for(self.context, lock, wait).boxed());
        }
    }
}

/// Commits under the lock that a slow lane has won, if the other locks are free. Otherwise they are
/// merely busy as a rule, and the group queues for all of them in order.
async fn commit_holding(
    context: &Context,
    group: Vec<Job>,
    session: Box<dyn Session>,
) -> Leftovers {
    let leftovers = attempt::commit(context, group, Start::Holding(session)).await;
    match leftovers.jobs.is_empty() {
        true => leftovers,
        false => attempt::commit(context, leftovers.jobs, Start::Patient).await,
    }
}

async fn wait_for(context: &Context, lock: Lock, wait: Wait) -> Event {
    let mut slot = None;
    let acquired = context.in_time(async {
        let session = slot.insert(context.database.session().await?);
        blockers::acquire(session.as_mut(), std::slice::from_ref(&lock), wait).await?;
        session.begin(Wait::Never).await
    });
    match (acquired.await, slot) {
        (Ok(()), Some(session)) => Event::Acquired(lock, session),
        (Err(failure @ (Failure::Blocked(_) | Failure::Conflict(_))), session) => {
            context.roll_back(session, &failure).await;
            Event::StillHeld(lock)
        }
        // The main lane will meet the same failure, and knows what to tell the callers.
        _ => Event::CannotWait(lock),
    }
}

#[derive(Default)]
struct GroupSize {
    jobs: usize,
    operations: usize,
    key_bytes: usize,
}

impl GroupSize {
    /// Counts the job in, and tells whether the group may hold it. The first always fits.
    fn admit(&mut self, job: &Job) -> bool {
        let operations = job.batch.operations();
        let key_bytes = operations.iter().map(|op| op.key().encoded().len());
        self.jobs += 1;
        self.operations += operations.len().max(1);
        self.key_bytes += key_bytes.sum::<usize>();
        self.jobs == 1 || (self.operations <= GROUP_OPERATIONS && self.key_bytes <= GROUP_KEY_BYTES)
    }
}
