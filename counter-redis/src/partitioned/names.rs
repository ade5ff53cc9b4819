//! The names of rows and entries, which are a stored format that the script shares.
//!
//! A counter's row is named by its encoded key. Every other name starts with NUL and a letter. Numbers
//! are big-endian, so names sort as their parts do.

use std::time::Duration;

use counter_core::{
    Consumer, Key,
    commit::Step,
    rules::{Member, ReservationState},
    settle::WriterId,
};

use super::{
    port::{Bytes, Range},
    rows::{Fields, damaged, time},
};

/// The row that says which store a partition is part of.
pub const STORE: &[u8] = b"\0#store";
/// The row of the version floor.
pub const FLOOR: &[u8] = b"\0#floor";
/// The row that each move changes, so that a search can tell whether a member may have passed it.
pub(super) const LAST_MOVE: &[u8] = b"\0#move";
/// The rows with the time of the latest removal, and of the latest closed writer, that was forgotten.
pub(super) const REMOVALS_FORGOTTEN: &[u8] = b"\0#removals";
pub(super) const WRITERS_FORGOTTEN: &[u8] = b"\0#writers";
/// The row with the number of steps that a restore has taken in the partition.
pub(super) const RESTORED: &[u8] = b"\0#restored";
/// The entry of the index's first page. It sorts below every key, and is never deleted.
pub const FIRST_PAGE: &[u8] = b"\x01";

/// What a name starts with, after its NUL.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Table {
    /// Entries: key, NUL, deadline and id of each open reservation.
    Deadlines = b'd',
    /// Entries: state, time, key, NUL and id of each reservation.
    ReservationTimes = b'e',
    /// Entries: the expiry and the text of each token.
    TokenTimes = b'f',
    /// Rows and entries: a consumer, NUL, and a key that it knows of.
    Marks = b'k',
    /// Entries: key, NUL, generation and member.
    Members = b'm',
    /// Rows: a writer's mark in this partition, by its id.
    WritersMarks = b'n',
    /// Rows, and entries while they are open: key, NUL and id of each reservation.
    Reservations = b'r',
    /// Entries: key, NUL and generation of each counter that may have left older members or a tombstone.
    Sweep = b's',
    /// Rows: tokens.
    Tokens = b't',
    /// Rows and entries: name, NUL and id of each consumer.
    Consumers = b'u',
    /// Rows, and entries until they are retired: writers by id, in partition 0.
    Writers = b'w',
    /// Entries: the time and the id of each retired writer.
    Retirements = b'x',
}

impl Table {
    /// The name with these parts.
    pub fn name(self, parts: &[&[u8]]) -> Bytes {
        let mut name = Vec::with_capacity(2 + parts.iter().map(|it| it.len()).sum::<usize>());
        name.extend([0, self as u8]);
        parts.iter().for_each(|part| name.extend_from_slice(part));
        name
    }

    /// The names that start with these parts.
    pub fn under(self, parts: &[&[u8]]) -> Range {
        Range::under(self.name(parts))
    }
}

impl Range {
    /// The names that start with this one.
    pub fn under(start: Bytes) -> Self {
        let mut to = start.clone();
        while to.pop_if(|byte| *byte == u8::MAX).is_some() {}
        match to.last_mut() {
            Some(last) => *last += 1,
            None => to.push(u8::MAX),
        }
        Self { from: start, to }
    }

    /// The counters whose name, period and id start with these parts.
    pub fn of_counters(parts: &[&str]) -> Self {
        Self::under(parts.join("\0").into()).starting_at(FIRST_PAGE.to_vec())
    }

    pub(super) fn starting_at(self, first: Bytes) -> Self {
        let from = self.from.max(first);
        Self { from, ..self }
    }

    pub(super) fn after(self, mut name: Bytes) -> Self {
        name.push(0);
        self.starting_at(name)
    }

    pub(super) fn before(self, to: Bytes) -> Self {
        Self { to, ..self }
    }

    /// Whether the name is in it.
    pub fn contains(&self, name: &[u8]) -> bool {
        *self.from <= *name && *name < *self.to
    }
}

/// A counter's row.
pub fn counter(key: &Key) -> Bytes {
    key.encoded().into()
}

/// What the entries of a counter's members of one generation start with.
pub fn members(key: &Key, generation: u64) -> Bytes {
    member(key, generation, "")
}

/// A member's entry.
pub fn member(key: &Key, generation: u64, member: &str) -> Bytes {
    of_key(Table::Members, key, &generation.to_be_bytes(), member)
}

/// A reservation's row.
pub fn reservation(key: &Key, id: &str) -> Bytes {
    of_key(Table::Reservations, key, b"", id)
}

/// The entries of a reservation that is in this state until `due`.
pub fn reservation_entries(
    (key, id): (&Key, &str),
    state: ReservationState,
    due: Duration,
) -> Vec<Bytes> {
    let row = reservation(key, id);
    let by_time = Table::ReservationTimes.name(&[&[state as u8], &time(due), &row[2..]]);
    match state {
        ReservationState::Open => vec![by_time, deadline(key, due, id), row],
        _ => vec![by_time],
    }
}

/// The entries, by time, of the reservations that are in this state only until before `end`.
pub(super) fn reservations_before(state: ReservationState, end: Duration) -> Range {
    let (table, state) = (Table::ReservationTimes, [state as u8]);
    table
        .under(&[&state])
        .before(table.name(&[&state, &time(end)]))
}

pub(super) fn deadline(key: &Key, due: Duration, id: &str) -> Bytes {
    of_key(Table::Deadlines, key, &time(due), id)
}

pub(super) fn sweep(key: &Key, generation: u64) -> Bytes {
    of_key(Table::Sweep, key, &generation.to_be_bytes(), "")
}

fn of_key(table: Table, key: &Key, number: &[u8], text: &str) -> Bytes {
    table.name(&[key.encoded().as_bytes(), b"\0", number, text.as_bytes()])
}

/// A token's row.
pub fn token(token: &str) -> Bytes {
    Table::Tokens.name(&[token.as_bytes()])
}

/// A token's entry.
pub fn token_time(token: &str, expiry: Duration) -> Bytes {
    Table::TokenTimes.name(&[&time(expiry), token.as_bytes()])
}

pub(super) fn of_writer(table: Table, id: WriterId) -> Bytes {
    table.name(&[&id.get().to_be_bytes()])
}

pub(super) fn retirement(id: WriterId, seen: Duration) -> Bytes {
    Table::Retirements.name(&[&time(seen), &id.get().to_be_bytes()])
}

/// A consumer's row.
pub fn consumer(consumer: &Consumer) -> Bytes {
    let (name, id) = (consumer.name().as_bytes(), consumer.id().as_bytes());
    Table::Consumers.name(&[name, b"\0", id])
}

/// A consumer's mark on the counter with this encoded key.
pub fn mark(of: &Consumer, key: &[u8]) -> Bytes {
    Table::Marks.name(&[&consumer(of)[2..], b"\0", key])
}

/// The parts of a name, after its table.
pub fn parts(name: &[u8]) -> Fields<'_> {
    Fields(name.get(2..).unwrap_or_default())
}

/// Whom a member's entry names.
pub fn parse_member(name: &[u8]) -> Step<Member> {
    let mut parts = parts(name);
    Ok(Member {
        key: parts.key()?,
        generation: parts.number()?,
        member: parts.text()?.to_owned(),
    })
}

/// The consumer that a row or a mark starts with.
pub fn parse_consumer(parts: &mut Fields<'_>) -> Step<Consumer> {
    Consumer::new(parts.text()?, parts.text()?).map_err(|_| damaged())
}
