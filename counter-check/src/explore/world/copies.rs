//! Copies and restores of the database, and the check that no read is answered for another one.

use std::{rc::Rc, time::Duration};

use counter_core::{Freshness, Key, Reading};

use super::{COPY, Operation, PROCESSES, SqlServer, Stage, World};
use crate::history::{Check, Response};

/// A database that has been copied or restored no longer shares one history with every process.
#[derive(Clone, Default, Hash)]
pub struct Copies {
    /// The database of the process `copy`, taken when that first starts.
    copy: Option<SqlServer>,
    backup: SqlServer,
    /// All that each database has held.
    held: Vec<Held>,
}

#[derive(Clone, PartialEq, Hash)]
struct Held {
    is_in_copy: bool,
    key: Key,
    reading: Reading,
    /// When a restore took it back, and the life that each process was then in.
    undone: Option<(Duration, [u32; PROCESSES.len()])>,
}

impl World {
    pub(super) fn database(&self, process: usize) -> &SqlServer {
        let copy = self.copies.copy.as_ref().filter(|_| process == COPY);
        copy.unwrap_or(&self.sql)
    }

    pub(super) fn database_mut(&mut self, process: usize) -> &mut SqlServer {
        match process {
            COPY => {
                let copy = &mut Rc::make_mut(&mut self.copies).copy;
                copy.get_or_insert_with(|| snapshot(&self.sql))
            }
            _ => Rc::make_mut(&mut self.sql),
        }
    }

    pub(super) fn back_up(&mut self) {
        Rc::make_mut(&mut self.copies).backup = snapshot(&self.sql);
    }

    pub(super) fn restore(&mut self) {
        let undone = (self.now, self.hosts.each_ref().map(|it| it.life));
        let copies = Rc::make_mut(&mut self.copies);
        for held in copies.held.iter_mut().filter(|it| !it.is_in_copy) {
            held.undone.get_or_insert(undone);
        }
        Rc::make_mut(&mut self.sql).committed = copies.backup.committed.clone();
    }

    /// Notes what the database of this process holds now.
    pub(super) fn note_contents(&mut self, stage: &Stage, process: usize) {
        if !stage.scenario.has_other_databases() {
            return;
        }
        for key in stage.scenario.keys() {
            let held = Held {
                is_in_copy: process == COPY,
                reading: self.database(process).committed.row(&key).reading,
                key,
                undone: None,
            };
            if !self.copies.held.contains(&held) {
                Rc::make_mut(&mut self.copies).held.push(held);
            }
        }
    }

    /// A read gives what its own database has held, and nothing from before a restore, unless its
    /// process ran through that restore at most two TTLs earlier.
    pub(super) fn check_read(&mut self, stage: &Stage, call: usize, response: &Response) {
        let (process, operation) = (stage.calls[call].process, &*stage.calls[call].operation);
        let (Operation::Read(keys) | Operation::FinalRead(keys), Response::Readings(readings)) =
            (operation, response)
        else {
            return;
        };
        let grace = match stage.guarantee.map(|it| it.freshness()) {
            _ if !stage.scenario.has_other_databases() => return,
            Some(Freshness::Linearizable) => Duration::ZERO,
            Some(Freshness::Cached { ttl }) => ttl * 2,
            // A buffered value need never have been in a database.
            _ => return,
        };
        let (began, life) = (self.record.start_time(call), self.hosts[process].life);
        for (key, reading) in keys.iter().zip(readings) {
            let is_allowed = |held: &Held| {
                let is_excused = |(at, lives): (Duration, [u32; PROCESSES.len()])| {
                    lives[process] == life && began <= at + grace
                };
                (held.is_in_copy, &held.key, &held.reading) == (process == COPY, key, reading)
                    && held.undone.is_none_or(is_excused)
            };
            if !self.copies.held.iter().any(is_allowed) {
                let (name, value) = (PROCESSES[process], reading.value());
                let summary = format!(
                    "{name} read {value} for {key}, from another database or from before a restore"
                );
                self.record().note_breach(Check::Linearizable, summary);
            }
        }
    }
}

/// Without the transactions that are open.
fn snapshot(server: &SqlServer) -> SqlServer {
    let mut snapshot = server.clone();
    for session in server.sessions() {
        snapshot.close(session);
    }
    snapshot
}
