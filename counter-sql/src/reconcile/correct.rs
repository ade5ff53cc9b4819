//! Adds differences to their counters, and puts their members right.

use std::collections::BTreeMap;

use counter_core::{
    Error, ErrorKind, Key, Reading, Result,
    commit::{Failure, Session, Step, Wait},
    limits::MEMBER_BYTES,
    rules::{self, Effects, Member, Row, Wanted},
};

use super::{
    differences::{Difference, OTHER_WRITES, WrongMember},
    spool::Spool,
};
use crate::{
    Correction,
    dialect::Input::{Int, Text},
    link::Link,
    pool::Pool,
    statement::{KEY, Statement, in_order, key_with, keyed},
    tables::Layout,
    wire::Cell,
};

/// A transaction takes at most this many members of one counter, and few more in all.
pub(super) const MEMBERS_AT_ONCE: u64 = 2_000;

/// What is left to do about one difference. The first step makes the value right, and each step
/// takes a page of the members, so no counter stays locked for long.
pub(super) struct Task {
    pub(super) key: Key,
    missing: i128,
    /// As the look, or else our last step, left them.
    version: u64,
    other_writes: i64,
    page: Vec<WrongMember>,
    /// Where the members after that page start, and how many they are.
    rest: (u64, u64),
    /// What the steps so far have done.
    pub(super) done: Option<Correction>,
}

/// What a step did to a counter.
pub(super) struct Stepped {
    before: i64,
    after: Reading,
    other_writes: i64,
}

impl Task {
    pub(super) fn new(difference: &Difference, members: &mut Spool<WrongMember>) -> Result<Self> {
        let mut task = Self {
            key: difference.key()?,
            missing: difference.missing(),
            version: difference.version,
            other_writes: difference.other_writes,
            page: Vec::new(),
            rest: (difference.position, difference.wrong.count()),
            done: None,
        };
        task.turn_page(members).map(|_| task)
    }

    /// Notes a step, and tells whether another is needed.
    pub(super) fn advance(
        &mut self,
        step: Stepped,
        members: &mut Spool<WrongMember>,
    ) -> Result<bool> {
        let done = self.done.get_or_insert_with(|| Correction {
            key: self.key.clone(),
            before: step.before,
            after: step.after.value(),
            members_added: 0,
            members_removed: 0,
        });
        let added = self.page.iter().filter(|it| it.joined.is_none()).count();
        done.members_added += added as u64;
        done.members_removed += (self.page.len() - added) as u64;
        (self.missing, self.version, self.other_writes) =
            (0, step.after.version(), step.other_writes);
        self.turn_page(members)
    }

    fn turn_page(&mut self, members: &mut Spool<WrongMember>) -> Result<bool> {
        let count = self.rest.1.min(MEMBERS_AT_ONCE);
        if count > 0 {
            self.page = members.page(&mut self.rest.0, count as usize)?;
            self.rest.1 -= count;
        }
        Ok(count > 0)
    }
}

pub(super) fn unfinished(why: &str) -> Error {
    let message = format!("the reconcile is unfinished, and safe to repeat: {why}");
    Error::new(ErrorKind::OutcomeUnknown, message)
}

/// The correction as it would have been at the moment of the look.
pub(super) fn rehearse(difference: &Difference) -> Result<Correction> {
    let key = difference.key()?;
    Ok(Correction {
        before: (difference.value.try_into()).map_err(|_| rules::overflow(&key))?,
        after: difference.true_value,
        members_added: difference.wrong.lacking,
        members_removed: difference.wrong.surplus,
        key,
    })
}

/// Takes a step for each task whose counter has had only joint writes, none of them by a member of
/// its page. It gives `None`, and changes nothing, if there are several and another transaction
/// holds one of them.
pub(super) async fn apply(pool: &Pool, tasks: &[Task]) -> Step<Option<Vec<Option<Stepped>>>> {
    let keys = Vec::from_iter(tasks.iter().map(|it| it.key.clone()));
    let mut session = pool.lease_in_background().await?;
    // Only a lone key waits long: the rows already locked would keep their writers waiting too.
    let several = keys.len() > 1;
    session
        .begin(if several { Wait::Brief } else { Wait::Long })
        .await?;
    let rows = match session.load(&Wanted::Counters(keys)).await {
        Err(Failure::Blocked(_)) if several => return session.rollback().await.map(|()| None),
        locked => locked?.counters,
    };
    let histories = histories(&mut session.link, pool.layout(), tasks).await?;
    let times = times_of_joining(&mut session.link, pool.layout(), tasks, &rows).await?;

    let (mut effects, mut steps, mut times) = (Effects::default(), Vec::new(), &times[..]);
    for ((task, row), history) in tasks.iter().zip(rows).zip(histories) {
        let ((set_version, other_writes, joint_writes), stored, key) =
            (history, row.reading, &task.key);
        let joined;
        (joined, times) = times.split_at(task.page.len());
        // A `set` or a `remove` does not commute with our add, even if `apply_in` made it.
        let is_reset = set_version.max(row.generation) > task.version;
        let members_moved = !task.page.iter().map(|it| &it.joined).eq(joined);
        if is_reset || members_moved || other_writes != task.other_writes {
            effects
                .sweep
                .extend((!stored.exists()).then(|| key.clone()));
            steps.push(None);
            continue;
        }
        let before = stored.value();
        let after = i64::try_from(i128::from(before) + task.missing);
        let after = after.map_err(|_| Failure::Rejected(rules::overflow(key)))?;
        let reading = Reading::new(after, stored.version() + 1).with_held(stored.held());
        let (generation, charged) = (row.generation, 0);
        let corrected = Row {
            reading,
            generation,
            charged,
        };
        effects.counters.push((key.clone(), corrected));
        effects.overwritten.insert(key.clone());
        effects.members.extend(task.page.iter().map(|wrong| {
            let member = Member {
                key: key.clone(),
                generation,
                member: wrong.member.clone(),
            };
            (member, wrong.joined.is_none())
        }));
        steps.push(Some(Stepped {
            before,
            after: reading,
            other_writes: reading.version().cast_signed() - joint_writes,
        }));
    }
    session.store(&effects).await?;
    match session.commit().await {
        // A second try would be harmless, but could not report these corrections.
        Err(Failure::Lost(error)) => Err(Failure::Rejected(unfinished(error.message()))),
        committed => committed.map(|()| Some(steps)),
    }
}

/// For each locked counter: the version of its last `set`, its other writes and its joint ones.
async fn histories(
    link: &mut dyn Link,
    layout: &Layout,
    tasks: &[Task],
) -> Step<Vec<(u64, i64, i64)>> {
    let statement = Statement::<(i64, _)>::for_many(layout.dialect, &keyed(&[Int]), |given| {
        let [.., position] = given.cells::<4>();
        let from = given.looked_up_in(&layout.names.of("values"), &given.matches(&KEY));
        format!(
            "SELECT {position}, t.set_version, {OTHER_WRITES}, COALESCE(t.joint_writes, 0) FROM {from}"
        )
    });
    let cells = Vec::from_iter(
        (0..)
            .zip(tasks)
            .flat_map(|(at, it)| key_with(&it.key, [at])),
    );
    in_order(statement.run(link, &cells).await?, tasks.len())
}

/// One for each member of each page, in order.
async fn times_of_joining(
    link: &mut dyn Link,
    layout: &Layout,
    tasks: &[Task],
    rows: &[Row],
) -> Step<Vec<Option<i64>>> {
    let inputs = keyed(&[Int, Text(MEMBER_BYTES), Int]);
    let statement = Statement::<(i64, i64)>::for_many(layout.dialect, &inputs, |given| {
        let [.., position] = given.cells::<6>();
        let same = given.matches(&["name", "period", "id", "generation", "member_id"]);
        let from = given.looked_up_in(&layout.names.of("members"), &same);
        format!("SELECT {position}, t.joined_ms FROM {from}")
    });
    let (mut cells, mut count) = (Vec::new(), 0);
    for (task, row) in tasks.iter().zip(rows) {
        for wrong in &task.page {
            cells.extend(key_with(&task.key, [row.generation.cast_signed()]));
            cells.extend([Cell::Text(&wrong.member), Cell::Int(count)]);
            count += 1;
        }
    }
    let stored = BTreeMap::from_iter(statement.run(link, &cells).await?);
    Ok((0..count).map(|at| stored.get(&at).copied()).collect())
}
