use shuttle::thread;

use super::in_many_orders;
use crate::ledger::lock::Lock;

#[test]
fn holders_exclude_each_other_and_every_waiter_gets_its_turn() {
    in_many_orders(|| {
        let lock = Lock::<u32>::default();
        let add_twice = || {
            for _ in 0..2 {
                let mut held = lock.lock();
                let before = *held;
                thread::yield_now();
                *held = before + 1;
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(add_twice))));
        assert_eq!(*lock.lock(), 6);
        assert!(!lock.has_starving_waiter());
    });
}

#[test]
fn a_starving_waiter_goes_before_the_last_holder_returns() {
    in_many_orders(|| {
        let lock = Lock::<Vec<&str>>::default();
        thread::scope(|scope| {
            let held = lock.lock();
            scope.spawn(|| lock.lock().push("waiter"));
            while !lock.has_starving_waiter() {
                thread::yield_now();
            }
            drop(held);
            lock.lock().push("holder");
        });
        assert_eq!(*lock.lock(), ["waiter", "holder"]);
        assert!(!lock.has_starving_waiter());
    });
}
