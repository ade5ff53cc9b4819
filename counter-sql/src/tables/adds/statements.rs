//! Chooses and sends the upsert for some increments.

use std::collections::BTreeMap;

use counter_core::{
    Error, ErrorKind, Key, Reading,
    commit::{Failure, Step},
    rules::{Bounds, Increment, Plan},
};

use super::text::{assignments, raising_assignments, raising_upsert, upsert};
use crate::{
    dialect::{
        Bounded, Dialect,
        Input::{Int, LongText},
        Pairs,
    },
    failures::{astray, malformed},
    link::Link,
    statement::{Given, KEY_INPUTS, Statement, in_order, key_with, keyed},
    tables::{
        layout::Layout,
        values::{Upsert, joint_write},
    },
    wire::Cell,
};

/// Fewer keys of one name and period do not pay for a statement of their own.
const SHORTEST_RUN: usize = 64;

/// A counter's value, held units and version.
type Added = (i64, i64, u64);

/// An add that returns readings.
struct Adder {
    /// Does not return the key, which would cost MariaDB a tenth of its time.
    one: Statement<Added>,
    many: Statement<(Key, Added)>,
    /// Also takes bounds, which it checks unless the row is new.
    bounded: Option<Statement<Added>>,
    /// Takes also the most held units and the value to raise to, and returns the raised value.
    raising: Option<Statement<Added>>,
}

pub(crate) struct Adds {
    committing: Adder,
    in_callers: Adder,
    in_bulk: Statement,
    /// Takes a name, a period and a JSON document of ids and deltas.
    in_run: Option<Statement>,
}

impl Adds {
    pub(in crate::tables) fn new(layout: &Layout) -> Self {
        let (dialect, old) = (layout.dialect, layout.names.of("values"));
        let (assignments, may_commit) = (&assignments(layout), layout.may_commit());
        let unless_overflow = dialect
            .adds
            .unless_overflow
            .map(|it| it(&old))
            .unwrap_or_default();
        let in_bulk = |given: &Given| {
            let ([.., value], created) = (given.cells::<4>(), dialect.now);
            let (versions, expects_rows, condition) = ("1", false, "true");
            Upsert {
                value,
                versions,
                created,
                expects_rows,
                condition,
                assignments,
            }
            .text(layout, given)
        };
        let in_run = |pairs: &Pairs, given: &Given| {
            let ([name, period, document], [id, delta]) = (given.cells(), pairs.columns);
            let cells = [name, period, id, delta].map(String::from).into();
            in_bulk(&Given::new(dialect, cells, Some((pairs.table)(document))))
        };
        let [name, period, _] = KEY_INPUTS;
        Self {
            committing: Adder::new(layout, dialect.adds.without_waiting, &may_commit, "", ""),
            in_callers: Adder::new(
                layout,
                "",
                &format!(
                    "{} AND {}",
                    dialect.adds.is_in_transaction.unwrap_or("true"),
                    layout.may_join()
                ),
                &joint_write(&old),
                &unless_overflow,
            ),
            in_bulk: Statement::for_any(dialect, &keyed(&[Int]), in_bulk),
            in_run: dialect.adds.pairs.as_ref().map(|pairs| {
                Statement::for_one(dialect, &[name, period, LongText], |it| in_run(pairs, it))
            }),
        }
    }

    /// Whether one upsert can stand for the plan.
    pub(crate) fn suffice(dialect: &Dialect, plan: &Plan, is_in_callers: bool) -> bool {
        let fits_a_new_row = |it: &Increment| {
            let fits = |bounds: Bounds| {
                (bounds.least..=bounds.most.min(bounds.most_with_held)).contains(&it.delta)
            };
            it.bounds
                .is_none_or(|bounds| dialect.adds.within.is_some() && fits(bounds))
        };
        dialect.inserts.can_return
            && match &*plan.increments {
                [one] => {
                    plan.only_adds()
                        && fits_a_new_row(one)
                        && one.raise.is_none_or(|it| it.is_first)
                }
                // In a caller's transaction, an overflow of one row must not leave another changed.
                _ => plan.is_plain() && !is_in_callers,
            }
    }

    /// Takes the increments of such a plan.
    pub(crate) async fn add(
        &self,
        link: &mut dyn Link,
        increments: &[Increment],
        is_in_callers: bool,
    ) -> Step<Vec<Reading>> {
        let Adder {
            one,
            many,
            bounded,
            raising,
        } = if is_in_callers {
            &self.in_callers
        } else {
            &self.committing
        };
        let cells = increments
            .iter()
            .flat_map(|it| key_with(&it.key, [it.delta, it.versions.into()]));
        let mut cells = Vec::from_iter(cells);
        if many.fitting(link, &cells) < cells.len() {
            let message = "the adds do not fit into one request";
            return Err(Failure::Conflict(Error::new(
                ErrorKind::NotApplied,
                message,
            )));
        }
        let added: Step<Vec<Added>> = match increments {
            [
                Increment {
                    bounds: Some(it),
                    raise,
                    ..
                },
            ] => {
                cells.extend([it.least, it.most, it.most_with_held].map(Cell::Int));
                let raised = raise.iter().flat_map(|raise| [it.most_held, raise.least]);
                cells.extend(raised.map(Cell::Int));
                match raise
                    .map_or(bounded, |_| raising)
                    .as_ref()
                    .ok_or(Failure::Missed)?
                    .send(link, &cells)
                    .await
                {
                    Ok(rows) if rows.is_empty() => return Err(Failure::Missed),
                    Err(Failure::Overflow) => return Err(Failure::Missed),
                    rows => rows?.into_iter().collect(),
                }
            }
            [_] => one.send(link, &cells).await?.into_iter().collect(),
            _ => match many
                .send(link, &cells)
                .await?
                .into_iter()
                .collect::<Step<Vec<_>>>()
            {
                Ok(rows) if rows.is_empty() => Ok(Vec::new()),
                rows => rows.and_then(|rows| in_order(rows, increments.len())),
            },
        };
        let reading = |(value, held, version)| Reading::new(value, version).with_held(held);
        match added {
            Ok(rows) if rows.is_empty() && is_in_callers => Err(Failure::Overflow),
            Ok(rows) if rows.is_empty() => Err(astray()),
            Ok(rows) => Ok(rows.into_iter().map(reading).collect()),
            // The statement has committed, so a strange answer leaves the outcome open.
            Err(failure) => Err(Failure::Lost(failure.into_error())),
        }
    }

    /// `deltas` has each key once, in order.
    pub(crate) async fn add_in_bulk(&self, link: &mut dyn Link, deltas: &[(Key, i64)]) -> Step<()> {
        let (mut scattered, packet_bytes) = (Vec::new(), link.packet_bytes());
        let is_object = link
            .dialect()
            .adds
            .pairs
            .as_ref()
            .is_some_and(|it| it.is_object);
        for run in deltas.chunk_by(|a, b| name_and_period(&a.0) == name_and_period(&b.0)) {
            let in_run = self.in_run.as_ref().filter(|_| run.len() >= SHORTEST_RUN);
            let pairs = run.iter().map(|(key, delta)| (key.id(), delta));
            let document = in_run.map(|_| match is_object {
                true => serde_json::to_string(&BTreeMap::from_iter(pairs)),
                false => serde_json::to_string(&Vec::from_iter(pairs)),
            });
            let document = document.transpose().map_err(malformed)?;
            match in_run
                .zip(document)
                .filter(|(_, it)| it.len() < packet_bytes / 2)
            {
                Some((in_run, document)) => {
                    // Rows are locked in the order of their keys.
                    self.in_bulk
                        .run(link, &std::mem::take(&mut scattered))
                        .await?;
                    let (name, period) = name_and_period(&run[0].0);
                    in_run
                        .run_once(link, &[name, period, &document].map(Cell::Text))
                        .await?;
                }
                None => {
                    scattered.extend(run.iter().flat_map(|(key, delta)| key_with(key, [*delta])))
                }
            }
        }
        self.in_bulk.run(link, &scattered).await.map(drop)
    }
}

impl Adder {
    /// `first` precedes the assignments, and `after` follows those of an add that has no bounds.
    fn new(layout: &Layout, before: &str, condition: &str, first: &str, after: &str) -> Self {
        let (dialect, inputs) = (layout.dialect, keyed(&[Int, Int]));
        let (table, assignments) = (&layout.names.of("values"), &assignments(layout));
        let returning = |upsert: String, key: &str| {
            format!("{before} {upsert} RETURNING {key} value, held, version")
        };
        let text = |given: &Given, assignments: &str, key: &str| {
            returning(upsert(layout, given, condition, assignments), key)
        };
        let bounded = |within: fn(&Bounded<'_>) -> String| {
            Statement::for_one(dialect, &keyed(&[Int; 5]), |given| {
                let [.., least, most, most_with_held] = given.cells::<8>();
                let parts = Bounded {
                    table,
                    assignments: &format!("{first}{assignments}"),
                    delta: &(dialect.inserts.inserted)("value"),
                    bounds: [least, most, most_with_held],
                    and: "",
                };
                text(given, &within(&parts), "")
            })
        };
        let raising = |within: fn(&Bounded<'_>) -> String| {
            Statement::for_one(dialect, &keyed(&[Int; 7]), |given| {
                let [.., delta, _, least, most, most_with_held, most_held, raised] =
                    given.cells::<10>();
                let parts = Bounded {
                    table,
                    assignments: &format!("{first}{}", raising_assignments(layout, given, raised)),
                    delta,
                    bounds: [least, most, most_with_held],
                    and: &format!(" AND {table}.held <= {most_held}"),
                };
                returning(
                    raising_upsert(layout, given, condition, raised, &within(&parts)),
                    "",
                )
            })
        };
        let plain = &format!("{first}{assignments} {after}");
        Self {
            one: Statement::for_one(dialect, &inputs, |it| text(it, plain, "")),
            many: Statement::for_many(dialect, &inputs, |it| text(it, plain, "name, period, id,")),
            bounded: dialect.adds.within.map(bounded),
            raising: dialect.adds.within.map(raising),
        }
    }
}

fn name_and_period(key: &Key) -> (&str, &str) {
    let (name, period, _) = key.parts();
    (name, period)
}
