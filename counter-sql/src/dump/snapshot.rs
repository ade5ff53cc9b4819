//! One moment of the store, which may take hours to read. Nothing is retried once rows have gone out.

use std::{
    pin::pin,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{
    Error, ErrorKind, Result,
    commit::{Failure, retrying},
    protocol::TokioClock,
};
use futures_util::future::{Either, select};

use crate::{
    columns::Columns,
    link::for_each,
    pool::{Lease, Pool},
    session::SqlSession,
};

/// The server's limit on one statement of a dump. Ours is on the time between two rows.
const LONGEST_STATEMENT: Duration = Duration::from_secs(24 * 60 * 60);
const LONGEST_SILENCE: Duration = Duration::from_secs(10 * 60);

pub(super) struct Snapshot(SqlSession<Lease>);

impl Snapshot {
    pub(super) async fn begin(pool: &Pool) -> Result<Self> {
        let begin = || pool.long_snapshot(LONGEST_STATEMENT);
        retrying(&TokioClock::default(), pool.deadline(), begin)
            .await
            .map(Self)
    }

    pub(super) async fn for_each<R: Columns>(
        &mut self,
        sql: &str,
        mut visit: impl FnMut(R) -> Result<()> + Send,
    ) -> Result<()> {
        let rows = AtomicU64::new(0);
        let count = |row| {
            rows.fetch_add(1, Relaxed);
            visit(row).map_err(Failure::Rejected)
        };
        let silence = pin!(async {
            loop {
                tokio::time::sleep(LONGEST_SILENCE).await;
                if rows.swap(0, Relaxed) == 0 {
                    return format!("the database sent no row for {LONGEST_SILENCE:?}");
                }
            }
        });
        match select(pin!(for_each(&mut self.0.link, sql, &[], count)), silence).await {
            Either::Left((read, _)) => read.map_err(Failure::into_error),
            Either::Right((why, _)) => Err(Error::new(ErrorKind::NotApplied, why)),
        }
    }
}
