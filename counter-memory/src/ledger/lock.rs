//! A shard's lock.
//!
//! An atomic write is the dearest step of a `record`. A mutex makes two, the second to learn whether
//! it must wake a waiter. Here waiters wake themselves, so letting go is a plain store.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use spin::mutex::{SpinMutex, SpinMutexGuard};

use super::sync::{AtomicBool, Mutex, sleep, spin_loop};

/// Most holders leave within nanoseconds. One that outlasts these pauses, each twice the last, is
/// walking the shard or has lost its core.
const SPINS: u32 = 6;
const NAP: Duration = Duration::from_micros(20);
const NAPS_BEFORE_STARVING: u32 = 4;

/// Aligned so that the locks of two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Lock<T> {
    value: SpinMutex<T>,
    /// Sends newcomers to the queue, or a thread that locks in a loop could keep a waiter out.
    starving: AtomicBool,
    /// Only its holder naps and looks again; other waiters are parked here and cost nothing.
    front_of_queue: Mutex<()>,
}

/// Not `Send`, so that a task that holds one across an `await` does not compile.
pub(super) struct Guard<'a, T>(SpinMutexGuard<'a, T>, PhantomData<*const ()>);

impl<T> Lock<T> {
    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        let at_once = match self.starving.load(Relaxed) {
            false => self.value.try_lock(),
            true => None,
        };
        Guard(at_once.unwrap_or_else(|| self.wait()), PhantomData)
    }

    #[cold]
    fn wait(&self) -> SpinMutexGuard<'_, T> {
        let _front = self.front_of_queue.lock();
        let mut naps = 0;
        loop {
            for doublings in 0..SPINS {
                (0..1 << doublings).for_each(|_| spin_loop());
                if let Some(guard) = self.value.try_lock() {
                    self.starving.store(false, Relaxed);
                    return guard;
                }
            }
            match naps {
                NAPS_BEFORE_STARVING => self.starving.store(true, Relaxed),
                _ => naps += 1,
            }
            sleep(NAP);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(test)]
impl<T> Lock<T> {
    pub(super) fn has_starving_waiter(&self) -> bool {
        self.starving.load(Relaxed)
    }
}
