//! The feed's promise: after one clean round, the consumer's copy equals the store.

use std::{rc::Rc, time::Duration};

use counter_core::{Key, Reading, feed::Mark};

use super::{Stage, World};
use crate::history::Check;

impl World {
    pub(super) fn let_leases_run_out(&mut self) {
        for consumer in Rc::make_mut(&mut self.sql).committed.consumers.values_mut() {
            consumer.lease_ends = Duration::ZERO;
        }
    }

    /// The clean round has just ended. It also leaves nothing to be delivered again.
    pub(super) fn check_feed(&mut self, stage: &Stage) {
        // A feed whose marks go back with a counter cannot tell that it has delivered the lost value.
        if !stage.scenario.follows_a_feed() || self.record.losses.of_feed {
            return;
        }
        let (tables, copy) = (self.tables(stage), &self.sql.consumers_copy);
        let value = |it: &Reading| it.exists().then_some(it.value());
        let words = |value: Option<i64>| value.map_or("nothing".into(), |it| it.to_string());
        let breach = |key: &Key| {
            let (stored, copied) = (
                value(&tables.row(key).reading),
                copy.get(key).and_then(value),
            );
            // A failover has taken its version back, so a copy that goes by versions ignores it.
            let version = tables.row(key).reading.version();
            let is_ahead = copy.get(key).is_some_and(|it| it.version() > version);
            if stored != copied && !(is_ahead && self.record.losses.keys.contains(key)) {
                let [stored, copied] = [stored, copied].map(words);
                let summary = format!("the copy has {copied} for {key}, and the store {stored}");
                return Some((Check::Converged, summary));
            }
            let mark = tables.consumers.values().find_map(|it| it.marks.get(key));
            (mark.copied() != stored.map(Mark::Acknowledged)).then(|| {
                (
                    Check::Progress,
                    format!("the feed is never done with {key}"),
                )
            })
        };
        let found = stage.scenario.keys().iter().find_map(breach);
        if let Some((check, summary)) = found {
            self.record().note_breach(check, summary);
        }
    }
}
