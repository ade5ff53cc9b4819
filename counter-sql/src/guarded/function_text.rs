//! The text of PostgreSQL's programs for batches, and what they share with the one for chunks.
//!
//! One statement could not stand in for this function. That would read members from before its wait
//! for a lock, and could undo its writes only by an error, which ends a caller's transaction.

use std::time::Duration;

use counter_core::StoreId;

use crate::{
    dialect::{Dialect, postgres::POSTGRES},
    statement::Given,
    tables::{Layout, Names, adds},
};

/// A function beside the tables. All give the same columns.
pub(super) struct Text {
    /// Two releases may share a store, so a change to the text needs a new number here.
    pub(super) suffix: &'static str,
    /// Arrays with one prefix are the columns of one list. A counter or a token is named by its index.
    pub(super) parameters: &'static [&'static str],
    /// Takes the layout, and a statement that returns if the function is in another schema than its
    /// tables, as it is in a renamed or copied one.
    pub(super) body: fn(&Layout, &str) -> String,
}

const BATCH_PARAMETERS: &str = "schema_name text, is_joint bigint, lender bigint,
    c_name text[], c_period text[], c_id text[], c_delta bigint[], c_versions bigint[],
    c_least bigint[], c_most bigint[], c_most_with_held bigint[],
    j_counter bigint[], j_member text[], l_counter bigint[], l_member text[],
    t_token text[], t_print text[], t_life bigint[],
    k_token bigint[], k_counter bigint[], k_units bigint[], k_versions bigint[],
    k_before text[], k_after text[]";

pub(super) const APPLY: Text = Text {
    suffix: "apply_1",
    parameters: &[BATCH_PARAMETERS],
    body: |layout, unless_at_home| body(layout, unless_at_home, &Steps::of_adds(layout)),
};

/// A function of its own, as each parameter and each step would slow the other plans.
pub(super) const QUOTA: Text = Text {
    suffix: "quota_1",
    parameters: &[
        BATCH_PARAMETERS,
        "c_held bigint[], c_must_exist bigint[], c_least_held bigint[], c_most_held bigint[],
    c_raises bigint[], c_raised bigint[], k_least bigint[], k_held bigint[],
    r_counter bigint[], r_id text[], r_amount bigint[], r_charges bigint[], r_state bigint[], r_life bigint[]",
    ],
    body: |layout, unless_at_home| body(layout, unless_at_home, &Steps::of_quotas(layout)),
};

pub(super) const DECLARE_NOW: &str =
    "now_ms bigint := date_part('epoch', statement_timestamp()) * 1000;";

/// Each call is a subtransaction, and more than 64 in one transaction slow the whole server's reads.
/// So past this many in a caller's transaction, the function misses and the locked path takes over.
const MOST_CALLS: usize = 40;

/// Each mention of the clock would be a subquery to start, so the function reads it once.
const IN_FUNCTION: Dialect = Dialect {
    now: "now_ms",
    ..POSTGRES
};

impl Text {
    pub(super) fn body(&self, names: &Names) -> String {
        let layout = Layout {
            dialect: &IN_FUNCTION,
            names: names.clone(),
            id: StoreId::new(0),
            token_retention: Duration::ZERO,
            reservation_retention: Duration::ZERO,
            is_migrated: true,
            program: None,
        };
        let schema = POSTGRES.literal(names.schema().unwrap_or_default());
        (self.body)(
            &layout,
            &format!("IF schema_name <> {schema} THEN RETURN; END IF;"),
        )
    }

    /// The script that makes the function, which has only its caller's rights. It can be run again.
    pub(super) fn definition(&self, names: &Names) -> String {
        let (function, parameters, body) = (
            names.of(self.suffix),
            self.parameters.join(",\n    "),
            self.body(names),
        );
        // A schema's name could hold any one tag.
        let mut tags = (0..).map(|number| format!("$body{number}$"));
        let tag = tags.find(|it| !body.contains(it)).unwrap_or_default();
        format!(
            "CREATE OR REPLACE FUNCTION {function}({parameters})
RETURNS TABLE (counter bigint, new_value bigint, new_held bigint, new_version bigint)
LANGUAGE plpgsql AS {tag}{body}{tag};
GRANT EXECUTE ON FUNCTION {function} TO PUBLIC;\n"
        )
    }
}

/// The increment with the index `i`.
pub(super) fn increment(layout: &Layout) -> Given {
    let cells = ["name", "period", "id", "delta", "versions"].map(|it| format!("c_{it}[i]"));
    Given::new(layout.dialect, cells.into(), None)
}

/// Writes a row for each index `n` of an array, and misses unless `inserted` then counts them all.
///
/// One row is faster without a series. The subquery hides the length of the series from the planner,
/// which would otherwise plan again for each call.
fn for_each(array: &str, write: impl Fn(&str) -> String, count: &str) -> String {
    let one = write("(SELECT 1) one (n)");
    let many = write(&format!(
        "generate_series(1, (SELECT pg_catalog.cardinality({array}))) n"
    ));
    format!(
        "IF pg_catalog.cardinality({array}) > 0 THEN
            IF pg_catalog.cardinality({array}) = 1 THEN
                {one}
            ELSE
                {many}
            END IF;
            {count}
            IF inserted < pg_catalog.cardinality({array}) THEN RAISE no_data_found; END IF;
        END IF;"
    )
}

fn insert_each(array: &str, insert: &str, on_conflict: &str) -> String {
    let write = |rows: &str| format!("{insert} FROM {rows} {on_conflict};");
    for_each(array, write, "GET DIAGNOSTICS inserted = ROW_COUNT;")
}

const IS_COUNTER: &str = "name = c_name[i] AND period = c_period[i] AND id = c_id[i]";

fn joint_write(layout: &Layout) -> String {
    let values = layout.names.of("values");
    format!(
        "joint_writes = CASE WHEN is_joint = 1 THEN COALESCE({values}.joint_writes, 0) + 1 \
         ELSE {values}.joint_writes END"
    )
}

/// The parts in which the two functions for batches differ.
struct Steps {
    /// What an increment also assigns to a row that exists.
    assignments: &'static str,
    upsert: String,
    /// The columns that are also read from the new row, and their variables.
    returning: [&'static str; 2],
    variables: &'static str,
    after_increment: String,
    after_counters: String,
    /// The value and the held units that a token keeps.
    kept: [&'static str; 2],
}

impl Steps {
    fn of_adds(layout: &Layout) -> Self {
        let assignments = format!("{}, {}", joint_write(layout), adds::assignments(layout));
        Self {
            assignments: "created_ms = COALESCE(created_ms, now_ms)",
            upsert: adds::upsert(layout, &increment(layout), "true", &assignments),
            returning: ["", ""],
            variables: "",
            after_increment: String::new(),
            after_counters: String::new(),
            kept: ["amounts[counter] - k_units[i]", "helds[counter]"],
        }
    }

    fn of_quotas(layout: &Layout) -> Self {
        let [values, reservations] = layout.tables(["values", "reservations"]);
        let (joint, more) = (joint_write(layout) + ", ", ["c_held[i]", "c_must_exist[i]"]);
        // An upsert finds its row by the primary key, where an update might search all open ones.
        let write = |rows: &str| {
            format!(
                "WITH written AS (
                    INSERT INTO {reservations} AS t (name, period, id, reservation_id, amount, charges, state, due_ms)
                    SELECT c_name[r_counter[n]], c_period[r_counter[n]], c_id[r_counter[n]],
                        r_id[n], r_amount[n], r_charges[n], r_state[n], now_ms + r_life[n] FROM {rows}
                    ON CONFLICT (name, period, id, reservation_id)
                    DO UPDATE SET state = excluded.state, due_ms = excluded.due_ms
                    WHERE excluded.state <> 0 AND t.state = 0 AND t.amount = excluded.amount
                    RETURNING t.charges
                ) SELECT pg_catalog.count(*) INTO inserted FROM written WHERE charges >= 0;"
            )
        };
        Self {
            assignments: "held = held + c_held[i],
                created_ms = COALESCE(created_ms, CASE WHEN c_must_exist[i] = 0 THEN now_ms END)",
            upsert: adds::upsert_with_held(layout, &increment(layout), "true", &joint, more),
            returning: [", created_ms", ", new_created"],
            variables: " new_created bigint;",
            after_increment: format!(
                "
            IF new_created IS NULL OR new_held NOT BETWEEN c_least_held[i] AND c_most_held[i] THEN
                RAISE no_data_found;
            END IF;
            IF c_raises[i] = 1 THEN
                UPDATE {values} SET value = GREATEST(value, c_raised[i]), set_version = version, set_ms = now_ms
                WHERE {IS_COUNTER};
            END IF;"
            ),
            after_counters: format!("\n        {}", for_each("r_id", write, "")),
            kept: [
                "GREATEST(amounts[counter] - k_units[i], k_least[i])",
                "helds[counter] - k_held[i]",
            ],
        }
    }
}

fn body(layout: &Layout, unless_at_home: &str, steps: &Steps) -> String {
    let [values, members, tokens, holds] = layout.tables(["values", "members", "tokens", "holds"]);
    let Steps {
        assignments,
        upsert,
        returning: [more_columns, more_variables],
        variables,
        after_increment,
        after_counters,
        kept: [kept_value, kept_held],
    } = steps;
    let joint = joint_write(layout);
    let check_and_keep = "IF NOT FOUND OR new_value NOT BETWEEN c_least[i] AND c_most[i]
                OR new_value + new_held > c_most_with_held[i] THEN
                RAISE no_data_found;
            END IF;
            amounts[i] := new_value; helds[i] := new_held; versions[i] := new_version;";
    let returning = format!(
        "RETURNING value, held, version, generation{more_columns} \
         INTO new_value, new_held, new_version, new_generation{more_variables}"
    );
    let into_tokens = format!("INSERT INTO {tokens} (token, fingerprint, outcome, expires_ms)");
    let lock_tokens = insert_each(
        "t_token",
        &format!("{into_tokens} SELECT t_token[n], t_print[n], '', now_ms + t_life[n]"),
        "ON CONFLICT DO NOTHING",
    );
    let join = insert_each(
        "j_member",
        &format!(
            "INSERT INTO {members} (name, period, id, generation, member_id, joined_ms) \
             SELECT c_name[j_counter[n]], c_period[j_counter[n]], c_id[j_counter[n]], \
             generations[j_counter[n]], j_member[n], now_ms"
        ),
        "ON CONFLICT DO NOTHING",
    );
    let keep_outcomes = insert_each(
        "t_token",
        &format!("{into_tokens} SELECT t_token[n], '', outcomes[n], 0"),
        "ON CONFLICT (token) DO UPDATE SET outcome = excluded.outcome",
    );
    format!(
        "
DECLARE
    amounts bigint[]; helds bigint[]; versions bigint[]; generations bigint[]; outcomes text[];
    new_generation bigint; inserted bigint;{variables}
    {DECLARE_NOW}
BEGIN
    {unless_at_home}
    IF is_joint = 1 THEN
        IF length(set_config('counter_store.calls', left('x' || COALESCE(current_setting('counter_store.calls', true), ''),
            {MOST_CALLS} + 1), true)) > {MOST_CALLS} THEN RETURN; END IF;
    END IF;
    BEGIN
        {lock_tokens}
        FOR i IN 1..pg_catalog.cardinality(c_id) LOOP
            CONTINUE WHEN c_versions[i] = 0;
            UPDATE {values} SET {joint}, value = value + c_delta[i], version = version + c_versions[i],
                {assignments}, updated_ms = now_ms
            WHERE {IS_COUNTER} {returning};
            IF NOT FOUND THEN
                {upsert} {returning};
            END IF;
            {check_and_keep}
            generations[i] := new_generation;{after_increment}
        END LOOP;{after_counters}
        {join}
        FOR i IN 1..pg_catalog.cardinality(l_member) LOOP
            counter := l_counter[i];
            DELETE FROM {members} WHERE name = c_name[counter] AND period = c_period[counter]
                AND id = c_id[counter] AND generation = generations[counter] AND member_id = l_member[i];
            IF NOT FOUND THEN RAISE no_data_found; END IF;
        END LOOP;
        IF lender <> 0 THEN
        FOR i IN 1..pg_catalog.cardinality(c_id) LOOP
            CONTINUE WHEN c_versions[i] > 0;
            UPDATE {holds} SET drawn = drawn + c_delta[i]
            WHERE writer = lender AND {IS_COUNTER} AND drawn + c_delta[i] <= units
            RETURNING drawn, units INTO new_value, new_held;
            IF NOT FOUND THEN RAISE no_data_found; END IF;
            SELECT value + new_value, held - new_held, version INTO new_value, new_held, new_version
            FROM {values} WHERE {IS_COUNTER};
            {check_and_keep}
        END LOOP;
        END IF;
        FOR i IN 1..pg_catalog.cardinality(k_token) LOOP
            counter := k_counter[i];
            outcomes[k_token[i]] := pg_catalog.concat(outcomes[k_token[i]], k_before[i], {kept_value},
                ',', {kept_held}, ',', versions[counter] - k_versions[i], k_after[i]);
        END LOOP;
        {keep_outcomes}
    EXCEPTION WHEN no_data_found OR numeric_value_out_of_range THEN
        RETURN;
    END;
    FOR i IN 1..pg_catalog.cardinality(c_id) LOOP
        counter := i; new_value := amounts[i]; new_held := helds[i]; new_version := versions[i];
        RETURN NEXT;
    END LOOP;
END "
    )
}
