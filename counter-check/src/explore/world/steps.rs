//! What each choice does.

use std::{rc::Rc, time::Duration};

use counter_core::limits::{FEED_LEASE, TOKEN_RETENTION};

use super::{
    Bug, COPY, Choice, Cost, DIRECT, Message, Node, Operation, PROCESSES, Reply, Request, Stage,
    Status, World, identity, words,
};
use crate::{
    explore::{
        feed_step::FeedStep,
        process::Input,
        sim::{disk::Access, sql::SessionId},
    },
    history::Response,
};

/// What the error says about a journal that only the operator may apply.
const WITHHELD: &str = "counter drain --anyway";

impl World {
    pub fn step(&mut self, stage: &mut Stage, choice: Choice, cost: Cost) {
        if stage.story.is_some()
            && let Some(line) = words::choice(self, stage, choice)
        {
            let mark = if let Cost::Fault(_) = cost {
                "FAULT: "
            } else {
                ""
            };
            stage.tell(|| format!("{mark}{line}"));
        }
        match cost {
            Cost::Nothing => {}
            Cost::Pause => self.pauses += 1,
            Cost::Fault(fault) => self.record().faults.push(fault),
        }
        if self.fails_a_journal(choice) {
            self.record().journal_failed = true;
        }
        self.steps += 1;
        self.act(stage, choice);
        if cost != Cost::Nothing {
            self.quiet_since = self.now;
        }
    }

    fn fails_a_journal(&self, choice: Choice) -> bool {
        let is_awaited_disk = |it: &Message| it.request.is_for_disk() && !it.is_orphan;
        match choice {
            Choice::LoseRequest(index) | Choice::LoseReply(index) | Choice::Postpone(index) => {
                is_awaited_disk(&self.messages[index])
            }
            Choice::Wait(_) => self.messages.iter().any(is_awaited_disk),
            _ => false,
        }
    }

    fn act(&mut self, stage: &mut Stage, choice: Choice) {
        match choice {
            Choice::Execute(index) | Choice::MeetLease(index) => {
                let is_at_once = self.is_private(&self.messages[index])
                    || !self.messages[index].request.reply_can_age()
                    || stage.only_waits(self.messages[index].process);
                let reply = self.execute(stage, index);
                if self.messages[index].is_orphan {
                    let Message { process, life, .. } = self.messages[index];
                    let is_late = life < self.hosts[process].life;
                    self.record().has_late_write |= is_late;
                    self.discard(index);
                    self.quiet_since = self.now;
                } else if is_at_once {
                    self.answer(stage, index, reply);
                } else {
                    self.messages[index].reply = Some(Rc::new(reply));
                }
            }
            Choice::Deliver(index) => {
                let reply = self.messages[index].reply.as_deref().cloned();
                self.answer(stage, index, reply.unwrap_or(Reply::Failed));
            }
            Choice::Vanish(index) => self.discard(index),
            Choice::LoseRequest(index) => self.answer(stage, index, Reply::Failed),
            Choice::LoseReply(index) => {
                self.execute(stage, index);
                let reply = match stage.subject.bug {
                    Some(Bug::BlindResend) => self.execute(stage, index),
                    _ => Reply::Failed,
                };
                self.answer(stage, index, reply);
            }
            Choice::Refuse { message, is_final } => {
                self.answer(stage, message, Reply::Refused { is_final })
            }
            Choice::ExpireLeases(partition) => {
                Rc::make_mut(&mut Rc::make_mut(&mut self.cluster).primaries[partition])
                    .leases
                    .clear();
            }
            Choice::FailOver { partition, lost } => self.fail_over(stage, partition, lost),
            Choice::Postpone(index) => {
                self.messages[index].is_orphan = true;
                let Message { process, id, .. } = self.messages[index];
                self.input(stage, process, Input::Reply(id, Reply::Failed));
            }
            Choice::TimeOutLock(index) => self.answer(stage, index, Reply::Blocked),
            Choice::Fire { process, timer } => {
                self.input(stage, process, Input::Reply(timer, Reply::Done));
            }
            Choice::Start(index) => {
                let (now, call) = (self.now, &stage.calls[index]);
                let (process, operation) = (call.process, call.operation.clone());
                self.record().begin(index, now);
                match *operation {
                    Operation::Backup => self.back_up(),
                    Operation::Restore => self.restore(),
                    Operation::Feed(FeedStep::Lapse) => {
                        self.let_leases_run_out();
                        Rc::make_mut(&mut self.cluster).skip(FEED_LEASE);
                    }
                    Operation::Age => Rc::make_mut(&mut self.cluster).skip(2 * TOKEN_RETENTION),
                    _ => {}
                }
                self.note_contents(
                    stage,
                    if *operation == Operation::Restore {
                        DIRECT
                    } else {
                        process
                    },
                );
                self.input(stage, process, Input::Start(index, operation));
            }
            Choice::Cancel(call) => {
                let (now, process) = (self.now, stage.calls[call].process);
                self.record().end(call, now, Response::Unknown);
                match *stage.calls[call].operation {
                    // An application that gives up on closing goes on to exit.
                    Operation::Close => self.stop(stage, process, true),
                    _ => self.input(stage, process, Input::Cancel(call)),
                }
            }
            Choice::Restart(process) => {
                if process == COPY {
                    // Takes the copy, the first time.
                    self.database_mut(COPY);
                }
                self.note_recounts(stage, process);
                if self.hosts[process].life > 0 {
                    // A restart takes time, so a writer's row is never again what its last life expected.
                    Rc::make_mut(&mut self.cluster).skip(Duration::from_millis(1));
                }
                let host = &mut self.hosts[process];
                (host.status, host.life) = (Status::Opening, host.life + 1);
                let identity = identity(process, host.life);
                let background = stage.scenario.background();
                self.quiet_since = self.now;
                self.input(
                    stage,
                    process,
                    Input::Boot {
                        identity,
                        background,
                    },
                );
            }
            Choice::Crash(process) => self.stop(stage, process, true),
            Choice::LosePower { process, bytes } => {
                let is_own_write = |it: &Message| it.process == process && it.request.is_for_disk();
                self.messages.retain(|message| !is_own_write(message));
                Rc::make_mut(&mut self.hosts[process].disk).lose_power(bytes);
                self.stop(stage, process, true);
            }
            Choice::CrashDatabase => self.crash_database(stage),
            Choice::OutgrowJournal(process) => self.input(stage, process, Input::OutgrowJournal),
            Choice::Wait(until) => self.wait(until),
            Choice::Forget(process) => self.input(stage, process, Input::ForgetCleanValues),
            Choice::CutOff(process) => self.hosts[process].is_cut_off = true,
            Choice::Reconnect(process) => self.hosts[process].is_cut_off = false,
            Choice::Evict(index) => {
                let (redis, mut indexes) = (Rc::make_mut(&mut self.redis), 0..);
                redis.entries.retain(|_, _| indexes.next() != Some(index));
                redis.numbers.retain(|_, _| indexes.next() != Some(index));
                redis.slots.retain(|_, _| indexes.next() != Some(index));
                self.take_snapshot();
            }
            Choice::RestartRedis(snapshot) => {
                let entries = self.snapshots.iter().nth(snapshot).cloned();
                Rc::make_mut(&mut self.redis).restart(entries.unwrap_or_default(), self.now);
            }
        }
    }

    fn crash_database(&mut self, stage: &Stage) {
        while let Some(orphan) =
            (self.messages.iter()).position(|it| it.is_orphan && it.is_for_database())
        {
            self.discard(orphan);
        }
        let sql = Rc::make_mut(&mut self.sql);
        if stage.subject.bug == Some(Bug::SilentReconnect) {
            return sql.sessions().into_iter().for_each(|it| sql.close(it));
        }
        sql.crash();
        for message in self.messages.iter_mut().filter(|it| it.is_for_database()) {
            message.reply = Some(Rc::new(Reply::Failed));
        }
    }

    pub(super) fn wait(&mut self, until: Duration) {
        self.now = until;
        Rc::make_mut(&mut self.redis).expire(until);
    }

    pub(super) fn take_snapshot(&mut self) {
        if !self.snapshots.contains(&self.redis.entries) {
            Rc::make_mut(&mut self.snapshots).insert(self.redis.entries.clone());
        }
    }

    fn execute(&mut self, stage: &mut Stage, index: usize) -> Reply {
        let message = self.messages[index].clone();
        let is_cut = !message.is_orphan && self.has_orphan_on_session(&message);
        let host = &mut self.hosts[message.process];
        let reply = match &*message.request {
            // A ROLLBACK cannot overtake the COMMIT that is still on its way.
            Request::Sql(..) if is_cut => Reply::Failed,
            Request::Sql(session, statement) => {
                let session = (message.process, message.life, *session);
                let now = self.servers_time(stage);
                let reply = self
                    .database_mut(message.process)
                    .execute_at(now, session, statement);
                self.note_contents(stage, message.process);
                reply
            }
            Request::Writers => {
                self.note_listing(stage, message.process);
                self.list_writers(stage, message.process)
            }
            Request::Partition(partition, request) => {
                self.run_on_partition(stage, &message, *partition, request)
            }
            Request::Disk(Access::Replace(_))
                if stage.subject.bug == Some(Bug::RewriteForgotten)
                    && host.status == Status::Up =>
            {
                Reply::Done
            }
            Request::Disk(access) => Rc::make_mut(&mut host.disk).execute(access),
            Request::Redis(_) if host.is_cut_off && !message.is_orphan => Reply::Failed,
            Request::Redis(command) => {
                let reply = Rc::make_mut(&mut self.redis).execute(command, self.now);
                self.take_snapshot();
                reply
            }
        };
        if stage.story.is_some()
            && let Some(line) = words::execution(&message, &reply)
        {
            stage.tell(|| line);
        }
        reply
    }

    fn has_orphan_on_session(&self, message: &Message) -> bool {
        let session = |it: &Message| match *it.request {
            Request::Sql(id, _) => Some((it.process, it.life, id)),
            _ => None,
        };
        (self.messages.iter()).any(|it| it.is_orphan && session(it) == session(message))
    }

    fn answer(&mut self, stage: &mut Stage, index: usize, reply: Reply) {
        let Message { process, id, .. } = self.messages.remove(index);
        self.input(stage, process, Input::Reply(id, reply));
    }

    /// Takes out an orphan, and with it the transaction that was kept open for it.
    fn discard(&mut self, index: usize) {
        let message = self.messages.remove(index);
        if let Request::Sql(session, _) = *message.request {
            self.close((message.process, message.life, session));
        }
    }

    fn close(&mut self, session: SessionId) {
        let is_on_it = |it: &Message| matches!(*it.request, Request::Sql(id, _) if (it.process, it.life, id) == session);
        if !self.messages.iter().any(is_on_it)
            && self.database(session.0).sessions().contains(&session)
        {
            self.database_mut(session.0).close(session);
        }
    }

    fn abandon(&mut self, is_abandoned: impl Fn(&Message) -> bool) {
        self.messages.retain_mut(|message| {
            message.is_orphan |= is_abandoned(message);
            !message.is_orphan || (message.reply.is_none() && message.request.outlives_sender())
        });
    }

    fn stop(&mut self, stage: &Stage, process: usize, is_crash: bool) {
        let (now, record) = (self.now, self.record());
        let running = Vec::from_iter(record.running());
        for call in running {
            if stage.calls[call].process == process {
                record.end(call, now, Response::Unknown);
            }
        }
        if is_crash {
            record.crash(process, now);
        }
        (self.hosts[process].status, self.hosts[process].node) = (Status::Down, Node::UNBORN);
        self.abandon(|message| message.process == process);
        for session in self.database(process).sessions() {
            if session.0 == process {
                self.close(session);
            }
        }
    }

    fn input(&mut self, stage: &mut Stage, process: usize, input: Input) {
        let (now, life) = (self.now, self.hosts[process].life);
        let (node, output) = stage.memos[process].step(self.hosts[process].node, now, input);
        self.hosts[process].node = node;
        self.messages.extend(output.sent.iter().map(|it| Message {
            process,
            life,
            id: it.0,
            request: it.1.clone(),
            reply: None,
            is_orphan: false,
        }));
        self.messages.sort_by_key(|it| (it.process, it.life, it.id));
        self.abandon(|it| {
            (it.process, it.life) == (process, life) && output.abandoned.contains(&it.id)
        });
        for session in &output.closed_sessions {
            self.close((process, life, *session));
        }
        if output.has_failed_to_publish && !self.record.publish_failed {
            self.record().publish_failed = true;
        }
        for (call, response) in &output.returned {
            let operation = stage.calls[*call].operation.clone();
            stage.tell(|| words::returned(process, &operation, response));
            self.record().end(*call, now, response.clone());
            self.check_read(stage, *call, response);
            self.check_rows(stage, *call, response);
            self.check_span(stage, *call, response);
            if *operation == Operation::Barrier && *response == Response::Done {
                self.check_barrier(stage, *call);
            }
            self.quiet_since = now;
        }
        let is_close = |call: usize| *stage.calls[call].operation == Operation::Close;
        if let Some((_, response)) = output.returned.iter().find(|it| is_close(it.0)) {
            self.stop(stage, process, *response != Response::Done);
        }
        match &output.opened {
            Some(Ok(guarantee)) => {
                self.hosts[process].status = Status::Up;
                if process != DIRECT || stage.guarantee.is_none() {
                    stage.guarantee = Some(*guarantee);
                }
            }
            Some(Err(error)) => {
                let why = format!("{} cannot open its store: {error}", PROCESSES[process]);
                stage.tell(|| why.clone());
                self.stop(stage, process, true);
                if error.contains(WITHHELD) && stage.scenario.may_outdate_a_journal() {
                    stage.tell(|| "the operator moves that journal away".into());
                    self.hosts[process].disk = Rc::default();
                    self.record().losses.of_journal = true;
                }
                // Each fault excuses one failure.
                if self.record.crashes() > 2 * self.faults().len() {
                    self.record().stuck = Some(why);
                }
            }
            None => {}
        }
    }
}
