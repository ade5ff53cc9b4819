//! The text of MariaDB's program for batches, and what it shares with the one for chunks.

use super::compound_quotas::{raise, write_reservations};
use crate::{
    dialect::{Dialect, Input, mysql::json_table},
    statement::{Given, KEY},
    tables::{Layout, adds, holds::HOLD_KEY, values::joint_write},
};

pub(super) const MISS: &str = "SIGNAL SQLSTATE '45000'";
const START: &str = "BEGIN NOT ATOMIC \
    DECLARE new_value, new_held, new_version, new_generation BIGINT;";
/// An overflow, or a condition that has failed.
const ON_MISS: &str = "DECLARE EXIT HANDLER FOR 1690, SQLSTATE '45000'";

/// A plan's tokens, counters, joins, leaves, draws, kept readings and reservations.
pub(super) type Lists<T> = [T; 7];

/// How a list reaches the server. Plain parameters are much faster than a JSON document.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Form {
    Absent,
    OneRow,
    Document,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) forms: Lists<Form>,
    pub(super) is_in_callers: bool,
    pub(super) has_token_of_many_keys: bool,
    /// The rows of counters and of kept readings then end with more numbers.
    pub(super) is_for_quotas: bool,
    pub(super) raises: bool,
}

impl Shape {
    pub(super) fn has_draws(self) -> bool {
        self.forms[4] != Form::Absent
    }
}

/// The rows of the JSON document in this cell.
pub(super) fn document(dialect: &'static Dialect, cell: &str, inputs: &[Input]) -> Given {
    let columns = (0..inputs.len()).map(dialect.inputs.column).collect();
    Given::new(dialect, columns, Some(json_table(cell, inputs)))
}

/// Misses unless the statement before it has changed this many rows.
pub(super) fn counted(count: &str) -> String {
    format!("; IF ROW_COUNT() <> {count} THEN {MISS}; END IF")
}

/// Runs the steps in a transaction of their own, which fails at once if it meets a lock.
pub(super) fn committing(layout: &Layout, steps: &str) -> String {
    // `START TRANSACTION` would commit whatever an earlier try had left open.
    // A backup holds commits up for a moment, and a commit that fails is in doubt.
    format!(
        "{} {START} BEGIN {ON_MISS} ROLLBACK; \
         DECLARE EXIT HANDLER FOR 1205 BEGIN ROLLBACK; RESIGNAL; END; \
         ROLLBACK; START TRANSACTION; {steps} END; \
         SET STATEMENT lock_wait_timeout = 1 FOR COMMIT; END",
        layout.dialect.adds.without_waiting
    )
}

/// Ends an insert, so that each row which exists already counts twice in `ROW_COUNT()`.
/// The update takes its lock outright, where a plain insert would share it, and could then deadlock.
fn counting_duplicates(table: &str, time: &str) -> String {
    format!("ON DUPLICATE KEY UPDATE {time} = {table}.{time} + 1")
}

fn insert_tokens(layout: &Layout) -> String {
    let tokens = layout.names.of("tokens");
    format!("INSERT INTO {tokens} (token, fingerprint, outcome, expires_ms)")
}

/// Runs the steps all or nothing. `counts` are those of the tokens, joins, leaves and draws, and the
/// `ROW_COUNT()` for the reservations.
pub(super) fn program(
    layout: &Layout,
    shape: Shape,
    lists: &Lists<Option<Given>>,
    counts: [&str; 5],
) -> String {
    let (dialect, steps) = (layout.dialect, steps(layout, shape, lists, counts));
    let (lock_tokens, are_unused) = match &lists[0] {
        Some(given) => {
            let ([token, print, life], empty, now) =
                (given.cells(), dialect.empty_text, dialect.now);
            let insert = format!(
                "{} SELECT {token}, {print}, {empty}, {now} + {life} {} {};",
                insert_tokens(layout),
                given.from(),
                counting_duplicates(&layout.names.of("tokens"), "expires_ms")
            );
            (insert, format!("ROW_COUNT() = {}", counts[0]))
        }
        None => (String::new(), "true".to_owned()),
    };
    // The upsert of one counter checks this itself. But tokens are written before it, and a caller's
    // SQL mode may let an upsert of several store a 0 for the floor that it does not find.
    let is_at_home = match lists[0].is_some() || shape.forms[1] == Form::Document {
        true => format!("EXISTS ({})", layout.select_if_this_store()),
        false => "true".to_owned(),
    };
    match shape.is_in_callers {
        // `START TRANSACTION` would commit the caller's work. A miss keeps the counters' locks, so
        // it must keep the tokens' too, or the locked path would take them in the wrong order.
        true => format!(
            "{START} IF @@in_transaction AND {is_at_home} THEN {lock_tokens} IF {are_unused} THEN \
             SAVEPOINT counter_store; BEGIN {ON_MISS} ROLLBACK TO counter_store; \
             DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN \
             IF @@in_transaction THEN ROLLBACK TO counter_store; END IF; RESIGNAL; END; \
             {steps} END; END IF; END IF; END"
        ),
        false => committing(
            layout,
            &format!("{lock_tokens} IF NOT ({are_unused}) THEN {MISS}; END IF; {steps}"),
        ),
    }
}

/// The statements that follow the locks on tokens. The last give the new readings.
fn steps(
    layout: &Layout,
    shape: Shape,
    [
        new_tokens,
        counters,
        joins,
        leaves,
        draws,
        kept,
        reservations,
    ]: &Lists<Option<Given>>,
    [
        token_count,
        join_count,
        leave_count,
        draw_count,
        reservation_rows,
    ]: [&str; 5],
) -> String {
    let (dialect, now) = (layout.dialect, layout.dialect.now);
    let [values, members, tokens, holds] = layout.tables(["values", "members", "tokens", "holds"]);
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
    // A draw is in a transaction of ours, where a plain read sees the latest commit.
    let with_hold = |given: &Given, writer: &str| {
        format!(
            "{} LEFT JOIN {holds} h ON h.writer = {writer} \
             AND h.name = t.name AND h.period = t.period AND h.id = t.id",
            with_counter(given)
        )
    };
    let (drawn_value, drawn_held) = (
        "t.value + COALESCE(h.drawn, 0)",
        "t.held - COALESCE(h.units, 0)",
    );
    let outside = |given: &Given, value: &str, held: &str| {
        let [.., least, most, most_with_held] = given.cells::<8>();
        format!("{value} < {least} OR {value} > {most} OR {value} + {held} > {most_with_held}")
    };
    let (insert_tokens, mut steps, mut results) = (insert_tokens(layout), Vec::new(), Vec::new());
    if let Some(given) = counters {
        let (condition, joint) = match shape.is_in_callers {
            true => (layout.may_join(), joint_write(&values)),
            false => (layout.may_commit(), String::new()),
        };
        let [.., position] = given.cells::<9>();
        let (mut is_outside, from) = (outside(given, &value, &held), with_counter(given));
        let mut if_it_exists = "value";
        if shape.is_for_quotas {
            let [.., added, must_exist, least_held, most_held] = given.cells::<13>();
            steps.push(adds::upsert_with_held(
                layout,
                given,
                &condition,
                &joint,
                [added, must_exist],
            ));
            is_outside += &format!(" OR {held} < {least_held} OR {held} > {most_held} OR ");
            is_outside += if is_one_counter {
                "new_value IS NULL"
            } else {
                "t.created_ms IS NULL"
            };
            if_it_exists = "CASE WHEN created_ms IS NOT NULL THEN value END";
        } else {
            steps.push(adds::upsert(
                layout,
                given,
                &condition,
                &(joint + &adds::assignments(layout)),
            ));
        }
        let mut select = format!("SELECT {position}, {value}, {held}, {version}");
        if is_one_counter {
            steps.push(format!(
                "SELECT {if_it_exists}, held, version, generation INTO {value}, {held}, {version}, {generation} \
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
        results.push(select);
    }
    if let Some(given) = joins {
        let ([.., member], key) = (given.cells::<4>(), given.list(3));
        steps.push(format!(
            "INSERT INTO {members} (name, period, id, generation, member_id, joined_ms) \
             SELECT {key}, {generation}, {member}, {now} {} {lock} {}{}",
            with_counter(given),
            counting_duplicates(&members, "joined_ms"),
            counted(join_count)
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
        steps.push(format!("DELETE m {from} {is_it}{}", counted(leave_count)));
    }
    if let Some(given) = reservations {
        steps.push(write_reservations(layout, given) + &counted(reservation_rows));
    }
    if let Some(given) = draws {
        let ([.., delta], [.., position, writer]) = (given.cells::<4>(), given.cells::<10>());
        let rows = format!(
            "SELECT {}, {writer}, 0, {delta} {}",
            given.list(3),
            given.from()
        );
        let (from, is_outside) = (
            with_hold(given, writer),
            outside(given, drawn_value, drawn_held),
        );
        // An update through a join would make a temporary table on disk.
        let draw = format!("drawn = {holds}.drawn + VALUES(drawn)");
        steps.push(dialect.upsert(&holds, &HOLD_KEY, "units, drawn", &rows, &draw));
        steps.push(format!(
            "SELECT COUNT(*) INTO new_value {from} JOIN {} m ON m.id = 1 \
             WHERE {} AND h.drawn <= h.units AND NOT ({is_outside}); \
             IF new_value <> {draw_count} THEN {MISS}; END IF",
            layout.names.of("meta"),
            layout.may_commit()
        ));
        results.push(format!(
            "SELECT {position}, {drawn_value}, {drawn_held}, t.version {from}"
        ));
    }
    if let Some(given) = kept {
        let (from, value, held, lock) = match shape.has_draws() {
            true => (
                with_hold(given, given.cells::<12>()[11]),
                drawn_value,
                drawn_held,
                "",
            ),
            false => (with_counter(given), &*value, &*held, lock),
        };
        let [
            ..,
            units,
            versions,
            position,
            before,
            after,
            token,
            print,
            life,
        ] = given.cells::<11>();
        let (value, held) = match given.all() {
            [.., least, added] if shape.is_for_quotas => (
                format!("GREATEST({value} - {units}, {least})"),
                format!("{held} - {added}"),
            ),
            _ => (format!("{value} - {units}"), held.to_owned()),
        };
        let on_duplicate = match new_tokens {
            Some(_) => format!(
                "ON DUPLICATE KEY UPDATE outcome = CONCAT({tokens}.outcome, VALUES(outcome))"
            ),
            None => counting_duplicates(&tokens, "expires_ms") + &counted(token_count),
        };
        let order = String::from_iter(
            shape
                .has_token_of_many_keys
                .then(|| format!("ORDER BY {position}")),
        );
        steps.push(format!(
            "{insert_tokens} SELECT {token}, {print}, \
             CONCAT({before}, {value}, ',', {held}, ',', {version} - {versions}, {after}), \
             {now} + {life} {from} {order} {lock} {on_duplicate}"
        ));
    }
    let raised = counters.as_ref().filter(|_| shape.raises);
    steps
        .into_iter()
        .chain(results)
        .chain(raised.map(|it| raise(layout, it)))
        .map(|it| it + "; ")
        .collect()
}
