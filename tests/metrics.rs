//! Statistics reach a `metrics` recorder.

use std::time::Duration;

use counter_check::servers::{Kind, ServerConfig};
use counter_store::{CacheConfig, Config, Key, Result, WriteBehindConfig, record_metrics};
use metrics_exporter_prometheus::PrometheusBuilder;

#[tokio::test]
async fn each_layer_reports_what_the_runbook_lists() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let absent_redis = format!("redis+unix://{}/socket", folder.path().display());
    let database = format!("sqlite://{}/counters.db", folder.path().display());
    let buffer = WriteBehindConfig::new().flush_interval(Duration::from_secs(3600));
    let config = Config::new(database).cache(CacheConfig::new(absent_redis));
    let counters = config.write_behind(buffer).open().await?;
    for id in 0..3 {
        counters.record(&Key::new("views", id)?, 1).await?;
    }

    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || record_metrics(&counters, "blog"));
    let text = recorder.handle().render();
    assert!(
        text.contains("counter_store_pending_keys{store=\"blog\"} 3"),
        "{text}"
    );
    assert!(
        text.contains("counter_store_cache_bypassed{store=\"blog\"} 1"),
        "{text}"
    );
    assert!(text.contains("counter_store_sql_connects_total{"), "{text}");
    for (name, _) in text.lines().filter_map(|line| line.split_once('{')) {
        assert!(
            include_str!("../docs/operations.md").contains(name),
            "{name}"
        );
    }
    counters.close().await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn writes_that_redis_has_lost_are_reported() -> Result<()> {
    let server = ServerConfig::store(Kind::Redis).start().unwrap();
    let counters = Config::new(server.url() + "?volatile=true").open().await?;
    for rollbacks in 0..2 {
        counters.add(&Key::new("views", 1)?, 1).await?;
        let recorder = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&recorder, || record_metrics(&counters, "blog"));
        let (text, name) = (
            recorder.handle().render(),
            "counter_store_redis_rollbacks_total",
        );
        assert!(
            text.contains(&format!("{name}{{store=\"blog\"}} {rollbacks}")),
            "{text}"
        );
        assert!(include_str!("../docs/operations.md").contains(name));
        server.tell(&["FLUSHALL"]).unwrap();
    }
    Ok(())
}
