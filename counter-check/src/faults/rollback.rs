//! What a store still owes when a failover or an old file has taken writes back.
//!
//! A token or a member that was taken back is rightly accepted again, so the history checker cannot
//! judge the calls near such a fault. These checks do. They count *units*: each plain add, and all
//! tries of one token or member together. They know only writes that add 1.

use std::collections::BTreeMap;

use counter_core::{Action, Key};

use super::schedule::Strike;
use crate::history::{Call, Process, Request, Response, Time};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Unit<'h> {
    Add { call: usize },
    Token(&'h str),
    Member(&'h str),
}

/// For each counter, when each unit was first sent in a call that `counts`.
fn units(calls: &[Call], counts: impl Fn(&Call) -> bool) -> BTreeMap<&Key, Vec<Time>> {
    let mut first = BTreeMap::new();
    for (number, call) in calls.iter().enumerate().filter(|(_, call)| counts(call)) {
        let Request::Apply(batch) = call.request() else {
            continue;
        };
        for operation in batch.operations() {
            let unit = match (operation.action(), batch.token_text()) {
                (Action::Join { member, .. }, _) => Unit::Member(member),
                (_, Some(token)) => Unit::Token(token),
                _ => Unit::Add { call: number },
            };
            let start = first.entry((operation.key(), unit)).or_insert(Time::MAX);
            *start = call.start().min(*start);
        }
    }
    let mut starts: BTreeMap<&Key, Vec<Time>> = BTreeMap::new();
    for ((key, _), start) in first {
        starts.entry(key).or_default().push(start);
    }
    starts.values_mut().for_each(|all| all.sort_unstable());
    starts
}

fn values(call: &Call) -> Vec<(&Key, i64)> {
    match (call.request(), call.response()) {
        (Request::Read(keys) | Request::FinalRead(keys), Response::Readings(readings)) => {
            (keys.iter().zip(readings.iter().map(|it| it.value()))).collect()
        }
        (_, Response::Outcome(outcome)) => {
            (outcome.readings().iter().map(|(key, it)| (key, it.value()))).collect()
        }
        _ => Vec::new(),
    }
}

/// A value above the units that had been sent by then, if any call was told one.
pub fn doubled(calls: &[Call]) -> Option<String> {
    let sent = units(calls, |it| {
        it.is_applied() || *it.response() == Response::Unknown
    });
    calls.iter().find_map(|call| {
        let end = call.end()?;
        values(call).into_iter().find_map(|(key, value)| {
            let most = (sent.get(key)).map_or(0, |all| all.partition_point(|start| *start <= end));
            (value > most as i64).then(|| format!("{key} was {value} when {most} had been sent"))
        })
    })
}

/// A value above the cap of the adds to its counter, if any call was told one.
pub fn above_cap(calls: &[Call], name: &str, cap: i64) -> Option<String> {
    let mut told = calls.iter().flat_map(values);
    let (key, value) = told.find(|(key, value)| key.name() == name && *value > cap)?;
    Some(format!("{key} was {value}, above its cap of {cap}"))
}

/// A final value that lacks a unit which no fault can have taken back, if there is one.
///
/// A write is exposed from its start until it is acknowledged, or in a buffered store until its
/// process has flushed. Only a fault that fired in that time excuses its loss.
pub fn lost_outside(calls: &[Call], strikes: &[Strike], is_buffered: bool) -> Option<String> {
    let mut flushes: BTreeMap<Process, Vec<(Time, Time)>> = BTreeMap::new();
    for call in calls.iter().filter(|it| it.is_answered()) {
        if let (Request::Flush, Some(end)) = (call.request(), call.end()) {
            (flushes.entry(call.process()).or_default()).push((call.start(), end));
        }
    }
    flushes.values_mut().for_each(|all| all.sort_unstable());
    let stored_by = |call: &Call| {
        let end = call.end()?;
        if !is_buffered {
            return Some(end);
        }
        let own = flushes.get(&call.process())?;
        let next = own.get(own.partition_point(|&(start, _)| start < end))?;
        Some(next.1)
    };
    let is_safe = |call: &Call| {
        let end = stored_by(call).unwrap_or(Time::MAX);
        let mut fired = strikes.iter().filter(|strike| strike.fired);
        !fired.any(|strike| strike.start <= end && call.start() <= strike.end)
    };
    let owed = units(calls, |call| call.is_applied() && is_safe(call));
    let finals = (calls.iter()).filter(|it| matches!(it.request(), Request::FinalRead(_)));
    finals.flat_map(values).find_map(|(key, value)| {
        let least = owed.get(key).map_or(0, Vec::len);
        (value < least as i64).then(|| {
            format!("{key} ended at {value}, though {least} were stored outside the faults")
        })
    })
}

#[cfg(test)]
mod tests {
    use counter_core::{Batch, Reading};

    use super::*;
    use crate::{faults::fault::Fault, history::History};

    const FAULT: Strike = Strike {
        start: 100,
        end: 200,
        fired: true,
        fault: Fault::Failover,
    };

    fn key() -> Key {
        Key::new("n", 0).unwrap()
    }

    fn add() -> Request {
        Request::Apply(Batch::new().add(&key(), 1))
    }

    /// These calls, each done at its time, and a final read.
    fn history(calls: &[(Time, Request)], value: i64) -> History {
        let mut history = History::new();
        for (time, request) in calls {
            let call = history.begin(1, *time, request.clone());
            history.end(call, time + 1, Response::Done);
        }
        let read = history.begin(0, 900, Request::FinalRead(vec![key()]));
        history.end(read, 901, Response::Readings(vec![Reading::new(value, 1)]));
        history
    }

    #[test]
    fn a_token_or_a_member_may_be_accepted_twice_but_counts_once() {
        let token = Batch::new().add(&key(), 1).token("t");
        for batch in [token, Batch::new().join(&key(), "ann")] {
            let twice = [150, 250].map(|time| (time, Request::Apply(batch.clone())));
            assert_eq!(doubled(history(&twice, 1).calls()), None);
            assert!(doubled(history(&twice, 2).calls()).is_some());
        }
        let twice = [(150, add()), (250, add())];
        assert_eq!(doubled(history(&twice, 2).calls()), None);
        assert!(doubled(history(&twice, 3).calls()).is_some());
        assert_eq!(above_cap(history(&twice, 2).calls(), "n", 2), None);
        assert!(above_cap(history(&twice, 2).calls(), "n", 1).is_some());
    }

    #[test]
    fn only_a_fault_that_fired_meanwhile_excuses_a_loss() {
        let is_excused = |calls: &[_], strike, is_buffered| {
            lost_outside(history(calls, 0).calls(), &[strike], is_buffered).is_none()
        };
        assert!(is_excused(&[(150, add())], FAULT, false));
        assert!(!is_excused(&[(50, add())], FAULT, false));
        assert!(!is_excused(&[(250, add())], FAULT, false));
        let missed = Strike {
            fired: false,
            ..FAULT
        };
        assert!(!is_excused(&[(150, add())], missed, false));
        let flushed_at = |time| [(50, add()), (time, Request::Flush)];
        assert!(is_excused(&flushed_at(150), FAULT, true));
        assert!(!is_excused(&flushed_at(60), FAULT, true));
    }
}
