//! MariaDB's program: a compound statement, put together from only the steps that a plan needs.

use std::{collections::HashMap, sync::Arc};

use counter_core::{
    commit::Step,
    limits::{MEMBER_BYTES, RESERVATION_BYTES, TOKEN_BYTES},
    rules::{Increment, NewToken, Plan, ReservationChange},
};
use parking_lot::Mutex;

use super::{
    compound_quotas::END_OF_ROWS,
    compound_text::{Form, Lists, Shape, document, program},
    rows::{Applied, kept_readings, life_ms, numbers, quota_numbers, reservation_numbers},
};
use crate::{
    dialect::Input::{self, Int, LongText, Text},
    failures::malformed,
    link::Link,
    statement::{Given, Statement, key_with, keyed},
    tables::{Layout, tokens::digits},
    wire::Cell,
};

/// A token's outcome is written again for each of its readings.
const MOST_READINGS: usize = 32;

#[derive(Default)]
pub(super) struct Compounds(Mutex<HashMap<Shape, Arc<Statement<Applied>>>>);

fn inputs(shape: Shape) -> Lists<Vec<Input>> {
    let (token, member) = (Text(TOKEN_BYTES), keyed(&[Text(MEMBER_BYTES)]));
    let for_quotas = |count| vec![Int; count * usize::from(shape.is_for_quotas)];
    let kept = [Int, Int, Int, Text(32), Text(32), token, Text(32), Int, Int];
    [
        vec![token, Text(32), Int],
        [keyed(&[Int; 6]), for_quotas(6)].concat(),
        member.clone(),
        member,
        keyed(&[Int; 7]),
        [
            keyed(&kept[..8 + usize::from(shape.has_draws())]),
            for_quotas(2),
        ]
        .concat(),
        keyed(&[Text(RESERVATION_BYTES), Int, Int, Int, Int]),
    ]
}

fn rows<'a>(plan: &'a Plan, prints: &'a [String], layout: &Layout) -> Lists<Vec<Vec<Cell<'a>>>> {
    let key = |counter: usize| &plan.increments[counter].key;
    let token = |at: usize| {
        let life = Cell::Int(life_ms(&plan.tokens[at], layout.token_retention));
        vec![
            Cell::Text(&plan.tokens[at].token),
            Cell::Text(&prints[at]),
            life,
        ]
    };
    let lender = plan
        .writer
        .as_ref()
        .map(|(writer, _)| writer.get().cast_signed());
    // No writer has the id 0.
    let lender_of =
        |counter: &Increment| lender.map(|it| if counter.versions == 0 { it } else { 0 });
    let is_for_quotas = plan.is_for_quotas();
    let (mut counters, mut draws) = (Vec::new(), Vec::new());
    for (at, it) in (0..).zip(&plan.increments) {
        let row = key_with(&it.key, numbers(it)).chain([Cell::Int(at)]);
        match lender_of(it) {
            None | Some(0) => {
                let more = is_for_quotas.then(|| quota_numbers(it).map(Cell::Int));
                counters.push(row.chain(more.into_iter().flatten()).collect());
            }
            Some(lender) => draws.push(row.chain([Cell::Int(lender)]).collect()),
        }
    }
    let members = |members: &'a [(usize, String)]| {
        let row = |(at, it): &'a (usize, String)| {
            key_with(key(*at), []).chain([Cell::Text(it)]).collect()
        };
        members.iter().map(row).collect()
    };
    let kept = (0..)
        .zip(kept_readings(plan))
        .map(|(at, (index, it, around))| {
            let more = is_for_quotas.then(|| [it.least, it.held].map(Cell::Int));
            key_with(key(it.counter), [it.units, it.versions.into(), at])
                .chain(around.map(Cell::Text))
                .chain(token(index))
                .chain(lender_of(&plan.increments[it.counter]).map(Cell::Int))
                .chain(more.into_iter().flatten())
                .collect()
        });
    let reservations = plan.reservations.iter().map(|it| {
        key_with(key(it.counter), [])
            .chain([Cell::Text(&it.id)])
            .chain(reservation_numbers(it, layout.reservation_retention).map(Cell::Int))
            .collect()
    });
    [
        (0..plan.tokens.len()).map(token).collect(),
        counters,
        members(&plan.joins),
        members(&plan.leaves),
        draws,
        kept.collect(),
        reservations.collect(),
    ]
}

impl Compounds {
    pub(super) fn can_apply(plan: &Plan, is_in_callers: bool) -> bool {
        let is_short = |token: &NewToken| token.readings.len() <= MOST_READINGS;
        // At a caller's isolation, deleting a stranger would lock the gap where other members go.
        plan.tokens.iter().all(is_short) && (!is_in_callers || plan.leaves.is_empty())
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
        let mut lists = rows(plan, &prints, layout);
        let has_token_of_many_keys = plan.tokens.iter().any(|it| it.readings.len() > 1);
        // Our own transaction never waits for a lock, so it need not take those of tokens first. Each
        // is then written once, with its outcome.
        if !is_in_callers && !has_token_of_many_keys {
            lists[0].clear();
        }
        let shape = Shape {
            forms: lists
                .each_ref()
                .map(|rows| match (rows.len(), plan.increments.len()) {
                    (0, _) => Form::Absent,
                    (1, 1) if plan.writer.is_none() => Form::OneRow,
                    _ => Form::Document,
                }),
            is_in_callers,
            has_token_of_many_keys,
            is_for_quotas: plan.is_for_quotas(),
            raises: plan.raises(),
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
        // An upsert counts a row that it inserts once, and one that it changes twice.
        let reservation_rows = plan.reservations.iter().map(|it| match it.change {
            ReservationChange::Opens { .. } => 1,
            ReservationChange::Ends(_) => 2,
        });
        let counts = [
            plan.tokens.len(),
            plan.joins.len(),
            plan.leaves.len(),
            lists[4].len(),
            reservation_rows.sum(),
        ];
        cells.extend(counts.map(|it| Cell::Int(it as i64)));
        let make = || Arc::new(statement(layout, shape));
        let statement = self.0.lock().entry(shape).or_insert_with(make).clone();
        let ran = statement.send_into(link, &cells, applied).await;
        if shape.raises {
            keep_confirmed(applied);
        }
        ran
    }
}

/// A program that was undone after it gave its rows has not closed them with [`END_OF_ROWS`].
fn keep_confirmed(rows: &mut Vec<Step<Applied>>) {
    match rows.pop() {
        Some(Ok((END_OF_ROWS, _))) => {}
        Some(Ok(_)) | None => rows.clear(),
        // Nobody can tell whether this was the end.
        Some(Err(failure)) => rows.push(Err(failure)),
    }
}

fn statement(layout: &Layout, shape: Shape) -> Statement<Applied> {
    let dialect = layout.dialect;
    let all = inputs(shape)
        .into_iter()
        .zip(shape.forms)
        .flat_map(|(inputs, form)| match form {
            Form::Absent => Vec::new(),
            Form::OneRow => inputs,
            Form::Document => vec![LongText],
        });
    Statement::for_one(dialect, &Vec::from_iter(all.chain([Int; 5])), |given| {
        let (mut cells, mut forms) = (given.all().iter().cloned(), shape.forms.into_iter());
        let lists = inputs(shape).map(|inputs| match forms.next()? {
            Form::Absent => None,
            Form::OneRow => Some(Given::new(
                dialect,
                cells.by_ref().take(inputs.len()).collect(),
                None,
            )),
            Form::Document => Some(document(dialect, &cells.next()?, &inputs)),
        });
        let counts = Given::new(dialect, cells.collect(), None);
        program(layout, shape, &lists, counts.cells())
    })
}
