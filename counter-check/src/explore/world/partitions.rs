//! Redis as the store: its failovers, and the promises that only it makes.

use std::{borrow::Cow, rc::Rc, time::Duration};

use counter_core::{Action, Key};
use counter_memory::protocol::Tables;
use counter_redis::partitioned::{self, Change, Read, Status::Done, names::Table};

use super::{DIRECT, Message, Operation, PROCESSES, Reply, Stage, World};
use crate::{
    explore::sim::cluster::rows_of,
    history::{Check, Request, Response},
};

impl World {
    /// What the store holds, whichever kind it is.
    pub(super) fn tables(&self, stage: &Stage) -> Cow<'_, Tables> {
        if self.cluster.primaries.is_empty() {
            return Cow::Borrowed(&self.sql.committed);
        }
        let tables = self.cluster.tables(&stage.scenario.keys());
        Cow::Owned(tables.expect("the store writes only what it can read"))
    }

    pub(super) fn servers_time(&self, stage: &Stage) -> Duration {
        self.now * u32::from(stage.keeps_time)
    }

    pub(super) fn run_on_partition(
        &mut self,
        stage: &Stage,
        message: &Message,
        partition: u16,
        request: &partitioned::Request,
    ) -> Reply {
        let lists_writers = |read: &Read| matches!(read, Read::Listed(ranges, _) if ranges[..] == [Table::Writers.under(&[])]);
        if request.reads.iter().any(lists_writers) {
            self.note_listing(stage, message.process);
        }
        let primary = self.cluster.primaries[usize::from(partition)].clone();
        let now = self.servers_time(stage);
        let reply =
            Rc::make_mut(&mut self.cluster).run(&mut self.replicas, partition, request, now);
        if let (Some(Change::Part { mark, number, .. }), Done) = (&request.change, reply.status) {
            let (life, losses) = ((message.process, message.life), &mut self.record().losses);
            let part = |number| (partition, mark.clone(), number, life);
            let mut between = primary.number(mark) + 1..*number;
            // Nobody hears the answer to an orphan.
            if !message.is_orphan && between.any(|it| losses.parts.contains(&part(it))) {
                losses.witnesses.insert(life);
            }
            losses.parts.insert(part(*number));
        }
        Reply::Partition(reply)
    }

    pub(super) fn fail_over(&mut self, stage: &Stage, partition: usize, lost: usize) {
        let replicas = Rc::make_mut(&mut self.replicas);
        let old = Rc::make_mut(&mut self.cluster).fail_over(replicas, partition, lost);
        let new = self.cluster.primaries[partition].clone();
        let has_lost = |table| {
            let rows = |of| rows_of(of, table).map(|(name, row)| (name.0, row));
            rows(&old).ne(rows(&new))
        };
        let is_touched = |request| match request {
            Request::Apply(batch) => {
                batch.keys().iter().any(|key| old.row(key) != new.row(key))
                    || (batch.token_text().is_some() && has_lost(Table::Tokens))
            }
            Request::Read(keys) => keys.iter().any(|key| old.row(key) != new.row(key)),
            _ => false,
        };
        let record = self.record();
        for (index, call) in stage.calls.iter().enumerate() {
            let is_lost =
                record.has_started(index) && call.operation.request().is_some_and(is_touched);
            record.losses.calls |= u64::from(is_lost) << index;
        }
        let keys = stage.scenario.keys().into_iter();
        (record.losses.keys).extend(keys.filter(|key| old.row(key) != new.row(key)));
        record.losses.has_failed_over = true;
        record.losses.of_feed |= has_lost(Table::Marks);
    }

    /// A batch that spans partitions could be stored in part, so no store may accept it.
    pub(super) fn check_span(&mut self, stage: &Stage, call: usize, response: &Response) {
        let operation = &stage.calls[call].operation;
        if stage.subject.stack.divides(operation) && *response != Response::Failed {
            let summary = "a batch that spans partitions was not refused".into();
            self.record().note_breach(Check::NoTornBatch, summary);
        }
    }

    /// The process is about to start again. If it is the only one that buffers, this notes each `set` that
    /// followed its retirement, provided that it is still retired and nothing of it is on its way.
    pub(super) fn note_recounts(&mut self, stage: &Stage, process: usize) {
        let is_alone = stage.scenario.process_numbers() == [process, DIRECT];
        let Some(first) = self.cluster.primaries.first().filter(|_| is_alone).cloned() else {
            return;
        };
        let is_listed = first.entries_in(&Table::Writers.under(&[])).count() > 0;
        if is_listed || !self.messages.is_empty() || self.record.losses.has_failed_over {
            return;
        }
        let (record, mut recounts) = (&self.record, Vec::new());
        let calls = || stage.calls.iter().enumerate();
        for (index, call) in calls() {
            let Some(Request::Apply(batch)) = call.operation.request() else {
                continue;
            };
            if !record.has_ended(index) {
                return;
            }
            let follows_a_retirement = calls().any(|(at, it)| {
                matches!(*it.operation, Operation::Retire(_))
                    && record.is_acknowledged(at)
                    && record.had_ended_before(at, index)
            });
            for operation in batch.operations() {
                if let Action::Set { value } = *operation.action()
                    && follows_a_retirement
                    && record.is_acknowledged(index)
                    && self.cluster.row(operation.key()).reading.value() == value
                {
                    recounts.push((operation.key().clone(), value));
                }
            }
        }
        self.record().losses.recounts.extend(recounts);
    }

    /// The schedule has ended.
    pub(super) fn check_partitions(&mut self, stage: &Stage) {
        let losses = &self.record.losses;
        let is_silent = |(process, life): &&(usize, u32)| {
            let host = &self.hosts[*process];
            let output = stage.memos[*process].output(host.node);
            host.life == *life && output.is_some_and(|it| !it.has_reported_a_loss)
        };
        let silent = losses.witnesses.iter().find(is_silent).map(|it| {
            let name = PROCESSES[it.0];
            format!("{name} flushed to a partition that had lost one of its flushes, and reported nothing")
        });
        let is_overtaken =
            |(key, value): &&(Key, i64)| self.cluster.row(key).reading.value() != *value;
        let overtaken = losses
            .recounts
            .iter()
            .find(is_overtaken)
            .map(|(key, value)| {
                format!(
                    "the journal of a retired writer landed on top of the set of {key} to {value}"
                )
            });
        let unindexed = (!self.cluster.has_exact_indexes())
            .then(|| "the index does not name each counter once".to_owned());
        for (check, summary) in [
            (Check::CrashLoss, silent),
            (Check::CountedOnce, overtaken),
            (Check::Converged, unindexed),
        ] {
            if let Some(summary) = summary {
                self.record().note_breach(check, summary);
            }
        }
    }
}
