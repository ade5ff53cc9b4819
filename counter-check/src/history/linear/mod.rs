//! Linearizability of one key.
//!
//! Finding an order is usually quick. Ruling out every order of a long history is not, so when the
//! search stalls, it looks for a short stretch that has no order whatever came before it.

mod model;
mod plan;
mod search;

use model::State;
pub use model::scatter;
use plan::{Plan, Role, Task};
use search::{Finding, Search};

use super::{
    Judge, Time, Verdict, bounds,
    track::{NEVER, Op, Track},
};

/// Dead ends with no progress, after which the search counts as stalled.
const STALL_STEPS: u64 = 20_000;
/// The most calls on each side of a stall that a stretch takes in.
const WIDEST_REACH: usize = 1_024;

pub fn check(judge: &Judge, track: &Track) -> Verdict {
    let losable = || track.ops.iter().filter(|op| op.is_losable(judge.loss));
    let mut crashes: Vec<Time> = losable().map(|op| op.life.crash).collect();
    let mut tasks: Vec<Task> = track.ops.iter().filter_map(Task::new).collect();
    if crashes.is_empty() {
        return decide(judge, track, tasks, State::ABSENT);
    }

    // Each stretch between crashes starts from any value. Bounds keep that value honest.
    crashes.sort_unstable();
    crashes.dedup();
    let (mut from, mut state) = (0, State::ABSENT);
    let stretches = crashes.into_iter().chain([NEVER]).map(|crash| {
        let verdict = decide(judge, track, narrow(&tasks, from, crash), state);
        for task in &mut tasks {
            if task.op.life.crash == crash && task.op.is_losable(judge.loss) && task.op.writes() {
                task.role = Role::Optional;
            }
        }
        (from, state) = (crash.saturating_add(1), State::ANY);
        verdict
    });
    Verdict::all(
        [bounds::check(judge, track, 0)]
            .into_iter()
            .chain(stretches),
    )
}

/// `None` if the budget runs out.
pub fn has_order(judge: &Judge, track: &Track) -> Option<bool> {
    let tasks: Vec<Task> = track.ops.iter().filter_map(Task::new).collect();
    match search(judge, track, &tasks, State::ABSENT, u64::MAX) {
        Finding::OutOfSteps => None,
        finding => Some(finding == Finding::Order),
    }
}

fn decide(judge: &Judge, track: &Track, tasks: Vec<Task>, state: State) -> Verdict {
    let mut search = Search::new(Plan::new(track, &tasks), state);
    let (mut examined, mut bounds_hold) = (None, false);
    loop {
        let reached = search.reached;
        let finding = judge.budget.lend(STALL_STEPS, |steps| search.run(steps));
        let is_spent = judge.budget.is_spent();
        match finding {
            Finding::Order => return Verdict::Holds,
            Finding::NoOrder if judge.terse => {
                return witness(judge, track, &tasks, search.reached);
            }
            Finding::OutOfSteps if search.reached > reached && !is_spent => continue,
            _ => {}
        }
        if !bounds_hold && let violated @ Verdict::Violated(_) = bounds::check(judge, track, 0) {
            return violated;
        }
        bounds_hold = true;
        if examined.replace(search.reached) != Some(search.reached)
            && let Some(stretch) = stretch_with_no_order(judge, track, &tasks, search.reached)
        {
            let stretch = shrink(judge, track, stretch, State::ANY);
            return witness(judge, track, &stretch, search.reached);
        }
        if finding == Finding::NoOrder {
            let prefix = narrow(&tasks, 0, search.reached);
            let suffices =
                self::search(judge, track, &prefix, state, STALL_STEPS) == Finding::NoOrder;
            let tasks = if suffices { prefix } else { tasks.clone() };
            return witness(
                judge,
                track,
                &shrink(judge, track, tasks, state),
                search.reached,
            );
        }
        if is_spent {
            return Verdict::Undecided(track.key.clone());
        }
    }
}

fn search(judge: &Judge, track: &Track, tasks: &[Task], state: State, most: u64) -> Finding {
    let mut search = Search::new(Plan::new(track, tasks), state);
    judge.budget.lend(most, |steps| search.run(steps))
}

/// The calls within `from..=to`. Writes that may fall on either side of an edge become optional.
fn narrow<'t>(tasks: &[Task<'t>], from: Time, to: Time) -> Vec<Task<'t>> {
    let begun = tasks.iter().take_while(|task| task.op.start <= to);
    let keep = |task: &Task<'t>| match task.op.start >= from && task.end() <= to {
        true => Some(*task),
        false => task.with_role(Role::Optional),
    };
    let overlapping = begun.filter(|task| task.end() >= from);
    overlapping.filter_map(keep).collect()
}

fn stretch_with_no_order<'t>(
    judge: &Judge,
    track: &Track,
    tasks: &[Task<'t>],
    stall: Time,
) -> Option<Vec<Task<'t>>> {
    let middle = tasks.partition_point(|task| task.op.start <= stall);
    let reaches = (1..=WIDEST_REACH.ilog2()).map(|power| 1 << power);
    let reaches = reaches.take_while(|&reach| reach <= 2 * tasks.len());
    let mut stretches = reaches.map(|reach: usize| {
        let from = tasks[middle.saturating_sub(reach)].op.start;
        let to = tasks.get(middle + reach).map_or(NEVER, |t| t.op.start);
        narrow(tasks, from, to)
    });
    stretches.find(|tasks| search(judge, track, tasks, State::ANY, STALL_STEPS) == Finding::NoOrder)
}

/// Silences as many answers as it can while there is still no order.
fn shrink<'t>(
    judge: &Judge,
    track: &Track,
    mut tasks: Vec<Task<'t>>,
    state: State,
) -> Vec<Task<'t>> {
    // Its own allowance, so that a verdict never depends on the wish for a tidy witness.
    let mut allowance: u64 = if judge.terse { 0 } else { 50 * STALL_STEPS };
    let heard = |tasks: &[Task]| tasks.iter().filter(|t| t.role == Role::Heard).count();
    let mut width = heard(&tasks).div_ceil(2);
    while width > 0 {
        let mut first = 0;
        while first < heard(&tasks) && allowance > tasks.len() as u64 {
            let mut ranks = 0..;
            let mut silence = |task: &Task<'t>| {
                let rank = (task.role == Role::Heard).then(|| ranks.next()).flatten();
                match rank.is_some_and(|rank| (first..first + width).contains(&rank)) {
                    true => task.with_role(Role::Silent),
                    false => Some(*task),
                }
            };
            let trial: Vec<Task> = tasks.iter().filter_map(&mut silence).collect();
            let mut steps = STALL_STEPS;
            let finding = Search::new(Plan::new(track, &trial), state).run(&mut steps);
            allowance = allowance.saturating_sub(STALL_STEPS - steps + trial.len() as u64);
            match finding {
                Finding::NoOrder => tasks = trial,
                _ => first += width,
            }
        }
        width /= 2;
    }
    tasks
}

/// The answers that clash, nearest to the stall first, and then the writes around them.
fn witness(judge: &Judge, track: &Track, tasks: &[Task], stall: Time) -> Verdict {
    let with_role = |role| tasks.iter().filter(move |t| t.role == role).map(|t| t.op);
    let mut heard: Vec<&Op> = with_role(Role::Heard).collect();
    heard.sort_by_key(|op| op.end.abs_diff(stall));
    let last = heard.iter().map(|op| op.end).max().unwrap_or(NEVER);
    let mut writes: Vec<&Op> = with_role(Role::Silent)
        .chain(with_role(Role::Optional))
        .collect();
    writes.retain(|op| op.start <= last);
    writes.sort_by_key(|op| op.start.abs_diff(stall));
    let mut summary = format!("no order of the calls on {} explains ", track.key);
    summary += &match heard[..] {
        [op] => format!("the answer at {}", op.end),
        [_, _] | [_, _, _] | [_, _, _, _] => {
            let mut ends: Vec<Time> = heard.iter().map(|op| op.end).collect();
            ends.sort_unstable();
            let ends: Vec<String> = ends.iter().map(Time::to_string).collect();
            format!("the answers at {}", ends.join(" and "))
        }
        _ => format!("the answers up to {stall}"),
    };
    judge.violated(summary, heard.into_iter().chain(writes))
}
