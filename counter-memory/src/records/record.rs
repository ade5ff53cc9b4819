//! The records inside a frame. `docs/formats.md` specifies them.

use std::{borrow::Cow, time::Duration};

use counter_core::{Key, settle::HoldRequest};

use crate::frozen::{Frozen, Hold};

const ADD: u8 = 1;
const BATCH: u8 = 2;
const CHUNK: u8 = 3;
const USURPED: u8 = 4;
const SPENT: u8 = 5;
const BOOT: u8 = 6;
const ASIDE: u8 = 7;
const CONFIRMED: u8 = 8;
const PLACE: u8 = 9;
const SEALED: u8 = 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Record<'a> {
    Add((Key, i64)),
    /// Adds that enter one chunk together.
    Batch(Cow<'a, [(Key, i64)]>),
    /// The live deltas of these keys became the chunk with this number.
    Chunk(u64, Cow<'a, Frozen>),
    /// Another process has flushed as this writer, so the mark says nothing about these chunks.
    Usurped,
    /// The writer may hold units of this key, and this many of its live adds came from them.
    Spent((Key, i64)),
    /// The run of the operating system that wrote a file of format 1. It proves nothing.
    Boot(u128),
    /// The live deltas of these keys became a chunk without a number, which waits for a lock.
    Aside(Cow<'a, Frozen>),
    /// The store has confirmed the chunks up to this one.
    Confirmed(u64),
    /// Where the store is, and a time by its clock at which the writer had not closed yet.
    Place(Cow<'a, str>, Duration),
    /// The process took no add after this, so none is missing from the records before it.
    Sealed,
}

/// The checksum under which the store remembers a chunk of these deltas.
pub(crate) fn tag(deltas: &[(Key, i64)]) -> u32 {
    let mut bytes = Vec::new();
    put_deltas(&mut bytes, deltas);
    crc32fast::hash(&bytes)
}

/// Encodes a [`Record::Add`] without cloning the key.
pub(crate) fn put_add(bytes: &mut Vec<u8>, key: &Key, delta: i64) {
    bytes.push(ADD);
    put_delta(bytes, key, delta);
}

fn put_delta(bytes: &mut Vec<u8>, key: &Key, delta: i64) {
    // The limits keep a key under 2,400 bytes.
    bytes.extend((key.encoded().len() as u16).to_le_bytes());
    bytes.extend(key.encoded().as_bytes());
    bytes.extend(delta.to_le_bytes());
}

fn put_deltas(bytes: &mut Vec<u8>, deltas: &[(Key, i64)]) {
    bytes.extend((deltas.len() as u32).to_le_bytes());
    for (key, delta) in deltas {
        put_delta(bytes, key, *delta);
    }
}

fn put_holds(bytes: &mut Vec<u8>, holds: &[Hold]) {
    bytes.extend((holds.len() as u32).to_le_bytes());
    for Hold { request, spent } in holds {
        put_delta(bytes, request.key(), *spent);
        let (need, target, cap) = request.ask();
        bytes.extend(
            [request.keep(), need, target, cap]
                .map(i64::to_le_bytes)
                .as_flattened(),
        );
    }
}

impl Record<'_> {
    pub(crate) fn put(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Add((key, delta)) => put_add(bytes, key, *delta),
            Self::Batch(deltas) => {
                bytes.push(BATCH);
                put_deltas(bytes, deltas);
            }
            Self::Chunk(number, frozen) => {
                bytes.push(CHUNK);
                bytes.extend(number.to_le_bytes());
                put_deltas(bytes, &frozen.deltas);
                put_holds(bytes, &frozen.holds);
            }
            Self::Aside(frozen) => {
                bytes.push(ASIDE);
                put_deltas(bytes, &frozen.deltas);
                put_holds(bytes, &frozen.holds);
            }
            Self::Confirmed(number) => {
                bytes.push(CONFIRMED);
                bytes.extend(number.to_le_bytes());
            }
            Self::Spent((key, units)) => {
                bytes.push(SPENT);
                put_delta(bytes, key, *units);
            }
            Self::Boot(boot) => {
                bytes.push(BOOT);
                bytes.extend(boot.to_le_bytes());
            }
            Self::Place(place, since) => {
                bytes.push(PLACE);
                bytes.extend((since.as_millis() as u64).to_le_bytes());
                bytes.extend((place.len() as u32).to_le_bytes());
                bytes.extend(place.as_bytes());
            }
            Self::Usurped => bytes.push(USURPED),
            Self::Sealed => bytes.push(SEALED),
        }
    }

    /// Takes a record off the front; `None` if there is no valid one.
    pub(crate) fn take(bytes: &mut &[u8]) -> Option<Self> {
        match take(bytes)? {
            [ADD] => take_delta(bytes).map(Self::Add),
            [BATCH] => Some(Self::Batch(take_deltas(bytes)?.into())),
            [CHUNK] => {
                let number = u64::from_le_bytes(take(bytes)?);
                Some(Self::Chunk(number, take_frozen(bytes)?))
            }
            [ASIDE] => take_frozen(bytes).map(Self::Aside),
            [CONFIRMED] => take(bytes).map(u64::from_le_bytes).map(Self::Confirmed),
            [SPENT] => take_delta(bytes).map(Self::Spent),
            [BOOT] => take(bytes).map(u128::from_le_bytes).map(Self::Boot),
            [PLACE] => {
                let since = Duration::from_millis(u64::from_le_bytes(take(bytes)?));
                let length = u32::from_le_bytes(take(bytes)?) as usize;
                let place = str::from_utf8(bytes.split_off(..length)?).ok()?;
                Some(Self::Place(place.to_owned().into(), since))
            }
            [USURPED] => Some(Self::Usurped),
            [SEALED] => Some(Self::Sealed),
            _ => None,
        }
    }
}

pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn take_delta(bytes: &mut &[u8]) -> Option<(Key, i64)> {
    let length = usize::from(u16::from_le_bytes(take(bytes)?));
    let key = Key::decode(str::from_utf8(bytes.split_off(..length)?).ok()?).ok()?;
    Some((key, i64::from_le_bytes(take(bytes)?)))
}

fn take_deltas(bytes: &mut &[u8]) -> Option<Vec<(Key, i64)>> {
    let count = u32::from_le_bytes(take(bytes)?);
    (0..count).map(|_| take_delta(bytes)).collect()
}

fn take_frozen<'a>(bytes: &mut &[u8]) -> Option<Cow<'a, Frozen>> {
    Some(Cow::Owned(Frozen {
        deltas: take_deltas(bytes)?,
        holds: take_holds(bytes)?,
        ties: Vec::new(),
    }))
}

fn take_holds(bytes: &mut &[u8]) -> Option<Vec<Hold>> {
    let count = u32::from_le_bytes(take(bytes)?);
    let take_hold = |_| {
        let (key, spent) = take_delta(bytes)?;
        let mut number = || take(bytes).map(i64::from_le_bytes);
        let request = HoldRequest::keeping(key, number()?).asking(number()?, number()?, number()?);
        (spent >= 0 && request.keep() >= 0).then_some(Hold { request, spent })
    };
    (0..count).map(take_hold).collect()
}
