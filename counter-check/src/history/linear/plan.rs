//! What a search has to order, and what it can work out beforehand.

use counter_core::Reason;
use foldhash::HashMap;

use crate::history::{
    Time,
    track::{Effect, Member, NEVER, Op, Step, Track},
};

/// How much of a call a search has to honour. Each role asks less than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It happened, with the reading that it told.
    Heard,
    /// It applied.
    Silent,
    /// It may apply at any time after its start.
    Optional,
}

#[derive(Clone, Copy)]
pub struct Task<'t> {
    pub op: &'t Op,
    pub role: Role,
}

impl<'t> Task<'t> {
    pub fn new(op: &'t Op) -> Option<Self> {
        let role = match (op.answered, op.seen) {
            (true, Some(_)) => Role::Heard,
            (true, None) => Role::Silent,
            (false, _) => Role::Optional,
        };
        Self { op, role }.with_role(role)
    }

    /// Nothing is left of an optional call that writes nothing, or of a silent read.
    pub fn with_role(self, role: Role) -> Option<Self> {
        let requires = self.op.refusal.is_none() && !self.op.steps.is_empty();
        let matters = role == Role::Heard || self.op.writes() || (role == Role::Silent && requires);
        matters.then_some(Self { role, ..self })
    }

    pub fn end(self) -> Time {
        match self.role {
            Role::Optional => NEVER,
            _ => self.op.end,
        }
    }

    /// The value that it must find.
    pub fn needs(self) -> Option<i128> {
        self.op.found().filter(|_| self.role == Role::Heard)
    }
}

pub struct Plan<'t> {
    pub track: &'t Track<'t>,
    /// By start.
    pub tasks: &'t [Task<'t>],
    /// Tasks that are not heard and have the same steps are interchangeable, and share a kind.
    pub kind_of: Vec<usize>,
    /// The optional tasks of each kind, by start.
    pub spares: Vec<Vec<usize>>,
    /// Whether all tasks that are not heard are adds with no bound, so that their order is free.
    pub commutes: bool,
    /// If the value can only rise: the least that any task from this one on needs.
    pub ceilings: Option<Vec<i128>>,
    /// If there are spares too: the most that those tasks leave for the first value and the spares together.
    pub room_for_spares: Option<Vec<i128>>,
    /// Whether versions look like the true order. They only ever decide what is tried first.
    pub follows_versions: bool,
    /// Each answer that shows a membership: the member, the call's end, and whether it was in.
    sightings: Vec<(Member, Time, bool)>,
}

impl<'t> Plan<'t> {
    pub fn new(track: &'t Track<'t>, tasks: &'t [Task<'t>]) -> Self {
        let mut kinds: HashMap<&[Step], usize> = HashMap::default();
        let (mut kind_of, mut spares) = (vec![0; tasks.len()], Vec::<Vec<usize>>::new());
        for (index, task) in tasks.iter().enumerate() {
            if task.role != Role::Heard {
                let kind = *kinds.entry(track.steps(task.op)).or_insert_with(|| {
                    spares.push(Vec::new());
                    spares.len() - 1
                });
                kind_of[index] = kind;
                if task.role == Role::Optional {
                    spares[kind].push(index);
                }
            }
        }
        let is_plain = |step: &Step| {
            // Deltas this small cannot overflow in one order and not in another, short of a set.
            matches!(*step, Step::Add { delta, floor: None, cap: None } if delta.unsigned_abs() < 1 << 32)
        };
        let is_small = |task: &Task| {
            task.op
                .seen
                .is_none_or(|r| r.value().unsigned_abs() < 1 << 62)
        };
        let commutes =
            kinds.keys().all(|steps| steps.iter().all(is_plain)) && tasks.iter().all(is_small);
        let ceilings = ceilings(tasks);
        Self {
            track,
            tasks,
            kind_of,
            commutes,
            follows_versions: ceilings.is_none() && versions_are_plausible(tasks),
            room_for_spares: (ceilings.is_some() && !spares.is_empty())
                .then(|| room_for_spares(tasks)),
            ceilings,
            sightings: match spares.is_empty() {
                true => Vec::new(),
                false => sightings(track, tasks),
            },
            spares,
        }
    }

    /// Where a heard task stands in the order that the versions suggest.
    pub fn hint(&self, task: Task) -> (u64, bool) {
        match task.op.seen {
            Some(seen) if self.follows_versions => (seen.version(), !task.op.writes()),
            _ => (0, false),
        }
    }

    /// When an optional join or leave seems to be needed by; an error if it seems unwanted.
    pub fn needed_by(&self, task: Task, now: Time) -> Result<Time, ()> {
        let mut steps = self.track.steps(task.op).iter();
        let Some((member, joins)) = steps.find_map(|step| step.member()) else {
            return Ok(NEVER);
        };
        let next = (self.sightings).partition_point(|&seen| seen < (member, now, false));
        match self.sightings.get(next) {
            Some(&(who, end, was_in)) if who == member => {
                (was_in == joins).then_some(end).ok_or(())
            }
            _ => Ok(NEVER),
        }
    }
}

fn ceilings(tasks: &[Task]) -> Option<Vec<i128>> {
    let never_lowers = |task: &Task| matches!(task.op.effect, Effect::None | Effect::Add(0..));
    let needs = tasks.iter().map(|task| task.needs());
    (tasks.iter().all(never_lowers)).then(|| least_from_each(needs))
}

/// For each place, and for the one past the end, the least bound from there on.
fn least_from_each(bounds: impl Iterator<Item = Option<i128>>) -> Vec<i128> {
    let mut least = Vec::from_iter(bounds.chain([None]).map(|it| it.unwrap_or(i128::MAX)));
    for index in (1..least.len()).rev() {
        least[index - 1] = least[index - 1].min(least[index]);
    }
    least
}

/// An answer includes every add that ended before its call began. Only the rest can be of spares.
fn room_for_spares(tasks: &[Task]) -> Vec<i128> {
    let mut adds = Vec::from_iter(tasks.iter().map(|it| (it.end(), it.op.effect.delta())));
    adds.sort_unstable();
    let (mut adds, mut ended) = (adds.into_iter().peekable(), 0);
    let rest = |task: &Task| {
        while let Some((_, delta)) = adds.next_if(|&(end, _)| end < task.op.start) {
            ended += delta;
        }
        task.needs().map(|needs| needs - ended)
    };
    least_from_each(tasks.iter().map(rest))
}

/// One version has one value, and no version is told before a lower one is asked for.
fn versions_are_plausible(tasks: &[Task]) -> bool {
    let heard = tasks.iter().filter(|task| task.role == Role::Heard);
    let mut told: Vec<_> = heard
        .filter_map(|task| {
            task.op
                .seen
                .map(|seen| (seen.version(), seen.value(), task.op))
        })
        .collect();
    told.sort_by_key(|&(version, ..)| version);
    let mut latest_start = 0;
    told.chunk_by(|a, b| a.0 == b.0).all(|same| {
        let fits =
            (same.iter()).all(|(_, value, op)| *value == same[0].1 && op.end >= latest_start);
        latest_start = same
            .iter()
            .fold(latest_start, |t, (.., op)| t.max(op.start));
        fits
    })
}

fn sightings(track: &Track, tasks: &[Task]) -> Vec<(Member, Time, bool)> {
    let mut sightings = Vec::new();
    for task in tasks.iter().filter(|task| task.role != Role::Optional) {
        let reason = task.op.refusal.map(|refusal| refusal.reason());
        let refused = matches!(reason, Some(Reason::AlreadyMember | Reason::NotMember));
        let members = track.steps(task.op).iter().filter_map(|step| step.member());
        sightings.extend(members.map(|(member, joins)| (member, task.op.end, joins == refused)));
    }
    sightings.sort_unstable();
    sightings
}
