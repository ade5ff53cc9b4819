//! A store's statistics through the `metrics` facade.

use std::time::Duration;

use metrics::{counter, gauge};

use crate::Counters;

/// Gives the store's present [statistics](Counters::stats) to the installed `metrics` recorder,
/// with the label `store`. It does no I/O; call it before each scrape, or every few seconds.
///
/// `docs/operations.md` lists the metrics. A layer that the stack lacks reports nothing.
pub fn record_metrics(counters: &Counters, store: &str) {
    let (stats, labels) = (counters.stats(), [("store", store.to_owned())]);
    let total = |name: &'static str, count| counter!(name, &labels).absolute(count);
    let level = |name: &'static str, value: f64| gauge!(name, &labels).set(value);
    let seconds = |age: Option<Duration>| age.unwrap_or_default().as_secs_f64();
    if let Some(sql) = stats.sql {
        let labelled = |name, value: String| [labels[0].clone(), (name, value)];
        for (kind, count) in sql.errors {
            let labels = labelled("kind", kind.code().to_owned());
            counter!("counter_store_sql_errors_total", &labels).absolute(count);
        }
        // The facade's histograms take single calls, so ours goes out as its parts.
        for (call, latency) in [("write", sql.write_latency), ("read", sql.read_latency)] {
            let name = |part| format!("counter_store_sql_{call}_seconds_{part}");
            let bounds = latency.buckets.iter();
            let bounds = bounds.map(|(bound, calls)| (bound.as_secs_f64().to_string(), *calls));
            for (bound, calls) in bounds.chain([("+Inf".to_owned(), latency.calls)]) {
                counter!(name("bucket"), &labelled("le", bound)).absolute(calls);
            }
            counter!(name("count"), &labels).absolute(latency.calls);
            gauge!(name("sum"), &labels).set(latency.total.as_secs_f64());
        }
        total("counter_store_sql_refusals_total", sql.refusals);
        total("counter_store_sql_replays_total", sql.replays);
        total("counter_store_sql_lock_waits_total", sql.lock_waits);
        total("counter_store_sql_connects_total", sql.connects);
        level("counter_store_sql_queued_writes", sql.queued_writes as f64);
        level("counter_store_sql_queued_reads", sql.queued_reads as f64);
        level("counter_store_sql_connections", sql.connections as f64);
        level(
            "counter_store_sql_busy_connections",
            sql.busy_connections as f64,
        );
    }
    if let Some(redis) = stats.redis {
        total("counter_store_redis_rollbacks_total", redis.rollbacks);
    }
    if let Some(reservations) = stats.reservations {
        level("counter_store_open_reservations", reservations.open as f64);
        level(
            "counter_store_expired_reservations",
            reservations.expired as f64,
        );
        level("counter_store_late_reservations", reservations.late as f64);
    }
    if let Some(pending) = stats.pending {
        total("counter_store_recorded_adds_total", pending.recorded);
        total("counter_store_folded_adds_total", pending.folded);
        total("counter_store_dropped_recorded_adds_total", pending.dropped);
        level("counter_store_unfolded_adds", pending.backlog as f64);
    }
    if let Some(cache) = stats.cache {
        total("counter_store_cache_hits_total", cache.hits);
        total("counter_store_cache_misses_total", cache.misses);
        total(
            "counter_store_cache_failed_publishes_total",
            cache.failed_publishes,
        );
        level("counter_store_cache_bypassed", cache.bypassed.into());
    }
    if let Some(buffer) = stats.write_behind {
        total("counter_store_dropped_deltas_total", buffer.dropped_deltas);
        total("counter_store_escrow_waits_total", buffer.escrow_waits);
        total("counter_store_lost_flushes_total", buffer.lost_flushes);
        level(
            "counter_store_withheld_journals",
            buffer.withheld_journals as f64,
        );
        level("counter_store_pending_keys", buffer.pending_keys as f64);
        level(
            "counter_store_oldest_pending_seconds",
            seconds(buffer.oldest_pending),
        );
        level(
            "counter_store_since_last_flush_seconds",
            seconds(buffer.since_last_flush),
        );
        level("counter_store_pending_bytes", buffer.pending_bytes as f64);
        level("counter_store_locked_keys", buffer.locked_keys as f64);
        level("counter_store_held_units", buffer.held_units as f64);
        level("counter_store_journal_bytes", buffer.journal_bytes as f64);
        level(
            "counter_store_journal_cut_bytes",
            buffer.journal_cut_bytes as f64,
        );
    }
}
