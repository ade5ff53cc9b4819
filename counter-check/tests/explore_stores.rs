//! The model checker's quick depth, with a test for each store, so that a failure names its store.

use counter_check::explore::{Depth, Survey};

macro_rules! stores {
    ($($store:ident)*) => {$(
        #[test]
        fn $store() {
            let subject = stringify!($store).replace('_', "-").parse().unwrap();
            let report = Survey::new(&[subject], Depth::Quick, 2).unwrap().run(|_, _| ());
            assert!(report.passes(), "{report}");
        }
    )*};
}

stores!(
    sql sql_locked cache write_behind write_behind_written write_behind_synced write_behind_cache
    escrow escrow_written escrow_synced redis redis_2 write_behind_redis write_behind_redis_2
    journal_redis journal_redis_2
);
