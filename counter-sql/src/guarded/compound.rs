//! MariaDB's program: a compound statement, put together from only the steps that a plan needs.

use std::{collections::HashMap, sync::Arc};

use counter_core::{
    commit::Step,
    limits::{MEMBER_BYTES, TOKEN_BYTES},
    rules::Plan,
};
use parking_lot::Mutex;

use super::rows::{Applied, kept_readings, life_ms, numbers};
use crate::{
    dialect::{
        Input::{self, Int, LongText, Text},
        mysql::json_table,
    },
    failures::malformed,
    link::Link,
    statement::{Given, KEY, Statement, key_with, keyed},
    tables::{Layout, adds, tokens::digits, values::joint_write},
    wire::Cell,
};

/// A token's outcome is written again for each of its readings.
const MOST_READINGS: usize = 32;
/// InnoDB waits for a lock either not at all or for whole seconds. So we try again after pauses that
/// double, and that come to about 25 ms.
const FIRST_PAUSE_SECONDS: &str = "0.0001";
const PAUSES: u32 = 8;
const MISS: &str = "SIGNAL SQLSTATE '45000'";

/// A plan's tokens, counters, joins, leaves and kept readings.
type Lists<T> = [T; 5];

/// How a list reaches the server. Plain parameters are much faster than a JSON document.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Absent,
    OneRow,
    Document,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    forms: Lists<Form>,
    is_in_callers: bool,
    has_token_of_many_keys: bool,
}

#[derive(Default)]
pub(super) struct Compounds(Mutex<HashMap<Shape, Arc<Statement<Applied>>>>);

fn inputs() -> Lists<Vec<Input>> {
    let (token, member) = (Text(TOKEN_BYTES), keyed(&[Text(MEMBER_BYTES)]));
    [
        vec![token, Text(32), Int],
        keyed(&[Int; 6]),
        member.clone(),
        member,
        keyed(&[Int, Int, Int, token, Text(32), Text(32)]),
    ]
}

fn rows<'a>(plan: &'a Plan, prints: &'a [String], layout: &Layout) -> Lists<Vec<Vec<Cell<'a>>>> {
    let key = |counter: usize| &plan.increments[counter].key;
    let tokens = plan.tokens.iter().zip(prints).map(|(it, print)| {
        let life = Cell::Int(life_ms(it, layout.token_retention));
        vec![Cell::Text(&it.token), Cell::Text(print), life]
    });
    let counters = (0..).zip(&plan.increments);
    let counters = counters.map(|(at, it)| {
        key_with(&it.key, numbers(it))
            .chain([Cell::Int(at)])
            .collect()
    });
    let members = |members: &'a [(usize, String)]| {
        let row = |(at, it): &'a (usize, String)| {
            key_with(key(*at), []).chain([Cell::Text(it)]).collect()
        };
        members.iter().map(row).collect()
    };
    let kept = (0..)
        .zip(kept_readings(plan))
        .map(|(at, (token, it, [before, after]))| {
            let texts = [&*plan.tokens[token].token, before, after].map(Cell::Text);
            key_with(key(it.counter), [it.units, it.versions.into(), at])
                .chain(texts)
                .collect()
        });
    [
        tokens.collect(),
        counters.collect(),
        members(&plan.joins),
        members(&plan.leaves),
        kept.collect(),
    ]
}

impl Compounds {
    pub(super) fn can_apply(plan: &Plan) -> bool {
        plan.tokens
            .iter()
            .all(|it| it.readings.len() <= MOST_READINGS)
    }

    pub(super) async fn run(
        &self,
        link: &mut dyn Link,
        layout: &Layout,
        plan: &Plan,
        is_in_callers: bool,
        applied: &mut Vec<Step<Applied>>,
    ) -> Step<()> {
        let prints = Vec::from_iter(plan.tokens.iter().map(|it| digits(it.fingerprint)));
        let lists = rows(plan, &prints, layout);
        let shape = Shape {
            forms: lists
                .each_ref()
                .map(|rows| match (rows.len(), plan.increments.len()) {
                    (0, _) => Form::Absent,
                    (1, 1) => Form::OneRow,
                    _ => Form::Document,
                }),
            is_in_callers,
            has_token_of_many_keys: plan.tokens.iter().any(|it| it.readings.len() > 1),
        };
        let (mut documents, mut cells) = (Lists::<String>::default(), Vec::new());
        for ((rows, form), document) in lists.iter().zip(shape.forms).zip(&mut documents) {
            match form {
                Form::Absent => {}
                Form::OneRow => cells.extend(&rows[0]),
                Form::Document => {
                    *document = serde_json::to_string(rows).map_err(malformed)?;
                    cells.push(Cell::Text(document));
                }
            }
        }
        cells.push(Cell::Int(plan.tokens.len() as i64));
        cells.push(Cell::Int(plan.leaves.len() as i64));
        let make = || Arc::new(statement(layout, shape));
        let statement = self.0.lock().entry(shape).or_insert_with(make).clone();
        statement.send_into(link, &cells, applied).await
    }
}

fn statement(layout: &Layout, shape: Shape) -> Statement<Applied> {
    let dialect = layout.dialect;
    let all = inputs()
        .into_iter()
        .zip(shape.forms)
        .flat_map(|(inputs, form)| match form {
            Form::Absent => Vec::new(),
            Form::OneRow => inputs,
            Form::Document => vec![LongText],
        });
    Statement::for_one(dialect, &Vec::from_iter(all.chain([Int; 2])), |given| {
        let (mut cells, mut forms) = (given.all().iter().cloned(), shape.forms.into_iter());
        let lists = inputs().map(|inputs| match forms.next()? {
            Form::Absent => None,
            Form::OneRow => Some(Given::new(
                dialect,
                cells.by_ref().take(inputs.len()).collect(),
                None,
            )),
            Form::Document => {
                let columns = (0..inputs.len()).map(dialect.inputs.column).collect();
                Some(Given::new(
                    dialect,
                    columns,
                    Some(json_table(&cells.next()?, &inputs)),
                ))
            }
        });
        let counts = Given::new(dialect, cells.collect(), None);
        transaction(layout, shape, &steps(layout, shape, &lists, counts.cells()))
    })
}

/// Runs the steps all or nothing. `START TRANSACTION` would commit a caller's work.
fn transaction(layout: &Layout, shape: Shape, steps: &str) -> String {
    let start = "BEGIN NOT ATOMIC \
        DECLARE new_value, new_held, new_version, new_generation BIGINT; DECLARE pauses INT DEFAULT 0;";
    // A duplicate member, an overflow, or another condition that has failed.
    let on_miss = "DECLARE EXIT HANDLER FOR 1062, 1690, SQLSTATE '45000'";
    match shape.is_in_callers {
        true => format!(
            "{start} IF @@in_transaction THEN SAVEPOINT counter_store; BEGIN \
             {on_miss} ROLLBACK TO counter_store; \
             DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN \
             IF @@in_transaction THEN ROLLBACK TO counter_store; END IF; RESIGNAL; END; \
             {steps} END; END IF; END"
        ),
        false => format!(
            "{} {start} tries: LOOP BEGIN \
             {on_miss} BEGIN ROLLBACK; SET pauses = -1; END; \
             DECLARE EXIT HANDLER FOR 1205 BEGIN ROLLBACK; IF pauses = {PAUSES} THEN RESIGNAL; END IF; \
             DO SLEEP({FIRST_PAUSE_SECONDS} * (1 << pauses)); SET pauses = pauses + 1; END; \
             START TRANSACTION; {steps} LEAVE tries; END; \
             IF pauses < 0 THEN LEAVE tries; END IF; END LOOP; COMMIT; END",
            layout.dialect.adds.without_waiting
        ),
    }
}

/// The statements of a plan. The last gives the new readings.
fn steps(
    layout: &Layout,
    shape: Shape,
    [new_tokens, counters, joins, leaves, kept]: &Lists<Option<Given>>,
    [token_count, leave_count]: [&str; 2],
) -> String {
    let (dialect, now) = (layout.dialect, layout.dialect.now);
    let [values, members, tokens] = layout.tables(["values", "members", "tokens"]);
    // A locking read sees our own change at any isolation, and starts no snapshot for a caller.
    let lock = dialect.locks.for_update_of_table;
    let is_one_counter = shape.forms[1] == Form::OneRow;
    // A lone counter's new row is in variables, and others are looked up again.
    let [value, held, version, generation] = ["value", "held", "version", "generation"]
        .map(|it| format!("{}{it}", if is_one_counter { "new_" } else { "t." }));
    let with_counter = |given: &Given| match is_one_counter {
        true => String::from_iter(given.rows().map(|rows| format!("FROM {rows}"))),
        false => format!("FROM {}", given.looked_up_in(&values, &given.matches(&KEY))),
    };
    let insert_tokens = format!("INSERT INTO {tokens} (token, fingerprint, outcome, expires_ms)");
    let (empty, mut steps, mut result) = (dialect.empty_text, Vec::new(), None);
    if let Some(given) = new_tokens {
        // A row that exists counts twice. The update takes its lock outright, where a plain insert
        // would share it, and could then deadlock.
        let ([token, print, life], from) = (given.cells(), given.from());
        steps.push(format!(
            "{insert_tokens} SELECT {token}, {print}, {empty}, {now} + {life} {from} \
             ON DUPLICATE KEY UPDATE expires_ms = expires_ms + 1; \
             IF ROW_COUNT() <> {token_count} THEN {MISS}; END IF"
        ));
    }
    if let Some(given) = counters {
        let (condition, joint) = match shape.is_in_callers {
            true => ("true".to_owned(), joint_write(&values)),
            false => (layout.may_commit(), String::new()),
        };
        steps.push(adds::upsert(
            layout,
            given,
            &condition,
            &(joint + &adds::assignments(layout)),
        ));
        let [.., least, most, most_with_held, position] = given.cells::<9>();
        let (mut is_outside, from) = (
            format!("{value} < {least} OR {value} > {most} OR {value} + {held} > {most_with_held}"),
            with_counter(given),
        );
        let mut select = format!("SELECT {position}, {value}, {held}, {version}");
        if is_one_counter {
            steps.push(format!(
                "SELECT value, held, version, generation INTO {value}, {held}, {version}, {generation} \
                 FROM {values} t WHERE {} {lock}",
                given.matches(&KEY)
            ));
            select += " LIMIT 1";
        } else {
            steps.push(format!(
                "SELECT COUNT(*) INTO new_value {from} WHERE {is_outside} {lock}"
            ));
            (is_outside, select) = ("new_value > 0".into(), format!("{select} {from} {lock}"));
        }
        steps.push(format!("IF {is_outside} THEN {MISS}; END IF"));
        result = Some(select);
    }
    if let Some(given) = joins {
        let ([.., member], key) = (given.cells::<4>(), given.list(3));
        steps.push(format!(
            "INSERT INTO {members} (name, period, id, generation, member_id, joined_ms) \
             SELECT {key}, {generation}, {member}, {now} {} {lock}",
            with_counter(given)
        ));
    }
    if let Some(given) = leaves {
        let [name, period, id, member] = given.cells();
        let is_it = format!(
            "m.name = {name} AND m.period = {period} AND m.id = {id} \
             AND m.generation = {generation} AND m.member_id = {member}"
        );
        let from = match given.rows() {
            Some(_) => format!(
                "{} STRAIGHT_JOIN {members} m FORCE INDEX (PRIMARY) ON",
                with_counter(given)
            ),
            None => format!("FROM {members} m FORCE INDEX (PRIMARY) WHERE"),
        };
        steps.push(format!(
            "DELETE m {from} {is_it}; IF ROW_COUNT() <> {leave_count} THEN {MISS}; END IF"
        ));
    }
    if let Some(given) = kept {
        let [.., units, versions, position, token, before, after] = given.cells::<9>();
        let order = String::from_iter(
            shape
                .has_token_of_many_keys
                .then(|| format!("ORDER BY {position}")),
        );
        steps.push(format!(
            "{insert_tokens} SELECT {token}, {empty}, \
             CONCAT({before}, {value} - {units}, ',', {held}, ',', {version} - {versions}, {after}), 0 {} {order} {lock} \
             ON DUPLICATE KEY UPDATE outcome = CONCAT({tokens}.outcome, VALUES(outcome))",
            with_counter(given)
        ));
    }
    steps
        .into_iter()
        .chain(result)
        .map(|it| it + "; ")
        .collect()
}
