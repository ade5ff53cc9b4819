//! The text of MariaDB's program.

use crate::{
    statement::{Given, KEY},
    tables::{Layout, adds, values::joint_write},
};

/// InnoDB waits for a lock either not at all or for whole seconds. So we try again after pauses that
/// double, and that come to about 25 ms.
const FIRST_PAUSE_SECONDS: &str = "0.0001";
const PAUSES: u32 = 8;
const MISS: &str = "SIGNAL SQLSTATE '45000'";

/// A plan's tokens, counters, joins, leaves and kept readings.
pub(super) type Lists<T> = [T; 5];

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
}

/// Runs the steps all or nothing. `START TRANSACTION` would commit a caller's work.
pub(super) fn transaction(layout: &Layout, shape: Shape, steps: &str) -> String {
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
pub(super) fn steps(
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
    // A row that exists counts twice. The update takes its lock outright, where a plain insert
    // would share it, and could then deadlock.
    let unless_used = format!(
        "ON DUPLICATE KEY UPDATE expires_ms = {tokens}.expires_ms + 1; \
         IF ROW_COUNT() <> {token_count} THEN {MISS}; END IF"
    );
    if let Some(given) = new_tokens {
        let ([token, print, life], from) = (given.cells(), given.from());
        steps.push(format!(
            "{insert_tokens} SELECT {token}, {print}, {empty}, {now} + {life} {from} {unless_used}"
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
        let on_duplicate = match new_tokens {
            Some(_) => format!(
                "ON DUPLICATE KEY UPDATE outcome = CONCAT({tokens}.outcome, VALUES(outcome))"
            ),
            None => unless_used,
        };
        let order = String::from_iter(
            shape
                .has_token_of_many_keys
                .then(|| format!("ORDER BY {position}")),
        );
        steps.push(format!(
            "{insert_tokens} SELECT {token}, {print}, \
             CONCAT({before}, {value} - {units}, ',', {held}, ',', {version} - {versions}, {after}), \
             {now} + {life} {} {order} {lock} {on_duplicate}",
            with_counter(given)
        ));
    }
    steps
        .into_iter()
        .chain(result)
        .map(|it| it + "; ")
        .collect()
}
