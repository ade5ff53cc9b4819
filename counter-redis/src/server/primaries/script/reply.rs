//! The reply that `request.lua` packs.

use std::time::Duration;

use rmp::{Marker, decode};

use crate::partitioned::{Bytes, Reply, Status};

pub(crate) fn decode(mut bytes: &[u8]) -> Option<Reply> {
    use Status::{Changed, Done, Leased, Missed, NoStore, OtherStore};
    let rest = &mut bytes;
    let status: u8 = decode::read_int(rest).ok()?;
    let statuses = [Done, Changed, Missed, Leased, NoStore, OtherStore];
    Some(Reply {
        status: statuses.into_iter().find(|it| *it as u8 == status)?,
        now: Duration::from_millis(decode::read_int(rest).ok()?),
        changes: decode::read_int(rest).ok()?,
        floor: u64::from_be_bytes(value(rest)??.try_into().ok()?),
        found: list(rest, |rest| list(rest, value))?,
    })
}

fn list<T>(rest: &mut &[u8], item: impl Fn(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    let length = decode::read_array_len(rest).ok()? as usize;
    let mut items = Vec::with_capacity(length.min(rest.len()));
    for _ in 0..length {
        items.push(item(rest)?);
    }
    Some(items)
}

/// Lua has `false` for a value that is absent.
fn value(rest: &mut &[u8]) -> Option<Option<Bytes>> {
    if let Some(after) = rest.strip_prefix(&[Marker::False.to_u8()]) {
        *rest = after;
        return Some(None);
    }
    let length = decode::read_str_len(rest).ok()?;
    Some(Some(rest.split_off(..length as usize)?.to_vec()))
}
