//! What can happen next.

use std::time::Duration;

use super::{
    Call, DIRECT, Fault, MOST_STEPS, Message, Operation, PAUSE, Part, Request, SETTLING, Stack,
    Stage, Status, World,
};

/// Messages, calls, entries and snapshots are named by their index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    Execute(usize),
    Deliver(usize),
    /// An orphan never executes.
    Vanish(usize),
    Fire {
        process: usize,
        timer: u32,
    },
    Start(usize),
    Restart(usize),
    Reconnect(usize),
    Wait(Duration),
    Crash(usize),
    LosePower {
        process: usize,
        bytes: usize,
    },
    Cancel(usize),
    LoseRequest(usize),
    LoseReply(usize),
    Postpone(usize),
    TimeOutLock(usize),
    Evict(usize),
    Forget(usize),
    CutOff(usize),
    RestartRedis(usize),
    Refuse {
        message: usize,
        is_final: bool,
    },
    /// A request that would wait for a lease runs now, and is told so.
    MeetLease(usize),
    ExpireLeases(usize),
    FailOver {
        partition: usize,
        lost: usize,
    },
    CrashDatabase,
    OutgrowJournal(usize),
}

/// Which of the search's bounds a choice counts against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cost {
    Nothing,
    /// Time passes although a call could start.
    Pause,
    Fault(Fault),
}

type Choices = Vec<(Choice, Cost)>;

impl World {
    /// The free choices come first. Empty once the schedule is ready for its final reads.
    pub fn choices(&self, stage: &Stage) -> Choices {
        match self.has_only_background_left(stage) {
            true => Vec::new(),
            false => self.possible(stage),
        }
    }

    pub(super) fn possible(&self, stage: &Stage) -> Choices {
        if self.record.stuck.is_some() || self.steps > MOST_STEPS {
            return Vec::new();
        }
        // Nobody else can tell when such a step happens, so it happens now.
        if let Some(index) = self.messages.iter().position(|it| self.is_private(it)) {
            let mut choices = vec![(Choice::Execute(index), Cost::Nothing)];
            if let Request::Sql(..) = *self.messages[index].request {
                choices.push((Choice::LoseRequest(index), Cost::Fault(Fault::LostRequest)));
            }
            return choices;
        }
        let free = |choice| (choice, Cost::Nothing);
        let urgent = self.urgent(stage);
        let mut choices = Vec::from_iter(urgent.iter().copied().map(free));
        choices.extend(self.unhurried(stage).into_iter().map(free));
        let next_timer = self.next_timer(stage);
        let tick = (stage.subject.stack.has_ages()).then_some(self.now + PAUSE);
        let pause_end = next_timer.into_iter().chain(tick).min();
        let is_blocked = |it: &(usize, &Message)| !it.1.is_orphan && self.must_wait(stage, it.1);
        let blocked = self.messages.iter().enumerate().filter(is_blocked);

        if choices.is_empty() {
            choices.extend(blocked.map(|(index, it)| match *it.request {
                Request::Partition(partition, _) => free(Choice::ExpireLeases(partition.into())),
                _ => free(Choice::TimeOutLock(index)),
            }));
            let is_busy = self.record.running().next().is_some();
            let awaited = next_timer.filter(|&due| is_busy || due <= self.quiet_since + SETTLING);
            if choices.is_empty() {
                choices.extend(awaited.map(Choice::Wait).map(free));
            }
            if choices.is_empty() {
                return choices;
            }
        } else {
            let timeouts = blocked.map(|(index, it)| match *it.request {
                Request::Partition(..) => Choice::MeetLease(index),
                _ => Choice::TimeOutLock(index),
            });
            choices.extend(timeouts.map(|it| (it, Cost::Fault(Fault::LockTimeout))));
            if urgent.is_empty() {
                choices.extend(pause_end.map(|end| (Choice::Wait(end), Cost::Pause)));
            } else if let Some(pause_end) = pause_end.filter(|&end| end > self.now) {
                let later = next_timer.filter(|&due| due > pause_end);
                let waits = [pause_end].into_iter().chain(later).map(Choice::Wait);
                choices.extend(waits.map(|it| (it, Cost::Fault(Fault::Delay))));
            }
        }
        self.add_faults(stage, &mut choices);
        choices
    }

    /// Once every call has ended, heartbeats and renewals run out in one order and without faults.
    fn has_only_background_left(&self, stage: &Stage) -> bool {
        let is_over = |(index, call): (usize, &Call)| {
            call.part == Part::Final || self.record.has_ended(index)
        };
        stage.calls.iter().enumerate().all(is_over) && {
            let background = stage.scenario.background();
            background.heartbeats || background.renewals
        }
    }

    /// What happens before any time passes, unless a fault delays it.
    pub(super) fn urgent(&self, stage: &Stage) -> Vec<Choice> {
        let mut choices = Vec::new();
        for (index, message) in self.messages.iter().enumerate() {
            if message.reply.is_some() {
                choices.push(Choice::Deliver(index));
            } else if !message.is_orphan && !self.must_wait(stage, message) {
                choices.push(Choice::Execute(index));
            }
        }
        for (process, host) in self.hosts.iter().enumerate() {
            let timers = stage.memos[process].timers(host.node).iter();
            // As in a runtime, a process's timers fire in the order in which they fall due.
            let first = timers.min_by_key(|(id, due)| (due, id));
            let due = first.filter(|(_, due)| *due <= self.now);
            choices.extend(due.map(|&(timer, _)| Choice::Fire { process, timer }));
        }
        choices
    }

    /// What happens sooner or later.
    fn unhurried(&self, stage: &Stage) -> Vec<Choice> {
        let mut choices = Vec::new();
        for (index, call) in stage.calls.iter().enumerate() {
            if call.part == Part::Searched
                && !self.record.has_started(index)
                && (!call.follows || self.record.has_ended(index - 1))
                && self.hosts[call.process].status == Status::Up
                // A restore waits for the open transactions.
                && (*call.operation != Operation::Restore || self.sql.sessions().is_empty())
            {
                choices.push(Choice::Start(index));
            }
        }
        let orphans = || (self.messages.iter().enumerate()).filter(|(_, it)| it.is_orphan);
        for (index, orphan) in orphans() {
            choices.push(Choice::Vanish(index));
            choices.extend((!self.must_wait(stage, orphan)).then_some(Choice::Execute(index)));
        }
        for (process, host) in self.hosts.iter().enumerate() {
            // The journal's lock is held until the last write has ended.
            let is_writing =
                |(_, it): (usize, &Message)| it.process == process && it.request.is_for_disk();
            if host.status == Status::Down && !orphans().any(is_writing) {
                choices.push(Choice::Restart(process));
            }
            choices.extend(host.is_cut_off.then_some(Choice::Reconnect(process)));
        }
        choices
    }

    fn add_faults(&self, stage: &Stage, choices: &mut Choices) {
        let mut add = |choice, fault| choices.push((choice, Cost::Fault(fault)));
        for (index, message) in self.messages.iter().enumerate() {
            let (request, is_disk) = (&message.request, message.request.is_for_disk());
            if message.reply.is_some() || message.is_orphan {
                continue;
            }
            add(Choice::LoseRequest(index), Fault::LostRequest);
            if request.outlives_sender() && !self.must_wait(stage, message) {
                add(Choice::LoseReply(index), Fault::LostReply);
            }
            if request.outlives_sender() && !is_disk {
                add(Choice::Postpone(index), Fault::LateExecution);
            }
            if let Request::Partition(_, request) = &**request {
                // A read is tried again after a refusal that passes, as it is after a lost request.
                for is_final in [true, false]
                    .into_iter()
                    .filter(|it| *it || request.change.is_some())
                {
                    add(
                        Choice::Refuse {
                            message: index,
                            is_final,
                        },
                        Fault::Refusal,
                    );
                }
            }
        }
        for (partition, primary) in self.cluster.primaries.iter().enumerate() {
            if !primary.leases.is_empty() {
                add(Choice::ExpireLeases(partition), Fault::LeaseExpiry);
            }
            for lost in 1..=self.replicas.0[partition].len() {
                add(Choice::FailOver { partition, lost }, Fault::Failover);
            }
        }
        for call in self.record.running() {
            if !matches!(*stage.calls[call].operation, Operation::Sleep(_)) {
                add(Choice::Cancel(call), Fault::Cancellation);
            }
        }
        for (process, host) in self.hosts.iter().enumerate() {
            let Some(output) = stage.memos[process].output(host.node) else {
                continue;
            };
            // Beside write-behind on Redis, `direct` is an operator, and its lost requests stand for a crash.
            if process != DIRECT || !matches!(stage.subject.stack, Stack::WriteBehindOverRedis(..))
            {
                add(Choice::Crash(process), Fault::Crash);
            }
            if stage.stack(process).journal().is_some() {
                for bytes in host.disk.losses() {
                    add(Choice::LosePower { process, bytes }, Fault::PowerLoss);
                }
            }
            if output.has_clean_values {
                add(Choice::Forget(process), Fault::Eviction);
            }
            if stage.stack(process).has_redis() && !host.is_cut_off {
                add(Choice::CutOff(process), Fault::RedisCutOff);
            }
        }
        if stage.subject.stack.has_redis() {
            for entry in
                0..self.redis.entries.len() + self.redis.numbers.len() + self.redis.slots.len()
            {
                add(Choice::Evict(entry), Fault::Eviction);
            }
            for snapshot in 0..self.snapshots.len() {
                add(Choice::RestartRedis(snapshot), Fault::RedisRestart);
            }
        }
        // A database that nobody is using comes back as it was.
        if !self.sql.sessions().is_empty() || self.messages.iter().any(Message::is_for_database) {
            add(Choice::CrashDatabase, Fault::DatabaseCrash);
        }
        for (process, host) in self.hosts.iter().enumerate() {
            if host.status == Status::Up && stage.stack(process).journal().is_some() {
                add(Choice::OutgrowJournal(process), Fault::JournalRewrite);
            }
        }
    }

    pub(super) fn next_timer(&self, stage: &Stage) -> Option<Duration> {
        let hosts = self.hosts.iter().zip(&stage.memos);
        let timers = hosts.flat_map(|(host, memo)| memo.timers(host.node));
        timers.map(|&(_, due)| due).min()
    }

    pub(super) fn is_private(&self, message: &Message) -> bool {
        match &*message.request {
            _ if message.reply.is_some() || message.is_orphan => false,
            Request::Sql(_, statement) => statement.is_private(),
            Request::Redis(_) => self.hosts[message.process].is_cut_off,
            Request::Writers | Request::Partition(..) | Request::Disk(_) => false,
        }
    }

    /// A sender polls while a lease is in its way. That is a wait here, or a schedule would never end.
    fn must_wait(&self, stage: &Stage, message: &Message) -> bool {
        match &*message.request {
            _ if message.reply.is_some() => false,
            Request::Sql(session, statement) => {
                let session = (message.process, message.life, *session);
                self.database(message.process).must_wait(session, statement)
            }
            Request::Partition(partition, request) => {
                self.cluster
                    .is_leased(*partition, request, self.servers_time(stage))
            }
            _ => false,
        }
    }
}
