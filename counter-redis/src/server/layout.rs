//! Format 2 of entries, under the keys of format 1. The scripts read the same layout.
//!
//! An entry is `STATE LIFE NONCE WITNESS READING`, and a reading `VERSION VALUE HELD CHECKSUM`. A
//! slot is `LIFE WITNESS`.
//!
//! Format 1 has its states in capitals. So to a client of either format the other's entries are
//! damaged: it never reads them, and its writes delete them.

use std::time::Duration;

use counter_core::{Key, Reading, StoreId};
use uuid::Uuid;

use crate::protocol::{Claim, Nonce, Witness};

/// Where the fields end: `f` or `p`, the TTL in milliseconds, the nonce and the witness, each with
/// its space.
const STATE_END: usize = 2;
const LIFE_END: usize = STATE_END + 9;
const NONCE_END: usize = LIFE_END + 33;
const WITNESS_END: usize = NONCE_END + 17;

const PROBE_TTL_MS: u64 = 30_000;

pub(super) struct Layout {
    namespace: String,
    ttl_ms: u64,
}

impl Layout {
    pub fn new(prefix: &str, store: StoreId, ttl: Duration) -> Self {
        Self {
            namespace: format!("{}v1:{store}:", prefix.replace('{', "%7B")),
            ttl_ms: ttl.as_millis() as u64,
        }
    }

    /// With no `{` left, a Cluster hashes the whole key.
    pub fn key(&self, key: &Key) -> Vec<u8> {
        let encoded = key.encoded().as_bytes();
        let mut name = Vec::with_capacity(self.namespace.len() + encoded.len() + 8);
        name.extend_from_slice(self.namespace.as_bytes());
        let mut separators = 0;
        for &byte in encoded {
            match byte {
                0 => {
                    separators += 1;
                    name.push(b':');
                }
                b':' if separators < 2 => name.extend_from_slice(b"%3A"),
                b'%' => name.extend_from_slice(b"%25"),
                b'{' => name.extend_from_slice(b"%7B"),
                _ => name.push(byte),
            }
        }
        name
    }

    /// Keys that no counter has. They are random, so that every hash function spreads them and
    /// clients that connect together do not meet.
    pub fn probe_keys(&self, count: usize) -> Vec<Vec<u8>> {
        let name = |_| format!("{}probe-{}", self.namespace, Uuid::new_v4().simple());
        (0..count).map(name).map(String::into_bytes).collect()
    }

    /// The key of a slot for a witness, which no counter has.
    pub fn slot(&self, slot: usize) -> Vec<u8> {
        format!("{}witness-{slot}", self.namespace).into_bytes()
    }

    /// The arguments of the post script.
    pub fn post_arguments(&self, candidate: Witness) -> [String; 3] {
        let [life, expiry] = life_arguments(self.ttl_ms);
        [life, expiry, witnesses_text(&[candidate])]
    }

    /// The arguments of the claim script.
    pub fn claim_arguments(
        &self,
        attempt: u64,
        is_stamped: bool,
        known: &[Witness],
    ) -> [String; 5] {
        claim_arguments(self.ttl_ms, attempt, is_stamped, known)
    }

    /// Those for a probe's entries, which must outlast the probe however short the TTL is.
    pub fn probe_claim_arguments() -> [String; 5] {
        claim_arguments(PROBE_TTL_MS, 0, false, &[Witness(0)])
    }

    /// What the entry stored under `name` says. Anything unsound or foreign is `Unavailable`.
    pub fn entry(&self, name: &[u8], entry: &[u8], known: &[Witness]) -> Claim {
        self.parse(name, entry, known).unwrap_or(Claim::Unavailable)
    }

    fn parse(&self, name: &[u8], entry: &[u8], known: &[Witness]) -> Option<Claim> {
        let entry = str::from_utf8(entry).ok()?;
        let life: u64 = entry.get(STATE_END..LIFE_END - 1)?.parse().ok()?;
        let witness = u64::from_str_radix(entry.get(NONCE_END..WITNESS_END - 1)?, 16).ok()?;
        if life > self.ttl_ms || !known.contains(&Witness(witness)) {
            return None;
        }
        match entry.get(..STATE_END)? {
            "f " => parse_reading(name, entry.get(WITNESS_END..)?).map(Claim::Filled),
            "p " => {
                let nonce = u128::from_str_radix(entry.get(LIFE_END..NONCE_END - 1)?, 16);
                Some(Claim::Unfilled(Nonce(nonce.ok()?)))
            }
            _ => None,
        }
    }
}

fn claim_arguments(ttl_ms: u64, attempt: u64, is_stamped: bool, known: &[Witness]) -> [String; 5] {
    let [life, expiry] = life_arguments(ttl_ms);
    let stamped = if is_stamped { "stamped" } else { "" };
    [
        life,
        expiry,
        format!("{attempt:016x}"),
        stamped.to_owned(),
        witnesses_text(known),
    ]
}

fn life_arguments(ttl_ms: u64) -> [String; 2] {
    // Redis keeps a key through the whole of its last millisecond.
    [format!("{ttl_ms:08}"), (ttl_ms - 1).max(1).to_string()]
}

pub(super) fn witnesses_text(known: &[Witness]) -> String {
    Vec::from_iter(known.iter().map(|it| format!("{:016x}", it.0))).join(" ")
}

pub(super) fn nonce_text(nonce: Nonce) -> String {
    format!("{:032x}", nonce.0)
}

pub(super) fn reading_text(name: &[u8], reading: Reading) -> String {
    let (version, held) = (reading.version(), reading.held());
    let checksum = checksum(name, reading);
    match reading.exists() {
        true => format!("{version:020} {} {held} {checksum:08x}", reading.value()),
        false => format!("{version:020} - {held} {checksum:08x}"),
    }
}

fn parse_reading(name: &[u8], text: &str) -> Option<Reading> {
    let mut fields = text.split_ascii_whitespace();
    let version = fields.next()?.parse().ok()?;
    let reading = match fields.next()? {
        "-" => Reading::absent(version),
        value => Reading::new(value.parse().ok()?, version),
    };
    let reading = reading.with_held(fields.next()?.parse().ok()?);
    let stated = u32::from_str_radix(fields.next()?, 16).ok()?;
    (stated == checksum(name, reading) && fields.next().is_none()).then_some(reading)
}

/// It covers the key, so that another counter's entry is unsound under this one's name.
fn checksum(name: &[u8], reading: Reading) -> u32 {
    let mut fields = [0; 25];
    fields[..8].copy_from_slice(&reading.version().to_be_bytes());
    fields[8..16].copy_from_slice(&reading.value().to_be_bytes());
    fields[16..24].copy_from_slice(&reading.held().to_be_bytes());
    fields[24] = reading.exists().into();
    let mut crc = crc32fast::Hasher::new();
    crc.update(name);
    crc.update(&fields);
    crc.finalize()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(prefix: &str) -> Layout {
        Layout::new(prefix, StoreId::new(0xab), Duration::from_secs(5))
    }

    fn filled(name: &[u8], reading: Reading) -> String {
        let (nonce, reading) = (nonce_text(Nonce(7)), reading_text(name, reading));
        format!("f 00005000 {nonce} 0000000000000009 {reading}")
    }

    /// Processes of different releases share entries, so these bytes may not change.
    #[test]
    fn keys_and_readings_are_fixed() {
        let key = Key::from_parts("a:b%", "{day}", "post:{42}").unwrap();
        assert_eq!(
            String::from_utf8(layout("{app}:").key(&key)).unwrap(),
            "%7Bapp}:v1:000000000000000000000000000000ab:a%3Ab%25:%7Bday}:post:%7B42}"
        );
        let text = reading_text(b"name", Reading::new(-42, 7).with_held(3));
        assert_eq!(text, "00000000000000000007 -42 3 5399a182");
    }

    #[test]
    fn different_counters_have_different_keys() {
        let parts = ["a", ":", "a:", ":a", "%3A", "%", "{", "%7B"];
        let mut names = std::collections::BTreeSet::new();
        for name in parts {
            for period in parts.into_iter().chain([""]) {
                for id in parts {
                    let key = Key::from_parts(name, period, id).unwrap();
                    assert!(names.insert(layout("").key(&key)), "{key}");
                }
            }
        }
    }

    #[test]
    fn a_damaged_entry_never_gives_another_reading() {
        let reading = Reading::new(i64::MIN, u64::MAX).with_held(9);
        let entry = filled(b"name", reading).into_bytes();
        let read = |entry: &[u8]| layout("").entry(b"name", entry, &[Witness(9)]);
        assert_eq!(read(&entry), Claim::Filled(reading));
        for (name, witness) in [("other", Witness(9)), ("name", Witness(8))] {
            let found = layout("").entry(name.as_bytes(), &entry, &[witness]);
            assert_eq!(found, Claim::Unavailable);
        }
        for at in 0..entry.len() {
            assert_eq!(read(&entry[..at]), Claim::Unavailable);
            for byte in 0..=255 {
                let mut damaged = entry.clone();
                damaged[at] = byte;
                assert!(!matches!(read(&damaged), Claim::Filled(other) if other != reading));
            }
        }
    }
}
