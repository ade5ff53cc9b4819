//! Locks rows whether or not they exist, by an upsert that changes nothing.

use counter_core::commit::{Step, Wait};

use crate::{
    columns::Columns,
    dialect::{Dialect, Input},
    link::Link,
    statement::{Given, Statement, in_order},
    wire::Cell,
};

/// One thing for each [`Wait`].
pub(crate) struct ByWait<T>([T; 4]);

impl<T> ByWait<T> {
    pub(crate) fn new(make: impl Fn(Wait) -> T) -> Self {
        Self([Wait::Never, Wait::Brief, Wait::Long, Wait::Callers].map(make))
    }

    pub(crate) fn get(&self, wait: Wait) -> &T {
        &self.0[wait as usize]
    }
}

/// Its input is the table's key, `K`, and it returns the key with the rest of the row, `R`.
pub(super) struct Locker<K, R> {
    width: usize,
    upsert: ByWait<Statement<(K, R)>>,
    /// Where the upsert cannot return rows: locks and returns those that exist.
    select: Option<ByWait<Statement<(K, R)>>>,
}

impl<K: Columns + Ord, R: Columns> Locker<K, R> {
    pub(super) fn new(
        dialect: &'static Dialect,
        inputs: &[Input],
        (table, key): (&str, &[&str]),
        upsert: impl Fn(&Given) -> String,
        rest: &str,
    ) -> Self {
        let (locks, can_return) = (&dialect.locks, dialect.inserts.can_return);
        let result = format!("{}, {rest}", key.join(", "));
        let upsert = |wait, given: &Given| match can_return {
            true => format!(
                "{} {} RETURNING {result}",
                (locks.limit_wait)(wait).before,
                upsert(given)
            ),
            false => upsert(given),
        };
        let select = |wait, given: &Given| {
            let (limit, from) = (
                (locks.limit_wait)(wait),
                given.looked_up_in(table, &given.matches(key)),
            );
            let (hint, lock) = (limit.after_select, locks.for_update_of_table);
            format!("SELECT {hint} {result} FROM {from} {lock} {}", limit.after)
        };
        Self {
            width: inputs.len(),
            upsert: ByWait::new(|wait| Statement::for_any(dialect, inputs, |it| upsert(wait, it))),
            select: (!can_return).then(|| {
                ByWait::new(|wait| Statement::for_many(dialect, inputs, |it| select(wait, it)))
            }),
        }
    }

    /// The rows of the sorted keys in `cells`, in their order.
    pub(super) async fn lock(
        &self,
        link: &mut dyn Link,
        wait: Wait,
        cells: &[Cell<'_>],
    ) -> Step<Vec<R>> {
        let (upsert, count) = (self.upsert.get(wait), cells.len() / self.width);
        let Some(select) = self.select.as_ref().map(|it| it.get(wait)) else {
            return in_order(upsert.run(link, cells).await?, count);
        };
        // Only the SELECT can wait less than a second, so it goes first. Not at the caller's
        // isolation, though, where it would lock the gaps of missing rows and invite deadlocks.
        if wait != Wait::Callers
            && let Ok(rows) = in_order(select.run(link, cells).await?, count)
        {
            return Ok(rows);
        }
        upsert.run(link, cells).await?;
        in_order(select.run(link, cells).await?, count)
    }
}
