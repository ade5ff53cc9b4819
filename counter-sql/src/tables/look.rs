//! Counters, holds, members and tokens in one statement, which therefore sees them at one moment.

use counter_core::{
    Reading,
    commit::Step,
    limits::{MEMBER_BYTES, TOKEN_BYTES},
    rules::{Hold, Question, Seen},
};

use super::{layout::Layout, tokens};
use crate::{
    dialect::Input::{Int, Text},
    failures::astray,
    link::Link,
    statement::{Given, KEY, Statement, in_order, key_with, keyed},
    wire::Cell,
};

/// A reading, the hold, the member's time of joining, and the two texts of the token.
type Found = (Reading, Hold, Option<i64>, Option<String>, Option<String>);

pub(crate) struct Look(Statement<(i64, Found)>);

impl Look {
    pub(super) fn new(layout: &Layout) -> Self {
        let (dialect, left) = (layout.dialect, layout.dialect.joins.left);
        let [meta, values, holds, members, tokens] =
            layout.tables(["meta", "values", "holds", "members", "tokens"]);
        let text = |given: &Given| {
            let [name, period, id, position, lender, member, token] = given.cells();
            let is_hold = format!(
                "h.writer = {lender} AND h.name = {name} AND h.period = {period} AND h.id = {id}"
            );
            let is_member = format!(
                "j.name = {name} AND j.period = {period} AND j.id = {id} \
                 AND j.generation = t.generation AND j.member_id = {member}"
            );
            format!(
                "SELECT {position}, COALESCE(t.value, 0), COALESCE(t.held, 0), \
                 COALESCE(t.version, m.version_floor), t.created_ms, COALESCE(h.units, 0), h.drawn, \
                 j.joined_ms, k.fingerprint, k.outcome \
                 FROM {meta} m {} {} {} {} {} WHERE m.id = 1{}",
                String::from_iter(given.rows().map(|rows| format!("CROSS JOIN {rows}"))),
                left(&values, "t", &given.matches(&KEY)),
                left(&holds, "h", &is_hold),
                left(&members, "j", &is_member),
                left(&tokens, "k", &format!("k.token = {token}")),
                layout.and_guard()
            )
        };
        let inputs = keyed(&[Int, Int, Text(MEMBER_BYTES), Text(TOKEN_BYTES)]);
        Self(Statement::for_any(dialect, &inputs, text))
    }

    /// `None` if the questions do not fit into one request.
    pub(crate) async fn run(
        &self,
        link: &mut dyn Link,
        questions: &[Question],
    ) -> Step<Option<Vec<Seen>>> {
        let mut cells = Vec::new();
        for (position, question) in (0..).zip(questions) {
            // No member or token is empty, and no writer has the id 0.
            let lender = question.lender.map_or(0, |it| it.get().cast_signed());
            let texts = [&question.member, &question.token].map(|it| it.as_deref().unwrap_or(""));
            cells.extend(key_with(&question.key, [position, lender]).chain(texts.map(Cell::Text)));
        }
        if self.0.fitting(link, &cells) < cells.len() {
            return Ok(None);
        }
        let rows = self.0.run_once(link, &cells).await?;
        let seen = |(reading, hold, joined, print, outcome): Found| {
            let record = print.zip(outcome).filter(|(_, it)| !it.is_empty());
            Ok(Seen {
                reading,
                hold,
                is_member: joined.is_some_and(|it| it != 0),
                token: (record.map(|(print, it)| tokens::decode(&print, &it))).transpose()?,
            })
        };
        let found = in_order(rows, questions.len()).map_err(|_| astray())?;
        found.into_iter().map(seen).collect::<Step<_>>().map(Some)
    }
}
