//! What a declared guarantee obliges a store to, given what it went through.

use std::{collections::BTreeMap, time::Duration};

use counter_core::{Durability, Freshness, Guarantee, Reading};

use crate::history::{Check, History, Loss, Request, Response, Time};

/// The conditions that the promises name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Circumstances {
    /// More than one process used the store.
    pub shared: bool,
    pub escrow: bool,
    pub power_was_lost: bool,
    /// A publish did not reach the cache, or the cache failed over.
    pub publish_failed: bool,
    /// A write to a journal failed or was late, so reads may have shown adds that it lacks.
    pub journal_failed: bool,
    /// The backing store, or a process, did not always answer promptly.
    pub was_slow: bool,
}

pub(crate) fn nanoseconds(duration: Duration) -> Time {
    duration.as_nanos().try_into().unwrap_or(Time::MAX)
}

/// The bound for the "stale" rung. A linearizable store is given a second.
pub(crate) fn staleness(guarantee: Guarantee) -> Time {
    let bound = match guarantee.freshness() {
        Freshness::Cached { ttl } => ttl,
        Freshness::Buffered { staleness } => staleness,
        _ => Duration::from_secs(1),
    };
    // Simulated events of one moment are a nanosecond apart.
    nanoseconds(bound + Duration::from_millis(1))
}

/// What a crash may take back from the values that calls see.
pub(crate) fn permitted_loss(guarantee: Guarantee, events: Circumstances) -> Loss {
    let is_kept = match guarantee.durability() {
        Durability::Durable | Durability::Replicated => true,
        Durability::Written | Durability::Unsynced => !events.power_was_lost,
        _ => false,
    };
    match (is_kept, events.escrow) {
        (true, _) => Loss::Nothing,
        (false, true) => Loss::PlainAndCappedAdds,
        (false, false) => Loss::PlainAdds,
    }
}

/// Each check that must hold, and the loss that it forgives.
pub(crate) fn promised(guarantee: Guarantee, events: Circumstances) -> Vec<(Check, Loss)> {
    let loss = permitted_loss(guarantee, events);
    let (is_linearizable, is_recent) = match guarantee.freshness() {
        Freshness::Linearizable => (true, true),
        Freshness::Cached { .. } => (!events.publish_failed, true),
        _ => (!events.shared && !events.escrow, !events.was_slow),
    };
    let mut checks = Vec::new();
    if is_linearizable && events.journal_failed {
        // The bounds hold every read to the adds that were acknowledged.
        checks.push((Check::Linearizable, Loss::PlainAdds));
        checks.push((Check::Bounds, loss));
    } else if is_linearizable {
        checks.push((Check::Linearizable, loss));
    }
    checks.extend(is_recent.then_some((Check::Stale(staleness(guarantee)), loss)));
    checks.push((Check::OwnWrites, loss));
    checks.push(match loss {
        Loss::Nothing => (Check::Converged, loss),
        // Escrowed adds are never lost for good: a dead writer's holds are charged.
        _ => (Check::CrashLoss, Loss::PlainAdds),
    });
    checks.extend(Check::RULES.map(|rule| (rule, loss)));
    checks
}

/// How two final reads of one key differ, if any do. Each alone may be explained by other writes of
/// unknown outcome.
pub(crate) fn disagreement(history: &History) -> Option<String> {
    let mut first = BTreeMap::new();
    for call in history.calls() {
        let (Request::FinalRead(keys), Response::Readings(readings)) =
            (call.request(), call.response())
        else {
            continue;
        };
        for (key, value) in keys.iter().zip(readings.iter().map(Reading::value)) {
            let other = *first.entry(key).or_insert(value);
            if other != value {
                return Some(format!(
                    "the final reads of {key} found both {other} and {value}"
                ));
            }
        }
    }
    None
}
