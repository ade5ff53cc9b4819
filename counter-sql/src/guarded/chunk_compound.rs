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
    let ([.., units, _, least, most], now) = (given.cells::<8>(), dialect.now);
    let rows = format!("SELECT {}, 0 {}", given.list(4), given.from());
    let lock = dialect.upsert(
        &holds,
        &HOLD_KEY,
        "units",
        &rows,
        &format!("units = {holds}.units"),
    );
    // The counters' rows exist by now. An update through a join would make a temporary table on disk.
    let changes = format!(
        "SELECT {}, COALESCE(t.drawn, 0), {units} - t.units, COALESCE(t.drawn, 0) > 0 OR t.units <> {units}, \
         0, CASE WHEN t.drawn > 0 THEN {now} END, 0 FROM {} WHERE true",
        given.list(3),
        given.looked_up_in(&holds, &given.matches(&HOLD_KEY))
    );
    let sums =
        ["value", "held", "version"].map(|it| format!("{it} = {values}.{it} + VALUES({it}), "));
    let assignments =
        sums.concat() + &format!("created_ms = COALESCE({values}.created_ms, VALUES(created_ms))");
    let columns = "value, held, version, generation, created_ms, updated_ms";
    let exchange = dialect.upsert(&values, &KEY, columns, &changes, &assignments);
    let counter = given.looked_up_in(&values, &given.matches(&KEY));
    format!(
        "{lock}; {exchange}; \
         SELECT COUNT(*) INTO new_value FROM {counter} \
         WHERE t.value + t.held < {least} OR t.value + t.held > {most} OR (t.created_ms IS NULL AND t.held = 0); \
         IF new_value > 0 THEN {MISS}; END IF; \
         {}; DELETE t FROM {} WHERE t.units = 0;",
        holds::write(layout, given),
        given.looked_up_in(&holds, &given.matches(&HOLD_KEY))
    )
}
