//! The text of PostgreSQL's program for batches, and what it shares with the one for chunks.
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

/// A function beside the tables. Both give the same columns.
pub(super) struct Text {
    /// Two releases may share a store, so a change to the text needs a new number here.
    pub(super) suffix: &'static str,
    /// Arrays with one prefix are the columns of one list. A counter or a token is named by its index.
    pub(super) parameters: &'static str,
    /// Takes the layout, and a statement that returns if the function is in another schema than its
    /// tables, as it is in a renamed or copied one.
    pub(super) body: fn(&Layout, &str) -> String,
}

pub(super) const APPLY: Text = Text {
    suffix: "apply_1",
    parameters: "schema_name text, is_joint bigint, lender bigint,
    c_name text[], c_period text[], c_id text[], c_delta bigint[], c_versions bigint[],
    c_least bigint[], c_most bigint[], c_most_with_held bigint[],
    j_counter bigint[], j_member text[], l_counter bigint[], l_member text[],
    t_token text[], t_print text[], t_life bigint[],
    k_token bigint[], k_counter bigint[], k_units bigint[], k_versions bigint[],
    k_before text[], k_after text[]",
    body,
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
        let (function, parameters, body) =
            (names.of(self.suffix), self.parameters, self.body(names));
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

/// Inserts a row for each index `n` of an array, and misses unless each counts as inserted.
///
/// One row is faster without a series. The subquery hides the length of the series from the planner,
/// which would otherwise plan again for each call.
fn insert_each(array: &str, insert: &str, on_conflict: &str) -> String {
    format!(
        "IF pg_catalog.cardinality({array}) > 0 THEN
            IF pg_catalog.cardinality({array}) = 1 THEN
                {insert} FROM (SELECT 1) one (n) {on_conflict};
            ELSE
                {insert} FROM generate_series(1, (SELECT pg_catalog.cardinality({array}))) n {on_conflict};
            END IF;
            GET DIAGNOSTICS inserted = ROW_COUNT;
            IF inserted < pg_catalog.cardinality({array}) THEN RAISE no_data_found; END IF;
        END IF;"
    )
}

fn body(layout: &Layout, unless_at_home: &str) -> String {
    let [values, members, tokens, holds] = layout.tables(["values", "members", "tokens", "holds"]);
    let joint = format!(
        "joint_writes = CASE WHEN is_joint = 1 THEN COALESCE({values}.joint_writes, 0) + 1 \
         ELSE {values}.joint_writes END"
    );
    let assignments = format!("{joint}, {}", adds::assignments(layout));
    let upsert = adds::upsert(layout, &increment(layout), "true", &assignments);
    let is_counter = "name = c_name[i] AND period = c_period[i] AND id = c_id[i]";
    let check_and_keep = "IF NOT FOUND OR new_value NOT BETWEEN c_least[i] AND c_most[i]
                OR new_value + new_held > c_most_with_held[i] THEN
                RAISE no_data_found;
            END IF;
            amounts[i] := new_value; helds[i] := new_held; versions[i] := new_version;";
    let returning = "RETURNING value, held, version, generation \
         INTO new_value, new_held, new_version, new_generation";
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
    new_generation bigint; inserted bigint;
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
                created_ms = COALESCE(created_ms, now_ms), updated_ms = now_ms
            WHERE {is_counter} {returning};
            IF NOT FOUND THEN
                {upsert} {returning};
            END IF;
            {check_and_keep}
            generations[i] := new_generation;
        END LOOP;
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
            WHERE writer = lender AND {is_counter} AND drawn + c_delta[i] <= units
            RETURNING drawn, units INTO new_value, new_held;
            IF NOT FOUND THEN RAISE no_data_found; END IF;
            SELECT value + new_value, held - new_held, version INTO new_value, new_held, new_version
            FROM {values} WHERE {is_counter};
            {check_and_keep}
        END LOOP;
        END IF;
        FOR i IN 1..pg_catalog.cardinality(k_token) LOOP
            counter := k_counter[i];
            outcomes[k_token[i]] := pg_catalog.concat(outcomes[k_token[i]], k_before[i], amounts[counter] - k_units[i],
                ',', helds[counter], ',', versions[counter] - k_versions[i], k_after[i]);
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
