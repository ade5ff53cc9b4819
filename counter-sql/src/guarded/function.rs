//! PostgreSQL's programs: functions beside the tables, which are made at opening if they are missing.

use std::sync::Arc;

use counter_core::{
    commit::Step,
    rules::{Plan, WritersPart},
};

use super::{
    chunk_function_text::SETTLE,
    function_text::{APPLY, QUOTA, Text},
    rows::{
        Applied, hold_numbers, kept_readings, life_ms, numbers, quota_numbers, reservation_numbers,
    },
};
use crate::{
    dialect::{Program, postgres::POSTGRES},
    link::{Link, collect, row},
    tables::{Layout, Names, tokens::digits, writers::advance_cells},
    wire::{Cell, Parameter, Request},
};

const FUNCTIONS: [Text; 3] = [APPLY, SETTLE, QUOTA];

/// Whether the store has this function so that we can use it, and whether this role may make it.
///
/// It would run with our rights, so only our own text from the tables' owner will do. And every role
/// must be able to call it, as a caller's transaction may have another than ours.
async fn find(link: &mut dyn Link, names: &Names, text: &Text) -> Step<(bool, bool)> {
    let [schema, values, function, body] = [
        names.schema().unwrap_or_default(),
        &names.bare("values"),
        &names.bare(text.suffix),
        &text.body(names),
    ]
    .map(|it| POSTGRES.literal(it));
    let sql = format!(
        "SELECT COALESCE(bool_and(p.oid IS NOT NULL AND replace(p.prosrc, chr(13), '') = {body} \
             AND pg_has_role(p.proowner, c.relowner, 'MEMBER') \
             AND has_function_privilege('public', p.oid, 'EXECUTE')), false)::int, \
         COALESCE(bool_and((p.oid IS NULL OR p.prosrc <> {body}) AND pg_has_role(c.relowner, 'MEMBER') \
             AND has_schema_privilege(n.oid, 'CREATE')), false)::int \
         FROM pg_catalog.pg_namespace n \
         JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname = {values}::name \
         LEFT JOIN pg_catalog.pg_proc p ON p.pronamespace = n.oid AND p.proname = {function}::name \
         WHERE n.nspname = {schema}::name"
    );
    let (is_there, may_make): (i64, i64) = row(link, &sql).await?;
    Ok((is_there == 1, is_there == 0 && may_make == 1))
}

/// Whether the database runs its programs as functions, and the store lacks one that it can use.
pub(crate) async fn is_missing(link: &mut dyn Link, names: &Names) -> Step<bool> {
    Ok(link.dialect().program == Some(Program::Function) && !provide(link, names, false).await?)
}

/// The script that makes the functions.
pub(crate) fn definitions(names: &Names) -> String {
    FUNCTIONS.iter().map(|it| it.definition(names)).collect()
}

/// Tells whether the store has its functions afterwards. It counts rightly without.
pub(crate) async fn provide(link: &mut dyn Link, names: &Names, is_allowed: bool) -> Step<bool> {
    for text in &FUNCTIONS {
        let (mut is_there, may_make) = find(link, names, text).await?;
        if may_make && is_allowed {
            // The statements of one request are one transaction.
            let script = format!(
                "SET LOCAL role TO DEFAULT; SET LOCAL lock_timeout = 1000; \
                 SELECT pg_advisory_xact_lock(hashtext('{}')); {}",
                names.bare(text.suffix),
                text.definition(names)
            );
            if let Err(failure) = link.execute(&script.into()).await {
                tracing::debug!(?failure, "a function for guarded commits was not made");
            }
            is_there = find(link, names, text).await?.0;
        }
        if !is_there {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(super) struct Function {
    /// The call that commits, and the one for a caller's transaction.
    for_adds: [Arc<str>; 2],
    for_quotas: [Arc<str>; 2],
    settling: Arc<str>,
}

impl Function {
    pub(super) fn new(layout: &Layout) -> Self {
        let call = |text: &Text| {
            let count = text.parameters.iter().flat_map(|it| it.split(',')).count();
            let numbers = (1..=count).map(|it| format!("${it}"));
            let arguments = Vec::from_iter(numbers).join(", ");
            format!(
                "SELECT * FROM {}({arguments})",
                layout.names.of(text.suffix)
            )
        };
        let committing = |text| format!("{} WHERE {}", call(text), layout.may_commit()).into();
        let in_callers = |text| format!("{} WHERE {}", call(text), layout.may_join()).into();
        Self {
            for_adds: [committing(&APPLY), in_callers(&APPLY)],
            for_quotas: [committing(&QUOTA), in_callers(&QUOTA)],
            settling: committing(&SETTLE),
        }
    }

    pub(super) async fn call(
        &self,
        link: &mut dyn Link,
        layout: &Layout,
        plan: &Plan,
        is_in_callers: bool,
        rows: &mut Vec<Step<Applied>>,
    ) -> Step<()> {
        let (counters, tokens) = (&plan.increments, &plan.tokens);
        let prints = Vec::from_iter(tokens.iter().map(|it| digits(it.fingerprint)));
        let kept = Vec::from_iter(kept_readings(plan));
        let schema = Cell::Text(layout.names.schema().unwrap_or_default());
        let keys = (0..3).map(|at| texts(counters, |it| <[&str; 3]>::from(it.key.parts())[at]));
        let mut parameters = vec![Parameter::One(schema)];
        let lender = match &plan.writer {
            None => 0,
            Some((writer, WritersPart::Draws)) => writer.get().cast_signed(),
            Some((writer, WritersPart::Chunk(chunk))) => {
                parameters.extend(advance_cells(*writer, chunk).map(Parameter::One));
                parameters
                    .extend(keys.chain((0..2).map(|at| ints(counters, |it| numbers(it)[at]))));
                parameters.push(ints(&chunk.holds, |it| index(it.counter)));
                parameters.extend((0..4).map(|at| ints(&chunk.holds, |it| hold_numbers(it)[at])));
                return collect(link, request(&self.settling, &parameters), rows).await;
            }
        };
        parameters.extend([is_in_callers.into(), lender].map(|it| Parameter::One(Cell::Int(it))));
        parameters.extend(keys);
        parameters.extend((0..5).map(|at| ints(counters, |it| numbers(it)[at])));
        for members in [&plan.joins, &plan.leaves] {
            parameters.extend([ints(members, |it| index(it.0)), texts(members, |it| &it.1)]);
        }
        parameters.extend([
            texts(tokens, |it| &it.token),
            texts(&prints, |it| it),
            ints(tokens, |it| life_ms(it, layout.token_retention)),
            ints(&kept, |it| index(it.0)),
            ints(&kept, |it| index(it.1.counter)),
            ints(&kept, |it| it.1.units),
            ints(&kept, |it| it.1.versions.into()),
            texts(&kept, |it| it.2[0]),
            texts(&kept, |it| it.2[1]),
        ]);
        let mut calls = &self.for_adds;
        if plan.is_for_quotas() {
            let (reservations, retention) = (&plan.reservations, layout.reservation_retention);
            parameters.extend((0..6).map(|at| ints(counters, |it| quota_numbers(it)[at])));
            parameters.extend([
                ints(&kept, |it| it.1.least),
                ints(&kept, |it| it.1.held),
                ints(reservations, |it| index(it.counter)),
                texts(reservations, |it| &it.id),
            ]);
            let column = |at| ints(reservations, |it| reservation_numbers(it, retention)[at]);
            parameters.extend([0, 1, 2, 3].map(column));
            calls = &self.for_quotas;
        }
        let sql = &calls[usize::from(is_in_callers)];
        collect(link, request(sql, &parameters), rows).await
    }
}

fn request<'a>(sql: &'a Arc<str>, parameters: &'a [Parameter<'a>]) -> Request<'a> {
    Request {
        sql,
        parameters,
        stays_prepared: true,
    }
}

/// PostgreSQL's arrays start at 1.
fn index(from_zero: usize) -> i64 {
    from_zero as i64 + 1
}

fn ints<T>(items: &[T], int: impl Fn(&T) -> i64) -> Parameter<'static> {
    Parameter::Ints(items.iter().map(int).collect())
}

fn texts<'a, T>(items: &'a [T], text: impl Fn(&'a T) -> &'a str) -> Parameter<'a> {
    Parameter::Texts(items.iter().map(text).collect())
}
