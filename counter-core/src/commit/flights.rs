//! The groups that the main lanes have in flight, and the jobs that wait because they share a key.

use std::collections::{BTreeMap, BTreeSet};

use super::job::Job;
use crate::{Key, Operation, protocol::QUEUE_CAPACITY};

#[derive(Default)]
pub(super) struct Flights {
    by_lane: BTreeMap<usize, Flight>,
    last_lane: usize,
    waiting: usize,
}

struct Flight {
    /// The keys of its group and of those who wait, so that no later job passes one of them for ever.
    /// `None` stands for all keys.
    keys: Option<BTreeSet<Key>>,
    behind: Vec<Job>,
}

fn keys_of(job: &Job) -> impl Iterator<Item = &Key> {
    job.batch.operations().iter().map(Operation::key)
}

impl Flights {
    pub(super) fn is_empty(&self) -> bool {
        self.by_lane.is_empty()
    }

    /// Whether a job might be able to start now, and could otherwise wait here.
    pub(super) fn can_take_more(&self) -> bool {
        self.waiting < QUEUE_CAPACITY && self.by_lane.values().all(|it| it.keys.is_some())
    }

    /// Keeps the job if it shares a key with a group in flight; otherwise gives it back.
    pub(super) fn hold_back(&mut self, job: Job) -> Option<Job> {
        for Flight { keys, behind } in self.by_lane.values_mut() {
            if let Some(keys) = keys
                && keys_of(&job).any(|key| keys.contains(key))
            {
                keys.extend(keys_of(&job).cloned());
                behind.push(job);
                self.waiting += 1;
                return None;
            }
        }
        Some(job)
    }

    /// Returns the lane's number. A group that is to fly alone is spared the list of its keys.
    pub(super) fn start(&mut self, group: &[Job], may_have_company: bool) -> usize {
        let keys = may_have_company.then(|| group.iter().flat_map(keys_of).cloned().collect());
        self.last_lane = self.last_lane.wrapping_add(1);
        let behind = Vec::new();
        self.by_lane.insert(self.last_lane, Flight { keys, behind });
        self.last_lane
    }

    /// Returns the jobs that waited for this lane, in their order.
    pub(super) fn land(&mut self, lane: usize) -> Vec<Job> {
        let behind = self
            .by_lane
            .remove(&lane)
            .map(|it| it.behind)
            .unwrap_or_default();
        self.waiting -= behind.len();
        behind
    }
}
