//! Files and folders in memory, each of which knows what was last synced.
//!
//! It promises only what POSIX does. Syncing a file keeps its bytes, and only syncing its folder keeps
//! its name.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
};

use fastrand::Rng;
use fuser::{Errno, FileType};

pub type Id = u32;
pub const ROOT: Id = 1;
/// The bytes of all files together, past which the disk is really full.
pub const CAPACITY: usize = 4 << 30;

type Entries = BTreeMap<OsString, Id>;

pub struct Node {
    pub kind: FileType,
    pub mode: u32,
    pub owner: (u32, u32),
    pub links: u32,
    pub bytes: Vec<u8>,
    /// What takes back each change of the bytes since they were synced, the oldest first.
    unsynced: Vec<Undo>,
    pub entries: Entries,
    synced_entries: Entries,
}

struct Undo {
    length: usize,
    offset: usize,
    bytes: Vec<u8>,
}

impl Node {
    pub fn new(kind: FileType, mode: u32, owner: (u32, u32)) -> Self {
        Self {
            kind,
            mode,
            owner,
            links: 0,
            bytes: Vec::new(),
            unsynced: Vec::new(),
            entries: Entries::new(),
            synced_entries: Entries::new(),
        }
    }

    pub fn sync(&mut self) {
        self.unsynced.clear();
        self.synced_entries.clone_from(&self.entries);
    }

    pub fn read(&self, offset: usize, length: usize) -> &[u8] {
        let rest = self.bytes.get(offset..).unwrap_or_default();
        &rest[..length.min(rest.len())]
    }

    fn put(&mut self, length: usize, offset: usize, bytes: &[u8]) {
        // `resize` takes a second for a database's log in a debug build.
        let zeros = vec![0; length.saturating_sub(self.bytes.len())];
        self.bytes.extend_from_slice(&zeros);
        self.bytes.truncate(length);
        if !bytes.is_empty() {
            self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

pub struct Tree {
    nodes: BTreeMap<Id, Node>,
    last_id: Id,
    used: usize,
    pub is_full: bool,
    pub refusals: u64,
    was_written: bool,
}

impl Tree {
    pub fn new(mut root: Node) -> Self {
        root.links = 1;
        Self {
            nodes: BTreeMap::from([(ROOT, root)]),
            last_id: ROOT,
            used: 0,
            is_full: false,
            refusals: 0,
            was_written: false,
        }
    }

    pub fn node(&mut self, id: Id) -> Result<&mut Node, Errno> {
        self.nodes.get_mut(&id).ok_or(Errno::ENOENT)
    }

    pub fn find(&mut self, folder: Id, name: &OsStr) -> Result<Id, Errno> {
        self.node(folder)?
            .entries
            .get(name)
            .copied()
            .ok_or(Errno::ENOENT)
    }

    /// A full disk refuses overwrites too, as one does that copies on write.
    fn need_room(&mut self, bytes: usize) -> Result<(), Errno> {
        let is_refused = self.is_full || bytes > CAPACITY - self.used;
        self.refusals += u64::from(is_refused);
        (!is_refused).then_some(()).ok_or(Errno::ENOSPC)
    }

    pub fn create(&mut self, folder: Id, name: &OsStr, node: Node) -> Result<Id, Errno> {
        self.need_room(0)?;
        self.last_id = self.last_id.checked_add(1).ok_or(Errno::ENOSPC)?;
        self.nodes.insert(self.last_id, node);
        self.link(self.last_id, folder, name).map(|()| self.last_id)
    }

    pub fn link(&mut self, id: Id, folder: Id, name: &OsStr) -> Result<(), Errno> {
        if self.find(folder, name).is_ok() {
            return Err(Errno::EEXIST);
        }
        self.node(id)?.links += 1;
        self.node(folder)?.entries.insert(name.into(), id);
        Ok(())
    }

    pub fn remove(&mut self, folder: Id, name: &OsStr) -> Result<(), Errno> {
        let id = self.find(folder, name)?;
        let node = self.node(id)?;
        if !node.entries.is_empty() {
            return Err(Errno::ENOTEMPTY);
        }
        node.links -= 1;
        self.node(folder)?.entries.remove(name);
        Ok(())
    }

    pub fn rename(&mut self, from: (Id, &OsStr), to: (Id, &OsStr)) -> Result<(), Errno> {
        let id = self.find(from.0, from.1)?;
        if self.find(to.0, to.1).is_ok() {
            self.remove(to.0, to.1)?;
        }
        self.node(to.0)?.entries.insert(to.1.into(), id);
        self.node(from.0)?.entries.remove(from.1);
        Ok(())
    }

    /// Frees a file that nobody has open, unless it has a name now or would after a power loss.
    pub fn release(&mut self, id: Id) {
        let is_nameless = self.nodes.get(&id).is_some_and(|it| it.links == 0);
        let mut synced = self
            .nodes
            .values()
            .flat_map(|it| it.synced_entries.values());
        if is_nameless && !synced.any(|it| *it == id) {
            self.used -= self.nodes.remove(&id).map_or(0, |it| it.bytes.len());
        }
    }

    pub fn write(&mut self, id: Id, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        let (old, end) = (
            self.node(id)?.bytes.len(),
            offset.saturating_add(bytes.len()),
        );
        self.need_room(end.saturating_sub(old))?;
        self.change(id, old.max(end), offset, bytes, bytes.len())
    }

    /// Takes a page of a mapped file, which has its room already. The kernel would drop a page that
    /// was refused, as it does on no real disk, and SQLite keeps the index of its log in such pages.
    pub fn write_back(&mut self, id: Id, offset: usize, bytes: &[u8]) -> Result<(), Errno> {
        let length = self.node(id)?.bytes.len();
        match offset.saturating_add(bytes.len()) <= length {
            true => self.change(id, length, offset, bytes, bytes.len()),
            false => self.write(id, offset, bytes),
        }
    }

    pub fn set_length(&mut self, id: Id, length: usize) -> Result<(), Errno> {
        let growth = length.saturating_sub(self.node(id)?.bytes.len());
        (growth > 0).then(|| self.need_room(growth)).transpose()?;
        self.change(id, length, length, &[], usize::MAX)
    }

    /// `lost` is how many of the old bytes from `offset` on it destroys, at most.
    fn change(
        &mut self,
        id: Id,
        length: usize,
        offset: usize,
        bytes: &[u8],
        lost: usize,
    ) -> Result<(), Errno> {
        let node = self.node(id)?;
        let (old, lost) = (node.bytes.len(), node.read(offset, lost).to_vec());
        node.unsynced.push(Undo {
            length: old,
            offset,
            bytes: lost,
        });
        node.put(length, offset, bytes);
        (self.used, self.was_written) = (self.used + length - old, true);
        Ok(())
    }

    pub fn sync_all(&mut self) {
        self.nodes.values_mut().for_each(Node::sync);
        self.was_written = false;
    }

    /// Most files lose all their unsynced changes, and the others their later ones. Tells whether
    /// anything was written since the last power loss.
    pub fn lose_power(&mut self, random: &mut Rng) -> bool {
        let (mut before, was_written) = (std::mem::take(&mut self.nodes), self.was_written);
        let mut named = vec![ROOT];
        while let Some(id) = named.pop() {
            if let Some(mut node) = before.remove(&id) {
                let mut unsynced = std::mem::take(&mut node.unsynced);
                let kept = if random.u8(..3) == 0 {
                    random.usize(..=unsynced.len())
                } else {
                    0
                };
                for undo in unsynced.drain(kept..).rev() {
                    node.put(undo.length, undo.offset, &undo.bytes);
                }
                (node.entries, node.links) = (node.synced_entries.clone(), 0);
                named.extend(node.entries.values());
                self.nodes.insert(id, node);
            }
            self.nodes.entry(id).and_modify(|it| it.links += 1);
        }
        self.used = self.nodes.values().map(|it| it.bytes.len()).sum();
        self.was_written = false;
        was_written
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// What the file `a` can hold after these changes and a power loss.
    fn survivors(change: impl Fn(&mut Tree, Id) -> Result<(), Errno>) -> Vec<Option<String>> {
        let survivor = |seed| {
            let mut tree = Tree::new(Node::new(FileType::Directory, 0, (0, 0)));
            let file = create(&mut tree, "a");
            tree.write(file, 0, b"old").unwrap();
            tree.sync_all();
            change(&mut tree, file).unwrap();
            tree.lose_power(&mut Rng::with_seed(seed));
            let file = tree.find(ROOT, "a".as_ref()).ok()?;
            String::from_utf8(tree.node(file).unwrap().bytes.clone()).ok()
        };
        Vec::from_iter(BTreeSet::from_iter((0..200).map(survivor)))
    }

    fn create(tree: &mut Tree, name: &str) -> Id {
        let file = Node::new(FileType::RegularFile, 0, (0, 0));
        tree.create(ROOT, name.as_ref(), file).unwrap()
    }

    fn texts(texts: &[&str]) -> Vec<Option<String>> {
        texts.iter().map(|it| Some(it.to_string())).collect()
    }

    #[test]
    fn unsynced_bytes_are_lost_from_the_latest_back() {
        let change = |tree: &mut Tree, file| {
            tree.write(file, 2, b"ive")?;
            tree.set_length(file, 1)?;
            tree.write(file, 2, b"x")
        };
        assert_eq!(survivors(change), texts(&["o", "o\0x", "old", "olive"]));
        let synced =
            survivors(|tree, file| change(tree, file).and(tree.node(file).map(Node::sync)));
        assert_eq!(synced, texts(&["o\0x"]));
    }

    #[test]
    fn a_replaced_file_needs_both_its_own_sync_and_its_folders() {
        let replace = |syncs_file: bool, syncs_folder: bool| {
            survivors(|tree, old| {
                let new = create(tree, "b");
                tree.write(new, 0, b"new")?;
                syncs_file.then(|| tree.node(new).map(Node::sync));
                tree.rename((ROOT, "b".as_ref()), (ROOT, "a".as_ref()))?;
                tree.release(old);
                syncs_folder.then(|| tree.node(ROOT).map(Node::sync));
                Ok(())
            })
        };
        assert_eq!(replace(true, true), texts(&["new"]));
        assert_eq!(replace(true, false), texts(&["old"]));
        assert_eq!(replace(false, true), texts(&["", "new"]));
    }

    #[test]
    fn a_write_past_the_capacity_is_refused() {
        let refused = survivors(|tree, file| {
            assert_eq!(tree.write(file, usize::MAX, b"x"), Err(Errno::ENOSPC));
            assert_eq!(tree.set_length(file, CAPACITY + 1), Err(Errno::ENOSPC));
            Ok(())
        });
        assert_eq!(refused, texts(&["old"]));
    }
}
