//! What every run must end with, whatever the store's guarantee.

use std::collections::BTreeMap;

use counter_core::{Freshness, Key, Reason};

use super::{
    cell::Cell,
    evidence::Evidence,
    failure::Failure,
    fault::Fault,
    judged::Judged,
    load::{
        banners::{BANNER_CAP, BANNERS},
        closing_key, gateway,
    },
    message::Message,
    rollback,
    workload::Workload,
};
use crate::{
    history::{Call, Request, Response},
    promise,
};

pub fn checks(
    cell: &Cell,
    evidence: &Evidence,
    traffic: gateway::Traffic,
) -> Result<Vec<Judged>, Failure> {
    let calls = evidence.history.calls();
    let mut checks = vec![
        Judged::new("recovers", still_broken(cell, calls, &closing_key()?)),
        Judged::new("agrees", promise::disagreement(evidence.history)),
    ];
    if evidence.excuses_rollback() {
        let is_buffered = matches!(evidence.guarantee.freshness(), Freshness::Buffered { .. });
        checks.extend([
            Judged::new("never-doubles", rollback::doubled(calls)),
            Judged::new(
                "stays-capped",
                rollback::above_cap(calls, BANNERS, BANNER_CAP),
            ),
            Judged::new(
                "keeps-the-rest",
                rollback::lost_outside(calls, evidence.strikes, is_buffered),
            ),
        ]);
    }
    if cell.workloads.iter().any(|it| it.has_rows()) {
        let mismatch = evidence.heard.iter().find_map(|message| match message {
            Message::Finished(mismatches) => mismatches.first().cloned(),
            _ => None,
        });
        checks.push(Judged::new("equals-count", mismatch));
    }
    if cell.workloads.contains(&Workload::Gateway) {
        checks.push(
            Judged::new("within-rate", gateway::excess(calls)).if_tried(traffic.admitted > 0),
        );
        // A reservation that was made while that clock was ahead lasts until it is there again.
        if cell.fault != Fault::JumpDatabaseClock {
            checks
                .push(Judged::new("frees", gateway::blocked(calls)).if_tried(traffic.reserved > 0));
        }
    }
    let is_cache = matches!(evidence.guarantee.freshness(), Freshness::Cached { .. });
    if is_cache && cell.workloads.contains(&Workload::Hits) {
        let summary = "the cache answered no read, so the run says nothing of it";
        let mut heard = evidence.heard.iter();
        let has_stats = heard.any(|it| matches!(it, Message::CacheHits(_)));
        let is_cold = has_stats && !evidence.heard.contains(&&Message::FirstCacheHit);
        checks.push(Judged::new("hits", is_cold.then(|| summary.into())).if_tried(has_stats));
    }
    Ok(checks)
}

fn still_broken(cell: &Cell, calls: &[Call], closing: &Key) -> Option<String> {
    (0..=cell.subject.processes).find_map(|process| {
        let own = || calls.iter().filter(|call| call.process() == process);
        let is_closing = |call: &Call| matches!(call.request(), Request::Apply(batch) if batch.operations()[0].key() == closing);
        let has_written = process == 0 || own().any(|it| is_closing(it) && it.is_applied());
        let has_read = own().any(|it| matches!(it.request(), Request::FinalRead(_)) && it.is_answered());
        let what = if has_written { "read" } else { "write" };
        (!has_written || !has_read).then(|| format!("process {process} could not {what} after the faults"))
    })
}

pub fn cache_hits(evidence: &Evidence) -> u64 {
    let hits = evidence.heard.iter().map(|message| match message {
        Message::CacheHits(hits) => *hits,
        _ => 0,
    });
    hits.sum()
}

pub fn undelivered(calls: &[Call]) -> u64 {
    let mut banners: BTreeMap<&Key, (i64, bool)> = BTreeMap::new();
    for call in calls {
        if let Response::Outcome(outcome) = call.response()
            && let [(key, _)] = outcome.readings()
            && key.name() == BANNERS
        {
            let (delivered, is_spent) = banners.entry(key).or_default();
            *delivered += i64::from(outcome.is_applied());
            *is_spent |= outcome.reason() == Some(Reason::Cap);
        }
    }
    let spent = banners.into_values().filter(|(_, is_spent)| *is_spent);
    spent
        .map(|(delivered, _)| (BANNER_CAP - delivered).max(0).unsigned_abs())
        .sum()
}
