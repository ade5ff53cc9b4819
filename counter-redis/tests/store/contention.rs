//! Transactions hold no locks, and must still get their turn on a busy counter.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use counter_check::servers::{Kind, Proxy};
use counter_core::{Batch, Result};
use tokio::time::Duration;

use crate::support::{fresh_url, key, open};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis"]
async fn a_distant_transaction_gets_past_near_adders() -> Result<()> {
    let (url, has_ended) = (fresh_url(Kind::Redis, ""), Arc::new(AtomicBool::new(false)));
    let mut adders = Vec::new();
    for _ in 0..3 {
        let (store, has_ended) = (open(&url).await?, has_ended.clone());
        adders.push(tokio::spawn(async move {
            let mut added = 0;
            while !has_ended.load(Relaxed) {
                added += store.add(&key("hot"), 1).await.map(|_| 1)?;
            }
            Result::Ok(added)
        }));
    }
    let proxy = Proxy::to(&url).unwrap();
    let distant = open(&proxy.url()).await?;
    proxy.delay(Duration::from_millis(10));
    for _ in 0..10 {
        // No plan can hold a `set`.
        let batch = Batch::new().add(&key("hot"), 1).set(&key("other"), 1);
        assert!(distant.apply(batch).await?.is_applied());
    }
    has_ended.store(true, Relaxed);
    let mut total = 10;
    for adder in adders {
        total += adder.await.unwrap()?;
    }
    assert!(total > 30);
    assert_eq!(distant.get(&key("hot")).await?, total);
    Ok(())
}
