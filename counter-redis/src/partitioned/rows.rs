//! The values of rows, which are a stored format that the script shares.

use std::time::Duration;

use counter_core::{
    Entry, Error, Key, OnExpiry, Origin, Reading, Reason, Refusal, Retirement, TokenUse,
    commit::{Failure, Step},
    feed::Mark,
    rules::{ReservationRow, ReservationState, Row, TokenRecord, WriterRow},
};

use super::port::Bytes;

pub(crate) fn damaged() -> Failure {
    Failure::Rejected(Error::invalid(
        "Redis holds something under the store's prefix that this release did not write",
    ))
}

/// Milliseconds, in six bytes.
pub fn time(time: Duration) -> [u8; 6] {
    let [_, _, low @ ..] = (time.as_millis() as u64).to_be_bytes();
    low
}

/// What is left to read of a name or a value.
pub struct Fields<'a>(pub &'a [u8]);

#[allow(missing_docs)]
impl<'a> Fields<'a> {
    pub fn bytes<const N: usize>(&mut self) -> Step<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk().ok_or_else(damaged)?;
        self.0 = rest;
        Ok(*first)
    }

    pub fn byte(&mut self) -> Step<u8> {
        self.bytes().map(u8::from_be_bytes)
    }

    pub fn number(&mut self) -> Step<u64> {
        self.bytes().map(u64::from_be_bytes)
    }

    pub fn signed(&mut self) -> Step<i64> {
        self.bytes().map(i64::from_be_bytes)
    }

    fn short_number(&mut self) -> Step<u64> {
        let [a, b, c, d, e, f] = self.bytes()?;
        Ok(u64::from_be_bytes([0, 0, a, b, c, d, e, f]))
    }

    pub fn time(&mut self) -> Step<Duration> {
        self.short_number().map(Duration::from_millis)
    }

    /// Up to the next NUL, or the end.
    pub fn text(&mut self) -> Step<&'a str> {
        let mut halves = self.0.splitn(2, |byte| *byte == 0);
        let text = halves.next().unwrap_or_default();
        self.0 = halves.next().unwrap_or_default();
        str::from_utf8(text).map_err(|_| damaged())
    }

    pub fn key(&mut self) -> Step<Key> {
        Key::from_parts(self.text()?, self.text()?, self.text()?).map_err(|_| damaged())
    }
}

/// A counter. Without held or charged units it takes 30 bytes, which Redis fits into 32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterRow {
    /// What the rules see.
    pub row: Row,
    /// When it was last overwritten, or else made.
    pub since: Duration,
    /// Whether it has ever been set, raised or removed.
    pub is_overwritten: bool,
}

#[allow(missing_docs)]
impl CounterRow {
    pub fn encode(&self) -> Bytes {
        let Row { reading, .. } = self.row;
        let flags = u64::from(self.is_overwritten) << 1 | u64::from(!reading.exists());
        let stamp = (self.since.as_millis() as u64) << 2 | flags;
        let mut bytes = Vec::with_capacity(46);
        bytes.extend(reading.value().to_be_bytes());
        bytes.extend(reading.version().to_be_bytes());
        bytes.extend(self.row.generation.to_be_bytes());
        bytes.extend(&stamp.to_be_bytes()[2..]);
        if (reading.held(), self.row.charged) != (0, 0) {
            bytes.extend(reading.held().to_be_bytes());
            bytes.extend(self.row.charged.to_be_bytes());
        }
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Step<Self> {
        let mut fields = Fields(bytes);
        let (value, version, generation) = (fields.signed()?, fields.number()?, fields.number()?);
        let stamp = fields.short_number()?;
        let (held, charged) = match fields.0 {
            [] => (0, 0),
            _ => (fields.signed()?, fields.signed()?),
        };
        let reading = Reading::of((stamp & 1 == 0).then_some(value), version).with_held(held);
        Ok(Self {
            row: Row {
                reading,
                generation,
                charged,
            },
            since: Duration::from_millis(stamp >> 2),
            is_overwritten: stamp & 2 != 0,
        })
    }

    pub fn is_indexed(&self) -> bool {
        self.row.reading.exists() || self.row.reading.held() != 0
    }

    pub(super) fn entry(&self, key: Key) -> Entry {
        let Row { reading, .. } = self.row;
        Entry::new(key, reading.value()).with_units(reading.held(), self.row.charged)
    }
}

/// A token's row. The script writes the same expiry and readings around what comes between them.
pub fn encode_token(record: &TokenRecord, expiry: Duration) -> Bytes {
    let first = &record.outcome;
    let (operation, reason) = first
        .refusal()
        .map_or((0, ""), |it| (it.operation() as u16, it.reason().code()));
    let mut bytes = [&time(expiry)[..], &record.fingerprint].concat();
    bytes.push(first.is_late().into());
    bytes.extend(operation.to_be_bytes());
    bytes.extend(reason.bytes().chain([0]));
    for reading in first.readings() {
        bytes.extend(reading.value().to_be_bytes());
        bytes.extend(reading.held().to_be_bytes());
        bytes.extend(reading.version().to_be_bytes());
        bytes.push(reading.exists().into());
    }
    bytes
}

/// A token's record and its expiry.
pub fn decode_token(bytes: &[u8]) -> Step<(TokenRecord, Duration)> {
    let mut fields = Fields(bytes);
    let (expiry, fingerprint, late) = (fields.time()?, fields.bytes()?, fields.byte()? != 0);
    let operation = u16::from_be_bytes(fields.bytes()?).into();
    let reason = Some(fields.text()?).filter(|it| !it.is_empty());
    let reason = reason.map(|code| Reason::from_code(code).ok_or_else(damaged));
    let refusal = reason.transpose()?.map(|it| Refusal::new(operation, it));
    let mut readings = Vec::new();
    while !fields.0.is_empty() {
        let (value, held, version) = (fields.signed()?, fields.signed()?, fields.number()?);
        readings.push(Reading::of((fields.byte()? != 0).then_some(value), version).with_held(held));
    }
    let record = TokenRecord {
        fingerprint,
        outcome: TokenUse::new(refusal, readings).with_late(late),
    };
    Ok((record, expiry))
}

/// A reservation's row, with its deadline or the time until which it is kept.
pub fn encode_reservation(row: ReservationRow, due: Duration) -> Bytes {
    let flags = [row.state as u8, (row.on_expiry == OnExpiry::Charge).into()];
    [&flags[..], &row.amount.to_be_bytes(), &time(due)].concat()
}

/// A reservation's row and its time.
pub fn decode_reservation(bytes: &[u8]) -> Step<(ReservationRow, Duration)> {
    let mut fields = Fields(bytes);
    let state = ReservationState::ALL.get(usize::from(fields.byte()?));
    let row = ReservationRow {
        state: *state.ok_or_else(damaged)?,
        on_expiry: match fields.byte()? {
            0 => OnExpiry::Release,
            _ => OnExpiry::Charge,
        },
        amount: fields.signed()?,
    };
    Ok((row, fields.time()?))
}

/// A consumer's mark.
pub fn encode_mark(mark: Mark) -> Bytes {
    match mark {
        Mark::Offered(number) => [&[0][..], &number.to_be_bytes()].concat(),
        Mark::Acknowledged(value) => [&[1][..], &value.to_be_bytes()].concat(),
    }
}

/// A consumer's mark.
pub fn decode_mark(bytes: &[u8]) -> Step<Mark> {
    let mut fields = Fields(bytes);
    match fields.byte()? {
        0 => fields.number().map(Mark::Offered),
        _ => fields.signed().map(Mark::Acknowledged),
    }
}

/// A consumer's row.
pub fn encode_consumer(owner: u64, lease_ends: Duration, cursor: Option<&Key>) -> Bytes {
    let cursor = cursor.map_or("", Key::encoded).as_bytes();
    [&owner.to_be_bytes()[..], &time(lease_ends), cursor].concat()
}

/// Its owner, the end of the lease, and its cursor.
pub(super) fn decode_consumer(bytes: &[u8]) -> Step<(u64, Duration, Option<Key>)> {
    let mut fields = Fields(bytes);
    let (owner, lease_ends) = (fields.number()?, fields.time()?);
    let cursor = (!fields.0.is_empty()).then(|| fields.key());
    Ok((owner, lease_ends, cursor.transpose()?))
}

/// A writer's mark in one partition, the one before it, and the indexes of the deltas that it dropped there.
pub(super) fn decode_writers_mark(bytes: &[u8]) -> Step<(u64, u64, Vec<usize>)> {
    let mut fields = Fields(bytes);
    let (mark, previous) = (fields.number()?, fields.number()?);
    let index = |it: &[u8; 4]| u32::from_be_bytes(*it) as usize;
    Ok((
        mark,
        previous,
        fields.0.as_chunks().0.iter().map(index).collect(),
    ))
}

#[derive(serde::Serialize, serde::Deserialize)]
struct StoredWriter {
    mark: u64,
    tag: Option<u32>,
    /// If it is retired: whether its holds would have been charged.
    charged: Option<bool>,
    /// Host, process, journal and heartbeat.
    origin: Option<(String, u32, Option<String>, Duration)>,
    flushes_asked: u64,
    flushes_done: u64,
    seen_ms: u64,
}

pub(super) fn encode_writer(row: &WriterRow, seen: Duration) -> Step<Bytes> {
    let origin = |it: &Origin| {
        let journal = it.journal().map(str::to_owned);
        (it.host().to_owned(), it.process(), journal, it.heartbeat())
    };
    let stored = StoredWriter {
        mark: row.mark,
        tag: row.tag,
        charged: row.retired.map(|it| it != Retirement::Release),
        origin: row.origin.as_ref().map(origin),
        flushes_asked: row.flushes_asked,
        flushes_done: row.flushes_done,
        seen_ms: seen.as_millis() as u64,
    };
    serde_json::to_vec(&stored).map_err(|_| damaged())
}

pub(super) fn decode_writer(bytes: &[u8]) -> Step<(WriterRow, Duration)> {
    let stored: StoredWriter = serde_json::from_slice(bytes).map_err(|_| damaged())?;
    let row = WriterRow {
        mark: stored.mark,
        tag: stored.tag,
        retired: stored.charged.map(|is_charged| match is_charged {
            true => Retirement::Charge,
            false => Retirement::Release,
        }),
        origin: (stored.origin).map(|it| Origin::new(it.0, it.1, it.2, it.3)),
        flushes_asked: stored.flushes_asked,
        flushes_done: stored.flushes_done,
        ..WriterRow::default()
    };
    Ok((row, Duration::from_millis(stored.seen_ms)))
}
