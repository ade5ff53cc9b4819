//! One journal file, on a disk that can lose power.

use super::Reply;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Replace(Vec<u8>),
    /// With `true`, it syncs too.
    Append(Vec<u8>, bool),
    Sync,
    Remove,
}

#[derive(Clone, Default, Hash)]
pub struct Disk {
    bytes: Option<Vec<u8>>,
    /// Where each append that is not synced yet begins.
    unsynced: Vec<usize>,
}

impl Disk {
    pub fn execute(&mut self, access: &Access) -> Reply {
        match (access, &mut self.bytes) {
            (Access::Read, bytes) => return Reply::Bytes(bytes.clone()),
            (Access::Append(..) | Access::Sync, None) => return Reply::Failed,
            (Access::Append(more, syncs), Some(bytes)) => {
                self.unsynced.push(bytes.len());
                bytes.extend(more);
                if !syncs {
                    return Reply::Done;
                }
            }
            (Access::Replace(new), bytes) => *bytes = Some(new.clone()),
            (Access::Remove, bytes) => *bytes = None,
            (Access::Sync, _) => {}
        }
        self.unsynced.clear();
        Reply::Done
    }

    /// How many bytes a power loss can take off the end: whole unsynced appends, none, or a part
    /// of the last.
    pub fn losses(&self) -> Vec<usize> {
        let length = self.bytes.as_ref().map_or(0, Vec::len);
        let whole = self.unsynced.iter().map(|start| length - start);
        let torn = whole.clone().next_back().map(|last| last / 2);
        whole.chain(torn).chain([0]).collect()
    }

    pub fn lose_power(&mut self, lost: usize) {
        if let Some(bytes) = &mut self.bytes {
            bytes.truncate(bytes.len() - lost);
        }
        self.unsynced.clear();
    }
}
