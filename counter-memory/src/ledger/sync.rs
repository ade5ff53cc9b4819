//! What the ledger's threads meet through. Unit tests have `sync_scheduled.rs` in its place.

pub(super) use std::{
    hint::spin_loop,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize},
    thread::sleep,
};

pub(super) use parking_lot::{Mutex, MutexGuard};
