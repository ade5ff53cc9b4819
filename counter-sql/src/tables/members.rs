//! Who has been counted in which counter.

use std::collections::{BTreeMap, BTreeSet};

use counter_core::{
    commit::{Step, Wait},
    limits::MEMBER_BYTES,
    rules::Member,
};

use super::layout::{Layout, Table, key_columns};
use crate::{
    columns::{Columns, Cursor},
    dialect::Input::{Int, Text},
    failures::malformed,
    link::Link,
    statement::{Given, Statement, key_with, keyed},
    wire::Cell,
};

pub(super) const TABLE: Table = Table {
    suffix: "members",
    int_column: "joined_ms",
    definition: |dialect, names| {
        let (key, types) = (key_columns(dialect), &dialect.definitions);
        let (int, member) = (types.int, (types.text)(MEMBER_BYTES));
        format!(
            "CREATE TABLE IF NOT EXISTS {} (
    {key},
    generation {int} NOT NULL,
    member_id {member},
    joined_ms {int} NOT NULL,
    PRIMARY KEY (name, period, id, generation, member_id)
){};\n",
            names.of("members"),
            types.options
        )
    },
};

const MEMBER_KEY: [&str; 5] = ["name", "period", "id", "generation", "member_id"];
/// The condition that the member `m` counts in the counter `t`.
pub(crate) const COUNTS: &str =
    "t.name = m.name AND t.period = m.period AND t.id = m.id AND t.generation = m.generation";

/// From the columns of its primary key.
impl Columns for Member {
    fn read(row: &mut Cursor<'_>) -> Step<Self> {
        let (key, generation, member) = row.take()?;
        Ok(Self {
            key,
            generation,
            member,
        })
    }
}

/// Each statement but `delete` takes a member and a number.
pub(crate) struct Members {
    /// Gives the number and the time of joining.
    find: Statement<(u64, i64)>,
    lock: Statement<(u64, i64)>,
    /// The number is how many it gives at most.
    after: Statement<Member>,
    /// The number is 1 for a member, and 0 for a placeholder, which has no time.
    write: Statement,
    delete: Statement,
}

impl Members {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, members) = (layout.dialect, layout.names.of("members"));
        let inputs = keyed(&[Int, Text(MEMBER_BYTES), Int]);
        let find = |given: &Given| {
            let ([.., number], same) = (given.cells::<6>(), given.matches(&MEMBER_KEY));
            format!(
                "SELECT {number}, t.joined_ms FROM {}",
                given.looked_up_in(&members, &same)
            )
        };
        let lock = |given: &Given| format!("{} {}", find(given), dialect.locks.for_update_of_table);
        let write = |given: &Given| {
            let ([.., number], [joined]) = (given.cells::<6>(), dialect.inserted(["joined_ms"]));
            let rows = format!(
                "SELECT {}, {number} * {} {}",
                given.list(5),
                dialect.now,
                given.from()
            );
            let keep = format!(
                "joined_ms = CASE WHEN {joined} = 0 THEN {members}.joined_ms ELSE {joined} END"
            );
            dialect.upsert(&members, &MEMBER_KEY, "joined_ms", &rows, &keep)
        };
        let after = |given: &Given| {
            let ([.., member, limit], same) = (given.cells::<6>(), given.matches(&MEMBER_KEY[..4]));
            format!(
                "SELECT {} FROM {members} t WHERE {same} AND member_id > {member} ORDER BY member_id LIMIT {limit}",
                MEMBER_KEY.join(", ")
            )
        };
        Self {
            after: Statement::for_one(dialect, &inputs, after),
            find: Statement::for_many(dialect, &inputs, find),
            lock: Statement::for_many(dialect, &inputs, lock),
            write: Statement::for_any(dialect, &inputs, write),
            delete: Statement::delete(dialect, &inputs[..5], &members, &MEMBER_KEY),
        }
    }

    pub(super) async fn load(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        wanted: &[Member],
    ) -> Step<BTreeSet<Member>> {
        let numbered = cells_with(wanted.iter().zip(0..));
        let needs_placeholders = wait == Wait::Callers && link.dialect().locks.needs_placeholders;
        let found = if needs_placeholders {
            self.write
                .run(link, &cells_with(wanted.iter().map(|it| (it, 0))))
                .await?;
            self.lock.run(link, &numbered).await?
        } else {
            self.find.run(link, &numbered).await?
        };
        let member = |(index, _)| wanted.get(index as usize).cloned();
        let stored = found
            .into_iter()
            .filter(|(_, joined)| *joined != 0)
            .map(member);
        let stored: BTreeSet<_> = stored
            .collect::<Option<_>>()
            .ok_or_else(|| malformed("set of members"))?;
        if needs_placeholders {
            self.delete(link, wanted.iter().filter(|it| !stored.contains(it)))
                .await?;
        }
        Ok(stored)
    }

    pub(super) async fn after(
        &self,
        link: &mut dyn Link,
        after: &Member,
        limit: usize,
    ) -> Step<BTreeSet<Member>> {
        let cells = cells_with([(after, limit as i64)].into_iter());
        self.after
            .run_once(link, &cells)
            .await
            .map(BTreeSet::from_iter)
    }

    pub(super) async fn store(
        &self,
        link: &mut dyn Link,
        changes: &BTreeMap<Member, bool>,
    ) -> Step<()> {
        let (joined, left): (Vec<_>, Vec<_>) = changes.keys().partition(|it| changes[it]);
        self.write
            .run(link, &cells_with(joined.into_iter().map(|it| (it, 1))))
            .await?;
        self.delete(link, left.into_iter()).await
    }

    pub(crate) fn delete<'a>(
        &'a self,
        link: &'a mut dyn Link,
        members: impl Iterator<Item = &'a Member>,
    ) -> impl Future<Output = Step<()>> + Send + 'a {
        let cells = Vec::from_iter(members.flat_map(cells_of));
        async move { self.delete.run(link, &cells).await.map(drop) }
    }
}

fn cells_of(member: &Member) -> impl Iterator<Item = Cell<'_>> {
    key_with(&member.key, [member.generation.cast_signed()]).chain([Cell::Text(&member.member)])
}

fn cells_with<'a>(members: impl Iterator<Item = (&'a Member, i64)>) -> Vec<Cell<'a>> {
    let cells = |(member, number)| cells_of(member).chain([Cell::Int(number)]);
    members.flat_map(cells).collect()
}
