//! The counters in which limits keep what was used. Their keys are a stored format.
//!
//! A scan reaches one name, so all buckets share one, and all windows another. Each id says enough
//! to tell when its counter can go, also after the application has dropped that limit.

use std::time::Duration;

use sha2::{Digest, Sha256};

use super::{
    moment::{Moment, SECOND},
    rate::Rate,
    window::Window,
};
use crate::{Entry, Key, Result, partitions::tag_of};

pub(super) const BUCKETS: &str = "limiter:buckets";
pub(super) const WINDOWS: &str = "limiter:windows";

/// The id starts with a hash, so that a scan from a random place is as likely to meet any bucket.
pub(super) fn bucket(name: &str, rate: Rate, id: &str) -> Result<Key> {
    let (place, tag) = (place(hash(id)), tag(id));
    let (count, nanos, length) = (rate.count(), rate.period().as_nanos(), name.len());
    let id = format_args!("{place} {count}/{nanos} {tag} {length}:{name} {id}");
    Key::new(BUCKETS, id)
}

/// It keeps all limits of one id, or of ids with one tag, in one partition.
fn tag(id: &str) -> String {
    format!("{{{:04x}}}", crc32fast::hash(tag_of(id).as_bytes()) >> 16)
}

fn hash(id: &str) -> u32 {
    let digest = Sha256::digest(id);
    u32::from_be_bytes(std::array::from_fn(|at| digest[at]))
}

pub(super) fn place(hash: u32) -> String {
    format!("{hash:08x}")
}

/// The id starts with the window's end, so that a scan meets those that are past first.
pub(super) fn window(name: &str, window: Window, end: Moment, id: &str) -> Result<Key> {
    let (end, code, length) = (end / SECOND, window.code(), name.len());
    let tag = tag(id);
    let id = format_args!("{end:010} {code} {tag} {length}:{name} {id}");
    Key::new(WINDOWS, id)
}

/// Whether the bucket was full, or the window over, at that moment. `None` if it is neither kind.
pub(super) fn was_idle(entry: &Entry, at: Moment) -> Option<bool> {
    let mut words = entry.id().split(' ');
    if entry.key().name() == WINDOWS {
        return Some(words.next()?.parse::<i64>().ok()? <= at.div_euclid(SECOND));
    }
    let (count, nanos) = words.nth(1)?.split_once('/')?;
    let period = Duration::from_nanos(nanos.parse().ok()?);
    Some(entry.value() <= Rate::new(count.parse().ok()?, period).ok()?.tick_at(at))
}
