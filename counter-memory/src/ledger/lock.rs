//! A shard's lock.
//!
//! An atomic write is the dearest step of a `record`. A mutex makes two, the second to learn whether
//! it must wake a waiter. Here waiters wake themselves, so letting go is a plain store.

use std::{
    hint,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use spin::mutex::{SpinMutex, SpinMutexGuard};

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
                (0..1 << doublings).for_each(|_| hint::spin_loop());
                if let Some(guard) = self.value.try_lock() {
                    self.starving.store(false, Relaxed);
                    return guard;
                }
            }
            match naps {
                NAPS_BEFORE_STARVING => self.starving.store(true, Relaxed),
                _ => naps += 1,
            }
            thread::sleep(NAP);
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

#[test]
fn waiters_outlast_a_long_hold_and_exclude_each_other() {
    let lock = Lock::<u64>::default();
    thread::scope(|scope| {
        let held = lock.lock();
        for _ in 0..16 {
            scope.spawn(|| (0..20_000).for_each(|_| *lock.lock() += 1));
        }
        thread::sleep(100 * NAP);
        assert_eq!(*held, 0);
    });
    assert_eq!(*lock.lock(), 16 * 20_000);
}

#[test]
fn a_starving_waiter_goes_before_the_last_holder_returns() {
    let lock = Lock::<Vec<&str>>::default();
    thread::scope(|scope| {
        let held = lock.lock();
        scope.spawn(|| lock.lock().push("waiter"));
        while !lock.starving.load(Relaxed) {
            thread::sleep(NAP);
        }
        drop(held);
        lock.lock().push("holder");
    });
    assert_eq!(*lock.lock(), ["waiter", "holder"]);
    assert!(!lock.starving.load(Relaxed));
}
