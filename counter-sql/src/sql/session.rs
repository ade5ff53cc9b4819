//! The protocol's steps as statements on one connection.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Key, Reading, settle::WriterId};

use super::{
    Dialect, Family, Statements,
    callers::transaction_ended,
    guard,
    statement::{key_cells, key_with},
    statements::Locker,
    token_format,
    wire::{Cell, Record, Wire, in_order, malformed},
};
use crate::protocol::{
    Failure, Increment, Member, Row, Session, Step, TokenRecord, Wait, WriterRow, Writes,
};

/// A connection, ours or the caller's.
#[async_trait]
pub(crate) trait Link: Send {
    fn wire(&mut self) -> &mut dyn Wire;

    /// Notes that a transaction of ours is starting, or has ended.
    fn set_in_transaction(&mut self, _open: bool) {}

    /// Notes that the connection does not lead where it should.
    fn give_up(&mut self) {}

    /// Makes sure that a write would not be sent in vain, or outside its transaction.
    async fn before_writing(&mut self) -> Step<()>;
}

pub(crate) struct SqlSession<L> {
    pub(crate) link: L,
    pub(super) statements: Arc<Statements>,
    /// `None` outside a transaction.
    wait: Option<Wait>,
}

impl<L: Link> SqlSession<L> {
    pub(super) fn new(link: L, statements: Arc<Statements>) -> Self {
        let wait = None;
        Self {
            link,
            statements,
            wait,
        }
    }

    pub(crate) fn in_callers_transaction(link: L, statements: Arc<Statements>) -> Self {
        let wait = Some(Wait::Callers);
        Self {
            wait,
            ..Self::new(link, statements)
        }
    }

    pub(super) async fn begin_snapshot(&mut self) -> Step<()> {
        let script = self.statements.begin_snapshot.clone();
        self.start_transaction(&script, Wait::Long).await
    }

    async fn start_transaction(&mut self, script: &Arc<str>, wait: Wait) -> Step<()> {
        self.link.set_in_transaction(true);
        self.wait = Some(wait);
        match self.link.wire().execute(script).await {
            Ok(0) if self.statements.is_guarded => Err(self.gone_astray()),
            // SQLite's BEGIN is all that can be busy, and then it has started nothing.
            Err(Failure::Conflict(error)) if self.statements.dialect == Dialect::Sqlite => {
                self.wait = None;
                self.link.set_in_transaction(false);
                Err(Failure::Conflict(error))
            }
            begun => begun.map(drop),
        }
    }

    fn gone_astray(&mut self) -> Failure {
        self.link.give_up();
        guard::failed()
    }

    /// The wait of a statement that locks.
    async fn wait_to_lock(&mut self) -> Step<Wait> {
        if self.wait == Some(Wait::Callers) {
            self.link.before_writing().await?;
        }
        Ok(self.wait.unwrap_or(Wait::Brief))
    }

    async fn end_transaction(&mut self, script: Arc<str>) -> Step<()> {
        self.link.wire().execute(&script).await?;
        self.wait = None;
        self.link.set_in_transaction(false);
        Ok(())
    }
}

async fn lock(
    wire: &mut dyn Wire,
    locker: &Locker,
    wait: Wait,
    count: usize,
    cells: &[Cell<'_>],
) -> Step<Vec<Record>> {
    let Some(select) = &locker.select else {
        return locker.upsert.run(wire, cells).await;
    };
    // Only a SELECT can wait less than a second there, so it goes first. Not at the caller's
    // isolation, though, where it would lock the gaps of missing rows and invite deadlocks.
    if wait != Wait::Callers {
        let records = select.run(wire, cells).await?;
        if records.len() == count {
            return Ok(records);
        }
    }
    locker.upsert.run(wire, cells).await?;
    select.run(wire, cells).await
}

fn reading(record: &Record) -> Reading {
    let [value, held, version, created_ms, ..] = record.ints;
    match created_ms {
        -1 => Reading::absent(version.cast_unsigned()).with_held(held),
        _ => Reading::new(value, version.cast_unsigned()).with_held(held),
    }
}

/// Decodes the columns of `statements::ROW`.
pub(super) fn row(record: &Record) -> Row {
    Row {
        reading: reading(record),
        generation: record.ints[4].cast_unsigned(),
    }
}

fn member_cells(member: &Member) -> impl Iterator<Item = Cell<'_>> {
    key_with(&member.key, [member.generation.cast_signed()]).chain([Cell::Text(&member.member)])
}

fn members_with<'a>(members: impl Iterator<Item = (&'a Member, i64)>) -> Vec<Cell<'a>> {
    let cells = |(member, number)| member_cells(member).chain([Cell::Int(number)]);
    members.flat_map(cells).collect()
}

#[async_trait]
impl<L: Link> Session for SqlSession<L> {
    async fn read(&mut self, keys: &[Key]) -> Step<Vec<Reading>> {
        let cells = Vec::from_iter((0..).zip(keys).flat_map(|(at, key)| key_with(key, [at])));
        let mut records = self.statements.read.run(self.link.wire(), &cells).await?;
        if records.len() != keys.len() {
            return Err(self.gone_astray());
        }
        records.sort_unstable_by_key(|record| record.ints[4]);
        Ok(records.iter().map(reading).collect())
    }

    fn can_add(&self) -> bool {
        self.statements.dialect != Dialect::Mysql
    }

    async fn add(&mut self, increments: &[Increment]) -> Step<Vec<Reading>> {
        let is_in_callers = self.wait.is_some();
        // MariaDB's statement finds out by itself whether the caller's transaction is open.
        if !is_in_callers || self.statements.dialect != Dialect::Mariadb {
            self.link.before_writing().await?;
        }
        match self
            .statements
            .adds
            .add(self.link.wire(), increments, is_in_callers)
            .await
        {
            Err(failure) if guard::is_failed(&failure) && is_in_callers => Err(transaction_ended()),
            Err(failure) if guard::is_failed(&failure) => Err(self.gone_astray()),
            added => added,
        }
    }

    async fn begin(&mut self, wait: Wait) -> Step<()> {
        let script = self.statements.begin.get(wait).clone();
        self.start_transaction(&script, wait).await
    }

    async fn set_wait(&mut self, wait: Wait) -> Step<()> {
        self.wait = Some(wait);
        match self.statements.set_wait.get(wait) {
            Some(script) => self.link.wire().execute(script).await.map(drop),
            None => Ok(()),
        }
    }

    async fn lock_tokens(&mut self, tokens: &[&str]) -> Step<Vec<Option<TokenRecord>>> {
        let wait = self.wait_to_lock().await?;
        let cells: Vec<_> = tokens.iter().copied().map(Cell::Text).collect();
        let locker = self.statements.lock_tokens.get(wait);
        let records = lock(self.link.wire(), locker, wait, tokens.len(), &cells).await?;
        let decode = |record: &Record| token_format::decode(&record.texts[1], &record.texts[2]);
        in_order(records, tokens.len())?
            .iter()
            .map(decode)
            .collect()
    }

    async fn lock_rows(&mut self, keys: &[Key]) -> Step<Vec<Row>> {
        let wait = self.wait_to_lock().await?;
        let cells: Vec<_> = keys.iter().flat_map(key_cells).collect();
        let locker = self.statements.lock_rows.get(wait);
        let records = lock(self.link.wire(), locker, wait, keys.len(), &cells).await?;
        Ok(in_order(records, keys.len())?.iter().map(row).collect())
    }

    async fn has_members(&mut self, members: &[Member]) -> Step<Vec<bool>> {
        let (statements, wire) = (&self.statements, self.link.wire());
        let numbered = members_with(members.iter().zip(0..));
        // At MySQL's REPEATABLE READ a plain read is stale and a locking read of a missing row locks
        // a gap, so each member gets a placeholder for as long as we look.
        let needs_placeholders = self.wait == Some(Wait::Callers) && wire.family() == Family::Mysql;
        let records = if needs_placeholders {
            let placeholders = members_with(members.iter().map(|member| (member, 0)));
            statements.write_members.run(wire, &placeholders).await?;
            statements.lock_members.run(wire, &numbered).await?
        } else {
            statements.find_members.run(wire, &numbered).await?
        };
        let mut stored = vec![false; members.len()];
        for [index, joined_ms, ..] in records.iter().map(|record| record.ints) {
            let slot = usize::try_from(index)
                .ok()
                .and_then(|at| stored.get_mut(at));
            *slot.ok_or_else(|| malformed("set of members"))? = joined_ms != 0;
        }
        if needs_placeholders {
            let strangers = members.iter().zip(&stored).filter(|(_, stored)| !**stored);
            let cells = Vec::from_iter(strangers.flat_map(|(member, _)| member_cells(member)));
            statements.delete_members.run(wire, &cells).await?;
        }
        Ok(stored)
    }

    async fn write(&mut self, writes: &Writes) -> Step<()> {
        let (statements, wire) = (&self.statements, self.link.wire());
        let cells = Vec::from_iter(writes.rows.iter().flat_map(|(key, row)| {
            let (reading, generation) = (row.reading, row.generation.cast_signed());
            let version = reading.version().cast_signed();
            key_with(
                key,
                [
                    reading.value(),
                    version,
                    generation,
                    reading.exists().into(),
                    version * i64::from(writes.overwritten.contains(key)),
                    reading.held(),
                ],
            )
        }));
        let wait = self.wait.unwrap_or(Wait::Brief);
        statements.write_rows.get(wait).run(wire, &cells).await?;

        let members = |wanted: bool| {
            let chosen = writes.members.iter().filter(move |(_, is)| **is == wanted);
            chosen.map(|(member, _)| member)
        };
        let cells = members_with(members(true).map(|member| (member, 1)));
        statements.write_members.run(wire, &cells).await?;
        let cells = Vec::from_iter(members(false).flat_map(member_cells));
        statements.delete_members.run(wire, &cells).await?;

        let records = writes
            .tokens
            .iter()
            .map(|(_, record)| token_format::encode(record));
        let records: Vec<_> = records.collect::<Step<_>>()?;
        let mut cells = Vec::new();
        for ((token, _), [fingerprint, outcome]) in writes.tokens.iter().zip(&records) {
            cells.extend([token, fingerprint, outcome].map(|text| Cell::Text(text)));
            let life = writes
                .token_lives
                .get(token)
                .unwrap_or(&statements.token_retention);
            cells.push(Cell::Int(life.as_millis() as i64));
        }
        statements.write_tokens.run(wire, &cells).await?;

        if let Some(script) = statements
            .write_something
            .as_ref()
            .filter(|_| writes.confirms)
        {
            wire.execute(script).await?;
        }
        let cells = Vec::from_iter(writes.sweep.iter().flat_map(key_cells));
        statements.queue_sweep.run(wire, &cells).await.map(drop)
    }

    async fn add_in_bulk(&mut self, deltas: &[(Key, i64)]) -> Step<()> {
        let adds = &self.statements.adds;
        adds.add_in_bulk(self.link.wire(), deltas).await
    }

    async fn insert_writer(&mut self, wanted: Option<WriterId>) -> Step<WriterId> {
        self.statements
            .writers
            .insert(self.link.wire(), wanted)
            .await
    }

    async fn lock_writer(&mut self, writer: WriterId) -> Step<Option<WriterRow>> {
        self.statements.writers.lock(self.link.wire(), writer).await
    }

    async fn holds(&mut self, writer: WriterId, keys: Option<&[Key]>) -> Step<Vec<(Key, i64)>> {
        let writers = &self.statements.writers;
        writers.holds(self.link.wire(), writer, keys).await
    }

    async fn write_holds(&mut self, writer: WriterId, holds: &[(Key, i64)]) -> Step<()> {
        let writers = &self.statements.writers;
        writers.write_holds(self.link.wire(), writer, holds).await
    }

    async fn write_writer(&mut self, writer: WriterId, row: &WriterRow) -> Step<()> {
        let writers = &self.statements.writers;
        writers.write(self.link.wire(), writer, row).await
    }

    async fn commit(&mut self) -> Step<()> {
        let committed = self.end_transaction(self.statements.commit.clone()).await;
        committed.map_err(Failure::during_commit)
    }

    async fn rollback(&mut self) -> Step<()> {
        match self.wait {
            Some(_) => self.end_transaction(self.statements.rollback.clone()).await,
            None => Ok(()),
        }
    }
}
