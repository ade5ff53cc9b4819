//! PostgreSQL's program: a function beside the tables, which is made at opening if it is missing.

use std::sync::Arc;

use counter_core::{commit::Step, rules::Plan};

use super::{
    function_text::{PARAMETERS, SUFFIX, body, definition},
    rows::{Applied, kept_readings, life_ms, numbers},
};
use crate::{
    dialect::{Program, postgres::POSTGRES},
    link::{Link, collect, row},
    tables::{Layout, Names, tokens::digits},
    wire::{Cell, Parameter, Request},
};

/// Whether the store has a function that we can use, and whether this role may make one.
///
/// It would run with our rights, so only our own text from the tables' owner will do. And every role
/// must be able to call it, as a caller's transaction may have another than ours.
async fn find(link: &mut dyn Link, names: &Names) -> Step<(bool, bool)> {
    let [schema, values, function, body] = [
        names.schema().unwrap_or_default(),
        &names.bare("values"),
        &names.bare(SUFFIX),
        &body(names),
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

/// Whether the database runs its program as a function, and the store lacks one that it can use.
pub(crate) async fn is_missing(link: &mut dyn Link, names: &Names) -> Step<bool> {
    Ok(link.dialect().program == Some(Program::Function) && !find(link, names).await?.0)
}

/// Tells whether the store has its function afterwards. It counts rightly without.
pub(crate) async fn provide(link: &mut dyn Link, names: &Names, is_allowed: bool) -> Step<bool> {
    let (is_there, may_make) = find(link, names).await?;
    if !(may_make && is_allowed) {
        return Ok(is_there);
    }
    // The statements of one request are one transaction.
    let script = format!(
        "SET LOCAL role TO DEFAULT; SET LOCAL lock_timeout = 1000; \
         SELECT pg_advisory_xact_lock(hashtext('{}')); {}",
        names.bare(SUFFIX),
        definition(names)
    );
    if let Err(failure) = link.execute(&script.into()).await {
        tracing::debug!(?failure, "the function for guarded commits was not made");
    }
    Ok(find(link, names).await?.0)
}

pub(super) struct Function {
    committing: Arc<str>,
    in_callers: Arc<str>,
}

impl Function {
    pub(super) fn new(layout: &Layout) -> Self {
        let numbers = (1..=PARAMETERS.split(',').count()).map(|it| format!("${it}"));
        let (function, arguments) = (layout.names.of(SUFFIX), Vec::from_iter(numbers).join(", "));
        let call = format!("SELECT * FROM {function}({arguments})");
        Self {
            committing: format!("{call} WHERE {}", layout.may_commit()).into(),
            in_callers: call.into(),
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
        let mut parameters = vec![
            Parameter::One(Cell::Text(layout.names.schema().unwrap_or_default())),
            Parameter::One(Cell::Int(is_in_callers.into())),
        ];
        parameters
            .extend((0..3).map(|at| texts(counters, |it| <[&str; 3]>::from(it.key.parts())[at])));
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
        let request = Request {
            sql: match is_in_callers {
                true => &self.in_callers,
                false => &self.committing,
            },
            parameters: &parameters,
            stays_prepared: true,
        };
        collect(link, request, rows).await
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
