//! The names of `sync.rs`, at each use of which shuttle may switch to another thread.

pub(super) use shuttle::{
    hint::spin_loop,
    sync::{
        MutexGuard,
        atomic::{AtomicBool, AtomicU64, AtomicUsize},
    },
    thread::sleep,
};

#[derive(Default)]
pub(super) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }

    pub(super) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap()
    }
}
