//! A database with row locks at READ COMMITTED. It clears nothing up.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use counter_core::{
    Consumer, Key, Reading, Retirement,
    commit::Backlog,
    feed::{Mark, Stretch, Window},
    rules::{
        Effects, Hold, Loaded, Pending, Plan, Question, ReservationState, Row, Wanted, WritersPart,
    },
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
    Search(Search),
    /// The server gives it its number.
    Record(Pending),
    /// Outside any transaction, and to the table of a feed's consumer.
    WriteCopy {
        changes: Vec<(Key, Reading)>,
        by_version: bool,
    },
    Commit,
    Rollback,
}

/// A plain read of many rows, with its limit last.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Search {
    /// The pending adds after this number.
    Pending(u64, usize),
    /// The counters that have a reservation past its deadline.
    Due(usize),
    Member(String, usize),
    /// The two halves of a feed's window.
    Values(Consumer, Stretch, usize),
    Marks(Consumer, Stretch, usize),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Lock {
    Token(String),
    Row(Key),
    Writer(WriterId),
    Hold(WriterId, Key),
    Consumer(Consumer),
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
            Self::Load(Wanted::Consumer(consumer)) => vec![Lock::Consumer(consumer.clone())],
            Self::Load(
                Wanted::NewWriter(None)
                | Wanted::Marks(..)
                | Wanted::AllHolds(_)
                | Wanted::Members(_)
                | Wanted::MembersAfter(..)
                | Wanted::Reservations(_)
                | Wanted::Due(..)
                | Wanted::Pending(_),
            )
            | Self::Read(_)
            | Self::Look(_)
            | Self::Search(_)
            | Self::Record(_)
            | Self::WriteCopy { .. }
            | Self::Begin(_)
            | Self::Store(_)
            | Self::Commit
            | Self::Rollback => Vec::new(),
        }
    }

    /// Whether it takes no lock, commits nothing and reads only what its transaction has locked.
    pub fn is_private(&self) -> bool {
        !matches!(
            self,
            Self::Read(_)
                | Self::Look(_)
                | Self::Search(_)
                | Self::Record(_)
                | Self::WriteCopy { .. }
                | Self::Commit
        ) && self.locks().is_empty()
    }

    fn changes_rows(&self) -> bool {
        matches!(
            self,
            Self::Apply(_)
                | Self::AddInBulk(_)
                | Self::Store(_)
                | Self::Record(_)
                | Self::Load(Wanted::NewWriter(_))
        )
    }
}

#[derive(Clone, Default, Hash)]
struct Transaction {
    /// Whether a crash has cut its connection, so that all its statements fail.
    is_cut: bool,
    waits: bool,
    locks: BTreeSet<Lock>,
    /// Run again at the commit, at their first times, on rows that its locks have kept the same.
    changes: Vec<(Statement, Duration)>,
}

#[derive(Clone, Default, Hash)]
pub struct SqlServer {
    pub committed: Tables,
    transactions: BTreeMap<SessionId, Transaction>,
    writers_made: u64,
    /// Every pending add that was given a number, which no rollback gives back.
    recorded: Vec<Pending>,
    /// What a feed's consumer has made of the changes.
    pub consumers_copy: BTreeMap<Key, Reading>,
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

    /// Rolls back the open transactions. Their clients learn of it at their next statements.
    pub fn crash(&mut self) {
        for transaction in self.transactions.values_mut() {
            *transaction = Transaction {
                is_cut: true,
                ..Transaction::default()
            };
        }
    }

    pub fn sessions(&self) -> Vec<SessionId> {
        self.transactions.keys().copied().collect()
    }

    /// With a clock that stands still.
    #[cfg(all(test, feature = "servers"))]
    pub fn execute(&mut self, session: SessionId, statement: &Statement) -> Reply {
        self.execute_at(Duration::ZERO, session, statement)
    }

    pub fn execute_at(
        &mut self,
        now: Duration,
        session: SessionId,
        statement: &Statement,
    ) -> Reply {
        if self.transactions.get(&session).is_some_and(|it| it.is_cut) {
            return Reply::Failed;
        }
        if self.is_blocked(session, statement) {
            return Reply::Blocked;
        }
        match statement {
            Statement::Begin(waits) => self.transactions.entry(session).or_default().waits = *waits,
            Statement::Rollback => self.close(session),
            Statement::WriteCopy {
                changes,
                by_version,
            } => {
                for (key, reading) in changes {
                    let kept = self.consumers_copy.entry(key.clone()).or_insert(*reading);
                    if !by_version || kept.version() <= reading.version() {
                        *kept = *reading;
                    }
                }
            }
            Statement::Commit => {
                let transaction = self.transactions.remove(&session).unwrap_or_default();
                self.commit(&transaction.changes);
            }
            // The count is outside the tables, so that no rollback or restore gives an id out again.
            Statement::Load(Wanted::NewWriter(None)) => {
                self.writers_made += 1;
                let wanted = Wanted::NewWriter(Some(WriterId::new(self.writers_made)));
                return self.execute_at(now, session, &Statement::Load(wanted));
            }
            Statement::Record(add) if add.seq == 0 => {
                let add = Pending {
                    seq: self.recorded.len() as u64 + 1,
                    ..add.clone()
                };
                self.recorded.push(add.clone());
                return self.execute_at(now, session, &Statement::Record(add));
            }
            Statement::Load(Wanted::Pending(numbers)) if self.bug == Some(Bug::FoldUnchecked) => {
                let mut loaded = Loaded::default();
                loaded.pending.clone_from(&self.recorded);
                loaded.pending.retain(|it| numbers.contains(&it.seq));
                return Reply::Loaded(Box::new(loaded));
            }
            _ => {
                let Some(transaction) = self.transactions.get_mut(&session) else {
                    return run(&mut self.committed, statement, self.bug, now);
                };
                let mut view = self.committed.clone();
                for (change, then) in &transaction.changes {
                    run(&mut view, change, self.bug, *then);
                }
                let reply = run(&mut view, statement, self.bug, now);
                // PostgreSQL gives up the locks of a plan that misses.
                if reply != Reply::Missed {
                    transaction.locks.extend(statement.locks());
                }
                if statement.changes_rows() && !matches!(reply, Reply::Overflow | Reply::Missed) {
                    transaction.changes.push((statement.clone(), now));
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

    fn commit(&mut self, changes: &[(Statement, Duration)]) {
        for (change, then) in changes {
            if let Statement::Store(effects) = change
                && let Some(writer) = &effects.writer
                && writer.row.retired == Some(Retirement::Charge)
            {
                let holds = self.committed.holds.get(&writer.id).into_iter().flatten();
                let own = holds.filter(|(_, it)| it.drawn.is_none());
                self.charged
                    .extend(own.map(|(key, it)| (key.clone(), it.units)));
            }
            run(&mut self.committed, change, self.bug, *then);
        }
    }
}

fn run(tables: &mut Tables, statement: &Statement, bug: Option<Bug>, now: Duration) -> Reply {
    match statement {
        Statement::Read(keys) => Reply::Readings(tables.read(keys)),
        Statement::Load(wanted) => Reply::Loaded(Box::new(match (wanted, bug) {
            (Wanted::Due(..), Some(Bug::DeadlineIgnored)) => tables.load(wanted, Duration::MAX),
            (Wanted::Due(..), Some(Bug::NothingDue)) => Loaded::default(),
            (Wanted::MembersAfter(after, _), Some(Bug::MembersUnseen))
                if !after.member.is_empty() =>
            {
                Loaded::default()
            }
            (Wanted::MembersAfter(after, _), Some(Bug::MembersUnseen)) => {
                tables.load(&Wanted::MembersAfter(after.clone(), 1), now)
            }
            _ => tables.load(wanted, now),
        })),
        Statement::Store(effects) => {
            match bug {
                Some(bug) => store_wrongly(tables, effects, bug, now),
                None => tables.store(effects, now, Duration::ZERO),
            }
            Reply::Done
        }
        Statement::Record(add) => {
            tables.pending.insert(add.seq, add.clone());
            Reply::Done
        }
        Statement::Search(Search::Pending(after, limit)) => Reply::Backlog(Backlog {
            rows: tables
                .pending
                .range(after + 1..)
                .take(*limit)
                .map(|it| it.1.clone())
                .collect(),
            newest: tables.pending.keys().next_back().copied().unwrap_or(0),
        }),
        Statement::Search(Search::Due(limit)) => {
            Reply::Keys(tables.reservations.keys_with_due(now, *limit))
        }
        Statement::Search(Search::Member(member, limit)) => {
            let mut found = tables.find_member(member, None, *limit);
            found.retain(|it| bug != Some(Bug::MembersUnseen) || it.key.id() == "x");
            Reply::Members(found)
        }
        Statement::Search(Search::Values(consumer, stretch, limit)) => {
            let window = tables.feed_window(consumer, stretch, *limit);
            window.map_or(Reply::Failed, |it| {
                Reply::Window(Window {
                    marks: Vec::new(),
                    ..it
                })
            })
        }
        Statement::Search(Search::Marks(consumer, stretch, limit)) => {
            let Ok(Window { mut marks, .. }) = tables.feed_window(consumer, stretch, *limit) else {
                return Reply::Failed;
            };
            if bug == Some(Bug::DeliveryUnmarked) {
                marks.retain(|(_, mark)| matches!(mark, Mark::Acknowledged(_)));
            }
            Reply::Window(Window {
                values: Vec::new(),
                marks,
            })
        }
        Statement::Look(questions) => Reply::Seen(plan::look(tables, questions)),
        Statement::Apply(it) => plan::apply(tables, it, bug, now),
        Statement::AddInBulk(it) => match plan::apply(tables, it, bug, now) {
            Reply::Readings(_) => Reply::Done,
            overflow => overflow,
        },
        Statement::Begin(_)
        | Statement::WriteCopy { .. }
        | Statement::Commit
        | Statement::Rollback => Reply::Failed,
    }
}

fn store_wrongly(tables: &mut Tables, effects: &Effects, bug: Bug, now: Duration) {
    let mut effects = effects.clone();
    if bug == Bug::EndingForgotten {
        effects
            .reservations
            .retain(|_, (row, _)| row.state == ReservationState::Open);
    }
    // Only a poll writes the consumer's row together with marks.
    if bug == Bug::LateAcknowledgementIgnored
        && let Some(change) = effects.feed.as_mut().filter(|it| it.row.is_none())
    {
        change
            .marks
            .retain(|(_, mark)| !matches!(mark, Some(Mark::Offered(_))));
    }
    if bug == Bug::FoldByCursor {
        tables
            .pending
            .retain(|seq, _| Some(seq) > effects.folded.iter().max());
    }
    tables.store(&effects, now, Duration::ZERO);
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
