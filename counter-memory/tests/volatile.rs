//! The volatile store passes the shared suite.

use counter_check::suite::Subject;
use counter_core::Counters;
use counter_memory::VolatileStore;

async fn subject() -> Subject {
    Subject::single(Counters::new(VolatileStore::new()))
}

counter_check::suite!(store, subject(), without: [processes]);
counter_check::settle_suite!(settle, subject());
