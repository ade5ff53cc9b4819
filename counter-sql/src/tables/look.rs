//! Counters, holds, members, tokens and reservations in one statement, which sees them at one moment.

use counter_core::{
    Reading,
    commit::Step,
    limits::{MEMBER_BYTES, RESERVATION_BYTES, TOKEN_BYTES},
    rules::{Hold, Question, ReservationRow, Seen},
};

use super::{layout::Layout, tokens};
use crate::{
    columns::Columns,
    dialect::Input::{Int, Text},
    failures::astray,
    link::Link,
    statement::{Given, KEY, Statement, in_order, key_with, keyed},
    wire::Cell,
};

/// A reading, the hold, the member's time of joining, and the two texts of the token.
type Found = (Reading, Hold, Option<i64>, Option<String>, Option<String>);

pub(crate) struct Look {
    without_reservations: Statement<(i64, Found, ())>,
    /// Also gives the reservation's time if it has a row, and that row or zeros.
    with_reservations: Statement<(i64, Found, (Option<i64>, ReservationRow))>,
}

impl Look {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, reservations) = (layout.dialect, layout.names.of("reservations"));
        let with_reservations = |given: &Given| {
            let [name, period, id, .., reservation] = given.cells::<8>();
            let is_it = format!(
                "v.name = {name} AND v.period = {period} AND v.id = {id} AND v.reservation_id = {reservation}"
            );
            let columns = ", v.due_ms, \
                 COALESCE(v.amount, 0), COALESCE(v.charges, 0), COALESCE(v.state, 0)";
            text(
                layout,
                given,
                columns,
                &(dialect.joins.left)(&reservations, "v", &is_it),
            )
        };
        let texts = [MEMBER_BYTES, TOKEN_BYTES, RESERVATION_BYTES].map(Text);
        let inputs = keyed(&[&[Int, Int], &texts[..]].concat());
        Self {
            without_reservations: Statement::for_any(dialect, &inputs[..7], |it| {
                text(layout, it, "", "")
            }),
            with_reservations: Statement::for_any(dialect, &inputs, with_reservations),
        }
    }

    /// `None` if the questions do not fit into one request.
    pub(crate) async fn run(
        &self,
        link: &mut dyn Link,
        questions: &[Question],
    ) -> Step<Option<Vec<Seen>>> {
        if questions.iter().all(|it| it.reservation.is_none()) {
            return ask(&self.without_reservations, link, questions, 2, |()| None).await;
        }
        let row = |(due, row): (Option<i64>, _)| due.and(Some(row));
        ask(&self.with_reservations, link, questions, 3, row).await
    }
}

/// `columns` and `join` are empty, or read one more table.
fn text(layout: &Layout, given: &Given, columns: &str, join: &str) -> String {
    let left = layout.dialect.joins.left;
    let [meta, values, holds, members, tokens] =
        layout.tables(["meta", "values", "holds", "members", "tokens"]);
    let [name, period, id, position, lender, member, token] = given.cells();
    let is_hold =
        format!("h.writer = {lender} AND h.name = {name} AND h.period = {period} AND h.id = {id}");
    let is_member = format!(
        "j.name = {name} AND j.period = {period} AND j.id = {id} \
         AND j.generation = t.generation AND j.member_id = {member}"
    );
    format!(
        "SELECT {position}, COALESCE(t.value, 0), COALESCE(t.held, 0), \
         COALESCE(t.version, m.version_floor), t.created_ms, COALESCE(h.units, 0), h.drawn, \
         j.joined_ms, k.fingerprint, k.outcome{columns} \
         FROM {meta} m {} {} {} {} {} {join} WHERE m.id = 1{}",
        String::from_iter(given.rows().map(|rows| format!("CROSS JOIN {rows}"))),
        left(&values, "t", &given.matches(&KEY)),
        left(&holds, "h", &is_hold),
        left(&members, "j", &is_member),
        left(&tokens, "k", &format!("k.token = {token}")),
        layout.and_guard()
    )
}

/// The statement takes the first `text_count` of a question's member, token and reservation.
async fn ask<R: Columns>(
    statement: &Statement<(i64, Found, R)>,
    link: &mut dyn Link,
    questions: &[Question],
    text_count: usize,
    reservation: fn(R) -> Option<ReservationRow>,
) -> Step<Option<Vec<Seen>>> {
    let mut cells = Vec::new();
    for (position, question) in (0..).zip(questions) {
        // None of these texts is ever empty, and no writer has the id 0.
        let lender = question.lender.map_or(0, |it| it.get().cast_signed());
        let texts = [&question.member, &question.token, &question.reservation]
            .map(|it| Cell::Text(it.as_deref().unwrap_or("")));
        cells.extend(key_with(&question.key, [position, lender]));
        cells.extend(&texts[..text_count]);
    }
    if statement.fitting(link, &cells) < cells.len() {
        return Ok(None);
    }
    let rows = statement.run_once(link, &cells).await?.into_iter();
    let rows = rows.map(|(position, found, more)| (position, (found, reservation(more))));
    let seen = |((reading, hold, joined, print, outcome), reservation): (Found, _)| {
        let record = print.zip(outcome).filter(|(_, it)| !it.is_empty());
        Ok(Seen {
            reading,
            hold,
            is_member: joined.is_some_and(|it| it != 0),
            reservation,
            token: (record.map(|(print, it)| tokens::decode(&print, &it))).transpose()?,
        })
    };
    let found = in_order(rows.collect(), questions.len()).map_err(|_| astray())?;
    found.into_iter().map(seen).collect::<Step<_>>().map(Some)
}
