//! A primary, a replica and three Sentinels.

use counter_check::servers::{Kind, Server, ServerConfig};

use crate::{
    failover::{Load, QUICK_SYNC, await_sync, is_primary},
    support::*,
};

fn sentinel(primary: &Server) -> Server {
    let watch = format!(
        "sentinel monitor main 127.0.0.1 {} 2\n\
         sentinel down-after-milliseconds main 1000\n\
         sentinel failover-timeout main 2000\n",
        primary.port()
    );
    let config = ServerConfig::new(Kind::Redis).redis_conf(watch);
    config.args(["--sentinel"]).start().unwrap()
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_failover_is_followed() {
    let mut primary = redis_with(&QUICK_SYNC);
    let replica = redis_with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
    await_sync(&replica).await;
    let mut sentinels = [(); 3].map(|()| sentinel(&primary));
    let knows = |sentinel: &Server, whom| {
        ask::<Vec<redis::Value>>(sentinel, &["SENTINEL", whom, "main"]).len()
    };
    eventually("the Sentinels have met", || {
        (sentinels.iter()).all(|it| knows(it, "SENTINELS") == 2 && knows(it, "REPLICAS") == 1)
    })
    .await;
    let hosts = sentinels
        .each_ref()
        .map(|it| format!("127.0.0.1:{}", it.port()));
    let url = format!("redis+sentinel://{}", hosts.join(","));
    assert_refused(&format!("{url}/other"), "no service").await;

    let mut load = Load::start(&format!("{url}/main")).await;
    // The first Sentinel in the URL falls silent along with the primary.
    sentinels[0].pause().unwrap();
    primary.kill().unwrap();
    load.run_until_cached(|| is_primary(&replica)).await;
    assert!(load.met_an_error());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_least_rights_do_and_a_plain_url_is_refused() {
    let primary = redis();
    let sentinel = sentinel(&primary);
    assert_refused(&sentinel.url(), "redis+sentinel://").await;
    add_user(&primary, "app", LEAST_RIGHTS);
    let url = sentinel.url().replace("redis:", "redis+sentinel:") + "/main";
    let url = as_user(&url, "app") + "&sentinel_username=asker&sentinel_password=hunter%2F2%40";
    add_user(&sentinel, "asker", "");
    assert_refused(&url, SENTINEL_RIGHTS).await;
    add_user(&sentinel, "asker", SENTINEL_RIGHTS);
    assert_caches(&url).await;
}

/// It keeps its connections, and entries that nobody updates any more.
#[tokio::test]
#[ignore = "needs Redis"]
async fn a_demoted_primary_is_left() {
    let (old, new) = (redis(), redis_with(&QUICK_SYNC));
    let sentinel = sentinel(&old);
    let url = format!("redis+sentinel://127.0.0.1:{}/main", sentinel.port());
    let mut load = Load::start(&url).await;
    let port = new.port().to_string();
    tell(&sentinel, &["SENTINEL", "REMOVE", "main"]);
    tell(&old, &["REPLICAOF", "127.0.0.1", &port]);
    tell(
        &sentinel,
        &["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"],
    );
    load.run_until_cached(|| !names(&new).is_empty()).await;
    assert!(load.met_an_error());
}
