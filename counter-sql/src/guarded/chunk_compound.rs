//! MariaDB's program for a chunk.

use counter_core::{
    commit::Step,
    rules::{NextChunk, Plan},
    settle::WriterId,
};

use super::{
    compound_text::{MISS, committing, counted, document},
    rows::{Applied, hold_numbers},
};
use crate::{
    dialect::Input::{Int, LongText},
    failures::malformed,
    link::Link,
    statement::{Given, KEY, Statement, key_with, keyed},
    tables::{
        Layout, adds,
        holds::{self, HOLD_KEY},
        writers,
    },
    wire::Cell,
};

pub(super) struct ChunkCompound {
    without_holds: Statement<Applied>,
    with_holds: Statement<Applied>,
}

impl ChunkCompound {
    pub(super) fn new(layout: &Layout) -> Self {
        let statement = |has_holds| {
            let inputs = [Int, Int, Int, LongText, LongText];
            Statement::for_one(layout.dialect, &inputs, |it| program(layout, it, has_holds))
        };
        Self {
            without_holds: statement(false),
            with_holds: statement(true),
        }
    }

    pub(super) async fn run(
        &self,
        link: &mut dyn Link,
        plan: &Plan,
        (writer, chunk): (WriterId, &NextChunk),
        applied: &mut Vec<Step<Applied>>,
    ) -> Step<()> {
        let counters = (0..).zip(&plan.increments);
        let counters = counters
            .map(|(at, it)| Vec::from_iter(key_with(&it.key, [it.delta, it.versions.into(), at])));
        let holds = chunk.holds.iter().map(|it| {
            let hold = key_with(
                &plan.increments[it.counter].key,
                [writer.get().cast_signed()],
            );
            Vec::from_iter(hold.chain(hold_numbers(it).map(Cell::Int)))
        });
        let [counters, holds] = [Vec::from_iter(counters), holds.collect()]
            .map(|it| serde_json::to_string(&it).map_err(malformed));
        let (counters, holds) = (counters?, holds?);
        let [id, number, tag] = writers::advance_cells(writer, chunk);
        let cells = [id, number, tag, Cell::Text(&counters), Cell::Text(&holds)];
        let statement = match chunk.holds.is_empty() {
            true => &self.without_holds,
            false => &self.with_holds,
        };
        statement.send_into(link, &cells, applied).await
    }
}

fn program(layout: &Layout, given: &Given, has_holds: bool) -> String {
    let (dialect, [id, number, tag, counters, holds]) = (layout.dialect, given.cells());
    let counters = document(dialect, counters, &keyed(&[Int; 3]));
    let [.., position] = counters.cells::<6>();
    let hold_steps =
        has_holds.then(|| replace_holds(layout, &document(dialect, holds, &keyed(&[Int; 5]))));
    let steps = format!(
        "{}{}; {}; {} SELECT {position}, CASE WHEN t.created_ms IS NOT NULL THEN t.value END, t.held, t.version FROM {};",
        writers::advance(layout, [id, number, tag]),
        counted("1"),
        adds::upsert_or_lock(layout, &counters, &layout.may_commit()),
        hold_steps.unwrap_or_default(),
        counters.looked_up_in(&layout.names.of("values"), &counters.matches(&KEY))
    );
    committing(layout, &steps)
}

/// It first locks each hold, making a row of no units where there is none.
fn replace_holds(layout: &Layout, given: &Given) -> String {
    let (dialect, [values, holds]) = (layout.dialect, layout.tables(["values", "holds"]));
    let ([.., writer, units, _, least, most], now) = (given.cells::<8>(), dialect.now);
    let rows = format!("SELECT {}, 0 {}", given.list(4), given.from());
    let lock = dialect.upsert(
        &holds,
        &HOLD_KEY,
        "units",
        &rows,
        &format!("units = {holds}.units"),
    );
    let counter = given.looked_up_in(&values, &given.matches(&KEY));
    format!(
        "{lock}; \
         UPDATE {counter} STRAIGHT_JOIN {holds} h FORCE INDEX (PRIMARY) ON h.writer = {writer} \
         AND h.name = t.name AND h.period = t.period AND h.id = t.id \
         SET t.value = t.value + COALESCE(h.drawn, 0), t.held = t.held - h.units + {units}, \
         t.version = t.version + (COALESCE(h.drawn, 0) > 0 OR h.units <> {units}), \
         t.created_ms = COALESCE(t.created_ms, CASE WHEN h.drawn > 0 THEN {now} END); \
         SELECT COUNT(*) INTO new_value FROM {counter} \
         WHERE t.value + t.held < {least} OR t.value + t.held > {most} OR (t.created_ms IS NULL AND t.held = 0); \
         IF new_value > 0 THEN {MISS}; END IF; \
         {}; DELETE t FROM {} WHERE t.units = 0;",
        holds::write(layout, given),
        given.looked_up_in(&holds, &given.matches(&HOLD_KEY))
    )
}
