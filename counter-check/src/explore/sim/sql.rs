//! A database with row locks at READ COMMITTED.

use std::collections::{BTreeMap, BTreeSet};

use counter_core::{Key, Reading, Retirement, settle::WriterId};
use counter_sql::protocol::{Increment, Member, Row, TokenRecord, WriterRow, Writes};

use super::Reply;

/// The process, its life, and its own number for the session.
pub type SessionId = (usize, u32, u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Read(Vec<Key>),
    Add(Vec<Increment>),
    /// Both tell whether later statements wait for a lock.
    Begin(bool),
    SetWait(bool),
    LockTokens(Vec<String>),
    LockRows(Vec<Key>),
    HasMembers(Vec<Member>),
    Write(Writes),
    AddInBulk(Vec<Increment>),
    InsertWriter(Option<WriterId>),
    LockWriter(WriterId),
    Holds(WriterId, Option<Vec<Key>>),
    WriteHolds(WriterId, Vec<(Key, i64)>),
    WriteWriter(WriterId, WriterRow),
    Commit,
    Rollback,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Lock {
    Token(String),
    Row(Key),
    Writer(WriterId),
}

impl Statement {
    fn locks(&self) -> Vec<Lock> {
        match self {
            Self::Add(all) | Self::AddInBulk(all) => {
                all.iter().map(|it| Lock::Row(it.key.clone())).collect()
            }
            Self::LockRows(keys) => keys.iter().cloned().map(Lock::Row).collect(),
            Self::LockTokens(tokens) => tokens.iter().cloned().map(Lock::Token).collect(),
            Self::LockWriter(writer) | Self::InsertWriter(Some(writer)) => {
                vec![Lock::Writer(*writer)]
            }
            _ => Vec::new(),
        }
    }

    /// Whether it takes no lock, commits nothing and reads only what its transaction has locked.
    pub fn is_private(&self) -> bool {
        use Statement::*;
        !matches!(
            self,
            Read(_)
                | Add(_)
                | AddInBulk(_)
                | LockRows(_)
                | LockTokens(_)
                | LockWriter(_)
                | InsertWriter(Some(_))
                | Commit
        )
    }
}

#[derive(Clone, Default, Hash)]
pub struct Tables {
    rows: BTreeMap<Key, Row>,
    members: BTreeSet<Member>,
    tokens: BTreeMap<String, TokenRecord>,
    pub writers: BTreeMap<WriterId, WriterRow>,
    pub holds: BTreeMap<(WriterId, Key), i64>,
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
            Statement::Begin(waits) | Statement::SetWait(waits) => {
                self.transactions.entry(session).or_default().waits = *waits;
            }
            Statement::Rollback => self.close(session),
            Statement::Commit => {
                let transaction = self.transactions.remove(&session).unwrap_or_default();
                self.commit(&transaction.changes);
            }
            Statement::InsertWriter(wanted) => {
                self.writers_made += u64::from(wanted.is_none());
                let writer = wanted.unwrap_or(WriterId::new(self.writers_made));
                if self.execute(session, &Statement::LockWriter(writer)) == Reply::WriterRow(None) {
                    self.execute(
                        session,
                        &Statement::WriteWriter(writer, WriterRow::default()),
                    );
                }
                return Reply::Writer(writer);
            }
            _ => {
                let Some(transaction) = self.transactions.get_mut(&session) else {
                    return self.committed.run(statement);
                };
                let mut view = self.committed.clone();
                for change in &transaction.changes {
                    view.run(change);
                }
                let reply = view.run(statement);
                transaction.locks.extend(statement.locks());
                if reply == Reply::Done || matches!(statement, Statement::Add(_)) {
                    transaction.changes.push(statement.clone());
                }
                return reply;
            }
        }
        Reply::Done
    }

    pub fn end_hold(&mut self, writer: WriterId, key: &Key, how: Retirement) {
        let units = self
            .committed
            .holds
            .remove(&(writer, key.clone()))
            .unwrap_or(0);
        let mut row = self.committed.row(key);
        row.reading = how.end_hold(units, row.reading);
        self.committed.rows.insert(key.clone(), row);
        self.charged.push((key.clone(), units));
    }

    fn commit(&mut self, changes: &[Statement]) {
        for change in changes {
            if let Statement::WriteWriter(writer, row) = change
                && row.retired == Some(Retirement::Charge)
            {
                self.charged.extend(self.committed.holds_of(*writer));
            }
        }
        for change in changes {
            self.committed.run(change);
        }
    }
}

impl Tables {
    pub fn row(&self, key: &Key) -> Row {
        let (reading, generation) = (Reading::absent(0), 0);
        let placeholder = Row {
            reading,
            generation,
        };
        self.rows.get(key).copied().unwrap_or(placeholder)
    }

    fn holds_of(&self, writer: WriterId) -> Vec<(Key, i64)> {
        let holds = self.holds.iter().filter(|((owner, _), _)| *owner == writer);
        holds
            .map(|((_, key), units)| (key.clone(), *units))
            .collect()
    }

    fn add(&mut self, increments: &[Increment]) -> Option<Vec<Reading>> {
        let sum = |increment: &Increment| {
            let before = self.row(&increment.key).reading;
            let value = before.value().checked_add(increment.delta)?;
            let version = before.version() + u64::from(increment.versions);
            Some(Reading::new(value, version).with_held(before.held()))
        };
        let readings: Vec<Reading> = increments.iter().map(sum).collect::<Option<_>>()?;
        for (Increment { key, .. }, &reading) in increments.iter().zip(&readings) {
            let row = Row {
                reading,
                ..self.row(key)
            };
            self.rows.insert(key.clone(), row);
        }
        Some(readings)
    }

    fn write(&mut self, writes: &Writes) {
        self.rows.extend(writes.rows.iter().cloned());
        self.tokens.extend(writes.tokens.iter().cloned());
        for (member, is_member) in &writes.members {
            match is_member {
                true => self.members.insert(member.clone()),
                false => self.members.remove(member),
            };
        }
    }

    fn run(&mut self, statement: &Statement) -> Reply {
        use Statement::*;
        match statement {
            Read(keys) => Reply::Readings(keys.iter().map(|it| self.row(it).reading).collect()),
            LockRows(keys) => Reply::Rows(keys.iter().map(|key| self.row(key)).collect()),
            Add(all) => self.add(all).map_or(Reply::Overflow, Reply::Readings),
            AddInBulk(all) => self.add(all).map_or(Reply::Overflow, |_| Reply::Done),
            LockTokens(all) => {
                Reply::Tokens(all.iter().map(|it| self.tokens.get(it).cloned()).collect())
            }
            HasMembers(all) => {
                Reply::Flags(all.iter().map(|it| self.members.contains(it)).collect())
            }
            LockWriter(writer) => Reply::WriterRow(self.writers.get(writer).cloned()),
            Holds(writer, keys) => {
                let mut holds = self.holds_of(*writer);
                holds.retain(|(key, _)| keys.as_ref().is_none_or(|keys| keys.contains(key)));
                Reply::Holds(holds)
            }
            Write(writes) => {
                self.write(writes);
                Reply::Done
            }
            WriteHolds(writer, holds) => {
                let owned = |(key, units): &(Key, i64)| ((*writer, key.clone()), *units);
                self.holds.extend(holds.iter().map(owned));
                self.holds.retain(|_, units| *units != 0);
                Reply::Done
            }
            WriteWriter(writer, row) => {
                self.writers.insert(*writer, row.clone());
                Reply::Done
            }
            Begin(_) | SetWait(_) | InsertWriter(_) | Commit | Rollback => Reply::Failed,
        }
    }
}
