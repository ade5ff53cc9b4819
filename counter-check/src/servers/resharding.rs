//! Moves a Cluster's slots with the commands of `redis-cli --cluster reshard`.

use std::io;

use redis::{Connection, Value};

use super::{Cluster, asking::query};

const MIGRATE_TIMEOUT_MS: &str = "60000";

impl Cluster {
    /// Moves slots to a primary, one key at a time, and returns how many keys moved. A slot that
    /// is there already is left alone.
    ///
    /// # Errors
    /// If a primary is down, or `to` is none.
    pub fn move_slots(&self, slots: impl IntoIterator<Item = u16>, to: usize) -> io::Result<u64> {
        let mut mover = self.slot_mover()?;
        let mut moved = 0;
        for slot in slots {
            if mover.begin(slot, to)? {
                while mover.move_key(slot, to)? {
                    moved += 1;
                }
                mover.finish(slot, to)?;
            }
        }
        Ok(moved)
    }

    /// For a test that acts between the steps of a move.
    ///
    /// # Errors
    /// If a primary is down.
    pub fn slot_mover(&self) -> io::Result<SlotMover> {
        let primary = |number: usize| {
            let node = &self.nodes()[number];
            Ok(Primary {
                number,
                id: self.id(number).to_owned(),
                port: node.port().to_string(),
                slots: self.slots_of(number)?,
                connection: node.connect()?,
            })
        };
        let primaries = self.primaries()?.into_iter().map(primary);
        let primaries = primaries.collect::<io::Result<_>>()?;
        Ok(SlotMover { primaries })
    }
}

/// The steps of moving a slot: [`begin`](Self::begin), [`move_key`](Self::move_key) until none is
/// left, and [`finish`](Self::finish). It knows the primaries of the moment when it was made.
pub struct SlotMover {
    primaries: Vec<Primary>,
}

struct Primary {
    number: usize,
    id: String,
    port: String,
    slots: Vec<u16>,
    connection: Connection,
}

impl SlotMover {
    /// Marks the slot as importing and as migrating. Returns false if `to` has it already.
    ///
    /// # Errors
    /// If `to` is no primary, or a node refuses.
    pub fn begin(&mut self, slot: u16, to: usize) -> io::Result<bool> {
        let (source, target) = self.ends(slot, to)?;
        if source != target {
            self.set_slot(target, slot, "IMPORTING", source)?;
            self.set_slot(source, slot, "MIGRATING", target)?;
        }
        Ok(source != target)
    }

    /// Moves one of the slot's keys. Returns false if none was left.
    ///
    /// # Errors
    /// If `to` is no primary, or a node refuses.
    pub fn move_key(&mut self, slot: u16, to: usize) -> io::Result<bool> {
        let (source, target) = self.ends(slot, to)?;
        let port = self.primaries[target].port.clone();
        let connection = &mut self.primaries[source].connection;
        let list = ["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), "1"];
        let Some(key) = query::<Vec<Vec<u8>>>(connection, &list)?.pop() else {
            return Ok(false);
        };
        let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", MIGRATE_TIMEOUT_MS];
        let words = [&migrate.map(str::as_bytes)[..], &[b"KEYS", &key]].concat();
        query::<Value>(connection, &words).map(|_| true)
    }

    /// Gives the slot to `to`, and tells every primary.
    ///
    /// # Errors
    /// If `to` is no primary, or a key is left.
    pub fn finish(&mut self, slot: u16, to: usize) -> io::Result<()> {
        let (source, target) = self.ends(slot, to)?;
        // The target comes first, or the two could send a client back and forth.
        let others = (0..self.primaries.len()).filter(|it| ![target, source].contains(it));
        for listener in [target, source].into_iter().chain(others) {
            self.set_slot(listener, slot, "NODE", target)?;
        }
        self.primaries[source].slots.retain(|&it| it != slot);
        self.primaries[target].slots.push(slot);
        Ok(())
    }

    /// The positions of the slot's primary and of the node `to`.
    fn ends(&self, slot: u16, to: usize) -> io::Result<(usize, usize)> {
        let source = (self.primaries.iter()).position(|it| it.slots.contains(&slot));
        let target = self.primaries.iter().position(|it| it.number == to);
        Ok((
            source.ok_or_else(|| io::Error::other(format!("no node has the slot {slot}")))?,
            target.ok_or_else(|| io::Error::other(format!("node {to} is no primary")))?,
        ))
    }

    fn set_slot(&mut self, at: usize, slot: u16, state: &str, named: usize) -> io::Result<()> {
        let (slot, id) = (slot.to_string(), self.primaries[named].id.clone());
        let words = ["CLUSTER", "SETSLOT", &slot, state, &id];
        query::<Value>(&mut self.primaries[at].connection, &words).map(drop)
    }
}

impl std::fmt::Debug for SlotMover {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SlotMover").finish_non_exhaustive()
    }
}
