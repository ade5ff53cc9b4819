//! Every state that a store may be in, given its answers so far and its declared durability.

use std::collections::HashSet;

use counter_core::{Batch, Key, Outcome, Reading};

use crate::suite::{
    model::{Model, without_version},
    verdict::Verdict,
};

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct World {
    /// What the process sees.
    live: Model,
    /// What a crash leaves.
    durable: Model,
}

/// What a caller learnt of its write.
#[derive(Debug)]
pub(super) enum Told {
    /// As [`Model::apply`] gives it.
    Answer(Option<Outcome>),
    Recorded,
    Unknown,
}

pub(super) struct Worlds {
    possible: HashSet<World>,
    may_lose_plain_adds: bool,
}

impl Worlds {
    pub fn new(may_lose_plain_adds: bool) -> Self {
        Self {
            possible: HashSet::from([World::default()]),
            may_lose_plain_adds,
        }
    }

    pub fn count(&self) -> usize {
        self.possible.len()
    }

    /// `resent` if the store may have sent the batch twice, and so be told of a replay.
    pub fn write(&mut self, batch: &Batch, told: &Told, resent: bool) -> Verdict {
        let (mut next, mut expected) = (HashSet::new(), HashSet::new());
        for before in &self.possible {
            let mut after = before.clone();
            let answer = after.live.apply(batch);
            let fits = match told {
                Told::Answer(told) => {
                    let may_replay = resent && batch.token_text().is_some();
                    *told == answer
                        || (may_replay && *told == answer.clone().map(Outcome::into_replay))
                }
                Told::Recorded => answer.is_some(),
                Told::Unknown => {
                    next.insert(before.clone());
                    true
                }
            };
            if fits {
                next.extend(self.make_durable(after, batch, &answer));
            }
            expected.insert(answer);
        }
        self.narrow(next, || {
            format!("the store says {told:?}\nthe model allows {expected:?}")
        })
    }

    /// What a crash may leave once `world.live` has given this answer to the batch.
    fn make_durable(
        &self,
        mut world: World,
        batch: &Batch,
        answer: &Option<Outcome>,
    ) -> Vec<World> {
        let Some(outcome) = answer.as_ref().filter(|it| !it.is_replay()) else {
            return vec![world];
        };
        if !outcome.is_applied() && batch.token_text().is_none() {
            return vec![world];
        }
        let unflushed = world.clone();
        let stored = world.durable.apply(batch);
        if batch.is_plain() && self.may_lose_plain_adds {
            return vec![unflushed, world];
        }
        // An answer that lasts rests on the earlier adds to its keys, so those last too.
        Vec::from_iter((stored == *answer).then_some(world))
    }

    pub fn read(&mut self, keys: &[Key], readings: &[Reading]) -> Verdict {
        let told: Vec<Reading> = readings.iter().copied().map(without_version).collect();
        let view = |world: &World| Vec::from_iter(keys.iter().map(|key| world.live.read(key)));
        let next = self.possible.iter().filter(|world| view(world) == told);
        let next = next.cloned().collect();
        let allowed: HashSet<_> = self.possible.iter().map(view).collect();
        self.narrow(next, || {
            let show = |readings: &Vec<Reading>| {
                let written = keys.iter().zip(readings).filter(|(_, it)| it.exists());
                let texts = written.map(|(key, it)| format!("{key} = {}", it.value()));
                format!("[{}]", Vec::from_iter(texts).join(", "))
            };
            let allowed = Vec::from_iter(allowed.iter().map(show)).join(" or ");
            format!("the store has {}\nthe model allows {allowed}", show(&told))
        })
    }

    pub fn flush(&mut self) {
        self.keep_only(|world| world.live);
    }

    pub fn crash(&mut self) {
        self.keep_only(|world| world.durable);
    }

    fn keep_only(&mut self, part: fn(World) -> Model) {
        let both = |live: Model| World {
            durable: live.clone(),
            live,
        };
        self.possible = self.possible.drain().map(part).map(both).collect();
    }

    fn narrow(&mut self, next: HashSet<World>, failure: impl FnOnce() -> String) -> Verdict {
        if next.is_empty() {
            return Err(failure());
        }
        self.possible = next;
        Ok(())
    }
}
