//! Whether one choice of whole batches explains the final values of all keys together.
//!
//! Batches that do the same are counted, not told apart. Each key then bounds a weighted sum of
//! those counts, and the search narrows the counts until all are fixed.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    Judge, Loss, Verdict,
    converge::{self, Fate},
    track::{Effect, Op, Track},
};

/// A key with a final value that its own writes can explain.
struct Goal<'t> {
    track: &'t Track<'t>,
    read: &'t Op,
    value: i64,
    /// Whether it has lost acknowledged writes. That is another check's business.
    is_lossy: bool,
    has_resets: bool,
    /// The groups that write to it, and by how much a batch.
    terms: Vec<(usize, i128)>,
    /// What the terms may sum to; unbounded if the key has sets or removes.
    room: Option<(i128, i128)>,
}

/// Interchangeable batches, each of which may have applied or not.
#[derive(Default)]
struct Group {
    size: i128,
    goals: Vec<usize>,
}

struct Puzzle<'t> {
    judge: &'t Judge<'t>,
    loss: Loss,
    goals: Vec<Goal<'t>>,
    groups: Vec<Group>,
    /// For each call, its group and its place there. The first so many of a group apply.
    places: HashMap<usize, (usize, i128)>,
    /// The least and the most batches of each group that applied.
    counts: Vec<(i128, i128)>,
    trail: Vec<(usize, (i128, i128))>,
}

pub fn check(judge: &Judge, tracks: &[Track]) -> Verdict {
    let mut shares: BTreeMap<usize, Vec<(usize, &Op)>> = BTreeMap::new();
    let spans_keys = |op: &Op| op.writes() && judge.history.calls[op.call].spans_keys();
    let loss = judge.loss.max(Loss::PlainAdds);
    let mut goals = Vec::new();
    for track in tracks
        .iter()
        .filter(|t| !t.is_vague && t.ops.iter().any(spans_keys))
    {
        let Some((read, value)) = converge::final_reads(track).next_back() else {
            continue;
        };
        let explains = |is_lossy| {
            converge::explains(
                track,
                value,
                move |op| fate(op, is_lossy, loss),
                &judge.budget,
            )
        };
        let is_lossy =
            match explains(false).map(|fits| (fits, fits || explains(true) != Some(false))) {
                None => return Verdict::Undecided(track.key.clone()),
                Some((_, false)) => continue,
                Some((fits, true)) => !fits,
            };
        for op in track.ops.iter().filter(|op| spans_keys(op)) {
            shares.entry(op.call).or_default().push((goals.len(), op));
        }
        goals.push(Goal {
            track,
            read,
            value,
            is_lossy,
            has_resets: (track.ops.iter()).any(|op| matches!(op.effect, Effect::Reset(_))),
            terms: Vec::new(),
            room: None,
        });
    }
    let mut puzzle = Puzzle::new(judge, loss, goals, &shares);
    let components = puzzle.components();
    Verdict::all(
        components
            .iter()
            .map(|(goals, groups)| match puzzle.solve(goals, groups) {
                Some(true) => Verdict::Holds,
                Some(false) => puzzle.witness(goals),
                None => Verdict::Undecided(puzzle.goals[goals[0]].track.key.clone()),
            }),
    )
}

fn fate(op: &Op, is_lossy: bool, loss: Loss) -> Fate {
    match is_lossy {
        true => Fate::Either,
        false => Fate::of(op, loss),
    }
}

impl<'t> Puzzle<'t> {
    fn new(
        judge: &'t Judge<'t>,
        loss: Loss,
        mut goals: Vec<Goal<'t>>,
        shares: &BTreeMap<usize, Vec<(usize, &Op)>>,
    ) -> Self {
        let (mut groups, mut places) = (Vec::<Group>::new(), HashMap::default());
        let mut group_of = HashMap::default();
        for (&call, shares) in shares {
            let is_open =
                |&(goal, op): &(usize, &Op)| fate(op, goals[goal].is_lossy, loss) == Fate::Either;
            if shares.len() < 2 || !shares.iter().any(is_open) {
                continue;
            }
            // Next to a set, it matters when a batch ran, so it stands alone.
            let alone = shares.iter().any(|&(goal, _)| goals[goal].has_resets);
            let terms: Vec<_> =
                (shares.iter().map(|(goal, op)| (*goal, op.effect.delta()))).collect();
            let entry = group_of.entry((terms, alone.then_some(call)));
            let group = *entry.or_insert_with_key(|(terms, _)| {
                for &(goal, delta) in terms {
                    goals[goal].terms.push((groups.len(), delta));
                }
                let goals = terms.iter().map(|&(goal, _)| goal).collect();
                groups.push(Group { size: 0, goals });
                groups.len() - 1
            });
            places.insert(call, (group, groups[group].size));
            groups[group].size += 1;
        }
        for goal in goals.iter_mut().filter(|goal| !goal.has_resets) {
            let (places, is_lossy) = (&places, goal.is_lossy);
            let others = move |op: &Op| match places.contains_key(&op.call) {
                true => Fate::Dropped,
                false => fate(op, is_lossy, loss),
            };
            let value = i128::from(goal.value);
            let ending = converge::endings(goal.track, others).next();
            goal.room = ending.map(|ending| (value - ending.most(), value - ending.least()));
        }
        Self {
            judge,
            loss,
            goals,
            counts: groups.iter().map(|group| (0, group.size)).collect(),
            groups,
            places,
            trail: Vec::new(),
        }
    }

    /// Goals and groups that bear on each other.
    fn components(&self) -> Vec<(Vec<usize>, Vec<usize>)> {
        let mut goal_is_new = vec![true; self.goals.len()];
        let mut group_is_new = vec![true; self.groups.len()];
        let mut components = Vec::new();
        for first in 0..self.goals.len() {
            let (mut goals, mut groups, mut queue) = (Vec::new(), Vec::new(), vec![first]);
            while let Some(goal) = queue.pop() {
                if !std::mem::take(&mut goal_is_new[goal]) {
                    continue;
                }
                goals.push(goal);
                for &(group, _) in &self.goals[goal].terms {
                    if std::mem::take(&mut group_is_new[group]) {
                        groups.push(group);
                        queue.extend(&self.groups[group].goals);
                    }
                }
            }
            if !groups.is_empty() {
                components.push((goals, groups));
            }
        }
        components
    }

    /// `None` if the budget runs out.
    fn solve(&mut self, goals: &[usize], groups: &[usize]) -> Option<bool> {
        let mut untried = Vec::new();
        let (mut fits, mut next) = (self.narrow(goals.to_vec())?, 0);
        loop {
            let is_fixed = |&group: &usize| self.counts[group].0 == self.counts[group].1;
            next += groups[next..].iter().take_while(|g| is_fixed(g)).count();
            let count = match groups.get(next) {
                Some(&group) if fits => {
                    let (least, most) = self.counts[group];
                    let middle = least.midpoint(most);
                    untried.push((self.trail.len(), next, (least, middle)));
                    (middle + 1, most)
                }
                None if fits && self.explains_all(goals)? => return Some(true),
                _ => {
                    let Some((checkpoint, place, count)) = untried.pop() else {
                        return Some(false);
                    };
                    for (group, count) in self.trail.drain(checkpoint..).rev() {
                        self.counts[group] = count;
                    }
                    next = place;
                    count
                }
            };
            self.restrict(groups[next], count);
            fits = self.narrow(self.groups[groups[next]].goals.clone())?;
        }
    }

    fn restrict(&mut self, group: usize, count: (i128, i128)) {
        let old = std::mem::replace(&mut self.counts[group], count);
        self.trail.push((group, old));
    }

    /// Narrows the counts to what these goals leave room for; false if they leave none.
    fn narrow(&mut self, mut queue: Vec<usize>) -> Option<bool> {
        while !queue.is_empty() {
            queue.sort_unstable();
            queue.dedup();
            for goal in std::mem::take(&mut queue) {
                let terms = self.goals[goal].terms.len();
                self.judge.budget.spend(1 + terms as u64 / 64)?;
                let Some((low, high)) = self.goals[goal].room else {
                    continue;
                };
                let (mut rise, mut fall) = (high, -low);
                for &(group, delta) in &self.goals[goal].terms {
                    let (a, b) = (self.counts[group].0 * delta, self.counts[group].1 * delta);
                    (rise, fall) = (rise - a.min(b), fall + a.max(b));
                }
                if rise < 0 || fall < 0 {
                    return Some(false);
                }
                for term in 0..terms {
                    let (group, delta) = self.goals[goal].terms[term];
                    let (least, most) = self.counts[group];
                    if (most - least) * delta.abs() <= rise.min(fall) {
                        continue;
                    }
                    let (up, down) = if delta > 0 {
                        (rise, fall)
                    } else {
                        (fall, rise)
                    };
                    let count = (
                        least.max(most - down / delta.abs()),
                        most.min(least + up / delta.abs()),
                    );
                    if count.0 > count.1 {
                        return Some(false);
                    }
                    self.restrict(group, count);
                    queue.extend(&self.groups[group].goals);
                }
            }
        }
        Some(true)
    }

    fn explains_all(&self, goals: &[usize]) -> Option<bool> {
        for goal in goals.iter().map(|&goal| &self.goals[goal]) {
            let chosen = |op: &Op| match self.places.get(&op.call) {
                Some(&(group, place)) if place < self.counts[group].0 => Fate::Applied,
                Some(_) => Fate::Dropped,
                None => fate(op, goal.is_lossy, self.loss),
            };
            if !converge::explains(goal.track, goal.value, chosen, &self.judge.budget)? {
                return Some(false);
            }
        }
        Some(true)
    }

    fn witness(&self, goals: &[usize]) -> Verdict {
        let goals = goals.iter().take(8).map(|&goal| &self.goals[goal]);
        let describe = |goal: &Goal| format!("{} at {}", goal.track.key, goal.value);
        let values: Vec<String> = goals.clone().map(describe).collect();
        let summary = format!(
            "a batch is torn: no whole batches leave {}",
            values.join(" and ")
        );
        let batches = goals.clone().flat_map(|goal| goal.track.ops.iter().rev());
        let batches = batches.filter(|op| self.places.contains_key(&op.call));
        (self.judge).violated(summary, goals.map(|goal| goal.read).chain(batches))
    }
}
