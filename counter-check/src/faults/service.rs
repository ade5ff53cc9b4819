//! Whether every process gets every kind of call answered while no fault is in its way.
//!
//! It does not go by an earlier rate, so a store cannot get out of it by being slow from the start.

use std::collections::BTreeMap;

use super::{evidence::Evidence, judged::Judged};
use crate::history::{Call, Excused, Process, Request};

const LEAST_PERCENT: usize = 10;
/// Fewer calls of a kind could all fail by bad luck.
const FEWEST_CALLS: usize = 20;

pub fn check(evidence: &Evidence, processes: Process) -> Judged {
    let Some((calm, _)) = evidence.calm() else {
        return Judged::untried("serves");
    };
    let excused = Excused::new(evidence.excused());
    let is_judged = |call: &&Call| {
        call.end().is_some_and(|end| {
            let is_undisturbed = excused.counted(call.start()..end) == end - call.start();
            calm.contains(&end) && (call.is_answered() || is_undisturbed)
        })
    };
    let calls = evidence.history.calls().iter().filter(is_judged);
    let mut all = (1..=processes).filter_map(|process| {
        let own = calls.clone().filter(|it| it.process() == process);
        let lack = lack(&Vec::from_iter(own))?;
        Some(format!(
            "with no fault in its way, process {process} got {lack}"
        ))
    });
    Judged::new("serves", all.next())
}

fn lack(calls: &[&Call]) -> Option<String> {
    if !calls.iter().any(|it| it.is_answered()) {
        return Some("no answer".into());
    }
    let mut kinds = BTreeMap::<_, (usize, usize)>::new();
    for call in calls {
        let (verb, key) = match call.request() {
            Request::Apply(batch) => ("writes to", batch.operations()[0].key()),
            Request::Read(keys) => ("reads of", &keys[0]),
            _ => continue,
        };
        let (all, answered) = kinds.entry((verb, key.name())).or_default();
        *all += 1;
        *answered += usize::from(call.is_answered());
    }
    kinds
        .into_iter()
        .find_map(|((verb, name), (all, answered))| {
            (all >= FEWEST_CALLS && answered * 100 < all * LEAST_PERCENT)
                .then(|| format!("answers to {answered} of {all} {verb} {name}"))
        })
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use counter_core::{Batch, Durability, Freshness, Guarantee, Key};

    use super::*;
    use crate::{
        faults::{fault::Fault, judged::NOTHING_TO_JUDGE, schedule::Strike},
        history::{History, Response, Time},
    };

    const MILLISECOND: Time = 1_000_000;

    /// Two processes add to two counters every 10 ms for two seconds. One is killed in the first second.
    fn verdict(fails: fn(Process, &str, Time) -> bool, stall: Range<Time>) -> &'static str {
        let mut history = History::new();
        for time in (0..2000).step_by(10) {
            for (process, name) in [(1, "a"), (1, "b"), (2, "a"), (2, "b")] {
                let add = Request::Apply(Batch::new().add(&Key::new(name, 0).unwrap(), 1));
                let call = history.begin(process, time * MILLISECOND, add);
                let response = match fails(process, name, time) {
                    true => Response::Failed,
                    false => Response::Done,
                };
                history.end(call, (time + 1) * MILLISECOND, response);
            }
        }
        let stall = stall.start * MILLISECOND..stall.end * MILLISECOND;
        let evidence = Evidence {
            history: &history,
            guarantee: Guarantee::new(Freshness::Linearizable, Durability::Durable),
            strikes: &[Strike {
                fault: Fault::KillClient,
                start: 0,
                end: 1000 * MILLISECOND,
                fired: true,
            }],
            stalls: vec![stall],
            heard: Vec::new(),
            load_start: 0,
            load_end: 2000 * MILLISECOND,
        };
        check(&evidence, 2).verdict
    }

    #[test]
    fn neither_a_process_nor_a_kind_of_call_can_hide_among_the_others() {
        assert_eq!(verdict(|_, _, time| time < 1000, 0..0), "holds");
        assert_eq!(verdict(|process, _, _| process == 2, 0..0), "violated");
        let stays_down = |_, name: &str, time| name == "b" && time >= 1020;
        assert_eq!(verdict(stays_down, 0..0), "violated");
    }

    #[test]
    fn a_stall_excuses_only_the_failures_in_it() {
        assert_eq!(verdict(|_, _, time| time < 1960, 0..0), "violated");
        assert_eq!(verdict(|_, _, time| time < 1960, 1000..1500), "violated");
        assert_eq!(verdict(|_, _, time| time < 1940, 1000..1500), "holds");
        assert_eq!(verdict(|_, _, time| time < 1940, 0..0), "violated");
        assert_eq!(verdict(|_, _, _| true, 1000..1900), NOTHING_TO_JUDGE);
    }
}
