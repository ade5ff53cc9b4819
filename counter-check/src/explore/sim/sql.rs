//! A database with row locks at READ COMMITTED. Its clock stands still, and it clears nothing up.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use counter_core::{
    Key, Reading, Retirement,
    rules::{Effects, Hold, Plan, Question, Row, Wanted, WritersPart},
    settle::WriterId,
};
use counter_memory::protocol::Tables;

use super::{Reply, plan};
use crate::explore::bug::Bug;

/// The process, its life, and its own number for the session.
pub type SessionId = (usize, u32, u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Read(Vec<Key>),
    Look(Vec<Question>),
    Apply(Box<Plan>),
    /// Tells whether later statements wait for a lock.
    Begin(bool),
    Load(Wanted),
    Store(Box<Effects>),
    AddInBulk(Box<Plan>),
    Commit,
    Rollback,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Lock {
    Token(String),
    Row(Key),
    Writer(WriterId),
    Hold(WriterId, Key),
}

impl Statement {
    fn locks(&self) -> Vec<Lock> {
        match self {
            Self::Apply(plan) | Self::AddInBulk(plan) => {
                let tokens = plan.tokens.iter().map(|it| Lock::Token(it.token.clone()));
                let mut locks = Vec::from_iter(tokens);
                for it in &plan.increments {
                    locks.push(match plan.writer {
                        Some((writer, WritersPart::Draws)) if it.versions == 0 => {
                            Lock::Hold(writer, it.key.clone())
                        }
                        _ => Lock::Row(it.key.clone()),
                    });
                }
                if let Some((writer, WritersPart::Chunk(chunk))) = &plan.writer {
                    let keys = chunk
                        .holds
                        .iter()
                        .map(|it| &plan.increments[it.counter].key);
                    locks.extend(keys.map(|key| Lock::Hold(*writer, key.clone())));
                    locks.push(Lock::Writer(*writer));
                }
                locks
            }
            Self::Load(Wanted::Counters(keys)) => keys.iter().cloned().map(Lock::Row).collect(),
            Self::Load(Wanted::Tokens(tokens)) => tokens.iter().cloned().map(Lock::Token).collect(),
            Self::Load(Wanted::Writer(writer) | Wanted::NewWriter(Some(writer))) => {
                vec![Lock::Writer(*writer)]
            }
            Self::Load(Wanted::Holds(writer, keys)) => {
                Vec::from_iter(keys.iter().map(|key| Lock::Hold(*writer, key.clone())))
            }
            Self::Load(
                Wanted::NewWriter(None)
                | Wanted::AllHolds(_)
                | Wanted::Members(_)
                | Wanted::MembersAfter(..)
                | Wanted::Reservations(_)
                | Wanted::Due(..)
                | Wanted::Pending(_),
            )
            | Self::Read(_)
            | Self::Look(_)
            | Self::Begin(_)
            | Self::Store(_)
            | Self::Commit
            | Self::Rollback => Vec::new(),
        }
    }

    /// Whether it takes no lock, commits nothing and reads only what its transaction has locked.
    pub fn is_private(&self) -> bool {
        !matches!(self, Self::Read(_) | Self::Look(_) | Self::Commit) && self.locks().is_empty()
    }

    fn changes_rows(&self) -> bool {
        matches!(
            self,
            Self::Apply(_) | Self::AddInBulk(_) | Self::Store(_) | Self::Load(Wanted::NewWriter(_))
        )
    }
}

#[derive(Clone, Default, Hash)]
struct Transaction {
    waits: bool,
    locks: BTreeSet<Lock>,
    /// Run again at the commit, on rows that its locks have kept the same.
    changes: Vec<Statement>,
}

#[derive(Clone, Default, Hash)]
pub struct SqlServer {
    pub committed: Tables,
    transactions: BTreeMap<SessionId, Transaction>,
    writers_made: u64,
    pub bug: Option<Bug>,
    /// The holds that retirements have turned into value.
    pub charged: Vec<(Key, i64)>,
}

impl SqlServer {
    /// Whether the statement would now wait for another transaction's lock.
    pub fn must_wait(&self, session: SessionId, statement: &Statement) -> bool {
        let waits = self.transactions.get(&session).is_none_or(|it| it.waits);
        waits && self.is_blocked(session, statement)
    }

    fn is_blocked(&self, session: SessionId, statement: &Statement) -> bool {
        let mut others = self.transactions.iter().filter(|(id, _)| **id != session);
        others.any(|(_, other)| statement.locks().iter().any(|it| other.locks.contains(it)))
    }

    pub fn close(&mut self, session: SessionId) {
        self.transactions.remove(&session);
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        self.transactions.keys().copied().collect()
    }

    pub fn execute(&mut self, session: SessionId, statement: &Statement) -> Reply {
        if self.is_blocked(session, statement) {
            return Reply::Blocked;
        }
        match statement {
            Statement::Begin(waits) => self.transactions.entry(session).or_default().waits = *waits,
            Statement::Rollback => self.close(session),
            Statement::Commit => {
                let transaction = self.transactions.remove(&session).unwrap_or_default();
                self.commit(&transaction.changes);
            }
            // The count is outside the tables, so that no rollback or restore gives an id out again.
            Statement::Load(Wanted::NewWriter(None)) => {
                self.writers_made += 1;
                let wanted = Wanted::NewWriter(Some(WriterId::new(self.writers_made)));
                return self.execute(session, &Statement::Load(wanted));
            }
            _ => {
                let Some(transaction) = self.transactions.get_mut(&session) else {
                    return run(&mut self.committed, statement, self.bug);
                };
                let mut view = self.committed.clone();
                for change in &transaction.changes {
                    run(&mut view, change, self.bug);
                }
                let reply = run(&mut view, statement, self.bug);
                // PostgreSQL gives up the locks of a plan that misses.
                if reply != Reply::Missed {
                    transaction.locks.extend(statement.locks());
                }
                if statement.changes_rows() && !matches!(reply, Reply::Overflow | Reply::Missed) {
                    transaction.changes.push(statement.clone());
                }
                return reply;
            }
        }
        Reply::Done
    }

    /// Turns every hold into value, as retiring all the writers would.
    pub fn charge_holds(&mut self) {
        for (key, Hold { units, drawn }) in std::mem::take(&mut self.committed.holds)
            .into_values()
            .flatten()
        {
            let spent = drawn.unwrap_or(units);
            let reading =
                Retirement::Release.end_hold(units - spent, self.committed.row(&key).reading);
            let reading = Retirement::Charge.end_hold(spent, reading);
            set_readings(&mut self.committed, [(&key, reading)]);
            self.charged.extend(drawn.is_none().then_some((key, units)));
        }
    }

    fn commit(&mut self, changes: &[Statement]) {
        for change in changes {
            if let Statement::Store(effects) = change
                && let Some(writer) = &effects.writer
                && writer.row.retired == Some(Retirement::Charge)
            {
                let holds = self.committed.holds.get(&writer.id).into_iter().flatten();
                let own = holds.filter(|(_, it)| it.drawn.is_none());
                self.charged
                    .extend(own.map(|(key, it)| (key.clone(), it.units)));
            }
            run(&mut self.committed, change, self.bug);
        }
    }
}

fn run(tables: &mut Tables, statement: &Statement, bug: Option<Bug>) -> Reply {
    match statement {
        Statement::Read(keys) => Reply::Readings(tables.read(keys)),
        Statement::Load(wanted) => Reply::Loaded(Box::new(tables.load(wanted, Duration::ZERO))),
        Statement::Store(effects) => {
            tables.store(effects, Duration::ZERO, Duration::ZERO);
            Reply::Done
        }
        Statement::Look(questions) => Reply::Seen(plan::look(tables, questions)),
        Statement::Apply(it) => plan::apply(tables, it, bug, Duration::ZERO),
        Statement::AddInBulk(it) => match plan::apply(tables, it, bug, Duration::ZERO) {
            Reply::Readings(_) => Reply::Done,
            overflow => overflow,
        },
        Statement::Begin(_) | Statement::Commit | Statement::Rollback => Reply::Failed,
    }
}

fn set_readings<'a>(tables: &mut Tables, readings: impl IntoIterator<Item = (&'a Key, Reading)>) {
    let row = |(key, reading): (&Key, _)| {
        (
            key.clone(),
            Row {
                reading,
                ..tables.row(key)
            },
        )
    };
    let counters = readings.into_iter().map(row).collect();
    tables.store(
        &Effects {
            counters,
            ..Effects::default()
        },
        Duration::ZERO,
        Duration::ZERO,
    );
}
