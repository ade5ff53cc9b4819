//! A disk of the suite's own, which can lose power or fill up.
//!
//! It is a FUSE filesystem that lives in this process's memory, mounted on a new folder. It holds no
//! path or handle of any other filesystem, so nothing that befalls it can reach one.

mod fuse;
mod tree;

use std::{path::Path, sync::Arc};

use fuser::{BackgroundSession, Config, FileType, MountOption, SessionACL};
use parking_lot::Mutex;
use rustix::process::{getegid, geteuid};
use tempfile::TempDir;

use self::{
    fuse::{Driver, Machine},
    tree::{Node, Tree},
};
use super::failure::Failure;

pub struct Disk {
    machine: Arc<Mutex<Machine>>,
    // Declared before its folder, so that it is unmounted first.
    _session: BackgroundSession,
    folder: TempDir,
}

impl Disk {
    pub fn mount() -> Result<Self, Failure> {
        let folder = TempDir::with_prefix("counter-disk-")?;
        let owner = (geteuid().as_raw(), getegid().as_raw());
        let tree = Tree::new(Node::new(FileType::Directory, 0o711, owner));
        let machine = Arc::new(Mutex::new(Machine { tree, boots: 0 }));
        let mut config = Config::default();
        config.mount_options = vec![MountOption::DefaultPermissions];
        if geteuid().is_root() {
            // PostgreSQL then runs as another user. Only so can the mount also end with a killed suite.
            config.acl = SessionACL::All;
            config.mount_options.push(MountOption::AutoUnmount);
        }
        let session = fuser::spawn_mount(Driver(machine.clone()), folder.path(), &config);
        let lack = |error| format!("the suite's disk needs FUSE and `fusermount3`: {error}");
        Ok(Self {
            machine,
            _session: session.map_err(lack)?,
            folder,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn sync_all(&self) {
        self.machine.lock().tree.sync_all();
    }

    /// Its users must be dead. Tells whether it had been written to since the last time.
    pub fn lose_power(&self, random: &mut fastrand::Rng) -> bool {
        let mut machine = self.machine.lock();
        machine.boots += 1;
        machine.tree.lose_power(random)
    }

    pub fn set_full(&self, is_full: bool) {
        self.machine.lock().tree.is_full = is_full;
    }

    /// How many writes it has refused for want of room.
    pub fn refusals(&self) -> u64 {
        self.machine.lock().tree.refusals
    }
}
