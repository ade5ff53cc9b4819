//! The text of PostgreSQL's program for a chunk.

use super::function_text::{DECLARE_NOW, Text, increment};
use crate::{
    statement::Given,
    tables::{Layout, adds, holds, writers},
};

pub(super) const SETTLE: Text = Text {
    suffix: "settle_1",
    parameters: &[
        "schema_name text, w_id bigint, w_number bigint, w_tag bigint,
    c_name text[], c_period text[], c_id text[], c_delta bigint[], c_versions bigint[],
    h_counter bigint[], h_units bigint[], h_drawn bigint[], h_least bigint[], h_most bigint[]",
    ],
    body,
};

fn body(layout: &Layout, unless_at_home: &str) -> String {
    let [values, holds] = layout.tables(["values", "holds"]);
    let advance = writers::advance(layout, ["w_id", "w_number", "w_tag"]);
    let upsert = adds::upsert_or_lock(layout, &increment(layout), "true");
    let hold = [
        "c_name[counter]",
        "c_period[counter]",
        "c_id[counter]",
        "w_id",
        "h_units[i]",
        "h_drawn[i]",
    ];
    let write_hold = holds::write(
        layout,
        &Given::new(layout.dialect, hold.map(String::from).into(), None),
    );
    let is_counter = "name = c_name[counter] AND period = c_period[counter] AND id = c_id[counter]";
    format!(
        "
DECLARE
    old_units bigint; old_drawn bigint; fits boolean;
    {DECLARE_NOW}
BEGIN
    {unless_at_home}
    BEGIN
        {advance};
        IF NOT FOUND THEN RETURN; END IF;
        FOR i IN 1..pg_catalog.cardinality(c_id) LOOP
            {upsert};
        END LOOP;
        FOR i IN 1..pg_catalog.cardinality(h_counter) LOOP
            counter := h_counter[i];
            SELECT units, drawn INTO old_units, old_drawn FROM {holds}
            WHERE writer = w_id AND {is_counter} FOR UPDATE;
            old_units := COALESCE(old_units, 0); old_drawn := COALESCE(old_drawn, 0);
            UPDATE {values} SET value = value + old_drawn, held = held - old_units + h_units[i],
                version = version + (old_drawn > 0 OR old_units <> h_units[i])::int,
                created_ms = COALESCE(created_ms, CASE WHEN old_drawn > 0 THEN now_ms END)
            WHERE {is_counter}
            RETURNING value + held BETWEEN h_least[i] AND h_most[i]
                AND (created_ms IS NOT NULL OR held > 0) INTO fits;
            IF fits IS NOT TRUE THEN RAISE no_data_found; END IF;
            IF h_units[i] = 0 THEN
                DELETE FROM {holds} WHERE writer = w_id AND {is_counter};
            ELSE
                {write_hold};
            END IF;
        END LOOP;
    EXCEPTION WHEN no_data_found OR numeric_value_out_of_range THEN
        RETURN;
    END;
    FOR i IN 1..pg_catalog.cardinality(c_id) LOOP
        counter := i;
        SELECT CASE WHEN created_ms IS NOT NULL THEN value END, held, version
        INTO new_value, new_held, new_version FROM {values} WHERE {is_counter};
        RETURN NEXT;
    END LOOP;
END "
    )
}
