//! One counter, a step at a time. It is written apart from the rules that the stores share.

use counter_core::{Reason, Refusal};

use crate::history::track::{Member, Op, Step, Track, is_about_a_name};

/// A counter. A search that starts in mid-history does not know it yet: each `None` stands for any.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State {
    pub value: Option<i64>,
    exists: Option<bool>,
    /// Marks made in another generation are void, which makes `remove` cheap.
    generation: usize,
    unmarked: Option<bool>,
    members_hash: u128,
}

impl State {
    pub const ABSENT: Self = Self {
        value: Some(0),
        exists: Some(false),
        generation: 1,
        unmarked: Some(false),
        members_hash: 0,
    };

    pub const ANY: Self = Self {
        value: None,
        exists: None,
        unmarked: None,
        ..Self::ABSENT
    };

    pub fn hash(&self) -> u128 {
        let flag = |flag: Option<bool>| flag.map_or(2, u64::from);
        let flags =
            u64::from(self.value.is_some()) + 2 * flag(self.exists) + 8 * flag(self.unmarked);
        self.members_hash ^ scatter(self.value.unwrap_or(0).cast_unsigned(), 4 + flags)
    }
}

/// 128 well-mixed bits for a number of some kind, so that a set hashes as the XOR of its elements.
pub fn scatter(number: u64, kind: u64) -> u128 {
    let mut bits = u128::from(kind + 1) << 64 | u128::from(number);
    for _ in 0..3 {
        bits = (bits ^ bits >> 64).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    }
    bits ^ bits >> 64
}

/// Holds the members, with a log that takes back their changes.
pub struct Model<'t> {
    track: &'t Track<'t>,
    marks: Vec<(usize, bool)>,
    log: Vec<(Member, (usize, bool))>,
}

impl<'t> Model<'t> {
    pub fn new(track: &'t Track<'t>) -> Self {
        Self {
            track,
            marks: vec![(0, false); track.members.len()],
            log: Vec::new(),
        }
    }

    pub fn checkpoint(&self) -> usize {
        self.log.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for (member, mark) in self.log.drain(checkpoint..).rev() {
            self.marks[member] = mark;
        }
    }

    /// The state after `op`, if it can happen now. Unless it is `heard`, only its having applied
    /// counts, and not the reading that it told.
    pub fn step(&mut self, mut state: State, op: &Op, heard: bool) -> Option<State> {
        let seen = op.seen.filter(|_| heard);
        if let Some(found) = op.found().filter(|_| heard) {
            learn(&mut state.value, i64::try_from(found).ok()?)?;
        }
        if let Some(refusal) = op.refusal {
            let checkpoint = self.checkpoint();
            let refuses = self.refuses(state, op, refusal);
            self.roll_back(checkpoint);
            refuses.then_some(())?;
        } else {
            for &step in self.track.steps(op) {
                if self.step_members(&mut state, step) == Some(false) {
                    return None;
                }
                step_value(&mut state, step).ok()?;
            }
        }
        if let Some(seen) = seen {
            learn(&mut state.value, seen.value())?;
            if self.track.tells_absence {
                learn(&mut state.exists, seen.exists())?;
            }
        }
        Some(state)
    }

    /// Whether this key agrees with the refusal, which may come from another key of the batch.
    /// Members refuse first, and then the first operation to break its bound.
    fn refuses(&mut self, mut state: State, op: &Op, refusal: Refusal) -> bool {
        let (at, reason) = (refusal.operation(), refusal.reason());
        let by_member = is_about_a_name(reason);
        let positions = &self.track.positions[op.steps.clone()];
        let steps = positions.iter().zip(self.track.steps(op));
        for (&position, &step) in steps.clone() {
            if by_member && position > at {
                break;
            }
            let passes = self.step_members(&mut state, step);
            if by_member && position == at {
                let joins = step.member().map(|(_, joins)| joins);
                let own = joins.map(|joins| {
                    if joins {
                        Reason::AlreadyMember
                    } else {
                        Reason::NotMember
                    }
                });
                return passes != Some(true) && own == Some(reason);
            }
            if passes == Some(false) {
                return false;
            }
        }
        for (&position, &step) in steps.take_while(|&(&position, _)| !by_member && position <= at) {
            let result = step_value(&mut state, step);
            if position == at {
                // A history does not show who holds units, so this excuse is always taken.
                let held = reason == Reason::HeldElsewhere && step.cap().is_some();
                return held || result == Err(Some(reason));
            }
            if result.is_err() {
                return false;
            }
        }
        true
    }

    /// Whether the step passes; `None` if that depends on what is not known.
    fn step_members(&mut self, state: &mut State, step: Step) -> Option<bool> {
        if step == Step::Remove {
            state.generation += 1;
            (state.unmarked, state.members_hash) = (Some(false), 0);
        }
        let Some((member, joins)) = step.member() else {
            return Some(true);
        };
        let mark = self.marks[member];
        let was = (mark.0 == state.generation).then_some(mark.1);
        let was = was.or(state.unmarked);
        for status in [was, Some(joins)] {
            if status != state.unmarked {
                state.members_hash ^= scatter(member as u64, 1 + u64::from(status == Some(true)));
            }
        }
        self.log.push((member, mark));
        self.marks[member] = (state.generation, joins);
        was.map(|was| was != joins)
    }
}

fn learn<T: Copy + PartialEq>(known: &mut Option<T>, told: T) -> Option<()> {
    (*known.get_or_insert(told) == told).then_some(())
}

/// Fails with the reason for a refusal, or with none for an overflow.
fn step_value(state: &mut State, step: Step) -> Result<(), Option<Reason>> {
    if let Step::Require { min, max } = step {
        let outside = state.value.is_some_and(|value| value < min || value > max);
        return (!outside).then_some(()).ok_or(Some(Reason::OutOfRange));
    }
    state.exists = Some(step != Step::Remove);
    if let Some(value) = step.reset() {
        state.value = Some(value);
    } else if let Some(value) = state.value {
        let sum = i128::from(value) + i128::from(step.delta());
        if step.cap().is_some_and(|cap| sum > cap.into()) {
            return Err(Some(Reason::Cap));
        }
        if let Step::Add { delta, floor, .. } = step
            && floor.is_some_and(|floor| delta < 0 && sum < floor.into())
        {
            return Err(Some(Reason::Floor));
        }
        state.value = Some(i64::try_from(sum).map_err(|_| None)?);
    }
    Ok(())
}
