//! The shared suites, on one server and on a Cluster, alone and under write-behind.

use std::{sync::Arc, time::Duration};

use counter_check::{
    servers::Kind::{self, Redis, RedisCluster, Valkey, ValkeyCluster},
    suite::Subject,
};
use counter_core::Counters;
use counter_memory::{JournalMode, WriteBehind, WriteBehindConfig};

use crate::support::{fresh_url, open};

async fn alone(kind: Kind) -> Subject {
    let url = fresh_url(kind, "");
    Subject::new(move |process| {
        let url = url.clone();
        async move { Ok(process.link(open(&url).await?)) }
    })
}

async fn buffered(kind: Kind) -> Subject {
    let (url, journals) = (fresh_url(kind, ""), Arc::new(tempfile::tempdir().unwrap()));
    Subject::new(move |process| {
        let (url, journals) = (url.clone(), journals.clone());
        async move {
            let config = WriteBehindConfig::new()
                .journal(journals.path().join(process.number().to_string()))
                .journal_mode(JournalMode::Written)
                .heartbeat_interval(Duration::from_millis(200))
                .flush_interval(Duration::from_millis(20))
                .refresh_interval(Duration::from_millis(20))
                .chunk_keys(500);
            let store = WriteBehind::open(process.link(open(&url).await?), config);
            store.await.map(Counters::new)
        }
    })
}

macro_rules! suites {
    ($(#[$needs:meta] $name:ident: $kind:expr;)*) => {$(
        mod $name {
            use super::*;
            counter_check::suite!(#[$needs] calls, alone($kind));
            counter_check::recovery_suite!(#[$needs] recovery, alone($kind));
            counter_check::settle_suite!(#[$needs] settle, alone($kind), without: [fencing]);
        }
    )*};
}

suites! {
    #[ignore = "needs Redis"] server: Redis;
    #[ignore = "needs a Redis Cluster"] cluster: RedisCluster;
    #[ignore = "needs Valkey"] valkey_server: Valkey;
    #[ignore = "needs a Valkey Cluster"] valkey_cluster: ValkeyCluster;
}

counter_check::suite!(
    #[ignore = "needs a Redis Cluster"]
    buffered_calls,
    buffered(RedisCluster)
);
counter_check::recovery_suite!(
    #[ignore = "needs a Redis Cluster"]
    buffered_recovery,
    buffered(RedisCluster)
);
