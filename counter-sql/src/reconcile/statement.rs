//! The statement of a look: the query's rows, and all that the store has of the same ids.

use super::differences::OTHER_WRITES;
use crate::{
    Recount,
    recount::Scope,
    scan::last_id,
    tables::{Layout, members::COUNTS},
};

/// An id, a text, the row's kind, a number, a version and the other writes.
pub(super) type Side = (String, String, i64, i64, u64, i64);

/// The number is a counter's value.
pub(super) const COUNTER: i64 = -1;
/// The number is a pending add.
pub(super) const PENDING: i64 = -2;
/// The number is how many members the counter has.
pub(super) const MEMBERS: i64 = -3;
/// The text is a stored member, and the number its time of joining.
pub(super) const MEMBER: i64 = -4;
/// A row of the query has its id's type as its kind. Its text is a true value, or else a member,
/// whose type is then its number.
pub(super) const TEXT: i64 = 1;
pub(super) const OTHER: i64 = 2;
pub(super) const BYTES: i64 = 3;
pub(super) const NULL: i64 = 4;

pub(super) fn columns(recount: &Recount) -> &'static str {
    match (&recount.scope, recount.has_members) {
        (Scope::Key(_), false) => "true_value",
        (Scope::Key(_), true) => "true_member",
        (Scope::Selection(_), false) => "counter_id, true_value",
        (Scope::Selection(_), true) => "counter_id, true_member",
    }
}

/// Our own texts are literals, because the parameters are the application's.
pub(super) fn statement(layout: &Layout, recount: &Recount) -> String {
    let (dialect, [values, members, pending]) = (
        layout.dialect,
        layout.tables(["values", "members", "pending"]),
    );
    let ((name, period, first), last) = match &recount.scope {
        Scope::Key(key) => (key.parts(), key.id().to_owned()),
        Scope::Selection(selection) => (selection.parts(), last_id(selection.parts().2)),
    };
    let [name, period, first, last] = [name, period, first, &last].map(|it| dialect.literal(it));
    let selected =
        format!("t.name = {name} AND t.period = {period} AND t.id >= {first} AND t.id <= {last}");
    let (empty, bytes) = (dialect.empty_text, dialect.recounts.as_bytes);
    let counted = format!("FROM {members} m JOIN {values} t ON {COUNTS} WHERE {selected}");
    let members = match recount.has_members {
        true => format!(
            "SELECT t.id, m.member_id, {MEMBER}, m.joined_ms, 0, 0 {counted} ORDER BY 1 {bytes}, 2 {bytes}"
        ),
        false => format!(
            "SELECT t.id, {empty}, {MEMBERS}, COUNT(*), 0, 0 {counted} GROUP BY t.id ORDER BY 1 {bytes}"
        ),
    };
    format!(
        "WITH counter_recount ({}) AS (\n{}\n) {} \
         UNION ALL SELECT t.id, {empty}, {COUNTER}, t.value, t.version, {OTHER_WRITES} FROM {values} t WHERE {selected} \
         UNION ALL SELECT t.id, {empty}, {PENDING}, t.delta, ({}), -1 FROM {pending} t WHERE {selected} \
         UNION ALL {members}",
        columns(recount),
        recount.query.trim().trim_end_matches(';'),
        rows_of_query(layout, recount),
        layout.select_floor(),
    )
}

/// True values come as text, because a cast to an integer would round.
fn rows_of_query(layout: &Layout, recount: &Recount) -> String {
    let (dialect, ids, floor) = (
        layout.dialect,
        &layout.dialect.recounts,
        layout.select_floor(),
    );
    let text = format!("COALESCE({}, {})", (ids.id_as_text)(), dialect.empty_text);
    let kind = format!(
        "CASE WHEN counter_id IS NULL THEN {NULL} WHEN {} THEN {BYTES} WHEN {} THEN {TEXT} ELSE {OTHER} END",
        ids.id_is_bytes, ids.id_is_text
    );
    let (id, id_kind) = match &recount.scope {
        Scope::Key(key) => (dialect.literal(key.id()), TEXT.to_string()),
        Scope::Selection(_) => (text.clone(), kind.clone()),
    };
    match recount.has_members {
        // Under the name of the id's column, a member is read as an id is.
        true => format!(
            "SELECT id_text, {text}, id_kind, {kind}, ({floor}), -1 FROM \
             (SELECT {id} AS id_text, {id_kind} AS id_kind, true_member AS counter_id FROM counter_recount) r"
        ),
        false => format!(
            "SELECT {id}, COALESCE(CAST(true_value AS {}), '0'), {id_kind}, 0, ({floor}), -1 FROM counter_recount",
            ids.text
        ),
    }
}
