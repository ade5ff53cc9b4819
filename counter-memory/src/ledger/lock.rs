//! A shard's lock.
//!
//! An atomic write is the dearest step of a `record`. A mutex makes two, the second to learn whether
//! it must wake a waiter. Here waiters wake themselves, so letting go is a plain store.

use std::{hint, thread, time::Duration};

use parking_lot::Mutex;
use spin::mutex::SpinMutex;
pub(super) use spin::mutex::SpinMutexGuard as Guard;

/// Most holders leave within nanoseconds. One that outlasts these pauses, each twice the last, is
/// walking the shard or has lost its core.
const SPINS: u32 = 6;
const NAP: Duration = Duration::from_micros(20);

/// Aligned so that the locks of two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
pub(super) struct Lock<T> {
    value: SpinMutex<T>,
    /// Only its holder naps and looks again; other waiters are parked here and cost nothing.
    front_of_queue: Mutex<()>,
}

impl<T> Lock<T> {
    #[inline]
    pub(super) fn lock(&self) -> Guard<'_, T> {
        self.value.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        let _front = self.front_of_queue.lock();
        loop {
            for doublings in 0..SPINS {
                (0..1 << doublings).for_each(|_| hint::spin_loop());
                if let Some(guard) = self.value.try_lock() {
                    return guard;
                }
            }
            thread::sleep(NAP);
        }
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
