//! Answers the kernel's requests from a [`Tree`].

use std::{
    ffi::OsStr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use fuser::{
    BsdFileFlags, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation,
    INodeNo, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyStatfs, ReplyWrite, Request, TimeOrNow,
    WriteFlags,
};
use parking_lot::Mutex;

use super::tree::{CAPACITY, Id, Node, ROOT, Tree};

/// The kernel must ask for each name anew, since a power loss changes them behind its back.
const NAME_TTL: Duration = Duration::ZERO;
const ATTRIBUTE_TTL: Duration = Duration::from_secs(3_600);
const BLOCK: u32 = 4096;

pub struct Machine {
    pub tree: Tree,
    /// Part of each inode number. So after a power loss the kernel has no page of any file, and a process
    /// that is still dying can write to none.
    pub boots: u32,
}

impl Machine {
    fn id(&self, INodeNo(number): INodeNo) -> Result<Id, Errno> {
        let is_current = number == u64::from(ROOT) || number >> 32 == u64::from(self.boots);
        is_current.then_some(number as Id).ok_or(Errno::EIO)
    }

    fn node(&mut self, number: INodeNo) -> Result<&mut Node, Errno> {
        self.tree.node(self.id(number)?)
    }

    fn attributes(&mut self, id: Id) -> Result<FileAttr, Errno> {
        let boots = if id == ROOT { 0 } else { u64::from(self.boots) };
        let (node, time) = (self.tree.node(id)?, SystemTime::now());
        Ok(FileAttr {
            ino: INodeNo(boots << 32 | u64::from(id)),
            size: node.bytes.len() as u64,
            blocks: node.bytes.len().div_ceil(512) as u64,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: node.kind,
            perm: (node.mode & 0o7777) as u16,
            nlink: node.links,
            uid: node.owner.0,
            gid: node.owner.1,
            rdev: 0,
            blksize: BLOCK,
            flags: 0,
        })
    }

    fn create(
        &mut self,
        folder: INodeNo,
        name: &OsStr,
        kind: FileType,
        mode: u32,
        owner: Owner,
    ) -> Result<FileAttr, Errno> {
        let node = Node::new(kind, mode, (owner.uid, owner.gid));
        let id = self.tree.create(self.id(folder)?, name, node)?;
        self.attributes(id)
    }
}

pub struct Driver(pub Arc<Mutex<Machine>>);

impl Driver {
    fn with<T>(&self, work: impl FnOnce(&mut Machine) -> Result<T, Errno>) -> Result<T, Errno> {
        work(&mut self.0.lock())
    }

    fn entry(&self, reply: ReplyEntry, work: impl FnOnce(&mut Machine) -> Result<FileAttr, Errno>) {
        match self.with(work) {
            Ok(it) => reply.entry_with_ttls(&ATTRIBUTE_TTL, &NAME_TTL, &it, Generation(0)),
            Err(error) => reply.error(error),
        }
    }

    fn attributes(&self, reply: ReplyAttr, work: impl FnOnce(&mut Machine) -> Result<Id, Errno>) {
        match self.with(|it| work(it).and_then(|id| it.attributes(id))) {
            Ok(it) => reply.attr(&ATTRIBUTE_TTL, &it),
            Err(error) => reply.error(error),
        }
    }

    fn done(&self, reply: ReplyEmpty, work: impl FnOnce(&mut Machine) -> Result<(), Errno>) {
        match self.with(work) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error),
        }
    }
}

impl Filesystem for Driver {
    fn lookup(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |it| {
            let id = it.tree.find(it.id(folder)?, name)?;
            it.attributes(id)
        });
    }

    fn forget(&self, _: &Request, number: INodeNo, _: u64) {
        let _ = self.with(|it| it.id(number).map(|id| it.tree.release(id)));
    }

    fn getattr(&self, _: &Request, number: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.attributes(reply, |it| it.id(number));
    }

    fn setattr(
        &self,
        _: &Request,
        number: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        _: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        self.attributes(reply, |it| {
            let id = it.id(number)?;
            size.map(|size| it.tree.set_length(id, size as usize))
                .transpose()?;
            let node = it.tree.node(id)?;
            node.mode = mode.unwrap_or(node.mode);
            node.owner = (uid.unwrap_or(node.owner.0), gid.unwrap_or(node.owner.1));
            Ok(id)
        });
    }

    /// MariaDB keeps a socket among its data. No device can be made.
    fn mknod(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        match rustix::fs::FileType::from_raw_mode(mode as _) {
            rustix::fs::FileType::Socket => self.entry(reply, |it| {
                it.create(folder, name, FileType::Socket, mode, owner)
            }),
            _ => reply.error(Errno::EPERM),
        }
    }

    fn mkdir(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        owner: Owner,
        reply: ReplyEntry,
    ) {
        self.entry(reply, |it| {
            it.create(folder, name, FileType::Directory, mode, owner)
        });
    }

    fn create(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: i32,
        _: bool,
        owner: Owner,
        reply: ReplyCreate,
    ) {
        let (handle, flags) = (FileHandle(0), FopenFlags::empty());
        match self.with(|it| it.create(folder, name, FileType::RegularFile, mode, owner)) {
            Ok(it) => reply.created_with_ttls(
                &ATTRIBUTE_TTL,
                &NAME_TTL,
                &it,
                Generation(0),
                handle,
                flags,
            ),
            Err(error) => reply.error(error),
        }
    }

    fn link(&self, _: &Request, number: INodeNo, folder: INodeNo, name: &OsStr, reply: ReplyEntry) {
        self.entry(reply, |it| {
            let id = it.id(number)?;
            it.tree.link(id, it.id(folder)?, name)?;
            it.attributes(id)
        });
    }

    fn unlink(&self, _: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.done(reply, |it| it.tree.remove(it.id(folder)?, name));
    }

    fn rmdir(&self, request: &Request, folder: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, folder, name, reply);
    }

    fn rename(
        &self,
        _: &Request,
        folder: INodeNo,
        name: &OsStr,
        new_folder: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        self.done(reply, |it| match flags.is_empty() {
            true => (it.tree).rename((it.id(folder)?, name), (it.id(new_folder)?, new_name)),
            false => Err(Errno::EINVAL),
        });
    }

    fn read(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.0.lock().node(number) {
            Ok(node) => reply.data(node.read(offset as usize, size as usize)),
            Err(error) => reply.error(error),
        }
    }

    fn write(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        bytes: &[u8],
        flags: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let write = match flags.contains(WriteFlags::FUSE_WRITE_CACHE) {
            true => Tree::write_back,
            false => Tree::write,
        };
        match self.with(|it| {
            let id = it.id(number)?;
            write(&mut it.tree, id, offset as usize, bytes)
        }) {
            Ok(()) => reply.written(bytes.len() as u32),
            Err(error) => reply.error(error),
        }
    }

    fn fsync(&self, _: &Request, number: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, |it| it.node(number).map(Node::sync));
    }

    fn fsyncdir(&self, _: &Request, number: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.done(reply, |it| it.node(number).map(Node::sync));
    }

    /// The entries go by id, so that removing some during a listing skips no other.
    fn readdir(
        &self,
        _: &Request,
        number: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self.with(|it| {
            let entries = it.node(number)?.entries.clone().into_iter();
            let mut entries = Vec::from_iter(entries.map(|(name, id)| (id, name)));
            entries.sort();
            for (id, name) in entries
                .into_iter()
                .filter(|(id, _)| u64::from(*id) > offset)
            {
                let entry = it.attributes(id)?;
                if reply.add(entry.ino, id.into(), entry.kind, name) {
                    break;
                }
            }
            Ok(())
        });
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error),
        }
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        let blocks = CAPACITY as u64 / u64::from(BLOCK);
        let free = if self.0.lock().tree.is_full {
            0
        } else {
            blocks
        };
        reply.statfs(blocks, free, free, blocks, free, BLOCK, 255, BLOCK);
    }
}
