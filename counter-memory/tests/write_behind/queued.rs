//! A batch that the backing store must decide, and that is still queued when its call ends.

use std::{pin::pin, time::Duration};

use counter_core::{Counters, ErrorKind, Result};
use counter_memory::WriteBehindConfig;
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};

use crate::stack::{NO_JOURNAL, Stack, key};

fn runtime() -> Runtime {
    let mut builder = Builder::new_current_thread();
    builder.enable_time().build().unwrap()
}

/// The store's tasks run only while the runtime that is returned does.
fn open(deadline: Duration) -> Result<(Runtime, Stack, Counters)> {
    let (home, stack) = (runtime(), Stack::volatile(NO_JOURNAL));
    let config = WriteBehindConfig::new().deadline(deadline);
    let (store, _) = home.block_on(stack.open(0, config))?;
    Ok((home, stack, store))
}

#[test]
fn it_fails_as_closed_when_the_store_stops() -> Result<()> {
    let (home, stack, store) = open(Duration::from_secs(60))?;
    let seats = key("seats");
    runtime().block_on(async {
        let mut call = pin!(store.add_capped(&seats, 1, 10));
        assert!((&mut call).now_or_never().is_none());
        store.close().await?;
        home.shutdown_background();
        assert_eq!(call.await.unwrap_err().kind(), ErrorKind::Closed);
        assert_eq!(stack.stored(&[key("seats")]).await?, [0]);
        Ok(())
    })
}

#[test]
fn it_is_withdrawn_at_its_deadline() -> Result<()> {
    let (home, stack, store) = open(Duration::from_millis(200))?;
    let seats = key("seats");
    let late = runtime().block_on(store.add_capped(&seats, 1, 10));
    assert_eq!(late.unwrap_err().kind(), ErrorKind::Overloaded);
    home.block_on(async {
        assert_eq!(store.add_capped(&seats, 2, 10).await?.value(), 2);
        assert_eq!(stack.stored(&[seats]).await?, [2]);
        Ok(())
    })
}
