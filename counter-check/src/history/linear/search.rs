//! A depth-first search for an order of one key's calls.
//!
//! What keeps it small is particular to counters. An answer fixes the value that its call found,
//! so few calls fit at any point. A read that fits is taken at once, with no alternative. Writes of
//! one kind are interchangeable, so only the one that ends first is tried, and unknown ones are a
//! count of spares. A value that can only rise may not pass one that is yet to be found, and
//! its spares may not add more than a later answer leaves room for.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{
    model::{Model, State, scatter},
    plan::{Plan, Role, Task},
};
use crate::history::{
    Time,
    track::{Effect, NEVER},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    Order,
    NoOrder,
    OutOfSteps,
}

/// What it takes to take a move back.
struct Move {
    task: usize,
    place: usize,
    before: State,
    checkpoint: usize,
    admitted: usize,
}

/// How promising a move is, best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Promise {
    Fits,
    LeadsToFit,
    Due,
    SpareLeadsToFit,
    Closer,
    FitsOutOfTurn,
    Other,
    Unwanted,
}

/// What the pending tasks have in common.
struct Outlook<'t> {
    /// The earliest end. Nothing that starts later can come next.
    horizon: Time,
    /// The heard task that probably comes next.
    target: Option<Task<'t>>,
}

pub struct Search<'t> {
    plan: Plan<'t>,
    model: Model<'t>,
    state: State,
    /// Tasks before this index have started.
    admitted: usize,
    /// Started, required and not yet ordered.
    pending: Vec<usize>,
    /// For each kind, how many spares have started, and how many are used.
    spares: Vec<(usize, usize)>,
    kinds_to_spare: BTreeSet<usize>,
    /// The first value, if it is known, plus the deltas of the spares that are used.
    first_and_spares: Option<i128>,
    ordered_hash: u128,
    path: Vec<Move>,
    dead_ends: HashSet<u128>,
    work: u64,
    /// The furthest horizon so far.
    pub reached: Time,
}

impl<'t> Search<'t> {
    pub fn new(plan: Plan<'t>, state: State) -> Self {
        let mut search = Self {
            model: Model::new(plan.track),
            state,
            admitted: 0,
            pending: Vec::new(),
            spares: vec![(0, 0); plan.spares.len()],
            kinds_to_spare: BTreeSet::new(),
            first_and_spares: state.value.map(i128::from),
            ordered_hash: 0,
            path: Vec::with_capacity(plan.tasks.len()),
            dead_ends: HashSet::default(),
            work: 0,
            reached: 0,
            plan,
        };
        search.admit();
        search
    }

    /// Searches on, and takes the steps that it uses from `steps`. Only dead ends cost any.
    pub fn run(&mut self, steps: &mut u64) -> Finding {
        while !self.pending.is_empty() {
            self.work = 0;
            if let Some(task) = self.choose() {
                self.advance(task);
                continue;
            }
            let Some(left) = steps.checked_sub(1 + self.work / 16) else {
                *steps = 0;
                return Finding::OutOfSteps;
            };
            *steps = left;
            self.dead_ends.insert(self.ordered_hash ^ self.state.hash());
            let Some(last) = self.path.pop() else {
                return Finding::NoOrder;
            };
            self.retreat(&last);
        }
        Finding::Order
    }

    /// The most promising move that is not a known dead end.
    fn choose(&mut self) -> Option<usize> {
        let outlook = self.outlook();
        let (tasks, value) = (self.plan.tasks, self.state.value.map(i128::from));
        let mut best = None;
        let mut consider = |rank: (Promise, bool, Time, u64), task: usize| {
            best = Some(best.map_or((rank, task), |best| (rank, task).min(best)));
            rank.0 == Promise::Fits
        };

        let mut fits = false;
        for place in 0..self.pending.len() {
            let (index, task) = (self.pending[place], tasks[self.pending[place]]);
            let misfits = value
                .zip(task.needs())
                .is_some_and(|(is, needs)| is != needs);
            if task.role != Role::Heard || misfits {
                continue;
            }
            let Some(after) = self.preview(index) else {
                continue;
            };
            let is_open = self.is_open(index, after);
            if !task.op.writes() && after == self.state {
                return is_open.then_some(index);
            }
            if is_open {
                let hint = self.plan.hint(task);
                let in_turn = outlook.target.is_none_or(|t| hint <= self.plan.hint(t));
                let promise = [Promise::FitsOutOfTurn, Promise::Fits][usize::from(in_turn)];
                fits |= consider((promise, false, task.end(), 0), index);
            }
        }
        if !fits {
            for index in self.unheard_moves(&outlook) {
                let task = tasks[index];
                if let Some(after) = self.preview(index).filter(|&s| self.is_open(index, s)) {
                    consider(self.rank(task, index, after, &outlook), index);
                }
            }
        }
        best.map(|(_, task)| task)
    }

    fn outlook(&mut self) -> Outlook<'t> {
        let pending = self.pending.iter().map(|&index| self.plan.tasks[index]);
        let horizon = pending.clone().map(Task::end).min().unwrap_or(NEVER);
        let heard = pending.filter(|task| task.role == Role::Heard);
        let target = match self.plan.ceilings {
            Some(_) => heard.min_by_key(|task| task.needs()),
            None => heard.min_by_key(|&task| (self.plan.hint(task), task.end())),
        };
        self.reached = self.reached.max(horizon);
        self.work += self.pending.len() as u64;
        Outlook { horizon, target }
    }

    /// One task of each kind: the one that ends first.
    fn unheard_moves(&self, outlook: &Outlook) -> Vec<usize> {
        let Plan { tasks, kind_of, .. } = &self.plan;
        let mut moves = self.pending.clone();
        moves.retain(|&index| tasks[index].role == Role::Silent);
        if self.plan.commutes && outlook.target.is_none() {
            // Nobody is looking, so the rest can wait.
            return Vec::from_iter(moves.into_iter().min_by_key(|&index| tasks[index].end()));
        }
        let spare = |&kind: &usize| self.plan.spares[kind][self.spares[kind].1];
        // An add to a value that could be anything changes nothing.
        let matters = |&index: &usize| {
            let (op, track) = (tasks[index].op, self.plan.track);
            self.state.value.is_some()
                || matches!(op.effect, Effect::Reset(_))
                || track.steps(op).iter().any(|step| step.member().is_some())
        };
        moves.extend(self.kinds_to_spare.iter().map(spare).filter(matters));
        let is_spare = |index: usize| tasks[index].role == Role::Optional;
        moves.sort_unstable_by_key(|&i| (kind_of[i], is_spare(i), tasks[i].end(), i));
        moves.dedup_by_key(|index| kind_of[*index]);
        moves
    }

    fn rank(
        &self,
        task: Task,
        index: usize,
        after: State,
        outlook: &Outlook,
    ) -> (Promise, bool, Time, u64) {
        let is_spare = task.role == Role::Optional;
        let needs = outlook.target.and_then(Task::needs);
        let gap = |state: State| Some(needs? - i128::from(state.value?));
        let leads_to_fit = gap(after).is_some_and(|gap| self.pending_adds_make(gap, index));
        let deadline = match is_spare {
            true => self.plan.needed_by(task, outlook.horizon),
            false => Ok(task.end()),
        };
        let distance = |state| gap(state).map(i128::unsigned_abs);
        let promise = match deadline {
            Err(()) => Promise::Unwanted,
            _ if !is_spare && leads_to_fit => Promise::LeadsToFit,
            _ if !is_spare && task.end() == outlook.horizon => Promise::Due,
            _ if leads_to_fit => Promise::SpareLeadsToFit,
            _ if distance(after) < distance(self.state) => Promise::Closer,
            _ => Promise::Other,
        };
        // An unknown write that applied at all usually did so soon after it started.
        let newest = self.plan.spares[self.plan.kind_of[index]]
            .get(..self.spares[self.plan.kind_of[index]].0);
        let age = self.admitted - newest.and_then(<[usize]>::last).unwrap_or(&0);
        (promise, is_spare, deadline.unwrap_or(NEVER), age as u64)
    }

    /// Whether some small silent adds, other than `except`, sum to `gap`.
    fn pending_adds_make(&self, gap: i128, except: usize) -> bool {
        const ZERO: i128 = 64;
        let mut sums = 1_u128 << ZERO;
        for &index in &self.pending {
            let task = self.plan.tasks[index];
            sums |= match task.op.effect.delta() {
                _ if index == except || task.role != Role::Silent => 0,
                delta @ 0..ZERO => sums << delta,
                delta @ -63..0 => sums >> -delta,
                _ => 0,
            };
        }
        (-ZERO..ZERO).contains(&gap) && sums >> (gap + ZERO) & 1 == 1
    }

    fn preview(&mut self, index: usize) -> Option<State> {
        let (task, checkpoint) = (self.plan.tasks[index], self.model.checkpoint());
        let after = (self.model).step(self.state, task.op, task.role == Role::Heard);
        self.model.roll_back(checkpoint);
        self.work += 4;
        after
    }

    fn is_open(&self, index: usize, after: State) -> bool {
        if let (Some(ceilings), Some(value)) = (&self.plan.ceilings, after.value) {
            let others = self.pending.iter().filter(|&&other| other != index);
            let mut needs = others.filter_map(|&other| self.plan.tasks[other].needs());
            let value = i128::from(value);
            if value > ceilings[self.admitted] || needs.any(|needs| value > needs) {
                return false;
            }
        }
        let task = self.plan.tasks[index];
        if let (Some(room), Some(taken)) = (&self.plan.room_for_spares, self.first_and_spares)
            && task.role == Role::Optional
            && taken + task.op.effect.delta() > room[self.admitted]
        {
            return false;
        }
        let hash = || self.ordered_hash ^ scatter(index as u64, 0) ^ after.hash();
        self.dead_ends.is_empty() || !self.dead_ends.contains(&hash())
    }

    fn advance(&mut self, index: usize) {
        let task = self.plan.tasks[index];
        let place = self.pending.iter().position(|&other| other == index);
        self.path.push(Move {
            task: index,
            place: place.unwrap_or(0),
            before: self.state,
            checkpoint: self.model.checkpoint(),
            admitted: self.admitted,
        });
        let after = (self.model).step(self.state, task.op, task.role == Role::Heard);
        self.state = after.expect("a chosen move was previewed");
        self.ordered_hash ^= scatter(index as u64, 0);
        match place {
            Some(place) => {
                self.pending.remove(place);
                self.admit();
            }
            None => self.count_spares(index, |(_, used)| *used += 1),
        }
    }

    fn retreat(&mut self, last: &Move) {
        for index in (last.admitted..self.admitted).rev() {
            match self.plan.tasks[index].role {
                Role::Optional => self.count_spares(index, |(started, _)| *started -= 1),
                _ => self.pending.truncate(self.pending.len() - 1),
            }
        }
        match self.plan.tasks[last.task].role {
            Role::Optional => self.count_spares(last.task, |(_, used)| *used -= 1),
            _ => self.pending.insert(last.place, last.task),
        }
        self.model.roll_back(last.checkpoint);
        (self.state, self.admitted) = (last.before, last.admitted);
        self.ordered_hash ^= scatter(last.task as u64, 0);
    }

    fn admit(&mut self) {
        let tasks = self.plan.tasks;
        let ends = self.pending.iter().map(|&index| tasks[index].end());
        let mut horizon = ends.min().unwrap_or(NEVER);
        while let Some(task) = tasks.get(self.admitted).filter(|t| t.op.start <= horizon) {
            match task.role {
                Role::Optional => self.count_spares(self.admitted, |(started, _)| *started += 1),
                _ => self.pending.push(self.admitted),
            }
            horizon = horizon.min(task.end());
            self.admitted += 1;
        }
    }

    fn count_spares(&mut self, index: usize, change: impl FnOnce(&mut (usize, usize))) {
        let kind = self.plan.kind_of[index];
        let used_before = self.spares[kind].1;
        change(&mut self.spares[kind]);
        let (started, used) = self.spares[kind];
        if let Some(taken) = &mut self.first_and_spares {
            let delta = self.plan.tasks[index].op.effect.delta();
            *taken += delta * (used as i128 - used_before as i128);
        }
        match started > used {
            true => self.kinds_to_spare.insert(kind),
            false => self.kinds_to_spare.remove(&kind),
        };
    }
}
